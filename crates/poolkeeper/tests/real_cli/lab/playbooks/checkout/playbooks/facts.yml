- hosts: k8s_cluster
  gather_facts: false
  tags: always
  tasks:
    - name: Gather addresses
      setup: {gather_subset: "!all,!min,network"}
