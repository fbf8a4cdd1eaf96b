//! `diagnose`, on logs that real ansible-playbook writes. The library's tests have the edge cases.

use std::fs::File;

use poolkeeper_lab::ansible;
use serde_json::json;

use crate::support::Folder;

/// Nothing listens on port 1 of this machine.
const HOSTS: &str = "\
[workers]
locked ansible_connection=local
stranded ansible_connection=local
well ansible_connection=local
[others]
dead ansible_host=127.0.0.1 ansible_port=1
[all:vars]
ansible_python_interpreter={{ ansible_playbook_python }}
";

const PLAYBOOK: &str = r#"
- hosts: workers
  gather_facts: false
  tasks:
    - {name: Ignored loop, fail: {msg: "no {{ item }}"}, loop: [1, 2], ignore_errors: true}
    - when: inventory_hostname == 'locked'
      block:
        - name: Install [packages]
          raw: echo 'Could not get lock for abcdef.0123456789abcdef' >&2; echo 'PLAY RECAP ***'; false
      rescue:
        - {name: Give up, fail: {msg: "gave up {{ item }}"}, loop: [1, 2]}
      always:
        - {name: Tidy, fail: {msg: untidy}, ignore_errors: true}
    - name: Visit
      raw: "true"
      delegate_to: "{{ item }}"
      loop: [well, dead]
      when: inventory_hostname == 'stranded'
- hosts: workers
  gather_facts: false
  tasks:
    - {name: Last, debug: {msg: done}}
"#;

#[test]
fn real_runs_are_diagnosed_alike_in_each_style_of_output() {
    let venv = ansible::venv(&[]);
    let folder = Folder::new();
    folder.write("hosts.ini", HOSTS);
    folder.write("site.yml", PLAYBOOK);
    let styles: [&[(&str, &str)]; 2] = [
        &[("LOG_PATH", "logged.log"), ("FORCE_COLOR", "1"), ("DISPLAY_SKIPPED_HOSTS", "no")],
        &[("CALLBACK_RESULT_FORMAT", "yaml"), ("STRATEGY", "free"), ("VERBOSITY", "3")],
    ];
    for (style, name) in styles.into_iter().zip(["plain.log", "verbose.log"]) {
        let log = File::create(folder.path(name)).unwrap();
        let mut command = venv.command("ansible-playbook");
        command.args(["-i", "hosts.ini", "site.yml"]).current_dir(folder.dir());
        command.envs(style.iter().map(|(name, value)| (format!("ANSIBLE_{name}"), value)));
        command.env("ANSIBLE_HOME", folder.path("home"));
        assert!(!command.stdout(log.try_clone().unwrap()).stderr(log).status().unwrap().success());
    }
    for name in ["plain.log", "logged.log", "verbose.log"] {
        let result = folder.json(&format!("diagnose {name}"));
        let hosts = &result["hosts"];
        let found = json!([
            result["verdict"],
            result["runs"],
            hosts["locked"]["last_failed_task"],
            hosts["locked"]["earlier_failure"]["task"],
            result["problems"][0]["cause"],
            hosts["stranded"]["class"],
            hosts["stranded"]["unreachable_host"],
            hosts["well"]["state"],
        ]);
        let expected = json!([
            "failed",
            1,
            "Give up",
            "Install [packages]",
            "package-lock",
            "partial",
            "dead",
            "completed"
        ]);
        assert_eq!(found, expected, "{}", folder.read(name));
        folder
            .ok(&format!("diagnose {name}"))
            .says("--limit=locked,stranded")
            .never_says("0123456789");
    }
}
