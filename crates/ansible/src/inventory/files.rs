//! Finding an inventory's files, and telling what each is.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use super::error::{Error, Fault};
use super::text::Text;
use super::value::Block;
use super::{Dialect, Owner, ini, yaml};

const LARGEST: u64 = 256 << 20;
const MOST_FILES: usize = 200_000;
/// For variables, Ansible takes the first of these that exists, after the bare name.
const YAML_EXTENSIONS: [&str; 3] = ["yml", "yaml", "json"];

#[derive(Debug)]
pub struct File {
    pub path: Arc<Path>,
    /// Device and inode, which links to one file share.
    pub identity: Option<(u64, u64)>,
    pub text: Text,
    pub content: Content,
}

#[derive(Debug)]
pub enum Content {
    Ini(ini::Document),
    Yaml(yaml::Document),
    Vault,
}

/// A file under `group_vars` or `host_vars`.
#[derive(Clone, Debug)]
pub struct VarsFile {
    pub owner: Owner,
    /// The entry of that folder which is this file, or holds it.
    pub top: PathBuf,
    pub path: PathBuf,
    /// A broken one matters only if its owner is used.
    pub read: Result<(Arc<File>, Block), Error>,
}

#[derive(Clone, Debug, Default)]
pub struct Files {
    /// What the operator named.
    pub source: PathBuf,
    /// Where `group_vars` and `host_vars` are.
    pub folder: PathBuf,
    pub inventories: Vec<Arc<File>>,
    pub vars: Vec<Arc<VarsFile>>,
}

impl Dialect {
    fn ignores(self, name: &str) -> bool {
        let (endings, parts): (&[&str], &[&str]) = match self {
            Self::Ansible => (&[".swp", ".rpm", ".md", ".txt", ".rst"], &[]),
            Self::Kubespray => (&[".ini", ".creds", ".gpg"], &["artifacts", "credentials"]),
        };
        let always = ["~", ".orig", ".bak", ".cfg", ".retry", ".pyc", ".pyo"];
        name.starts_with('.')
            || ["host_vars", "group_vars", "vars_plugins"].contains(&name)
            || always.iter().chain(endings).any(|ending| name.ends_with(ending))
            || parts.iter().any(|part| name.contains(part))
    }
}

fn name_of(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

/// Where the path's extension comes among YAML's.
pub fn yaml_rank(path: &Path) -> Option<usize> {
    YAML_EXTENSIONS.iter().position(|known| path.extension() == Some(OsStr::new(known)))
}

fn sorted_entries(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = fs::read_dir(folder).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.map_err(|error| Error::unreadable(folder, &error))?;
    entries.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(entries)
}

/// Collects the wanted files at or below `path`, in order of name.
fn walk(
    path: &Path,
    is_wanted: &dyn Fn(&Path) -> bool,
    above: &mut Vec<(u64, u64)>,
    found: &mut Vec<PathBuf>,
) -> Result<(), Error> {
    let facts = fs::metadata(path).map_err(|error| Error::unreadable(path, &error))?;
    let refuse = |cause, remedy| Err(Fault::new(cause, remedy).in_file(path));
    if found.len() > MOST_FILES {
        return refuse("far too many files are around it", "name a smaller folder");
    } else if facts.is_file() {
        found.push(path.into());
    } else if above.contains(&(facts.dev(), facts.ino())) {
        return refuse("it links to a folder above itself, a cycle", "remove it");
    } else if facts.is_dir() {
        above.push((facts.dev(), facts.ino()));
        for entry in sorted_entries(path)?.iter().filter(|entry| is_wanted(entry)) {
            walk(entry, is_wanted, above, found)?;
        }
        above.pop();
    }
    Ok(())
}

fn read(path: &Path) -> Result<(Vec<u8>, fs::Metadata), Error> {
    let read = || {
        let file = fs::File::open(path)?;
        let facts = file.metadata()?;
        let mut bytes = Vec::with_capacity(facts.len().min(LARGEST) as usize + 1);
        file.take(LARGEST + 1).read_to_end(&mut bytes)?;
        Ok((bytes, facts))
    };
    let (bytes, facts) = read().map_err(|error| Error::unreadable(path, &error))?;
    if bytes.len() as u64 > LARGEST {
        return Err(Fault::plain("it is over 256 MiB, too large for an inventory").in_file(path));
    }
    Ok((bytes, facts))
}

fn dynamic(what: &str) -> Fault {
    let cause = format!(
        "it is {what}, a dynamic inventory, which only Ansible can list and nothing can edit"
    );
    Fault::new(cause, "use ansible-inventory")
}

fn is_vault(text: &Text) -> bool {
    text.body.starts_with("$ANSIBLE_VAULT")
}

fn looks_like_yaml(text: &Text) -> bool {
    let mut lines = text.body.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    lines.find(|line| !line.is_empty()).is_some_and(|first| {
        let is_key = first.split(' ').next().is_some_and(|word| word.ends_with(':'));
        is_key || first.starts_with("---") || first.starts_with('{')
    })
}

/// Ansible tries YAML where the extension allows it, and then INI whatever the extension.
fn inventory_content(path: &Path, text: &Text) -> Result<Content, Fault> {
    let is_named_yaml = yaml_rank(path).is_some();
    let mut yaml_fault = None;
    if is_vault(text) {
        return Ok(Content::Vault);
    } else if path.extension() == Some(OsStr::new("toml")) {
        let remedy = "convert it with ansible-inventory --list --yaml";
        return Err(Fault::new("TOML inventories are not supported", remedy));
    } else if is_named_yaml || path.extension().is_none() {
        yaml_fault = match yaml::Document::parse(text) {
            Ok(document) => match &document.root {
                Some(root) if root.get("plugin").is_some_and(|name| !name.value.is_falsy()) => {
                    return Err(dynamic("the settings of an inventory plugin"));
                }
                Some(root) if !root.is_map() || root.is_falsy() => {
                    let cause = "a YAML inventory is a map of one or more groups";
                    let line = root.line.min(text.body.lines().count());
                    Some(Fault::new(cause, "start it with `all:`").at(line))
                }
                None if !is_named_yaml => None,
                _ => return Ok(Content::Yaml(document)),
            },
            Err(fault) => Some(fault),
        };
    }
    match (ini::Document::parse(text), yaml_fault) {
        // INI would take a line of broken JSON for a host's name.
        (_, Some(fault)) if looks_like_yaml(text) => Err(fault),
        (Ok(document), _) => Ok(Content::Ini(document)),
        (Err(_), Some(fault)) if is_named_yaml => Err(fault),
        (Err(fault), _) => Err(fault),
    }
}

impl File {
    fn inventory(path: &Path) -> Result<Arc<Self>, Error> {
        let (bytes, facts) = read(path)?;
        // Any other file with the executable bit fails to run, and Ansible then reads it.
        if facts.mode() & 0o111 != 0 && (bytes.starts_with(b"#!") || bytes.starts_with(b"\x7fELF"))
        {
            return Err(dynamic("an executable script").in_file(path));
        }
        let text = Text::decode(bytes).map_err(|fault| fault.in_file(path))?;
        let content = inventory_content(path, &text).map_err(|fault| fault.in_file(path))?;
        let identity = Some((facts.dev(), facts.ino()));
        Ok(Arc::new(Self { path: path.into(), identity, text, content }))
    }

    /// The inventory file with other text, read afresh.
    pub fn with_text(&self, text: Text) -> Result<Arc<Self>, Error> {
        let content =
            inventory_content(&self.path, &text).map_err(|fault| fault.in_file(&self.path))?;
        Ok(Arc::new(Self { path: self.path.clone(), identity: self.identity, text, content }))
    }

    pub fn of_vars(
        path: &Path,
        identity: Option<(u64, u64)>,
        text: Text,
    ) -> Result<(Arc<Self>, Block), Error> {
        let parse = || {
            if is_vault(&text) {
                return Ok((Content::Vault, Arc::default()));
            }
            let document = yaml::Document::parse(&text)?;
            let settings = document.root.as_ref().map(|root| root.settings(|| "variables".into()));
            Ok((Content::Yaml(document), settings.transpose()?.unwrap_or_default()))
        };
        let (content, settings) = parse().map_err(|fault: Fault| fault.in_file(path))?;
        let file = Self { path: path.into(), identity, text, content };
        let block = Block { file: file.path.clone(), settings };
        Ok((Arc::new(file), block))
    }
}

impl VarsFile {
    fn load(owner: Owner, top: &Path, path: PathBuf) -> Arc<Self> {
        let read = read(&path).and_then(|(bytes, facts)| {
            let text = Text::decode(bytes).map_err(|fault| fault.in_file(&path))?;
            File::of_vars(&path, Some((facts.dev(), facts.ino())), text)
        });
        Arc::new(Self { owner, top: top.into(), path, read })
    }

    pub fn file(&self) -> Option<&Arc<File>> {
        self.read.as_ref().ok().map(|(file, _)| file)
    }
}

impl Files {
    pub fn load(source: &Path, dialect: Dialect) -> Result<Self, Error> {
        let (mut paths, mut folder) = (Vec::new(), source);
        if source.is_dir() {
            walk(source, &|path| !dialect.ignores(&name_of(path)), &mut Vec::new(), &mut paths)?;
        } else {
            paths.push(source.into());
            folder = source.parent().unwrap_or(source);
        }
        if paths.is_empty() {
            let cause = "the folder has no inventory file that Ansible would read";
            return Err(Fault::new(cause, "name the file").in_file(source));
        }
        let inventories = paths.iter().map(|path| File::inventory(path)).try_collect()?;
        let mut files =
            Self { source: source.into(), folder: folder.into(), inventories, vars: Vec::new() };
        files.load_vars("group_vars", Owner::Group)?;
        files.load_vars("host_vars", Owner::Host)?;
        Ok(files)
    }

    fn load_vars(&mut self, folder: &str, owner: fn(String) -> Owner) -> Result<(), Error> {
        let folder = self.folder.join(folder);
        if !folder.is_dir() {
            return Ok(());
        }
        let is_visible = |path: &Path| {
            let name = name_of(path);
            !name.starts_with('.') && !name.ends_with('~') && path.exists()
        };
        let is_wanted = |path: &Path| {
            is_visible(path)
                && (path.extension().is_none() || yaml_rank(path).is_some() && path.is_file())
        };
        for top in sorted_entries(&folder)?.into_iter().filter(|top| is_visible(top)) {
            let name = if yaml_rank(&top).is_some() { top.with_extension("") } else { top.clone() };
            let owner = owner(name_of(&name).into_owned());
            let mut paths = Vec::new();
            let failure = walk(&top, &is_wanted, &mut Vec::new(), &mut paths).err();
            if failure.is_some() || paths.is_empty() {
                // Even an empty folder hides the files of its name.
                let read = failure.map_or_else(|| File::of_vars(&top, None, Text::default()), Err);
                self.vars.push(Arc::new(VarsFile { owner, path: top.clone(), top, read }));
                continue;
            }
            self.vars
                .extend(paths.into_iter().map(|path| VarsFile::load(owner.clone(), &top, path)));
        }
        Ok(())
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<File>> {
        self.inventories.iter().chain(self.vars.iter().filter_map(|vars| vars.file()))
    }
}
