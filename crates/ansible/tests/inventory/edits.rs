//! The very text that edits leave, and the edits that are refused.

use poolkeeper_ansible::Vars;
use serde_json::{Value, json};

use crate::support::{Addition, Case, vars};

#[track_caller]
fn assert_adds(name: &str, before: &str, group: &str, given: Value, after: &str) {
    let added = Addition::of(&Case::file(name, before), group, vars(given));
    assert_eq!(added.case.text().replace("pk-new-01", "NEW"), after);
}

#[track_caller]
fn assert_removes(name: &str, before: &str, host: &str, after: &str) {
    let case = Case::file(name, before);
    case.edit(|editor| editor.remove_host(host));
    assert_eq!(case.text(), after);
}

#[test]
fn a_host_is_appended_in_the_style_of_its_neighbours() {
    let ip = || json!({"ip": "192.0.2.9"});
    assert_adds(
        "h.ini",
        "[a]\r\n  w1\r\n\r\n# b\r\n[b]",
        "a",
        ip(),
        "[a]\r\n  w1\r\n  NEW ip=192.0.2.9\r\n\r\n# b\r\n[b]",
    );
    assert_adds("h.ini", "\u{feff}[a]\n# w1", "a", json!({}), "\u{feff}[a]\n# w1\nNEW");
    assert_adds("h.ini", "[a]\n", "b", json!({}), "[a]\n\n[b]  # added by poolkeeper\nNEW\n");
    assert_adds(
        "h.yml",
        "a:\n    hosts:\n        'w1': {}\n",
        "a",
        json!({}),
        "a:\n    hosts:\n        'w1': {}\n        'NEW': {}\n",
    );
    assert_adds(
        "h.yml",
        "a:\n  hosts:\n    w1: {ip: x}\n",
        "a",
        ip(),
        "a:\n  hosts:\n    w1: {ip: x}\n    NEW: {ip: 192.0.2.9}\n",
    );
    assert_adds(
        "h.yml",
        "a:\n  hosts: {}\n",
        "a",
        json!({}),
        "a:\n  hosts: # poolkeeper: was {}\n    NEW:\n",
    );
    assert_adds("h.yml", "", "a", json!({}), "a:  # added by poolkeeper\n  hosts:\n    NEW:\n");
}

#[test]
fn variables_go_where_the_other_hosts_have_theirs() {
    assert_adds(
        "h.ini",
        "[all]\nw1 ip=1\n[a]\nw1\n",
        "a",
        json!({"ip": 2}),
        "[all]\nw1 ip=1\nNEW ip=2\n[a]\nw1\nNEW\n",
    );
    assert_adds(
        "h.ini",
        "w1 ip=1\n[a]\nw1\n",
        "a",
        json!({"ip": 2}),
        "w1 ip=1\nNEW ip=2\n[a]\nw1\nNEW\n",
    );
    assert_adds(
        "h.yml",
        "all:\n  hosts:\n    w1:\n      ip: 1\n  children:\n    a:\n      hosts:\n",
        "a",
        json!({"ip": 2}),
        "all:\n  hosts:\n    w1:\n      ip: 1\n    NEW:\n      ip: 2\n  children:\n    a:\n      hosts:\n        NEW:\n",
    );
}

#[test]
fn a_final_block_scalar_keeps_its_value() {
    let before = "a:\n  hosts:\n    w1:\n      key: |\n        text";
    assert_adds("h.yml", before, "a", json!({}), &before.replace("    w1", "    NEW:\n    w1"));
}

#[test]
fn bytes_that_are_not_utf_8_are_kept() {
    let added = Addition::of(&Case::of(&[("h.ini", b"# caf\xe9\n[a]\n")]), "a", Vars::new());
    assert_eq!(std::fs::read(added.case.source).unwrap(), b"# caf\xe9\n[a]\npk-new-01\n");
}

#[test]
fn a_range_is_split_and_comments_stay() {
    assert_removes(
        "h.ini",
        "[a]\nw[01:05] x=1 # c\n",
        "w03",
        "[a]\nw[01:02] x=1 # c\nw[04:05] x=1\n",
    );
    assert_removes(
        "h.yml",
        "a:\n  hosts:\n    w[1:3]:\n      x: 1\n",
        "w2",
        "a:\n  hosts:\n    w1:\n      x: 1\n    w3:\n      x: 1\n",
    );
    assert_removes(
        "h.yml",
        "a:\n  hosts:\n    # one\n    w1:\n      x: |\n        y\n\n    # two\n    w2:\n",
        "w1",
        "a:\n  hosts:\n    # one\n\n    # two\n    w2:\n",
    );
    assert_removes(
        "h.yml",
        "a:\n  hosts:\n    w1: {x: 1}\n    w2:\n    w1:\n",
        "w1",
        "a:\n  hosts:\n    w2:\n",
    );
}

const ALIASED: &str =
    "a:\n  hosts: &same\n    w1:\nb:\n  hosts: *same\nc:\n  hosts:\n    <<: *same\n";

#[test]
fn an_alias_that_spreads_a_host_is_reported() {
    let case = Case::file("h.yml", ALIASED);
    let notes = case.edit(|editor| editor.add_host("w2", &["a", "b"], &Vars::new()));
    assert_eq!(notes, ["a YAML alias also puts w2 in the group c"]);
    assert_eq!(case.text(), ALIASED.replace("w1:\n", "w1:\n    w2:\n"));
    let refusal = case.refusal(|editor| editor.remove_host_from("w2", &["a"]));
    assert!(refusal.contains("also take the host out of the group b"), "{refusal}");
}

#[test]
fn a_group_that_is_an_alias_gets_the_host_alone() {
    for text in [ALIASED, "a: &same\n  hosts:\n    w1:\nb: *same\n"] {
        let added = Addition::of(&Case::file("h.yml", text), "b", Vars::new());
        let inventory = added.case.load().unwrap();
        assert_eq!(inventory.own_groups_of("pk-new-01"), ["b"]);
        assert_eq!(inventory.hosts_in("b"), ["w1", "pk-new-01"]);
    }
}

#[test]
fn an_anchor_that_is_merged_elsewhere_stays_a_map() {
    assert_removes("h.yml", ALIASED, "w1", &ALIASED.replace("\n    w1:", " {}"));
}

#[test]
fn an_edit_that_would_change_another_host_is_refused() {
    let case = Case::file("h.yml", "a:\n  hosts:\n    w1: &base\n      x: 1\n    w2: *base\n");
    let refusal = case.refusal(|editor| editor.remove_host("w1"));
    assert!(refusal.contains("YAML anchor"), "{refusal}");
    let case = Case::file("h.yml", "a:\n  vars: &v {x: 1}\nb:\n  hosts: w\n  vars: *v\n");
    let refusal = case.refusal(|editor| editor.set_group_var("a", "x", Some(&json!(2))));
    assert!(refusal.contains("variables of the group \"b\""), "{refusal}");
    assert!(case.refusal(|editor| editor.add_group("b", &["a"])).contains("such as w"));
}

#[test]
fn names_that_mean_something_else_are_refused() {
    let case = Case::file("h.ini", "[a]\nw1 x=1\n");
    for host in ["", "a", "all", "w[1:2]", "w 2", "w:22", "#w", "[b]", "w\n[b]", "../w", "---"] {
        assert!(
            case.refusal(|editor| editor.add_host(host, &["a"], &Vars::new())).contains("name")
        );
    }
    for group in ["", "w1", "w2", "b:vars", "b c", "../b"] {
        assert!(
            case.refusal(|editor| editor.add_host("w2", &[group], &Vars::new())).contains("name")
        );
    }
    for name in ["", "a b", "a=b", "groups"] {
        assert!(
            case.refusal(|editor| editor.add_host("w2", &[], &vars(json!({name: 1}))))
                .contains("variable")
        );
    }
    assert!(
        case.refusal(|editor| editor.add_host("w1", &[], &vars(json!({"x": 2}))))
            .contains("another value")
    );
}

#[test]
fn a_host_that_exists_gets_only_what_it_lacks() {
    let case = Case::file("h.ini", "[a]\nw1 x=1 # c\n[b]\n");
    for _ in 0..2 {
        case.edit(|editor| editor.add_host("w1", &["a", "b"], &vars(json!({"x": 1, "y": "2"}))));
        assert_eq!(case.text(), "[a]\nw1 x=1 y='\"2\"' # c\n[b]\nw1\n");
    }
}

#[test]
fn a_host_that_leaves_one_group_keeps_its_variables() {
    let case = Case::file("h.ini", "[a]\nw1:2222 x=1\n[b]\nw1\n[top:children]\nb\n");
    assert!(
        case.refusal(|editor| editor.remove_host_from("w1", &["top"]))
            .contains("through the group b")
    );
    case.edit(|editor| editor.remove_host_from("w1", &["a"]));
    assert_eq!(case.text(), "[a]\n[b]\nw1 ansible_port=2222 x=1\n[top:children]\nb\n");
}

#[test]
fn a_new_group_that_someone_has_since_used_outlives_its_last_host() {
    let case = Case::file("h.ini", "[a]  # added by poolkeeper\nw1\n[a:vars]\nx=1\n");
    case.edit(|editor| editor.remove_host("w1"));
    assert_eq!(case.text(), "[a]  # added by poolkeeper\n[a:vars]\nx=1\n");
}

#[test]
fn a_group_variable_changes_where_it_is_and_only_in_what_differs() {
    let before =
        "---\nlabels:\n  a: '1' # keep\n  b: x\n  c: y # note\ntaints:\n- one # keep\n- two\n";
    let case = Case::of(&[
        ("h.ini", "[g]\nw\n[g:vars]\nn = 1 # note\n"),
        ("group_vars/g/main.yml", before),
    ]);
    case.edit(|editor| {
        editor.set_group_var("g", "labels", Some(&json!({"a": "1", "c": "z", "d": "true"})))?;
        editor.set_group_var("g", "taints", Some(&json!(["one", "k=v:NoSchedule"])))?;
        editor.set_group_var("g", "n", Some(&json!("text")))?;
        editor.set_group_var("g", "new", Some(&json!({"k": ["v"]})))
    });
    assert_eq!(
        case.read("group_vars/g/main.yml"),
        "---\nlabels:\n  a: '1' # keep\n  c: z # note\n  d: \"true\"\ntaints:\n- one # keep\n- k=v:NoSchedule\n"
    );
    assert_eq!(case.read("group_vars/g/poolkeeper.yml"), "new:\n  k:\n    - v\n");
    assert_eq!(case.text(), "[g]\nw\n[g:vars]\nn = \"text\" # note\n");
}
