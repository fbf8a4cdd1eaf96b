# Takes the variables of Kubespray's scale.yml, and has its rule about limited runs.
- hosts: kube_node
  gather_facts: false
  any_errors_fatal: "{{ any_errors_fatal | default(true) }}"
  tasks:
    - name: Every host outside the limit has an address
      assert:
        that: others | map('extract', hostvars) | selectattr('ansible_default_ipv4', 'undefined') | list == []
      vars:
        others: "{{ groups['k8s_cluster'] | difference(query('inventory_hostnames', ansible_limit)) }}"
    - name: The control plane's facts were really gathered
      assert:
        that: hostvars[groups['kube_control_plane'][0]].ansible_facts.default_ipv4.interface is defined
    - import_tasks: tasks/join.yml
      vars:
        token: "{{ kubeadm_token }}"
        flags: "{{ kubelet_custom_flags }}"
