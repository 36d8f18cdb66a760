# A patch for each Deployment: settings, the master key, probes and metrics.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-server
spec:
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7412"
        prometheus.io/path: /metrics
    spec:
      containers:
        - name: minutebook
          envFrom:
            - configMapRef: {name: minutebook}
          env:
            - name: MINUTEBOOK_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: minutebook-database, key: url}
            - name: MINUTEBOOK_VIEWS_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: minutebook-database, key: views-url, optional: true}
            - name: MINUTEBOOK_MASTER_KEY_FILE
              value: /etc/minutebook/master-key/master.key
          ports:
            - {name: http, containerPort: 7412}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: master-key, mountPath: /etc/minutebook/master-key, readOnly: true}
      volumes:
        - name: master-key
          secret: {secretName: minutebook-master-key, defaultMode: 0440}
