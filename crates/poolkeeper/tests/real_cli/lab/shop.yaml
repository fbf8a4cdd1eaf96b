apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  replicas: 4
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      nodeSelector: {tier: web}
      # Two on each node, so that either drain has to wait for the budget. A cordoned node does not count.
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels: {app: shop}
      terminationGracePeriodSeconds: 1
      containers:
        - name: shop
          image: registry.lab:5000/busybox:1.35
          command: [httpd, -f]
          readinessProbe:
            tcpSocket: {port: 80}
            initialDelaySeconds: 1
            periodSeconds: 1
            timeoutSeconds: 30
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: shop}
spec:
  minAvailable: 3
  selector:
    matchLabels: {app: shop}
