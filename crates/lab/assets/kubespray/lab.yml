# What sets a lab's hosts apart from machines.

# The lab has a network add-on of its own. It has no images of the DNS autoscaler and cache, and no
# name server for hosts.
kube_network_plugin: cni
enable_dns_autoscaler: false
resolvconf_mode: none
enable_nodelocaldns: false

# A host cannot load modules. Any other maximum makes kube-proxy resize the machine's connection table.
kube_proxy_mode: iptables
kube_proxy_conntrack_max_per_core: 0

# Swap and the disk are the machine's.
kubelet_fail_swap_on: false
kubelet_swap_behavior: NoSwap
kubelet_config_extra_args:
  imageGCHighThresholdPercent: 100
  evictionHard: {nodefs.available: "0%", imagefs.available: "0%"}

# kubeadm asks for a later patch release of etcd than Debian has.
kubeadm_ignore_preflight_errors: [ExternalEtcdVersion]

# The machine may lack CAP_SYS_RESOURCE. Kubespray's template for containerd 1 has no variable for the
# second setting, so that follows another in the same section.
containerd_base_runtime_spec_rlimit_nofile: 16384
containerd_max_container_log_line_size: "16384\n    restrict_oom_score_adj = true"
# That template also needs engine and root, which Kubespray's default leaves out.
containerd_runc_runtime:
  name: runc
  type: io.containerd.runc.v2
  engine: ""
  root: ""
  base_runtime_spec: cri-base.json
  options: {SystemdCgroup: "true", BinaryName: "{{ bin_dir }}/runc"}
# Debian's containerd looks for the plugins in /usr/lib/cni.
containerd_extra_args: |
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "/opt/cni/bin"
