# Stands where openshift-ansible 3.11 has its playbook for nodes, and takes the same groups.
- hosts: new_nodes
  gather_facts: false
  tasks:
    - name: Have the cluster's variables and a node group
      assert:
        that:
          - openshift_deployment_type == 'origin'
          - openshift_node_group_name == wanted | default('node-config-compute')
    - name: Make a token
      command: kubeadm token create --ttl 10m
      delegate_to: cp1
      register: made
    - import_tasks: ../../tasks/join.yml
      vars:
        token: "{{ made.stdout }}"
        flags: []
