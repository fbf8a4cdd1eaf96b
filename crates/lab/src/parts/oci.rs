//! OCI images of one uncompressed layer, stored the way the lab's registry reads them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tar::{EntryType, Header};

use super::cache::sha256_of;
use crate::step::write;

pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";

pub fn blob(store: &Path, digest: &str) -> PathBuf {
    store.join("blobs").join(digest)
}

/// The file that holds the digest of a tag's manifest.
pub fn tag(store: &Path, name: &str, tag: &str) -> PathBuf {
    store.join("tags").join(name).join(tag)
}

enum Entry {
    Folder { mode: u32 },
    File { source: PathBuf },
    Link { target: String },
}

/// An image's files, by their path in it. The same files always give the same digest.
pub struct Image {
    command: Vec<String>,
    /// `Cmd`, or `Entrypoint` for a command that a pod's arguments are added to.
    command_key: &'static str,
    entries: BTreeMap<PathBuf, Entry>,
}

impl Image {
    pub fn running(command: &str) -> Image {
        Image {
            command: vec![command.to_owned()],
            command_key: "Cmd",
            entries: BTreeMap::from([("tmp".into(), Entry::Folder { mode: 0o1777 })]),
        }
    }

    pub fn into_entrypoint(self) -> Image {
        Image { command_key: "Entrypoint", ..self }
    }

    pub fn arguments(&mut self, arguments: &[&str]) {
        self.command.extend(arguments.iter().map(|argument| argument.to_string()));
    }

    pub fn folder(&mut self, path: &str) {
        self.add(path, Entry::Folder { mode: 0o755 });
    }

    pub fn file(&mut self, path: &str, source: PathBuf) {
        self.add(path, Entry::File { source });
    }

    pub fn link(&mut self, path: &str, target: &str) {
        let target = target.to_owned();
        self.add(path, Entry::Link { target });
    }

    fn add(&mut self, path: &str, entry: Entry) {
        let path = Path::new(path.trim_start_matches('/'));
        for folder in path.ancestors().skip(1).filter(|folder| *folder != Path::new("")) {
            let mode = 0o755;
            self.entries.entry(folder.to_owned()).or_insert(Entry::Folder { mode });
        }
        self.entries.insert(path.to_owned(), entry);
    }

    pub fn store(&self, store: &Path, name: &str, tags: &[&str]) -> Result<()> {
        let layer = add_blob(store, LAYER, |file| self.write_layer(file))?;
        let config = json!({
            "architecture": "amd64",
            "os": "linux",
            "config": {
                // The last two as in host-init.sh.
                "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "GOMAXPROCS=1", "GOGC=400"],
                self.command_key: self.command,
            },
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        });
        let config = add_blob(store, CONFIG, |file| Ok(serde_json::to_writer(file, &config)?))?;
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": config,
            "layers": [layer],
        });
        let manifest =
            add_blob(store, MANIFEST, |file| Ok(serde_json::to_writer(file, &manifest)?))?;
        let digest = manifest["digest"].as_str().unwrap_or_default();
        tags.iter().try_for_each(|version| write(&tag(store, name, version), digest))
    }

    fn write_layer(&self, file: impl Write) -> Result<()> {
        let mut layer = tar::Builder::new(file);
        for (path, entry) in &self.entries {
            let mut header = Header::new_gnu();
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(0);
            header.set_size(0);
            header.set_mode(0o755);
            match entry {
                Entry::Folder { mode } => {
                    header.set_entry_type(EntryType::Directory);
                    header.set_mode(*mode);
                    layer.append_data(&mut header, path, io::empty())?;
                }
                Entry::Link { target } => {
                    header.set_entry_type(EntryType::Symlink);
                    layer.append_link(&mut header, path, target)?;
                }
                Entry::File { source } => {
                    let file = File::open(source)
                        .with_context(|| format!("cannot read {}", source.display()))?;
                    header.set_entry_type(EntryType::Regular);
                    header.set_size(file.metadata()?.len());
                    layer.append_data(&mut header, path, file)?;
                }
            }
        }
        Ok(layer.finish()?)
    }
}

/// Stores what `fill` writes under its digest, and returns its descriptor.
fn add_blob(
    store: &Path,
    media_type: &str,
    fill: impl FnOnce(&mut BufWriter<File>) -> Result<()>,
) -> Result<Value> {
    fs::create_dir_all(store.join("blobs"))?;
    let incoming = blob(store, "incoming");
    let mut file = BufWriter::with_capacity(1024 * 1024, File::create(&incoming)?);
    fill(&mut file)?;
    let size = file.into_inner()?.metadata()?.len();
    let digest = format!("sha256:{}", sha256_of(&incoming)?);
    fs::rename(&incoming, blob(store, &digest))?;
    Ok(json!({"mediaType": media_type, "digest": digest, "size": size}))
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    /// Stores a small image in a new folder, and returns that and the manifest's digest.
    fn stored() -> (tempfile::TempDir, String) {
        let store = tempfile::tempdir().unwrap();
        let program = store.path().join("program");
        fs::write(&program, "code").unwrap();
        let mut image = Image::running("/usr/bin/tool");
        image.file("/usr/bin/tool", program);
        image.link("/bin/alias", "/usr/bin/tool");
        image.store(store.path(), "tool", &["1"]).unwrap();
        let digest = fs::read_to_string(tag(store.path(), "tool", "1")).unwrap();
        (store, digest)
    }

    fn checked_blob(store: &Path, digest: &str) -> Vec<u8> {
        let bytes = fs::read(blob(store, digest)).unwrap();
        assert_eq!(digest, format!("sha256:{}", hex::encode(Sha256::digest(&bytes))));
        bytes
    }

    #[test]
    fn a_tag_leads_by_true_digests_to_the_files() {
        let (store, digest) = stored();
        let described = |descriptor: &Value| {
            let bytes = checked_blob(store.path(), descriptor["digest"].as_str().unwrap());
            assert_eq!(descriptor["size"], bytes.len());
            bytes
        };
        let manifest: Value = serde_json::from_slice(&checked_blob(store.path(), &digest)).unwrap();
        let config: Value = serde_json::from_slice(&described(&manifest["config"])).unwrap();
        assert_eq!(config["rootfs"]["diff_ids"][0], manifest["layers"][0]["digest"]);

        let layer = described(&manifest["layers"][0]);
        let mut layer = tar::Archive::new(layer.as_slice());
        let paths: Vec<_> = layer
            .entries()
            .unwrap()
            .map(|entry| entry.unwrap().path().unwrap().display().to_string())
            .collect();
        assert_eq!(paths, ["bin", "bin/alias", "tmp", "usr", "usr/bin", "usr/bin/tool"]);
    }

    #[test]
    fn the_same_files_give_the_same_digest() {
        assert_eq!(stored().1, stored().1);
    }
}
