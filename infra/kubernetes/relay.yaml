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
          args: [serve, "--roles=relay,jobs", "--http=0.0.0.0:7412", --behind-proxy]
