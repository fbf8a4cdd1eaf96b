//! Any file is listed or refused, and an edit that is saved reads back as it was meant.
#![no_main]

use poolkeeper_ansible::{Dialect, Editor, Inventory, Vars};

const HOST: &str = "fuzzed-host";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    // With no extension, it is tried as YAML and then as INI.
    let path = folder.path().join("hosts");
    std::fs::write(&path, bytes).unwrap();
    let Ok(mut editor) = Editor::open(&path, Dialect::Ansible) else { return };
    let before = editor.inventory().list();
    let hosts: Vec<String> = editor.inventory().hosts().into_iter().map(Into::into).collect();
    let group = editor.inventory().groups().last().map_or("new", |group| group).to_owned();
    let vars = Vars::from_iter([("ip".to_owned(), "192.0.2.1".into())]);
    let leaving = hosts.first().filter(|_| bytes.len() % 2 == 0);
    let edit = match leaving {
        Some(host) => editor.remove_host(host),
        None => editor.add_host(HOST, &[&group], &vars),
    };
    let is_saved = edit.is_ok() && editor.save().is_ok();
    let after = Inventory::load(&path, Dialect::Ansible).unwrap();
    if !is_saved {
        return assert_eq!(after.list(), before);
    }
    assert!(leaving.is_some() || after.has_host(HOST));
    assert!(hosts.iter().all(|host| after.has_host(host) == (Some(host) != leaving)));
});
