//! The planner and the check against a simulated world, with crashes, provider faults and people
//! who meddle. A failure prints its seed and its history.
//!
//! `POOLKEEPER_HISTORIES` sets how many random histories run, and `POOLKEEPER_SEED` picks one.

mod cloud;
mod decisions;
mod differences;
mod engine;
mod hosts;
mod in_place;
mod people;
mod quorum;
mod rolls;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use poolkeeper_model::Action;
use world::{Chaos, World};

const ROUGH: Chaos = Chaos {
    faults: 0.2,
    crashes: 0.03,
    meddling: 0.04,
    crash_at: None,
    never_in_place: false,
    pools_differ: false,
};
const MOST_FAILURES: usize = 100;

fn seeds(usual: u64, cost: u64) -> Range<u64> {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    match setting("POOLKEEPER_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..setting("POOLKEEPER_HISTORIES").map_or(usual, |count| count / cost),
    }
}

/// On every core. A long campaign goes on past a failure, and names all the seeds that failed.
fn for_each(seeds: Range<u64>, play: impl Fn(u64) + Sync) {
    let (seeds, failed) = (Mutex::new(seeds), Mutex::new(BTreeSet::new()));
    let next =
        || seeds.lock().unwrap().next().filter(|_| failed.lock().unwrap().len() < MOST_FAILURES);
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    if catch_unwind(AssertUnwindSafe(|| play(seed))).is_err() {
                        failed.lock().unwrap().insert(seed);
                    }
                }
            });
        }
    });
    assert_eq!(failed.into_inner().unwrap(), BTreeSet::new(), "these seeds have failed");
}

fn history(seed: u64, chaos: Chaos, commands: usize) -> World {
    let mut world = World::new(seed, chaos);
    for _ in 0..commands {
        let scope = world.write_some_intent();
        world.run(&scope);
    }
    world.settle();
    world
}

#[test]
fn an_undisturbed_run_takes_exactly_the_steps_that_its_plan_showed() {
    for_each(seeds(150, 10), |seed| {
        let mut world = World::new(seed, Chaos { pools_differ: seed % 2 == 1, ..Chaos::default() });
        for _ in 0..6 {
            let scope = world.write_some_intent();
            let ran = world.run(&scope);
            // A roll does not begin in a pool that is short of working nodes.
            if ran.findings.iter().any(|finding| finding.is_blocker() && !finding.is_gate()) {
                continue;
            }
            let key = |step: &poolkeeper_model::Step| (step.machine.clone(), step.action);
            let mut shown: BTreeSet<_> = ran.shown.iter().map(key).collect();
            let taken: BTreeSet<_> = ran.taken.iter().map(key).collect();
            // A node that takes no pods may go before it has been given the outgoing taint.
            shown.retain(|step| {
                step.1 != Action::Label
                    || taken.contains(step)
                    || !taken.contains(&(step.0.clone(), Action::Forget))
            });
            assert_eq!(taken, shown);
        }
    });
}

#[test]
fn apply_finishes_the_job_after_a_crash_at_every_step() {
    for_each(seeds(12, 200), |seed| {
        let chaos = Chaos {
            faults: if seed % 2 == 0 { 0.0 } else { 0.15 },
            pools_differ: seed % 4 > 1,
            ..Chaos::default()
        };
        let moments = history(seed, chaos, 3).moments_in_chaos;
        for moment in 0..moments {
            assert_eq!(history(seed, Chaos { crash_at: Some(moment), ..chaos }, 3).crashes, 1);
        }
    });
}

#[test]
fn the_histories_that_once_failed_hold() {
    for seed in [3350, 3504, 10201, 14299, 14656, 54602, 78275] {
        history(seed, Chaos { never_in_place: true, ..ROUGH }, 6);
    }
    for seed in [4279, 14277, 49278, 52250] {
        history(seed, ROUGH, 6);
    }
    for seed in [1353, 5421, 14087, 14795, 41291] {
        history(seed, Chaos { pools_differ: true, ..ROUGH }, 6);
    }
}

#[test]
fn the_promises_hold_through_crashes_faults_and_meddling() {
    let seeds = seeds(1000, 1);
    let seen = Mutex::new(BTreeSet::new());
    for_each(seeds.clone(), |seed| {
        let taken =
            history(seed, Chaos { pools_differ: seed % 2 == 1, ..ROUGH }, 6).actions_taken.clone();
        seen.lock().unwrap().extend(taken);
    });
    let seen = seen.into_inner().unwrap();
    // A simulation that never reaches the rare paths would pass for nothing.
    let rare = [
        Action::Recover,
        Action::Discard,
        Action::Keep,
        Action::Release,
        Action::Uncordon,
        Action::Restore,
        Action::Soak,
        Action::Reject,
        Action::Repair,
        Action::Upgrade,
        Action::Maintain,
        Action::Revert,
        Action::Move,
    ];
    assert!(seeds.count() < 1000 || rare.iter().all(|action| seen.contains(action)), "{seen:?}");
}
