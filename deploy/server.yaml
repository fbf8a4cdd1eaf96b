# Two replicas of `poolkeeper serve`. docs/serve.md says how to make the image and the two Secrets.
apiVersion: apps/v1
kind: Deployment
metadata: {name: poolkeeper, namespace: poolkeeper}
spec:
  replicas: 2
  selector: {matchLabels: {app: poolkeeper}}
  template:
    metadata: {labels: {app: poolkeeper}}
    spec:
      serviceAccountName: poolkeeper
      priorityClassName: system-cluster-critical
      # On the control plane it is not among the nodes that it drains.
      tolerations: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference: {matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 50
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector: {matchLabels: {app: poolkeeper}}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: poolkeeper
          image: registry.example.com/poolkeeper:0.1.0
          args:
            - serve
            - --site=/etc/poolkeeper/site/poolkeeper.yaml
            - --listen=0.0.0.0:9511
            - --tls-cert=/etc/poolkeeper/tls/tls.crt
            - --tls-key=/etc/poolkeeper/tls/tls.key
            - --allow-host=poolkeeper.poolkeeper.svc,poolkeeper.poolkeeper.svc.cluster.local
          ports: [{name: https, containerPort: 9511}]
          livenessProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: https, scheme: HTTPS}}
          resources: {requests: {cpu: 50m, memory: 128Mi}}
          # The root is left writable: an emptyDir for its scratch files would block its own drains.
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: site, mountPath: /etc/poolkeeper/site, readOnly: true}
            - {name: tls, mountPath: /etc/poolkeeper/tls, readOnly: true}
      volumes:
        - {name: site, secret: {secretName: poolkeeper-site, defaultMode: 0440}}
        - {name: tls, secret: {secretName: poolkeeper-tls, defaultMode: 0440}}
---
apiVersion: v1
kind: Service
metadata: {name: poolkeeper, namespace: poolkeeper}
spec:
  selector: {app: poolkeeper}
  ports: [{name: https, port: 9511, targetPort: https}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: poolkeeper, namespace: poolkeeper}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: poolkeeper}}
