//! Odd inventories, each read by real Ansible too.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use poolkeeper_ansible::{Dialect, Inventory, Owner};
use serde_json::{Value, json};

use crate::oracle::ansible_lists;
use crate::support::Case;

/// `=== name` starts a case with that file, and `--- name` another file of it. `\t`, `\r` and
/// `\f` are written `<TAB>`, `<CR>` and `<FF>`.
fn odd_cases() -> Vec<Case> {
    let text = include_str!("odd-cases.txt");
    let text = text.replace("<TAB>", "\t").replace("<CR>", "\r").replace("<FF>", "\x0c");
    let case = |case: &str| {
        let files = case.split("\n--- ").map(|file| file.split_once('\n').unwrap_or((file, "")));
        Case::of(&files.collect::<Vec<_>>())
    };
    text.split("\n=== ").skip(1).map(case).collect()
}

fn assert_read_as_ansible_does(cases: &[Case]) {
    let listings = ansible_lists(cases);
    let mut differences = Vec::new();
    for (case, theirs) in cases.iter().zip(listings) {
        let ours = case.load().map(|inventory| inventory.list());
        if *ours.as_ref().unwrap_or(&Value::Null) != theirs {
            let ours = ours.map_or_else(|error| error.to_string(), |listing| listing.to_string());
            let (name, text) = (case.source.display(), case.text());
            differences.push(format!("{name}\n{text}\n  ours: {ours}\n  Ansible: {theirs}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
}

#[test]
fn odd_files_are_read_or_refused_as_ansible_does() {
    assert_read_as_ansible_does(&odd_cases());
}

#[test]
fn values_get_the_types_that_ansible_gives_them() {
    let python = r##"0 00 007 0_0 1_000 1__0 1_ -0 +5 --5 0x_f 0XFF 0o8 0b11 1. .5 1.e3 1e-3 1e 01.5 1_0.0_1 -1.5 1j -2j 1+2j 1-2 5g 10.0.0.1 1.2.3 True Truest None ... () (1) (1,) 1,2, [] [1,[2,(3,4)],] [,] [a] {} {1:2} {'a':{'b':None},} {True:1} {3,1,2} {{x}} set() 'a''b' r'a\n' b'ab' u'é' f'x' '\x41\101\u00e9\q' '''a'b''' 'a 'a'b "a"#c 1#c #c 18446744073709551615 -9223372036854775808 é a=b $x"##;
    let yaml = r#"0 -0 00 0_7 08 +1 1_ 0x_f 0X1 0b1_0 1:30 1:60 -1:2:3 0:30 1:30.5 1. .5 -.5 1.5e3 1.5e+3 1_0.0_1 . .inf -.INF .nan 1.2.3 2024-02-29 2024-2-3 2024-02-03T04:05:06Z 2024-2-3t4:05:06.50-7 2024-02-03T04:05:06.0+05:30 y Yes yEs ~ Null nULL "\x41\u00e9\n" 'a''b' [a,1,{b},[]] {1:2} [a:b] a#b é -a ?a :a"#;
    let lines = |values: &str, line: &dyn Fn(usize, &str) -> String| -> String {
        values.split(' ').enumerate().map(|(number, value)| line(number, value)).collect()
    };
    let in_vars = lines(python, &|n, value| format!("v{n} = {value}\n"));
    let on_hosts =
        lines(python, &|n, value| format!("h{n} v=\"{}\"\n", value.replace('"', "\\\"")));
    let in_yaml = lines(yaml, &|n, value| format!("    v{n}: {value}\n"));
    let cases = [
        Case::file("hosts.ini", &format!("h\n[all:vars]\n{in_vars}")),
        Case::file("hosts.ini", &on_hosts),
        Case::file("hosts.yml", &format!("all:\n  hosts: h\n  vars:\n{in_yaml}")),
        Case::of(&[("hosts.ini", b"# caf\xe9\nh a=1\n")]),
    ];
    cases.iter().for_each(|case| drop(case.load().unwrap()));
    assert_read_as_ansible_does(&cases);
}

#[test]
fn a_broken_inventory_is_refused_with_its_line_and_cause() {
    let bomb: String =
        (1..12).map(|n| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(9))).collect();
    let merges: String =
        (1..60).map(|n| format!("l{n}: &l{n} {{<<: [*l{0}, *l{0}]}}\n", n - 1)).collect();
    let chain: String = (0..2000).map(|n| format!("[g{n}:children]\ng{}\n", n + 1)).collect();
    for (name, text, expected) in [
        ("h.ini", "[a]\nw[0:99999999999]\n", ":2: \"w[0:99999999999]\" stands for more than"),
        ("h.ini", "w[0:999]x[0:999]y[0:999]\n", ":1: \"w[0:999]x[0:999]y[0:999]\" stands for more"),
        ("h.ini", "[a:children]\nb\n[b:children]\na\n", ":4: groups contain each other in a cycle"),
        ("h.ini", &format!("{chain}[g2000]\n"), "nested over 900 deep"),
        ("h.ini", "[a]\r\n\r\nw x='1\r\n", ":3: a quotation is never closed"),
        (
            "h.ini",
            "w ansible_password=two halves\n",
            ":1: expected key=value after \"ansible_password\";",
        ),
        (
            "h.ini",
            "\n[typo:vars]\na=1\n",
            ":2: the group \"typo\" is given variables but is undefined",
        ),
        ("h.yml", &format!("l0: &l0 [a]\n{bomb}"), "aliases expand to over"),
        ("h.yml", &format!("l0: &l0 {{a: 1}}\n{merges}"), "aliases expand to over"),
        ("h.yml", "all: &a\n  children:\n    b: *a\n", ":3: an alias is inside its own anchor"),
        ("h.yml", &format!("all: {}", "[".repeat(100_000)), "h.yml:1: "),
        ("h.yml", &format!("all:\n {}a", "- ".repeat(100_000)), "h.yml:2: "),
        ("hosts", "all:\n  hosts:\n\tw:\n", "indent with spaces"),
        ("h.yml", "all:\n  hosts:\n    - w\n", ":2: the hosts of the group \"all\" must be a map"),
        (
            "h.yml",
            "all:\n  hosts:\n    w:\n      a: {{ b }}\n",
            ":4: a key is a list or a map; quote",
        ),
        ("h.yml", "all:\n  hosts:\n    101:\n", ":3: a host's name must be text"),
    ] {
        let error = Case::file(name, text).load().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn scripts_and_plugin_settings_are_called_dynamic_and_never_run() {
    let script = Case::file("hosts", "#!/bin/sh\ntouch \"$0.ran\"\n");
    let plain = Case::file("hosts", "w1\n");
    for case in [&script, &plain] {
        fs::set_permissions(&case.source, fs::Permissions::from_mode(0o755)).unwrap();
    }
    assert!(script.load().unwrap_err().to_string().contains("a dynamic inventory"));
    assert!(!script.path("hosts.ran").exists());
    assert_eq!(plain.load().unwrap().hosts(), ["w1"]);
    assert!(
        Case::file("aws.yml", "plugin: aws_ec2\n")
            .load()
            .unwrap_err()
            .to_string()
            .contains("a dynamic inventory")
    );
}

#[test]
fn a_link_to_a_folder_above_is_refused() {
    let case = Case::file("inventory/hosts", "w1\n");
    symlink(".", case.path("inventory/again")).unwrap();
    assert!(case.load().unwrap_err().to_string().contains("cycle"));
}

#[test]
fn an_encrypted_file_is_left_out_with_a_warning() {
    let vault = "$ANSIBLE_VAULT;1.1;AES256\n3330\n";
    let case = Case::of(&[("hosts", "w1 a=1\n"), ("group_vars/all/vault.yml", vault)]);
    let inventory = case.load().unwrap();
    assert_eq!(inventory.list()["_meta"]["hostvars"], json!({"w1": {"a": 1}}));
    assert!(inventory.warnings()[0].contains("vault.yml: it is encrypted"));
    assert!(Case::file("hosts", vault).load().unwrap_err().to_string().contains("encrypted"));
}

#[test]
fn a_comment_that_becomes_part_of_a_value_is_warned_about() {
    let inventory =
        Case::file("hosts", "[all:vars]\na=x # c\nb=1 # c\nc='x # y'\n").load().unwrap();
    assert_eq!(inventory.warnings().len(), 1);
    assert!(inventory.warnings()[0].contains(":2: the text from # on is part of the value"));
}

#[test]
fn kubespray_ignores_ini_files_and_credentials_in_a_folder() {
    let case = Case::of(&[("i/hosts", "a"), ("i/more.ini", "b"), ("i/credentials/key", "c")]);
    assert_eq!(Inventory::load(&case.source, Dialect::Kubespray).unwrap().hosts(), ["a"]);
    assert_eq!(case.load().unwrap().hosts(), ["c", "a", "b"]);
}

#[test]
fn variables_can_be_worked_out_for_hosts_and_groups_that_do_not_exist() {
    let case = Case::of(&[
        ("hosts", "[top:children]\nlow\n[low]\nw1\n[top:vars]\na=1\nb=1\n"),
        ("group_vars/later.yml", "\nb: 2\n"),
        ("group_vars/broken.yml", "b: [\n"),
    ]);
    let inventory = case.load().unwrap();
    assert_eq!(inventory.groups_of("w1"), ["low", "top", "all"]);
    let predicted = inventory.vars_with("w2", &["low", "later"]).unwrap();
    assert_eq!(Value::from(predicted), json!({"a": 1, "b": 2}));
    assert!(inventory.vars_with("w2", &["broken"]).is_err());
    let last = inventory.definitions().pop().unwrap();
    assert_eq!((last.owner, last.line), (Owner::Group("later".into()), 2));
    assert_eq!(inventory.place_of_host("w1"), Some((&*case.source, 4)));
}
