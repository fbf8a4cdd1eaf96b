//! A stand-in for the engine. Each step has three moments, between which anything may happen: it
//! is recorded, it takes effect, and its result is recorded. The promises are asserted where a step
//! takes effect, against the world and not against the records.

use std::collections::BTreeSet;
use std::sync::Arc;

use poolkeeper_model::{
    Action, Failure, Finding, Machine, MachineState, Node, NodePool, Readiness, Run, RunPhase,
    Step, WideStep, Work, keys,
};
use poolkeeper_planner::transition::{self, Fact, Outcome};
use poolkeeper_planner::{Relabel, Scope, pool_statuses, preview, round};
use rand::RngExt;

use crate::world::{CLUSTER, PROVIDER, World};

pub struct Ran {
    pub phase: RunPhase,
    pub findings: Vec<Finding>,
    pub shown: Vec<Step>,
    pub taken: Vec<Step>,
}

struct Flight {
    step: Step,
    pool: Arc<NodePool>,
    /// It is the first attempt to unjoin its machine.
    is_untouched: bool,
    result: Option<Result<Outcome, Failure>>,
}

/// One process, from its plan to its end.
struct Engine<'a> {
    world: &'a mut World,
    run: String,
    ran: Ran,
    /// The Machine UIDs whose removal the plan showed.
    doomed: BTreeSet<String>,
    flights: Vec<Flight>,
    /// The machines that changed since their step was checked, or a provider was last asked.
    meddled: BTreeSet<String>,
}

impl World {
    /// Plans, says yes, and attends the run until it ends or its process is killed.
    pub fn run(&mut self, scope: &Scope) -> Ran {
        self.list();
        let planned = preview(&self.snapshot, scope);
        assert_eq!(planned.steps, preview(&self.snapshot, scope).steps, "one input, two plans");
        let name = self.fresh("run");
        let mut run = Run::default();
        run.metadata.name.clone_from(&name);
        run.spec.keeps_to_windows = self.keeps_to_windows;
        (run.spec.approval, run.status.phase) = (planned.approval.clone(), RunPhase::Running);
        run.spec.approval.pools.retain(|pool, _| !planned.blocked_pools().contains(pool.as_str()));
        self.note(format!("{name}: {}", serde_json::json!(run.spec.approval.pools)));
        self.snapshot.runs.insert(name.clone(), run.into());
        self.snapshot.acting = [name.clone()].into();

        let uid = |name: &String| match self.snapshot.machines.get(name) {
            Some(machine) => Some(machine.spec.uid.clone()),
            None => self.snapshot.nodes.get(name).map(|node| node.uid.clone()),
        };
        let leaving = planned.steps.iter().filter(|step| step.action >= Action::Retire);
        let doomed = leaving.filter_map(|step| uid(&step.machine)).collect();
        let (findings, shown) = (planned.findings(), planned.steps);
        let ran = Ran { phase: RunPhase::Interrupted, findings, shown, taken: Vec::new() };
        let (flights, meddled) = Default::default();
        let mut engine = Engine { world: self, run: name, ran, doomed, flights, meddled };
        engine.attend();
        let ran = engine.ran;
        self.snapshot.busy.clear();
        self.snapshot.acting.clear();
        ran
    }
}

impl Engine<'_> {
    fn attend(&mut self) {
        for moment in 0.. {
            assert!(moment < 4000, "the run never ends");
            let chaos = self.world.chaos;
            self.world.moments_in_chaos += 1;
            if chaos.crash_at == Some(self.world.moments_in_chaos - 1)
                || self.world.chance(chaos.crashes)
            {
                self.world.crashes += 1;
                return self.world.note("! killed".into());
            }
            if self.world.chance(chaos.meddling) {
                self.meddled.extend(self.world.meddle());
            }
            self.world.snapshot.now += jiff::SignedDuration::from_millis(1);
            self.world.schedule();
            if self.turn() {
                return;
            }
        }
    }

    /// Does one thing, and says whether the run has ended.
    fn turn(&mut self) -> bool {
        let mut round = round(&self.world.snapshot);
        for (pool, status) in pool_statuses(&self.world.snapshot, &round.next) {
            let snapshot = &self.world.snapshot;
            let proven = snapshot.machines_of(&pool).filter(|machine| {
                let node = snapshot.nodes.get(machine.name());
                node.is_some_and(|n| machine.spec.external || self.world.probed.contains(&n.uid))
            });
            assert!(status.ready as usize <= proven.count(), "{pool} counts an unproven node");
        }
        if let Some(verdict) = round.verdicts.pop() {
            self.world.note(format!("{verdict:?}"));
            self.world.snapshot.runs.clear();
            self.ran.phase = verdict.phase;
            self.ran.findings.extend(verdict.findings);
            return true;
        }
        if !round.admitted.is_empty() && (self.flights.is_empty() || self.world.rng.random()) {
            // The others may not have been recorded when the process dies.
            let count = self.world.rng.random_range(1..=round.admitted.len());
            round.admitted.into_iter().take(count).for_each(|(step, _)| self.begin(step));
        } else if let Some(flight) = self.unwanted_flight(&round.next.withdrawn) {
            self.world.snapshot.busy.remove(&flight.step.machine);
            self.world.learn(&flight.step.machine, &flight.pool, Fact::Dropped);
        } else if !round.next.stale.is_empty() {
            self.world.list();
        } else if let Some(WideStep::DeletePool(pool)) = round.admitted_wide.first() {
            self.world.snapshot.pools.remove(pool);
        } else if self.flights.is_empty() {
            let until = round.next.waits.iter().filter_map(|wait| wait.until).min();
            self.world.snapshot.now = until.expect("the run is stalled");
        } else {
            let chosen = self.world.rng.random_range(0..self.flights.len());
            let mut flight = self.flights.swap_remove(chosen);
            match flight.result.take() {
                Some(result) => self.record(&flight.step, result),
                None => {
                    flight.result = Some(self.perform(&flight));
                    self.flights.push(flight);
                }
            }
        }
        false
    }

    /// A step that the planner wants stopped, and that has not taken effect yet.
    fn unwanted_flight(&mut self, machines: &[String]) -> Option<Flight> {
        let is_unwanted = |flight: &mut Flight| {
            flight.result.is_none() && machines.contains(&flight.step.machine)
        };
        self.flights.extract_if(.., is_unwanted).next()
    }

    fn begin(&mut self, step: Step) {
        let (world, action, name) = (&mut *self.world, step.action, step.machine.as_str());
        world.note(format!("  {action} {name} {}", step.instance.as_deref().unwrap_or_default()));
        world.actions_taken.insert(action);
        self.ran.taken.push(step.clone());
        let (pool, now) = (world.snapshot.pools[&step.pool].clone(), world.snapshot.now);
        match action {
            Action::Record => {
                let records = |steps: &[Step]| {
                    steps.iter().filter(|s| s.action == action && s.pool == step.pool).count()
                };
                let undoing = pool.spec.rollout.auto_rollback && pool.hold().is_some();
                assert!(
                    undoing || records(&self.ran.taken) <= records(&self.ran.shown),
                    "more than planned"
                );
                *world.snapshot.made.entry((self.run.clone(), step.pool.clone())).or_default() += 1;
                let uid = world.fresh("uid");
                let machine = transition::recorded(&world.snapshot, &pool, &step, &uid, &self.run);
                assert!(world.snapshot.machines.insert(name.into(), machine.into()).is_none());
            }
            Action::Import => {
                let machine = transition::imported(&pool, &world.snapshot.nodes[name]);
                assert!(world.snapshot.machines.insert(name.into(), machine.into()).is_none());
            }
            _ if action == Action::Recover || action.is_choice() => {
                self.hold_choice_to_capacity(&step, &pool);
                self.record(&step, Ok(Outcome::Done))
            }
            _ => {
                let machine = &world.snapshot.machines[name];
                let is_untouched = action == Action::Unjoin && !machine.status.has_begun_unjoin();
                if transition::is_recorded_first(action, machine, world.snapshot.node_of(machine)) {
                    let (run, owner) = (self.run.clone(), String::new());
                    let work = Work { action, run, owner, since: now };
                    let node = world.snapshot.node_of(machine).cloned();
                    transition::begin(world.machine(name), &pool, node.as_ref(), work);
                }
                world.snapshot.busy.insert(name.into(), step.clone());
                self.flights.push(Flight { step, pool, is_untouched, result: None });
            }
        }
    }

    fn record(&mut self, step: &Step, result: Result<Outcome, Failure>) {
        let (world, name) = (&mut *self.world, step.machine.as_str());
        let now = world.snapshot.now;
        world.snapshot.busy.remove(name);
        if matches!(step.action, Action::Create | Action::Recover) {
            let view = world.snapshot.site.providers.get_mut(PROVIDER).unwrap();
            view.observed.take_if(|observed| observed.is_err());
        }
        match (step.action, result) {
            (action, Err(failure)) => {
                world.note(format!("  {action} {name} failed: {failure}"));
                transition::fail(world.machine(name), action, failure, &self.run, now);
            }
            (Action::Forget, _) => drop(world.snapshot.machines.remove(name)),
            (Action::Release, _) => world.delete_record(name),
            (action, Ok(outcome)) => {
                transition::succeed(world.machine(name), step, &outcome, now);
                if matches!(action, Action::Destroy | Action::Discard) {
                    let own = world.machine(name).status.provider_id.clone();
                    world.snapshot.site.unlist(PROVIDER, &step.instance.clone().or(own).unwrap());
                }
            }
        }
    }

    /// Takes effect or fails, and may then lose the answer.
    fn perform(&mut self, flight: &Flight) -> Result<Outcome, Failure> {
        let Flight { step, pool, .. } = flight;
        use Action::{Create, Destroy, Discard, Drain, Join, Prove, Unjoin};
        let changes_quorum = |step: &Step, pool: &NodePool| {
            pool.spec.role.holds_quorum() && step.action.touches_quorum()
        };
        let other = self.flights.iter().find(|other| changes_quorum(&other.step, &other.pool));
        assert!(other.is_none() || !changes_quorum(step, pool), "two hosts change at once");
        let remote = matches!(step.action, Create | Join | Unjoin | Destroy | Discard);
        let odds = self.world.chaos.faults;
        self.world.report_progress(step, pool)?;
        if (remote
            || matches!(
                step.action,
                Drain
                    | Prove
                    | Action::Settle
                    | Action::Soak
                    | Action::Prepare
                    | Action::Upgrade
                    | Action::Maintain
                    | Action::Finish
            ))
            && self.world.chance(odds)
        {
            let kinds = [
                Failure::out_of_quota,
                Failure::refused,
                Failure::try_later,
                Failure::unknown,
                Failure::blocked,
            ];
            return Err(kinds[self.world.rng.random_range(0..kinds.len())]("a fault"));
        }
        let machine = self.world.snapshot.machines[&step.machine].clone();
        let outcome = self.take_effect(flight, &machine)?;
        match remote && self.world.chance(odds) {
            true => Err(Failure::unknown("the answer was lost")),
            false => Ok(outcome),
        }
    }

    fn take_effect(&mut self, flight: &Flight, machine: &Machine) -> Result<Outcome, Failure> {
        let Flight { step, pool, .. } = flight;
        let (name, own_id) = (machine.name(), machine.status.provider_id.clone());
        let undone = pool.spec.rollout.auto_rollback && pool.has_rejected(machine);
        let approved = undone || self.doomed.contains(&machine.spec.uid);
        if matches!(step.action, Action::Unjoin | Action::Destroy) {
            assert!(approved, "removing {name} was not approved");
            self.hold_removal_to_the_promises(machine, flight)?;
        }
        let world = &mut *self.world;
        let no_node = || Failure::try_later("its Node has gone");
        match step.action {
            Action::Create => return Ok(world.create(machine)),
            Action::Join => world.join(machine, pool)?,
            Action::Repair if machine.is_to_be_rebuilt() => {
                return Ok(Outcome::ReadyToRebuild(Box::default()));
            }
            Action::Repair => {
                return Ok(Outcome::Repaired { has_node: world.node(name).is_some() });
            }
            Action::Unjoin if machine.is_rebuilding() => {
                world.snapshot.nodes.remove(name);
                return Ok(Outcome::Cleared { lost_its_mark: false });
            }
            Action::Prepare
            | Action::Upgrade
            | Action::Maintain
            | Action::Revert
            | Action::Finish => {
                let is_meddled_with = self.meddled.contains(name);
                return world.work_in_place(step.action, machine, pool, is_meddled_with);
            }
            Action::Prove
                if world.bad_version.is_some()
                    && world.node(name).and_then(|node| node.version) == world.bad_version =>
            {
                return Err(Failure::refused("its kubelet does not work"));
            }
            Action::Label | Action::Prove => {
                let relabel =
                    Relabel::between(machine, pool, world.node(name).ok_or_else(no_node)?);
                world.learn(name, pool, Fact::Relabelling(relabel.clone()));
                let node = world.node(name).unwrap();
                relabel.apply(node);
                if step.action == Action::Label {
                    return Ok(Outcome::Relabelled(relabel));
                }
                node.taints.retain(|taint| taint.key != keys::UNPROVEN);
                let node_uid = node.uid.clone();
                world.learn(name, pool, Fact::Relabelled(relabel));
                world.probed.insert(node_uid.clone());
                return Ok(Outcome::Proven { node_uid, remarks: Vec::new() });
            }
            Action::Cordon | Action::Uncordon => {
                world.node(name).ok_or_else(no_node)?.unschedulable = step.action == Action::Cordon;
            }
            Action::Drain => drop(world.occupied.remove(name)),
            Action::Settle | Action::Soak
                if pool.hold().is_none()
                    && world.bad_image.is_some()
                    && world.bad_image == pool.spec.machine.image =>
            {
                return Err(Failure::blocked("its workloads are unhealthy"));
            }
            Action::Unjoin | Action::Settle | Action::Soak => {}
            Action::Announce | Action::Withdraw => {}
            Action::Move => world.finish_move(name),
            Action::Reject => {
                assert!(pool.spec.rollout.auto_rollback, "nobody asked for a rollback");
                if !world.roll_back(pool.name()) {
                    return Err(Failure::refused("its roll is over"));
                }
            }
            Action::Destroy | Action::Discard => {
                let id = step.instance.clone().or(own_id).unwrap();
                if let Some(server) = world.cloud.servers.get(&id) {
                    if server.mark.is_none() && !machine.spec.external {
                        return Err(Failure::blocked("it does not bear the mark"));
                    }
                    assert_eq!(server.mark, Some(machine.mark(CLUSTER)));
                    assert!(!world.untouchable.contains(&id), "{id} was not ours to destroy");
                    assert!(step.action == Action::Destroy || !server.joined, "{id} is the node");
                    assert!(approved, "{id} was not approved");
                }
                world.cloud.servers.remove(&id);
            }
            Action::Forget => {
                assert!(own_id.is_none_or(|id| !world.cloud.servers.contains_key(&id)), "leaked");
                if world.snapshot.node_of(machine).is_some() {
                    world.snapshot.nodes.remove(name);
                    world.occupied.remove(name);
                }
            }
            Action::Release => world.node(name).into_iter().for_each(Node::disown),
            action => unreachable!("{action} is one write"),
        }
        Ok(Outcome::Done)
    }

    /// A roll never takes a working node that would leave too few.
    fn hold_choice_to_capacity(&self, step: &Step, pool: &NodePool) {
        let snapshot = &self.world.snapshot;
        let works = |machine: &&Machine| {
            let open = |node: &Node| {
                node.readiness == Readiness::Ready && !node.unschedulable && !node.is_unproven()
            };
            snapshot.node_of(machine).is_some_and(open)
                && machine.spec.state == MachineState::Active
        };
        let (taken, others): (Vec<_>, Vec<_>) =
            snapshot.machines_of(pool.name()).filter(works).partition(|m| m.name() == step.machine);
        let is_proven = taken.iter().any(|m| m.is_working(snapshot.node_of(m)));
        if matches!(step.action, Action::Supersede | Action::Vacate) && is_proven {
            let size = pool.spec.size.unwrap();
            assert!(
                others.len() as u32 + pool.spec.rollout.unavailable(size) >= size,
                "{} is needed",
                step.machine
            );
        }
    }

    fn hold_removal_to_the_promises(
        &mut self,
        machine: &Machine,
        flight: &Flight,
    ) -> Result<(), Failure> {
        let (world, name, pool) = (&mut *self.world, machine.name(), &flight.pool);
        assert!(!machine.spec.role.holds_quorum() || machine.status.is_withdrawn());
        let open = world.snapshot.node_of(machine).is_some_and(|node| !node.unschedulable);
        if open || world.occupied.contains(name) {
            // The engine's live check is for what the planner could not have seen, and no more.
            assert!(self.meddled.contains(name), "{name} is not drained");
            world.learn(name, pool, Fact::Undrained { untouched: flight.is_untouched });
            return Err(Failure::try_later("it must be drained again"));
        }
        Ok(())
    }
}
