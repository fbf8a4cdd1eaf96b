//! The benchmarks, which `scripts/bench` builds and runs. See `docs/performance.md`.
//!
//! Each is a module with its own arguments, which drives the real binary and returns a [`report::Report`].

mod crowd;
mod diagnose;
mod doctor;
mod drain;
mod forecast;
mod grow;
mod inventory;
mod join;
mod kubespray;
mod list;
mod openstack;
mod plan;
mod process;
mod rejoin;
mod report;
mod sandbox;
mod serve;
mod upgrade;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, Parser};
use poolkeeper_lab::{Lab, Options};

/// Time poolkeeper beside a baseline, and print the figures as Markdown
#[derive(Parser)]
#[command(name = "bench", bin_name = "scripts/bench")]
enum Benchmark {
    /// Every benchmark in turn, which takes hours. Needs root
    All {
        /// A Kubespray checkout, without which those that need one are left out
        #[arg(long, value_name = "CHECKOUT")]
        kubespray: Option<String>,
    },
    Diagnose(diagnose::Diagnose),
    Doctor(doctor::Doctor),
    Drain(drain::Drain),
    Forecast(forecast::Forecast),
    Grow(grow::Grow),
    Inventory(inventory::Inventory),
    Join(join::Join),
    Kubespray(kubespray::Kubespray),
    List(list::List),
    #[command(name = "openstack")]
    OpenStack(openstack::OpenStack),
    Plan(plan::Plan),
    Rejoin(rejoin::Rejoin),
    Scaling(forecast::Scaling),
    Serve(serve::Serve),
    Upgrade(upgrade::Upgrade),
    UpgradeByCopy(upgrade::ByCopy),
}

fn main() -> ExitCode {
    run_and_print(Benchmark::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run_and_print(benchmark: Benchmark) -> Result<ExitCode> {
    let poolkeeper = &poolkeeper()?;
    let report = match benchmark {
        Benchmark::All { kubespray } => return Ok(run_all(kubespray.as_deref())),
        Benchmark::Diagnose(diagnose) => diagnose.measure(poolkeeper)?,
        Benchmark::Doctor(doctor) => doctor.measure(poolkeeper)?,
        Benchmark::Drain(drain) => drain.measure(poolkeeper)?,
        Benchmark::Forecast(forecast) => forecast.measure(poolkeeper)?,
        Benchmark::Grow(grow) => grow.measure(poolkeeper)?,
        Benchmark::Inventory(inventory) => inventory.measure(poolkeeper)?,
        Benchmark::Join(join) => join.measure(poolkeeper)?,
        Benchmark::Kubespray(kubespray) => kubespray.measure(poolkeeper)?,
        Benchmark::List(list) => list.measure(poolkeeper)?,
        Benchmark::OpenStack(openstack) => openstack.measure(poolkeeper)?,
        Benchmark::Plan(plan) => plan.measure(poolkeeper)?,
        Benchmark::Rejoin(rejoin) => rejoin.measure(poolkeeper)?,
        Benchmark::Scaling(scaling) => scaling.measure(poolkeeper)?,
        Benchmark::Serve(serve) => serve.measure(poolkeeper)?,
        Benchmark::Upgrade(upgrade) => upgrade.measure(poolkeeper)?,
        Benchmark::UpgradeByCopy(upgrade) => upgrade.measure(poolkeeper)?,
    };
    print!("{report}");
    Ok(ExitCode::SUCCESS)
}

/// The arguments of each run that the docs have figures of.
fn all_runs(kubespray: Option<&str>) -> Vec<Vec<String>> {
    let command = Benchmark::command();
    let names = command.get_subcommands().map(|benchmark| benchmark.get_name());
    let plain = names
        .filter(|name| !["all", "kubespray", "upgrade-by-copy"].contains(name))
        .map(|name| vec![name]);
    let larger = [vec!["join", "--nodes=10"], vec!["forecast", "--nodes=5000", "--pods=150000"]];
    let by_playbook = kubespray.into_iter().flat_map(|checkout| {
        [
            vec!["kubespray", checkout],
            vec!["kubespray", checkout, "--nodes=10"],
            vec!["upgrade-by-copy", checkout],
        ]
    });
    let runs = plain.chain(larger).chain(by_playbook);
    runs.map(|words| words.into_iter().map(Into::into).collect()).collect()
}

/// Each in a process of its own, since some read what all of their children have used. One that
/// fails does not stop the rest.
fn run_all(kubespray: Option<&str>) -> ExitCode {
    let passes = |arguments: &Vec<String>| {
        println!("\n## {}\n", arguments.join(" "));
        let status =
            std::env::current_exe().and_then(|this| Command::new(this).args(arguments).status());
        status.is_ok_and(|status| status.success())
    };
    let failures = all_runs(kubespray).iter().filter(|arguments| !passes(arguments)).count();
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The one that was built with this program.
fn poolkeeper() -> Result<PathBuf> {
    let this = std::env::current_exe().context("cannot find this program's own file")?;
    let path = this.with_file_name("poolkeeper");
    ensure!(path.is_file(), "no poolkeeper at {}; use scripts/bench", path.display());
    Ok(path)
}

/// With one control plane, and imported by this poolkeeper.
fn lab_in(dir: &Path, poolkeeper: &Path, workers: usize, spares: usize) -> Result<Lab> {
    let poolkeeper = Some(poolkeeper.into());
    Lab::up(dir, &Options { workers, spares, poolkeeper, ..Options::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_names_only_runs_that_exist() {
        let runs = all_runs(Some("checkout"));
        assert!(runs.len() > Benchmark::command().get_subcommands().count());
        for arguments in runs {
            Benchmark::try_parse_from(["bench".to_owned()].into_iter().chain(arguments)).unwrap();
        }
    }
}
