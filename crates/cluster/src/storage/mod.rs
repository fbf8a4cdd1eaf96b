//! What is stored on machines: local volumes, hostPaths, and the disks of storage systems.

mod claims;
mod longhorn;
mod rook;
mod traces;
mod volumes;

use std::collections::{BTreeSet, HashMap};

use poolkeeper_model::workloads::{Data, Stored};
use poolkeeper_model::{Node, Snapshot, keys};

pub(crate) use self::claims::Claims;
pub(crate) use self::longhorn::Longhorn;
pub(crate) use self::rook::Osd;
pub(crate) use self::traces::{Controller, Templated, Traces};
pub(crate) use self::volumes::Volume;
use crate::pods::Pod;
use crate::{Cluster, Error};

/// The storage systems that keep data where no PersistentVolume says.
pub(crate) struct Systems {
    pub longhorn: Longhorn,
    pub osds: Vec<Osd>,
}

/// A set of machines, for finding the data that is stored on them.
pub(crate) struct Homes<'a> {
    snapshot: &'a Snapshot,
    nodes: Vec<&'a Node>,
    /// By name and by host name.
    by_name: HashMap<&'a str, &'a Node>,
    /// Those whose Node has been deleted.
    lost: Vec<&'a str>,
}

impl<'a> Homes<'a> {
    pub fn new(snapshot: &'a Snapshot, machines: impl IntoIterator<Item = &'a str>) -> Self {
        let mut homes =
            Self { snapshot, nodes: Vec::new(), by_name: HashMap::new(), lost: Vec::new() };
        for name in machines {
            let Some(node) = snapshot.nodes.get(name) else {
                homes.lost.push(name);
                continue;
            };
            homes.nodes.push(node);
            homes.by_name.insert(name, node);
            let hostname = node.labels.get(keys::HOSTNAME);
            homes.by_name.extend(hostname.map(|host| (host.as_str(), &**node)));
        }
        homes
    }

    /// The machine that has this name or host name.
    fn called(&self, name: &str) -> Option<&'a str> {
        let lost = || self.lost.iter().copied().find(|lost| volumes::is_name_of(lost, name));
        self.by_name.get(name).map(|node| node.name.as_str()).or_else(lost)
    }

    /// The local volumes on them, whether or not a pod is using those.
    pub fn volumes(&self, volumes: &[Volume]) -> Vec<Stored> {
        let mut found = BTreeSet::new();
        let named = |name: &String| self.by_name.get(name.as_str()).copied();
        for volume in volumes.iter().filter(|volume| volume.holds_local_data()) {
            // Nearly every local volume names its node, which saves comparing it with every node.
            let suspects: Vec<&Node> = match volume.goes_by_labels() {
                true => self.nodes.clone(),
                false => volume.names().filter_map(named).collect(),
            };
            let pinned = suspects.into_iter().filter(|node| volume.is_pinned_to(node));
            let lost =
                self.lost.iter().copied().filter(|name| volume.may_be_on_lost(name, self.snapshot));
            let homes = pinned.map(|node| node.name.as_str()).chain(lost);
            found.extend(homes.map(|node| Stored { node: node.into(), data: volume.data() }));
        }
        found.into_iter().collect()
    }

    /// What a pod keeps on one of them: where it is, or has been, or is waiting to be.
    pub fn host_data(&self, pod: &Pod, claims: &Claims, workload: &str) -> Vec<Stored> {
        let bound = Some(pod.spec.node_name.as_str()).filter(|name| !name.is_empty());
        let home = bound.or(pod.spec.named_node()).filter(|_| pod.may_store());
        let Some(node) = home.and_then(|name| self.called(name)) else { return Vec::new() };
        let found = claims.host_data(pod, workload).into_iter();
        found.map(|data| Stored { node: node.into(), data: Data::HostPath(data) }).collect()
    }

    pub fn osds(&self, osds: &[Osd]) -> Vec<Stored> {
        let stored =
            |osd: &Osd| Some(Stored { node: self.called(osd.host()?)?.into(), data: osd.data() });
        osds.iter().filter_map(stored).collect()
    }

    /// What their records say that drained pods have left on them.
    pub fn recorded(&self) -> Vec<Stored> {
        let names =
            self.nodes.iter().map(|node| node.name.as_str()).chain(self.lost.iter().copied());
        let machines = names.filter_map(|name| self.snapshot.machines.get(name));
        let found = machines.flat_map(|machine| {
            let each = machine.status.host_data.iter().cloned().map(Data::HostPath);
            each.map(|data| Stored { node: machine.name().into(), data })
        });
        found.collect()
    }
}

impl Cluster {
    pub(crate) async fn storage_systems(&self) -> Result<Systems, Error> {
        let (longhorn, osds) = tokio::try_join!(self.longhorn(), self.osds())?;
        Ok(Systems { longhorn, osds })
    }

    /// Without the hostPaths of workloads that have been deleted since.
    pub(crate) async fn still_wanted(&self, recorded: Vec<Stored>) -> Result<Vec<Stored>, Error> {
        let mut wanted = Vec::new();
        for stored in recorded {
            if !matches!(&stored.data, Data::HostPath(data) if self.is_deleted(&data.owner).await?)
            {
                wanted.push(stored);
            }
        }
        Ok(wanted)
    }

    /// The node names that stored data points at. A new machine of such a name would be taken for
    /// the old one, and its empty disks for the data.
    pub async fn claimed_names(&self) -> Result<BTreeSet<String>, Error> {
        let (volumes, systems) =
            tokio::try_join!(self.list_all::<Volume>(), self.storage_systems())?;
        let local =
            volumes.iter().filter(|volume| volume.holds_local_data()).flat_map(Volume::names);
        let names = (local.map(String::as_str))
            .chain(systems.osds.iter().filter_map(Osd::host))
            .chain(systems.longhorn.node_names());
        let spellings = names.flat_map(|name| [name, name.split('.').next().unwrap_or(name)]);
        Ok(spellings.map(str::to_owned).collect())
    }
}
