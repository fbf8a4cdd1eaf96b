//! What poolkeeper sees and does on a host itself, before and after a playbook.

use std::time::Duration;

use poolkeeper_exec::{Output, Script, Session, Ssh, SshErrorKind, is_plain_word};
use poolkeeper_model::{Checkpoint, Failure, Host, JoinRequest, LeaveRequest, Occupant, Reporter};
use serde::Serialize;
use tokio::time::Instant;

use crate::host::{LOCK_WAIT, Subject, other_node, require_success};

const LIMIT: Duration = LOCK_WAIT.saturating_add(Duration::from_secs(60));
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(2);

/// A host that has just answered, with the key that it showed.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Contact {
    address: String,
    pub(super) port: Option<u16>,
    key: String,
}

impl Contact {
    /// Logs in, and pins the key at first contact.
    pub async fn make(ssh: &Ssh, host: &Host) -> Result<Self, Failure> {
        Self::of(ssh, host, &mut ssh.connect(host).await?)
    }

    fn of(ssh: &Ssh, host: &Host, session: &mut Session) -> Result<Self, Failure> {
        session.pin()?;
        let (port, key) = (host.port.or(ssh.config().port), session.host_key().to_string());
        Ok(Self { address: host.address.clone(), port, key })
    }

    /// The host, held to the key that it has just shown.
    pub fn pinned(&self, host: &Host) -> Host {
        Host { host_key: Some(self.key.clone()), is_new: false, ..host.clone() }
    }

    /// Whether the host answers within this time.
    pub async fn awaited(ssh: &Ssh, host: &Host, patience: Duration) -> bool {
        let deadline = Instant::now() + patience;
        loop {
            match ssh.connect(host).await {
                Ok(_) => return true,
                Err(error) if error.kind != SshErrorKind::Unreachable => return false,
                Err(_) if Instant::now() > deadline => return false,
                Err(_) => tokio::time::sleep(ASK_AGAIN_AFTER).await,
            }
        }
    }
}

/// What stands at the address of a machine that is to leave.
pub(crate) enum Found {
    /// The node that is meant, or what a failed playbook left of it.
    Node(Contact),
    /// A host with nothing of that node on it.
    Nothing,
    /// No answer, from a host that need not be reset.
    Dead,
}

fn subject(name: &str, occupant: &Occupant) -> Result<(Subject, String), Failure> {
    match occupant {
        Occupant::Ours(mark) => Ok((Subject::new(name, Some(mark))?, String::new())),
        Occupant::Imported { machine_id } if is_plain_word(machine_id) => {
            Ok((Subject::new(name, None)?, machine_id.clone()))
        }
        Occupant::Imported { .. } => Err(Failure::refused(format!(
            "{name} has no machine ID to recognise its host by; remove it the way it was added"
        ))),
    }
}

async fn run(session: &mut Session, script: &Script, what: &str) -> Result<Output, Failure> {
    require_success(session.run(script, LIMIT).await?, session, what)
}

async fn look(
    session: &mut Session,
    subject: &Subject,
    machine_id: &str,
) -> Result<Output, Failure> {
    if let Some(problem) = session.sudo_problem() {
        return Err(Failure::refused(format!("{session} is not fit for a playbook: {problem}")));
    }
    let script = subject.script(&[include_str!("scripts/look.sh")]).with("MACHINE_ID", machine_id);
    run(session, &script, "could not be checked").await
}

/// `None` for a machine whose playbook has run to its end already.
pub(super) async fn check_newcomer(
    ssh: &Ssh,
    request: &JoinRequest,
    log: &dyn Reporter,
) -> Result<Option<Contact>, Failure> {
    log.progress(crate::host::first_look(&request.host));
    let subject = Subject::joining(request)?;
    let mut session = ssh.connect(&request.host).await?;
    let found = look(&mut session, &subject, "").await?;
    let is_resumed = request.node.role.holds_quorum() && found.fact("state").is_some();
    let holds_quorum = found.fact("quorum").is_some() && !is_resumed;
    if matches!(found.fact("state"), Some("other" | "unrecorded")) || holds_quorum {
        return Err(Failure::refused(format!(
            "{session} is {}, and was left alone; reset it, or give {} another host",
            other_node(found.fact("occupant").unwrap_or_default()),
            request.node.name
        )));
    }
    let contact = Contact::of(ssh, &request.host, &mut session)?;
    if request.host.host_key.is_none() {
        log.checkpoint(Checkpoint::HostKey(contact.key.clone())).await?;
    }
    if found.fact("state") != Some("played") {
        return Ok(Some(contact));
    }
    note_machine_id(&found, log).await.map(|()| None)
}

pub(crate) async fn claim(
    ssh: &Ssh,
    request: &JoinRequest,
    set_hostname: bool,
) -> Result<(), Failure> {
    let mut session = ssh.connect(&request.host).await?;
    let script = Subject::joining(request)?.script(&[include_str!("scripts/claim.sh")]);
    let script = script.with_flag("SET_HOSTNAME", set_hostname);
    run(&mut session, &script, "could not be taken").await.map(drop)
}

/// A clean recap says only that no task failed.
pub(crate) async fn confirm_joined(
    ssh: &Ssh,
    request: &JoinRequest,
    log: &dyn Reporter,
) -> Result<(), Failure> {
    let mut session = ssh.connect(&request.host).await?;
    let script = Subject::joining(request)?.script(&[include_str!("scripts/confirm.sh")]);
    let what = "is not the node, though its playbook reported no failure";
    note_machine_id(&run(&mut session, &script, what).await?, log).await
}

/// A playbook may register the Node without poolkeeper's label, and then this tells whose it is.
async fn note_machine_id(output: &Output, log: &dyn Reporter) -> Result<(), Failure> {
    match output.fact("machine-id").filter(|id| is_plain_word(id)) {
        Some(id) => log.checkpoint(Checkpoint::MachineId(id.into())).await,
        None => Ok(()),
    }
}

/// `host` must be the very address that the playbook would use.
pub(super) async fn check_leaver(
    ssh: &Ssh,
    request: &LeaveRequest,
    host: Option<&Host>,
    log: &dyn Reporter,
) -> Result<Found, Failure> {
    log.progress("checking the host");
    let name = &request.name;
    let (subject, machine_id) = subject(name, &request.occupant)?;
    let out_of_reach = |failure: Failure| {
        if request.must_reset {
            return Err(failure);
        }
        log.progress(&format!("the host is not reset: {}", failure.message));
        Ok(Found::Dead)
    };
    let Some(host) = host else {
        return out_of_reach(Failure::refused(format!("{name} has no known address")));
    };
    let mut session = match ssh.connect(host).await {
        Ok(session) => session,
        Err(error) if error.kind == SshErrorKind::Unusable => return Err(error.into()),
        Err(error) => return out_of_reach(error.into()),
    };
    let found = look(&mut session, &subject, &machine_id).await?;
    let quorum = found.fact("quorum").filter(|_| !request.role.holds_quorum());
    let refusal = match (found.fact("state"), quorum) {
        (None | Some("unrecorded"), _) => return Ok(Found::Nothing),
        (Some("ours" | "played"), None) => {
            return Contact::of(ssh, host, &mut session).map(Found::Node);
        }
        (Some("ours" | "played"), Some(trace)) => {
            format!("it runs a control plane or etcd ({trace})")
        }
        _ => format!("it is {}", other_node(found.fact("occupant").unwrap_or_default())),
    };
    Err(Failure::refused(format!(
        "cannot reset {session} as {name}: {refusal}, and was left alone; check that this address \
         is still {name}'s"
    )))
}

pub(super) async fn release(ssh: &Ssh, request: &LeaveRequest, host: &Host) -> Result<(), Failure> {
    let (subject, _) = subject(&request.name, &request.occupant)?;
    let script = subject.script(&[include_str!("scripts/release.sh")]);
    let what = "was not reset, though its playbook reported no failure";
    run(&mut ssh.connect(host).await?, &script, what).await.map(drop)
}
