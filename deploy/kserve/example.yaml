# Expects a copy of examples/models/digits in the directory digits of the PersistentVolumeClaim oarlock-models.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: digits
spec:
  predictor:
    model:
      runtime: oarlock
      modelFormat: {name: paddle}
      protocolVersion: v2
      storageUri: pvc://oarlock-models/digits
