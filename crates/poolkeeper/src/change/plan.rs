//! What an intent would do: the changes to pool records, and the planner's steps after them.

use std::collections::{BTreeMap, BTreeSet};

use poolkeeper_cluster::is_attended;
use poolkeeper_model::workloads::Ending;
use poolkeeper_model::{
    Action, Approval, Finding, FindingKind, Foresight, Lifecycle, Loss, Repair, RunPhase, Snapshot,
    Step,
};
use poolkeeper_planner::forecast::Course;
use poolkeeper_planner::{Preview, Relabel, Report, Scope, preview};
use serde::Serialize;

use super::diff::{PoolChange, change_of};
use super::intent::with_intent;
use super::losses::{Acceptances, OfPool, PlannedLoss, Source};
use super::orders::{self, PriceChange};
use super::quorum::{self, QuorumChange};
use super::recheck::counted_runs;
use super::rolls::{self, PlannedRoll};
use super::warnings::warnings;
use super::{Intent, forecast, pools};
use crate::error::{Error, Exit, Result};
use crate::session::Session;

/// The JSON of `plan` and `--dry-run`.
#[derive(Debug, Default, Serialize)]
pub struct Plan {
    pub changes: Vec<PoolChange>,
    pub steps: Vec<Step>,
    pub findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub losses: Vec<PlannedLoss>,
    pub rolls: Vec<PlannedRoll>,
    pub prices: Vec<PriceChange>,
    /// What else changes at a provider, a line each.
    pub notes: Vec<String>,
    /// What `node rejoin` does.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub repairs: BTreeSet<Repair>,
    /// How etcd stands, a line each, where its hosts change.
    #[serde(skip)]
    pub control_plane: Vec<String>,
    #[serde(skip)]
    pub(super) quorum: QuorumChange,
    #[serde(flatten)]
    pub foresight: Foresight,
    #[serde(skip)]
    pub relabels: BTreeMap<String, Relabel>,
    /// The gates of the site file that its nodes will wait for.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub gates: BTreeSet<String>,
    /// Whether what its flags accept is to be accepted from now on.
    #[serde(skip)]
    pub remembers: bool,
    #[serde(skip)]
    pub(super) acceptances: Acceptances,
    /// Its pools and machines, blocked or not.
    #[serde(skip)]
    scope: Approval,
    /// The other runs that its forecast has allowed for.
    #[serde(skip)]
    pub(super) counted_runs: BTreeSet<String>,
    /// Covers the pools that have no blocker.
    #[serde(skip)]
    pub approval: Approval,
    /// Whether a machine's record would change, with or without a step to follow.
    #[serde(skip)]
    edits_machines: bool,
    /// What the forecast is made of.
    #[serde(skip)]
    pub(super) courses: Vec<Course>,
}

impl Plan {
    pub async fn make(session: &mut Session, intent: &Intent) -> Result<Self> {
        Self::in_turn(session, std::slice::from_ref(intent)).await
    }

    /// One plan for intents about different pools, each carried out once the one before is done.
    pub async fn in_turn(session: &mut Session, intents: &[Intent]) -> Result<Self> {
        let mut plan = Self::default();
        for intent in intents {
            plan.append(Self::draft(session, intent).await?);
        }
        plan.forecast(session).await?;
        Ok(plan)
    }

    /// Adds what its drains will run into, and narrows each flag to the losses that were found.
    async fn forecast(&mut self, session: &Session) -> Result<()> {
        let (cluster, snapshot) = (&session.cluster, &session.snapshot);
        self.counted_runs = counted_runs(snapshot);
        if self.courses.iter().any(|course| !course.departures.is_empty()) {
            self.acceptances.remembered = cluster.standing_losses().await?;
        }
        for course in &mut self.courses {
            course.accepted = self.acceptances.in_pool(&course.pool);
            if course.departures.iter().any(|it| it.ending != Ending::Kept) {
                let gates =
                    session.site.backends.gates.iter().filter(|it| it.applies_to(&course.pool));
                self.gates.extend(gates.map(|gate| gate.name().to_owned()));
            }
        }
        let mut reports = forecast::foresee(cluster, snapshot, &self.scope, &self.courses).await;
        reports.sort_by(|a, b| a.finding.cmp(&b.finding));
        self.losses = self.acceptances.tally(&reports);
        for report in reports.into_iter().filter(|it| self.acceptances.is_news(&it.finding)) {
            if let Some(pool) = report.pool.filter(|_| report.finding.is_blocker()) {
                self.approval.pools.remove(&pool);
            }
            if self.findings.last() != Some(&report.finding) {
                self.findings.push(report.finding);
            }
        }
        for (pool, part) in &mut self.approval.pools {
            let by_flag = self
                .losses
                .iter()
                .filter(|it| it.pool == *pool && it.accepted_by == Some(Source::Command));
            let of_roll = self.acceptances.pools.get(pool).into_iter().flat_map(|own| &own.of_roll);
            part.accepted = by_flag.map(|it| &it.loss).chain(of_roll).cloned().collect();
        }
        Ok(())
    }

    /// What its flags accept, in the pools that can go ahead.
    pub fn newly_accepted(&self) -> BTreeSet<Loss> {
        let by_flag = self.losses.iter().filter(|it| it.accepted_by == Some(Source::Command));
        by_flag
            .filter(|it| self.approval.pools.contains_key(&it.pool))
            .map(|it| it.loss.clone())
            .collect()
    }

    /// Whether a yes to this is a yes to a later plan for one of its pools, to which the pods of the
    /// others may have moved by then.
    pub fn includes(&self, later: &Self) -> bool {
        let shown: BTreeSet<Loss> =
            self.approval.pools.values().flat_map(|it| it.accepted.clone()).collect();
        let mut approval = self.approval.clone();
        approval.pools.values_mut().for_each(|part| part.accepted.clone_from(&shown));
        approval.includes(&later.approval)
    }

    /// Why nodes that nobody asked to remove should stay. Even a doubt about a pod is reason enough.
    pub fn objection(&self) -> Option<&Finding> {
        use FindingKind::{
            BarePod, BudgetBlocks, DoNotEvict, JobRunning, LocalData, OverlappingBudgets,
            PinnedVolume, StorageUnhealthy, Unknown, WillNotFit,
        };
        let is_accepted = |finding: &Finding| {
            self.losses
                .iter()
                .any(|it| it.accepted_by.is_some() && finding.loss.as_ref() == Some(&it.loss))
        };
        self.findings.iter().find(|finding| match finding.kind {
            _ if finding.is_blocker() => true,
            // A pod that is left Pending would only have the pool grow again.
            WillNotFit | Unknown | StorageUnhealthy => true,
            BarePod | BudgetBlocks | DoNotEvict | JobRunning | LocalData | OverlappingBudgets
            | PinnedVolume => !is_accepted(finding),
            _ => false,
        })
    }

    /// All but the forecast.
    async fn draft(session: &mut Session, intent: &Intent) -> Result<Self> {
        session.observe(providers_concerned(&session.snapshot, intent)).await;
        let before = &session.snapshot;
        let mut after = with_intent(before, intent);
        let mut foreseen = preview(&after, &intent.scope);
        // Pods are listed only where there turns out to be a choice to make. A roll has none.
        let chooses = |step: &Step| {
            let (pool, machine) = (&after.pools[&step.pool], after.machines.get(&step.machine));
            step.action == Action::Retire
                && pool.wanted_size(1) > 0
                && machine.is_none_or(|it| !pool.is_old(it, after.node_of(it)))
        };
        if foreseen.steps.iter().any(chooses) {
            after.disruption = match session.cluster.disruption(&after).await {
                // The forecast needs the same rights, and blocks for want of them.
                Err(error) if error.code() == Some(403) => BTreeMap::new(),
                costs => costs?,
            };
            foreseen = preview(&after, &intent.scope);
        }
        let unnamed =
            avoid_claimed_names(session, &mut after, &mut foreseen, &intent.scope).await?;

        let (mut quorum, mut control_plane) = Default::default();
        if QuorumChange::is_in(&after, &foreseen) {
            let clinic = session.clinic().await?;
            let etcd = quorum::ask_etcd(&clinic).await;
            after.site.ailing =
                etcd.iter().flat_map(|it| quorum::ailing(&clinic, before, it)).collect();
            foreseen = preview(&after, &intent.scope);
            quorum = QuorumChange::of(&clinic, &after, &foreseen);
            control_plane = quorum.judge(session, (&clinic, &after), &etcd, &mut foreseen).await?;
            session.snapshot.site.ailing.clone_from(&after.site.ailing);
        }
        let before = &session.snapshot;

        foreseen.reports.extend(unnamed);
        orders::foresee(session, &after, &mut foreseen).await;
        refuse_unknown_shapes(before, intent, &foreseen.findings())?;
        let prices = orders::prices(&after, &foreseen);
        let foresight = super::foresee::foresee(session, &after, &mut foreseen).await;

        let in_scope =
            after.pools.values().filter(|pool| foreseen.approval.pools.contains_key(pool.name()));
        let changes = in_scope
            .filter_map(|pool| change_of(before.pools.get(pool.name()).map(AsRef::as_ref), pool));
        let changes = changes.collect();
        let mended = foreseen.steps.iter().filter(|step| step.action == Action::Mend);
        let wishes =
            mended.filter_map(|step| after.machines.get(&step.machine)?.spec.rejoin.as_ref());
        let repairs = wishes.flat_map(|wish| wish.repairs.iter().copied()).collect();
        let mut findings = [intent.findings.clone(), foreseen.findings()].concat();
        let mut warnings: Vec<Finding> =
            intent.pools.iter().flat_map(|pool| warnings(before, pool)).collect();
        warnings
            .retain(|finding| finding.kind != FindingKind::Outdated || intent.replaced.is_empty());
        findings.extend(warnings);
        findings.extend(unfinished_runs(before, &foreseen.approval));

        let of_pool = |pool: &String| {
            let steps = foreseen
                .steps
                .chunk_by(|a, b| a.pool == b.pool)
                .find(|steps| steps[0].pool == *pool);
            (pool.clone(), OfPool::new(before, &after.pools[pool], steps.unwrap_or_default()))
        };
        let pools = foreseen.approval.pools.keys().map(of_pool).collect();
        let acceptances = Acceptances { flags: intent.losses, pools, ..Acceptances::default() };
        let mut approval = Approval { losses: intent.losses, ..foreseen.approval.clone() };
        let blocked = foreseen.blocked_pools();
        approval.pools.retain(|pool, _| !blocked.contains(pool.as_str()));
        let edits_machines = intent
            .machines
            .iter()
            .any(|(name, _)| before.machines.get(name) != after.machines.get(name));
        Ok(Self {
            changes,
            findings,
            foresight,
            prices,
            rolls: rolls::foresee(&after, &foreseen.steps),
            notes: intent.notes.clone(),
            repairs,
            control_plane,
            quorum,
            remembers: intent.remembers,
            acceptances,
            scope: foreseen.approval.clone(),
            approval,
            edits_machines,
            courses: forecast::chart(before, &after, intent, &foreseen),
            steps: foreseen.steps,
            relabels: foreseen.relabels,
            ..Self::default()
        })
    }

    pub fn is_blocked(&self) -> bool {
        self.findings.iter().any(Finding::is_blocker)
    }

    /// Whether anything can be done, blockers aside.
    pub fn has_work(&self) -> bool {
        let pools = self
            .steps
            .iter()
            .map(|step| &step.pool)
            .chain(self.changes.iter().map(|change| &change.pool));
        pools.into_iter().any(|pool| self.approval.pools.contains_key(pool))
            || (self.edits_machines && !self.approval.pools.is_empty())
    }

    pub fn exit(&self) -> Exit {
        let is_at_gate = !self.has_work() && self.findings.iter().any(Finding::is_gate);
        if self.is_blocked() || is_at_gate { Exit::Blocked } else { Exit::Done }
    }

    /// Takes in the plan of another pool, to be shown as one.
    fn append(&mut self, other: Self) {
        self.changes.extend(other.changes);
        self.steps.extend(other.steps);
        let mut news = other.findings;
        news.retain(|finding| !self.findings.contains(finding));
        self.findings.extend(news);
        self.rolls.extend(other.rolls);
        self.prices.extend(other.prices);
        self.foresight.append(other.foresight);
        self.relabels.extend(other.relabels);
        self.remembers |= other.remembers;
        self.acceptances.flags = self.acceptances.flags.or(other.acceptances.flags);
        self.acceptances.pools.extend(other.acceptances.pools);
        self.scope.pools.extend(other.scope.pools);
        self.notes.extend(other.notes);
        self.repairs.extend(other.repairs);
        if !other.control_plane.is_empty() {
            (self.control_plane, self.quorum) = (other.control_plane, other.quorum);
        }
        self.courses.extend(other.courses);
        self.edits_machines |= other.edits_machines;
        self.approval.losses = self.approval.losses.or(other.approval.losses);
        self.approval.pools.extend(other.approval.pools);
    }
}

/// Has new machines pass over the names that stored data points at. Returns a blocker for each pool
/// that grows, if those may not be read.
async fn avoid_claimed_names(
    session: &Session,
    after: &mut Snapshot,
    foreseen: &mut Preview,
    scope: &Scope,
) -> Result<Vec<Report>> {
    let new: Vec<Step> =
        foreseen.steps.iter().filter(|it| it.action == Action::Record).cloned().collect();
    if new.is_empty() {
        return Ok(Vec::new());
    }
    match session.cluster.claimed_names().await {
        Ok(names) => after.claimed_names = names,
        Err(error) if error.code() == Some(403) => {
            let text = format!("cannot tell which node names stored data still points at: {error}");
            let pools: BTreeSet<String> = new.into_iter().map(|step| step.pool).collect();
            let report = |pool: String| {
                let finding = Finding::blocker(FindingKind::Unknown, &pool, &text);
                Report { pool: Some(pool), machine: None, finding }
            };
            return Ok(pools.into_iter().map(report).collect());
        }
        Err(error) => return Err(error.into()),
    }
    if new.iter().any(|step| after.claimed_names.contains(&step.machine)) {
        *foreseen = preview(after, scope);
    }
    Ok(Vec::new())
}

/// A flavor or image that this very command names is bad input, rather than something to wait out.
fn refuse_unknown_shapes(before: &Snapshot, intent: &Intent, findings: &[Finding]) -> Result<()> {
    let reshaped = |name: &String| {
        let old = before.pools.get(name).map(|pool| &pool.spec.machine);
        intent.pools.iter().any(|pool| pool.name() == name && old != Some(&pool.spec.machine))
    };
    let unknown = findings.iter().filter(|finding| {
        finding.kind == FindingKind::UnknownShape
            && finding.is_blocker()
            && reshaped(&finding.object)
    });
    Error::check_input(
        unknown.map(|finding| format!("pool {}: {}", finding.object, finding.message)),
    )
}

/// A drain or an uncordon must work while a provider is down, and not wait for it either.
fn providers_concerned(snapshot: &Snapshot, intent: &Intent) -> BTreeSet<String> {
    let of_machines = |keep: &dyn Fn(&poolkeeper_model::Machine) -> bool| -> BTreeSet<String> {
        let machines = snapshot.machines.values().filter(|machine| keep(machine));
        machines
            .filter_map(|machine| machine.spec.provider.as_ref())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .cloned()
            .collect()
    };
    match &intent.scope {
        Scope::Everything => snapshot.site.providers.keys().cloned().collect(),
        Scope::Machine { name, .. } => {
            let removal = intent
                .machines
                .iter()
                .any(|(_, state)| *state == poolkeeper_model::MachineState::Removed);
            of_machines(&|machine| machine.name() == name && (removal || !machine.status.joined))
        }
        Scope::Pools(names) => {
            let mut providers = of_machines(&|machine| names.contains(&machine.spec.pool));
            providers.extend(
                intent.pools.iter().filter_map(|pool| pools::provider_to_grow(snapshot, pool)),
            );
            // The last chance to point out a machine of the pool's that has lost its record.
            let ending = intent.pools.iter().filter(|p| p.spec.lifecycle == Lifecycle::Deleting);
            providers.extend(ending.filter_map(|pool| pool.spec.provider.clone()));
            providers
        }
    }
}

/// A command that died while writing its intent left a job that `apply` cannot know all of.
fn unfinished_runs(snapshot: &Snapshot, approval: &Approval) -> Vec<Finding> {
    let cut_short = snapshot.runs.values().filter(|run| {
        let concerned =
            |pool: &String| approval.pools.contains_key(pool) || !snapshot.pools.contains_key(pool);
        run.status.phase == RunPhase::Pending
            && !is_attended(run, snapshot.now)
            && run.spec.approval.pools.keys().any(concerned)
    });
    let findings = cut_short.map(|run| {
        let text = format!("it was stopped while writing its intent, so some may be missing; if still wanted, repeat: {}", run.spec.command);
        Finding::warning(FindingKind::UnfinishedRun, run.name(), text)
    });
    findings.collect()
}
