apiVersion: apps/v1
kind: Deployment
metadata:
  name: minutebook-gateway
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/component: gateway
    spec:
      containers:
        - name: minutebook
          image: minutebook
          args: [serve, --roles=gateway, "--grpc=0.0.0.0:7411", "--http=0.0.0.0:7412", --behind-proxy]
          env:
            - {name: MINUTEBOOK_TOKEN_FILE, value: /etc/minutebook/token/token}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            # The Service's names, after those that an overlay puts in the ConfigMap.
            - name: MINUTEBOOK_HTTP_HOSTS
              value: >-
                $(MINUTEBOOK_HTTP_HOSTS), minutebook, minutebook.$(NAMESPACE),
                minutebook.$(NAMESPACE).svc, minutebook.$(NAMESPACE).svc.cluster.local
          ports:
            - {name: grpc, containerPort: 7411}
          lifecycle:
            # New connections keep arriving until every node has heard that the pod is leaving.
            preStop:
              exec:
                command: [sleep, "5"]
          volumeMounts:
            - {name: token, mountPath: /etc/minutebook/token, readOnly: true}
      volumes:
        - name: token
          secret: {secretName: minutebook-token, defaultMode: 0440}
---
# Plaintext, with a bearer token in every call: reach it through a proxy or mesh that adds TLS.
# Or let an overlay give the gateways a certificate, as docs/operators/server.md describes.
apiVersion: v1
kind: Service
metadata:
  name: minutebook
spec:
  selector:
    app.kubernetes.io/component: gateway
  ports:
    - {name: grpc, port: 7411, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    - {name: http, port: 7412, targetPort: http, appProtocol: http}
