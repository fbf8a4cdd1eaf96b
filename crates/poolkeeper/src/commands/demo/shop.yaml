apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  replicas: 6
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      containers:
        - name: shop
          image: shop.example/shop:1
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          readinessProbe:
            tcpSocket: {port: 8080}
            initialDelaySeconds: 1
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: shop}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: shop}
