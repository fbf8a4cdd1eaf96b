//! Which keys a host may show, and where the first one is written down.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;

use super::target::known_name;
use super::{HostKey, SshError, SshErrorKind, Target};
use crate::{Program, resolve_path};

const LOOKUP_LIMIT: Duration = Duration::from_secs(20);

/// What is known of a host's key before connecting.
#[derive(Default)]
pub(super) struct Trust {
    /// The keys to accept, best first. With none, any is accepted.
    pub keys: Vec<HostKey>,
    pub revoked: Vec<HostKey>,
    pub source: Source,
    /// The same for the runner that the host is reached through.
    pub through: Option<Box<Trust>>,
}

#[derive(Default)]
pub(super) enum Source {
    #[default]
    Nothing,
    /// The site file or the Machine's record.
    Given,
    /// The site's known-hosts file.
    Pinned(Entry),
    /// One of the user's known-hosts files.
    User(Entry),
}

/// A host's place in a known-hosts file.
pub(super) struct Entry {
    pub file: PathBuf,
    pub name: String,
}

impl Trust {
    pub async fn find(target: &Target, site_file: &Path) -> Result<Self, SshError> {
        let mut trust = Self::find_own(target, site_file).await?;
        if let Some(runner) = &target.through {
            trust.through = Some(Self::find_own(runner, site_file).await?.into());
        }
        Ok(trust)
    }

    async fn find_own(target: &Target, site_file: &Path) -> Result<Self, SshError> {
        if let Some(key) = &target.key {
            return Ok(Self { keys: vec![key.clone()], source: Source::Given, ..Self::default() });
        }
        let mut trust = Self::default();
        if target.is_new {
            return Ok(trust);
        }
        let pinned = Entry { file: site_file.into(), name: target.known_name() };
        if trust.read(target, &pinned).await? {
            trust.source = Source::Pinned(pinned);
        } else {
            for entry in users_entries(target).await? {
                if trust.read(target, &entry).await? && matches!(trust.source, Source::Nothing) {
                    trust.source = Source::User(entry);
                }
            }
        }
        trust.keys.sort();
        trust.keys.dedup();
        Ok(trust)
    }

    pub fn accepts(&self, key: &HostKey) -> bool {
        (self.keys.is_empty() || self.keys.contains(key)) && !self.revoked.contains(key)
    }

    pub fn is_first_contact(&self) -> bool {
        matches!(self.source, Source::Nothing | Source::User(_))
    }

    /// Takes in an entry's keys, and says whether it had any to accept.
    async fn read(&mut self, target: &Target, entry: &Entry) -> Result<bool, SshError> {
        if let Ok(false) = entry.file.try_exists() {
            return Ok(false);
        }
        // ssh-keygen understands hashed names and patterns. It exits with 1 when it finds nothing.
        let search = Program::new("ssh-keygen").args(["-F", &entry.name, "-f"]).arg(&entry.file);
        let found = search.run(b"", LOOKUP_LIMIT).await.map_err(|error| target.unusable(error))?;
        if !matches!(found.code, Some(0 | 1)) {
            let (file, cause) = (entry.file.display(), found.last_words(1));
            return Err(target.unusable(format!("cannot read {file} ({cause}); make it readable")));
        }
        let before = self.keys.len();
        for line in found.stdout.lines().filter(|line| !line.starts_with('#')) {
            match line.strip_prefix("@revoked") {
                Some(line) => self.revoked.extend(key_of(line)),
                // A certificate authority vouches for no single key that could be pinned.
                None if line.starts_with('@') => {}
                None => self.keys.extend(key_of(line)),
            }
        }
        Ok(self.keys.len() > before)
    }

    pub fn refusal(&self, target: &Target, offered: &str) -> SshError {
        let (holder, remedy) = match &self.source {
            Source::Pinned(Entry { file, name }) | Source::User(Entry { file, name }) => (
                file.display().to_string(),
                format!("forget the old key with: ssh-keygen -R '{name}' -f '{}'", file.display()),
            ),
            Source::Given | Source::Nothing => (
                "its hostKey or its Machine's record".into(),
                "put the new key there in place of the old, as `poolkeeper node rejoin --host-key` \
                 does for a record"
                    .into(),
            ),
        };
        let message = format!(
            "the SSH host key of {target} has changed: it offers {offered}, and {holder} has {}. \
             Another machine may have its address. If the host was reinstalled, check the new \
             fingerprint on its console, then {remedy}",
            self.keys.iter().map(HostKey::fingerprint).join(" or ")
        );
        SshError::new(SshErrorKind::HostKey, message)
    }
}

/// The key on a line of a known-hosts file.
pub(super) fn key_of(line: &str) -> Option<HostKey> {
    line.trim().split_once(char::is_whitespace)?.1.parse().ok()
}

/// Where the user's own `ssh` would look for this host, given their configuration.
async fn users_entries(target: &Target) -> Result<Vec<Entry>, SshError> {
    let ask = Program::new("ssh").arg("-G").args(target.arguments());
    let answer = ask.run(b"", LOOKUP_LIMIT).await.map_err(|error| target.unusable(error))?;
    if !answer.succeeded() {
        let cause = answer.last_words(2).replace('\n', "; ");
        return Err(target.unusable(format!("ssh rejects its own configuration; fix it: {cause}")));
    }
    let setting = |name: &str| {
        answer.stdout.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))
    };
    let name = setting("hostkeyalias").map(str::to_owned).unwrap_or_else(|| {
        let port = setting("port").and_then(|port| port.parse().ok());
        known_name(setting("hostname").unwrap_or(&target.address), port)
    });
    let lists = ["userknownhostsfile", "globalknownhostsfile"].into_iter().filter_map(setting);
    let files = lists.flat_map(str::split_whitespace);
    let files = files.map(|file| resolve_path(Path::new(""), Path::new(file)));
    Ok(files.filter(|file| file.is_file()).map(|file| Entry { file, name: name.clone() }).collect())
}

/// Makes this the name's only key. The file is locked, so engines that pin at once lose nothing.
pub(super) fn pin(file: &Path, name: &str, key: &HostKey) -> io::Result<()> {
    if let Some(folder) = file.parent() {
        fs::create_dir_all(folder)?;
    }
    let mut handle = OpenOptions::new().create(true).append(true).open(file)?;
    handle.lock()?;
    let known = fs::read_to_string(file)?;
    let line = format!("{name} {key}\n");
    let is_its = |known: &str| known.split_whitespace().next() == Some(name);
    if known.split_inclusive('\n').filter(|known| is_its(known)).eq([line.as_str()]) {
        return Ok(());
    }
    // Commented out in place, so that no crash can lose another host's key.
    let blanker = OpenOptions::new().write(true).open(file)?;
    let mut offset = 0;
    for known in known.split_inclusive('\n') {
        if is_its(known) {
            blanker.write_all_at(b"#", offset)?;
        }
        offset += known.len() as u64;
    }
    let gap = if known.is_empty() || known.ends_with('\n') { "" } else { "\n" };
    handle.write_all(format!("{gap}{line}").as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_machine_takes_the_place_of_the_one_that_had_its_address() {
        let key = |last: char| -> HostKey {
            format!("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI{}{last}", "A".repeat(42))
                .parse()
                .unwrap()
        };
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("known_hosts");
        for (name, last) in
            [("10.0.0.5", 'A'), ("10.0.0.50", 'B'), ("10.0.0.5", 'C'), ("10.0.0.5", 'C')]
        {
            pin(&file, name, &key(last)).unwrap();
        }
        let text = fs::read_to_string(file).unwrap();
        let live: Vec<&str> = text.lines().filter(|line| !line.starts_with('#')).collect();
        assert_eq!(live, [format!("10.0.0.50 {}", key('B')), format!("10.0.0.5 {}", key('C'))]);
    }
}
