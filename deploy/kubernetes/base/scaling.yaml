apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: oarlock
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: oarlock}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    scaleUp:  # compiling a model briefly uses every core, which must not trigger a scale-up
      stabilizationWindowSeconds: 60
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: oarlock
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: oarlock}
