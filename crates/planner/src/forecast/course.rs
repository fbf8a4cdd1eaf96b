//! The order in which a pool's nodes come and go.

use std::collections::BTreeSet;

use poolkeeper_model::{
    Action, Finding, FindingKind, Losses, NodePool, Readiness, Snapshot, Step, Strategy,
};

use super::newcomers::{Newcomer, Pattern};
use crate::{Preview, Relabel, Report, Roll};

/// What a plan does to one pool's nodes.
#[derive(Clone, Debug, Default)]
pub struct Course {
    pub pool: String,
    pub departures: Vec<Departure>,
    pub(super) losses: Losses,
    pub(super) surges_single_replicas: bool,
    pub(super) newcomers: Vec<Newcomer>,
    pub(super) relabels: Vec<(String, Relabel)>,
    pub(super) waves: Vec<Wave<String>>,
}

/// A node that is drained.
#[derive(Clone, Debug, Default)]
pub struct Departure {
    pub node: String,
    pub is_removal: bool,
    /// It is not Ready, so its pods are down already.
    pub(super) is_down: bool,
    /// It was decided earlier, or must not be hindered. Nothing found about it is a blocker.
    pub is_settled: bool,
}

/// Nodes that change together, in the order of the fields.
#[derive(Clone, Debug, Default)]
pub(super) struct Wave<Node> {
    pub closes: Vec<Node>,
    pub opens: Vec<Node>,
    pub drains: Vec<Node>,
    pub removes: Vec<Node>,
    /// A roll removes a node only once its pods run elsewhere, and any other plan once it is empty.
    pub is_roll: bool,
}

/// One for each pool that has no blocker, and whose nodes change. `after` has the plan's intent.
pub fn courses(after: &Snapshot, preview: &Preview, losses: Losses) -> Vec<Course> {
    let blocked = preview.blocked_pools();
    let by_pool = preview.steps.chunk_by(|a, b| a.pool == b.pool);
    let going = by_pool.filter(|steps| !blocked.contains(steps[0].pool.as_str()));
    let course = |steps: &[Step]| {
        Some(Course::new(after, after.pools.get(&steps[0].pool)?, steps, preview, losses))
    };
    going.filter_map(course).collect()
}

impl Course {
    fn new(
        after: &Snapshot,
        pool: &NodePool,
        steps: &[Step],
        preview: &Preview,
        losses: Losses,
    ) -> Self {
        let roll = Roll::in_pool(after, pool);
        let old: BTreeSet<&str> =
            roll.iter().flat_map(|roll| &roll.old).map(|it| it.name()).collect();
        let (mut departures, mut arrivals, mut relabels) = (Vec::new(), Vec::new(), Vec::new());
        for steps in steps.chunk_by(|a, b| a.machine == b.machine) {
            let name = &steps[0].machine;
            let has = |action| steps.iter().any(|step| step.action == action);
            relabels.extend(preview.relabels.get(name).map(|it| (name.clone(), it.clone())));
            if let Some(node) = after.nodes.get(name).filter(|_| has(Action::Drain)) {
                departures.push(Departure {
                    node: name.clone(),
                    is_removal: has(Action::Forget) || old.contains(name.as_str()),
                    is_down: node.readiness != Readiness::Ready,
                    is_settled: false,
                });
            } else if (has(Action::Prove) || has(Action::Uncordon)) && !has(Action::Forget) {
                arrivals.push(name.clone());
            }
        }

        let unborn: Vec<&String> =
            arrivals.iter().filter(|it| !after.nodes.contains_key(*it)).collect();
        let newcomers = match unborn.is_empty() {
            true => Vec::new(),
            false => Pattern::of(after, pool, &departures).newcomers(&unborn),
        };
        let (rolled, others): (Vec<&Departure>, Vec<&Departure>) =
            departures.iter().partition(|it| old.contains(it.node.as_str()));
        let mut first = Wave {
            closes: nodes(others.iter().copied()),
            drains: nodes(others.iter().copied()),
            removes: nodes(others.iter().copied().filter(|it| it.is_removal)),
            ..Wave::default()
        };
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
            losses: losses.or(pool.spec.drain.losses),
            surges_single_replicas: pool.spec.drain.surge_single_replicas,
            waves: std::iter::once(first).chain(rolling).collect(),
            departures,
            newcomers,
            relabels,
        }
    }

    pub(super) fn report(
        &self,
        blocks: bool,
        kind: FindingKind,
        object: String,
        text: String,
    ) -> Report {
        let finding = match blocks {
            true => Finding::blocker(kind, object, text),
            false => Finding::warning(kind, object, text),
        };
        Report { pool: Some(self.pool.clone()), machine: None, finding }
    }
}

fn nodes<'a>(departures: impl Iterator<Item = &'a Departure>) -> Vec<String> {
    departures.map(|departure| departure.node.clone()).collect()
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
    let is_working = |it: &&Departure| !it.is_down && !after.nodes[&it.node].unschedulable;
    let (working, idle): (Vec<&Departure>, Vec<&Departure>) =
        old.iter().copied().partition(is_working);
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
        });
    }
    waves.push(Wave { opens: new.collect(), is_roll: true, ..Wave::default() });
    waves
}
