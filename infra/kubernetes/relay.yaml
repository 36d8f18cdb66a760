apiVersion: apps/v1
kind: Deployment
metadata:
  name: minutebook-relay
spec:
  replicas: 2 # One publishes, and the other stands by.
  selector:
    matchLabels:
      app.kubernetes.io/component: relay
  template:
    metadata:
      labels:
        app.kubernetes.io/component: relay
    spec:
      containers:
        - name: minutebook
          image: minutebook
          args: [serve, "--roles=relay,jobs,scheduler", "--http=0.0.0.0:7412", --behind-proxy]
          env:
            - {name: MINUTEBOOK_SIGNING_KEY_FILE, value: /etc/minutebook/signing-key/signing.key}
            - {name: MINUTEBOOK_CHECKPOINT_FOLDER, value: /var/lib/checkpoints}
          volumeMounts:
            - {name: signing-key, mountPath: /etc/minutebook/signing-key, readOnly: true}
            - {name: checkpoints, mountPath: /var/lib/checkpoints}
      volumes:
        - name: signing-key
          secret: {secretName: minutebook-signing-key, defaultMode: 0440}
        - name: checkpoints
          persistentVolumeClaim: {claimName: minutebook-checkpoints}
---
# Both replicas sign, in turn. Keep this volume out of reach of the database's administrators.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: minutebook-checkpoints
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
