# One API process, because it owns the batch files on its volume.
apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  selector: { app: api }
  ports:
    - { name: http, port: 8080, targetPort: http }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: api-data
spec:
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: 50Gi } }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: api }
  template:
    metadata:
      labels: { app: api }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, fsGroup: 1000, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: api
          image: plateau-api
          args: [api]
          ports:
            - { name: http, containerPort: 8080 }
          env:
            - name: REDIS_PASSWORD
              valueFrom: { secretKeyRef: { name: plateau, key: redis-password } }
            - name: PLATEAU_REDIS
              value: redis://:$(REDIS_PASSWORD)@redis:6379
            - name: CALLER_KEYS
              valueFrom: { secretKeyRef: { name: plateau, key: api-keys } }
            # The scaler's key has an owner of its own, so it can read metrics and nobody's jobs.
            - name: SCALER_KEY
              valueFrom: { secretKeyRef: { name: plateau, key: scaler-key } }
            - name: PLATEAU_API_KEY
              value: $(CALLER_KEYS),scaler=$(SCALER_KEY)
            - name: PLATEAU_WEBHOOK_SECRET
              valueFrom: { secretKeyRef: { name: plateau, key: webhook-secret } }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 3
          # The limit is the API's total in `plateau plan`.
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 1122Mi }
          securityContext:
            { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: data, mountPath: /data }
      volumes:
        - name: data
          persistentVolumeClaim: { claimName: api-data }
