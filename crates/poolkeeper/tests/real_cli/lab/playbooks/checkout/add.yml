# For the ansible joiner.
- hosts: new_nodes
  gather_facts: false
  tasks:
    - import_tasks: tasks/join.yml
      vars:
        token: "{{ poolkeeper_join_token }}"
        flags: "{{ poolkeeper_kubelet_flags if register_as_asked | default(true) else [] }}"
