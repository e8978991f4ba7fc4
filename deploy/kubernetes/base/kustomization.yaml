# Serves the example model in the image. ../with-models serves a volume.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, services.yaml, scaling.yaml]
labels:
  - pairs: {app.kubernetes.io/name: oarlock}
    includeSelectors: true
