use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use poolkeeper_ansible::{Dialect, Editor, Error, Inventory, Vars};
use serde_json::Value;
use tempfile::TempDir;

/// An inventory's files in a folder of their own.
pub struct Case {
    pub folder: TempDir,
    pub source: PathBuf,
}

pub fn files_in(root: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let (mut files, mut folders) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            files.insert(path.strip_prefix(root).unwrap().to_owned(), fs::read(&path).ok());
            folders.extend(Some(path).filter(|path| path.is_dir()));
        }
    }
    files
}

pub fn vars(map: Value) -> Vars {
    serde_json::from_value(map).unwrap()
}

impl Case {
    /// The source is the first file, or its folder if it has one.
    pub fn of(files: &[(impl AsRef<Path>, impl AsRef<[u8]>)]) -> Self {
        let folder = TempDir::new().unwrap();
        let source = folder.path().join(files[0].0.as_ref().iter().next().unwrap());
        let case = Self { folder, source };
        files.iter().for_each(|(name, bytes)| case.write(name, bytes));
        case
    }

    pub fn file(name: &str, text: &str) -> Self {
        Self::of(&[(name, text)])
    }

    pub fn copy(&self) -> Self {
        let folder = TempDir::new().unwrap();
        let copy = Self { source: folder.path().join(self.source.file_name().unwrap()), folder };
        for (name, bytes) in self.files() {
            bytes.inspect(|bytes| copy.write(name, bytes));
        }
        copy
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub fn files(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        files_in(self.folder.path())
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.source).unwrap_or_default()).into_owned()
    }

    pub fn load(&self) -> Result<Inventory, Error> {
        Inventory::load(&self.source, Dialect::Ansible)
    }

    pub fn editor(&self) -> Editor {
        Editor::open(&self.source, Dialect::Ansible).unwrap()
    }

    /// Opens, edits and saves, so that nothing but the files carries over. Returns the notes.
    #[track_caller]
    pub fn edit(&self, edit: impl FnOnce(&mut Editor) -> Result<(), Error>) -> Vec<String> {
        let mut editor = self.editor();
        if let Err(error) = edit(&mut editor) {
            panic!("{error}\n{}", self.text());
        }
        let notes = editor.notes().to_vec();
        editor.save().unwrap();
        notes
    }

    #[track_caller]
    pub fn refusal(&self, edit: impl FnOnce(&mut Editor) -> Result<(), Error>) -> String {
        let mut editor = self.editor();
        let error = edit(&mut editor).unwrap_err();
        assert_eq!(editor.changes(), []);
        error.to_string()
    }

    #[track_caller]
    pub fn assert_same_as(&self, original: &Case) {
        assert_eq!(self.text(), original.text());
        assert_eq!(self.files(), original.files());
    }
}

/// The listing without the host, and without a group that was made for it.
pub fn without(listing: &Value, host: &str, new_group: &str) -> Value {
    let mut listing = vars(listing.clone());
    listing["_meta"]["hostvars"].as_object_mut().unwrap().remove(host);
    listing.retain(|name, group| {
        let group = group.as_object_mut().unwrap();
        for (part, gone) in [("hosts", host), ("children", new_group)] {
            if let Some(Value::Array(names)) = group.get_mut(part) {
                names.retain(|name| name != gone);
                if names.is_empty() {
                    group.remove(part);
                }
            }
        }
        name != new_group && !group.is_empty()
    });
    listing.into()
}

pub const NEW_HOST: &str = "pk-new-01";
pub const NEW_GROUP: &str = "pk_new_pool";

/// A copy of an inventory with [`NEW_HOST`] in one of its groups.
pub struct Addition {
    pub case: Case,
    group: String,
    vars: Vars,
}

impl Addition {
    /// Also checks that removing the host again restores every byte.
    pub fn of(original: &Case, group: &str, vars: Vars) -> Self {
        let case = original.copy();
        case.edit(|editor| editor.add_host(NEW_HOST, &[group], &vars));
        let undone = case.copy();
        undone.edit(|editor| editor.remove_host(NEW_HOST));
        assert_eq!(undone.text(), original.text(), "after adding to {group}:\n{}", case.text());
        undone.assert_same_as(original);
        Self { case, group: group.into(), vars }
    }

    pub fn check(&self, before: &Value, after: &Value) {
        let context = format!("after adding to {}:\n{}", self.group, self.case.text());
        assert_eq!(*after, self.case.load().unwrap().list(), "{context}");
        assert_eq!(without(after, NEW_HOST, NEW_GROUP), *before, "{context}");
        let group = if self.group == "all" { "ungrouped" } else { &self.group };
        let hosts = after[group]["hosts"].as_array();
        assert!(hosts.is_some_and(|hosts| hosts.contains(&NEW_HOST.into())), "{context}");
        for (name, value) in &self.vars {
            assert_eq!(after["_meta"]["hostvars"][NEW_HOST][name], *value, "{context}");
        }
    }
}
