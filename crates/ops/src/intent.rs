//! What a change wants. The same edits go to a copy for the plan, and then to the records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use poolkeeper_cluster::{Cluster, Error as ClusterError};
use poolkeeper_model::{
    Adopting, Approval, Finding, Labels, Losses, Machine, MachineState, Maintenance, Node,
    NodePool, Placement, Rejoin, Revision, Snapshot,
};
use poolkeeper_planner::{Preview, Scope, preview, preview_without_maintenance, transition};

use crate::{HostScript, Session};

/// What a change wants the records to say.
pub struct Intent {
    pub scope: Scope,
    /// Pools to create, or records with a new spec.
    pub pools: Vec<NodePool>,
    /// What machines should be, by name.
    pub machines: Vec<(String, MachineState)>,
    /// Machines to replace: each by itself, or with its pool while that asks for this revision.
    pub replaced: Vec<(String, Option<Revision>)>,
    /// The pool whose own roll is left waiting meanwhile.
    pub named_only: Option<String>,
    /// Blue machines that are to follow their pool's soak, rather than the one they were drained under.
    pub resoaked: Vec<String>,
    /// An imported machine to take over, by name.
    pub adoption: Option<(String, Adopting)>,
    /// A machine to move, by name, and the pools that it goes from and to.
    pub moving: Option<(String, Box<[NodePool; 2]>)>,
    /// By pool, where its next machines are to be.
    pub placements: BTreeMap<String, Vec<Placement>>,
    /// The hosts that were named for those and are nodes of the pool already, each with its node.
    pub taken_hosts: Vec<(String, String)>,
    /// The labels that the site file now gives these machines' hosts.
    pub host_labels: Vec<(String, Labels)>,
    /// A node to bring back, by name.
    pub rejoin: Option<(String, Rejoin)>,
    /// Why those that are to be drained are.
    pub reason: Option<String>,
    /// What is to be done to machines in place, or with `None` no longer.
    pub maintained: Vec<(String, Option<Maintenance>)>,
    /// The script that that names.
    pub script: Option<HostScript>,
    /// Whether it takes up the maintenance that machines ask for, its own or left from earlier.
    pub maintains: bool,
    /// Whether a blocker in one of its pools stops them all.
    pub is_whole: bool,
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
            named_only: None,
            resoaked: Vec::new(),
            adoption: None,
            moving: None,
            placements: BTreeMap::new(),
            taken_hosts: Vec::new(),
            host_labels: Vec::new(),
            rejoin: None,
            reason: None,
            maintained: Vec::new(),
            script: None,
            maintains: false,
            is_whole: false,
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
        Self {
            machines: vec![(machine.name().to_owned(), state)],
            ..Self::new(Scope::of_machines([machine]))
        }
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
        let reasons = self.reason.iter().flat_map(|reason| {
            self.machines.iter().map(move |(name, _)| (name, Edit::Explain(reason)))
        });
        let maintained =
            self.maintained.iter().map(|(name, asked)| (name, Edit::Maintain(asked.as_ref())));
        let moved = self.moving.iter().map(|(name, pools)| (name, Edit::Move(pools)));
        let labelled = self.host_labels.iter().map(|(name, labels)| (name, Edit::Label(labels)));
        let edits = states.chain(reasons).chain(replaced).chain(adopted).chain(resoaked);
        edits.chain(maintained).chain(moved).chain(labelled)
    }

    pub(crate) fn preview(&self, after: &Snapshot) -> Preview {
        match self.maintains {
            true => preview(after, &self.scope),
            false => preview_without_maintenance(after, &self.scope),
        }
    }

    pub fn accepting(self, losses: Losses, remembers: bool) -> Self {
        Self { losses, remembers, ..self }
    }
}

enum Edit<'a> {
    Be(MachineState, Option<&'a Rejoin>),
    Replace(Option<&'a Revision>),
    Adopt(&'a Adopting),
    Move(&'a [NodePool; 2]),
    Label(&'a Labels),
    Resoak,
    Explain(&'a str),
    Maintain(Option<&'a Maintenance>),
}

impl Edit<'_> {
    fn write(&self, machine: &mut Machine, node: Option<&Node>) {
        match *self {
            Self::Be(state, rejoin) => {
                transition::ask_for(machine, state, node);
                machine.spec.rejoin = rejoin.cloned();
            }
            Self::Replace(revision) => transition::ask_to_replace(machine, revision),
            Self::Move([from, to]) => transition::ask_to_move(machine, from, to),
            Self::Label(labels) => machine.spec.labels.clone_from(labels),
            Self::Resoak => machine.status.roll.soak = None,
            Self::Explain(reason) => machine.spec.reason = Some(reason.to_owned()),
            Self::Maintain(asked) => transition::ask_to_maintain(machine, asked),
            Self::Adopt(adopting) => machine.spec.adopting = Some(adopting.clone()),
        }
    }

    /// Whether the live record is unchanged in all that the plan of this edit relied on.
    fn stands(&self, planned: &Machine, live: &Machine) -> bool {
        match self {
            Self::Be(..) => {
                live.spec == planned.spec && live.can_be_kept() == planned.can_be_kept()
            }
            Self::Replace(_) | Self::Resoak | Self::Explain(_) | Self::Label(_) => {
                live.spec.uid == planned.spec.uid
            }
            Self::Adopt(_) | Self::Maintain(_) | Self::Move(_) => live.spec == planned.spec,
        }
    }
}

pub(crate) fn with_intent(snapshot: &Snapshot, intent: &Intent) -> Snapshot {
    let mut after = snapshot.clone();
    after.named_only.extend(intent.named_only.clone());
    after.placements.clone_from(&intent.placements);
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
    let write_edits = async |edits: Vec<(&String, Edit)>| {
        for (name, edit) in edits {
            let old = snapshot.machines.get(name).filter(|machine| approved(&machine.spec.pool));
            let Some(old) = old else { continue };
            let write = |live: &mut Machine| edit.write(live, snapshot.node_of(old));
            update_if(cluster, old, |live| edit.stands(old, live), write).await?;
        }
        Ok::<_, ClusterError>(())
    };
    // A pool's new version without these would read as a roll, and its new size as a scale-down.
    let (first, last) =
        intent.edits().partition(|(_, edit)| matches!(edit, Edit::Maintain(_) | Edit::Move(_)));
    write_edits(first).await?;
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
    write_edits(last).await?;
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
