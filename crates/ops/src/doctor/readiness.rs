//! The checks of whether nodes work, and whether new ones would.

use futures::future::join_all;
use poolkeeper_cluster::proof::{Check, Prover, Verdict, remarks};
use poolkeeper_model::{Finding, FindingKind, NodePool, Prospect, Prospects, Readiness, names};
use poolkeeper_planner::transition::planned_node;

use super::Checkup;
use crate::plan::add_surroundings;
use crate::{Result, Session, verify};

/// Checks whether each spare host could join as a new worker, with the site's only or default
/// joiner.
pub async fn spare_hosts(session: &Session, checkup: &mut Checkup) -> Result<()> {
    let (snapshot, backends) = (&session.snapshot, &session.site.backends);
    let context = poolkeeper_engine::context(snapshot);
    let Ok((joiner, _)) = snapshot.site.joiner_for(None) else { return Ok(()) };
    for (name, provider) in &backends.providers {
        let hosts = provider.spare_hosts(&context).await.into_iter().enumerate();
        let prospect = |(number, host)| Prospect {
            node: planned_node(snapshot, &NodePool::default(), &format!("spare-{number}")),
            host: Some(host),
            joining: true,
            is_new: true,
            host_survives: true,
            handle: None,
            express: None,
        };
        let mut work =
            Prospects { machines: hosts.map(prospect).collect(), ..Prospects::default() };
        if work.is_empty() {
            continue;
        }
        add_surroundings(session, &mut work).await?;
        let Some(unfit) = backends.joiners[joiner].check_hosts(&context, &work).await else {
            continue;
        };
        let findings = work.machines.iter().filter_map(|Prospect { node, host, .. }| {
            let text = unfit.get(&node.name)?.message.clone();
            Some(Finding::blocker(FindingKind::JoinerUnready, &host.as_ref()?.name, text))
        });
        let count = names::count(work.machines.len(), "spare host");
        checkup.add(format!("{count} of provider {name}"), findings);
    }
    Ok(())
}

/// Whether new nodes would be set up as the present ones are.
pub async fn site_file(session: &Session, checkup: &mut Checkup) {
    let (site, snapshot) = (&session.site, &session.snapshot);
    let Ok(found) = session.cluster.installation(snapshot).await else { return };
    let mut findings = Vec::new();
    let mut report = |object: &str, text: &str| {
        findings.push(Finding::blocker(FindingKind::SiteMismatch, object, text));
    };
    let lacks_probe =
        site.proof.image.is_none() && site.proof.network_image.is_none() && !found.has_core_dns;
    if let Some(image) = found.mirrored_pause_image.as_ref().filter(|_| lacks_probe) {
        let text = format!(
            "the cluster uses a mirror, and the probe would not; set `proof.image: {image}`"
        );
        report("proof", &text);
    }
    for (name, joiner) in site.kubeadm_joiners() {
        match (&found.cloud_controller, joiner.external_cloud_provider) {
            (Some(controller), false) => report(
                name,
                &format!(
                    "the cluster runs {controller}, which would give new nodes no zone or addresses; set \
                 `externalCloudProvider: true` on the joiner"
                ),
            ),
            (None, true) if !found.has_provider_ids => report(
                name,
                "it has `externalCloudProvider: true`, and no cloud controller manager is seen, so \
                 new nodes would never be initialised; take that out",
            ),
            _ => {}
        }
        let has_default_image = joiner.install.is_some()
            && joiner.containerd_config.is_none()
            && joiner.sandbox_image.is_none()
            && joiner.cri_socket.is_none();
        if let Some(image) = found.mirrored_pause_image.as_ref().filter(|_| has_default_image) {
            let text = format!(
                "the cluster uses a mirror, and a new containerd would not; set `sandboxImage: {image}` on the joiner"
            );
            report(name, &text);
        }
    }
    if !findings.is_empty() {
        checkup.add("the site file against the cluster", findings);
    }
}

/// The whole proof, of every Ready node that has a record.
pub async fn network(session: &Session, checkup: &mut Checkup) {
    let snapshot = &session.snapshot;
    let prover = Prover::new(&session.cluster, session.site.proof.clone());
    let nodes = snapshot.machines.values().filter_map(|machine| snapshot.node_of(machine));
    let nodes = Vec::from_iter(nodes.filter(|node| node.readiness == Readiness::Ready));
    let results = join_all(nodes.iter().map(|node| verify(session, &prover, &node.name))).await;
    let mut findings = Vec::new();
    for (node, result) in nodes.iter().zip(results) {
        let unknown = |text: String| Finding::warning(FindingKind::Unknown, &node.name, text);
        let checks = result.unwrap_or_else(|error| {
            findings.push(unknown(error.to_string()));
            Vec::new()
        });
        let is_fault =
            |check: &Check| matches!(check.verdict, Verdict::Failed | Verdict::BrokenElsewhere);
        let (faults, rest): (Vec<_>, Vec<_>) = checks.into_iter().partition(is_fault);
        findings.extend(remarks(&rest).into_iter().filter(|_| faults.is_empty()).map(unknown));
        findings.extend(faults.into_iter().map(|check| match check.passed {
            true => unknown(check.detail),
            false => Finding::blocker(FindingKind::ProofFailed, &node.name, check.detail),
        }));
    }
    checkup.add(format!("the network, from {}", names::count(nodes.len(), "node")), findings);
}
