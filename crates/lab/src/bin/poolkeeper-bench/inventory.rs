//! Listing a large inventory, from the start of the process to the last byte of JSON.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use poolkeeper_lab::ansible::{VERSION, Venv};
use serde_json::Value;

use crate::process::run;
use crate::report::{Report, timed};

const POOL_SIZE: usize = 500;

/// List an inventory in INI and in YAML, beside ansible-inventory
#[derive(Args)]
pub struct Inventory {
    /// How many hosts it has
    #[arg(long, value_name = "N", default_value_t = 5000)]
    hosts: usize,
    /// How many times each is timed
    #[arg(long, value_name = "N", default_value_t = 9, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
}

impl Inventory {
    pub fn measure(&self, poolkeeper: &Path) -> Result<Report> {
        let (venv, folder) = (Venv::with(&[])?, tempfile::tempdir()?);
        self.write(folder.path())?;
        let ours = |file: &str| {
            let list = ["inventory", "list", "-i", file];
            run(Command::new(poolkeeper).args(list).current_dir(&folder))
        };
        let theirs = |file: &str| {
            run(venv.command("ansible-inventory").args(["--list", "-i", file]).current_dir(&folder))
        };
        for file in ["hosts.ini", "hosts.yaml"] {
            let parse = |json: Vec<u8>| serde_json::from_slice::<Value>(&json);
            ensure!(
                parse(ours(file)?)? == parse(theirs(file)?)?,
                "the two listings of {file} differ"
            );
        }
        Report::of_rounds(
            format!("{} hosts, beside ansible-core {VERSION}", self.hosts),
            self.rounds,
            &[
                ("`poolkeeper inventory list`, INI", &|_| timed(|| ours("hosts.ini"))),
                ("`ansible-inventory --list`, INI", &|_| timed(|| theirs("hosts.ini"))),
                ("`poolkeeper inventory list`, YAML", &|_| timed(|| ours("hosts.yaml"))),
                ("`ansible-inventory --list`, YAML", &|_| timed(|| theirs("hosts.yaml"))),
            ],
        )
    }

    /// As Kubespray lays them out: addresses under `all`, and then the groups.
    fn write(&self, folder: &Path) -> Result<()> {
        let names: Vec<String> = (0..self.hosts).map(|n| format!("node-{n:05}")).collect();
        let (mut ini, mut yaml) = (String::from("[all]\n"), String::from("all:\n  hosts:\n"));
        for (number, name) in names.iter().enumerate() {
            let ip = format!("10.0.{}.{}", number / 250, number % 250 + 1);
            ini += &format!("{name} ansible_host={ip} ip={ip}\n");
            yaml += &format!("    {name}:\n      ansible_host: {ip}\n      ip: {ip}\n");
        }
        yaml += "  children:\n    kube_node:\n      children:\n";
        fs::create_dir(folder.join("group_vars"))?;
        let variables = "ansible_user: ubuntu\nkube_version: 1.34.3\n";
        fs::write(folder.join("group_vars/all.yml"), variables)?;
        for (number, hosts) in names.chunks(POOL_SIZE).enumerate() {
            let pool = format!("pool_{number}");
            ini += &format!("[kube_node:children]\n{pool}\n[{pool}]\n{}\n", hosts.join("\n"));
            yaml += &format!("        {pool}:\n          hosts:\n");
            yaml.extend(hosts.iter().map(|name| format!("            {name}:\n")));
            let labels = format!("node_labels:\n  pool: {pool}\n");
            fs::write(folder.join(format!("group_vars/{pool}.yml")), labels)?;
        }
        fs::write(folder.join("hosts.ini"), ini)?;
        Ok(fs::write(folder.join("hosts.yaml"), yaml)?)
    }
}
