//! The one path of every changing command: plan, ask, write the intent, and attend the run.

mod ask;
mod attend;
mod flags;
mod forecast;
mod foresee;
pub mod intents;
mod orders;
mod plan;
pub mod pools;
mod quorum;
mod rolls;

use std::collections::BTreeMap;
use std::sync::Arc;

use poolkeeper_cluster::{Cluster, Error as ClusterError, is_attended, process};
use poolkeeper_model::{
    Adopting, Finding, Losses, Machine, MachineState, Node, NodePool, Rejoin, Revision, Run,
    RunPhase, RunSpec,
};
use poolkeeper_planner::{Scope, pool_statuses, transition};

pub use self::ask::confirm;
pub use self::attend::{attend, interrupted};
pub use self::flags::{ChangeFlags, Consent, LossFlags};
pub use self::plan::{FieldChange, Plan, PoolAction, PoolChange};
use crate::error::{Exit, Result};
use crate::files::roster::Roster;
use crate::output::{self, Format, Stream};
use crate::session::Session;

const LONGEST_COMMAND: usize = 500;

/// What a command wants the records to say.
pub struct Intent {
    pub scope: Scope,
    /// Pools to create, or records with a new spec.
    pub pools: Vec<NodePool>,
    /// What machines should be, by name.
    pub machines: Vec<(String, MachineState)>,
    /// Machines to replace: each by itself, or with its pool while that asks for this revision.
    pub replaced: Vec<(String, Option<Revision>)>,
    /// An imported machine to take over, by name.
    pub adoption: Option<(String, Adopting)>,
    /// A node to bring back, by name.
    pub rejoin: Option<(String, Rejoin)>,
    /// What the command has found out by itself.
    pub findings: Vec<Finding>,
    /// What else will change at a provider, a line each.
    pub notes: Vec<String>,
    pub losses: Losses,
}

impl Intent {
    pub fn new(scope: Scope) -> Self {
        Self {
            scope,
            pools: Vec::new(),
            machines: Vec::new(),
            replaced: Vec::new(),
            adoption: None,
            rejoin: None,
            findings: Vec::new(),
            notes: Vec::new(),
            losses: Losses::default(),
        }
    }

    pub fn for_pool(pool: NodePool) -> Self {
        let scope = Scope::pool(pool.name());
        Self { pools: vec![pool], ..Self::new(scope) }
    }

    pub fn for_machine(machine: &Machine, state: MachineState) -> Self {
        let (pool, name) = (machine.spec.pool.clone(), machine.name().to_owned());
        Self { machines: vec![(name.clone(), state)], ..Self::new(Scope::Machine { pool, name }) }
    }

    fn ask_for(&self, machine: &mut Machine, state: MachineState, node: Option<&Node>) {
        transition::ask_for(machine, state, node);
        let own = self.rejoin.as_ref().filter(|(name, _)| name == machine.name());
        machine.spec.rejoin = own.map(|(_, rejoin)| rejoin.clone());
    }

    pub fn accepting(self, losses: LossFlags) -> Self {
        Self { losses: losses.into(), ..self }
    }
}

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
    let plan = Plan::make(&mut session, &intent).await?;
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
    confirm(flags.consent)?;
    execute(&session, &intent, &plan, flags, format).await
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
    plan.quorum.confirm(session, |pool| plan.approval.pools.contains_key(pool)).await?;
    Roster::refresh(&session.site, cluster, &session.snapshot).await;
    cluster.install_crds().await?;
    let started_at = cluster.now();
    let (approval, ailing) = (plan.approval.clone(), session.snapshot.site.ailing.clone());
    let mut spec = RunSpec { started_at, approval, ailing, ..asked(started_at) };
    spec.command.truncate(spec.command.floor_char_boundary(LONGEST_COMMAND));
    let run = cluster.open_run(spec).await?;
    match write_intent(session, intent, plan).await {
        Ok(generations) => Ok(cluster.start_run(&run, &generations).await?),
        Err(error) => {
            let phase = if error.is_conflict() { RunPhase::Blocked } else { RunPhase::Failed };
            _ = cluster.close_run(&run, phase, &[]).await;
            Err(error.into())
        }
    }
}

/// A run that was killed after its last step leaves no work, but its books are still open.
async fn has_loose_ends(session: &Session, plan: &Plan) -> Result<bool> {
    let snapshot = &session.snapshot;
    let covered = |pool: &String| plan.approval.covering(pool, None).is_some();
    let abandoned = snapshot.runs.values().any(|run| {
        let mut pools = run.spec.approval.pools.keys();
        run.is_open()
            && !is_attended(run, snapshot.now)
            && pools.all(|p| covered(p) || !snapshot.pools.contains_key(p))
    });
    let statuses = pool_statuses(snapshot, &poolkeeper_planner::plan(snapshot));
    let outdated = snapshot
        .pools
        .iter()
        .any(|(name, pool)| covered(name) && statuses.get(name) != Some(&pool.status));
    Ok(abandoned || outdated || (snapshot.pools.is_empty() && !session.cluster.has_crds().await?))
}

/// Each write goes through only if what it replaces is still what the plan was made from.
/// Returns each pool's generation, by its UID.
async fn write_intent(
    session: &Session,
    intent: &Intent,
    plan: &Plan,
) -> std::result::Result<BTreeMap<String, i64>, ClusterError> {
    let (cluster, snapshot) = (&session.cluster, &session.snapshot);
    let approved = |pool: &str| plan.approval.pools.contains_key(pool);
    let known = snapshot.pools.values().filter(|pool| approved(pool.name()));
    let mut generations: BTreeMap<String, i64> =
        known.map(|pool| (pool.metadata.uid.clone(), pool.metadata.generation)).collect();
    for pool in intent.pools.iter().filter(|pool| approved(pool.name())) {
        let written = match snapshot.pools.get(pool.name()) {
            None => cluster.create(pool).await?,
            Some(old) => {
                let change = |live: &mut NodePool| {
                    live.spec = pool.spec.clone();
                    live.metadata.labels = pool.metadata.labels.clone();
                    live.metadata.annotations = pool.metadata.annotations.clone();
                };
                update_if(cluster, old, |live| live.spec == old.spec, change).await?
            }
        };
        generations.insert(written.metadata.uid, written.metadata.generation);
    }
    for (name, state) in &intent.machines {
        let Some(old) = snapshot.machines.get(name).filter(|m| approved(&m.spec.pool)) else {
            continue;
        };
        let node = snapshot.node_of(old);
        let unchanged =
            |live: &Machine| live.spec == old.spec && live.can_be_kept() == old.can_be_kept();
        update_if(cluster, old, unchanged, |live| intent.ask_for(live, *state, node)).await?;
    }
    for (name, revision) in &intent.replaced {
        if let Some(old) = snapshot.machines.get(name).filter(|m| approved(&m.spec.pool)) {
            let ask = |live: &mut Machine| transition::ask_to_replace(live, revision.as_ref());
            update_if(cluster, old, |live| live.spec.uid == old.spec.uid, ask).await?;
        }
    }
    if let Some((name, adopting)) = &intent.adoption
        && let Some(old) = snapshot.machines.get(name).filter(|m| approved(&m.spec.pool))
    {
        let ask = |live: &mut Machine| live.spec.adopting = Some(adopting.clone());
        update_if(cluster, old, |live| live.spec == old.spec, ask).await?;
    }
    Ok(generations)
}

async fn update_if<R: poolkeeper_cluster::Record>(
    cluster: &Cluster,
    old: &Arc<R>,
    unchanged: impl Fn(&R) -> bool,
    change: impl Fn(&mut R),
) -> std::result::Result<R, ClusterError> {
    let overtaken = std::sync::atomic::AtomicBool::new(false);
    let guarded = |live: &mut R| match unchanged(live) {
        true => change(live),
        false => overtaken.store(true, std::sync::atomic::Ordering::Relaxed),
    };
    // A change that changes nothing sends nothing, and so would not notice a newer version.
    let live = cluster
        .record::<R>(&old.meta().name)
        .await?
        .filter(|live| live.meta().uid == old.meta().uid);
    let written = match live {
        Some(live) => Some(cluster.update(&live, guarded).await?),
        None => None,
    };
    let changed = || ClusterError::Changed(format!("the {} {}", R::KIND, old.meta().name));
    written.filter(|_| !overtaken.into_inner()).ok_or_else(changed)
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
