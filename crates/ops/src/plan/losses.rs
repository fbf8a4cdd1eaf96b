//! The losses that a plan would cause, each by name, and what accepts each of them.

use std::collections::{BTreeMap, BTreeSet};

use poolkeeper_model::{
    Accepted, Finding, FindingKind, Loss, LossKind, Losses, NodePool, RunPhase, Snapshot, Step,
};
use poolkeeper_planner::{Report, Roll};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlannedLoss {
    #[serde(flatten)]
    pub loss: Loss,
    pub pool: String,
    /// `None` where a drain would stop at it.
    pub accepted_by: Option<Source>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Command,
    /// An earlier command of the same roll.
    Roll,
    Pool,
    /// It is remembered.
    Cluster,
}

/// What may accept a plan's losses.
#[derive(Debug, Default)]
pub(super) struct Acceptances {
    pub flags: Losses,
    pub remembered: BTreeSet<Loss>,
    pub pools: BTreeMap<String, OfPool>,
}

#[derive(Debug, Default)]
pub(super) struct OfPool {
    pub fields: Losses,
    pub of_roll: BTreeSet<Loss>,
    /// What its last drains and waits stopped at, which the forecast may have no way to see.
    stops: Vec<Finding>,
}

impl OfPool {
    /// `steps` are the plan's for this pool.
    pub fn new(before: &Snapshot, pool: &NodePool, steps: &[Step]) -> Self {
        let names: BTreeSet<&String> = steps.iter().map(|step| &step.machine).collect();
        let machines = names.into_iter().filter_map(|name| before.machines.get(name));
        let attempts = machines.filter_map(|machine| machine.status.failed_attempt.as_ref());
        Self {
            fields: pool.spec.drain.losses,
            of_roll: accepted_for_roll(before, pool.name()).unwrap_or_default(),
            stops: attempts.flat_map(|attempt| attempt.failure.findings.clone()).collect(),
        }
    }
}

/// The losses that earlier runs of this roll accepted. Each run inherits those of the one before,
/// so the last has them all.
fn accepted_for_roll(snapshot: &Snapshot, pool: &str) -> Option<BTreeSet<Loss>> {
    Roll::in_pool(snapshot, snapshot.pools.get(pool)?).filter(|roll| !roll.new.is_empty())?;
    let runs = snapshot.runs.values();
    let parts = runs.filter_map(|run| Some((run, run.spec.approval.covering(pool, None)?)));
    let of_rolls = parts.filter(|(_, part)| part.roll || !part.accepted.is_empty());
    let (run, part) = of_rolls.max_by_key(|(run, _)| run.spec.started_at)?;
    let has_ended = match run.status.phase {
        RunPhase::Cancelled => true,
        RunPhase::Succeeded => !part.remove.is_empty(),
        _ => false,
    };
    (!has_ended).then(|| part.accepted.clone())
}

impl Acceptances {
    /// For the forecast, in which a flag accepts whatever is found, since all of that is then shown.
    pub fn in_pool(&self, pool: &str) -> Accepted {
        let own = self.pools.get(pool);
        let of_roll = own.into_iter().flat_map(|own| &own.of_roll);
        Accepted {
            kinds: self.flags.or(own.map(|own| own.fields).unwrap_or_default()),
            named: self.remembered.iter().chain(of_roll).cloned().collect(),
        }
    }

    fn source(&self, pool: &str, loss: &Loss) -> Option<Source> {
        let own = self.pools.get(pool);
        let sources = [
            (Source::Cluster, loss.is_within(&self.remembered)),
            (Source::Command, self.flags.has(loss.kind)),
            (Source::Roll, own.is_some_and(|own| loss.is_within(&own.of_roll))),
            (Source::Pool, own.is_some_and(|own| own.fields.has(loss.kind))),
        ];
        sources.into_iter().find_map(|(source, accepts)| accepts.then_some(source))
    }

    pub fn tally(&self, reports: &[Report]) -> Vec<PlannedLoss> {
        let predicted =
            reports.iter().filter_map(|report| Some((report.pool.as_ref()?, &report.finding)));
        let pools = self.pools.iter();
        let stops = pools.flat_map(|(pool, own)| own.stops.iter().map(move |stop| (pool, stop)));
        let mut met = BTreeSet::new();
        for (pool, finding) in predicted.chain(stops) {
            let Some(loss) = &finding.loss else { continue };
            met.insert((loss.clone(), pool));
            if finding.kind == FindingKind::BudgetBlocks && self.source(pool, loss).is_none() {
                met.insert((LossKind::WaitForBudgets.of(&loss.object), pool));
            }
        }
        let planned = |(loss, pool): (Loss, &String)| PlannedLoss {
            accepted_by: self.source(pool, &loss),
            loss,
            pool: pool.clone(),
        };
        met.into_iter().map(planned).collect()
    }

    /// Whether the finding is worth showing. A remembered loss is not, unless it deletes stored
    /// data.
    pub fn is_news(&self, finding: &Finding) -> bool {
        let is_routine = |loss: &Loss| {
            loss.kind != LossKind::DeleteLocalVolumes && loss.is_within(&self.remembered)
        };
        finding.is_blocker() || !finding.loss.as_ref().is_some_and(is_routine)
    }
}
