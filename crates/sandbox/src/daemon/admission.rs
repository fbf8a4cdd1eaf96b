//! The checks that `kubeadm join` would make, put to the real API server.

use std::time::{Duration, Instant};

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::PostParams;
use poolkeeper_model::Failure;

use super::control_plane::ControlPlane;
use super::node_object::is_ready;
use crate::error::with_causes;
use crate::protocol::Credentials;

/// The API server learns of a new token through a watch, so it may not know it at once.
const TOKEN_PATIENCE: Duration = Duration::from_secs(5);

impl ControlPlane {
    /// Whether the machine with this machine ID may become the Node `name`.
    pub async fn admit(
        &self,
        name: &str,
        machine_id: &str,
        join_token: &Credentials,
    ) -> Result<(), Failure> {
        let refuse = |reason: &str| Err(Failure::refused(format!("{name} cannot join: {reason}")));
        let unreachable = |error: kube::Error| {
            let cause = with_causes(&error);
            Failure::try_later(format!("{name} cannot join: the API server: {cause}"))
        };
        if join_token.endpoint != self.endpoint {
            let (given, own) = (&join_token.endpoint, &self.endpoint);
            return refuse(&format!(
                "its token is for {given}, but this sandbox's API server is {own}; check that the \
                 site's kubeconfig is the sandbox's"
            ));
        }
        if !join_token.ca_hashes.iter().any(|hash| hash.eq_ignore_ascii_case(&self.ca_hash)) {
            return refuse("the cluster's CA matches none of its token's hashes");
        }
        let started = Instant::now();
        while !self.is_bootstrap_token(&join_token.token).await.map_err(unreachable)? {
            if started.elapsed() > TOKEN_PATIENCE {
                return refuse("its bootstrap token has expired, or was revoked or never issued");
            }
            tokio::time::sleep(started.elapsed().max(Duration::from_millis(20))).await;
        }
        let node =
            Api::<Node>::all(self.client.clone()).get_opt(name).await.map_err(unreachable)?;
        let is_anothers = |node: &Node| {
            let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
            info.is_none_or(|info| info.machine_id != machine_id)
        };
        if node.is_some_and(|node| is_ready(&node) && is_anothers(&node)) {
            return refuse("another Node has that name and is Ready; remove it first");
        }
        Ok(())
    }

    async fn is_bootstrap_token(&self, token: &str) -> kube::Result<bool> {
        if token.is_empty() {
            return Ok(false);
        }
        let spec = TokenReviewSpec { token: Some(token.into()), audiences: None };
        let review = TokenReview { spec, ..Default::default() };
        let review = Api::all(self.client.clone()).create(&PostParams::default(), &review).await?;
        let status = review.status.filter(|status| status.authenticated == Some(true));
        let groups = status.and_then(|status| status.user?.groups).unwrap_or_default();
        Ok(groups.iter().any(|group| group == "system:bootstrappers"))
    }
}
