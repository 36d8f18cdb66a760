# A patch for the Job and each Deployment: the "restricted" Pod Security Standard, and a read-only
# root. Its own kind and name are ignored, because kustomization.yaml gives the targets.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-pod
spec:
  template:
    spec:
      automountServiceAccountToken: false
      # A Service named minutebook would add MINUTEBOOK_* variables, the prefix of the settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: minutebook
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            # The largest request that the limits allow takes about 1 GB while it is stored.
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: home, mountPath: /var/lib/minutebook}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
