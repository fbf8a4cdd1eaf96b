//! The checks that need the cluster to answer.

use poolkeeper_model::{Finding, FindingKind, Prospects};
use poolkeeper_planner::Scope;

use super::Checkup;
use crate::change::{Intent, Plan};
use crate::error::Result;
use crate::files::site::SiteFile;
use crate::session::Session;

/// A cluster that does not answer is a finding, so that the other checks are still made.
pub async fn connect(site: SiteFile, checkup: &mut Checkup) -> Option<Session> {
    let name = site.cluster.clone();
    let opened = Session::open(site).await;
    let failure = opened.as_ref().err().map(|error| error.text());
    let finding = failure.map(|text| Finding::blocker(FindingKind::ClusterUnreachable, name, text));
    checkup.add("the API server", finding);
    opened.ok()
}

/// What `plan` would say, and whether each provider answers.
pub async fn pools_and_providers(session: &mut Session, checkup: &mut Checkup) -> Result<()> {
    let mut findings = Plan::make(session, &Intent::new(Scope::Everything)).await?.findings;
    for (name, view) in &session.snapshot.site.providers {
        // To a plan that is a warning, since it may not need the provider.
        let is_about_it = |finding: &mut Finding| {
            finding.kind == FindingKind::ProviderUnreachable && finding.object == *name
        };
        let own = findings.extract_if(.., is_about_it).map(|finding| match view.answer() {
            Some(_) => finding,
            None => Finding::blocker(finding.kind, finding.object, finding.message),
        });
        checkup.add(format!("provider {name}"), own);
    }
    checkup.add("the pools and their machines", findings);
    Ok(())
}

pub async fn joiners(session: &Session, checkup: &mut Checkup) {
    let context = poolkeeper_engine::context(&session.snapshot);
    for (name, joiner) in &session.site.backends.joiners {
        let failure = joiner.foresee(&context, &Prospects::default()).await.err();
        let finding =
            |failure| Finding::blocker(FindingKind::JoinerUnready, name, format!("{failure}"));
        checkup.add(format!("joiner {name}"), failure.map(finding));
    }
}
