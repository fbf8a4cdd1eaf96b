
# How to log in to hosts. What is left out comes from ~/.ssh/config.
# ssh: {user: ubuntu, identityFile: ~/.ssh/id_ed25519, jumpHost: bastion.example.com}

providers:
  hosts:
    static:
      # The spare hosts that pools may grow onto, such as {name: rack1-07, address: 192.0.2.17}.
      hosts: []

joiners:
  kubeadm:
    # Hosts must have containerd, kubelet and kubeadm. To install them where they are missing, write:
    # kubeadm: {install: {packages: {}}}
    kubeadm: {}
