//! The cluster that a lab starts with, made with plain kubeadm as its operator would have.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::address::{API, Host, POD_NETWORK, REGISTRY, Role, SERVICE_NETWORK};
use crate::parts::{COREDNS_TAG, ETCD_TAG};
use crate::site::CONTAINERD_CONFIG;
use crate::step::{in_parallel, output, step, wait_for};
use crate::{Lab, add_ons, cluster};

const FIRST: Host = Host::FIRST_CONTROL_PLANE;

/// Joins every host but the spares, and returns when the cluster can run pods and serve them.
pub fn make_cluster(lab: &Lab, hosts: &[Host]) -> Result<()> {
    let mut members = hosts.to_vec();
    members.retain(|host| host.role() != Role::Spare);
    let (control_planes, workers): (Vec<Host>, Vec<Host>) =
        members.iter().partition(|host| host.role() == Role::ControlPlane);

    step("run kubeadm init", || {
        in_parallel(&members, |&host| start_containerd(lab, host))?;
        init(lab)?;
        add_ons::install(lab)
    })?;
    step("join the other nodes", || join(lab, &control_planes[1..], &workers))?;
    // kube-proxy on each node; etcd and three Kubernetes programs on each control plane.
    cluster::wait_until_ready(lab, members.len(), members.len() + 4 * control_planes.len())
}

fn run(lab: &Lab, host: Host, script: &str) -> Result<()> {
    let mut ssh = lab.ssh(&host.name(), &["bash", "-euo", "pipefail", "-c", script])?;
    let log = lab.folder.log(&format!("{host}-kubeadm"));
    log.run(ssh.stdin(Stdio::null())).with_context(|| format!("on {host}"))
}

fn start_containerd(lab: &Lab, host: Host) -> Result<()> {
    // A runc that cannot start would otherwise show only as a long, silent wait in kubeadm.
    let script = format!(
        "runc --version
cat >/etc/containerd/config.toml <<'END'
{CONTAINERD_CONFIG}END
systemctl enable --now containerd
systemctl enable kubelet"
    );
    run(lab, host, &script)
}

fn init(lab: &Lab) -> Result<()> {
    let script = format!(
        "cat >/root/kubeadm.yaml <<'END'
{}END
kubeadm init --config /root/kubeadm.yaml --skip-token-print",
        configuration(&lab.record.parts.version)
    );
    run(lab, FIRST, &script)?;
    cluster::save_kubeconfig(lab)
}

fn configuration(version: &str) -> String {
    let is_old = version < "1.31";
    let (api, cgroup_v1) =
        if is_old { ("v1beta3", "") } else { ("v1beta4", "failCgroupV1: false") };
    let [no_fsync, prompt_end] =
        ["unsafe-no-fsync", "shutdown-send-retry-after"].map(|flag| match is_old {
            true => format!(r#"{{{flag}: "true"}}"#),
            false => format!(r#"[{{name: {flag}, value: "true"}}]"#),
        });
    format!(
        r#"apiVersion: kubeadm.k8s.io/{api}
kind: ClusterConfiguration
clusterName: lab
kubernetesVersion: v{version}
imageRepository: {REGISTRY}
controlPlaneEndpoint: {API}
networking: {{podSubnet: {POD_NETWORK}, serviceSubnet: {SERVICE_NETWORK}}}
dns: {{imageTag: {COREDNS_TAG}}}
apiServer:
  # For a node that reaches the API server through a proxy of its own, and for a virtual address.
  certSANs: [localhost, 10.77.0.10]
  # Otherwise it waits for its watches to end, and each restart takes its whole grace period.
  extraArgs: {prompt_end}
etcd:
  local:
    imageTag: {ETCD_TAG}
    # A host's power cut loses no page cache, and a busy disk would cost etcd its leader.
    extraArgs: {no_fsync}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
{cgroup_v1}
# The disk is the machine's: how full it is says nothing about a host.
imageGCHighThresholdPercent: 100
evictionHard: {{nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%"}}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: iptables
# Any other value makes kube-proxy resize the machine's connection table.
conntrack: {{maxPerCore: 0}}
"#
    )
}

fn join(lab: &Lab, control_planes: &[Host], workers: &[Host]) -> Result<()> {
    let on_first = |line: &str| anyhow::Ok(lab.shell(&FIRST.name(), line)?.trim().to_owned());
    let join = on_first("kubeadm token create --print-join-command")?;
    // A join that comes before the token's signature is published waits five seconds to try again.
    let token = join.split_whitespace().skip_while(|word| *word != "--token").nth(1);
    let (id, _) =
        token.and_then(|token| token.split_once('.')).context("kubeadm printed no token")?;
    wait_for("cluster-info to be signed", Duration::from_secs(120), || {
        let get = ["get", "configmap", "cluster-info", "--namespace=kube-public", "--output=json"];
        let info = output(lab.kubectl().args(get)).unwrap_or_default();
        Ok(info.contains(&format!("jws-kubeconfig-{id}")))
    })?;
    in_parallel(workers, |&host| run(lab, host, &join))?;

    if !control_planes.is_empty() {
        let key = on_first("kubeadm certs certificate-key")?;
        on_first(&format!(
            "kubeadm init phase upload-certs --upload-certs --certificate-key {key}"
        ))?;
        // etcd takes one learner at a time.
        for &host in control_planes {
            run(lab, host, &format!("{join} --control-plane --certificate-key {key}"))?;
        }
    }
    cluster::revoke_tokens(lab)
}
