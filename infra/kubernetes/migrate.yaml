# The only pod with the owner's credentials, and the only one without the master key.
apiVersion: batch/v1
kind: Job
metadata:
  name: minutebook-migrate
spec:
  # A Job cannot be changed, so this one has to be gone before another image is applied.
  ttlSecondsAfterFinished: 300
  template:
    metadata:
      labels:
        app.kubernetes.io/component: migrate
    spec:
      restartPolicy: Never
      containers:
        - name: minutebook
          image: minutebook
          args: [migrate, --grant, minutebook_service]
          env:
            - name: MINUTEBOOK_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: minutebook-owner, key: url}
            - name: MINUTEBOOK_VIEWS_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: minutebook-owner, key: views-url, optional: true}
