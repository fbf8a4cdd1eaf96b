//! What each step would do to the records and the Nodes, and what it needs approved.

use std::collections::BTreeSet;
use std::sync::Arc;

use poolkeeper_model::{
    Action, Amount, Backend, CreateRequest, DestroyRequest, Effect, Finding, FindingKind, Instance,
    Machine, MaintenanceStage, Node, NodePool, Readiness, Resources, Snapshot, Step, Strategy,
    Work, keys,
};

use super::{PoolOrders, Preview, Scope};
use crate::next::Report;
use crate::transition::{self, Outcome};
use crate::{Relabel, zones};

pub(super) struct World {
    pub snapshot: Snapshot,
    pub preview: Preview,
    /// The pools whose creates wait for their destroys.
    pub surging: BTreeSet<String>,
}

impl World {
    /// How many old machines may go together decides when each goes, and not what is done to it. The
    /// surge stays as it is, and with it the room that the roll needs at its provider.
    pub fn take_all_at_once(&mut self, pool: &str, strategy: Strategy) {
        let Some(pool) = self.snapshot.pools.get_mut(pool).map(Arc::make_mut) else { return };
        let (all, rollout) = (Some(Amount::Percent("100%".into())), &mut pool.spec.rollout);
        // Without a strategy in its record, a bound would choose one.
        rollout.strategy = rollout.strategy.or(Some(rollout.strategy()));
        match strategy {
            Strategy::Surge | Strategy::InPlace => rollout.max_unavailable = all,
            Strategy::BlueGreen => rollout.drain_batch = all,
        }
    }

    /// The same for maintenance: the workers that wait for the same turn as this one take it now.
    pub fn select_all_like(&mut self, first: &Step, scope: &Scope, most_in_turn: usize) {
        let model = self.snapshot.machines[&first.machine].clone();
        let is_alike = |other: &&Machine| {
            other.status.maintenance.stage == MaintenanceStage::Prepared
                && (&other.spec.maintenance, other.next_kubelet())
                    == (&model.spec.maintenance, model.next_kubelet())
                && other.is_available(self.snapshot.node_of(other))
                && scope.covers(&first.pool, Some(other.name()))
        };
        let alike = self.snapshot.machines_of(&first.pool).filter(is_alike);
        let steps =
            Vec::from_iter(alike.map(|own| Step::new(Action::Select, &first.pool, own.name())));
        if steps.len() > most_in_turn && !model.spec.role.holds_quorum() {
            steps.into_iter().for_each(|step| self.take(step));
        }
    }

    pub fn pass_time(&mut self, until: Option<jiff::Timestamp>, stale: &BTreeSet<String>) {
        let now = self.snapshot.now.max(until.unwrap_or_default());
        self.snapshot.now = now;
        for (_, view) in self.snapshot.site.providers.iter_mut().filter(|(p, _)| stale.contains(*p))
        {
            if let Ok(answer) = view.observed.get_or_insert_with(|| Ok(Arc::default())) {
                // By then the listing will have caught up with what it has left out.
                let answer = Arc::make_mut(answer);
                (answer.asked_at, answer.omitted) = (now, BTreeSet::new());
            }
        }
    }

    pub fn take(&mut self, step: Step) {
        let Some(pool) = self.snapshot.pools.get(&step.pool).cloned() else { return };
        self.approve(&step);
        self.order(&step);
        let name = step.machine.clone();
        if step.action == Action::Record {
            let uid = format!("planned-{name}");
            let machine = transition::recorded(&self.snapshot, &pool, &step, &uid, "");
            self.snapshot.machines.insert(name, machine.into());
        } else if step.action == Action::Import {
            self.import(&step, &pool);
        } else if matches!(step.action, Action::Forget | Action::Release) {
            self.drop_record(&step);
        } else {
            self.finish_move(&step);
            self.advance(&step, &pool);
        }
        self.preview.steps.push(step);
    }

    fn finish_move(&mut self, step: &Step) {
        let moved =
            self.snapshot.machines.get(&step.machine).filter(|_| step.action == Action::Move);
        let Some(machine) = moved.cloned() else { return };
        for name in machine.spec.moved_from.iter().chain([&step.pool]) {
            let pool =
                self.snapshot.pools.get(name).map(|pool| self.snapshot.after_move(pool, &machine));
            self.snapshot.pools.extend(pool.map(|pool| (name.clone(), pool.into())));
        }
    }

    fn approve(&mut self, step: &Step) {
        use Action::*;
        let part = self.preview.approval.pools.entry(step.pool.clone()).or_default();
        let machine = self.snapshot.machines.get(&step.machine);
        let named = machine.map(|machine| (step.machine.clone(), machine.spec.uid.clone()));
        let pool = self.snapshot.pools.get(&step.pool).filter(|pool| pool.hold().is_none());
        if let Some(pool) = pool.filter(|_| matches!(step.action, Settle | Soak)) {
            (part.roll, part.rollback) = (true, pool.spec.rollout.auto_rollback);
        }
        // These follow from a machine's import, its move or its upgrade, and so may show only now.
        let settings = machine.and_then(|machine| self.snapshot.maintenance_of(machine));
        if let Some(asked) =
            settings.filter(|asked| step.action == Prepare && !part.maintain.contains(asked))
        {
            part.maintain.push(asked.into_owned());
        }
        match step.action {
            Record => {
                part.create += 1;
                part.revision = self.snapshot.pools.get(&step.pool).map(|pool| pool.asked());
            }
            Release => part.release = true,
            Retire => part.remove.extend(named),
            Keep => {}
            Adopt => {
                let adopting = machine.and_then(|machine| machine.spec.adopting.as_ref());
                part.adopt
                    .extend(adopting.map(|adopting| (step.machine.clone(), adopting.id.clone())));
            }
            _ if machine.is_some_and(|machine| machine.is_leaving()) => part.remove.extend(named),
            Supersede | Vacate | Cordon | Drain | Withdraw | Unjoin => part.drain.extend(named),
            Repair if machine.is_some_and(|machine| machine.is_to_be_rebuilt()) => {
                part.drain.extend(named)
            }
            Discard => part.discard.extend(step.instance.clone()),
            Select | Maintain => {
                let asked = machine.and_then(|machine| machine.spec.maintenance.as_ref());
                part.drain.extend(named.filter(|_| asked.is_some_and(|asked| asked.drains())));
            }
            Import | Recover | Create | Join | Announce | Repair | Label | Prove | Uncordon
            | Restore | Reject | Settle | Soak | Destroy | Forget | Prepare | Upgrade | Revert
            | Finish | Move => {}
        }
    }

    /// The machine that a create would finish. One that failed and was cleared away is made anew.
    fn begun(&self, machine: &Machine) -> Option<String> {
        let view = self.snapshot.site.providers.get(machine.spec.provider.as_ref()?);
        let answer = view.and_then(|view| view.answer());
        let id = machine.status.provider_id.clone();
        id.filter(|id| answer.is_none_or(|answer| !answer.absent.contains(id)))
    }

    fn order(&mut self, step: &Step) {
        let Some(Backend::Provider(provider)) = self.snapshot.backend_of(step) else { return };
        let (machine, cluster) =
            (&self.snapshot.machines[&step.machine], &self.snapshot.cluster.uid);
        let flavor = machine.spec.revision.machine.flavor.as_deref().unwrap_or_default();
        let answer = self.snapshot.site.providers.get(&provider).and_then(|view| view.answer());
        let size = answer.map(|answer| answer.catalog.resources(flavor)).unwrap_or_default();
        let resume = self.begun(machine);
        let zone = zones::zone_of(&self.snapshot, machine)
            .filter(|_| zones::have_own_room(&self.snapshot, &step.pool))
            .map(str::to_owned);
        let by_pool = self.preview.orders.entry(provider).or_default();
        let PoolOrders { orders, in_freed_room, freed } =
            by_pool.entry(step.pool.clone()).or_default();
        if step.action == Action::Create {
            let request = CreateRequest { resume, ..machine.create_request(cluster) };
            let fits = |(place, room): &(Option<String>, Resources)| {
                *place == zone
                    && room.cpu_millis >= size.cpu_millis
                    && room.memory_bytes >= size.memory_bytes
            };
            match freed.iter().position(fits).map(|at| freed.swap_remove(at)) {
                Some(_) => in_freed_room.push(request),
                None => orders.create.push(request),
            }
        } else if matches!(step.action, Action::Destroy | Action::Discard)
            && let Some(id) = step.instance.clone().or(machine.status.provider_id.clone())
        {
            orders.destroy.push(DestroyRequest { id, mark: machine.mark(cluster) });
            freed.extend(self.surging.contains(&step.pool).then_some((zone, size)));
        }
    }

    fn warn(&mut self, step: &Step, finding: Finding) {
        self.preview.reports.push(Report { pool: Some(step.pool.clone()), machine: None, finding });
    }

    fn import(&mut self, step: &Step, pool: &NodePool) {
        let Some(node) = self.snapshot.nodes.get(&step.machine).cloned() else { return };
        self.snapshot.machines.insert(node.name.clone(), transition::imported(pool, &node).into());
        if node.labels.contains_key(keys::MACHINE) {
            let text = "nodes of this pool have lost their records; `poolkeeper apply` records them again as \
                        external, and their machines are then never destroyed";
            self.warn(step, Finding::warning(FindingKind::OrphanedMachine, pool.name(), text));
        }
    }

    fn drop_record(&mut self, step: &Step) {
        let Some(machine) = self.snapshot.machines.remove(&step.machine) else { return };
        if step.action == Action::Forget && self.snapshot.node_of(&machine).is_some() {
            self.snapshot.nodes.remove(&step.machine);
        }
    }

    fn advance(&mut self, step: &Step, pool: &NodePool) {
        use Action::*;
        let Some(mut record) = self.snapshot.machines.remove(&step.machine) else { return };
        let begun = self.begun(&record);
        let machine = Arc::make_mut(&mut record);
        let now = self.snapshot.now;
        if transition::is_recorded_first(step.action, machine, self.snapshot.node_of(machine)) {
            let (run, owner) = (String::new(), String::new());
            let work = Work { action: step.action, run, owner, since: now };
            transition::begin(machine, pool, self.snapshot.node_of(machine), work);
        }
        let is_held = self.snapshot.nodes.get(&step.machine).is_none_or(|node| node.is_unproven());
        if step.action == Prove && machine.takes_settings_at_once(pool, is_held) {
            transition::note(
                machine,
                pool,
                transition::Fact::Configured(pool.spec.kubelet.clone().into()),
            );
        }
        if step.action == Prove && !self.snapshot.nodes.contains_key(&step.machine) {
            let (name, uid) = (step.machine.clone(), machine.spec.uid.clone());
            let node = Node { name: name.clone(), uid, ..Node::default() };
            self.snapshot.nodes.insert(name, node.into());
        }

        let instance = |id: &str| {
            let (id, name) = (id.to_owned(), step.machine.clone());
            Box::new(Instance { id, name, mark: None, host: None, node_provider_id: None })
        };
        let mut outcome = Outcome::Done;
        let node = self.snapshot.nodes.get_mut(&step.machine);
        match (step.action, node) {
            (Create, _) => {
                outcome = Outcome::Created(instance(begun.as_ref().unwrap_or(&machine.spec.uid)));
            }
            (Adopt, _) => {
                let id = machine.spec.adopting.as_ref().map_or("", |adopting| &adopting.id);
                outcome = Outcome::Adopted(instance(id));
            }
            (Repair, _) if machine.is_to_be_rebuilt() => {
                outcome = Outcome::ReadyToRebuild(Box::default())
            }
            (Unjoin, _) if machine.is_rebuilding() => {
                self.snapshot.nodes.remove(&step.machine);
                outcome = Outcome::Cleared { lost_its_mark: false };
            }
            (Repair, node) => outcome = Outcome::Repaired { has_node: node.is_some() },
            (Prove, Some(node)) => {
                let node = Arc::make_mut(node);
                Relabel::between(machine, pool, node).apply(node);
                node.end_hold();
                node.readiness = Readiness::Ready;
                // Its kubelet may have other settings by now, and what it then offers is not known.
                node.room = Default::default();
                outcome = Outcome::Proven { node_uid: node.uid.clone(), remarks: Vec::new() };
            }
            (Label, Some(node)) => {
                let relabel = Relabel::between(machine, pool, node);
                relabel.apply(Arc::make_mut(node));
                for taint in relabel.set_taints.iter().filter(|t| t.effect == Effect::NoExecute) {
                    let text = format!(
                        "the taint {taint} evicts every pod that does not tolerate it, all at once"
                    );
                    self.warn(step, Finding::warning(FindingKind::TaintEvicts, pool.name(), text));
                }
                self.preview.relabels.insert(step.machine.clone(), relabel);
            }
            (Prepare | Upgrade | Maintain | Revert | Finish, node) => {
                outcome = Outcome::Maintained(
                    machine.spec.maintenance.clone().unwrap_or_default().into(),
                );
                if let Some(version) =
                    machine.next_control_plane().filter(|_| step.action == Upgrade)
                {
                    self.snapshot.cluster.version = version;
                }
                if let Some(node) = node.filter(|_| step.action == Maintain) {
                    Arc::make_mut(node).version = machine.next_kubelet().or(node.version);
                }
            }
            (Cordon, Some(node)) => Arc::make_mut(node).unschedulable = true,
            (Uncordon, Some(node)) => Arc::make_mut(node).unschedulable = false,
            (Destroy | Discard, _) => {
                let id = step.instance.as_ref().or(machine.status.provider_id.as_ref());
                let provider = machine.spec.provider.as_deref().unwrap_or_default();
                self.snapshot.site.unlist(provider, id.map_or("", String::as_str));
            }
            (Prove | Label | Cordon | Uncordon, None) => {}
            // These change only the record.
            (
                Record | Import | Recover | Join | Announce | Keep | Restore | Reject | Supersede
                | Vacate | Retire | Drain | Settle | Soak | Withdraw | Unjoin | Forget | Release
                | Select | Move,
                _,
            ) => {}
        }
        transition::succeed(machine, step, &outcome, now);
        self.snapshot.machines.insert(step.machine.clone(), record);
    }
}
