//! The whole report, on a cluster of real hosts.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use serde_json::Value;

use crate::process::run_line;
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
        let lab = crate::lab_in(folder.path(), poolkeeper, 0, spares)?;
        // A few at a time, since all of them install their software on the same processors.
        run_line(lab.poolkeeper(), "pool create web --size=0 --yes")?;
        for size in (5..spares).step_by(5).chain([spares]) {
            run_line(lab.poolkeeper(), &format!("pool scale web {size} --yes"))?;
        }
        let doctor = || {
            let result: Value =
                serde_json::from_slice(&run_line(lab.poolkeeper(), "doctor --output=json")?)?;
            let certificates =
                result["certificates"].as_array().context("doctor lists no certificates")?;
            let is_kubelets = |certificate: &&Value| certificate["purpose"] == "kubelet";
            let seen = certificates.iter().filter(is_kubelets).count();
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
