//! What a change wants. The same edits go to a copy for the plan, and then to the records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use poolkeeper_cluster::{Cluster, Error as ClusterError};
use poolkeeper_model::{
    Adopting, Approval, Finding, Losses, Machine, MachineState, Node, NodePool, Rejoin, Revision,
    Snapshot,
};
use poolkeeper_planner::{Scope, transition};

use crate::Session;

/// What a change wants the records to say.
pub struct Intent {
    pub scope: Scope,
    /// Pools to create, or records with a new spec.
    pub pools: Vec<NodePool>,
    /// What machines should be, by name.
    pub machines: Vec<(String, MachineState)>,
    /// Machines to replace: each by itself, or with its pool while that asks for this revision.
    pub replaced: Vec<(String, Option<Revision>)>,
    /// Blue machines that are to follow their pool's soak, rather than the one they were drained under.
    pub resoaked: Vec<String>,
    /// An imported machine to take over, by name.
    pub adoption: Option<(String, Adopting)>,
    /// A node to bring back, by name.
    pub rejoin: Option<(String, Rejoin)>,
    /// Findings that were made before planning, such as the diagnosis of a node to rejoin.
    pub findings: Vec<Finding>,
    /// What else will change at a provider, a line each.
    pub notes: Vec<String>,
    pub losses: Losses,
    /// Whether the losses that `losses` accepts in this plan are to be accepted from now on.
    pub remembers: bool,
}

impl Intent {
    pub(crate) fn new(scope: Scope) -> Self {
        Self {
            scope,
            pools: Vec::new(),
            machines: Vec::new(),
            replaced: Vec::new(),
            resoaked: Vec::new(),
            adoption: None,
            rejoin: None,
            findings: Vec::new(),
            notes: Vec::new(),
            losses: Losses::default(),
            remembers: false,
        }
    }

    pub(crate) fn for_pool(pool: NodePool) -> Self {
        let scope = Scope::pool(pool.name());
        Self { pools: vec![pool], ..Self::new(scope) }
    }

    pub(crate) fn for_machine(machine: &Machine, state: MachineState) -> Self {
        let (pool, name) = (machine.spec.pool.clone(), machine.name().to_owned());
        Self { machines: vec![(name.clone(), state)], ..Self::new(Scope::Machine { pool, name }) }
    }

    /// Each edit of a Machine, with its name.
    fn edits(&self) -> impl Iterator<Item = (&String, Edit<'_>)> {
        let states = self.machines.iter().map(|(name, state)| {
            let rejoin = self.rejoin.as_ref().filter(|(node, _)| node == name);
            (name, Edit::Be(*state, rejoin.map(|(_, rejoin)| rejoin)))
        });
        let replaced =
            self.replaced.iter().map(|(name, revision)| (name, Edit::Replace(revision.as_ref())));
        let adopted = self.adoption.iter().map(|(name, adopting)| (name, Edit::Adopt(adopting)));
        let resoaked = self.resoaked.iter().map(|name| (name, Edit::Resoak));
        states.chain(replaced).chain(adopted).chain(resoaked)
    }

    pub fn accepting(self, losses: Losses, remembers: bool) -> Self {
        Self { losses, remembers, ..self }
    }
}

enum Edit<'a> {
    Be(MachineState, Option<&'a Rejoin>),
    Replace(Option<&'a Revision>),
    Adopt(&'a Adopting),
    Resoak,
}

impl Edit<'_> {
    fn write(&self, machine: &mut Machine, node: Option<&Node>) {
        match *self {
            Self::Be(state, rejoin) => {
                transition::ask_for(machine, state, node);
                machine.spec.rejoin = rejoin.cloned();
            }
            Self::Replace(revision) => transition::ask_to_replace(machine, revision),
            Self::Resoak => machine.status.roll.soak = None,
            Self::Adopt(adopting) => machine.spec.adopting = Some(adopting.clone()),
        }
    }

    /// Whether the live record is unchanged in all that the plan of this edit relied on.
    fn stands(&self, planned: &Machine, live: &Machine) -> bool {
        match self {
            Self::Be(..) => {
                live.spec == planned.spec && live.can_be_kept() == planned.can_be_kept()
            }
            Self::Replace(_) | Self::Resoak => live.spec.uid == planned.spec.uid,
            Self::Adopt(_) => live.spec == planned.spec,
        }
    }
}

pub(crate) fn with_intent(snapshot: &Snapshot, intent: &Intent) -> Snapshot {
    let mut after = snapshot.clone();
    for pool in &intent.pools {
        after.pools.insert(pool.name().to_owned(), Arc::new(pool.clone()));
    }
    for (name, edit) in intent.edits() {
        if let Some(machine) = after.machines.get_mut(name) {
            let node = snapshot.node_of(machine);
            edit.write(Arc::make_mut(machine), node);
        }
    }
    after
}

/// Each write goes through only if what it replaces is still what the plan was made from.
/// Returns each pool's generation, by its UID.
pub(crate) async fn write_intent(
    session: &Session,
    intent: &Intent,
    approval: &Approval,
) -> Result<BTreeMap<String, i64>, ClusterError> {
    let (cluster, snapshot) = (&session.cluster, &session.snapshot);
    let approved = |pool: &str| approval.pools.contains_key(pool);
    let known = snapshot.pools.values().filter(|pool| approved(pool.name()));
    let mut generations: BTreeMap<String, i64> =
        known.map(|pool| (pool.metadata.uid.clone(), pool.metadata.generation)).collect();
    for pool in intent.pools.iter().filter(|pool| approved(pool.name())) {
        let written = match snapshot.pools.get(pool.name()) {
            None => cluster.create(pool).await?,
            Some(old) => {
                let change = |live: &mut NodePool| {
                    live.spec = pool.spec.clone();
                    live.metadata.labels = pool.metadata.labels.clone();
                    live.metadata.annotations = pool.metadata.annotations.clone();
                };
                update_if(cluster, old, |live| live.spec == old.spec, change).await?
            }
        };
        generations.insert(written.metadata.uid, written.metadata.generation);
    }
    for (name, edit) in intent.edits() {
        let old = snapshot.machines.get(name).filter(|machine| approved(&machine.spec.pool));
        let Some(old) = old else { continue };
        let write = |live: &mut Machine| edit.write(live, snapshot.node_of(old));
        update_if(cluster, old, |live| edit.stands(old, live), write).await?;
    }
    Ok(generations)
}

async fn update_if<R: poolkeeper_cluster::Record>(
    cluster: &Cluster,
    old: &Arc<R>,
    unchanged: impl Fn(&R) -> bool,
    change: impl Fn(&mut R),
) -> Result<R, ClusterError> {
    let overtaken = AtomicBool::new(false);
    let guarded = |live: &mut R| match unchanged(live) {
        true => change(live),
        false => overtaken.store(true, Ordering::Relaxed),
    };
    // A change that changes nothing sends nothing, and so would not notice a newer version.
    let live = cluster.record::<R>(&old.meta().name).await?;
    let changed = || ClusterError::Changed(format!("the {} {}", R::KIND, old.meta().name));
    let live = live.filter(|live| live.meta().uid == old.meta().uid).ok_or_else(changed)?;
    let written = cluster.update(&live, guarded).await?;
    if overtaken.into_inner() { Err(changed()) } else { Ok(written) }
}
