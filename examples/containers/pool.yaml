# Sandboxes that run containers and mount FUSE. Set the image to the one that you built.
apiVersion: agents.kruise.io/v1alpha1
kind: SandboxSet
metadata:
  name: containers
spec:
  replicas: 1
  runtimes:
    - name: agent-runtime
  template:
    metadata:
      annotations:
        sandbar.dev/containers: 'true'
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: registry.example.com/containers
          resources:
            limits: { memory: 2Gi }
