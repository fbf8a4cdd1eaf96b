//! Patching and rebooting a host, with `maintain.sh`.

use std::time::Duration;

use async_trait::async_trait;
use poolkeeper_exec::Script;
use poolkeeper_model::{
    Failure, HostOperations, HostReading, KubeletSettings, Maintenance, NodeHost, Patcher,
    Progress, Reboot, WorkLeft,
};
use tokio::time::{Instant, sleep};

use super::{SshHostOperations, succeeded};
use crate::host::{CONTROL_PLANE, KUBELET, Subject, telling, with_kubelet_settings};

/// For a large upgrade of packages, or a script that flashes firmware.
const WORK_LIMIT: Duration = Duration::from_hours(3);
const LOOK_LIMIT: Duration = Duration::from_mins(1);
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);

fn script(on: &NodeHost, asked: &Maintenance, action: &str) -> Result<Script, Failure> {
    let parts = [CONTROL_PLANE, include_str!("scripts/maintain.sh")];
    Ok(Subject::new(&on.host.name, None)?
        .script(&parts)
        .with("ACTION", action)
        .with("MACHINE_ID", &on.machine_id)
        .with("ID", asked.asked_at.unwrap_or_default().as_millisecond().to_string())
        .with_flag("UPGRADES_PACKAGES", asked.upgrade_packages)
        .with("DIGEST", asked.script.clone().unwrap_or_default())
        .with("REBOOT", asked.reboot.to_string())
        .with_flag("RESTARTS", asked.renew_certificates))
}

#[async_trait]
impl Patcher for SshHostOperations {
    async fn read(&self, on: &NodeHost) -> Result<HostReading, Failure> {
        let report = self.examine(&on.host).await;
        let report = report.map_err(|cause| cause.into_failure(&on.host.name))?;
        match report.machine_id == on.machine_id {
            true => Ok(HostReading::from(&report)),
            false => Err(Failure::blocked("another machine answers at its address")),
        }
    }

    async fn send_script(&self, on: &NodeHost, text: &str) -> Result<(), Failure> {
        let script = script(on, &Maintenance::default(), "receive")?.with("TEXT", text);
        self.change(&on.host, &script, "save the script").await.map(drop)
    }

    async fn work_left(
        &self,
        on: &NodeHost,
        asked: &Maintenance,
        fetches: bool,
    ) -> Result<WorkLeft, Failure> {
        let mut session = self.log_in(&on.host).await?;
        if fetches {
            session.pin()?;
        }
        let script = script(on, asked, "look")?.with_flag("FETCHES", fetches);
        let output = session.run(&script, if fetches { WORK_LIMIT } else { LOOK_LIMIT }).await?;
        let output = succeeded(output, &session, "get ready")?;
        Ok(if output.fact("left").is_some() { WorkLeft::Some } else { WorkLeft::None })
    }

    async fn maintain(
        &self,
        on: &NodeHost,
        asked: &Maintenance,
        progress: Progress<'_>,
    ) -> Result<(), Failure> {
        self.see_through(on, asked, "work", progress).await
    }

    async fn kubelet_settings(&self, on: &NodeHost) -> Result<KubeletSettings, Failure> {
        let read =
            r#"tell settings "$(sed -n '1s/.*spec.kubelet: //p' "$KUBELET_DROP_IN" 2>/dev/null)""#;
        let script = Subject::new(&on.host.name, None)?
            .script(&["require_its_node", "require_no_later_command", read])
            .with("MACHINE_ID", &on.machine_id);
        let output = self.change(&on.host, &script, "read the kubelet's settings").await?;
        Ok(output.fact("settings").and_then(KubeletSettings::from_entries).unwrap_or_default())
    }

    async fn configure_kubelet(
        &self,
        on: &NodeHost,
        settings: &KubeletSettings,
        progress: Progress<'_>,
    ) -> Result<(), Failure> {
        let script = Subject::new(&on.host.name, None)?
            .script(&[KUBELET, include_str!("scripts/configure_kubelet.sh")])
            .with("MACHINE_ID", &on.machine_id);
        let script = with_kubelet_settings(script, settings);
        progress("restarting the kubelet with its settings");
        self.change(&on.host, &script, "change the kubelet's settings").await.map(drop)
    }

    async fn reboot_if_due(
        &self,
        on: &NodeHost,
        asked: &Maintenance,
        progress: Progress<'_>,
    ) -> Result<(), Failure> {
        self.see_through(on, asked, "reboot_if_due", progress).await
    }
}

impl SshHostOperations {
    /// A host that does not answer may be in the middle of a reboot that an earlier engine began.
    async fn see_through(
        &self,
        on: &NodeHost,
        asked: &Maintenance,
        action: &str,
        progress: Progress<'_>,
    ) -> Result<(), Failure> {
        let (mut has_ordered_reboot, mut silent_since) = (false, None);
        loop {
            let (action, limit) =
                if has_ordered_reboot { ("await_boot", LOOK_LIMIT) } else { (action, WORK_LIMIT) };
            let script = script(on, asked, action)?;
            let attempt = async {
                let mut session = self.log_in(&on.host).await?;
                session.pin()?;
                let output = session.follow(&script, limit, telling(progress)).await?;
                succeeded(output, &session, "finish the work")
            };
            let last_seen = match attempt.await {
                Ok(output) if output.fact("rebooting").is_none() => return Ok(()),
                Ok(_) => {
                    silent_since.take_if(|_| !has_ordered_reboot);
                    has_ordered_reboot = true;
                    "it still answers, and has not gone down".to_owned()
                }
                // A host that is starting refuses logins.
                Err(failure) if has_ordered_reboot => failure.message,
                Err(failure) if asked.reboot != Reboot::Never && failure.kind.is_transient() => {
                    failure.message
                }
                Err(failure) => return Err(failure),
            };
            let limit = asked.reboot_timeout();
            if silent_since.get_or_insert_with(Instant::now).elapsed() > limit.0 {
                return Err(Failure::refused(format!(
                    "it is not back {limit} after its reboot ({last_seen}); look at its console"
                )));
            }
            progress("waiting for it to reboot");
            sleep(LOOK_AGAIN_AFTER).await;
        }
    }
}
