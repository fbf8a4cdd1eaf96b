use clap::Args;
use jiff::Timestamp;
use poolkeeper_model::{Condition, FindingKind, Labels, Revision, Role, Snapshot, Taint, Version};
use poolkeeper_planner::{Next, plan, pool_statuses};
use serde::Serialize;

use super::Global;
use crate::error::{Exit, Result};
use crate::output::table::{fitted, table};
use crate::output::{self, Stream, age, or_blank};

/// List the pools
#[derive(Args)]
pub struct List {}

/// A pool as it is now, which its record's status may not say yet.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolView {
    pub name: String,
    pub role: Role,
    pub size: u32,
    pub ready: u32,
    /// Machines that are on their way out, and count towards neither of those.
    pub leaving: u32,
    pub min_size: Option<u32>,
    pub max_size: Option<u32>,
    pub autoscale: bool,
    pub status: String,
    pub reason: String,
    pub version: Option<Version>,
    pub flavor: Option<String>,
    pub image: Option<String>,
    /// What the pool asks for and is not given: the three fields above are what it went back to.
    pub rolled_back: Option<Revision>,
    pub paused: bool,
    pub provider: Option<String>,
    pub joiner: Option<String>,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub conditions: Vec<Condition>,
    pub created_at: Option<Timestamp>,
}

impl PoolView {
    pub fn status_in_words(&self) -> String {
        match (self.paused, &self.rolled_back) {
            (true, _) => format!("{} (paused)", self.status),
            (_, Some(_)) => format!("{} (rolled back)", self.status),
            _ => self.status.clone(),
        }
    }
}

pub fn views(snapshot: &Snapshot, next: &Next) -> Vec<PoolView> {
    let views = pool_statuses(snapshot, next).into_iter().map(|(name, status)| {
        let pool = &snapshot.pools[&name];
        let spec = pool.without_rejected().spec;
        PoolView {
            role: spec.role,
            size: pool.wanted_size(spec.size.unwrap_or_else(|| snapshot.staying(&name))),
            ready: status.ready,
            leaving: status.size - snapshot.staying(&name),
            min_size: spec.min_size,
            max_size: spec.max_size,
            autoscale: spec.autoscale,
            status: status.phase,
            reason: status.reason,
            version: spec.version,
            flavor: spec.machine.flavor,
            image: spec.machine.image,
            rolled_back: pool.hold().map(|hold| hold.rejected.clone()),
            paused: spec.roll.paused,
            provider: spec.provider,
            joiner: spec.joiner,
            labels: spec.labels,
            taints: spec.taints,
            conditions: status.conditions,
            created_at: pool.metadata.creation_timestamp,
            name,
        }
    });
    views.collect()
}

impl List {
    pub async fn run(self, global: &Global) -> Result {
        let snapshot = global.session().await?.snapshot;
        let next = plan(&snapshot);
        let pools = views(&snapshot, &next);
        global.output.print(&pools, || {
            let rows = pools.iter().map(|pool| {
                [
                    pool.name.clone(),
                    pool.role.to_string(),
                    match pool.leaving {
                        0 => format!("{}/{}", pool.ready, pool.size),
                        leaving => format!("{}/{} ({leaving} leaving)", pool.ready, pool.size),
                    },
                    or_blank(&pool.min_size),
                    or_blank(&pool.max_size),
                    or_blank(&pool.version),
                    or_blank(&pool.flavor),
                    pool.status_in_words(),
                    age(pool.created_at, snapshot.now),
                ]
            });
            fitted(table(
                ["NAME", "ROLE", "READY", "MIN", "MAX", "VERSION", "FLAVOR", "STATUS", "AGE"],
                rows,
            ))
        })?;

        // Pools that cannot be listed must not pass for pools that do not exist.
        let unlisted = next.reports.iter().map(|report| &report.finding).filter(|finding| {
            matches!(finding.kind, FindingKind::InvalidRecord | FindingKind::OrphanedMachine)
                && !snapshot.pools.contains_key(&finding.object)
        });
        unlisted.for_each(|finding| output::tell(Stream::Progress.finding(finding)));
        if pools.is_empty() && snapshot.machines.is_empty() {
            output::tell(
                "No pools yet. To describe the nodes that the cluster has, run: poolkeeper import",
            );
        } else if snapshot.acting.is_empty() && !next.steps.is_empty() {
            output::tell("There is work that no run is doing. To see it, run: poolkeeper plan");
        }
        Ok(Exit::Done)
    }
}
