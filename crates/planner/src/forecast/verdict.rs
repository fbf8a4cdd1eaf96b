//! Rehearses the drains as often as is cheap, and weighs the outcomes.

use std::collections::{BTreeMap, BTreeSet};

use poolkeeper_model::Snapshot;
use poolkeeper_model::workloads::Workloads;

use super::board::Board;
use super::layout::Layout;
use super::rehearsal::Rehearsal;
use super::trouble::{Case, Certainty, Subject};
use super::world::{Outlook, World, ready_by_budget};
use super::{Course, overcommit};
use crate::Report;

/// Enough for every pairing of an order, a pace and a scheduler's whim, twice.
const MOST_REHEARSALS: usize = 140;
const FEWEST_REHEARSALS: usize = 2;
/// How many pods may be moved over all rehearsals.
const EFFORT: usize = 20_000;
/// Copying this many pods for a rehearsal takes as long as moving one.
const COPIES_PER_MOVE: usize = 50;

pub(super) fn forecast_for(
    snapshot: &Snapshot,
    workloads: &Workloads,
    courses: &[&Course],
) -> Vec<Report> {
    let world = World::new(snapshot, workloads, courses, Outlook::Hopeful);
    let mut verdict = Verdict { told: BTreeSet::new(), reports: overcommit::forecast_for(&world) };
    let outcomes = rehearse(&world);
    // Each pool is judged by its own best outcome, so that their bad luck does not add up.
    let weight = |cases: &&Vec<Case>, pool: &str| {
        let own = cases.iter().filter(|case| case.course.pool == pool);
        (own.clone().filter(|case| case.blocks()).count(), own.count())
    };
    let blockers = |cases: &&Vec<Case>| cases.iter().filter(|case| case.blocks()).count();
    let can_pass = |pool: &str| outcomes.iter().any(|cases| weight(&cases, pool).0 == 0);
    // Where each can do without trouble only at another's cost, one of them has to wait.
    if courses.iter().all(|course| can_pass(&course.pool)) {
        let best = outcomes.iter().min_by_key(blockers).into_iter().flatten();
        verdict.tell(best.filter(|case| case.blocks()), Certainty::Sure);
    }
    for pool in courses.iter().map(|course| course.pool.as_str()) {
        let best = outcomes.iter().min_by_key(|cases| weight(cases, pool));
        let own = best.into_iter().flatten().filter(|case| case.course.pool == pool);
        verdict.tell(own, Certainty::Sure);
    }
    for cases in &outcomes {
        verdict.tell(cases.iter(), Certainty::ByChance);
    }
    for outlook in gloomy_outlooks(workloads, courses) {
        for cases in rehearse(&World::new(snapshot, workloads, courses, outlook)) {
            verdict.tell(cases.iter(), Certainty::Unknown);
        }
    }
    verdict.reports
}

/// Those in which anything differs from the hopeful one.
fn gloomy_outlooks(workloads: &Workloads, courses: &[&Course]) -> Vec<Outlook> {
    let is_short = ready_by_budget(workloads).any(|(budget, ready)| ready < budget.expected);
    let grows = courses.iter().any(|course| !course.newcomers.is_empty());
    let mut pairs = courses.iter().flat_map(|course| course.newcomers.windows(2));
    let varies = pairs.any(|pair| pair[0].guessed_labels != pair[1].guessed_labels);
    let lean = (is_short || grows).then_some(Outlook::Lean);
    lean.into_iter().chain(varies.then_some(Outlook::Uniform)).collect()
}

fn rehearse<'a>(world: &World<'a>) -> Vec<Vec<Case<'a>>> {
    let layout = Layout::new(world);
    let board = Board::new(&layout);
    let is_drained = |host: usize| world.hosts[host].departure.is_some();
    let moves = world.pods.iter().filter(|(_, host)| host.is_none_or(is_drained));
    let cost = 1 + moves.count() + (world.pods.len() + world.hosts.len()) / COPIES_PER_MOVE;
    let times = (EFFORT / cost).clamp(FEWEST_REHEARSALS, MOST_REHEARSALS);
    let play = |number| Rehearsal::play(&layout, board.clone(), number).into_iter();
    (0..times)
        .map(|number| play(number).filter_map(|trouble| Case::new(trouble, world)).collect())
        .collect()
}

struct Verdict<'a> {
    /// By pool.
    told: BTreeSet<(&'a str, Subject<'a>)>,
    reports: Vec<Report>,
}

impl<'a> Verdict<'a> {
    /// Reports those of one outcome's cases whose subject is new.
    fn tell<'c>(&mut self, cases: impl Iterator<Item = &'c Case<'a>>, certainty: Certainty)
    where
        'a: 'c,
    {
        let mut points: BTreeMap<(&str, Subject), Vec<&Case>> = BTreeMap::new();
        for case in cases {
            points.entry((&case.course.pool, case.subject())).or_default().push(case);
        }
        for (point, mut cases) in points {
            let is_budget = matches!(point.1, Subject::Budget(_));
            if !self.told.insert(point) {
                continue;
            }
            cases.sort_by_key(|case| (!case.blocks(), &case.pod.name));
            let pods: Vec<String> = cases.iter().map(|case| case.pod.full_name()).collect();
            cases.truncate(if is_budget { 1 } else { cases.len() });
            let report = |case: &Case| case.report(certainty, &pods);
            self.reports.extend(cases.into_iter().map(report));
        }
    }
}
