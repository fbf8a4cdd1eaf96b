//! What would stop a change, found by plans that take no lock and are never applied.

use std::collections::BTreeSet;

use itertools::Itertools;
use poolkeeper_model::{Context, CreateRequest, Failure, Finding, FindingKind, Orders};

use super::change::RootState;
use super::log::Diagnostic;
use super::root::Root;
use super::run::PlanFailure;

/// The object of a finding that concerns every pool.
const EVERY_POOL: &str = "root module";

impl Root {
    pub async fn preflight(
        &self,
        context: &Context,
        orders: &Orders,
    ) -> Result<Vec<Finding>, Failure> {
        let mut findings = Vec::new();
        let root_state = &self.root_state().await?;
        if orders.is_empty() {
            findings.extend(self.local_state());
            findings.extend(self.incomplete(context, root_state));
        }
        let tried = async {
            if !self.journal().is_attended() {
                self.check_nothing_is_lost(&root_state.survey)?;
            }
            self.trial_plan(root_state, orders, &mut findings).await
        };
        match tried.await {
            Err(problem) if problem.failure.kind.is_transient() => return Err(problem.failure),
            Err(problem) => {
                findings.push(Finding::blocker(problem.kind, EVERY_POOL, problem.failure.message))
            }
            Ok(()) => {}
        }
        Ok(findings.into_iter().sorted().dedup().collect())
    }

    async fn trial_plan(
        &self,
        root_state: &RootState,
        orders: &Orders,
        findings: &mut Vec<Finding>,
    ) -> Result<(), PlanFailure> {
        let survey = &root_state.survey;
        // A wrong mark is for the planner to report, and for the destroy to refuse.
        let entries = orders.destroy.iter().map(|request| self.entry_to_remove(survey, request));
        let remove: BTreeSet<String> = entries.filter_map(|entry| entry.ok()?).collect();
        let mut make = Vec::new();
        for request in orders.create.iter().filter(|request| !remove.contains(&request.name)) {
            match self.admit(survey, request) {
                Ok(()) => make.push(request),
                Err(failure) => {
                    let pool = &request.pool;
                    findings.push(Finding::blocker(FindingKind::NotOurs, pool, failure.message));
                }
            }
        }
        loop {
            let Err(problem) = self.approve(root_state, &make, &remove, false).await else {
                return Ok(());
            };
            let mut stopped = BTreeSet::new();
            for request in &make {
                if let Some(own) = blame(self, &problem, request)
                    && stopped.insert(&request.pool)
                {
                    findings.push(Finding::blocker(own.kind, &request.pool, own.failure.message));
                }
            }
            if stopped.is_empty() {
                return Err(problem);
            }
            make.retain(|request| !stopped.contains(&request.pool));
        }
    }

    fn local_state(&self) -> Option<Finding> {
        let text = format!(
            "the state of {} is a local file, so nobody else can change these pools, and losing it \
             loses track of their machines; move it to a backend with locking",
            self.name()
        );
        self.has_local_state().then(|| Finding::warning(FindingKind::LocalState, EVERY_POOL, text))
    }

    /// Entries whose machine is gone or half made, which a person's own apply would make anew.
    fn incomplete(&self, context: &Context, root_state: &RootState) -> Vec<Finding> {
        let survey = &root_state.survey;
        let ours = survey.machines.iter().filter(|(_, entry)| entry.cluster == context.cluster.uid);
        let incomplete = ours.filter(|(name, _)| !survey.is_whole(name));
        let findings = incomplete.map(|(name, entry)| {
            let what = match &entry.id {
                Some(id) if !survey.found.contains_key(name) => &format!("{id} is gone"),
                Some(_) => "it is tainted",
                None => "it is unfinished",
            };
            let advice = match entry.id {
                Some(_) => &format!("poolkeeper node remove {name}"),
                None => {
                    "poolkeeper apply, or if no pool has it, delete its entry and apply the root"
                }
            };
            let text = format!(
                "{what}, and a `{} apply` of your own would make it anew; run: {advice}",
                self.tool()
            );
            Finding::warning(FindingKind::MachineGone, name, text)
        });
        findings.filter(|_| !self.journal().is_attended()).collect()
    }
}

/// This machine's own part in a plan that failed: an error at its resources, or at the look-up of its
/// flavor or image.
pub(super) fn blame(
    root: &Root,
    problem: &PlanFailure,
    request: &CreateRequest,
) -> Option<PlanFailure> {
    let is_general =
        |error: &Diagnostic| error.kind().is_transient() || error.is_about_credentials();
    if problem.errors.iter().any(is_general) {
        return None;
    }
    let at = |key: &str| problem.errors.iter().find(|error| error.concerns(key));
    let shape = root.config.with_defaults(&request.shape);
    for (noun, name) in [("flavor", shape.flavor), ("image", shape.image)] {
        if let Some(name) = name
            && let Some(error) = at(&name)
        {
            let failure = Failure::refused(format!(
                "the root module cannot find the {noun} {name:?} ({}); name one that the cloud has",
                error.describe()
            ));
            return Some(PlanFailure { kind: FindingKind::UnknownShape, ..failure.into() });
        }
    }
    let error = at(&request.name)?;
    let is_shape = error.says(&["flavor", "image", "bootvolumegib"]);
    let kind = if is_shape { FindingKind::UnknownShape } else { FindingKind::ProviderUnready };
    Some(PlanFailure { kind, ..root.explain("plan", std::slice::from_ref(error)).into() })
}
