- hosts: localhost
  vars:
    minimal_ansible_version: 2.19.0
    maximal_ansible_version: 2.20.0
