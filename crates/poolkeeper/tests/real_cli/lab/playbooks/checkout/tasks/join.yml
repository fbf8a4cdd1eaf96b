# The host has Kubernetes installed. Needs `token` and `flags`. Tests steer it with files in /run.
- name: Count this run
  shell: echo {{ inventory_hostname }} >>/run/plays
- name: Install packages
  shell: "! [ -e /run/locked ] || { echo 'E: Could not get lock /var/lib/dpkg/lock-frontend' >&2; false; }"
- name: Wait at the gate
  shell: while [ -e /run/gate ]; do touch /run/gate-reached; sleep 0.1; done
- name: Hash the CA
  shell: >-
    openssl x509 -in /etc/kubernetes/pki/ca.crt -pubkey -noout |
    openssl pkey -pubin -outform der | sha256sum | cut -d ' ' -f 1
  delegate_to: cp1
  register: ca
- name: Write the join configuration
  copy:
    dest: /run/join.json
    mode: "0600"
    content: "{{ config | to_json }}"
  vars:
    pairs: "{{ flags | map('regex_replace', '^--', '') | map('split', '=', 1) | list }}"
    config:
      apiVersion: kubeadm.k8s.io/v1beta4
      kind: JoinConfiguration
      discovery:
        bootstrapToken:
          apiServerEndpoint: api.lab:6443
          token: "{{ token }}"
          caCertHashes: ["sha256:{{ ca.stdout }}"]
      nodeRegistration:
        name: "{{ inventory_hostname }}"
        kubeletExtraArgs: "{{ dict(pairs) | dict2items(key_name='name') }}"
- name: Show the token, as a careless playbook might
  debug: {var: token}
- name: Join
  shell:
    cmd: sysctl -qw net.ipv4.ip_forward=1; systemctl start containerd; [ -e /run/pretend ] || kubeadm join --config /run/join.json
    creates: /etc/kubernetes/kubelet.conf
