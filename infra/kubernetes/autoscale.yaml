# KEDA reads the backlog straight from the API's /metrics, so no Prometheus server is needed.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: api
spec:
  secretTargetRef:
    - { parameter: token, name: plateau, key: scaler-key }
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker
spec:
  scaleTargetRef: { name: worker }
  minReplicaCount: 0
  maxReplicaCount: 8
  pollingInterval: 5
  cooldownPeriod: 300
  # A model has no metric, and takes no jobs, until a first worker has registered it.
  initialCooldownPeriod: 1800
  fallback: { failureThreshold: 3, replicas: 1 }
  triggers:
    - type: metrics-api
      metricType: AverageValue
      authenticationRef: { name: api }
      metadata:
        url: http://api.plateau.svc:8080/metrics
        authMode: bearer
        format: prometheus
        # It includes the ready jobs of each queue that the workers serve with --queue, also at zero workers.
        valueLocation: plateau_backlog{model="smollm2"}
        # One worker for each full set of slots.
        targetValue: "16"
