//! The sandbox's kubelets change their version in place. Its control plane has only one.

use async_trait::async_trait;
use poolkeeper_model::{Failure, Installed, NodeHost, Progress, UpgradeRequest, Upgrader, Version};

use crate::SandboxJoiner;
use crate::protocol::Request;

fn fixed_control_plane() -> Failure {
    Failure::refused("the sandbox's control plane has only the version that it was started with")
}

#[async_trait]
impl Upgrader for SandboxJoiner {
    async fn latest_patch(&self, _: &NodeHost, _: Version) -> Result<Version, Failure> {
        Err(fixed_control_plane())
    }

    async fn survey(&self, request: &UpgradeRequest) -> Result<Installed, Failure> {
        request.control_plane.is_empty().then(Installed::default).ok_or_else(fixed_control_plane)
    }

    async fn stage(&self, request: &UpgradeRequest, _: Progress<'_>) -> Result<(), Failure> {
        self.survey(request).await.map(drop)
    }

    async fn upgrade_control_plane(
        &self,
        _: &UpgradeRequest,
        _: Progress<'_>,
    ) -> Result<(), Failure> {
        Err(fixed_control_plane())
    }

    async fn upgrade_kubelet(
        &self,
        request: &UpgradeRequest,
        _: Progress<'_>,
    ) -> Result<(), Failure> {
        self.restart_kubelet(request, false).await
    }

    async fn revert_kubelet(&self, request: &UpgradeRequest) -> Result<(), Failure> {
        self.restart_kubelet(request, true).await
    }
}

impl SandboxJoiner {
    async fn restart_kubelet(
        &self,
        request: &UpgradeRequest,
        reverts: bool,
    ) -> Result<(), Failure> {
        let Some(&version) = request.kubelet.first() else { return Ok(()) };
        let machine_id = request.on.machine_id.clone();
        self.client.ask(&Request::Upgrade { machine_id, version, reverts }).await
    }
}
