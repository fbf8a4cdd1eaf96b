//! From a pool as someone wrote it to the record that would be stored.

use poolkeeper_model::{
    Finding, FindingKind, Lifecycle, Machine, Node, NodePool, Owned, PoolSpec, Problem, Snapshot,
    keys, names,
};
use poolkeeper_planner::transition::revision_for;

use crate::error::{Error, Result};

/// Marks a pool whose size was last applied from a file that states it.
pub const SIZE_FROM_FILE: &str = "poolkeeper.dev/size-from-file";
const GITOPS_KEYS: [&str; 3] = [
    "argocd.argoproj.io/tracking-id",
    "kustomize.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/name",
];

/// Fills in what was left out: from the pool's record where it has one, and else from the site.
/// Defaults are written down, so that a later upgrade or a second provider changes no pool.
pub fn complete(snapshot: &Snapshot, written: &NodePool) -> NodePool {
    let old = snapshot.pools.get(written.name());
    let mut pool = old.map_or_else(
        || NodePool::new(written.name(), Default::default()),
        |old| NodePool::clone(old),
    );
    let known = std::mem::replace(&mut pool.spec, written.spec.clone());
    pool.metadata.labels.extend(written.metadata.labels.clone());
    pool.metadata.annotations.extend(written.metadata.annotations.clone());

    let spec = &mut pool.spec;
    spec.roll = known.roll;
    spec.provider = spec.provider.take().or(known.provider);
    spec.joiner = spec.joiner.take().or(known.joiner);
    spec.version = spec.version.or(old.is_none().then_some(snapshot.cluster.version));
    if let Some(old) = old {
        inherit_revision(&mut pool.spec, &written.spec, &old.spec);
        if pool.asked() != old.asked() {
            inherit_revision(&mut pool.spec, &written.spec, &old.without_rejected().spec);
        }
    }
    if let (None, Some(size)) = (pool.spec.size, known.size) {
        pool.spec.size = Some(pool.wanted_size(size));
    }
    if old.is_some_and(|old| old.asked() != pool.asked()) {
        pin_size(snapshot, &mut pool);
    }
    // A pool of imported nodes chooses its provider when it first grows.
    if old.is_none() && pool.spec.imported_nodes.is_empty() {
        let site = &snapshot.site;
        pool.spec.machine = revision_for(snapshot, &pool).machine;
        let spec = &mut pool.spec;
        spec.provider =
            spec.provider.take().or(site.provider_for(None).ok().map(|(name, _)| name.into()));
        spec.joiner =
            spec.joiner.take().or(site.joiner_for(None).ok().map(|(name, _)| name.into()));
    }
    pool
}

fn inherit_revision(spec: &mut PoolSpec, written: &PoolSpec, known: &PoolSpec) {
    spec.version = written.version.or(known.version);
    spec.machine.flavor = written.machine.flavor.clone().or(known.machine.flavor.clone());
    spec.machine.image = written.machine.image.clone().or(known.machine.image.clone());
}

/// During a roll there are more machines than are wanted, so the count can no longer stand for the size.
fn pin_size(snapshot: &Snapshot, pool: &mut NodePool) {
    pool.spec.size = Some(pool.wanted_size(snapshot.staying(pool.name())));
}

/// The pool as it must be for any of its machines to be replaced.
pub fn replaceable(snapshot: &Snapshot, pool: &NodePool) -> Result<NodePool> {
    check_active(pool)?;
    let mut pool = pool.clone();
    pin_size(snapshot, &mut pool);
    Ok(pool)
}

/// Leave for an even size is given for one size, and ends with it.
pub fn set_evenness(snapshot: &Snapshot, pool: &mut NodePool, allowed: bool) {
    let is_same =
        snapshot.pools.get(pool.name()).is_some_and(|old| old.spec.size == pool.spec.size);
    pool.spec.allow_even_size =
        pool.spec.role.holds_quorum() && (allowed || (is_same && pool.spec.allow_even_size));
}

/// The provider that would be asked for machines, if the pool is new or short of them.
pub fn provider_to_grow(snapshot: &Snapshot, pool: &NodePool) -> Option<String> {
    let (name, _) = snapshot.site.provider_for(pool.spec.provider.as_deref()).ok()?;
    (!snapshot.pools.contains_key(pool.name()) || needs_machines(snapshot, pool))
        .then(|| name.to_owned())
}

fn needs_machines(snapshot: &Snapshot, pool: &NodePool) -> bool {
    let unrecorded = |node: &&String| {
        snapshot.nodes.contains_key(*node) && !snapshot.machines.contains_key(*node)
    };
    let have = snapshot.staying(pool.name())
        + pool.spec.imported_nodes.iter().filter(unrecorded).count() as u32;
    pool.wanted_size(have) > have
}

/// Everything that is wrong with the record to be, given the site and the cluster.
pub fn problems(snapshot: &Snapshot, pool: &NodePool) -> Vec<Problem> {
    let (site, spec) = (&snapshot.site, &pool.spec);
    let mut problems = pool.problems();
    problems.extend(pool.problems_at(site));
    let mut add = |path: &[&str], message: Option<String>| {
        problems.extend(message.map(|text| Problem::at(path, text)))
    };

    let old = snapshot.pools.get(pool.name());
    let role = old.map(|old| old.spec.role).filter(|role| *role != spec.role);
    add(
        &["spec", "role"],
        role.map(|role| {
            format!(
                "the pool's role is {role} and cannot change; make a new pool for {}",
                spec.role
            )
        }),
    );
    if needs_machines(snapshot, pool) {
        add(
            &["spec", "provider"],
            site.provider_for(None).err().filter(|_| spec.provider.is_none()),
        );
        add(&["spec", "joiner"], site.joiner_for(None).err().filter(|_| spec.joiner.is_none()));
    }
    // A flavor that has been withdrawn must not keep its pool from shrinking.
    let flavor =
        spec.machine.flavor.as_ref().filter(|flavor| {
            old.is_none_or(|old| old.spec.machine.flavor.as_ref() != Some(flavor))
        });
    if let (Some(flavor), Ok((name, view))) = (flavor, site.provider_for(spec.provider.as_deref()))
    {
        add(
            &["spec", "machine", "flavor"],
            view.answer().and_then(|answer| answer.catalog.check(name, flavor).err()),
        );
    }
    for (index, node) in spec.imported_nodes.iter().enumerate() {
        // A name that was listed before may have left the pool since, and gone to another.
        let listed = old.is_some_and(|old| old.spec.imported_nodes.contains(node));
        let home = snapshot
            .machines
            .get(node)
            .map(|machine| &machine.spec.pool)
            .filter(|home| *home != pool.name() && !listed);
        let message = home.map(|home| format!("{node} is in the pool {home}; to move it, first run: poolkeeper pool release {home}"));
        add(&["spec", "importedNodes", &index.to_string()], message);
    }
    problems
}

/// For a pool that flags describe, where there is no line to show.
pub fn check(problems: Vec<Problem>) -> Result<()> {
    Error::check_input(problems.into_iter().map(|problem| problem.message))
}

/// A pool on its way out takes no other change: that would quietly finish removing it.
pub fn check_active(pool: &NodePool) -> Result<()> {
    let verb = match pool.spec.lifecycle {
        Lifecycle::Active => return Ok(()),
        Lifecycle::Deleting => "delete",
        Lifecycle::Releasing => "release",
    };
    Err(Error::usage(format!(
        "the pool {0} is being {verb}d; to finish, run: poolkeeper pool {verb} {0}; to keep it, run: \
         poolkeeper pool scale {0} SIZE",
        pool.name()
    )))
}

/// What the writer of this record may not expect.
pub fn warnings(snapshot: &Snapshot, pool: &NodePool) -> Vec<Finding> {
    let old = snapshot.pools.get(pool.name());
    let meta = &pool.metadata;
    let mut warnings = Vec::new();
    let mut warn = |kind, text: String| warnings.push(Finding::warning(kind, pool.name(), text));
    let spec = &pool.spec;
    let is_new = |wish: fn(&PoolSpec) -> bool| wish(spec) && old.is_none_or(|old| !wish(&old.spec));
    if spec.role.holds_quorum() && is_new(|spec| spec.autoscale || spec.auto_repair) {
        let text = format!("{} hosts are never scaled or repaired unasked", spec.role);
        warn(FindingKind::SizeOwner, text);
    } else if is_new(|spec| spec.autoscale && spec.max_size.is_none()) {
        warn(
            FindingKind::SizeOwner,
            "it has no maxSize, so the autoscaler will not grow it".into(),
        );
    }
    if let Some(old) = old.filter(|old| old.spec.size != pool.spec.size) {
        let from_file =
            meta.annotations.get(SIZE_FROM_FILE).filter(|size| size.parse().ok() != pool.spec.size);
        if GITOPS_KEYS
            .iter()
            .any(|key| meta.annotations.contains_key(*key) || meta.labels.contains_key(*key))
        {
            warn(
                FindingKind::SizeOwner,
                "it is managed from Git, which will undo this if it states a size; change it there"
                    .into(),
            );
        } else if let Some(size) =
            from_file.filter(|_| old.metadata.annotations.contains_key(SIZE_FROM_FILE))
        {
            let text = format!(
                "its file says size {size}, so applying that file will undo this; change the size there, or leave it out"
            );
            warn(FindingKind::SizeOwner, text);
        } else if old.spec.autoscale && pool.is_autoscaled() {
            let text = "it is autoscaled, which may undo this; to hold a size, set its min and max";
            warn(FindingKind::SizeOwner, text.into());
        }
    }
    if old.is_none()
        && pool.spec.size.is_none()
        && pool.wanted_size(0) == 0
        && pool.spec.imported_nodes.is_empty()
    {
        warn(FindingKind::SizeOwner, "it states no size, so it starts with no nodes".into());
    }
    let is_left = |machine: &&Machine| {
        let node = snapshot.node_of(machine);
        pool.differs_from(machine, node) && !pool.is_old(machine, node) && pool.hold().is_none()
    };
    let left: Vec<&str> =
        snapshot.machines_of(pool.name()).filter(is_left).map(Machine::name).collect();
    if !left.is_empty() && old.is_some_and(|old| old.asked() != pool.asked()) {
        let remedy = match pool.spec.role.holds_quorum() {
            true => "upgrade them in place, or replace each with: poolkeeper node replace".into(),
            false => format!("to replace them, run: poolkeeper pool roll {}", pool.name()),
        };
        let text = format!(
            "its imported nodes are left as they are ({}); {remedy}",
            names::some_of(&left, 3)
        );
        warn(FindingKind::Outdated, text);
    }
    for (nodes, command) in old.iter().flat_map(|old| left_behind(snapshot, old, pool)) {
        let nodes = names::some_of(&nodes, 3);
        let text = format!(
            "{nodes} had this from someone else, so it stays; to remove it, run: {command}"
        );
        warn(FindingKind::NotOurs, text);
    }
    let listed_before =
        |node: &&String| old.is_some_and(|old| old.spec.imported_nodes.contains(node));
    for node in pool
        .spec
        .imported_nodes
        .iter()
        .filter(|node| !listed_before(node) && !snapshot.nodes.contains_key(*node))
    {
        warn(
            FindingKind::MachineGone,
            format!("importedNodes names {node}, and there is no such Node"),
        );
    }
    if old.is_none_or(|old| old.metadata.labels != meta.labels)
        && !meta.labels.is_empty()
        && pool.spec.labels.is_empty()
    {
        warn(
            FindingKind::InvalidRecord,
            "metadata.labels go on the record; labels for its nodes belong under spec.labels"
                .into(),
        );
    }
    warnings
}

/// For each label and taint that the pool drops: the nodes that keep it, and the command for them.
fn left_behind<'a>(
    snapshot: &'a Snapshot,
    old: &NodePool,
    new: &'a NodePool,
) -> Vec<(Vec<&'a str>, String)> {
    let keeping = |keeps: &dyn Fn(&Owned, &Node) -> bool, verb: &str, what: &str| {
        let machines = snapshot.machines_of(new.name());
        let kept = machines
            .filter(|m| snapshot.node_of(m).is_some_and(|node| keeps(&m.status.owned, node)));
        let command = format!("kubectl {verb} nodes -l {}={} {what}-", keys::POOL, new.name());
        (kept.map(|machine| machine.name()).collect::<Vec<_>>(), command)
    };
    let labels =
        old.spec.labels.keys().filter(|key| !new.spec.labels.contains_key(*key)).map(|key| {
            keeping(
                &|owned, node| node.labels.contains_key(key) && !owned.labels.contains(key),
                "label",
                key,
            )
        });
    let dropped = old
        .spec
        .taints
        .iter()
        .filter(|taint| !new.spec.taints.iter().any(|it| it.same_slot(taint)));
    let taints = dropped.map(|taint| {
        let slot = taint.slot();
        keeping(
            &|owned, node| node.taints.contains(taint) && !owned.taints.contains(&slot),
            "taint",
            &slot,
        )
    });
    labels.chain(taints).filter(|(nodes, _)| !nodes.is_empty()).collect()
}
