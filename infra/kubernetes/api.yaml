# Two API replicas. All that they keep is in Redis and in the bucket that the secret `store` names.
apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  selector: { app: api }
  ports:
    - { name: http, port: 8080, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: api }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  replicas: 2
  strategy: { type: RollingUpdate, rollingUpdate: { maxUnavailable: 0, maxSurge: 1 } }
  selector:
    matchLabels: { app: api }
  template:
    metadata:
      labels: { app: api }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, fsGroup: 1000, seccompProfile: { type: RuntimeDefault } }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: api }
      containers:
        - name: api
          image: plateau-api
          args: [api, --probe-port, "8081"]
          ports:
            - { name: http, containerPort: 8080 }
            - { name: probes, containerPort: 8081 }
          # AWS's variables: the region, and any keys and endpoint.
          envFrom:
            - secretRef: { name: store }
          env:
            # Named here too, so that no pod starts without it and keeps files on its scratch volume.
            - name: PLATEAU_STORE
              valueFrom: { secretKeyRef: { name: store, key: PLATEAU_STORE } }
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
            httpGet: { path: /healthz, port: probes }
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /healthz, port: probes }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: probes }
            timeoutSeconds: 3
          # Requests still arrive for a moment after a pod is told to end.
          lifecycle:
            preStop: { exec: { command: [sleep, "5"] } }
          # The limit is the API's total in `plateau plan`.
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 1323Mi }
          securityContext:
            { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: scratch, mountPath: /data }
      volumes:
        - name: scratch
          emptyDir: {}
