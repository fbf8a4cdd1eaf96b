//! From a command to a node that has run a pod, on a real host.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::{Args, value_parser};
use poolkeeper_lab::{KUBERNETES_VERSION, Lab, Options, PAUSE_IMAGE};
use serde_json::json;

use crate::report::{Report, timed};
use crate::run;

/// From command to proven nodes in the lab, beside a bare `kubeadm join` and a pod on each. Needs root
#[derive(Args)]
pub struct Join {
    /// How many nodes join at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=30))]
    nodes: u8,
    /// How many times each is timed
    #[arg(long, value_name = "N", default_value_t = 9, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
}

impl Join {
    pub fn measure(&self, poolkeeper: &Path) -> Result<Report> {
        let folder = tempfile::tempdir()?;
        let options = Options {
            workers: 0,
            spares: self.nodes.into(),
            poolkeeper: Some(poolkeeper.into()),
            ..Options::default()
        };
        let lab = Lab::up(folder.path(), &options)?;
        // Made ahead, so that the baseline never waits for its token to be signed.
        let join = lab.shell("cp1", "kubeadm token create --print-join-command")?;

        let create = format!("`poolkeeper pool create --size {}`", self.nodes);
        let mut report = Report::of_rounds(
            format!(
                "{} more of Kubernetes {KUBERNETES_VERSION}, on hosts that have the software",
                self.nodes
            ),
            self.rounds,
            // poolkeeper warms up first, and so installs the software for both.
            &[
                (&create, &|round| self.with_poolkeeper(&lab, round)),
                ("`kubeadm join`, then a pod", &|round| {
                    self.by_hand(&lab, join.trim(), round, false)
                }),
                ("the same, with Ready before the pod and its removal after", &|round| {
                    self.by_hand(&lab, join.trim(), round, true)
                }),
            ],
        )?;
        let [bare, whole] = [1, 2].map(|row| report.median_of(0) / report.median_of(row));
        report.conclusion =
            Some(format!("poolkeeper takes {bare:.2} and {whole:.2} times as long."));
        Ok(report)
    }

    fn with_poolkeeper(&self, lab: &Lab, round: u32) -> Result<Duration> {
        let (pool, size) = (format!("round{round}"), format!("--size={}", self.nodes));
        let time = timed(|| run(lab.poolkeeper().args(["pool", "create", &pool, &size, "--yes"])))?;
        run(lab.poolkeeper().args(["pool", "delete", &pool, "--yes"]))?;
        Ok(time)
    }

    /// On every host at once, with the name of its Node.
    fn on_each(&self, round: u32, work: impl Fn(&str, &str) -> Result<()> + Sync) -> Result<()> {
        let work = |number| work(&format!("spare{number}"), &format!("bare{round}-{number}"));
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                (1..=self.nodes).map(|number| scope.spawn(move || work(number))).collect();
            threads
                .into_iter()
                .try_for_each(|it| it.join().map_err(|_| anyhow!("a thread has panicked"))?)
        })
    }

    /// `as_a_proof` keeps the order of poolkeeper's proof: Ready first, and no pod left behind.
    fn by_hand(&self, lab: &Lab, join: &str, round: u32, as_a_proof: bool) -> Result<Duration> {
        let kubectl = |line: String| run(lab.kubectl().args(line.split(' '))).map(drop);
        let time = timed(|| {
            self.on_each(round, |host, name| {
                lab.shell(host, &format!("{join} --node-name {name}"))?;
                if as_a_proof {
                    // Of several `--for`, kubectl heeds only the last.
                    kubectl(format!("wait node/{name} --for=create --timeout=5m"))?;
                    kubectl(format!("wait node/{name} --for=condition=Ready --timeout=5m"))?;
                }
                // Bound to the node like poolkeeper's probe, so neither waits for the scheduler.
                let placed =
                    json!({"spec": {"nodeName": name, "terminationGracePeriodSeconds": 0}});
                kubectl(format!("run {name} --image={PAUSE_IMAGE} --overrides={placed}"))?;
                kubectl(format!("wait pod/{name} --for=condition=Ready --timeout=5m"))?;
                if as_a_proof {
                    kubectl(format!("delete pod {name} --wait=false"))?;
                }
                Ok(())
            })
        })?;
        self.on_each(round, |host, name| {
            kubectl(format!("delete pod {name} --ignore-not-found"))?;
            // poolkeeper's own reset removes the pod network too.
            lab.shell(host, "kubeadm reset --force && ip link delete cni0 && rm -rf /var/lib/cni")?;
            kubectl(format!("delete node {name}"))
        })?;
        Ok(time)
    }
}
