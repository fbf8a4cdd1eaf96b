//! The fault campaign: seeded histories in the sandbox, under an observer that shares no code with
//! poolkeeper. docs/testing.md has its settings.

#[expect(dead_code, unused_imports, reason = "the command line's tests use the rest")]
#[path = "../support/mod.rs"]
mod support;

mod advice;
mod audit;
mod gates;
mod holdings;
mod lapses;
mod losses;
mod moves;
mod observer;
mod operator;
mod settle;
mod stage;
mod truth;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use moves::Move;
use stage::{CALLED_OFF, Stage};

/// Between them they have every kind of move.
const USUAL_HISTORIES: u64 = 4;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn the_promises_hold_through_every_history() {
    let first = setting("POOLKEEPER_SEED", 0);
    let only_one = std::env::var_os("POOLKEEPER_SEED").is_some();
    let count = setting("POOLKEEPER_HISTORIES", if only_one { 1 } else { USUAL_HISTORIES });
    let (next, tally) = (AtomicU64::new(first), Mutex::new(BTreeMap::<String, u64>::new()));
    let failed = Mutex::new(Vec::new());
    let stops_at_failure = setting("POOLKEEPER_STOP_AT_FAILURE", 0) == 1;
    let play_some = || {
        let mut kept: Option<Stage> = None;
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let is_over = || CALLED_OFF.load(Ordering::Relaxed);
        for seed in seeds.take_while(|seed| *seed < first + count && !is_over()) {
            let mut stage = kept.take().filter(Stage::is_fit).unwrap_or_else(Stage::set);
            let began = Instant::now();
            let outcome = catch_unwind(AssertUnwindSafe(|| stage.play(seed)));
            if let Some(folder) = std::env::var_os("POOLKEEPER_DIARIES") {
                std::fs::create_dir_all(&folder).unwrap();
                let file = std::path::Path::new(&folder).join(format!("{seed}.txt"));
                std::fs::write(file, stage.account()).unwrap();
            }
            if outcome.is_err() {
                if CALLED_OFF.fetch_or(stops_at_failure, Ordering::Relaxed) {
                    return;
                }
                eprintln!("{}\nPOOLKEEPER_SEED={seed} has failed", stage.account());
                failed.lock().unwrap().push(seed);
                continue;
            }
            eprintln!("seed {seed} passed in {:.0?}", began.elapsed());
            for (what, count) in stage.observer.take_tally() {
                *tally.lock().unwrap().entry(what).or_default() += count;
            }
            kept = Some(stage);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..setting("POOLKEEPER_SANDBOXES", 2).min(count) {
            scope.spawn(play_some);
        }
    });
    let (tally, failed) = (tally.into_inner().unwrap(), failed.into_inner().unwrap());
    tally.iter().for_each(|(what, count)| eprintln!("{count:>8} {what}"));
    assert!(failed.is_empty(), "of {count} histories, these have failed: {failed:?}");
    assert!(tally.contains_key("destroys judged"));
    let in_place = ["reboots judged", "changes of kubelet judged"];
    assert!(count < USUAL_HISTORIES || in_place.iter().all(|what| tally.contains_key(*what)));
}

#[test]
fn the_usual_histories_have_every_kind_of_move() {
    let kinds = |seeds| {
        let moves = (0..seeds).flat_map(moves::of_seed);
        moves.map(|made: Move| made.kind()).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(kinds(USUAL_HISTORIES), kinds(1000));
}
