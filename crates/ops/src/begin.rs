//! Turns an admitted plan into a Run, and writes its intent.

use futures::TryStreamExt;
use poolkeeper_cluster::is_taken_over;
use poolkeeper_engine::{HOSTS_AT_ONCE, host_of};
use poolkeeper_model::{Action, Interval, Run, RunPhase, RunSpec};
use poolkeeper_planner::pool_statuses;

use crate::approval::Admitted;
use crate::intent::write_intent;
use crate::plan::try_settings;
use crate::{HostScript, Intent, Plan, Result, Roster, Session};

const LONGEST_COMMAND: usize = 500;

/// Records the approval and then the intent. `asked` has the command and the caller. The `timeout`
/// counts from when the run is recorded.
pub async fn begin(
    session: &Session,
    intent: &Intent,
    plan: Admitted<'_>,
    asked: RunSpec,
    timeout: Option<Interval>,
) -> Result<Run> {
    let cluster = &session.cluster;
    plan.confirm_quorum(session).await?;
    try_settings(session, intent, &plan).await?;
    send_script(session, intent, &plan).await?;
    Roster::refresh(&session.site, cluster, &session.snapshot).await;
    cluster.install_crds().await?;
    let started_at = cluster.now();
    let (approval, ailing) = (plan.approval.clone(), session.snapshot.site.ailing.clone());
    let deadline = timeout.map(|timeout| timeout.after(started_at));
    let mut spec = RunSpec { started_at, deadline, approval, ailing, ..asked };
    spec.command.truncate(spec.command.floor_char_boundary(LONGEST_COMMAND));
    let run = plan.open_run(session, spec).await?;
    let writing = async {
        let losses = plan.newly_accepted();
        if plan.remembers && !losses.is_empty() {
            cluster.remember_losses(&losses, &run.spec.caller).await?;
        }
        write_intent(session, intent, &plan.approval).await
    };
    match writing.await {
        Ok(generations) => Ok(cluster.start_run(&run, &generations).await?),
        Err(error) => {
            let phase = if error.is_conflict() { RunPhase::Blocked } else { RunPhase::Failed };
            _ = cluster.close_run(&run, phase, &[]).await;
            Err(error.into())
        }
    }
}

/// Before anything is recorded, so that whoever does the work finds it on the hosts.
async fn send_script(session: &Session, intent: &Intent, plan: &Plan) -> Result<()> {
    let Some(HostScript(text)) = &intent.script else { return Ok(()) };
    let diagnostics = session.diagnostics().await?;
    let prepared = plan.steps.iter().filter(|step| step.action == Action::Maintain);
    let approved = prepared.filter(|step| plan.approval.pools.contains_key(&step.pool));
    let nodes = approved.filter_map(|step| session.snapshot.nodes.get(&step.machine));
    let hosts = Vec::from_iter(nodes.map(|node| host_of(&diagnostics.hosts, node)));
    let send = |on| {
        let host_ops = diagnostics.host_ops;
        async move { host_ops.send_script(&on, text).await }
    };
    Ok(futures::stream::iter(hosts).try_for_each_concurrent(HOSTS_AT_ONCE, send).await?)
}

/// A run that was killed after its last step leaves no work, but its record is still open.
pub async fn has_loose_ends(session: &Session, plan: &Plan) -> Result<bool> {
    let snapshot = &session.snapshot;
    let covered = |pool: &String| plan.approval.covering(pool, None).is_some();
    let abandoned = snapshot.runs.values().any(|run| is_taken_over(snapshot, run, &plan.approval));
    let statuses = pool_statuses(snapshot, &poolkeeper_planner::plan(snapshot));
    let mut pools = snapshot.pools.iter();
    let outdated =
        pools.any(|(name, pool)| covered(name) && statuses.get(name) != Some(&pool.status));
    Ok(abandoned || outdated || (snapshot.pools.is_empty() && !session.cluster.has_crds().await?))
}
