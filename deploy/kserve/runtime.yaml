apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: oarlock
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    # An InferenceService must name this runtime, so installing it does not affect existing services.
    - {name: paddle, autoSelect: false}
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: oarlock:0.1.0  # replace with the image's name in your registry
      args: [serve, /mnt/models, "--model_name={{.Name}}"]
      env:
        - {name: OARLOCK_HTTP_PORT, value: "8080"}
        - {name: OARLOCK_GRPC_PORT, value: "9000"}
      resources:
        requests: {cpu: "1", memory: 3Gi}
        limits: {cpu: "1", memory: 3Gi}
      # KServe's default probe only opens a TCP connection, and the ports are open while the model compiles.
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 5
        timeoutSeconds: 3
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
