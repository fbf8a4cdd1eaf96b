//! Upgrading in place: a kubeadm cluster, and one worker of a Kubespray cluster.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use poolkeeper_lab::{
    BUSYBOX_IMAGE, FILES, KUBERNETES_VERSION as NEW, Lab, OLDER_KUBERNETES_VERSION as OLD, Options,
    Playbooks,
};
use serde_json::json;

use crate::process::{run, run_line};
use crate::report::{Report, timed};

const WORKERS: usize = 4;
const EXPRESS: &str = "      express: auto\n";

/// `upgrade` of one control plane and four workers, beside the steps of kubeadm's guide. Needs root
#[derive(Args)]
pub struct Upgrade {
    /// How many times each is timed, each in a new lab
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
}

/// A Kubespray worker upgraded by copy, beside `upgrade-cluster.yml --limit`. Needs root, and takes long
#[derive(Args)]
pub struct ByCopy {
    /// The checkout
    checkout: PathBuf,
    /// How many times each is timed
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// A running lab that this checkout has built at the older version, in place of a new one
    #[arg(long, value_name = "DIR")]
    lab: Option<PathBuf>,
}

fn older_lab(poolkeeper: &Path, workers: usize) -> Options {
    let poolkeeper = Some(poolkeeper.into());
    Options { version: OLD.into(), workers, spares: 0, poolkeeper, ..Options::default() }
}

/// Twelve pods, of which one may be away at a time.
fn start_workload(lab: &Lab) -> Result<()> {
    let labels = json!({"app": "web"});
    let container = json!({
        "name": "web", "image": BUSYBOX_IMAGE, "command": ["httpd", "-f"],
        "readinessProbe": {"tcpSocket": {"port": 80}, "periodSeconds": 1},
    });
    let spec = json!({"terminationGracePeriodSeconds": 1, "containers": [container]});
    let template = json!({"metadata": {"labels": labels}, "spec": spec});
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"},
        "spec": {"replicas": 3 * WORKERS, "selector": {"matchLabels": labels}, "template": template},
    });
    let file = lab.dir().join("web.json");
    fs::write(&file, deployment.to_string())?;
    run(lab.kubectl().args(["create", "--filename"]).arg(file))?;
    run_line(lab.kubectl(), "create pdb web --selector=app=web --max-unavailable=1")?;
    run_line(lab.kubectl(), "rollout status deployment/web --timeout=5m").map(drop)
}

/// A new kubelet restarts the API server, and whoever follows the guide then tries again.
fn persist<T>(step: impl Fn() -> Result<T>) -> Result<T> {
    for _ in 0..60 {
        if let Ok(done) = step() {
            return Ok(done);
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    step()
}

fn await_new_kubelet(lab: &Lab, host: &str) -> Result<()> {
    let version = format!("jsonpath={{.status.nodeInfo.kubeletVersion}}=v{NEW}");
    for condition in [&version, "condition=Ready"] {
        let wait = format!("wait node/{host} --for={condition} --timeout=5m");
        persist(|| run_line(lab.kubectl(), &wait))?;
    }
    Ok(())
}

fn by_the_guide(lab: &Lab) -> Result<()> {
    let install = |host: &str, programs: &str| {
        let fetch = format!("curl -fso new {FILES}/kubernetes/v{NEW}/bin/linux/amd64/$name");
        let each = format!("{fetch} && chmod +x new && mv new $name || exit");
        lab.shell(host, &format!("cd /usr/local/bin; for name in {programs}; do {each}; done"))
    };
    let kubectl = |line: String| persist(|| run_line(lab.kubectl(), &line));
    let workers = (1..=WORKERS).map(|number| (format!("worker{number}"), "node".to_owned()));
    for (host, how) in
        [("cp1".to_owned(), format!("apply v{NEW} --yes"))].into_iter().chain(workers)
    {
        install(&host, "kubeadm")?;
        persist(|| lab.shell(&host, &format!("kubeadm upgrade {how}")))?;
        kubectl(format!("drain {host} --ignore-daemonsets"))?;
        install(&host, "kubelet kubectl")?;
        lab.shell(&host, "systemctl daemon-reload && systemctl restart kubelet")?;
        await_new_kubelet(lab, &host)?;
        kubectl(format!("uncordon {host}"))?;
    }
    Ok(())
}

impl Upgrade {
    pub fn measure(&self, poolkeeper: &Path) -> Result<Report> {
        let in_a_new_lab = |upgrade: &dyn Fn(&Lab) -> Result<()>| -> Result<Duration> {
            let folder = tempfile::tempdir()?;
            let lab = Lab::up(folder.path(), &older_lab(poolkeeper, WORKERS))?;
            start_workload(&lab)?;
            timed(|| upgrade(&lab))
        };
        let ours =
            |lab: &Lab| run_line(lab.poolkeeper(), &format!("upgrade {NEW} --yes")).map(drop);
        let mut report =
            Report::new(format!("One control plane and {WORKERS} workers, from {OLD} to {NEW}"));
        for _ in 0..self.rounds {
            report.add("`poolkeeper upgrade`", in_a_new_lab(&ours)?.as_secs_f64());
            report.add("the guide's steps", in_a_new_lab(&by_the_guide)?.as_secs_f64());
        }
        let speed = report.median_of(1) / report.median_of(0);
        report.conclusion = Some(format!("poolkeeper is {speed:.2} times as fast."));
        Ok(report)
    }
}

/// The seconds from its drain to the line of a command's progress that begins with `last`.
fn until(last: &str, node: &str, said: &str) -> Result<f64> {
    let when = |event: &str| {
        let time_of = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
            [time, own, word, ..] if (own, word) == (node, event) => {
                time.strip_suffix('s')?.parse::<f64>().ok()
            }
            _ => None,
        };
        said.lines()
            .find_map(time_of)
            .with_context(|| format!("{node} has no \"{event}\":\n{said}"))
    };
    when("copying")?;
    Ok(when(last)? - when("drained")?)
}

impl ByCopy {
    pub fn measure(&self, poolkeeper: &Path) -> Result<Report> {
        let folder = tempfile::tempdir()?;
        let options =
            Options { kubespray: Some(self.checkout.clone()), ..older_lab(poolkeeper, 3) };
        let lab = self.lab.as_ref().map_or_else(|| Lab::up(folder.path(), &options), Lab::open)?;
        fs::write(lab.site(), fs::read_to_string(lab.site())?.replace(EXPRESS, "") + EXPRESS)?;
        let change = |line: String| {
            let mut command = lab.command(poolkeeper);
            command.arg("--site").arg(lab.site());
            let output = command.args(line.split(' ')).args(["--yes", "--timeout=1h"]).output()?;
            let said = String::from_utf8(output.stderr)?;
            ensure!(output.status.success(), "{line} has failed:\n{said}");
            Ok(said)
        };
        let playbooks = Playbooks::of(&self.checkout)?;
        change(format!("upgrade {NEW} --control-plane-only"))?;
        playbooks.run(&lab, "playbooks/facts.yml", &[])?;

        let mut report = Report::new(format!("A drained Kubespray worker, from {OLD} to {NEW}"));
        for _ in 0..self.rounds {
            change(format!("pool roll default-worker --version {OLD} --strategy in-place"))?;
            _ = fs::remove_dir_all(lab.state_home().join("poolkeeper/captures"));
            // A drain takes as long as its pods do, so neither side's counts. This one is then the sibling.
            run_line(lab.kubectl(), "drain worker1 --ignore-daemonsets")?;
            let bare = timed(|| {
                playbooks.run(&lab, "upgrade-cluster.yml", &["--limit=worker1".into()])?;
                await_new_kubelet(&lab, "worker1")
            })?;
            run_line(lab.kubectl(), "uncordon worker1")?;
            report.add("bare `upgrade-cluster.yml --limit`", bare.as_secs_f64());
            let said = change(format!("upgrade {NEW}"))?;
            report.add("by copy, until proven", until("proven", "worker3", &said)?);
            report.add("the same, until its kubelet reports", until("runs", "worker3", &said)?);
            report.add("the first copy, with its capture", until("proven", "worker2", &said)?);
        }
        let speed = report.median_of(0) / report.median_of(1);
        report.conclusion = Some(format!("A copy is {speed:.1} times as fast."));
        Ok(report)
    }
}
