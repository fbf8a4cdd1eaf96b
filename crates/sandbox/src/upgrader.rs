//! The sandbox's kubelets change their version in place. Its control plane has only one.

use async_trait::async_trait;
use futures::future::join_all;
use poolkeeper_model::{
    Context, Failure, Installed, Job, NodeHost, UpgradePart, UpgradeRequest, Upgrader, Version,
};

use crate::SandboxJoiner;
use crate::protocol::Request;

fn fixed_control_plane() -> Failure {
    Failure::refused("the sandbox's control plane has only the version that it was started with")
}

fn survey(request: &UpgradeRequest) -> Result<Installed, Failure> {
    request.control_plane.is_empty().then(Installed::default).ok_or_else(fixed_control_plane)
}

#[async_trait]
impl Upgrader for SandboxJoiner {
    async fn latest_patch(
        &self,
        _: &Context,
        _: &NodeHost,
        _: Version,
    ) -> Result<Version, Failure> {
        Err(fixed_control_plane())
    }

    async fn survey(
        &self,
        _: &Context,
        requests: &[UpgradeRequest],
    ) -> Vec<Result<Installed, Failure>> {
        requests.iter().map(survey).collect()
    }

    async fn upgrade(&self, _: &Context, part: UpgradePart, jobs: Vec<Job<UpgradeRequest, ()>>) {
        let each = |Job { request, reply }| async move {
            reply.finish(self.upgrade_one(part, &request).await);
        };
        join_all(jobs.into_iter().map(each)).await;
    }
}

impl SandboxJoiner {
    async fn upgrade_one(
        &self,
        part: UpgradePart,
        request: &UpgradeRequest,
    ) -> Result<(), Failure> {
        let reverts = match part {
            UpgradePart::Stage => return survey(request).map(drop),
            UpgradePart::ControlPlane => return Err(fixed_control_plane()),
            UpgradePart::Kubelet => false,
            UpgradePart::Revert => true,
        };
        let (machine_id, version) = (request.on.machine_id.clone(), request.next_kubelet()?);
        self.client.ask(&Request::Upgrade { machine_id, version, reverts }).await
    }
}
