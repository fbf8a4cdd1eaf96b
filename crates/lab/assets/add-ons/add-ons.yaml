# The lab's network add-on, with flannel's tolerations, and a device plugin with NVIDIA's.
apiVersion: v1
kind: ServiceAccount
metadata: {name: lab-add-ons, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lab-add-ons}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lab-add-ons}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lab-add-ons}
subjects: [{kind: ServiceAccount, name: lab-add-ons, namespace: kube-system}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: lab-network, namespace: kube-system}
spec:
  selector: {matchLabels: {app: lab-network}}
  template:
    metadata: {labels: {app: lab-network}}
    spec:
      hostNetwork: true
      priorityClassName: system-node-critical
      serviceAccountName: lab-add-ons
      tolerations: [{operator: Exists, effect: NoSchedule}]
      containers:
        - name: network
          image: registry.lab:5000/lab-add-ons:1
          command: [/network]
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: API, value: "api.lab:6443"}
            - {name: POD_NETWORK, value: 10.244.0.0/16}
          securityContext: {capabilities: {add: [NET_ADMIN, NET_RAW]}}
          volumeMounts:
            - {name: run, mountPath: /run/flannel}
            - {name: cni, mountPath: /etc/cni/net.d}
            - {name: cni-plugin, mountPath: /opt/cni/bin}
      volumes:
        - {name: run, hostPath: {path: /run/flannel}}
        - {name: cni, hostPath: {path: /etc/cni/net.d}}
        - {name: cni-plugin, hostPath: {path: /opt/cni/bin}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: lab-nvidia-device-plugin, namespace: kube-system}
spec:
  selector: {matchLabels: {app: lab-nvidia-device-plugin}}
  template:
    metadata: {labels: {app: lab-nvidia-device-plugin}}
    spec:
      # NVIDIA's chart selects by feature discovery's labels. Here the flavor says which hosts have a GPU.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: node.kubernetes.io/instance-type, operator: In, values: [gpu]}]
      priorityClassName: system-node-critical
      serviceAccountName: lab-add-ons
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      hostAliases: [{ip: 10.77.0.1, hostnames: [api.lab]}]
      containers:
        - name: plugin
          image: registry.lab:5000/lab-add-ons:1
          command: [/device-plugin]
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: API, value: "api.lab:6443"}
          volumeMounts: [{name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}]
      volumes:
        - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins}}
