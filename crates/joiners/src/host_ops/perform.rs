//! Repairs in place.

use std::net::IpAddr;

use poolkeeper_exec::Script;
use poolkeeper_model::{Failure, HostAction, HostReport, JoinToken};
use secrecy::ExposeSecret;

use super::{SshHostOperations, script};

/// Addresses, names and URLs, as one list that a script can split at its spaces.
pub(super) fn places(places: &[String]) -> Result<String, Failure> {
    let plain = |c: char| c.is_ascii_alphanumeric() || ".-:/[]".contains(c);
    match places.iter().find(|place| place.is_empty() || !place.chars().all(plain)) {
        Some(place) => Err(Failure::refused(format!("{place:?} is not an address"))),
        None => Ok(places.join(" ")),
    }
}

/// What is stopped, in the order to start it, and the kubelet in any case.
fn units(report: &HostReport) -> String {
    let etcd = report.etcd.as_ref().filter(|etcd| etcd.is_service).map(|_| "etcd");
    let others = [report.runtime.as_str()].into_iter().chain(etcd);
    let stopped = others.filter(|unit| report.services.get(*unit) == Some(&false));
    stopped.chain(["kubelet"]).collect::<Vec<_>>().join(" ")
}

/// The kubeconfig is given in two parts, since the host puts its own copy of the CA between them.
fn with_bootstrap(
    script: Script,
    report: &HostReport,
    join_token: &JoinToken,
) -> Result<Script, Failure> {
    let server =
        report.kubelet_server.clone().unwrap_or(format!("https://{}", join_token.endpoint));
    let start = format!(
        "apiVersion: v1\nkind: Config\ncurrent-context: join\n\
         contexts: [{{name: join, context: {{cluster: own, user: token}}}}]\n\
         clusters: [{{name: own, cluster: {{server: \"{}\", certificate-authority-data: \"",
        places(&[server])?
    );
    let token = join_token.token.expose_secret();
    let end = format!("\"}}}}]\nusers: [{{name: token, user: {{token: \"{token}\"}}}}]");
    Ok(script.with("KUBECONFIG_START", start).with("KUBECONFIG_END", end).hiding(&join_token.token))
}

impl SshHostOperations {
    pub(super) async fn repair(
        &self,
        report: &HostReport,
        host_action: HostAction<'_>,
    ) -> Result<(), Failure> {
        let to = |action: &str| {
            let script = script(&[include_str!("scripts/perform.sh")]).with("ACTION", action);
            script.with("MACHINE_ID", &report.machine_id).with("UNITS", units(report))
        };
        let (script, doing) = match host_action {
            HostAction::TrustKey => return Ok(self.log_in(&report.host).await?.pin_anew()?),
            HostAction::CopyAuthority { authority, donor } => {
                return self.copy_authority(report, authority, donor).await;
            }
            HostAction::Reissue { certificate, names, signer } => {
                return self.reissue(report, certificate, names, signer).await;
            }
            HostAction::StartServices => (to("start_services"), "start the services"),
            HostAction::RestartKubelet => (to("restart_kubelet"), "restart the kubelet"),
            HostAction::DropPodSubnet => (to("drop_pod_subnet"), "drop the old pod subnet"),
            HostAction::RestartControlPlane => {
                (to("restart_control_plane"), "restart the control plane")
            }
            HostAction::Readdress { from, to: new } => {
                if let Some(text) = [from, new].iter().find(|text| text.parse::<IpAddr>().is_err())
                {
                    return Err(Failure::refused(format!("{text:?} is not an IP address")));
                }
                let script = to("readdress").with("FROM", from.replace('.', r"\.")).with("TO", new);
                (script, "change the kubelet's address")
            }
            HostAction::RenewCredentials(join_token) => (
                with_bootstrap(to("renew_credentials"), report, join_token)?,
                "renew the kubelet's credentials",
            ),
            HostAction::StopApiServer => (
                to("stop_api_server").with("SNAPSHOTS", &self.settings.snapshots.on_host),
                "stop the API server",
            ),
            HostAction::Reset { holds_quorum } => {
                (to("reset").with_flag("QUORUM", holds_quorum), "reset the node")
            }
        };
        self.change(&report.host, &script, doing).await.map(drop)
    }
}
