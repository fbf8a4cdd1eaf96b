//! Planning for a large cluster, in the sandbox.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use serde_json::{Value, json};

use crate::process::run;
use crate::report::{Report, timed};
use crate::sandbox::Sandbox;

const POOL_SIZE: u32 = 500;
/// What `sandbox up` makes by itself.
const FIRST_WORKERS: u32 = 3;
const LISTS: [&str; 2] = ["/api/v1/nodes", "/apis/poolkeeper.dev/v1/machines"];

/// `poolkeeper plan` for many simulated machines, beside kubectl listing them
#[derive(Args)]
pub struct Plan {
    /// How many machines the cluster has
    #[arg(long, value_name = "N", default_value_t = 5000, value_parser = value_parser!(u32).range(4..=5000))]
    machines: u32,
    /// How many times each is timed
    #[arg(long, value_name = "N", default_value_t = 9, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// Keep the sandbox in this folder, so that the next run need not fill it again
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
}

impl Plan {
    pub fn measure(&self, poolkeeper: &Path) -> Result<Report> {
        let scratch = tempfile::tempdir()?;
        let sandbox = Sandbox { poolkeeper, dir: self.keep.as_deref().unwrap_or(scratch.path()) };
        sandbox.up(self.keep.is_some())?;
        let report = self.measure_in(&sandbox, scratch.path());
        if self.keep.is_none() {
            sandbox.down()?;
        }
        report
    }

    fn measure_in(&self, sandbox: &Sandbox, scratch: &Path) -> Result<Report> {
        let (same, changed) = (scratch.join("same.yaml"), scratch.join("changed.yaml"));
        let mut pools = Vec::new();
        for (index, size) in self.pool_sizes().enumerate() {
            pools.push((format!("pool{index}"), size));
            // One at a time, which shows progress.
            fs::write(&same, pools_file(&pools, "before"))?;
            let time =
                timed(|| run(sandbox.poolkeeper().args(["apply", "--yes", "-f"]).arg(&same)))?;
            eprintln!("bench: fill pool{index} with {size} machines: {:.1} s", time.as_secs_f64());
        }
        fs::write(&changed, pools_file(&pools, "after"))?;

        let at_rest = || run(sandbox.poolkeeper().args(["plan", "--output=json"]));
        let relabel =
            || run(sandbox.poolkeeper().args(["plan", "--output=json", "-f"]).arg(&changed));
        let raw = |path| run(sandbox.kubectl().args(["get", "--raw", path]));
        expect_count(&at_rest()?, "steps", 0)?;
        expect_count(&relabel()?, "steps", self.machines - FIRST_WORKERS)?;
        for path in LISTS {
            expect_count(&raw(path)?, "items", self.machines)?;
        }

        let table = || run(sandbox.kubectl().args(["get", "nodes,machines.poolkeeper.dev"]));
        Report::of_rounds(
            format!("{} machines in {} pools", self.machines, pools.len() + 1),
            self.rounds,
            &[
                ("`poolkeeper plan`, with nothing to do", &|_| timed(at_rest)),
                ("`poolkeeper plan -f`, relabelling the nodes", &|_| timed(relabel)),
                ("`kubectl get nodes,machines`", &|_| timed(table)),
                ("`kubectl get --raw` of both lists, unparsed", &|_| {
                    timed(|| LISTS.into_iter().try_for_each(|path| raw(path).map(drop)))
                }),
            ],
        )
    }

    fn pool_sizes(&self) -> impl Iterator<Item = u32> {
        let wanted = self.machines - FIRST_WORKERS;
        (0..wanted).step_by(POOL_SIZE as usize).map(move |made| POOL_SIZE.min(wanted - made))
    }
}

fn pools_file(pools: &[(String, u32)], stage: &str) -> String {
    let documents = pools.iter().map(|(name, size)| {
        let pool = json!({
            "apiVersion": "poolkeeper.dev/v1",
            "kind": "NodePool",
            "metadata": {"name": name},
            "spec": {"size": size, "labels": {"stage": stage}},
        });
        format!("---\n{pool}\n")
    });
    documents.collect()
}

/// A fast wrong answer must not become a figure.
fn expect_count(printed: &[u8], field: &str, expected: u32) -> Result<()> {
    let answer: Value = serde_json::from_slice(printed)?;
    let found = answer[field].as_array().with_context(|| format!("no {field} were printed"))?.len();
    ensure!(
        found == expected as usize,
        "expected {expected} {field} and found {found}; a kept sandbox must be no larger than --machines"
    );
    Ok(())
}
