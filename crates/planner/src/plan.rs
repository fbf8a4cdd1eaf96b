//! The planner's entry: sorts the Snapshot by pool, and plans each pool by itself.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use poolkeeper_model::names::some_of;
use poolkeeper_model::{
    Action, Finding, FindingKind, Lifecycle, Machine, Node, NodePool, Run, Snapshot, Step,
    WideStep, keys,
};

use crate::lifecycle::{self, Directions, Marked};
use crate::maintenance::{Turns, WAITS_FOR_CONTROL_PLANE, awaits_control_plane};
use crate::next::{Next, Wait};
use crate::quorum;
use crate::roll::{self, Roll};
use crate::sizing::{self, Names};

/// The next steps towards what the records ask for. A settled Snapshot gives none.
pub fn plan(snapshot: &Snapshot) -> Next {
    plan_for(snapshot, |_| true)
}

/// Without the workers' pools that are of no interest. Those that hold quorum take turns with each other.
pub(crate) fn plan_for(snapshot: &Snapshot, is_of_interest: impl Fn(&str) -> bool) -> Next {
    let mut next = Next::default();
    let mut members = machines_by_pool(snapshot);
    let mut unrecorded = unrecorded_nodes(snapshot);
    let marked = marked_instances(snapshot);
    let (turns, next_version) = (Turns::decide(snapshot, &mut next), snapshot.next_control_plane());
    let mut names = Names::default();
    let counting = snapshot.busy.values().filter(|step| sizing::changes_count(step.action));
    let resizing: HashSet<&str> = counting.map(|step| step.pool.as_str()).collect();
    let working: HashSet<&str> = snapshot.busy.values().map(|step| step.pool.as_str()).collect();

    let moving =
        Vec::from_iter(snapshot.machines.values().filter(|own| own.spec.moved_from.is_some()));
    let mut left = Vec::new();

    for pool in snapshot.pools.values() {
        let machines = members.remove(pool.name()).unwrap_or_default();
        let nodes = unrecorded.remove(pool.name()).unwrap_or_default();
        if !is_of_interest(pool.name()) && !pool.spec.role.holds_quorum() {
            continue;
        }
        // Until those writes are in, the pool's count cannot be trusted.
        if resizing.contains(pool.name()) || !is_sound(snapshot, pool, &mut next) {
            continue;
        }
        if pool.spec.lifecycle == Lifecycle::Deleting {
            report_left_behind(pool, &nodes, &mut next);
        }
        if pool.spec.lifecycle != Lifecycle::Active && machines.is_empty() {
            if !working.contains(pool.name()) {
                next.wide_steps.push(WideStep::DeletePool(pool.name().to_owned()));
            }
        } else if pool.spec.lifecycle == Lifecycle::Releasing {
            for machine in machines.iter().filter(|m| !snapshot.busy.contains_key(m.name())) {
                match unsafe_to_release(snapshot, machine) {
                    Some(finding) => next.report(pool.name(), Some(machine.name()), finding),
                    None => {
                        next.steps.push(Step::new(Action::Release, pool.name(), machine.name()))
                    }
                }
            }
        } else {
            let mut directions = Directions::default();
            let concerns_it = |own: &&&Arc<Machine>| {
                own.spec.pool == pool.name() || own.spec.moved_from.as_deref() == Some(pool.name())
            };
            if let Some(machine) = moving.iter().find(concerns_it) {
                // Until the move is finished, the pool's size may be that from before.
                left.extend((machine.spec.pool != pool.name()).then_some((pool, machine)));
                let undecided = undecided_newcomers(snapshot, pool, &machines).into_iter();
                directions.passed_over.extend(undecided.filter(|name| *name != machine.name()));
            } else if pool.spec.lifecycle == Lifecycle::Active && !nodes.is_empty() {
                let before = next.steps.len();
                import(pool, &nodes, &mut next);
                if next.steps.len() > before {
                    let unmade = machines.iter().filter(|machine| !machine.status.is_created());
                    directions.passed_over.extend(unmade.map(|machine| machine.name()));
                    directions.passed_over.extend(undecided_newcomers(snapshot, pool, &machines));
                }
            } else if is_about_single_machines(snapshot, pool) {
                // Its size and its roll are left as they are.
            } else if awaits_control_plane(pool, next_version) {
                directions = await_control_plane(snapshot, pool, &machines, &mut next);
            } else {
                directions = direct(snapshot, pool, &machines, &mut names, &mut next);
            }
            lifecycle::advance(
                snapshot,
                pool,
                &machines,
                &directions,
                (&marked, &turns),
                &mut next,
            );
            report_hold(pool, &mut next);
            report_other_provider(snapshot, pool, &machines, &mut next);
        }
    }
    for (pool, machine) in left {
        await_move(snapshot, pool, machine, resizing.contains(&*machine.spec.pool), &mut next);
    }
    quorum::spare_the_promoted(snapshot, &mut next);
    quorum::take_turns(snapshot, &mut next);
    turns.report_stalls(snapshot, &mut next);
    crate::unplanned::report(snapshot, &members, &mut next);
    next
}

/// Until a pool's count is whole, no roll can tell which machines to finish, or has too many of.
fn undecided_newcomers<'a>(
    snapshot: &Snapshot,
    pool: &NodePool,
    machines: &[&'a Machine],
) -> Vec<&'a str> {
    let rolls =
        Roll::of(snapshot, pool, machines).is_some() && !is_about_single_machines(snapshot, pool);
    let unproven = machines.iter().filter(|machine| rolls && machine.status.node_uid.is_none());
    unproven.map(|machine| machine.name()).collect()
}

/// A run in the pool that it has left must not pass for finished meanwhile, nor wait for a move that
/// has stopped. `is_deferred`: its new pool takes no step in this round.
fn await_move(
    snapshot: &Snapshot,
    pool: &NodePool,
    machine: &Machine,
    is_deferred: bool,
    next: &mut Next,
) {
    let (name, home) = (machine.name(), &machine.spec.pool);
    let goes_on = is_deferred
        || snapshot.busy.contains_key(name)
        || next.steps.iter().any(|step| step.machine == name)
        || next.waits.iter().any(|wait| wait.machine == name);
    let is_approved = |run: &Run| run.spec.approval.covering(home, Some(name)).is_some();
    if goes_on && snapshot.acting_runs().any(is_approved) {
        let reason = format!("it is moving to pool {home}");
        next.waits.push(Wait {
            pool: pool.name().into(),
            machine: name.into(),
            reason,
            until: None,
        });
        return;
    }
    let text = match snapshot.pools.contains_key(home) {
        true => {
            format!("its move to pool {home} is unfinished; run: poolkeeper apply --pool {home}")
        }
        false => format!(
            "it was moving to pool {home}, whose record is gone; apply that pool's file again, or to \
             treat the node as external, run: kubectl delete machines.poolkeeper.dev {name}"
        ),
    };
    next.report(pool.name(), None, Finding::blocker(FindingKind::UnfinishedRun, name, text));
}

/// The decisions that concern a pool as a whole.
fn direct<'a>(
    snapshot: &'a Snapshot,
    pool: &'a NodePool,
    machines: &[&'a Machine],
    names: &mut Names,
    next: &mut Next,
) -> Directions<'a> {
    if pool.spec.role.holds_quorum() {
        let passed_over = quorum::resize(snapshot, pool, machines, names, next);
        return Directions { passed_over, soaking: None };
    }
    let mut directions = match Roll::of(snapshot, pool, machines) {
        Some(roll) => roll.advance(names, next),
        None => {
            let passed_over = roll::restore(snapshot, pool, machines, next)
                .unwrap_or_else(|| sizing::resize(snapshot, pool, machines, names, next));
            Directions { passed_over, soaking: None }
        }
    };
    if snapshot.replaces_named_only(pool.name()) {
        // Not even the taint of a surge is theirs yet.
        let awaits_roll = |own: &&&Machine| {
            !own.spec.replace && !own.is_leaving() && pool.is_old(own, snapshot.node_of(own))
        };
        directions.passed_over.extend(machines.iter().filter(awaits_roll).map(|own| own.name()));
    }
    directions
}

/// A pool that is to grow, shrink or be rolled must not pass for finished while no run upgrades the
/// control plane.
fn await_control_plane<'a>(
    snapshot: &Snapshot,
    pool: &NodePool,
    machines: &[&'a Machine],
    next: &mut Next,
) -> Directions<'a> {
    let staying = snapshot.staying(pool.name());
    let has_work =
        staying != pool.wanted_size(staying) || Roll::of(snapshot, pool, machines).is_some();
    let is_in_own_run = |host: &Machine| {
        let mut approvals = snapshot.acting_runs().map(|run| &run.spec.approval);
        approvals.any(|approval| {
            let part = approval.covering(&host.spec.pool, Some(host.name()));
            approval.pools.contains_key(pool.name())
                && part.is_some_and(|part| !part.maintain.is_empty())
        })
    };
    let mut hosts = snapshot.machines.values().filter(|host| host.next_control_plane().is_some());
    if has_work && !hosts.any(|host| is_in_own_run(host)) {
        let finding =
            Finding::blocker(FindingKind::VersionSkew, pool.name(), WAITS_FOR_CONTROL_PLANE);
        next.report(pool.name(), None, finding);
    }
    // Whether these are finished, or kept after all, is decided with the rest of that work.
    let is_undecided = |own: &Machine| match own.is_leaving() {
        true => own.can_be_kept(),
        false => {
            own.status.node_uid.is_none()
                && (own.spec.maintenance.is_none() || pool.is_old(own, snapshot.node_of(own)))
        }
    };
    let undecided = machines.iter().filter(|own| has_work && is_undecided(own));
    Directions { passed_over: undecided.map(|own| own.name()).collect(), soaking: None }
}

pub(crate) fn machines_by_pool(snapshot: &Snapshot) -> BTreeMap<&str, Vec<&Machine>> {
    let mut members: BTreeMap<&str, Vec<&Machine>> = BTreeMap::new();
    for machine in snapshot.machines.values() {
        members.entry(&machine.spec.pool).or_default().push(machine);
    }
    members
}

/// Nodes with no record that a pool claims: by their label, or else by listing them.
fn unrecorded_nodes(snapshot: &Snapshot) -> HashMap<&str, Vec<&Node>> {
    let mut listed: HashMap<&str, &str> = HashMap::new();
    for pool in snapshot.pools.values() {
        for node in &pool.spec.imported_nodes {
            listed.entry(node).or_insert(pool.name());
        }
    }
    let mut claimed: HashMap<&str, Vec<&Node>> = HashMap::new();
    for node in snapshot.nodes.values() {
        if snapshot.machines.contains_key(&node.name)
            || snapshot.busy.contains_key(&node.name)
            || snapshot.invalid.contains_key(&("Machine", node.name.clone()))
        {
            continue;
        }
        let labelled =
            node.labels.get(keys::POOL).filter(|pool| snapshot.pools.contains_key(*pool));
        if let Some(pool) = labelled.map(String::as_str).or(listed.get(node.name.as_str()).copied())
        {
            claimed.entry(pool).or_default().push(node);
        }
    }
    claimed
}

fn marked_instances(snapshot: &Snapshot) -> Marked<'_> {
    let mut marked = Marked::new();
    for (provider, view) in &snapshot.site.providers {
        for instance in view.answer().iter().flat_map(|answer| &answer.listing.instances) {
            if let Some(mark) = instance.mark.as_ref().filter(|m| m.cluster == snapshot.cluster.uid)
            {
                marked.entry((provider, &mark.machine)).or_default().push(instance);
            }
        }
    }
    marked
}

/// A command about one node must not turn into a resize that some other command left undone.
fn is_about_single_machines(snapshot: &Snapshot, pool: &NodePool) -> bool {
    let parts =
        || snapshot.acting_runs().filter_map(|run| run.spec.approval.pools.get(pool.name()));
    parts().next().is_some() && parts().all(|part| part.only.is_some())
}

/// A pool with a record that cannot be trusted is held still.
fn is_sound(snapshot: &Snapshot, pool: &NodePool, next: &mut Next) -> bool {
    let before = next.reports.len();
    for problem in pool.problems().into_iter().chain(pool.problems_at(&snapshot.site)) {
        let text = format!("{}: {}", problem.path.join("."), problem.message);
        let finding = Finding::blocker(FindingKind::InvalidRecord, pool.name(), text);
        next.report(pool.name(), None, finding);
    }
    let damaged = snapshot.invalid.values().any(|bad| bad.pool.as_deref() == Some(pool.name()));
    next.reports.len() == before && !damaged
}

fn import(pool: &NodePool, nodes: &[&Node], next: &mut Next) {
    for node in nodes {
        if node.role().holds_quorum() == pool.spec.role.holds_quorum() {
            next.steps.push(Step::new(Action::Import, pool.name(), &node.name));
        } else {
            let text = format!(
                "the Node's role is {} and pool {} is for the role {}; move it to a pool of its \
                 own role, in importedNodes or in its {} label",
                node.role(),
                pool.name(),
                pool.spec.role,
                keys::POOL
            );
            next.report(pool.name(), None, Finding::blocker(FindingKind::Quorum, &node.name, text));
        }
    }
}

/// A machine that may exist and is no proven node would be lost sight of with its record.
pub fn unsafe_to_release(snapshot: &Snapshot, machine: &Machine) -> Option<Finding> {
    let (status, node) = (&machine.status, snapshot.node_of(machine));
    let may_exist =
        (status.provider_id.is_some() || status.unknown_since.is_some()) && !status.is_destroyed();
    let settled = machine.can_be_kept() && node.is_some_and(|node| machine.is_proven(node));
    (may_exist && !settled).then(|| {
        let text = format!(
            "it is {}, and would be left half done with no record; first run `poolkeeper apply`, or \
             `poolkeeper node remove {}`",
            machine.phase(node),
            machine.name()
        );
        Finding::blocker(FindingKind::StepBlocked, machine.name(), text)
    })
}

/// Nothing says that a node which has lost its record may be destroyed, so it outlives its pool.
fn report_left_behind(pool: &NodePool, unrecorded: &[&Node], next: &mut Next) {
    for node in unrecorded.iter().filter(|node| node.labels.contains_key(keys::MACHINE)) {
        let text = "it has lost its record, so deleting its pool leaves it running as a node";
        let finding = Finding::warning(FindingKind::OrphanedMachine, &node.name, text);
        next.report(pool.name(), None, finding);
    }
}

/// Unlike a new flavor, a new provider replaces no machine until a person asks for that.
fn report_other_provider(
    snapshot: &Snapshot,
    pool: &NodePool,
    machines: &[&Machine],
    next: &mut Next,
) {
    let is_left = |machine: &&&Machine| {
        pool.has_moved_from(machine)
            && !machine.is_leaving()
            && !pool.is_old(machine, snapshot.node_of(machine))
    };
    let left: Vec<&str> = machines.iter().filter(is_left).map(|machine| machine.name()).collect();
    if left.is_empty() {
        return;
    }
    let command = match pool.spec.role.holds_quorum() {
        true => format!("node replace {}", left[0]),
        false => format!("pool roll {}", pool.name()),
    };
    let text = format!(
        "new machines come from provider {}, and those that it has stay where they are ({}); to move \
         them, run: poolkeeper {command}",
        pool.spec.provider.as_deref().unwrap_or_default(),
        some_of(&left, 3)
    );
    next.report(pool.name(), None, Finding::warning(FindingKind::Outdated, pool.name(), text));
}

fn report_hold(pool: &NodePool, next: &mut Next) {
    if let Some(hold) = pool.hold().filter(|_| pool.spec.lifecycle == Lifecycle::Active) {
        let instead = match hold.previous == hold.rejected {
            true => "it keeps its imported nodes".into(),
            false => format!("its machines are {}", hold.previous),
        };
        let text = format!(
            "{} was rolled back and is held, so {instead}; roll to another version, flavor or image, or to try it \
             again, run: poolkeeper pool roll {}",
            hold.rejected,
            pool.name()
        );
        let finding = Finding::warning(FindingKind::RolledBack, pool.name(), text);
        next.report(pool.name(), None, finding);
    }
}
