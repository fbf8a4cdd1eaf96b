//! Repairs in place.

use std::net::IpAddr;

use poolkeeper_exec::Script;
use poolkeeper_model::{Failure, HostReport, Ticket, Treatment};
use secrecy::ExposeSecret;

use super::{SshSteward, script};

/// Addresses, names and URLs, as one list that a script can split at its spaces.
pub(super) fn places(places: &[String]) -> Result<String, Failure> {
    let plain = |c: char| c.is_ascii_alphanumeric() || ".-:/[]".contains(c);
    match places.iter().find(|place| place.is_empty() || !place.chars().all(plain)) {
        Some(place) => Err(Failure::refused(format!("{place:?} is not an address"))),
        None => Ok(places.join(" ")),
    }
}

/// What is stopped, in the order to start it, and the kubelet in any case.
fn units(patient: &HostReport) -> String {
    let etcd = patient.etcd.as_ref().filter(|etcd| etcd.is_service).map(|_| "etcd");
    let others = [patient.runtime.as_str()].into_iter().chain(etcd);
    let stopped = others.filter(|unit| patient.services.get(*unit) == Some(&false));
    stopped.chain(["kubelet"]).collect::<Vec<_>>().join(" ")
}

/// The kubeconfig is given in two parts, since the host puts its own copy of the CA between them.
fn with_bootstrap(
    script: Script,
    patient: &HostReport,
    ticket: &Ticket,
) -> Result<Script, Failure> {
    let server = patient.kubelet_server.clone().unwrap_or(format!("https://{}", ticket.endpoint));
    let start = format!(
        "apiVersion: v1\nkind: Config\ncurrent-context: join\n\
         contexts: [{{name: join, context: {{cluster: own, user: token}}}}]\n\
         clusters: [{{name: own, cluster: {{server: \"{}\", certificate-authority-data: \"",
        places(&[server])?
    );
    let token = ticket.token.expose_secret();
    let end = format!("\"}}}}]\nusers: [{{name: token, user: {{token: \"{token}\"}}}}]");
    Ok(script.with("KUBECONFIG_START", start).with("KUBECONFIG_END", end).hiding(&ticket.token))
}

impl SshSteward {
    pub(super) async fn give(
        &self,
        patient: &HostReport,
        treatment: Treatment<'_>,
    ) -> Result<(), Failure> {
        let to = |action: &str| {
            let script = script(&[include_str!("scripts/treat.sh")]).with("ACTION", action);
            script.with("MACHINE_ID", &patient.machine_id).with("UNITS", units(patient))
        };
        let (script, doing) = match treatment {
            Treatment::TrustKey => return Ok(self.log_in(&patient.host).await?.pin_anew()?),
            Treatment::CopyAuthority { authority, donor } => {
                return self.copy_authority(patient, authority, donor).await;
            }
            Treatment::Reissue { certificate, names, signer } => {
                return self.reissue(patient, certificate, names, signer).await;
            }
            Treatment::StartServices => (to("start_services"), "start the services"),
            Treatment::RestartKubelet => (to("restart_kubelet"), "restart the kubelet"),
            Treatment::DropPodSubnet => (to("drop_pod_subnet"), "drop the old pod subnet"),
            Treatment::RestartControlPlane => {
                (to("restart_control_plane"), "restart the control plane")
            }
            Treatment::Readdress { from, to: new } => {
                if let Some(text) = [from, new].iter().find(|text| text.parse::<IpAddr>().is_err())
                {
                    return Err(Failure::refused(format!("{text:?} is not an IP address")));
                }
                let script = to("readdress").with("FROM", from.replace('.', r"\.")).with("TO", new);
                (script, "change the kubelet's address")
            }
            Treatment::RenewCredentials(ticket) => (
                with_bootstrap(to("renew_credentials"), patient, ticket)?,
                "renew the kubelet's credentials",
            ),
            Treatment::StopApiServer => (
                to("stop_api_server").with("SNAPSHOTS", &self.settings.snapshots.on_host),
                "stop the API server",
            ),
            Treatment::Reset { holds_quorum } => {
                (to("reset").with_flag("QUORUM", holds_quorum), "reset the node")
            }
        };
        self.change(&patient.host, &script, doing).await.map(drop)
    }
}
