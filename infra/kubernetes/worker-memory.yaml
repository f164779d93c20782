# Written by worker-memory.js: the plan's ceiling_bytes and container_bytes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  template:
    spec:
      containers:
        - name: worker
          env:
            - { name: PLATEAU_MAX_MEMORY, value: 666MiB }
          resources:
            requests: { memory: 1370Mi }
            limits: { memory: 1370Mi }
