//! When the hosts' certificates expire.

use jiff::Timestamp;
use poolkeeper_model::{Examination, Finding, FindingKind, Purpose};
use poolkeeper_planner::health::days_left;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Error, Result, Session};

#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Expiry {
    pub node: String,
    pub path: String,
    #[schemars(with = "String")]
    pub purpose: Purpose,
    pub days_left: i64,
    pub expires_at: Timestamp,
}

/// The JSON of `poolkeeper certs list`.
#[derive(Serialize)]
pub struct Listing {
    pub certificates: Vec<Expiry>,
    /// The hosts that could not be asked.
    pub findings: Vec<Finding>,
}

/// The soonest first.
pub(crate) fn expiries(examination: &Examination) -> Vec<Expiry> {
    let mut all = Vec::new();
    for (node, report) in examination.reports() {
        for certificate in &report.certificates {
            let Some(contents) = &certificate.contents else { continue };
            let (path, purpose) = (certificate.path.clone(), certificate.purpose);
            let (days_left, expires_at) =
                (days_left(contents, examination.now), contents.not_after);
            all.push(Expiry { node: node.into(), path, purpose, days_left, expires_at });
        }
    }
    all.sort_by_key(|expiry| expiry.days_left);
    all
}

/// Of that host, or of all.
pub async fn list(session: &Session, node: Option<&str>) -> Result<Listing> {
    let diagnostics = session.diagnostics().await?;
    if diagnostics.hosts.is_empty() {
        return Err(Error::invalid(
            "the cluster's machines are simulated, and have no certificates to read",
        ));
    } else if let Some(name) = node.filter(|name| diagnostics.find(name).is_none()) {
        return Err(session.no_machine(name));
    }
    let examination = diagnostics.examine(|known| node.is_none_or(|name| known.node == name)).await;
    let unexamined = examination.hosts.iter().filter_map(|(name, report)| {
        let failure = report.as_ref().err()?.clone().into_failure(name);
        Some(Finding::blocker(FindingKind::HostUnreachable, name, failure.message))
    });
    Ok(Listing { certificates: expiries(&examination), findings: unexamined.collect() })
}
