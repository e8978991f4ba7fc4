# Serves the models of ../with-models on one NVIDIA GPU per replica. The cluster needs an NVIDIA device plugin.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../with-models]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: oarlock
      spec:
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: oarlock
                image: oarlock:0.1.0-gpu  # replace with the GPU image's name in your registry
                env:
                  # The GPU image sets this too. Here it makes the CPU image fail at start instead of using the CPU.
                  - {name: OARLOCK_DEVICE, value: cuda}
                resources:  # PyTorch, the CUDA libraries and pinned staging buffers all use host memory
                  requests: {cpu: "2", memory: 8Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "2", memory: 8Gi, nvidia.com/gpu: "1"}
  # CPU utilisation does not measure a GPU's load, so the autoscaler is removed.
  - patch: |
      $patch: delete
      apiVersion: autoscaling/v2
      kind: HorizontalPodAutoscaler
      metadata:
        name: oarlock
