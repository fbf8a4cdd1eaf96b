//! Runs the planner to its fixed point, pretending that every step succeeds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use poolkeeper_model::{
    Action, Amount, Approval, Backend, CreateRequest, DestroyRequest, Effect, Finding, FindingKind,
    Instance, Lifecycle, Machine, MaintenanceStage, Node, NodePool, Orders, PoolApproval,
    Readiness, Resources, Run, Severity, Snapshot, Step, Strategy, Work, keys, names,
};

use crate::next::Report;
use crate::plan::{machines_by_pool, plan_for};
use crate::transition::{self, Outcome};
use crate::{Relabel, Roll};

/// Far more than the longest life of a machine takes, so that no Snapshot can make this spin.
const MOST_ROUNDS: usize = 100;
/// A surge takes its machines one after another.
const MOST_ROUNDS_PER_NODE: usize = 40;
/// A round looks at every machine, so a larger roll would take quadratic time to play in turn.
const MOST_IN_TURN: usize = 8;

/// What a command is about.
#[derive(Clone, Debug)]
pub enum Scope {
    Everything,
    Pools(BTreeSet<String>),
    /// By pool.
    Machines(BTreeMap<String, BTreeSet<String>>),
}

impl Scope {
    pub fn pool(name: &str) -> Self {
        Self::Pools([name.to_owned()].into())
    }

    pub fn machine(pool: &str, name: &str) -> Self {
        Self::Machines([(pool.to_owned(), [name.to_owned()].into())].into())
    }

    pub fn of_machines<'a>(machines: impl IntoIterator<Item = &'a Machine>) -> Self {
        let mut by_pool: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for machine in machines {
            by_pool.entry(machine.spec.pool.clone()).or_default().insert(machine.name().to_owned());
        }
        Self::Machines(by_pool)
    }

    pub fn covers(&self, pool: &str, machine: Option<&str>) -> bool {
        match self {
            Self::Everything => true,
            Self::Pools(pools) => pools.contains(pool),
            Self::Machines(by_pool) => by_pool
                .get(pool)
                .is_some_and(|names| machine.is_none_or(|name| names.contains(name))),
        }
    }
}

/// Everything that a command would do.
#[derive(Clone, Debug, Default)]
pub struct Preview {
    /// By pool and machine; each machine's in the order that they happen.
    pub steps: Vec<Step>,
    pub reports: Vec<Report>,
    /// What each Label step changes, by machine.
    pub relabels: BTreeMap<String, Relabel>,
    /// What providers would be asked for, by provider and pool.
    pub orders: BTreeMap<String, BTreeMap<String, PoolOrders>>,
    /// Says yes to exactly these steps.
    pub approval: Approval,
}

/// What one pool would ask of one provider.
#[derive(Clone, Debug, Default)]
pub struct PoolOrders {
    pub orders: Orders,
    /// Creates that a surge holds back until a destroy has made room for them.
    pub in_freed_room: Vec<CreateRequest>,
    /// What destroys have freed so far, a machine at a time.
    freed: Vec<Resources>,
}

impl Preview {
    pub fn findings(&self) -> Vec<Finding> {
        let findings: BTreeSet<_> = self.reports.iter().map(|report| &report.finding).collect();
        findings.into_iter().cloned().collect()
    }

    pub fn blocked_pools(&self) -> BTreeSet<&str> {
        let blockers = self.reports.iter().filter(|report| report.finding.is_blocker());
        blockers.filter_map(|report| report.pool.as_deref()).collect()
    }

    /// Adds all that the other says of its blocked pools, which this one has left out.
    fn with_blocked_of(mut self, other: Self) -> Self {
        let blocked = BTreeSet::from_iter(other.blocked_pools().into_iter().map(String::from));
        let Self { steps, reports, mut relabels, orders, approval } = other;
        for step in steps.into_iter().filter(|step| blocked.contains(&step.pool)) {
            self.relabels.extend(relabels.remove_entry(&step.machine));
            self.steps.push(step);
        }
        self.steps.sort_by(|a, b| a.pool.cmp(&b.pool));
        let is_theirs =
            |report: &Report| report.pool.as_ref().is_some_and(|pool| blocked.contains(pool));
        self.reports.extend(reports.into_iter().filter(is_theirs));
        for (provider, pools) in orders {
            let theirs = pools.into_iter().filter(|(pool, _)| blocked.contains(pool));
            self.orders.entry(provider).or_default().extend(theirs);
        }
        self.approval
            .pools
            .extend(approval.pools.into_iter().filter(|(pool, _)| blocked.contains(pool)));
        self
    }
}

pub fn preview(snapshot: &Snapshot, scope: &Scope) -> Preview {
    let whole = simulate(snapshot, scope, true, MOST_IN_TURN);
    let blocked = whole.blocked_pools();
    let (parts, is_open) = (&whole.approval.pools, |pool: &str| !blocked.contains(pool));
    if parts.keys().all(|pool| is_open(pool))
        || !parts.iter().any(|(pool, part)| is_open(pool) && !part.maintain.is_empty())
    {
        return whole;
    }
    // In maintenance the pools wait for one another, and a run leaves out those that are blocked.
    let open = match scope.clone() {
        Scope::Machines(mut by_pool) => {
            by_pool.retain(|pool, _| is_open(pool));
            Scope::Machines(by_pool)
        }
        Scope::Everything | Scope::Pools(_) => {
            Scope::Pools(parts.keys().filter(|pool| is_open(pool)).cloned().collect())
        }
    };
    preview(snapshot, &open).with_blocked_of(whole)
}

/// For a change that is no reason to take up maintenance which was left unfinished, such as a resize.
pub fn preview_without_maintenance(snapshot: &Snapshot, scope: &Scope) -> Preview {
    simulate(snapshot, scope, false, MOST_IN_TURN)
}

fn simulate(snapshot: &Snapshot, scope: &Scope, maintains: bool, most_in_turn: usize) -> Preview {
    let mut world =
        World { snapshot: snapshot.clone(), preview: Preview::default(), surging: [].into() };
    let members =
        machines_by_pool(snapshot).into_iter().filter(|(pool, _)| scope.covers(pool, None));
    for (name, machines) in members {
        let roll = snapshot.pools.get(name).and_then(|pool| Roll::of(snapshot, pool, &machines));
        let Some(roll) = roll else { continue };
        world.surging.extend((roll.strategy == Strategy::Surge).then(|| name.to_owned()));
        // A command about one machine must not move that one's turn forward.
        let is_whole = !matches!(scope, Scope::Machines(_));
        if is_whole && roll.old.len() > most_in_turn && roll.is_steady() {
            world.take_all_at_once(name, roll.strategy);
        }
    }
    // A new run tries again what failed in earlier ones, and takes over whatever is in flight.
    world.snapshot.busy.clear();
    for pool in snapshot.pools.values().filter(|pool| scope.covers(pool.name(), None)) {
        let mut also = match scope {
            Scope::Machines(by_pool) => by_pool[pool.name()].clone(),
            Scope::Everything | Scope::Pools(_) => BTreeSet::new(),
        };
        let only = also.pop_first();
        let delete = only.is_none() && pool.spec.lifecycle != Lifecycle::Active;
        let part = PoolApproval { only, also, delete, ..PoolApproval::default() };
        world.preview.approval.pools.insert(pool.name().to_owned(), part);
    }
    for machine in snapshot.machines.values().filter(|_| maintains) {
        let asked = snapshot.maintenance_of(machine);
        let asked = asked.filter(|_| scope.covers(&machine.spec.pool, Some(machine.name())));
        if let Some((asked, part)) =
            asked.zip(world.preview.approval.pools.get_mut(&machine.spec.pool))
            && !part.maintain.contains(&asked)
        {
            part.maintain.push(asked.into_owned());
        }
    }
    let mut run = Run::default();
    run.spec.approval = world.preview.approval.clone();
    world.snapshot.runs.insert(String::new(), run.into());
    world.snapshot.acting = [String::new()].into();

    let sizes = snapshot.pools.values().map(|pool| pool.spec.size.unwrap_or(0) as usize);
    let nodes = snapshot.machines.len() + sizes.max().unwrap_or(0);
    for _ in 0..MOST_ROUNDS + MOST_ROUNDS_PER_NODE * nodes {
        let mut next = plan_for(&world.snapshot, |pool| scope.covers(pool, None));
        next.steps.retain(|step| scope.covers(&step.pool, Some(&step.machine)));
        next.waits.retain(|wait| scope.covers(&wait.pool, Some(&wait.machine)));
        if next.steps.is_empty() && next.waits.is_empty() {
            let concerns = |Report { pool, machine, .. }: &Report| {
                pool.as_ref().is_none_or(|pool| scope.covers(pool, machine.as_deref()))
            };
            world.preview.reports.extend(next.reports.into_iter().filter(concerns));
            break;
        }
        let selected = next.steps.iter().find(|step| step.action == Action::Select).cloned();
        for step in next.steps {
            world.take(step);
        }
        if let Some(first) = selected {
            world.select_all_like(&first, scope, most_in_turn);
        }
        world.pass_time(next.waits.iter().filter_map(|wait| wait.until).max(), &next.stale);
    }

    let mut preview = world.preview;
    // A gate ends the run, and is no reason not to begin it.
    for report in preview.reports.iter_mut().filter(|report| report.finding.is_gate()) {
        report.finding.severity = Severity::Warning;
    }
    // What a roll has drained is looked at once more when it leaves.
    let mut drained = BTreeSet::new();
    let steps = &mut preview.steps;
    steps.retain(|step| {
        if step.action == Action::Finish {
            drained.remove(&step.machine);
        }
        step.action != Action::Drain || drained.insert(step.machine.clone())
    });
    steps.sort_by(|a, b| {
        (&a.pool, names::natural_key(&a.machine)).cmp(&(&b.pool, names::natural_key(&b.machine)))
    });
    steps.dedup_by(|later, earlier| {
        (later.action, earlier.action) == (Action::Recover, Action::Recover)
            && later.machine == earlier.machine
    });
    preview.reports.extend(over_quota(snapshot, &preview.orders));
    preview
}

/// Room that the same plan frees is not counted: pools do not wait for one another.
fn over_quota(
    snapshot: &Snapshot,
    orders: &BTreeMap<String, BTreeMap<String, PoolOrders>>,
) -> Vec<Report> {
    let mut reports = Vec::new();
    for (provider, pools) in orders {
        let answer = snapshot.site.providers.get(provider).and_then(|view| view.answer());
        let Some(mut room) = answer.and_then(|answer| answer.listing.room) else { continue };
        for (pool, PoolOrders { orders, .. }) in pools {
            let count =
                orders.create.iter().filter(|request| request.resume.is_none()).count() as u32;
            if let Some(left) = room.checked_sub(count) {
                room = left;
                continue;
            }
            let text = format!(
                "it needs {} and provider {provider} has room for {room}; choose a smaller size, \
                 shrink another pool first, or give the provider more hosts or quota; if this is for a \
                 roll, a max-surge of 0 needs no room",
                names::count(count as usize, "new machine")
            );
            let finding = Finding::blocker(snapshot.site.shortage_at(provider), pool, text);
            reports.push(Report { pool: Some(pool.clone()), machine: None, finding });
        }
    }
    reports
}

struct World {
    snapshot: Snapshot,
    preview: Preview,
    /// The pools whose creates wait for their destroys.
    surging: BTreeSet<String>,
}

impl World {
    /// How many old machines may go together decides when each goes, and not what is done to it. The
    /// surge stays as it is, and with it the room that the roll needs at its provider.
    fn take_all_at_once(&mut self, pool: &str, strategy: Strategy) {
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
    fn select_all_like(&mut self, first: &Step, scope: &Scope, most_in_turn: usize) {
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

    fn pass_time(&mut self, until: Option<jiff::Timestamp>, stale: &BTreeSet<String>) {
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

    fn take(&mut self, step: Step) {
        let Some(pool) = self.snapshot.pools.get(&step.pool).cloned() else { return };
        self.approve(&step);
        self.order(&step);
        let name = step.machine.clone();
        if step.action == Action::Record {
            let uid = format!("planned-{name}");
            let machine = transition::recorded(&self.snapshot, &pool, &name, &uid, "");
            self.snapshot.machines.insert(name, machine.into());
        } else if step.action == Action::Import {
            self.import(&step, &pool);
        } else if matches!(step.action, Action::Forget | Action::Release) {
            self.drop_record(&step);
        } else {
            self.advance(&step, &pool);
        }
        self.preview.steps.push(step);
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
            | Finish => {}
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
        let by_pool = self.preview.orders.entry(provider).or_default();
        let PoolOrders { orders, in_freed_room, freed } =
            by_pool.entry(step.pool.clone()).or_default();
        if step.action == Action::Create {
            let request = CreateRequest { resume, ..machine.create_request(cluster) };
            let fits = |room: &Resources| {
                room.cpu_millis >= size.cpu_millis && room.memory_bytes >= size.memory_bytes
            };
            match freed.iter().position(fits).map(|at| freed.swap_remove(at)) {
                Some(_) => in_freed_room.push(request),
                None => orders.create.push(request),
            }
        } else if matches!(step.action, Action::Destroy | Action::Discard)
            && let Some(id) = step.instance.clone().or(machine.status.provider_id.clone())
        {
            orders.destroy.push(DestroyRequest { id, mark: machine.mark(cluster) });
            freed.extend(self.surging.contains(&step.pool).then_some(size));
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
            transition::begin(machine, pool, work);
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
                | Select,
                _,
            ) => {}
        }
        transition::succeed(machine, step, &outcome, now);
        self.snapshot.machines.insert(step.machine.clone(), record);
    }
}

#[cfg(test)]
mod tests;
