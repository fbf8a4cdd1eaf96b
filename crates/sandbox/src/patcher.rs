//! The sandbox's machines can reboot, and have nothing else to patch.

use async_trait::async_trait;
use poolkeeper_model::{Failure, Maintenance, NodeHost, Patcher, Progress, Reboot, WorkLeft};

use crate::SandboxJoiner;
use crate::protocol::Request;

fn simulated() -> Failure {
    Failure::refused("it is simulated, and has no host to run a script on or to hold certificates")
}

#[async_trait]
impl Patcher for SandboxJoiner {
    async fn send_script(&self, _: &NodeHost, _: &str) -> Result<(), Failure> {
        Err(simulated())
    }

    async fn work_left(
        &self,
        _: &NodeHost,
        asked: &Maintenance,
        _: bool,
    ) -> Result<WorkLeft, Failure> {
        match asked.reboot {
            _ if asked.script.is_some() || asked.renew_certificates => Err(simulated()),
            Reboot::Always => Ok(WorkLeft::Some),
            Reboot::IfRequired | Reboot::Never => Ok(WorkLeft::None),
        }
    }

    async fn maintain(
        &self,
        _: &NodeHost,
        _: &Maintenance,
        _: Progress<'_>,
    ) -> Result<(), Failure> {
        Ok(())
    }

    async fn reboot_if_due(
        &self,
        on: &NodeHost,
        asked: &Maintenance,
        progress: Progress<'_>,
    ) -> Result<(), Failure> {
        if asked.reboot != Reboot::Always {
            return Ok(());
        }
        progress("waiting for it to reboot");
        let (machine_id, once_for) = (on.machine_id.clone(), asked.asked_at.unwrap_or_default());
        self.client.ask(&Request::Reboot { machine_id, once_for }).await
    }
}
