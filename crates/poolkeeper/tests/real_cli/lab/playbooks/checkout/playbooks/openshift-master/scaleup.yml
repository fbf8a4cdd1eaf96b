# Stands where openshift-ansible 3.11 has its playbook for masters. The host joins as a plain node.
- hosts: new_masters
  gather_facts: false
  tasks:
    - name: Be a new node too
      assert:
        that: inventory_hostname in groups.new_nodes
- import_playbook: ../openshift-node/scaleup.yml
  vars: {wanted: node-config-master}
