//! Picks a host for a pod, as the real scheduler might.

use rand::RngExt;
use rand::rngs::StdRng;

use super::board::Board;
use super::layout::{Candidate, Layout};
use super::world::Presence;

/// Like the real one, it does not compare all nodes of a large cluster.
const MOST_COMPARED: usize = 16;
const ENOUGH_TRIED: usize = 64;
/// What a PreferNoSchedule taint costs, on the real scheduler's scale.
const SHUNNED: i64 = 300;

pub(super) struct Scheduler<'a> {
    layout: &'a Layout<'a>,
    pub board: Board<'a>,
    pub random: StdRng,
    /// How far preferences that are not modelled may move a host's score.
    whim: i64,
    /// By placement, where the last search ended.
    cursors: Vec<usize>,
    /// Counts the changes that may make room, and all changes.
    clocks: [u64; 2],
    /// By class, when it last fitted nowhere.
    failed_at: Vec<Option<u64>>,
    lowest_priority: i32,
}

impl<'a> Scheduler<'a> {
    pub fn new(layout: &'a Layout<'a>, board: Board<'a>, random: StdRng, whim: i64) -> Self {
        let movable = layout.world.pods.iter().filter(|(pod, _)| !pod.stays());
        Self {
            layout,
            board,
            random,
            whim,
            cursors: vec![0; layout.classes.len()],
            clocks: [0; 2],
            failed_at: vec![None; layout.classes.len()],
            lowest_priority: movable.map(|(pod, _)| pod.needs.priority).min().unwrap_or(0),
        }
    }

    pub fn put(&mut self, pod: usize, host: usize) {
        self.board.put(pod, host);
        self.tick(false);
    }

    pub fn lift(&mut self, pod: usize, host: usize) {
        self.board.lift(pod, host);
        self.tick(self.board.presence[host] == Presence::Open);
    }

    pub fn set(&mut self, host: usize, presence: Presence) {
        self.board.set(host, presence);
        self.tick(presence == Presence::Open);
    }

    fn tick(&mut self, makes_room: bool) {
        self.clocks[0] += u64::from(makes_room);
        self.clocks[1] += 1;
    }

    /// A host for the pod, and the pods of lower priority that must make way there.
    pub fn choose(&mut self, pod: usize) -> Option<(usize, Vec<usize>)> {
        let (number, class) = (self.layout.class_of[pod], self.layout.class(pod));
        let minds_others = class.apart_from.len() + class.near.len() + class.spread.len() > 0;
        let now = Some(self.clocks[usize::from(minds_others)]);
        if self.failed_at[number] == now {
            return None;
        }
        let found = self.best(pod).map(|host| (host, Vec::new())).or_else(|| self.preempt(pod));
        if found.is_none() {
            self.failed_at[number] = now;
        }
        found
    }

    fn best(&mut self, pod: usize) -> Option<usize> {
        let class = self.layout.class(pod);
        let candidates = self.layout.candidates(class);
        let cursor = &mut self.cursors[class.placement];
        let (mut best, mut compared, mut tried) = (None, 0, 0);
        for _ in 0..candidates.len() {
            *cursor = (*cursor + 1) % candidates.len();
            let Candidate { host, is_shunned } = candidates[*cursor];
            if self.board.presence[host] != Presence::Open {
                continue;
            }
            tried += 1;
            if self.board.misfit(class, host).is_none() {
                let score = self.board.emptiness(class, host) - SHUNNED * i64::from(is_shunned);
                best = best.max(Some((score + self.random.random_range(0..=self.whim), host)));
                compared += 1;
            }
            if compared >= MOST_COMPARED || (compared > 0 && tried >= ENOUGH_TRIED) {
                break;
            }
        }
        best.map(|(_, host)| host)
    }

    fn preempt(&mut self, pod: usize) -> Option<(usize, Vec<usize>)> {
        let (layout, board) = (self.layout, &mut self.board);
        let class = layout.class(pod);
        if class.needs.never_preempts || class.needs.priority <= self.lowest_priority {
            return None;
        }
        let priority = |pod: &usize| layout.class(*pod).needs.priority;
        layout.candidates(class).iter().find_map(|&Candidate { host, .. }| {
            let mut lower = board.residents[host].clone();
            lower.retain(|victim| {
                priority(victim) < class.needs.priority && !layout.world.pods[*victim].0.stays()
            });
            lower.sort_by_key(|victim| std::cmp::Reverse(priority(victim)));
            let mut victims = Vec::new();
            let mut fits = false;
            while !fits
                && board.presence[host] == Presence::Open
                && let Some(victim) = lower.pop()
            {
                board.lift(victim, host);
                victims.push(victim);
                fits = board.misfit(class, host).is_none();
            }
            victims.iter().for_each(|&victim| board.put(victim, host));
            fits.then_some((host, victims))
        })
    }
}
