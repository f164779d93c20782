# Workers hold no state. KEDA sets their number, and worker-memory.yaml their memory.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  selector:
    matchLabels: { app: worker }
  template:
    metadata:
      labels: { app: worker }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Longer than --drain-timeout, so that unfinished jobs are handed back.
      terminationGracePeriodSeconds: 40
      securityContext: { runAsNonRoot: true, fsGroup: 1000, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: worker
          image: plateau-worker
          args: [worker, --ready-file, /tmp/ready]
          envFrom:
            - configMapRef: { name: worker }
          env:
            - name: REDIS_PASSWORD
              valueFrom: { secretKeyRef: { name: plateau, key: redis-password } }
            - name: PLATEAU_REDIS
              value: redis://:$(REDIS_PASSWORD)@redis:6379
          # Each heartbeat touches the file. There is no liveness probe: the worker restarts its own engine.
          readinessProbe:
            exec: { command: [sh, -c, "find /tmp/ready -newermt '30 seconds ago' | grep -q ."] }
          resources:
            requests: { cpu: "2" }
          securityContext:
            { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: models, mountPath: /models }
            - { name: tmp, mountPath: /tmp }
      volumes:
        # Each new pod downloads the model. A shared volume, filled once by `plateau pull`, starts faster.
        - { name: models, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
