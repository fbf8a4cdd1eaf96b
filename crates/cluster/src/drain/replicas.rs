//! Replicated storage: waiting for it to heal, and having Longhorn move a node's copies away.

use std::collections::HashSet;
use std::time::Duration;

use poolkeeper_model::workloads::{CopyState, Ending, Replicated, ReplicatedVolume, Stored};
use poolkeeper_model::{Failure, Finding, FindingKind, Readiness, Reporter, names};
use tokio::time::{Instant, sleep_until};

use super::{Drain, SHORT_PATIENCE, blocked};
use crate::Error;
use crate::storage::{Longhorn, Osd};

/// Longhorn waits ten minutes for a missing replica before it builds another.
pub const STORAGE_PATIENCE: Duration = Duration::from_mins(15);
/// A detached volume is not rebuilt, so it is awaited only for as long as its pod may take to move.
const DETACHED_PATIENCE: Duration = Duration::from_mins(2);
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// The health of the replicated storage that has copies in the node's pool.
#[derive(Default)]
pub struct Healing {
    /// The node holds copies, so no other such node may go at the same time.
    pub takes_part: bool,
    /// What has yet to heal.
    pub findings: Vec<Finding>,
    /// A copy is being built, which is progress however long it takes.
    pub is_rebuilding: bool,
    /// How long to wait without progress, if the usual time is too long.
    pub patience: Option<Duration>,
}

/// Longhorn's volumes, as one drain sees them.
pub(super) struct Copies<'a> {
    drain: &'a Drain<'a>,
    replicated: Replicated,
    /// This node, and the others that are on their way out.
    going: HashSet<String>,
    /// It is not Ready, so Longhorn cannot read from it.
    is_down: bool,
    /// Longhorn has a record of it, which outlasts the Node unless it is closed to replicas.
    is_to_be_closed: bool,
}

/// The nodes that have a good copy.
fn holders(volume: &ReplicatedVolume) -> impl Iterator<Item = &str> {
    let good = volume.copies.iter().filter(|(_, state)| *state == CopyState::Good);
    good.map(|(node, _)| node.as_str())
}

impl Copies<'_> {
    fn is_last(&self, volume: &ReplicatedVolume) -> bool {
        volume.has_last_copy_on(self.drain.node, |node| self.going.contains(node))
    }

    fn is_given_up(&self, volume: &ReplicatedVolume) -> bool {
        let Drain { accepted, node, .. } = self.drain;
        accepted.covers(&volume.last_copy(node).loss())
            || (!self.is_last(volume) && accepted.covers(&volume.redundancy()))
    }

    fn can_copy(&self, volume: &ReplicatedVolume) -> bool {
        self.replicated.can_copy(volume, |node| self.going.contains(node))
    }

    /// Those with a copy here that Longhorn could move.
    fn movable(&self) -> Vec<&ReplicatedVolume> {
        let is_live = |(node, state): &(String, CopyState)| {
            node == self.drain.node && matches!(state, CopyState::Good | CopyState::Building)
        };
        let all = self.replicated.volumes.iter();
        all.filter(|volume| volume.copies.iter().any(is_live) && self.can_copy(volume)).collect()
    }

    fn holds_copies(&self) -> bool {
        self.replicated.on(self.drain.node).next().is_some()
    }

    /// Whether the drain has to do anything in Longhorn.
    pub fn has_any(&self) -> bool {
        self.holds_copies() || self.is_to_be_closed
    }

    /// Those that have a copy here, even a failed one, and no good one on a node that stays.
    /// Longhorn's budget holds its pod here for as long as there is one.
    fn unguarded(&self) -> impl Iterator<Item = &ReplicatedVolume> {
        let here = self.replicated.on(self.drain.node);
        here.filter(|volume| holders(volume).all(|node| self.going.contains(node)))
    }

    /// Without those whose loss is accepted.
    pub fn last_copies(&self) -> Vec<Stored> {
        let here = self.replicated.on(self.drain.node);
        let last = here.filter(|volume| self.is_last(volume) && !self.is_given_up(volume));
        last.map(|volume| volume.last_copy(self.drain.node)).collect()
    }

    /// The last copies that no waiting would save.
    pub fn stuck_last_copies(&self) -> Vec<Stored> {
        let movable: Vec<Stored> =
            self.movable().iter().map(|volume| volume.last_copy(self.drain.node)).collect();
        self.last_copies().into_iter().filter(|stored| !movable.contains(stored)).collect()
    }

    fn finding(&self, volume: &ReplicatedVolume, trouble: &str) -> Finding {
        if self.is_last(volume) {
            return volume.last_copy(self.drain.node).finding(false);
        }
        let text = format!(
            "{trouble}; see why with `kubectl describe volumes.longhorn.io -A --field-selector \
             metadata.name={}` (a detached volume is rebuilt only once it is attached)",
            volume.name
        );
        Finding::blocker(FindingKind::StorageUnhealthy, &volume.name, text)
            .losing(volume.redundancy())
            .offering_its_loss()
    }
}

impl Drain<'_> {
    pub(super) fn copies(&self, longhorn: &Longhorn) -> Copies<'_> {
        self.store.read(|snapshot| {
            let replicated = longhorn.replicated(snapshot);
            let others = snapshot.machines.values().filter(|machine| machine.is_going());
            let others = others.map(|machine| machine.name());
            let going = others.chain([self.node]).map(str::to_owned).collect();
            let is_down =
                snapshot.nodes.get(self.node).is_none_or(|node| node.readiness != Readiness::Ready);
            let is_to_be_closed = self.ending == Ending::Removed && longhorn.runs_on(self.node);
            Copies { drain: self, replicated, going, is_down, is_to_be_closed }
        })
    }

    pub async fn healing(&self, pool: &str) -> Result<Healing, Error> {
        let systems = self.store.cluster().storage_systems().await?;
        let copies = self.copies(&systems.longhorn);
        // Its copies are out of service already, so its going makes nothing worse.
        if copies.is_down {
            return Ok(Healing::default());
        }
        let Replicated { volumes, .. } = &copies.replicated;
        let is_detached = |volume: &ReplicatedVolume| systems.longhorn.is_detached(&volume.name);
        // Longhorn attaches a volume to evict a copy of it, and then builds the missing ones too.
        let heals_by_eviction = |volume: &ReplicatedVolume| {
            is_detached(volume)
                && copies.movable().iter().any(|movable| movable.name == volume.name)
        };
        let unhealed: Vec<&ReplicatedVolume> = self.store.read(|snapshot| {
            let is_in_pool = |node: &String| {
                snapshot.machines.get(node).is_some_and(|machine| machine.spec.pool == pool)
            };
            let is_storage_pool =
                volumes.iter().flat_map(|volume| &volume.copies).any(|copy| is_in_pool(&copy.0));
            // A copy on a node that is gone may be one that this very change has left behind.
            let concerns = |(node, _): &(String, CopyState)| {
                is_in_pool(node) || (is_storage_pool && !snapshot.nodes.contains_key(node))
            };
            let concerned = volumes.iter().filter(|volume| volume.copies.iter().any(concerns));
            concerned
                .filter(|volume| copies.replicated.is_healing(volume))
                .filter(|volume| !copies.is_given_up(volume) && !heals_by_eviction(volume))
                .collect()
        });
        let finding = |volume: &&ReplicatedVolume| {
            let (good, wanted) = (volume.good_copies(), volume.wanted);
            let trouble = format!(
                "this Longhorn volume is degraded, with {good} good copies of {wanted}, and no node \
                 goes until it has healed"
            );
            copies.finding(volume, &trouble)
        };
        let any_is_detached = unhealed.iter().copied().any(is_detached);
        let mut healing = Healing {
            takes_part: copies.holds_copies(),
            findings: unhealed.iter().map(finding).collect(),
            is_rebuilding: unhealed.iter().any(|volume| volume.is_building()),
            patience: any_is_detached.then_some(DETACHED_PATIENCE),
        };
        self.add_osds(&mut healing, &systems.osds).await?;
        Ok(healing)
    }

    /// Rook's budgets say when Ceph has recovered. This holds where they are turned off.
    async fn add_osds(&self, healing: &mut Healing, osds: &[Osd]) -> Result<(), Error> {
        if osds.is_empty() {
            return Ok(());
        }
        let pods = self.live_pods().await?;
        if !osds.iter().any(|osd| pods.iter().any(|pod| osd.runs(pod))) {
            return Ok(());
        }
        healing.takes_part = true;
        let is_own =
            |osd: &Osd| osd.host() == Some(self.node) || pods.iter().any(|pod| osd.runs(pod));
        for osd in osds.iter().filter(|osd| osd.is_down() && !is_own(osd)) {
            let text = "this OSD is down, and no node with another goes meanwhile; bring it back, or purge it";
            let finding = Finding::blocker(FindingKind::StorageUnhealthy, osd.name(), text);
            healing.findings.push(finding);
        }
        Ok(())
    }

    /// Returns once every copy that has somewhere to go has left the node, and the others may be left.
    pub(super) async fn move_copies(&self, reporter: &dyn Reporter) -> Result<(), Failure> {
        let cluster = self.store.cluster();
        let (mut fewest, mut progress) = (usize::MAX, Instant::now());
        loop {
            let longhorn = cluster.longhorn().await?;
            let copies = self.copies(&longhorn);
            let movable = copies.movable();
            let is_asked = !movable.is_empty() && longhorn.runs_on(self.node);
            if is_asked {
                cluster.close_to_replicas(&longhorn, self.node, true).await?;
            }
            if movable.len() < fewest || movable.iter().any(|volume| volume.is_building()) {
                fewest = movable.len();
                progress = Instant::now();
            }
            let needed: Vec<&ReplicatedVolume> =
                movable.iter().copied().filter(|volume| !copies.is_given_up(volume)).collect();
            // Even what may be lost gets a moment in which Longhorn can begin to save it.
            let patience = if needed.is_empty() { SHORT_PATIENCE } else { STORAGE_PATIENCE };
            let limit = self.limit(progress, patience);
            if !is_asked || Instant::now() >= limit {
                let trouble = format!("Longhorn has not moved its copy off {}", self.node);
                let unmoved = needed.iter().filter(|_| is_asked);
                let mut findings: Vec<Finding> =
                    unmoved.map(|volume| copies.finding(volume, &trouble)).collect();
                findings.extend(copies.last_copies().iter().map(|stored| stored.finding(false)));
                if !findings.is_empty() {
                    return Err(blocked(findings));
                }
                return self.free_instance_manager(reporter).await;
            }
            let left = names::count(movable.len(), "volume");
            reporter.progress(&format!("waiting for Longhorn to move its copies of {left}"));
            sleep_until(limit.min(Instant::now() + LOOK_EVERY)).await;
        }
    }

    /// Clears what would keep Longhorn from ever lifting its budget here. If that takes too long,
    /// the budget is what the drain goes on to name.
    async fn free_instance_manager(&self, reporter: &dyn Reporter) -> Result<(), Failure> {
        let (cluster, limit) =
            (self.store.cluster(), self.limit(Instant::now(), DETACHED_PATIENCE));
        loop {
            let longhorn = cluster.longhorn().await?;
            let copies = self.copies(&longhorn);
            // An eviction that cannot end keeps idle volumes attached, perhaps to this very node.
            let mut is_done = cluster.close_to_replicas(&longhorn, self.node, false).await?;
            let mut is_budget_waived = false;
            for volume in copies.unguarded().filter(|_| !copies.is_down) {
                let can_copy = copies.can_copy(volume) && !copies.is_last(volume);
                if let Some(node) = holders(volume).next().filter(|_| can_copy) {
                    // The copy here has failed, and the good ones are on nodes that wait their turn.
                    is_done &= cluster.close_to_replicas(&longhorn, node, true).await?;
                } else {
                    is_budget_waived |= self.accepted.covers(&volume.last_copy(self.node).loss());
                }
            }
            // The budget also keeps the pod for the volumes that it serves.
            if is_budget_waived && longhorn.has_attached_any_to(self.node) {
                is_done = false;
            } else if is_budget_waived {
                let pods = self.live_pods().await?;
                for pod in pods.iter().filter(|pod| Longhorn::is_instance_manager(pod)) {
                    cluster.delete_uid(&pod.path(), &pod.metadata.uid).await?;
                }
            }
            if is_done || Instant::now() >= limit {
                return Ok(());
            }
            reporter.progress("waiting for Longhorn to let go of the node");
            sleep_until(limit.min(Instant::now() + LOOK_EVERY)).await;
        }
    }
}
