use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use poolkeeper_ansible::Vars;
use serde_json::json;

use crate::support::Case;

#[test]
fn a_save_keeps_the_mode_and_the_link() {
    let case = Case::of(&[("hosts", ""), ("real/hosts", "[a]\n")]);
    fs::remove_file(&case.source).unwrap();
    symlink("real/hosts", &case.source).unwrap();
    fs::set_permissions(&case.source, fs::Permissions::from_mode(0o640)).unwrap();
    case.edit(|editor| editor.add_host("w1", &["a"], &Vars::new()));
    assert!(case.source.is_symlink());
    assert_eq!(case.read("real/hosts"), "[a]\nw1\n");
    assert_eq!(fs::metadata(&case.source).unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(case.files().len(), 3);
}

#[test]
fn someone_elses_save_is_never_overwritten() {
    for (name, theirs) in [("hosts", "[a]\ntheirs\n"), ("group_vars/a.yml", "theirs: 1\n")] {
        let case = Case::file("hosts", "[a]\n");
        let mut editor = case.editor();
        editor.add_host("ours", &["a"], &Vars::new()).unwrap();
        editor.set_group_var("a", "ours", Some(&json!(1))).unwrap();
        case.write(name, theirs);
        let before = case.files();
        assert!(editor.save().unwrap_err().is_conflict());
        assert_eq!(case.files(), before);
    }
}

#[test]
fn variables_are_written_before_the_hosts_and_removed_after() {
    let case = Case::of(&[("hosts", "[a]\nw1\n"), ("host_vars/w1/main.yml", "x: 1\n")]);
    let mut editor = case.editor();
    editor.remove_host("w1").unwrap();
    editor.set_group_var("a", "y", Some(&json!(2))).unwrap();
    assert_eq!(
        editor.diff(case.folder.path(), 0),
        "--- /dev/null\n+++ group_vars/a.yml\n@@ -0,0 +1 @@\n+y: 2\n\
         --- hosts\n+++ hosts\n@@ -2 +1,0 @@\n-w1\n\
         --- host_vars/w1/main.yml\n+++ /dev/null\n@@ -1 +0,0 @@\n-x: 1\n"
    );
    editor.save().unwrap();
    assert!(!case.path("host_vars").exists());
}

#[test]
fn variables_that_others_share_through_a_link_are_left_alone() {
    let case = Case::of(&[
        ("hosts", "[a]\nw1\nw2\nw3\n[b]\nw4\n"),
        ("host_vars/w1/main.yml", "x: 1\n"),
        ("group_vars/a.yml", "y: 1\n"),
    ]);
    for (link, target) in
        [("host_vars/w2", "w1"), ("host_vars/w3", "w1"), ("group_vars/b.yml", "a.yml")]
    {
        symlink(Path::new(target), case.path(link)).unwrap();
    }
    for host in ["w1", "w2"] {
        assert!(case.edit(|editor| editor.remove_host(host))[0].contains("a link shares it"));
    }
    assert_eq!(case.load().unwrap().vars_with("w3", &[]).unwrap()["x"], 1);
    let refusal = case.refusal(|editor| editor.set_group_var("a", "y", Some(&json!(2))));
    assert!(refusal.contains("which are one file"), "{refusal}");
}

/// Found by fuzzing.
#[test]
fn an_edit_never_makes_a_file_look_like_another_encoding() {
    for second in [&b"\xfe\xffb\n"[..], b"\xef\xbb\xbfb\n"] {
        let (case, bytes) = (Case::file("hosts", ""), [b"a\n", second].concat());
        fs::write(&case.source, &bytes).unwrap();
        let mut editor = case.editor();
        editor.remove_host("a").unwrap();
        assert!(editor.save().unwrap_err().to_string().contains("byte order mark"));
        assert_eq!(fs::read(&case.source).unwrap(), bytes);
    }
}
