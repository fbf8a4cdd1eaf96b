//! Replaces one host's certificates, with openssl on the hosts, alike for kubeadm and Kubespray.

use std::net::IpAddr;

use itertools::Itertools;
use poolkeeper_exec::Script;
use poolkeeper_model::{Certificate, Failure, HostReport, Purpose};

use super::{SshHostOperations, script};

/// As long as kubeadm's own last, and Kubespray's for etcd as a service, which nothing renews.
const KUBEADM_DAYS: u32 = 365;
const KUBESPRAY_DAYS: u32 = 36_500;

fn step(action: &str, certificate: &Certificate, input: &str) -> Script {
    script(&[include_str!("scripts/certify.sh")])
        .with("ACTION", action)
        .with("CERTIFICATE", &certificate.path)
        .with("KEY", &certificate.key_path)
        .with("INPUT", input)
}

/// What a client may do follows from its subject, so that is never taken from a file in doubt.
fn subject(report: &HostReport, certificate: &Certificate, signer: &HostReport) -> String {
    let own = report.certified_name().unwrap_or("etcd").replace(['/', '+', '\\'], "");
    let own: String = own.chars().take(64).collect();
    let like = signer.certificate(certificate.purpose).and_then(|known| known.contents.as_ref());
    let is_in =
        |group: &str| like.is_some_and(|like| like.organizations.iter().any(|name| name == group));
    match certificate.purpose {
        Purpose::ApiServer => "/CN=kube-apiserver".into(),
        Purpose::ApiServerKubeletClient if is_in("kubeadm:cluster-admins") => {
            "/O=kubeadm:cluster-admins/CN=kube-apiserver-kubelet-client".into()
        }
        Purpose::ApiServerKubeletClient => {
            "/O=system:masters/CN=kube-apiserver-kubelet-client".into()
        }
        Purpose::FrontProxyClient => "/CN=front-proxy-client".into(),
        Purpose::ApiServerEtcdClient => "/CN=kube-apiserver-etcd-client".into(),
        Purpose::EtcdAdmin => "/CN=kube-etcd-healthcheck-client".into(),
        _ => format!("/CN={own}"),
    }
}

fn extensions(purpose: Purpose, names: &[String]) -> String {
    let usage = match purpose {
        Purpose::ApiServer => "serverAuth",
        Purpose::EtcdServer | Purpose::EtcdPeer => "serverAuth,clientAuth",
        _ => "clientAuth",
    };
    let is_plain =
        |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_*".contains(c));
    let entry = |name: &String| match name.parse::<IpAddr>() {
        Ok(address) => Some(format!("IP:{address}")),
        Err(_) => is_plain(name).then(|| format!("DNS:{name}")),
    };
    let names = names.iter().filter_map(entry).join(",");
    let names = if names.is_empty() { names } else { format!("subjectAltName={names}") };
    format!(
        "basicConstraints=critical,CA:FALSE\nkeyUsage=critical,digitalSignature,keyEncipherment\n\
         extendedKeyUsage={usage}\n{names}"
    )
}

impl SshHostOperations {
    /// Returns what the step made, in base64, or nothing.
    async fn certify(&self, on: &HostReport, script: Script) -> Result<String, Failure> {
        let output = self.change(&on.host, &script, "replace a certificate").await?;
        Ok(output.fact("out").unwrap_or_default().to_owned())
    }

    pub(super) async fn reissue(
        &self,
        report: &HostReport,
        certificate: &Certificate,
        names: &[String],
        signer: &HostReport,
    ) -> Result<(), Failure> {
        if certificate.purpose == Purpose::Kubeconfig {
            return self.certify(report, step("renew-kubeconfig", certificate, "")).await.map(drop);
        }
        let authority = authority_of(signer, certificate)?;
        let days = if authority.path.ends_with(".pem") { KUBESPRAY_DAYS } else { KUBEADM_DAYS };
        let ask =
            step("request", certificate, "").with("SUBJECT", subject(report, certificate, signer));
        let sign = step("sign", authority, &self.certify(report, ask).await?)
            .with("EXTENSIONS", extensions(certificate.purpose, names))
            .with("DAYS", days.to_string());
        let signed = self.certify(signer, sign).await?;
        self.certify(report, step("install", certificate, &signed)).await.map(drop)
    }

    pub(super) async fn copy_authority(
        &self,
        report: &HostReport,
        authority: &Certificate,
        donor: &HostReport,
    ) -> Result<(), Failure> {
        let right = authority_of(donor, authority)?;
        let public = self.certify(donor, step("lend", right, "")).await?;
        let seal = self.certify(report, step("trust", authority, &public)).await?;
        if !seal.is_empty() {
            let sealed = self.certify(donor, step("seal", right, &seal)).await?;
            self.certify(report, step("unseal", authority, &sealed)).await?;
            if !self.certify(report, step("trust", authority, &public)).await?.is_empty() {
                let (host, Certificate { key_path, path, .. }) = (&donor.host.name, right);
                let text = format!("on {host}, {key_path} is not the key of {path}");
                return Err(Failure::refused(text));
            }
        }
        Ok(())
    }
}

fn authority_of<'a>(host: &'a HostReport, of: &Certificate) -> Result<&'a Certificate, Failure> {
    let authority = of.purpose.authority();
    let missing = || Failure::refused(format!("{} has no {authority}", host.host.name));
    host.certificate(authority).ok_or_else(missing)
}
