# A base for an overlay, which sets the image, the namespace and the Kafka address. PostgreSQL,
# Kafka and TLS (a proxy, or the servers' own) are yours to provide, and so are these Secrets:
#
#   minutebook-owner       url, and optionally views-url: as the database's owner
#   minutebook-database    url, and optionally views-url: as the role minutebook_service
#   minutebook-master-key  master.key: 64 hex digits. Without it, all content is lost.
#   minutebook-signing-key signing.key: 64 hex digits, which sign the checkpoints
#   minutebook-token       token: the bearer token that the gateways accept
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - migrate.yaml
  - gateway.yaml
  - relay.yaml
  - projector.yaml

labels:
  - pairs:
      app.kubernetes.io/name: minutebook
    includeSelectors: true

images:
  - name: minutebook
    newTag: local

# Generated, so that a changed setting changes the name and restarts the pods.
configMapGenerator:
  - name: minutebook
    literals:
      - MINUTEBOOK_KAFKA_BOOTSTRAP=kafka:9092
      - MINUTEBOOK_KAFKA_TOPIC=minutebook.events
      - MINUTEBOOK_KAFKA_REPLICATION=3
      # Names of the HTTP port beside the Service's own, such as an Ingress's. It cannot be empty.
      - MINUTEBOOK_HTTP_HOSTS=localhost

patches:
  - path: every-pod.yaml
    target:
      kind: Deployment|Job
  - path: every-server.yaml
    target:
      kind: Deployment
