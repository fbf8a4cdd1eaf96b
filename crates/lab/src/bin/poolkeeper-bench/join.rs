//! From a command to a node that has run a pod, on a real host.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use poolkeeper_lab::{BUSYBOX_IMAGE, KUBERNETES_VERSION, Lab, PAUSE_IMAGE, in_parallel};
use serde_json::json;

use crate::process::{run, run_line};
use crate::report::{Report, timed};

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
        let nodes = self.nodes;
        let lab = crate::lab_in(folder.path(), poolkeeper, 0, nodes.into())?;
        // Made ahead, so that the baseline never waits for its token to be signed.
        let join = lab.shell("cp1", "kubeadm token create --print-join-command")?;

        let create = format!("`poolkeeper pool create --size {nodes}`");
        let by_hand = |round, checks| self.by_hand(&lab, join.trim(), round, checks);
        let mut report = Report::of_rounds(
            format!(
                "{nodes} more of Kubernetes {KUBERNETES_VERSION}, on hosts that have the software"
            ),
            self.rounds,
            // poolkeeper warms up first, and so installs the software for both.
            &[
                (&create, &|round| self.with_poolkeeper(&lab, round)),
                ("`kubeadm join`, Ready, then a pod", &|round| by_hand(round, false)),
                ("the same, with the checks of the proof", &|round| by_hand(round, true)),
            ],
        )?;
        let [own, bare, checked] = [0, 1, 2].map(|row| report.median_of(row));
        report.conclusion = Some(format!(
            "poolkeeper takes {:.2} s more than the first baseline, and {:.2} times as long as the second.",
            own - bare,
            own / checked
        ));
        Ok(report)
    }

    fn with_poolkeeper(&self, lab: &Lab, round: u32) -> Result<Duration> {
        let (pool, size) = (format!("round{round}"), format!("--size={}", self.nodes));
        let time = timed(|| run(lab.poolkeeper().args(["pool", "create", &pool, &size, "--yes"])))?;
        run(lab.poolkeeper().args(["pool", "delete", &pool, "--yes"]))?;
        // With that file left, the next node would be Ready before its network is.
        self.on_each(round, |host, _| lab.shell(host, "rm -f /etc/cni/net.d/*").map(drop))?;
        Ok(time)
    }

    /// On every host at once, with the name of its Node.
    fn on_each(&self, round: u32, work: impl Fn(&str, &str) -> Result<()> + Sync) -> Result<()> {
        in_parallel(&Vec::from_iter(1..=self.nodes), |number| {
            work(&format!("spare{number}"), &format!("bare{round}-{number}"))
        })
    }

    fn by_hand(&self, lab: &Lab, join: &str, round: u32, checks: bool) -> Result<Duration> {
        let time = timed(|| {
            self.on_each(round, |host, name| {
                lab.shell(host, &format!("{join} --node-name {name}"))?;
                // Of several `--for`, kubectl heeds only the last.
                kubectl(lab, &format!("wait node/{name} --for=create --timeout=5m"))?;
                kubectl(lab, &format!("wait node/{name} --for=condition=Ready --timeout=5m"))?;
                // Bound to the node like poolkeeper's probe, so neither waits for the scheduler.
                let placed =
                    json!({"spec": {"nodeName": name, "terminationGracePeriodSeconds": 0}});
                let program = match checks {
                    true => format!("{BUSYBOX_IMAGE} -- httpd -f -p 8080 -h /etc"),
                    false => PAUSE_IMAGE.into(),
                };
                kubectl(lab, &format!("run {name} --overrides={placed} --image={program}"))?;
                kubectl(lab, &format!("wait pod/{name} --for=condition=Ready --timeout=5m"))?;
                if checks {
                    check(lab, name)?;
                }
                kubectl(lab, &format!("delete pod {name} --wait=false"))
            })
        })?;
        self.on_each(round, |host, name| {
            kubectl(lab, &format!("delete pod {name} --ignore-not-found"))?;
            // poolkeeper's own reset removes the pod network too.
            let reset = "kubeadm reset --force && ip link delete cni0 && ip link delete flannel.1";
            lab.shell(host, reset)?;
            lab.shell(host, "rm -rf /var/lib/cni /run/flannel /etc/cni/net.d/*")?;
            kubectl(lab, &format!("delete node {name}"))
        })?;
        Ok(time)
    }
}

fn kubectl(lab: &Lab, line: &str) -> Result<()> {
    run_line(lab.kubectl(), line).map(drop)
}

/// What the proof asks of a node, on which a pod of the same name runs.
fn check(lab: &Lab, name: &str) -> Result<()> {
    let own = format!("--all-namespaces --field-selector=spec.nodeName={name}");
    kubectl(lab, &format!("wait pods {own} --for=condition=Ready --timeout=5m"))?;
    kubectl(lab, &format!("get csinode {name}"))?;
    kubectl(lab, &format!("get --raw /api/v1/nodes/{name}/proxy/stats/summary"))?;
    // The answer comes through a Service, from a pod on another node.
    let lookup = "until nslookup -type=a kubernetes.default.svc.cluster.local; do sleep 0.1; done";
    run(lab.kubectl().args(["exec", name, "--", "timeout", "60", "sh", "-c", lookup]))?;
    kubectl(lab, &format!("get --raw /api/v1/namespaces/default/pods/{name}:8080/proxy/hostname"))
}
