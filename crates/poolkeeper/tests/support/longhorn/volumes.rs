//! Longhorn's volume and eviction controllers, and its replica scheduler.

use std::time::Instant;

use jiff::Timestamp;
use serde_json::Value;

use super::Pace;
use super::nodes::{Member, Members};

pub struct Volume {
    pub name: String,
    pub wanted: usize,
    pub replicas: Vec<Replica>,
    pub attached_to: Option<String>,
    pub robustness: &'static str,
    pub fewest_copies: usize,
    /// Longhorn attaches an idle volume by itself in order to move a replica.
    is_held_for_eviction: bool,
    degraded_since: Option<Instant>,
    replicas_made: usize,
}

pub struct Replica {
    pub name: String,
    pub node: String,
    pub machine: String,
    pub healthy_at: Option<Timestamp>,
    pub last_healthy_at: Option<Timestamp>,
    pub failed_at: Option<Timestamp>,
    pub is_evicting: bool,
    started: Instant,
    /// The truth, whatever the fields above say.
    has_latest_data: bool,
    is_spoilt: bool,
}

impl Replica {
    /// As far as Longhorn knows.
    pub fn is_good(&self) -> bool {
        self.healthy_at.is_some() && self.failed_at.is_none()
    }

    pub fn is_rebuilding(&self) -> bool {
        self.healthy_at.is_none() && self.failed_at.is_none()
    }

    fn host<'a>(&self, members: &'a Members) -> Option<&'a Member> {
        members.get(&self.node).filter(|member| member.machine == self.machine)
    }

    fn can_run(&self, members: &Members) -> bool {
        self.host(members).is_some_and(Member::serves)
    }

    fn fill(&mut self) {
        self.healthy_at = Some(Timestamp::now());
        self.last_healthy_at = self.healthy_at;
        self.has_latest_data = true;
    }

    fn fail(&mut self) {
        self.failed_at.get_or_insert_with(Timestamp::now);
    }
}

impl Volume {
    pub fn on(name: &str, nodes: &[&str], members: &Members) -> Self {
        let mut volume = Self {
            name: name.into(),
            wanted: nodes.len(),
            replicas: Vec::new(),
            attached_to: None,
            robustness: "unknown",
            fewest_copies: nodes.len(),
            is_held_for_eviction: false,
            degraded_since: None,
            replicas_made: 0,
        };
        nodes.iter().for_each(|&node| volume.add_replica(&members[node]));
        volume.replicas.iter_mut().for_each(Replica::fill);
        volume
    }

    fn add_replica(&mut self, member: &Member) {
        self.replicas_made += 1;
        self.replicas.push(Replica {
            name: format!("{}-r-{}", self.name, self.replicas_made),
            node: member.name.clone(),
            machine: member.machine.clone(),
            healthy_at: None,
            last_healthy_at: None,
            failed_at: None,
            is_evicting: false,
            started: Instant::now(),
            has_latest_data: false,
            is_spoilt: false,
        });
    }

    /// The replica is not used again, and stays: stale ones are cleared only after half an hour.
    pub fn spoil(&mut self, node: &str) {
        let replica = self.replicas.iter_mut().find(|r| r.node == node && r.is_good()).unwrap();
        replica.fail();
        (replica.has_latest_data, replica.is_spoilt) = (false, true);
    }

    pub fn copies(&self) -> Vec<String> {
        let copies = self.replicas.iter().filter(|replica| replica.has_latest_data);
        let mut nodes: Vec<_> = copies.map(|replica| replica.node.clone()).collect();
        nodes.sort();
        nodes
    }

    /// Data goes with its machine. Nothing brings back a last copy, so no loss falls between looks.
    pub fn witness(&mut self, machines: &[Value]) {
        for replica in &mut self.replicas {
            replica.has_latest_data &= machines.iter().any(|entry| entry["id"] == replica.machine);
        }
        self.fewest_copies = self.fewest_copies.min(self.copies().len());
    }

    fn good(&self) -> usize {
        self.replicas.iter().filter(|replica| replica.is_good()).count()
    }

    /// `user` is the node of a pod that uses it.
    pub fn reconcile(&mut self, user: Option<&str>, members: &Members, pace: Pace) {
        for replica in &mut self.replicas {
            replica.is_evicting = members.get(&replica.node).is_some_and(Member::is_evicting);
        }
        self.salvage(members);
        self.attach(user, members);
        let engine = self.attached_to.as_ref().and_then(|node| members.get(node));
        if !engine.is_some_and(Member::serves) {
            // Without an engine nothing notices that a replica's node has gone.
            self.replicas.iter_mut().filter(|r| r.is_rebuilding()).for_each(Replica::fail);
            self.robustness = if self.good() == 0 { "faulted" } else { "unknown" };
            self.degraded_since = None;
            return;
        }
        self.replicas.iter_mut().filter(|r| !r.can_run(members)).for_each(Replica::fail);
        if self.good() == 0 {
            self.replicas.iter_mut().for_each(Replica::fail);
            (self.robustness, self.attached_to) = ("faulted", None);
            return;
        }
        for replica in &mut self.replicas {
            // Writes go on without those that have failed.
            replica.has_latest_data &= replica.is_good();
            if replica.is_rebuilding() && replica.started.elapsed() >= pace.rebuild {
                replica.fill();
            }
        }
        self.drop_extra_replica();
        if self.good() >= self.wanted {
            (self.robustness, self.degraded_since) = ("healthy", None);
        } else {
            self.robustness = "degraded";
            self.degraded_since.get_or_insert_with(Instant::now);
        }
        self.replenish(members, pace);
    }

    /// When all have failed, the last to do so are taken up again as their nodes return.
    fn salvage(&mut self, members: &Members) {
        if self.good() == 0 {
            let usable =
                |replica: &&mut Replica| replica.has_latest_data && replica.can_run(members);
            self.replicas.iter_mut().filter(usable).for_each(|replica| replica.failed_at = None);
        }
    }

    fn attach(&mut self, user: Option<&str>, members: &Members) {
        self.is_held_for_eviction = self.replicas.iter().any(|replica| replica.is_evicting)
            && (self.is_held_for_eviction || self.free_node(members).is_some());
        let running = self.replicas.iter().find(|r| r.is_good() && r.can_run(members));
        let own = running.map(|replica| &*replica.node).filter(|_| self.is_held_for_eviction);
        self.attached_to = user.or(own).filter(|_| self.good() > 0).map(Into::into);
    }

    /// An evicted replica goes only once there is one too many. Any other extra one is kept.
    fn drop_extra_replica(&mut self) {
        let evicted = self.replicas.iter().position(|replica| replica.is_evicting);
        if let Some(index) = evicted.filter(|_| self.good() > self.wanted) {
            self.replicas.remove(index);
        }
    }

    /// One replica at a time.
    fn replenish(&mut self, members: &Members, pace: Pace) {
        let staying = self.replicas.iter().filter(|r| r.failed_at.is_none() && !r.is_evicting);
        if staying.count() >= self.wanted || self.replicas.iter().any(Replica::is_rebuilding) {
            return;
        }
        let mut may_return = false;
        for replica in &mut self.replicas {
            if replica.failed_at.is_none() || replica.is_evicting || replica.is_spoilt {
                continue;
            }
            if replica.host(members).is_some_and(Member::takes_replicas) {
                (replica.failed_at, replica.healthy_at) = (None, None);
                replica.started = Instant::now();
                return;
            }
            may_return = true;
        }
        let is_early = self.degraded_since.is_some_and(|at| at.elapsed() < pace.replenish_after);
        if let Some(member) = self.free_node(members).filter(|_| !(may_return && is_early)) {
            self.add_replica(member);
        }
    }

    /// Two live replicas never share a node. Of the nodes that are left, Longhorn takes the emptiest;
    /// this takes the first by name, which is the likeliest to go next.
    fn free_node<'a>(&self, members: &'a Members) -> Option<&'a Member> {
        let is_free = |member: &&Member| {
            self.replicas.iter().all(|r| r.node != member.name || r.failed_at.is_some())
        };
        members.values().filter(is_free).find(|member| member.takes_replicas())
    }
}
