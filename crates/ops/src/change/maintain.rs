//! The intent of patching and rebooting hosts, and of renewing their certificates.

use itertools::Itertools;
use poolkeeper_cluster::is_live;
use poolkeeper_model::{
    Amount, Finding, FindingKind, Lifecycle, Machine, MachineState, Maintenance, Snapshot, names,
};
use poolkeeper_planner::Scope;
use sha2::{Digest, Sha256};

use crate::{Error, Intent, Result, Session, pools};

/// It travels as one variable of a shell.
const LONGEST_SCRIPT: usize = 1 << 20;

/// The nodes that a command names.
#[derive(Clone, Debug)]
pub enum Targets {
    All,
    Pool(String),
    Nodes(Vec<String>),
}

impl std::fmt::Display for Targets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::All => write!(f, "pool maintain --all"),
            Self::Pool(name) => write!(f, "pool maintain {name}"),
            Self::Nodes(names) => write!(f, "node maintain {}", names.join(" ")),
        }
    }
}

/// A script's text, which goes to the hosts and into no record.
#[derive(Clone)]
pub struct HostScript(pub(crate) String);

impl std::fmt::Debug for HostScript {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.digest())
    }
}

impl HostScript {
    /// `name` is what to call it in an error.
    pub fn new(text: &str, name: impl std::fmt::Display) -> Result<Self> {
        let problem = match text {
            _ if text.trim().is_empty() => "is empty",
            _ if text.contains('\0') => "is not text; have a script download that program",
            _ if text.len() > LONGEST_SCRIPT => "is over 1 MiB; have it download what is large",
            // A shell takes a carriage return for part of a word.
            _ => return Ok(Self(text.replace("\r\n", "\n"))),
        };
        Err(Error::invalid(format!("the script {name} {problem}")))
    }

    pub fn digest(&self) -> String {
        hex::encode(Sha256::digest(&self.0))
    }
}

/// A run keeps to what it has approved, and would end as if that were done.
pub(super) fn check_idle(snapshot: &Snapshot, pool: &str) -> Result<()> {
    let mut live = snapshot.runs.values().filter(|run| is_live(run, snapshot.now));
    match live
        .find(|run| run.spec.approval.pools.get(pool).is_some_and(|part| !part.maintain.is_empty()))
    {
        None => Ok(()),
        Some(run) => Err(Error::blocked(format!(
            "run {0} is at work on the hosts of pool {pool}; wait for it, or stop it with `poolkeeper \
             pool pause {pool}` or `poolkeeper run cancel {0}`",
            run.name()
        ))),
    }
}

fn chosen<'a>(session: &'a Session, targets: &Targets) -> Result<(Scope, Vec<&'a Machine>)> {
    let snapshot = &session.snapshot;
    let names = match targets {
        Targets::Nodes(names) => {
            let found = names.iter().unique().map(|name| {
                let (machine, pool) = session.machine(name)?;
                pools::check_active(pool)?;
                match machine.is_going() {
                    true => Err(Error::invalid(format!(
                        "{name} is on its way out; see: poolkeeper node show {name}"
                    ))),
                    false => Ok(machine),
                }
            });
            let machines: Vec<&Machine> = found.try_collect()?;
            return Ok((Scope::of_machines(machines.iter().copied()), machines));
        }
        Targets::Pool(name) => {
            pools::check_active(session.pool(name)?).map(|()| vec![name.clone()])?
        }
        Targets::All => {
            let active =
                snapshot.pools.values().filter(|pool| pool.spec.lifecycle == Lifecycle::Active);
            active.map(|pool| pool.name().to_owned()).collect()
        }
    };
    let machines = snapshot.machines.values().map(AsRef::as_ref).filter(|machine| {
        names.contains(&machine.spec.pool) && !machine.is_going() && machine.status.is_joined()
    });
    Ok((Scope::Pools(names.iter().cloned().collect()), machines.collect()))
}

pub(super) fn check_pace(max_unavailable: Option<&Amount>) -> Result<()> {
    let none = max_unavailable.filter(|amount| amount.number().is_ok_and(|number| number == 0));
    Error::check_input(none.map(|_| {
        "work in place takes each node out for a while; allow at least 1 to be unavailable"
            .to_owned()
    }))
}

/// The same command again finishes what the first began, and passes over the hosts that are done.
pub fn maintain(
    session: &Session,
    targets: &Targets,
    asked: Maintenance,
    script: Option<HostScript>,
) -> Result<Intent> {
    let (snapshot, (scope, mut machines)) = (&session.snapshot, chosen(session, targets)?);
    check_pace(asked.max_unavailable.as_ref())?;
    let digest = script.as_ref().map(HostScript::digest);
    let mut asked = Maintenance { script: digest, ..asked };
    let mut intent = Intent { maintains: true, script, ..Intent::new(scope) };
    let left = machines.iter().filter_map(|machine| machine.spec.maintenance.as_ref());
    let since = left.filter(|own| own.is_like(&asked)).filter_map(|own| own.asked_at).max();
    asked.asked_at = since.or(Some(snapshot.now));
    let is_done = |machine: &mut &Machine| {
        machine.spec.maintenance.is_none() && since.is_some_and(|at| machine.has_had(&asked, at))
    };
    let done = machines.extract_if(.., is_done).map(Machine::name).collect_vec();
    if !done.is_empty() {
        let text = "this finishes an earlier command, so what is done since then is passed over";
        let kind = FindingKind::UnfinishedMaintenance;
        intent.findings.push(Finding::warning(kind, names::some_of(&done, 3), text));
    }
    for machine in machines {
        let name = machine.name();
        let is_down = snapshot.node_of(machine).is_none_or(|node| !node.is_ready());
        let own = match &machine.spec.maintenance {
            Some(earlier) if earlier.is_like(&asked) => {
                Maintenance { asked_at: earlier.asked_at, ..asked.clone() }
            }
            Some(earlier) if earlier.is_upgrade() => {
                return Err(Error::invalid(format!(
                    "{name} is being upgraded; finish that with `poolkeeper apply`, or undo it with \
                     `poolkeeper pool rollback {}`",
                    machine.spec.pool
                )));
            }
            _ if is_down
                && machine.spec.state == MachineState::Drained
                && !matches!(targets, Targets::Nodes(_)) =>
            {
                let text = format!(
                    "it is drained and down, so it is passed over; later, run: poolkeeper node maintain {name}"
                );
                intent.findings.push(Finding::warning(FindingKind::OutOnPurpose, name, text));
                continue;
            }
            _ => asked.clone(),
        };
        if let Some(earlier) = machine.spec.maintenance.as_ref().filter(|earlier| **earlier != own)
        {
            check_idle(snapshot, &machine.spec.pool)?;
            intent.findings.extend((!earlier.is_like(&own)).then(|| dropped(machine, earlier)));
        }
        intent.maintained.push((name.to_owned(), Some(own)));
    }
    Ok(intent)
}

fn dropped(machine: &Machine, earlier: &Maintenance) -> Finding {
    let text = format!("this is dropped: {}", earlier.system_work());
    Finding::warning(FindingKind::UnfinishedMaintenance, machine.name(), text)
}

/// Drops what is left to do. A node that is out for it is proven and put back in service.
pub fn cancel(session: &Session, targets: &Targets) -> Result<Intent> {
    let (scope, machines) = chosen(session, targets)?;
    let mut intent = Intent::new(scope);
    for machine in machines {
        let Some(earlier) = machine.spec.maintenance.as_ref().filter(|own| !own.is_upgrade())
        else {
            continue;
        };
        check_idle(&session.snapshot, &machine.spec.pool)?;
        intent.findings.push(dropped(machine, earlier));
        intent.maintained.push((machine.name().to_owned(), None));
    }
    Ok(intent)
}

/// Of that host, or of every control-plane and etcd host.
pub fn renew_certificates(session: &Session, node: Option<&str>) -> Result<Intent> {
    let machines = session.snapshot.machines.values();
    let hosts = machines
        .filter(|machine| machine.spec.role.holds_quorum() && !machine.is_going())
        .collect_vec();
    let asked = Maintenance { renew_certificates: true, ..Maintenance::default() };
    let nodes = match node {
        Some(name) if !session.machine(name)?.0.spec.role.holds_quorum() => {
            return Err(Error::invalid(format!(
                "{name} has only its kubelet's certificates, which that renews by itself; if they have \
                 expired, run: poolkeeper node rejoin {name}"
            )));
        }
        Some(name) => vec![name.to_owned()],
        None if hosts.is_empty() => {
            return Err(Error::invalid(
                "no control-plane host is in a pool; start with: poolkeeper import",
            ));
        }
        None => hosts.iter().map(|host| host.name().to_owned()).collect(),
    };
    maintain(session, &Targets::Nodes(nodes), asked, None)
}
