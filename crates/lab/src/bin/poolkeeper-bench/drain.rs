//! Draining a node under a budget of one pod at a time, in the sandbox.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use serde_json::{Value, json};

use crate::process::run;
use crate::report::{Report, timed};
use crate::sandbox::Sandbox;

const PODS: u32 = 10;
const READY_AFTER_SECONDS: u32 = 1;
/// Each eviction but the first waits for a replacement, and neither contender waits for the last.
const FLOOR_SECONDS: u32 = (PODS - 1) * READY_AFTER_SECONDS;
const NODE: &str = "default-worker-01";
const OTHER_NODES: [&str; 2] = ["default-worker-02", "default-worker-03"];
const PATIENCE: Duration = Duration::from_mins(2);

/// `poolkeeper node drain` under a budget of one pod at a time, beside `kubectl drain`
#[derive(Args)]
pub struct Drain {
    /// How many times each is timed
    #[arg(long, value_name = "N", default_value_t = 9, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
}

impl Drain {
    pub fn measure(&self, poolkeeper: &Path) -> Result<Report> {
        Sandbox::within(poolkeeper, |sandbox| self.measure_in(sandbox))
    }

    fn measure_in(&self, sandbox: &Sandbox) -> Result<Report> {
        let ours = |_| {
            let time = time_drain(sandbox, sandbox.poolkeeper().args(["node", "drain", "--yes"]))?;
            run(sandbox.poolkeeper().args(["node", "uncordon", "--yes", NODE]))?;
            Ok(time)
        };
        let theirs = |_| {
            let time = time_drain(sandbox, sandbox.kubectl().arg("drain"))?;
            run(sandbox.kubectl().args(["uncordon", NODE]))?;
            Ok(time)
        };
        let mut report = Report::of_rounds(
            format!("{PODS} pods that are Ready after {READY_AFTER_SECONDS} s, one at a time"),
            self.rounds,
            &[("`poolkeeper node drain`", &ours), ("`kubectl drain`", &theirs)],
        )?;
        let (ours, theirs) = (report.median_of(0), report.median_of(1));
        report.conclusion = Some(format!(
            "The floor is {FLOOR_SECONDS} s. By the medians, poolkeeper takes {:.2} times the floor, \
             and is {:.1} times as fast as kubectl.",
            ours / f64::from(FLOOR_SECONDS),
            theirs / ours
        ));
        Ok(report)
    }
}

/// Fills the node, times the command that empties it, and takes the pods away again.
fn time_drain(sandbox: &Sandbox, drain: &mut Command) -> Result<Duration> {
    let file = sandbox.dir.join("workload.json");
    fs::write(&file, workload().to_string())?;
    run(sandbox.kubectl().arg("cordon").args(OTHER_NODES))?;
    run(sandbox.kubectl().args(["create", "-f"]).arg(&file))?;
    await_healthy(sandbox)?;
    run(sandbox.kubectl().arg("uncordon").args(OTHER_NODES))?;
    expect_on_node(sandbox, PODS)?;

    let time = timed(|| run(drain.arg(NODE)))?;
    // A fast wrong answer must not become a figure.
    expect_on_node(sandbox, 0)?;
    ensure!(time.as_secs() >= FLOOR_SECONDS.into(), "{drain:?} broke the budget, in {time:.1?}");
    await_healthy(sandbox)?;
    run(sandbox.kubectl().args(["delete", "--cascade=foreground", "-f"]).arg(&file))?;
    Ok(time)
}

fn workload() -> Value {
    let (name, labels) = (json!({"name": "web"}), json!({"app": "web"}));
    let probe = json!({"tcpSocket": {"port": 80}, "initialDelaySeconds": READY_AFTER_SECONDS});
    let container = json!({"name": "web", "image": "web", "readinessProbe": probe});
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": name,
        "spec": {
            "replicas": PODS,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
        },
    });
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": name,
        "spec": {"maxUnavailable": 1, "selector": {"matchLabels": labels}},
    });
    json!({"apiVersion": "v1", "kind": "List", "items": [deployment, budget]})
}

fn get(sandbox: &Sandbox, what: [&str; 2]) -> Result<Value> {
    let printed = run(sandbox.kubectl().args(["get", "--output=json"]).args(what))?;
    Ok(serde_json::from_slice(&printed)?)
}

fn await_healthy(sandbox: &Sandbox) -> Result<()> {
    let started = Instant::now();
    while get(sandbox, ["poddisruptionbudget", "web"])?["status"]["currentHealthy"] != PODS {
        ensure!(started.elapsed() < PATIENCE, "the pods were not all Ready after {PATIENCE:?}");
        std::thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}

fn expect_on_node(sandbox: &Sandbox, expected: u32) -> Result<()> {
    let pods = get(sandbox, ["pods", &format!("--field-selector=spec.nodeName={NODE}")])?;
    let found = pods["items"].as_array().map_or(0, Vec::len);
    ensure!(found == expected as usize, "expected {expected} pods on {NODE} and found {found}");
    Ok(())
}
