//! The server: how soon it answers a pending pod, and what it costs while idle.

use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::process::{Background, run, run_line};
use crate::report::Report;
use crate::sandbox::Sandbox;

const PATIENCE: Duration = Duration::from_mins(2);
const RECORDS: &str = "nodepools,machines.poolkeeper.dev,runs.poolkeeper.dev";

/// From a pending pod to the provider's call, and the cost of an idle server beside kubectl's watch
#[derive(Args)]
pub struct Serve {
    /// How many nodes the cluster has
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(4..=4999))]
    nodes: u32,
    /// How many times each is timed
    #[arg(long, value_name = "N", default_value_t = 7, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// For how many seconds the idle server is watched
    #[arg(long, value_name = "N", default_value_t = 120, value_parser = value_parser!(u64).range(1..))]
    idle: u64,
}

impl Serve {
    pub fn measure(&self, poolkeeper: &Path) -> Result<Report> {
        Sandbox::within(poolkeeper, |sandbox| self.measure_in(sandbox))
    }

    fn measure_in(&self, sandbox: &Sandbox) -> Result<Report> {
        let change = |line: &str| run(sandbox.poolkeeper().args(line.split(' ')).arg("--yes"));
        change(&format!("pool create bulk --size {} --auto-repair", self.nodes - 3))?;
        change("pool create gpu --size 0 --max 1 --flavor gpu.xlarge --autoscale")?;
        let server =
            Background::start(sandbox.poolkeeper().args(["serve", "--listen=127.0.0.1:0"]))?;

        let runtime = Runtime::new()?;
        let machines = || runtime.block_on(poolkeeper_sandbox::machines(sandbox.dir));
        let until_made = |command: &mut Command| {
            let (began, _command) = (Instant::now(), Background::start(command)?);
            while machines()?.iter().all(|machine| machine.pool != "gpu") {
                ensure!(began.elapsed() < PATIENCE, "no machine was made");
                sleep(Duration::from_millis(25));
            }
            let time = began.elapsed();
            run_line(sandbox.kubectl(), "wait nodepool/gpu --for=jsonpath={.status.ready}=1")?;
            run_line(sandbox.kubectl(), "delete pod train --ignore-not-found")?;
            change("pool scale gpu 0")?;
            Ok(time)
        };
        let container = json!({"name": "train", "image": "train", "resources": {"limits": {"nvidia.com/gpu": 1}}});
        let pod = format!("--overrides={}", json!({"spec": {"containers": [container]}}));
        let mut report = Report::of_rounds(
            format!("Until the provider is called, in a cluster of {} nodes", self.nodes),
            self.rounds,
            &[
                ("`kubectl run` of a GPU pod", &|_| {
                    until_made(sandbox.kubectl().args(["run", "train", "--image=train", &pod]))
                }),
                ("`poolkeeper pool scale`, by hand", &|_| {
                    until_made(sandbox.poolkeeper().args(["pool", "scale", "gpu", "1", "--yes"]))
                }),
            ],
        )?;
        report.conclusion = Some(self.idle_costs(sandbox, &server)?);
        Ok(report)
    }

    fn idle_costs(&self, sandbox: &Sandbox, server: &Background) -> Result<String> {
        let versions = |what| {
            run_line(sandbox.kubectl(), &format!("get {what} -ojsonpath={{..resourceVersion}}"))
        };
        let events = "events --field-selector=source=poolkeeper";
        let written = || anyhow::Ok([versions(RECORDS)?, versions(events)?]);
        let kubectl = Background::start(sandbox.kubectl().args(["get", "nodes", "--watch"]))?;
        // For the server to finish its writes, and kubectl its listing.
        sleep(Duration::from_secs(10));
        let (before, began) = (written()?, Instant::now());
        let processes = [("`poolkeeper serve`", server), ("`kubectl get nodes --watch`", &kubectl)];
        let used = [server.processor_seconds()?, kubectl.processor_seconds()?];
        sleep(Duration::from_secs(self.idle));

        let mut table = format!(
            "| Idle for {} s | Peak memory, MB | Percent of a core |\n|---|---|---|\n",
            self.idle
        );
        for ((name, process), used) in processes.into_iter().zip(used) {
            let share =
                (process.processor_seconds()? - used) / began.elapsed().as_secs_f64() * 100.0;
            table += &format!("| {name} | {:.0} | {share:.2} |\n", process.peak_megabytes()?);
        }
        ensure!(written()? == before, "the idle server has written a record or an Event");
        Ok(table + "\nNo record and no Event was written meanwhile.")
    }
}
