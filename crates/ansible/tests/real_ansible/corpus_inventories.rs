//! Public inventories and small traps, which are kept outside the repository.

use std::fs;
use std::path::{Path, PathBuf};

use poolkeeper_ansible::{Dialect, Inventory};
use serde_json::{Value, json};

use crate::oracle::ansible_lists;
use crate::support::{Addition, Case, NEW_GROUP, files_in, vars, without};

struct Sample {
    name: PathBuf,
    case: Case,
    /// `None` where Ansible cannot parse it.
    expected: Option<Value>,
}

impl Sample {
    fn is_ini_with_bom(&self) -> bool {
        self.case.text().starts_with('\u{feff}')
            && self.name.extension().is_some_and(|extension| extension == "ini")
    }
}

fn sample(path: PathBuf) -> Sample {
    let name = Path::new(path.file_name().unwrap());
    let case = if path.is_dir() {
        let files = files_in(&path).into_iter();
        let mut files: Vec<_> = files.filter_map(|(file, bytes)| Some((file, bytes?))).collect();
        match files.iter().position(|(file, _)| file == Path::new("hosts.ini")) {
            Some(index) => files.swap(0, index),
            None => files.iter_mut().for_each(|(file, _)| *file = name.join(&file)),
        }
        Case::of(&files)
    } else {
        Case::of(&[(name, fs::read(&path).unwrap())])
    };
    let expected = fs::read(path.with_extension("expected.json")).ok();
    Sample {
        case,
        expected: expected.map(|json| serde_json::from_slice(&json).unwrap()),
        name: path,
    }
}

fn samples() -> Vec<Sample> {
    let corpus = poolkeeper_lab::corpus().expect("set POOLKEEPER_CORPUS");
    let folders = ["inventories", "traps"].map(|name| fs::read_dir(corpus.join(name)).unwrap());
    let mut paths: Vec<_> =
        folders.into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| {
        ["expected.json", "error.txt"]
            .iter()
            .any(|extension| path.with_extension(extension).exists())
    });
    paths.sort();
    assert!(!paths.is_empty());
    paths.into_iter().map(sample).collect()
}

fn sound_samples() -> Vec<Sample> {
    samples()
        .into_iter()
        .filter(|sample| sample.expected.is_some() && !sample.is_ini_with_bom())
        .collect()
}

#[test]
#[ignore = "set POOLKEEPER_CORPUS, and pass --ignored"]
fn each_is_listed_as_ansible_lists_it_or_refused_with_its_line() {
    for sample in samples() {
        let (name, loaded) = (sample.name.display(), sample.case.load());
        if sample.is_ini_with_bom() {
            let inventory = loaded.unwrap();
            assert!(inventory.warnings()[0].contains("BOM"), "{name}");
            let meant = Case::file("hosts.ini", sample.case.text().trim_start_matches('\u{feff}'));
            assert_eq!(inventory.list(), meant.load().unwrap().list(), "{name}");
        } else if let Some(expected) = &sample.expected {
            assert_eq!(loaded.unwrap().list(), *expected, "{name}");
            assert_eq!(Inventory::from_listing(expected).unwrap().list(), *expected, "{name}");
        } else {
            let error = loaded.unwrap_err().to_string();
            let rest = error.strip_prefix(&format!("{}:", sample.case.source.display())).unwrap();
            assert!(rest.starts_with(|c: char| c.is_ascii_digit()), "{error}");
        }
        if let Ok(older) = fs::read(sample.name.with_extension("core-2.18.json")) {
            let older: Value = serde_json::from_slice(&older).unwrap();
            let listing = Inventory::load(&sample.case.source, Dialect::Kubespray).unwrap().list();
            assert_eq!(listing["_meta"]["hostvars"], older["_meta"]["hostvars"], "{name}");
        }
    }
}

#[test]
#[ignore = "set POOLKEEPER_CORPUS, and pass --ignored"]
fn a_host_added_to_any_group_is_all_that_ansible_sees_change_and_its_removal_restores_the_bytes() {
    let (samples, mut additions) = (sound_samples(), Vec::new());
    for sample in &samples {
        let inventory = sample.case.load().unwrap();
        for (number, group) in inventory.groups().into_iter().chain([NEW_GROUP]).enumerate() {
            let both =
                [json!({}), json!({"ansible_host": "192.0.2.77", "pk_note": "a #b", "pk_n": "7"})];
            let mut both = both.map(|given| Some(Addition::of(&sample.case, group, vars(given))));
            additions.push((sample, both[number % 2].take().unwrap()));
        }
    }
    // Ansible is slow, so it is asked about every third unless told otherwise.
    if std::env::var_os("POOLKEEPER_EVERY_GROUP").is_none() {
        for (sample, addition) in &additions {
            addition
                .check(sample.expected.as_ref().unwrap(), &addition.case.load().unwrap().list());
        }
        additions = additions.into_iter().step_by(3).collect();
    }
    let listings = ansible_lists(additions.iter().map(|(_, added)| &added.case));
    for ((sample, addition), after) in additions.iter().zip(&listings) {
        addition.check(sample.expected.as_ref().unwrap(), after);
    }
}

#[test]
#[ignore = "set POOLKEEPER_CORPUS, and pass --ignored"]
fn any_host_can_be_removed_without_touching_another() {
    for sample in sound_samples() {
        let editor = sample.case.editor();
        for host in editor.inventory().hosts() {
            let mut editor = editor.clone();
            editor.remove_host(host).unwrap_or_else(|error| panic!("{host}: {error}"));
            let expected = without(sample.expected.as_ref().unwrap(), host, NEW_GROUP);
            assert_eq!(editor.inventory().list(), expected, "{}", sample.name.display());
        }
    }
}

#[test]
#[ignore = "set POOLKEEPER_CORPUS, and pass --ignored"]
fn a_pool_comes_and_goes_without_a_trace() {
    for sample in sound_samples() {
        let case = sample.case.copy();
        case.edit(|editor| {
            editor.add_group(NEW_GROUP, &["kube_node"])?;
            editor.add_host("p1", &[NEW_GROUP], &vars(json!({"ip": "192.0.2.1"})))?;
            editor.set_group_var(NEW_GROUP, "node_labels", Some(&json!({"gpu": "true"})))
        });
        case.edit(|editor| editor.add_host("p2", &[NEW_GROUP], &vars(json!({"ip": "192.0.2.2"}))));
        let inventory = case.load().unwrap();
        assert!(inventory.hosts_in("kube_node").contains(&"p2"));
        assert_eq!(inventory.vars_with("p2", &[]).unwrap()["node_labels"], json!({"gpu": "true"}));
        case.edit(|editor| editor.remove_host("p1"));
        case.edit(|editor| editor.remove_host("p2").and_then(|()| editor.remove_group(NEW_GROUP)));
        case.assert_same_as(&sample.case);
    }
}
