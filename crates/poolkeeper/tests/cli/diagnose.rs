//! `diagnose`. The library's tests have the edge cases.

use crate::support::{Folder, Running};

#[test]
fn the_report_reads_from_the_verdict_down_to_the_next_command() {
    let log = r#"$ ansible-playbook -i hosts.ini -b scale.yml --limit=new
PLAY [Workers] ***
TASK [Manage packages] ***
ok: [web-1]
fatal: [web-2]: FAILED! => {"msg": "Could not get lock"}
TASK [Join] ***
changed: [web-1]
PLAY RECAP ***
web-1 : ok=2 changed=1 unreachable=0 failed=0
web-2 : ok=0 changed=0 unreachable=0 failed=1
"#;
    let report = r#"Failed: scale.yml

HOST    RESULT   OK   CHANGED   STOPPED AT
web-2   failed   0    0         Manage packages
web-1   ok       2    1         -

web-2 failed
  Task          Manage packages (line 5)
  Said          Could not get lock
  Likely cause  another program holds the package manager's lock, often unattended-upgrades on a new machine
  Remedy        wait for that program to finish, and do not delete the lock
  Check         ansible -i hosts.ini web-2 -a 'pgrep -a "apt|dpkg|unattended|dnf|yum|zypper"'

Then run, from the playbooks' folder and with your other options:
  ansible-playbook -i hosts.ini -b scale.yml --limit=web-2
"#;
    let folder = Folder::new();
    let output = Running::with_input(folder.command("diagnose -"), log).wait().exits(0);
    assert_eq!(output.stdout, report);

    folder.write("log", log);
    let full_disk = std::fs::File::create("/dev/full").unwrap();
    let unwritten = folder.command("diagnose log -o json").stdout(full_disk).output().unwrap();
    assert_eq!(unwritten.status.code(), Some(1));
}

#[test]
fn what_is_no_log_is_refused() {
    let folder = Folder::new();
    folder.write("empty", "");
    folder.write("site.yml", "- hosts: all\n  tasks:\n    - {name: Greet, debug: {msg: ok}}\n");
    folder.run("diagnose empty").exits(2).says("empty is no Ansible log");
    folder.run("diagnose site.yml").exits(2).says("site.yml is no Ansible log");
    folder.run("diagnose missing").exits(2).says("cannot read missing");
    folder.run("diagnose .").exits(2).says("cannot read .");
}
