- hosts: old_nodes
  gather_facts: false
  tasks:
    - import_tasks: tasks/reset.yml
