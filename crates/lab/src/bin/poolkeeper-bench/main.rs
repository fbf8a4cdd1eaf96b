//! The benchmarks, which `scripts/bench` builds and runs. See `docs/performance.md`.
//!
//! Each is a module with its own arguments, which drives the real binary and returns a [`Report`].

mod diagnose;
mod doctor;
mod drain;
mod inventory;
mod join;
mod openstack;
mod plan;
mod rejoin;
mod report;
mod sandbox;
mod serve;

use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::report::Report;

/// Time poolkeeper beside a baseline, and print the figures as Markdown
#[derive(Parser)]
#[command(name = "bench", bin_name = "scripts/bench")]
enum Benchmark {
    Diagnose(diagnose::Diagnose),
    Doctor(doctor::Doctor),
    Drain(drain::Drain),
    Inventory(inventory::Inventory),
    Join(join::Join),
    #[command(name = "openstack")]
    OpenStack(openstack::OpenStack),
    Plan(plan::Plan),
    Rejoin(rejoin::Rejoin),
    Serve(serve::Serve),
}

fn main() -> ExitCode {
    match measure(Benchmark::parse()) {
        Ok(report) => {
            print!("{report}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn measure(benchmark: Benchmark) -> Result<Report> {
    let poolkeeper = poolkeeper()?;
    match benchmark {
        Benchmark::Diagnose(diagnose) => diagnose.measure(&poolkeeper),
        Benchmark::Doctor(doctor) => doctor.measure(&poolkeeper),
        Benchmark::Rejoin(rejoin) => rejoin.measure(&poolkeeper),
        Benchmark::Drain(drain) => drain.measure(&poolkeeper),
        Benchmark::Inventory(inventory) => inventory.measure(&poolkeeper),
        Benchmark::Join(join) => join.measure(&poolkeeper),
        Benchmark::OpenStack(openstack) => openstack.measure(&poolkeeper),
        Benchmark::Serve(serve) => serve.measure(&poolkeeper),
        Benchmark::Plan(plan) => plan.measure(&poolkeeper),
    }
}

/// The one that was built with this program.
fn poolkeeper() -> Result<PathBuf> {
    let this = std::env::current_exe().context("cannot find this program's own file")?;
    let path = this.with_file_name("poolkeeper");
    ensure!(path.is_file(), "no poolkeeper at {}; use scripts/bench", path.display());
    Ok(path)
}

/// Runs a command and returns what it printed. A failure quotes the end of what it said.
fn run(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot start {command:?}"))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let ending = |bytes: &[u8]| {
        String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(2000)..]).into_owned()
    };
    let (stdout, stderr) = (ending(&output.stdout), ending(&output.stderr));
    anyhow::bail!("{command:?} ended with {}:\n{stdout}{stderr}", output.status)
}
