//! The one path of every changing command: plan, ask, write the intent, and attend the run.

mod ask;
mod attend;
mod diff;
mod draft;
mod flags;
mod forecast;
mod gates;
mod hand_set;
mod intent;
pub mod intents;
mod losses;
mod orders;
mod plan;
pub mod pools;
mod preflight;
mod proof;
mod quorum;
mod recheck;
mod rolls;
mod warnings;

use poolkeeper_cluster::{is_taken_over, process};
use poolkeeper_model::{Run, RunPhase, RunSpec};
use poolkeeper_planner::pool_statuses;

pub use self::ask::confirm;
pub use self::attend::{attend, interrupted};
pub use self::diff::{FieldChange, PoolAction, PoolChange};
pub use self::flags::{ChangeFlags, Consent, LossFlags};
pub use self::gates::idle_gate;
pub use self::intent::Intent;
use self::intent::write_intent;
pub use self::losses::Source;
pub use self::plan::Plan;
pub use self::preflight::add_surroundings;
use crate::error::{Exit, Result};
use crate::files::roster::Roster;
use crate::output::{self, Format, Stream};
use crate::session::Session;

const LONGEST_COMMAND: usize = 500;

/// Plans, and prints the plan as the command's result.
pub async fn show_plan(session: &mut Session, intent: &Intent, format: Format) -> Result<Plan> {
    let plan = Plan::make(session, intent).await?;
    format.print(&plan, || output::plan::render(&plan, &session.snapshot, Stream::Results))?;
    Ok(plan)
}

pub async fn carry_out(
    mut session: Session,
    intent: Intent,
    flags: &ChangeFlags,
    format: Format,
) -> Result {
    if flags.consent.dry_run {
        return Ok(show_plan(&mut session, &intent, format).await?.exit());
    }
    let mut plan = Plan::make(&mut session, &intent).await?;
    let tidying =
        flags.consent.yes && !plan.is_blocked() && has_loose_ends(&session, &plan).await?;
    if !plan.has_work() && !tidying {
        format.print(&plan, || output::plan::render(&plan, &session.snapshot, Stream::Results))?;
        if plan.is_blocked() {
            output::tell("Nothing was changed.");
        }
        return Ok(plan.exit());
    }
    output::tell(output::plan::render(&plan, &session.snapshot, Stream::Progress));
    if plan.is_blocked() {
        output::tell("Pools with a blocker are left as they are; the others can go ahead.");
    }
    approve(&mut plan, flags.consent)?;
    if !flags.consent.yes {
        // The question may have stood for a long time. Without a quorum nothing can be read.
        plan.confirm_quorum(&session).await?;
        plan.counted_runs = plan.recheck(&session).await?;
    }
    execute(&session, &intent, &plan, flags, format).await
}

/// Returns only on a yes, which may also be a yes to remembering the plan's losses.
pub fn approve(plan: &mut Plan, consent: Consent) -> Result<()> {
    plan.remembers |= ask::ask(consent, !plan.remembers && !plan.newly_accepted().is_empty())?;
    Ok(())
}

/// Writes the intent of a plan that has been approved, and sees its run through.
pub async fn execute(
    session: &Session,
    intent: &Intent,
    plan: &Plan,
    flags: &ChangeFlags,
    format: Format,
) -> Result {
    let asked = |started_at| RunSpec {
        command: command_line(),
        caller: caller(),
        deadline: flags.timeout.map(|timeout| timeout.after(started_at)),
        ..RunSpec::default()
    };
    let run = begin(session, intent, plan, asked).await?;
    let exit = match flags.detach {
        true => attend::detach(session, &run, plan, format).await?,
        false => attend(session, run.name(), plan, format).await?,
    };
    Ok(if exit == Exit::Done { plan.exit() } else { exit })
}

/// Records the approval and then the intent. `asked` says who asks for what, given the time.
pub async fn begin(
    session: &Session,
    intent: &Intent,
    plan: &Plan,
    asked: impl FnOnce(jiff::Timestamp) -> RunSpec,
) -> Result<Run> {
    let cluster = &session.cluster;
    plan.confirm_quorum(session).await?;
    proof::try_settings(session, intent, plan).await?;
    Roster::refresh(&session.site, cluster, &session.snapshot).await;
    cluster.install_crds().await?;
    let started_at = cluster.now();
    let (approval, ailing) = (plan.approval.clone(), session.snapshot.site.ailing.clone());
    let mut spec = RunSpec { started_at, approval, ailing, ..asked(started_at) };
    spec.command.truncate(spec.command.floor_char_boundary(LONGEST_COMMAND));
    let run = plan.open_run(session, spec).await?;
    let writing = async {
        let losses = plan.newly_accepted();
        if plan.remembers && !losses.is_empty() {
            cluster.remember_losses(&losses, &run.spec.caller).await?;
        }
        write_intent(session, intent, plan).await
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

/// A run that was killed after its last step leaves no work, but its record is still open.
async fn has_loose_ends(session: &Session, plan: &Plan) -> Result<bool> {
    let snapshot = &session.snapshot;
    let covered = |pool: &String| plan.approval.covering(pool, None).is_some();
    let abandoned = snapshot.runs.values().any(|run| is_taken_over(snapshot, run, &plan.approval));
    let statuses = pool_statuses(snapshot, &poolkeeper_planner::plan(snapshot));
    let outdated = snapshot
        .pools
        .iter()
        .any(|(name, pool)| covered(name) && statuses.get(name) != Some(&pool.status));
    Ok(abandoned || outdated || (snapshot.pools.is_empty() && !session.cluster.has_crds().await?))
}

/// The command as it was typed, less the site file's path, which means nothing to anyone else.
fn command_line() -> String {
    let mut words = vec!["poolkeeper".to_owned()];
    let mut arguments = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    while let Some(word) = arguments.next() {
        match word.as_str() {
            "--site" => drop(arguments.next()),
            _ if word.starts_with("--site=") => {}
            _ => words.push(output::shell_word(&word)),
        }
    }
    words.join(" ")
}

fn caller() -> String {
    let user =
        nix::unistd::User::from_uid(nix::unistd::getuid()).ok().flatten().map(|user| user.name);
    format!(
        "{}@{}",
        user.unwrap_or_else(|| nix::unistd::getuid().to_string()),
        process::this().host
    )
}
