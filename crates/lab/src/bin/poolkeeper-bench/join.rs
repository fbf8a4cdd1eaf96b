//! From a command to a node that has run a pod, on a real host.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use poolkeeper_lab::{KUBERNETES_VERSION, Lab, Options, PAUSE_IMAGE};
use serde_json::json;

use crate::report::{Report, timed};
use crate::run;

/// Both contenders use this one host, in turn.
const HOST: &str = "spare1";

/// From command to proven node in the lab, beside a bare `kubeadm join` and a pod. Needs root
#[derive(Args)]
pub struct Join {
    /// How many times each is timed
    #[arg(long, value_name = "N", default_value_t = 9, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
}

impl Join {
    pub fn measure(&self, poolkeeper: &Path) -> Result<Report> {
        let folder = tempfile::tempdir()?;
        let options = Options {
            workers: 0,
            spares: 1,
            poolkeeper: Some(poolkeeper.into()),
            ..Options::default()
        };
        let lab = Lab::up(folder.path(), &options)?;
        // Made ahead, so that the baseline never waits for its token to be signed.
        let join = lab.shell("cp1", "kubeadm token create --print-join-command")?;

        Report::of_rounds(
            format!("One node of Kubernetes {KUBERNETES_VERSION}, on a host that has the software"),
            self.rounds,
            // poolkeeper warms up first, and so installs the software for both.
            &[
                ("`poolkeeper pool create --size 1`", &|round| with_poolkeeper(&lab, round)),
                ("`kubeadm join`, then a pod", &|round| by_hand(&lab, join.trim(), round)),
            ],
        )
    }
}

fn with_poolkeeper(lab: &Lab, round: u32) -> Result<Duration> {
    let pool = format!("round{round}");
    let create = ["pool", "create", &pool, "--size=1", "--yes"];
    let time = timed(|| run(lab.poolkeeper().args(create)))?;
    run(lab.poolkeeper().args(["pool", "delete", &pool, "--yes"]))?;
    Ok(time)
}

fn by_hand(lab: &Lab, join: &str, round: u32) -> Result<Duration> {
    let name = format!("bare{round}");
    let kubectl = |line: String| run(lab.kubectl().args(line.split(' ')));
    // Bound to the node like poolkeeper's probe, so neither waits for the scheduler.
    let placed = json!({"spec": {"nodeName": name, "terminationGracePeriodSeconds": 0}});
    let time = timed(|| {
        lab.shell(HOST, &format!("{join} --node-name {name}"))?;
        kubectl(format!("run {name} --image={PAUSE_IMAGE} --overrides={placed}"))?;
        kubectl(format!("wait pod/{name} --for=condition=Ready --timeout=5m"))
    })?;
    kubectl(format!("delete pod {name}"))?;
    // poolkeeper's own reset removes the pod network too.
    lab.shell(HOST, "kubeadm reset --force && ip link delete cni0 && rm -rf /var/lib/cni")?;
    kubectl(format!("delete node {name}"))?;
    Ok(time)
}
