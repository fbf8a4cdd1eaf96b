apiVersion: apps/v1
kind: Deployment
metadata: {name: store}
spec:
  replicas: 3
  selector:
    matchLabels: {app: store}
  template:
    metadata:
      labels: {app: store}
    spec:
      nodeSelector: {poolkeeper.dev/pool: store}
      # On a busy machine, kube-proxy can take longer than the default to stop sending requests.
      terminationGracePeriodSeconds: 240
      containers:
        - name: store
          image: registry.lab:5000/busybox:1.35
          command:
            - sh
            - -c
            - trap exit TERM; mkdir /www; hostname >/www/index.html; httpd -f -v -h /www 2>/requests & wait
          # A readiness probe would start a process each second for good.
          startupProbe:
            exec: {command: [pidof, httpd]}
            periodSeconds: 1
            failureThreshold: 240
            timeoutSeconds: 30
          # Kubernetes stops a pod and stops sending it requests at once, so it serves until they cease.
          lifecycle:
            preStop:
              exec:
                command:
                  - sh
                  - -c
                  - until [ "$seen" = "$(wc -c </requests)" ]; do seen=$(wc -c </requests); sleep 5; done
---
apiVersion: v1
kind: Service
metadata: {name: store}
spec:
  selector: {app: store}
  ports: [{port: 80}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: store}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: store}
