- name: Reset
  shell: systemctl stop kubelet; kubeadm reset --force
