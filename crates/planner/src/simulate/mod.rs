//! Runs the planner to its fixed point, pretending that every step succeeds.

mod world;

use std::collections::{BTreeMap, BTreeSet};

use poolkeeper_model::{
    Action, Approval, CreateRequest, Finding, Lifecycle, Machine, Maintenance, Orders,
    PoolApproval, Resources, Run, Severity, Snapshot, Step, Strategy, names,
};

use self::world::World;
use crate::next::Report;
use crate::plan::{machines_by_pool, plan_for};
use crate::{Relabel, Roll, zones};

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
    /// What destroys have freed so far, a machine at a time, with its zone where that matters.
    freed: Vec<(Option<String>, Resources)>,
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
        // Taken all at once, the old machines would free hosts in zones that have none to spare.
        let is_order_free = !zones::have_own_room(snapshot, name);
        if is_whole && is_order_free && roll.old.len() > most_in_turn && roll.is_steady() {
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
        let named_only = snapshot.named_only.contains(pool.name());
        let placements = snapshot.placements.get(pool.name()).cloned().unwrap_or_default();
        let part =
            PoolApproval { only, also, delete, named_only, placements, ..PoolApproval::default() };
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
    for (name, part) in run.spec.approval.pools.iter_mut().filter(|_| maintains) {
        part.maintain.push(Maintenance::of_settings(&snapshot.pools[name].spec.kubelet));
    }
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
            } else if zones::have_own_room(snapshot, pool) && !orders.destroy.is_empty() {
                // Its provider can say which zone is short.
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

#[cfg(test)]
mod tests;
