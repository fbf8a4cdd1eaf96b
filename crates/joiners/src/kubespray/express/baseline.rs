//! The inventory as it is before a join edits it, since that is what its hosts were set up from.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use poolkeeper_ansible::kubespray::Cluster;
use poolkeeper_ansible::{Inventory, Owner};
use poolkeeper_model::{Context, Failure};

use super::variables::is_shared;
use crate::kubespray::KubesprayJoiner;
use crate::kubespray::plays::Surroundings;

pub(in crate::kubespray) struct Baseline<'a> {
    pub around: Surroundings<'a>,
    /// The files in which each group or host has variables that decide a set-up.
    files: HashMap<Owner, BTreeSet<PathBuf>>,
    changed_at: BTreeMap<PathBuf, i64>,
}

/// When a host's last playbook must have run for its set-up to be current.
#[derive(Default)]
pub(super) struct Freshness {
    /// In Unix time.
    pub not_before: i64,
    /// What to say of one that is older.
    pub complaint: String,
}

fn changed_at(file: &Path) -> Option<i64> {
    let since = file.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
    since.as_secs().try_into().ok()
}

impl KubesprayJoiner {
    pub(in crate::kubespray) fn baseline<'a>(
        &'a self,
        context: &'a Context,
        inventory: &'a Inventory,
    ) -> Result<Baseline<'a>, Failure> {
        let mut files: HashMap<Owner, BTreeSet<PathBuf>> = HashMap::new();
        for definition in inventory.definitions() {
            if is_shared(&definition.name) {
                files.entry(definition.owner).or_default().insert(definition.file);
            }
        }
        let times =
            files.values().flatten().filter_map(|file| Some((file.clone(), changed_at(file)?)));
        let around = Surroundings::new(&self.config, context, Cluster(inventory))?;
        Ok(Baseline { around, changed_at: times.collect(), files })
    }

    pub(super) fn freshness(&self, baseline: &Baseline, host: &str) -> Freshness {
        if self.config.settings.extra_vars.0.keys().any(|name| is_shared(name)) {
            let complaint =
                "it is not known to have been set up with the joiner's extraVars".into();
            return Freshness { not_before: i64::MAX, complaint };
        }
        let owners = baseline.around.owners(host);
        let read = owners.iter().filter_map(|owner| baseline.files.get(owner)).flatten();
        let read = read.filter_map(|file| Some((*baseline.changed_at.get(file)?, file.clone())));
        let unread = self.unread_files(&baseline.around, host).into_iter();
        let last = read.chain(unread.filter_map(|file| Some((changed_at(&file)?, file)))).max();
        let (not_before, file) = last.unwrap_or_default();
        let name = file.file_name().unwrap_or("the inventory".as_ref()).display();
        Freshness { not_before, complaint: format!("it was set up before {name} last changed") }
    }
}
