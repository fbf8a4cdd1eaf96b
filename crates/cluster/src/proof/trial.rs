//! Tries the probe on a healthy node, so that a wrong setting shows before any machine is made.

use std::time::Duration;

use poolkeeper_model::{Failure, Snapshot};

use super::Settings;
use super::network::Routes;
use super::peers::healthy;
use super::probe::{Probe, Unstarted};
use super::prover::Prover;
use crate::error::if_readable;

/// A pod that is merely slow to start shows nothing to be wrong.
const LIMIT: Duration = Duration::from_secs(60);

impl Prover {
    /// `sandbox_images` are those that new nodes' runtimes will need for any pod.
    pub async fn try_settings(
        &self,
        snapshot: &Snapshot,
        sandbox_images: &[&str],
    ) -> Result<(), Failure> {
        let nodes = healthy(snapshot).map(|(node, _)| node);
        let Some(node) = nodes.min_by_key(|node| (node.unschedulable, node.role().holds_quorum()))
        else {
            return Ok(());
        };
        let (cluster, settings, proof) = (&self.cluster, &self.settings, crate::random_text(10));
        // The cluster's own CoreDNS image needs no trial.
        let dns = match settings.network_image.is_some() || node.has_host {
            true => if_readable(self.dns().await)?,
            false => None,
        };
        let program = dns.as_ref().and_then(|dns| settings.network_program(dns));
        let routes = dns.as_ref().and_then(|dns| Routes::new(dns, &node.name, None));
        let network = program.as_ref().zip(routes.map(|routes| routes.corefile()));
        let mut probe = Probe { settings, proof: &proof, node, network };
        let mut admitted = probe.create(cluster, true).await;
        if matches!(admitted, Err(Unstarted::Refused(_))) && probe.network.take().is_some() {
            admitted = probe.create(cluster, true).await;
        }
        let refusal = |cause: String| {
            let node = &node.name;
            Failure::blocked(format!(
                "no new node could pass its proof, so none was made; on {node}, {cause}"
            ))
        };
        let blocked = |unstarted: Unstarted| match unstarted {
            Unstarted::Api(error) => error.into(),
            other => refusal(other.to_string()),
        };
        admitted.map_err(blocked)?;

        let present = cluster.images_on(&node.name).await?;
        let of_cluster =
            dns.as_ref().and_then(|dns| dns.program.as_ref()).map(|program| program.image.as_str());
        let is_sound = |image: &str| {
            Some(image) == of_cluster
                || (image.contains("pause") && present.iter().any(|name| name.ends_with(image)))
        };
        if !probe.images().all(is_sound) {
            self.objection_to(&probe).await?.map_or(Ok(()), |cause| Err(blocked(cause)))?;
        }
        for image in sandbox_images.iter().filter(|image| !is_sound(image)) {
            let settings = &Settings { image: Some((*image).into()), ..settings.clone() };
            let probe = Probe { settings, proof: &proof, node, network: None };
            if let Some(Unstarted::Unpullable { why, .. }) = self.objection_to(&probe).await? {
                return Err(refusal(format!("the joiner's sandboxImage cannot be pulled: {why}")));
            }
        }
        Ok(())
    }

    /// Runs the probe, and returns what is wrong with its images.
    async fn objection_to(&self, probe: &Probe<'_>) -> Result<Option<Unstarted>, Failure> {
        let started = tokio::time::timeout(LIMIT, probe.start(&self.cluster, &drop)).await;
        self.cluster.remove_probes(probe.settings, Some(probe.proof)).await?;
        let unstarted = started.ok().and_then(Result::err);
        Ok(unstarted.filter(|cause| {
            matches!(cause, Unstarted::Unpullable { .. } | Unstarted::Crashed { .. })
        }))
    }
}
