//! Bringing back a worker whose credentials are gone.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};

use crate::process::{run, run_line};
use crate::report::{Report, timed};

const NODE: &str = "worker1";

/// `node rejoin` of a worker in the lab, beside a bare `kubeadm reset` and `kubeadm join`. Needs root
#[derive(Args)]
pub struct Rejoin {
    /// How many times each is timed
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
}

impl Rejoin {
    pub fn measure(&self, poolkeeper: &Path) -> Result<Report> {
        let folder = tempfile::tempdir()?;
        let lab = crate::lab_in(folder.path(), poolkeeper, 1, 0)?;
        // Made ahead, so that the baseline never waits for its token to be signed.
        let join = lab.shell("cp1", "kubeadm token create --print-join-command")?;
        let kubectl = |line: &str| run_line(lab.kubectl(), line);

        // Each begins with the same pods on the node, and the same fault.
        let round = |repair: &dyn Fn() -> Result<Vec<u8>>| -> Result<Duration> {
            kubectl("rollout status daemonset/kube-proxy --namespace=kube-system --timeout=5m")?;
            lab.shell(NODE, "rm /var/lib/kubelet/pki/kubelet-client*")?;
            timed(repair)
        };
        let rejoin = |flags: &[&str]| {
            run(lab.poolkeeper().args(["node", "rejoin", NODE, "--yes"]).args(flags))
        };
        let by_hand = || {
            // The new Node gets another pod range, which the old bridge would refuse.
            lab.shell(
                NODE,
                "kubeadm reset --force; ip link delete cni0; ip link delete flannel.1; true",
            )?;
            kubectl(&format!("delete node {NODE}"))?;
            lab.shell(NODE, join.trim())?;
            // Of several `--for`, kubectl heeds only the last.
            kubectl(&format!("wait node/{NODE} --for=create --timeout=5m"))?;
            kubectl(&format!("wait node/{NODE} --for=condition=Ready --timeout=5m"))
        };
        let mut report = Report::of_rounds(
            "A worker that has lost its credentials".into(),
            self.rounds,
            &[
                ("`kubeadm reset` and `kubeadm join`, until Ready", &|_| round(&by_hand)),
                ("`poolkeeper node rejoin`", &|_| round(&|| rejoin(&[]))),
                ("`poolkeeper node rejoin --rebuild`", &|_| round(&|| rejoin(&["--rebuild"]))),
            ],
        )?;
        let [least, rebuild] = [1, 2].map(|row| report.median_of(row) / report.median_of(0));
        report.conclusion = Some(format!(
            "By the medians, the least repair takes {least:.2} times the baseline, and a rebuild {rebuild:.2} times."
        ));
        Ok(report)
    }
}
