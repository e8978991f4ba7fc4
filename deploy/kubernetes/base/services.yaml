apiVersion: v1
kind: Service
metadata:
  name: oarlock
spec:
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
# Its name resolves to every ready pod, so Client("oarlock-headless:8001") balances its calls across them.
# Through the Service above, a gRPC client's single connection would reach only one pod.
apiVersion: v1
kind: Service
metadata:
  name: oarlock-headless
spec:
  clusterIP: None
  ports:
    - {name: grpc, port: 8001, targetPort: grpc}
