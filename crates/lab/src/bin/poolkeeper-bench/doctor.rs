//! The whole report, on a cluster of real hosts.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use poolkeeper_lab::{Lab, Options};
use serde_json::Value;

use crate::process::run;
use crate::report::{Report, timed};

/// `doctor` on a lab cluster, beside a bare login to every host at once. Needs root
#[derive(Args)]
pub struct Doctor {
    /// How many nodes, one of them the control plane
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u32).range(2..=50))]
    nodes: u32,
    /// How many times each is timed
    #[arg(long, value_name = "N", default_value_t = 7, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
}

impl Doctor {
    pub fn measure(&self, poolkeeper: &Path) -> Result<Report> {
        let (folder, spares) = (tempfile::tempdir()?, self.nodes as usize - 1);
        let options = Options {
            workers: 0,
            spares,
            poolkeeper: Some(poolkeeper.into()),
            ..Options::default()
        };
        let lab = Lab::up(folder.path(), &options)?;
        // A few at a time, since all of them install their software on the same processors.
        run(lab.poolkeeper().args(["pool", "create", "web", "--size=0", "--yes"]))?;
        for size in (5..spares).step_by(5).chain([spares]) {
            run(lab.poolkeeper().args(["pool", "scale", "web", &size.to_string(), "--yes"]))?;
        }
        let doctor = || {
            let result: Value =
                serde_json::from_slice(&run(lab.poolkeeper().args(["doctor", "--output=json"]))?)?;
            let certificates =
                result["certificates"].as_array().context("doctor lists no certificates")?;
            let seen = certificates
                .iter()
                .filter(|certificate| certificate["purpose"] == "kubelet")
                .count();
            ensure!(seen == self.nodes as usize, "doctor examined {seen} hosts");
            Ok(())
        };
        let logins = || {
            let start =
                |host: poolkeeper_lab::Host| anyhow::Ok(lab.ssh(&host.name(), &["true"])?.spawn()?);
            for mut login in lab.hosts().into_iter().map(start).collect::<Result<Vec<_>>>()? {
                ensure!(login.wait()?.success(), "a login failed");
            }
            Ok(())
        };
        Report::of_rounds(
            format!("{} lab nodes", self.nodes),
            self.rounds,
            &[
                ("`poolkeeper doctor`", &|_| timed(doctor)),
                ("`ssh HOST true`, on all at once", &|_| timed(logins)),
            ],
        )
    }
}
