//! What providers, joiners and hosts do in the simulated world, and what they report on the way.

use poolkeeper_model::{
    Action, Awaited, Checkpoint, Express, Failure, Interval, Machine, Node, NodePool, Role, Step,
    Version,
};
use poolkeeper_planner::transition::{self, Fact, Outcome};
use rand::RngExt;

use crate::world::{CLUSTER, World};

impl World {
    pub fn learn(&mut self, name: &str, pool: &NodePool, fact: Fact) {
        self.note(format!("  {name}: {fact:?}"));
        transition::note(self.machine(name), pool, fact);
    }

    /// Notes what the real step would before it takes effect. Some of that ends the attempt.
    pub fn report_progress(&mut self, step: &Step, pool: &NodePool) -> Result<(), Failure> {
        let (name, is_unlucky) = (&step.machine, self.chance(self.chaos.faults));
        let machine = self.snapshot.machines[name].clone();
        let (status, action) = (&machine.status, step.action);
        let is_held = self.snapshot.node_of(&machine).is_some_and(Node::is_unproven);
        let fact = if action == Action::Create {
            Fact::UserData(is_unlucky)
        } else if action == Action::Join && status.express.is_none() {
            Fact::Checkpoint(Checkpoint::Express(!machine.spec.role.holds_quorum()))
        } else if action == Action::Prove
            && is_unlucky
            && is_held
            && status.express == Some(Express::Begun)
        {
            self.snapshot.nodes.remove(name);
            self.learn(name, pool, Fact::ExpressFailed);
            return Err(Failure::try_later("its express join is undone"));
        } else if action == Action::Prove && machine.takes_settings_at_once(pool, is_held) {
            self.learn(name, pool, Fact::Configuring);
            self.kubelets.insert(self.snapshot.nodes[name].uid.clone(), pool.spec.kubelet.clone());
            if is_unlucky {
                return Err(Failure::try_later("the host did not answer"));
            }
            Fact::Configured(pool.spec.kubelet.clone().into())
        } else if action == Action::Drain
            && (machine.spec.state.is_of_roll() || machine.is_in_maintenance())
        {
            Fact::Workloads(Vec::new())
        } else if action == Action::Repair {
            self.learn(name, pool, Fact::Located("192.0.2.1".into()));
            let machine_id = machine.spec.uid.clone();
            Fact::Identified { host_key: "key".into(), machine_id, version: None }
        } else if action == Action::Settle {
            Fact::Inherited(Awaited { revision: pool.asked(), workloads: Vec::new() })
        } else if action == Action::Withdraw && is_unlucky && !status.balancer_asked {
            self.learn(name, pool, Fact::BalancerAsked);
            return Err(Failure::blocked("take it out of the load balancer"));
        } else if action == Action::Withdraw {
            Fact::Withdrawing
        } else {
            return Ok(());
        };
        self.learn(name, pool, fact);
        Ok(())
    }

    /// The version of each API server.
    fn servers(&self) -> Vec<Version> {
        let hosts = self.snapshot.nodes.values().filter(|node| node.role() == Role::ControlPlane);
        hosts
            .filter_map(|node| self.api_servers.get(&node.name).copied().or(node.version))
            .collect()
    }

    pub fn work_in_place(
        &mut self,
        action: Action,
        machine: &Machine,
        pool: &NodePool,
        is_meddled_with: bool,
    ) -> Result<Outcome, Failure> {
        let (name, gone) =
            (machine.name(), || Failure::try_later("its record or its Node has changed"));
        let asked = machine.spec.maintenance.clone().ok_or_else(gone)?;
        let node = self.snapshot.node_of(machine).ok_or_else(gone)?.clone();
        let out =
            Vec::from_iter(self.snapshot.machines.values().filter(|own| own.is_in_maintenance()));
        assert!(
            out.iter().filter(|own| own.spec.role.holds_quorum()).count() <= 1,
            "two hosts are out"
        );
        self.most_out = self.most_out.max(out.len());
        if let (Action::Upgrade, Some(version)) = (action, machine.next_control_plane()) {
            assert!(self.servers().iter().all(|own| version.minor.abs_diff(own.minor) <= 1));
            let mut kubelets = self.snapshot.nodes.values().filter_map(|node| node.version);
            assert!(kubelets.all(|own| own.minor + 3 >= version.minor), "a kubelet is left behind");
            self.api_servers.insert(name.into(), version);
            self.snapshot.cluster.version = version;
        } else if action == Action::Maintain {
            if !node.unschedulable || self.occupied.contains(name) {
                assert!(is_meddled_with, "{name} is not drained");
                self.learn(name, pool, Fact::Undrained { untouched: true });
                return Err(Failure::try_later("it must be drained again"));
            }
            if let Some(settings) = &asked.kubelet_settings {
                self.kubelets.insert(node.uid.clone(), settings.clone());
                if settings.max_pods == Some(crate::differences::FATAL) {
                    return Err(Failure::refused("its kubelet does not stay up"));
                }
            }
            if let Some(version) = machine.next_kubelet().filter(|own| node.version != Some(*own)) {
                assert!(
                    self.servers().iter().all(|own| own.minor >= version.minor),
                    "{name} is ahead"
                );
                self.learn(name, pool, Fact::Upgrading(node.version.unwrap()));
                self.node(name).unwrap().version = Some(version);
            }
        } else if action == Action::Revert && asked.kubelet_settings.is_some() {
            self.kubelets.insert(node.uid.clone(), machine.status.kubelet.clone());
        } else if action == Action::Revert && node.version == machine.next_kubelet() {
            self.node(name).unwrap().version = machine.status.upgraded_from.or(node.version);
        }
        Ok(Outcome::Maintained(asked.into()))
    }

    pub fn create(&mut self, machine: &Machine) -> Outcome {
        let begun = machine.status.provider_id.as_ref().and_then(|id| self.cloud.instance(id));
        let instance = begun.unwrap_or_else(|| {
            let mark = Some(machine.mark(CLUSTER));
            let twin = self.cloud.servers.values().any(|server| server.mark == mark);
            assert!(!twin || self.cloud.has_lied, "a truthful provider got a second create");
            let listed_from =
                Interval::seconds(self.rng.random_range(0..=10)).after(self.snapshot.now);
            let id = self.cloud.make(machine.name(), mark, listed_from);
            self.note(format!("  made {id}"));
            if let Some(zone) = &machine.spec.placement.zone {
                let all = self
                    .cloud
                    .servers
                    .values()
                    .filter_map(|own| self.snapshot.machines.get(&own.name));
                let count =
                    all.filter(|own| own.spec.placement.zone.as_ref() == Some(zone)).count();
                let peak = self.cloud.peaks.entry(zone.clone()).or_default();
                *peak = count.max(*peak);
            }
            self.cloud.instance(&id).unwrap()
        });
        Outcome::Created(instance.into())
    }

    pub fn join(&mut self, machine: &Machine, pool: &NodePool) -> Result<(), Failure> {
        // An imported machine joins only when it is rebuilt.
        if let Some(id) = &machine.status.provider_id {
            let mark = Some(machine.mark(CLUSTER));
            let twins =
                self.cloud.servers.iter().filter(|(other, s)| *other != id && s.mark == mark);
            assert!(twins.into_iter().all(|(_, server)| !server.joined), "a duplicate joins");
            self.cloud.servers.get_mut(id).ok_or(Failure::refused("it does not exist"))?.joined =
                true;
        }
        if self.snapshot.node_of(machine).is_none() {
            assert!(!self.snapshot.nodes.contains_key(machine.name()), "it takes another's name");
            let spec = machine.node_spec(pool);
            let (labels, taints) = (spec.kubelet_labels(), spec.taints);
            let machine_id = machine.status.machine_id.clone().unwrap_or_default();
            self.register(Node { name: spec.name, labels, taints, machine_id, ..Node::default() });
        }
        let uid = self.snapshot.nodes[machine.name()].uid.clone();
        if machine.status.has_user_data {
            self.kubelets.insert(uid, machine.status.kubelet.clone());
        }
        Ok(())
    }
}
