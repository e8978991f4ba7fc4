# Serves the models on the PersistentVolumeClaim oarlock-models. Create it first; every node must be able to read it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
images:
  - {name: oarlock, newName: oarlock, newTag: 0.1.0}  # set newName to the image's name in your registry
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: oarlock
      spec:
        template:
          spec:
            containers:
              - name: oarlock
                volumeMounts:
                  - {name: models, mountPath: /models, readOnly: true}
            volumes:
              - name: models
                persistentVolumeClaim: {claimName: oarlock-models, readOnly: true}
