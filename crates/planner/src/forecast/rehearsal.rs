//! Plays a plan's drains through once: evictions as the API server allows them, and replacements
//! where the scheduler might put them.

use std::collections::{HashMap, HashSet};

use poolkeeper_model::workloads::{Health, Pod, Tie};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use super::board::Board;
use super::course::Wave;
use super::layout::{CPU, Layout, MEMORY};
use super::scheduler::Scheduler;
use super::trouble::{Cause, Matter, Trouble};
use super::world::{Outlook, Presence, World, cordon};

/// With so many pods left over, later waves would only cost time.
const MOST_WAITING: usize = 5000;
/// From a scheduler that goes by free room alone to one that goes by chance.
const WHIMS: [i64; 5] = [2, 2, 20, 60, 290];

/// A pod on its way, and the host that it is drained from.
type Move = (usize, usize);

pub(super) struct Rehearsal<'a> {
    layout: &'a Layout<'a>,
    world: &'a World<'a>,
    number: usize,
    scheduler: Scheduler<'a>,
    /// By pod, whether its budgets count it.
    is_healthy: Vec<bool>,
    /// By budget.
    healthy: Vec<u32>,
    /// Replacements that this wave has not found a place for.
    waiting: Vec<Move>,
    /// The pods that were waiting before this wave.
    overdue: Vec<usize>,
    /// For each workload that a drain has reached, how many of its pods were pending then and have
    /// since found a place. As many others may go without one, and it is no worse off.
    credit: HashMap<(&'a str, &'a Option<String>), usize>,
    /// The evicted pods that have used such a credit, and give it back once they have a place.
    debtors: HashSet<usize>,
    troubles: Vec<Trouble>,
}

impl<'a> Rehearsal<'a> {
    /// The number picks the order of the pods and the scheduler's choices.
    pub fn play(layout: &'a Layout<'a>, board: Board<'a>, number: usize) -> Vec<Trouble> {
        let (world, random) = (layout.world, StdRng::seed_from_u64(number as u64));
        let is_unplaced = |pod: &usize| matches!(world.pods[*pod], (pod, None) if !pod.stays() && pod.doubt.is_none());
        let mut rehearsal = Self {
            layout,
            world,
            number,
            scheduler: Scheduler::new(layout, board, random, WHIMS[number % WHIMS.len()]),
            is_healthy: vec![false; world.pods.len()],
            healthy: vec![0; world.workloads.budgets.len()],
            waiting: Vec::new(),
            overdue: (0..world.pods.len()).filter(is_unplaced).collect(),
            credit: HashMap::new(),
            debtors: HashSet::new(),
            troubles: Vec::new(),
        };
        rehearsal.take_stock();
        for (at, wave) in world.waves.iter().enumerate() {
            rehearsal.open_credit(&world.waves[at..]);
            rehearsal.wave(wave);
            if rehearsal.troubles.len() > MOST_WAITING {
                break;
            }
        }
        rehearsal.troubles
    }

    fn pod(&self, pod: usize) -> &'a Pod {
        self.world.pods[pod].0
    }

    fn is_hopeful(&self) -> bool {
        self.world.outlook == Outlook::Hopeful
    }

    /// Whether pods are placed and start sooner than the drains go on.
    fn is_prompt(&self) -> bool {
        self.number.is_multiple_of(2)
    }

    fn take_stock(&mut self) {
        let workloads = self.world.workloads;
        if self.is_hopeful() {
            // Replicas that have no pod yet are about to get one.
            self.healthy = workloads.budgets.iter().map(|budget| budget.expected).collect();
            for &budget in workloads.pods.iter().flat_map(|pod| &pod.budgets) {
                self.healthy[budget] = self.healthy[budget].saturating_sub(1);
            }
        }
        for (at, &(pod, host)) in self.world.pods.iter().enumerate() {
            let exists =
                host.is_some_and(|host| self.world.hosts[host].presence != Presence::Absent);
            self.set_health(at, exists && pod.health != Health::Homeless && self.will_be_ready(at));
        }
        self.retry();
        // A workload that fails wherever it runs gains nothing that a roll would expect it to keep.
        for (pod, _) in self.world.pods.iter().filter(|(pod, _)| pod.health == Health::Failing) {
            self.credit.insert((&pod.namespace, &pod.owner), 0);
        }
        if !self.credit.is_empty() {
            for (pod, _) in self.world.pods.iter().filter(|(pod, _)| pod.health == Health::Ready) {
                self.credit.remove(&(pod.namespace.as_str(), &pod.owner));
            }
        }
    }

    fn will_be_ready(&self, pod: usize) -> bool {
        match self.pod(pod).health {
            Health::Ready => true,
            Health::Homeless => self.pod(pod).node.is_some() || self.is_hopeful(),
            Health::Starting => self.is_hopeful(),
            Health::Failing => false,
        }
    }

    fn set_health(&mut self, pod: usize, is_healthy: bool) {
        let by = i32::from(is_healthy) - i32::from(self.is_healthy[pod]);
        self.is_healthy[pod] = is_healthy;
        for &budget in &self.pod(pod).budgets {
            self.healthy[budget] = self.healthy[budget].saturating_add_signed(by);
        }
    }

    /// For the workloads of the next drain. A cordon can itself make a place, under a topology
    /// spread. A roll expects a workload to keep all that is Ready as its drain begins, and whether a
    /// pending pod that has just got a place is among that is a matter of timing.
    fn open_credit(&mut self, coming: &[Wave<usize>]) {
        let is_strict = coming[0].is_roll && self.is_prompt();
        let waves =
            coming.iter().take_while(|wave| !is_strict && wave.is_roll == coming[0].is_roll);
        let hosts = waves.map(|wave| &wave.drains).find(|hosts| !hosts.is_empty());
        for &host in hosts.into_iter().flatten() {
            for &pod in &self.scheduler.board.residents[host] {
                let Pod { namespace, owner, .. } = self.pod(pod);
                self.credit.entry((namespace, owner)).or_default();
            }
        }
    }

    fn wave(&mut self, wave: &Wave<usize>) {
        wave.closes.iter().for_each(|&host| self.scheduler.set(host, Presence::Closed));
        wave.opens.iter().for_each(|&host| self.scheduler.set(host, Presence::Open));
        self.retry();

        let mut queue = self.line_up(&wave.drains);
        // Evictions may all be over before the first replacement is placed.
        let mut is_prompt = self.is_prompt();
        loop {
            let before = queue.len();
            queue.retain(|&pod| !self.try_to_evict(pod, is_prompt));
            if !self.settle(wave) && queue.len() == before {
                break;
            }
            is_prompt = true;
        }
        // Going on as if the budgets gave way shows what clearing them would bring to light.
        self.note_refusals(&queue);
        for &held in &queue {
            self.evict(held, true);
        }
        if !queue.is_empty() {
            self.settle(wave);
        }
        self.note_stranded();
        wave.removes.iter().for_each(|&host| self.scheduler.set(host, Presence::Absent));
        for &host in &wave.reopens {
            self.scheduler.board.reconfigure(host);
            self.scheduler.set(host, Presence::Open);
        }
    }

    /// Small and unchoosy pods first is the order that wastes most room, and its reverse the least.
    fn line_up(&mut self, hosts: &[usize]) -> Vec<Move> {
        let residents = &self.scheduler.board.residents;
        let moves =
            hosts.iter().flat_map(|&host| residents[host].iter().map(move |&pod| (pod, host)));
        let is_evicted = |&(at, host): &Move| {
            let (pod, departure) = (self.pod(at), self.world.hosts[host].departure);
            // A per-node pod is of interest only for its budget.
            (!pod.stays() || (pod.tie == Tie::PerNode && !pod.budgets.is_empty()))
                && departure.is_none_or(|(_, departure)| departure.evicts(pod))
        };
        let mut queue: Vec<Move> = moves.filter(is_evicted).collect();
        queue.shuffle(&mut self.scheduler.random);
        let layout = self.layout;
        let difficulty = |&(pod, _): &Move| {
            let class = layout.class(pod);
            let choice = layout.candidates(class).len();
            (std::cmp::Reverse(choice), class.request(CPU), class.request(MEMORY))
        };
        if self.number % 7 < 2 {
            queue.sort_by_cached_key(difficulty);
        }
        if self.number.is_multiple_of(7) {
            queue.reverse();
        }
        queue
    }

    /// The budget that stands in the way just now. A pod under several is reported by itself.
    fn refusing_budget(&self, at: usize) -> Option<usize> {
        let pod = self.pod(at);
        let &[number] = pod.budgets.as_slice() else { return None };
        let (budget, healthy) = (&self.world.workloads.budgets[number], self.healthy[number]);
        let is_intact = healthy >= budget.needed && budget.needed > 0;
        let is_free =
            pod.is_unstarted || (!self.is_healthy[at] && (budget.frees_unhealthy || is_intact));
        let has_slack = budget.expected > 0 && healthy > budget.needed;
        (!is_free && !has_slack).then_some(number)
    }

    fn gets_second_replica(&self, (pod, host): Move) -> bool {
        let mut budgets =
            self.pod(pod).budgets.iter().map(|&index| &self.world.workloads.budgets[index]);
        self.pod(pod).second_replica == Some(Ok(()))
            && self.world.hosts[host].departure.is_some_and(|(course, _)| {
                course.surges_single_replicas
                    && !budgets.any(|budget| budget.stance(&course.accepted).breaks())
            })
    }

    fn try_to_evict(&mut self, it @ (pod, host): Move, is_prompt: bool) -> bool {
        let departure = self.world.hosts[host].departure;
        let by_taint = departure.is_some_and(|(_, departure)| !departure.taints.is_empty());
        if by_taint || self.refusing_budget(pod).is_none() {
            self.evict(it, is_prompt);
            return true;
        }
        let is_doubled = self.gets_second_replica(it) && self.place(it);
        if is_doubled {
            self.scheduler.lift(pod, host);
        }
        is_doubled
    }

    fn evict(&mut self, it @ (pod, host): Move, is_prompt: bool) {
        let Pod { namespace, owner, .. } = self.pod(pod);
        self.credit.entry((namespace, owner)).or_default();
        self.scheduler.lift(pod, host);
        self.set_health(pod, false);
        if self.pod(pod).tie == Tie::Replaced && !(is_prompt && self.place(it)) {
            self.waiting.push(it);
        }
    }

    fn place(&mut self, (pod, from): Move) -> bool {
        let victims = self.seat(pod);
        if victims.is_some_and(|count| count > 0) {
            self.troubles.push(Trouble { pod, host: from, matter: Matter::Preempts });
        }
        // One that cannot be judged gets the benefit of the doubt, and a warning of its own.
        let is_placed = victims.is_some() || self.pod(pod).doubt.is_some();
        self.set_health(pod, self.is_healthy[pod] || (is_placed && self.will_be_ready(pod)));
        is_placed
    }

    /// Returns how many pods it has preempted, if it has found a place.
    fn seat(&mut self, pod: usize) -> Option<usize> {
        let (host, victims) = self.scheduler.choose(pod)?;
        for &victim in &victims {
            self.scheduler.lift(victim, host);
            self.set_health(victim, false);
        }
        self.scheduler.put(pod, host);
        Some(victims.len())
    }

    /// Places what can be placed now, and says whether there was any.
    fn retry(&mut self) -> bool {
        let (mut waiting, mut overdue) =
            (std::mem::take(&mut self.waiting), std::mem::take(&mut self.overdue));
        let before = waiting.len() + overdue.len();
        waiting.retain(|&pod| !self.place(pod));
        overdue.retain(|&at| {
            let (pod, is_placed) = (self.pod(at), self.seat(at).is_some());
            if is_placed {
                self.set_health(at, self.will_be_ready(at));
                let credit = self.credit.entry((&pod.namespace, &pod.owner));
                let earns = pod.node.is_none() || self.debtors.remove(&at);
                credit.and_modify(|count| *count += usize::from(earns));
            }
            !is_placed
        });
        (self.waiting, self.overdue) = (waiting, overdue);
        self.waiting.len() + self.overdue.len() < before
    }

    /// Lets all happen that needs no eviction, and says whether anything did.
    fn settle(&mut self, wave: &Wave<usize>) -> bool {
        let mut has_changed = false;
        loop {
            while self.retry() {
                has_changed = true;
            }
            let board = &self.scheduler.board;
            let is_done = |host: &usize| {
                !wave.is_roll
                    && board.presence[*host] != Presence::Absent
                    && board.residents[*host].iter().all(|&pod| self.pod(pod).stays())
            };
            let done: Vec<usize> = wave.removes.iter().copied().filter(is_done).collect();
            if done.is_empty() {
                return has_changed;
            }
            done.into_iter().for_each(|host| self.scheduler.set(host, Presence::Absent));
            has_changed = true;
        }
    }

    fn note_refusals(&mut self, queue: &[Move]) {
        let mut causes: HashMap<usize, Cause> = HashMap::new();
        for &held @ (pod, host) in queue {
            let Some(budget) = self.refusing_budget(pod) else { continue };
            let cause = causes.entry(budget).or_insert_with(|| self.cause(budget, held)).clone();
            self.troubles.push(Trouble { pod, host, matter: Matter::Refused(budget, cause) });
        }
    }

    fn cause(&self, number: usize, held: Move) -> Cause {
        let budget = &self.world.workloads.budgets[number];
        let explain = |pod| self.scheduler.board.explain(self.layout.class(pod));
        let mut unplaced =
            self.waiting.iter().map(|waiting| waiting.0).chain(self.overdue.iter().copied());
        if self.gets_second_replica(held) {
            Cause::NoRoomForSecond(explain(held.0))
        } else if budget.expected == 0 {
            Cause::CannotCount
        } else if budget.needed >= budget.expected.max(self.healthy[number]) {
            Cause::NeedsAll
        } else if let Some(pod) = unplaced.find(|&pod| self.pod(pod).budgets.contains(&number)) {
            Cause::NoRoom(explain(pod))
        } else {
            Cause::Unhealthy(self.healthy[number])
        }
    }

    fn note_stranded(&mut self) {
        let mut reasons: HashMap<usize, String> = HashMap::new();
        for (at, host) in std::mem::take(&mut self.waiting) {
            let (pod, class) = (self.pod(at), self.layout.class(at));
            let is_kept = self.world.hosts[host].departure.is_some_and(|(_, departure)| {
                !departure.is_removal() && departure.taints.is_empty()
            });
            if is_kept && pod.needs.placement.tolerates(&cordon()) {
                continue;
            }
            self.overdue.push(at);
            match self.credit.get_mut(&(&pod.namespace, &pod.owner)) {
                Some(credit @ 1..) => {
                    *credit -= 1;
                    self.debtors.insert(at);
                }
                _ => {
                    let reason = reasons.entry(self.layout.class_of[at]);
                    let reason = reason.or_insert_with(|| self.scheduler.board.explain(class));
                    let matter = Matter::Stranded(reason.clone());
                    self.troubles.push(Trouble { pod: at, host, matter });
                }
            }
        }
    }
}
