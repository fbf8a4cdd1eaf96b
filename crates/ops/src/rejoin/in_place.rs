//! Repairs for which no Run can be written: the API server is down, or the host is no Node.

use std::time::Duration;

use poolkeeper_engine::Diagnostics;
use poolkeeper_files::site::SiteFile;
use poolkeeper_model::{HostAction, Repair, Role};
use poolkeeper_planner::health::{Diagnosis, Subject};
use tokio::time::Instant;

use super::{Case, Request};
use crate::{Result, Session};

/// For an API server or an etcd member whose host has just been repaired.
const PATIENCE: Duration = Duration::from_mins(3);

/// The repairs of one host that need only SSH.
pub struct InPlace<'a> {
    name: String,
    diagnostics: Diagnostics<'a>,
    case: Case,
    /// Whether anything is wrong, also what would take more than these repairs.
    pub is_ailing: bool,
}

async fn awaited<T>(mut look: impl AsyncFnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match look().await {
            None if Instant::now() < deadline => tokio::time::sleep(Duration::from_secs(1)).await,
            found => return found,
        }
    }
}

impl<'a> InPlace<'a> {
    pub async fn plan(
        request: &Request,
        mut diagnostics: Diagnostics<'a>,
        role: Role,
    ) -> Result<Self> {
        let (name, rebuild) = (request.node.as_str(), request.rebuild);
        let subject =
            Subject { name, role, is_on_record: false, rebuild, machine: None, node: None };
        let mut case = request.examine(&mut diagnostics, subject).await?;
        let is_ailing = !case.diagnosis.repairs.is_empty();
        case.diagnosis.repairs.retain(|repair| match repair {
            // New credentials need a join token, and a new address may need the inventory to be
            // reviewed.
            Repair::RenewCredentials | Repair::Readdress => false,
            other => other.is_in_place() || *other == Repair::TrustKey,
        });
        Ok(Self { name: name.to_owned(), diagnostics, case, is_ailing })
    }

    pub fn diagnosis(&self) -> &Diagnosis {
        &self.case.diagnosis
    }

    pub async fn perform(&self) -> Result<()> {
        let Case { examination, report, diagnosis } = &self.case;
        self.diagnostics.host_ops.perform(report, HostAction::TrustKey).await?;
        let tell = |text: &str| tracing::info!("{}: {text}", self.name);
        Ok(self.diagnostics.repair(report, (diagnosis, examination), None, &tell).await?)
    }

    /// `None` if the API server stays down.
    pub async fn await_api(&self, site: &SiteFile) -> Option<Session> {
        tracing::info!("{}: waiting for the API server", self.name);
        let host = &self.case.report.host;
        awaited(async || {
            let server = self.diagnostics.host_ops.examine(host).await.ok()?.api_server;
            server.is_none_or(|server| server.is_ready).then_some(())?;
            Session::open(site.clone()).await.ok()
        })
        .await
    }

    /// Whether its etcd member has come to be healthy.
    pub async fn await_member(&self) -> bool {
        let addresses = self.case.report.etcd_addresses();
        let is_back = awaited(async || {
            let etcd = self.diagnostics.etcd_without("").await.ok()?;
            etcd.member_of(&self.name, &addresses)?.is_sound().then_some(())
        });
        is_back.await.is_some()
    }
}
