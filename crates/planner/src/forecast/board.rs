//! Where the pods are at one moment of a rehearsal, and the scheduler's filters over that.

use std::collections::BTreeMap;

use itertools::{Itertools, izip};
use poolkeeper_model::names;
use poolkeeper_model::workloads::Spread;

use super::layout::{CPU, Class, Layout, MEMORY, PODS};
use super::world::Presence;

#[derive(Clone)]
pub(super) struct Board<'a> {
    layout: &'a Layout<'a>,
    pub presence: Vec<Presence>,
    pub residents: Vec<Vec<usize>>,
    /// By host and resource.
    whole: Vec<Vec<i64>>,
    free: Vec<Vec<i64>>,
    /// By topology, how many hosts each domain has.
    hosts: Vec<Tally>,
    tallies: Vec<Tally>,
}

/// A count for each domain, which knows its least without a search.
#[derive(Clone, Default)]
struct Tally {
    /// Without the zeros.
    counts: BTreeMap<u32, u32>,
    /// How many domains have each count.
    levels: BTreeMap<u32, u32>,
}

/// Why a host cannot take a pod.
#[derive(Clone, Copy)]
pub(super) enum Misfit {
    Short(usize),
    Port,
    Affinity,
    AntiAffinity,
    Spread,
}

/// Returns the count as it was.
fn step(counts: &mut BTreeMap<u32, u32>, key: u32, by: i32) -> u32 {
    let count = counts.entry(key).or_default();
    let old = std::mem::replace(count, count.saturating_add_signed(by));
    if *count == 0 {
        counts.remove(&key);
    }
    old
}

impl Tally {
    fn add(&mut self, domain: u32, by: i32) {
        let old = step(&mut self.counts, domain, by);
        for (level, by) in [(old, -1), (old.saturating_add_signed(by), 1)] {
            if level > 0 {
                step(&mut self.levels, level, by);
            }
        }
    }

    fn of(&self, domain: u32) -> u32 {
        self.counts.get(&domain).copied().unwrap_or(0)
    }

    fn least_of(&self, domains: usize) -> u32 {
        self.levels.keys().next().copied().filter(|_| self.counts.len() >= domains).unwrap_or(0)
    }
}

impl<'a> Board<'a> {
    pub fn new(layout: &'a Layout<'a>) -> Self {
        let world = layout.world;
        let whole = world.hosts.iter().map(|host| layout.amounts(&host.allocatable));
        let whole: Vec<Vec<i64>> = whole.collect();
        let mut board = Self {
            layout,
            presence: world.hosts.iter().map(|host| host.presence).collect(),
            residents: vec![Vec::new(); world.hosts.len()],
            free: whole.clone(),
            whole,
            hosts: vec![Tally::default(); layout.topologies.len()],
            tallies: vec![Tally::default(); layout.tallies.len()],
        };
        (0..world.hosts.len()).for_each(|host| board.count_host(host, 1));
        for (pod, (_, host)) in world.pods.iter().enumerate() {
            host.iter().for_each(|&host| board.put(pod, host));
        }
        board
    }

    pub fn put(&mut self, pod: usize, host: usize) {
        self.residents[host].push(pod);
        self.charge(pod, host, 1);
    }

    pub fn lift(&mut self, pod: usize, host: usize) {
        self.residents[host].retain(|&other| other != pod);
        self.charge(pod, host, -1);
    }

    pub fn set(&mut self, host: usize, presence: Presence) {
        self.count_host(host, -1);
        self.presence[host] = presence;
        self.count_host(host, 1);
    }

    /// Gives a host the room that its new kubelet settings leave, if it gets any.
    pub fn reconfigure(&mut self, host: usize) {
        let Some(room) = &self.layout.world.hosts[host].reconfigured else { return };
        let old = std::mem::replace(&mut self.whole[host], self.layout.amounts(room));
        for (free, old, new) in izip!(&mut self.free[host], old, &self.whole[host]) {
            *free = free.saturating_add(new - old);
        }
    }

    fn charge(&mut self, pod: usize, host: usize, by: i32) {
        for &(resource, amount) in &self.layout.class(pod).requests {
            let free = &mut self.free[host][resource];
            *free = free.saturating_sub(amount * i64::from(by));
        }
        self.count_pod(pod, host, by);
    }

    fn count_pod(&mut self, pod: usize, host: usize, by: i32) {
        let layout = self.layout;
        for &tally in &layout.class(pod).counted_in {
            if let Some(domain) = self.domain(layout.tallies[tally], host) {
                self.tallies[tally].add(domain, by);
            }
        }
    }

    fn count_host(&mut self, host: usize, by: i32) {
        for topology in 0..self.hosts.len() {
            if let Some(domain) = self.domain(topology, host) {
                self.hosts[topology].add(domain, by);
            }
        }
        for pod in self.residents[host].clone() {
            self.count_pod(pod, host, by);
        }
    }

    fn domain(&self, topology: usize, host: usize) -> Option<u32> {
        let topology = &self.layout.topologies[topology];
        match self.presence[host] {
            Presence::Absent => None,
            Presence::Closed if topology.skips_closed => None,
            _ => topology.domain_of[host],
        }
    }

    /// `None` where the host is in none of the tally's domains.
    fn count(&self, tally: usize, host: usize) -> Option<u32> {
        Some(self.tallies[tally].of(self.domain(self.layout.tallies[tally], host)?))
    }

    /// For one of the class's candidates.
    pub fn misfit(&self, class: &Class, host: usize) -> Option<Misfit> {
        let short =
            class.requests.iter().find(|(resource, amount)| self.free[host][*resource] < *amount);
        if let Some((resource, _)) = short {
            Some(Misfit::Short(*resource))
        } else if self.has_port_taken(class, host) {
            Some(Misfit::Port)
        } else if class.apart_from.iter().any(|&tally| self.count(tally, host) > Some(0)) {
            Some(Misfit::AntiAffinity)
        } else if !self.has_company(class, host) {
            Some(Misfit::Affinity)
        } else {
            let is_even = |&(tally, spread): &_| self.stays_even(class, tally, spread, host);
            (!class.spread.iter().all(is_even)).then_some(Misfit::Spread)
        }
    }

    fn has_port_taken(&self, class: &Class, host: usize) -> bool {
        class.needs.ports.iter().any(|port| {
            let mut taken =
                self.residents[host].iter().flat_map(|&pod| &self.layout.class(pod).needs.ports);
            taken.any(|other| other.collides_with(port))
        })
    }

    /// The first of a group that keeps together may go anywhere that has the labels.
    fn has_company(&self, class: &Class, host: usize) -> bool {
        let is_first = || {
            class.near.iter().all(|tally| {
                self.tallies[*tally].counts.is_empty() && class.counted_in.contains(tally)
            })
        };
        let mut counts = class.near.iter().map(|&tally| self.count(tally, host));
        counts.all(|count| count.is_some_and(|count| count > 0 || is_first()))
    }

    fn stays_even(&self, class: &Class, tally: usize, spread: &Spread, host: usize) -> bool {
        let domains = self.hosts[self.layout.tallies[tally]].counts.len();
        let least = self.tallies[tally].least_of(domains.max(spread.min_domains as usize));
        let own = u32::from(class.counted_in.contains(&tally));
        self.count(tally, host).is_some_and(|count| count + own <= least + spread.max_skew)
    }

    /// From 0 to 100, with the pod on it. The default scheduler prefers more.
    pub fn emptiness(&self, class: &Class, host: usize) -> i64 {
        let left = |resource: usize| {
            let asked = class.request(resource).unwrap_or(0);
            let free = self.free[host][resource].saturating_sub(asked).max(0);
            free.saturating_mul(50) / self.whole[host][resource].max(1)
        };
        left(CPU) + left(MEMORY)
    }

    /// The percentage that is asked for of the host's scarcest resource.
    pub fn fullness(&self, host: usize) -> i64 {
        let amounts = self.whole[host].iter().zip(&self.free[host]).enumerate();
        let shares = amounts.filter(|(resource, (whole, _))| *resource != PODS && **whole > 0);
        let share = |(_, (whole, free)): (usize, (&i64, &i64))| {
            whole.saturating_sub(*free).saturating_mul(100) / whole
        };
        shares.map(share).max().unwrap_or(0)
    }

    /// The first open host that takes the pod.
    pub fn first_fit(&self, pod: usize) -> Option<usize> {
        let class = self.layout.class(pod);
        let mut hosts = self.layout.candidates(class).iter().map(|candidate| candidate.host);
        hosts.find(|&host| {
            self.presence[host] == Presence::Open && self.misfit(class, host).is_none()
        })
    }

    /// What keeps a pod off each of the open hosts, the most telling cause first.
    pub fn explain(&self, class: &Class) -> String {
        let placement = &class.needs.placement;
        let mut causes: BTreeMap<(u8, String), usize> = BTreeMap::new();
        for (at, host) in self.layout.world.hosts.iter().enumerate() {
            let cause = if self.presence[at] != Presence::Open {
                continue;
            } else if !placement.selects(host.name, &host.labels) {
                (3, "its node selector or affinity rules out".into())
            } else if let Some(taint) = placement.barred_by(&host.taints) {
                (2, format!("the taint {taint} keeps it off"))
            } else if !placement.reaches_volumes(host.name, &host.labels) {
                (1, "its volume cannot be reached from".into())
            } else {
                let words = match self.misfit(class, at) {
                    Some(Misfit::Short(resource)) => match self.layout.resources[resource] {
                        "pods" => "the limit on pods is reached on".into(),
                        name => format!("too little {name} is free on"),
                    },
                    Some(Misfit::Port) => "its host port is taken on".into(),
                    Some(Misfit::AntiAffinity) => "pod anti-affinity rules out".into(),
                    Some(Misfit::Affinity) => "its pod affinity rules out".into(),
                    Some(Misfit::Spread) => "its topology spread rules out".into(),
                    None => continue,
                };
                (0, words)
            };
            *causes.entry(cause).or_default() += 1;
        }
        if causes.is_empty() {
            return "no other node takes pods".into();
        }
        let in_words = |((_, words), nodes)| format!("{words} {}", names::count(nodes, "node"));
        names::some_of(&causes.into_iter().map(in_words).collect_vec(), 4)
    }
}
