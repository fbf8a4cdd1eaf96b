//! Whether the host that answered is the node's, and one that poolkeeper understands.

use poolkeeper_model::{Failure, HostReport};

use super::Subject;

pub(super) fn check(subject: &Subject, report: &HostReport) -> Result<(), Failure> {
    let (Subject { name, machine, node, .. }, address) = (subject, &report.host.address);
    let is_same = machine.is_none_or(|machine| report.is_of(machine))
        || node.is_some_and(|node| node.machine_id == report.machine_id);
    let is_in_use = report.mark.is_some() || report.is_set_up || report.holds_quorum();
    let other = match report.certified_name() {
        Some(certified) => (certified != *name).then(|| format!("the node {certified}")),
        None => (!is_same && is_in_use).then(|| "in use as something else".into()),
    };
    let lives_elsewhere = node.is_some_and(|node| {
        node.is_ready() && node.address.as_ref().is_some_and(|address| !report.has(address))
    });
    let doubt = if let Some(other) = other {
        format!(
            "the host at {address} is {other}, and was left alone; if {name} has moved, run: \
             poolkeeper node rejoin {name} --address ADDRESS"
        )
    } else if report.is_foreign {
        "neither kubeadm nor Kubespray set up its kubelet; repair it the way it was installed"
            .into()
    } else if !is_same && lives_elsewhere {
        format!(
            "its Node is Ready at another address, and the host at {address} is another machine"
        )
    } else if !is_same && !report.was_known {
        format!(
            "the host at {address} has another machine ID than {name} had, and its SSH key is not on \
             record as that node's. If it was reinstalled, check the key on its console, and add \
             to `poolkeeper node rejoin {name}`: --host-key {}",
            report.key_fingerprint
        )
    } else {
        return Ok(());
    };
    Err(Failure::blocked(doubt))
}
