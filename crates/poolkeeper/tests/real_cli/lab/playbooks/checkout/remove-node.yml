- hosts: "{{ node }}"
  gather_facts: false
  tasks:
    - name: Drain by force
      fail: {msg: poolkeeper has drained it}
      tags: pre-remove
    - name: Confirm
      assert: {that: skip_confirmation is true}
    - import_tasks: tasks/reset.yml
      when: reset_nodes
