//! What would stop a change, found by plans that take no lock and are never applied.

use std::collections::BTreeSet;

use poolkeeper_model::{Context, CreateRequest, Failure, Finding, FindingKind, Orders};

use super::change::Standing;
use super::log::Diagnostic;
use super::root::Root;
use super::run::Trouble;

/// The object of a finding that concerns every pool.
const EVERY_POOL: &str = "root module";

impl Root {
    pub async fn preflight(
        &self,
        context: &Context,
        orders: &Orders,
    ) -> Result<Vec<Finding>, Failure> {
        let mut findings = Vec::new();
        let standing = &self.standing().await?;
        if orders.is_empty() {
            findings.extend(self.local_state());
            findings.extend(self.unwhole(context, standing));
        }
        let tried = async {
            if !self.journal().is_attended() {
                self.check_nothing_is_lost(&standing.survey)?;
            }
            self.try_out(standing, orders, &mut findings).await
        };
        match tried.await {
            Err(trouble) if trouble.failure.kind.is_transient() => return Err(trouble.failure),
            Err(trouble) => {
                findings.push(Finding::blocker(trouble.kind, EVERY_POOL, trouble.failure.message))
            }
            Ok(()) => {}
        }
        findings.sort();
        findings.dedup();
        Ok(findings)
    }

    async fn try_out(
        &self,
        standing: &Standing,
        orders: &Orders,
        findings: &mut Vec<Finding>,
    ) -> Result<(), Trouble> {
        let survey = &standing.survey;
        // A wrong mark is for the planner to report, and for the destroy to refuse.
        let doomed =
            orders.destroy.iter().flat_map(|request| self.doomed_name(survey, request)).flatten();
        let remove: BTreeSet<String> = doomed.collect();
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
            let Err(trouble) = self.approve(standing, &make, &remove, false).await else {
                return Ok(());
            };
            let mut stopped = BTreeSet::new();
            for request in &make {
                if let Some(own) = blame(self, &trouble, request)
                    && stopped.insert(&request.pool)
                {
                    findings.push(Finding::blocker(own.kind, &request.pool, own.failure.message));
                }
            }
            if stopped.is_empty() {
                return Err(trouble);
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
    fn unwhole(&self, context: &Context, standing: &Standing) -> Vec<Finding> {
        let survey = &standing.survey;
        let ours = survey.machines.iter().filter(|(_, entry)| entry.cluster == context.cluster.uid);
        let unwhole = ours.filter(|(name, _)| !survey.is_whole(name));
        let findings = unwhole.map(|(name, entry)| {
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
pub(super) fn blame(root: &Root, trouble: &Trouble, request: &CreateRequest) -> Option<Trouble> {
    let is_general =
        |error: &Diagnostic| error.kind().is_transient() || error.is_about_credentials();
    if trouble.errors.iter().any(is_general) {
        return None;
    }
    let at = |key: &str| trouble.errors.iter().find(|error| error.concerns(key));
    let shape = root.config.with_defaults(&request.shape);
    for (noun, name) in [("flavor", shape.flavor), ("image", shape.image)] {
        if let Some(name) = name
            && let Some(error) = at(&name)
        {
            let failure = Failure::refused(format!(
                "the root module cannot find the {noun} {name:?} ({}); name one that the cloud has",
                error.describe()
            ));
            return Some(Trouble { kind: FindingKind::UnknownShape, ..failure.into() });
        }
    }
    let error = at(&request.name)?;
    let is_shape = error.says(&["flavor", "image", "bootvolumegib"]);
    let kind = if is_shape { FindingKind::UnknownShape } else { FindingKind::ProviderUnready };
    Some(Trouble { kind, ..root.explain("plan", std::slice::from_ref(error)).into() })
}
