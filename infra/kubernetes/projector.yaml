apiVersion: apps/v1
kind: Deployment
metadata:
  name: minutebook-projector
spec:
  replicas: 2 # Any beyond the topic's partitions are idle.
  selector:
    matchLabels:
      app.kubernetes.io/component: projector
  template:
    metadata:
      labels:
        app.kubernetes.io/component: projector
    spec:
      containers:
        - name: minutebook
          image: minutebook
          args: [serve, --roles=projector, "--http=0.0.0.0:7412", --behind-proxy]
