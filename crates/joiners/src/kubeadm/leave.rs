//! Undoing one host's join.

use std::time::Duration;

use poolkeeper_exec::{SshErrorKind, is_plain_word};
use poolkeeper_model::{Failure, LeaveRequest, Occupant, Reporter};

use super::{KubeadmJoiner, LOCK_WAIT};
use crate::host::{CONTROL_PLANE, other_node, reporting};

const LIMIT: Duration = LOCK_WAIT.saturating_add(Duration::from_secs(300));

pub(super) async fn run(
    joiner: &KubeadmJoiner,
    request: &LeaveRequest,
    log: &dyn Reporter,
) -> Result<(), Failure> {
    let name = &request.name;
    let (mark, machine_id) = match &request.occupant {
        Occupant::Ours(mark) => (Some(mark), ""),
        Occupant::Imported { machine_id } => (None, machine_id.as_str()),
    };
    let mut subject = joiner.subject(name, request.role, mark)?;
    if mark.is_none() {
        // An imported node may run any runtime, which kubeadm then finds by itself.
        subject.cri_socket = joiner.config.cri_socket.clone().unwrap_or_default();
    }
    let out_of_reach = |failure: Failure| {
        if request.must_reset {
            return Err(failure);
        }
        log.progress(&format!("the host was not reset: {}", failure.message));
        Ok(())
    };
    // Its machine is about to be destroyed, and may never have been reachable.
    if joiner.config.cloud_init && !request.must_reset {
        return Ok(());
    }
    let by_hand = "drain it, run `sudo kubeadm reset -f` on it, and delete its Node";
    let Some(host) = &request.host else {
        return out_of_reach(Failure::refused(match request.must_reset {
            true => format!("{name} has no known address; {by_hand}"),
            false => "it is gone or cannot be reached; should it come back, its kubelet may \
                      register again until you run `sudo kubeadm reset -f` on it"
                .into(),
        }));
    };
    if mark.is_none() && !is_plain_word(machine_id) {
        let message = format!("{name} has no machine ID to recognise its host by; {by_hand}");
        return out_of_reach(Failure::refused(message));
    }
    let mut session = match joiner.ssh.connect(host).await {
        Ok(session) => session,
        Err(error) if error.kind == SshErrorKind::Unusable => return Err(error.into()),
        Err(error) => return out_of_reach(error.into()),
    };
    if let Some(problem) = session.sudo_problem() {
        return out_of_reach(Failure::refused(format!("cannot reset {session}: {problem}")));
    }
    session.pin()?;

    let script = subject
        .script(&[CONTROL_PLANE, include_str!("scripts/leave.sh")])
        .with("MACHINE_ID", machine_id)
        .with_flag("QUORUM", request.role.holds_quorum());
    let output = session.follow(&script, LIMIT, reporting(log)).await?;
    let occupant = match output.fact("occupant") {
        Some(found) if found == name => "another machine with the same node name".into(),
        found => other_node(found.unwrap_or_default()),
    };
    let refusal = match output.fact("outcome") {
        Some("reset" | "clean") => return Ok(()),
        Some("never-joined") => {
            log.progress(&format!("{session} is {occupant}, and was left alone"));
            return Ok(());
        }
        Some("other") => format!(
            "it is {occupant}, and was left alone; check that this address is still {name}'s"
        ),
        Some("control-plane") => {
            "it runs a control plane or etcd, and was left alone; check its pool's role".into()
        }
        Some("no-kubeadm") => {
            "it has no kubeadm, or was joined by other means; remove it the way it was added".into()
        }
        _ => format!("run the command again once this is fixed:\n{}", output.last_words(10)),
    };
    Err(Failure::refused(format!("cannot reset {session} as {name}: {refusal}")))
}
