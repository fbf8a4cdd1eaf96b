//! The order in which a pool's nodes come and go.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use poolkeeper_model::workloads::{Ending, Pod};
use poolkeeper_model::{
    Accepted, Action, Effect, Finding, KubeletSettings, NodePool, Snapshot, Step, Strategy, Taint,
};

use super::newcomers::{Newcomer, Pattern};
use crate::{Preview, Relabel, Report, Roll};

/// Goes before the name of a pool that another change is at work on. No pool's name has a space.
pub(super) const UNDER_WAY: &str = "the change under way in pool ";

/// What a plan does to one pool's nodes.
#[derive(Clone, Debug, Default)]
pub struct Course {
    pub pool: String,
    pub departures: Vec<Departure>,
    pub accepted: Accepted,
    /// Something else blocks it. It is forecast only so that all blockers show at once.
    pub is_blocked: bool,
    pub(super) surges_single_replicas: bool,
    pub(super) newcomers: Vec<Newcomer>,
    pub(super) relabels: Vec<(String, Relabel)>,
    pub(super) waves: Vec<Wave<String>>,
}

/// A node that is drained, or that a taint empties.
#[derive(Clone, Debug, Default)]
pub struct Departure {
    pub node: String,
    pub ending: Ending,
    /// The NoExecute taints that do it in place of a drain, and ask no budget.
    pub(super) taints: Vec<Taint>,
    /// It is not Ready, so its pods are down already.
    pub(super) is_down: bool,
    /// It is out only for its turn of maintenance.
    pub is_maintained: bool,
    /// The kubelet settings that it has, and the others that it comes back with.
    pub(super) settings: Option<(KubeletSettings, KubeletSettings)>,
    /// It was decided earlier, or must not be hindered. Nothing found about it is a blocker.
    pub is_settled: bool,
}

impl Departure {
    pub fn is_removal(&self) -> bool {
        self.ending == Ending::Removed
    }

    pub(super) fn evicts(&self, pod: &Pod) -> bool {
        let is_borne = |taint| pod.needs.placement.tolerates_for_good(taint);
        self.taints.is_empty() || !self.taints.iter().all(is_borne)
    }
}

/// Nodes that change together, in the order of the fields.
#[derive(Clone, Debug, Default)]
pub(super) struct Wave<Node> {
    pub closes: Vec<Node>,
    pub opens: Vec<Node>,
    pub drains: Vec<Node>,
    pub removes: Vec<Node>,
    /// They are back from maintenance.
    pub reopens: Vec<Node>,
    /// A roll removes a node only once its pods run elsewhere, and any other plan once it is empty.
    pub is_roll: bool,
}

/// One for each pool whose nodes change, accepting what the pool does. `after` has the plan's intent.
pub fn courses(after: &Snapshot, preview: &Preview) -> Vec<Course> {
    let blocked = preview.blocked_pools();
    let course = |steps: &[Step]| {
        let pool = after.pools.get(&steps[0].pool)?;
        let is_blocked = blocked.contains(pool.name());
        Some(Course { is_blocked, ..Course::new(after, pool, steps, preview) })
    };
    preview.steps.chunk_by(|a, b| a.pool == b.pool).filter_map(course).collect()
}

impl Course {
    /// Whether it has a departure that was decided earlier, or one that was not.
    pub(super) fn has_departure(&self, is_settled: bool) -> bool {
        self.departures.iter().any(|departure| departure.is_settled == is_settled)
    }

    /// With only some of its departures, each as if it were yet to be decided.
    pub(super) fn afresh(&self, keeps: fn(&Departure) -> bool) -> Self {
        let mut course = self.clone();
        let dropped = self.departures.iter().filter(|departure| !keeps(departure));
        let dropped: BTreeSet<&String> = dropped.map(|departure| &departure.node).collect();
        course.departures.retain(keeps);
        course.departures.iter_mut().for_each(|departure| departure.is_settled = false);
        for Wave { closes, drains, removes, .. } in &mut course.waves {
            for nodes in [closes, drains, removes] {
                nodes.retain(|node| !dropped.contains(node));
            }
        }
        course
    }

    fn new(after: &Snapshot, pool: &NodePool, steps: &[Step], preview: &Preview) -> Self {
        let roll = Roll::in_pool(after, pool);
        let old: BTreeSet<&str> =
            roll.iter().flat_map(|roll| &roll.old).map(|machine| machine.name()).collect();
        let (mut departures, mut arrivals, mut relabels) = (Vec::new(), Vec::new(), Vec::new());
        for steps in steps.chunk_by(|a, b| a.machine == b.machine) {
            let name = &steps[0].machine;
            let has = |action| steps.iter().any(|step| step.action == action);
            let relabel = preview.relabels.get(name);
            relabels.extend(relabel.map(|relabel| (name.clone(), relabel.clone())));
            let (machine, node) = (after.machines.get(name), after.nodes.get(name));
            let is_rebuilt = (has(Action::Repair) || has(Action::Unjoin))
                && machine.is_some_and(|machine| machine.is_to_be_rebuilt());
            let ending = if has(Action::Forget) || old.contains(name.as_str()) {
                Ending::Removed
            } else if is_rebuilt {
                Ending::Rebuilt
            } else {
                Ending::Kept
            };
            let is_down = node.is_none_or(|node| !node.is_ready());
            let departure = Departure { node: name.clone(), is_down, ..Departure::default() };
            // A machine whose Node has been deleted still has its disks.
            let has_served =
                node.is_some() || machine.is_some_and(|machine| machine.status.has_begun_join());
            let new_taints = relabel.into_iter().flat_map(|relabel| &relabel.set_taints);
            let taints: Vec<Taint> =
                new_taints.filter(|taint| taint.effect == Effect::NoExecute).cloned().collect();
            let is_taken = steps.iter().any(|step| step.action.is_disruptive());
            if (is_taken && has_served) || is_rebuilt {
                let is_maintained = ending == Ending::Kept && has(Action::Maintain);
                let settings = machine
                    .filter(|machine| is_maintained && machine.status.kubelet != pool.spec.kubelet)
                    .map(|machine| (machine.status.kubelet.clone(), pool.spec.kubelet.clone()));
                departures.push(Departure { ending, is_maintained, settings, ..departure });
            } else if node.is_some() && !taints.is_empty() {
                departures.push(Departure { taints, ..departure });
            } else if (has(Action::Prove) || has(Action::Uncordon)) && !has(Action::Forget) {
                arrivals.push(name.clone());
            }
        }

        let planned =
            steps.iter().filter_map(|step| Some((&step.machine, step.placement.zone.as_deref()?)));
        let planned: HashMap<&String, &str> = planned.collect();
        let zone =
            |name| planned.get(name).copied().or_else(|| after.machines.get(name)?.zone(None));
        let unborn = arrivals.iter().filter(|name| !after.nodes.contains_key(*name));
        let unborn = unborn.map(|name| (name, zone(name))).collect_vec();
        let newcomers = match unborn.is_empty() {
            true => Vec::new(),
            false => Pattern::of(after, pool, &departures).newcomers(&unborn),
        };
        let (rolled, others): (Vec<&Departure>, Vec<&Departure>) =
            departures.iter().partition(|departure| old.contains(departure.node.as_str()));
        // A pool that is rolled comes to its size only afterwards.
        let awaits_roll = |departure: &&Departure| {
            let is_chosen =
                |node| after.machines.get(node).is_some_and(|machine| machine.is_leaving());
            !rolled.is_empty() && departure.is_removal() && !is_chosen(&departure.node)
        };
        let (surplus, others): (Vec<_>, Vec<_>) = others.into_iter().partition(awaits_roll);
        let (maintained, others): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|departure| departure.is_maintained);
        let in_place = sliding_window(after, pool, &maintained, steps);
        let mut first = Wave::of(&others);
        let last = (!surplus.is_empty()).then(|| Wave { is_roll: true, ..Wave::of(&surplus) });
        let rolling = match roll.filter(|_| !rolled.is_empty()) {
            Some(roll) if roll.strategy == Strategy::Surge => surge(after, pool, &rolled, arrivals),
            Some(_) => blue_green(pool, &nodes(rolled.into_iter()), arrivals),
            None => {
                first.opens = arrivals;
                Vec::new()
            }
        };
        Self {
            pool: pool.name().to_owned(),
            accepted: Accepted { kinds: pool.spec.drain.losses, ..Accepted::default() },
            is_blocked: false,
            surges_single_replicas: pool.spec.drain.surge_single_replicas,
            waves: std::iter::once(first).chain(rolling).chain(last).chain(in_place).collect(),
            departures,
            newcomers,
            relabels,
        }
    }

    /// As part of another change, whose new nodes are counted on only where a roll waits for them.
    pub(super) fn under_way(&self, accepted: &Accepted) -> Self {
        let mut course = Self { accepted: accepted.clone(), ..self.clone() };
        course.pool = format!("{UNDER_WAY}{}", self.pool);
        course.waves.iter_mut().filter(|wave| !wave.is_roll).for_each(|wave| wave.opens.clear());
        course
    }

    pub(super) fn report(&self, may_block: bool, finding: Finding) -> Report {
        let finding = if may_block { finding } else { finding.into_warning() };
        Report { pool: Some(self.pool.clone()), machine: None, finding }
    }
}

impl Wave<String> {
    fn of(departures: &[&Departure]) -> Self {
        let all = || departures.iter().copied();
        Self {
            closes: nodes(all().filter(|departure| departure.taints.is_empty())),
            drains: nodes(all()),
            removes: nodes(all().filter(|departure| departure.is_removal())),
            ..Self::default()
        }
    }
}

fn nodes<'a>(departures: impl Iterator<Item = &'a Departure>) -> Vec<String> {
    departures.map(|departure| departure.node.clone()).collect()
}

/// The canary alone, and then as many at a time as may be out.
fn sliding_window(
    after: &Snapshot,
    pool: &NodePool,
    maintained: &[&Departure],
    steps: &[Step],
) -> Vec<Wave<String>> {
    let Some((canary, others)) = maintained.split_first() else { return Vec::new() };
    let asked = after.machines.get(&canary.node).and_then(|machine| after.maintenance_of(machine));
    let most =
        asked.map_or(1, |asked| pool.most_in_maintenance(&asked, after.staying(pool.name())));
    let uncordoned = steps.iter().filter(|step| step.action == Action::Uncordon);
    let uncordoned: BTreeSet<&String> = uncordoned.map(|step| &step.machine).collect();
    let wave = |batch: &[&Departure]| {
        let back = batch.iter().copied().filter(|departure| uncordoned.contains(&departure.node));
        Wave { reopens: nodes(back), is_roll: true, ..Wave::of(batch) }
    };
    [wave(&[canary])].into_iter().chain(others.chunks(most as usize).map(wave)).collect()
}

fn blue_green(pool: &NodePool, blue: &[String], green: Vec<String>) -> Vec<Wave<String>> {
    let wave = || Wave { is_roll: true, ..Wave::default() };
    let batches = blue.chunks(pool.spec.rollout.drain_batch(pool.wanted_size(0)) as usize);
    [Wave { opens: green, ..wave() }, Wave { closes: blue.to_vec(), ..wave() }]
        .into_iter()
        .chain(batches.map(|batch| Wave { drains: batch.to_vec(), ..wave() }))
        .chain([Wave { removes: blue.to_vec(), ..wave() }])
        .collect()
}

/// Each wave has the new nodes that there is room for, and takes the old that can then be spared.
fn surge(
    after: &Snapshot,
    pool: &NodePool,
    old: &[&Departure],
    new: Vec<String>,
) -> Vec<Wave<String>> {
    let (rollout, size) = (&pool.spec.rollout, pool.wanted_size(0));
    let (extra, short) = (rollout.surge(size) as usize, rollout.unavailable(size) as usize);
    let is_working =
        |departure: &&Departure| !departure.is_down && !after.nodes[&departure.node].unschedulable;
    let (working, idle): (Vec<_>, Vec<_>) = old.iter().copied().partition(is_working);
    let size = size as usize;
    let mut serving = size.saturating_sub(new.len());
    let (mut working, mut idle, mut new) = (working.into_iter(), idle.into_iter(), new.into_iter());
    let mut waves = Vec::new();
    while working.len() + idle.len() > 0 {
        let room = (size + extra).saturating_sub(serving + working.len() + idle.len());
        let opens: Vec<String> = new.by_ref().take(room).collect();
        serving += opens.len();
        let spare = (serving + working.len()).saturating_sub(size.saturating_sub(short));
        // Where the pool is too short to spare any, the roll waits until it can spare one.
        let spare = spare.max(usize::from(idle.len() == 0));
        let going = nodes(idle.by_ref().chain(working.by_ref().take(spare)).take(extra + short));
        waves.push(Wave {
            closes: going.clone(),
            opens,
            drains: going.clone(),
            removes: going,
            is_roll: true,
            ..Wave::default()
        });
    }
    waves.push(Wave { opens: new.collect(), is_roll: true, ..Wave::default() });
    waves
}
