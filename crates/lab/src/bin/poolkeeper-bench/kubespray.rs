//! Adding workers to a cluster that Kubespray has built: by express join, and by its playbooks.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use poolkeeper_lab::{Host, Lab, Options, Playbooks, Role};

use crate::process::{Background, run, run_line};
use crate::report::{Report, timed};

const POOL: &str = "bench";
const INVENTORY: &str = "inventory/inventory.ini";

/// New workers by express join and by playbook, beside bare `scale.yml`. Needs root, and takes long
#[derive(Args)]
pub struct Kubespray {
    /// The checkout
    checkout: PathBuf,
    /// How many workers are added at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=30))]
    nodes: u8,
    /// How many times each is timed
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// A running lab that this checkout has built, in place of a new one. Its spares are wiped
    #[arg(long, value_name = "DIR")]
    lab: Option<PathBuf>,
}

struct Stage {
    lab: Lab,
    poolkeeper: PathBuf,
    playbooks: Playbooks,
    hosts: Vec<Host>,
    /// As the lab has made them.
    inventory: String,
    site: String,
}

impl Kubespray {
    pub fn measure(&self, poolkeeper: &Path) -> Result<Report> {
        let folder = tempfile::tempdir()?;
        let options = Options {
            spares: self.nodes.into(),
            poolkeeper: Some(poolkeeper.into()),
            kubespray: Some(self.checkout.clone()),
            ..Options::default()
        };
        let lab = self.lab.as_ref().map_or_else(|| Lab::up(folder.path(), &options), Lab::open)?;
        let stage = Stage {
            playbooks: Playbooks::of(&self.checkout)?,
            poolkeeper: poolkeeper.into(),
            hosts: Role::Spare.hosts(self.nodes.into())?,
            inventory: fs::read_to_string(lab.dir().join(INVENTORY))?,
            site: fs::read_to_string(lab.site())?,
            lab,
        };

        let mut report =
            Report::new(format!("{} more on a Kubespray cluster, on bare hosts", self.nodes));
        for _ in 0..self.rounds {
            // Nothing is kept from round to round, so poolkeeper too gathers its facts.
            _ = fs::remove_dir_all(stage.lab.state_home());
            let (first, _) = stage.add(|| stage.with_poolkeeper("always"))?;
            let (ready, whole) = stage.add(|| stage.with_poolkeeper("always"))?;
            report.add("express join, until Ready", ready.as_secs_f64());
            report.add("the same, until proven", whole.as_secs_f64());
            report
                .add("the first express join, with its capture, until Ready", first.as_secs_f64());

            stage.list_hosts()?;
            let facts = timed(|| stage.play("playbooks/facts.yml", &[]))?;
            let (names, forks) = (stage.names().join(","), self.nodes.max(5));
            let limit = [format!("--limit={names}"), format!("--forks={forks}")];
            let (ready, whole) = stage.add(|| stage.play("scale.yml", &limit))?;
            report.add("bare `scale.yml --limit`, until Ready", ready.as_secs_f64());
            report.add("the same, to its end", whole.as_secs_f64());
            if self.nodes == 1 {
                let (_, ours) = stage.add(|| stage.with_poolkeeper("never"))?;
                report.add("poolkeeper by the playbook, until proven", ours.as_secs_f64());
                report
                    .add("bare `facts.yml` and `scale.yml --limit`", (facts + whole).as_secs_f64());
            }
        }
        let speed = report.median_of(3) / report.median_of(0);
        let mut conclusion = format!("An express join is Ready {speed:.1} times as soon.");
        if self.nodes == 1 {
            let share = report.median_of(5) / report.median_of(6);
            conclusion += &format!(
                " By the playbook, poolkeeper takes {share:.2} times the bare playbooks' time."
            );
        }
        report.conclusion = Some(conclusion);
        Ok(report)
    }
}

impl Stage {
    fn names(&self) -> Vec<String> {
        (1..=self.hosts.len()).map(|number| format!("{POOL}-{number:02}")).collect()
    }

    fn with_poolkeeper(&self, express: &str) -> Result<()> {
        let site = self.lab.dir().join("bench.yaml");
        let is_wanted = |line: &&str| match line.contains("{name: spare") {
            true => self.hosts.iter().any(|host| line.contains(&host.site_entry())),
            false => !line.contains("express:"),
        };
        let lines = self.site.split_inclusive('\n').filter(is_wanted);
        fs::write(&site, format!("{}      express: {express}\n", lines.collect::<String>()))?;
        let create = ["pool", "create", POOL, "--yes", &format!("--size={}", self.hosts.len())];
        run(self.lab.command(&self.poolkeeper).arg("--site").arg(site).args(create)).map(drop)
    }

    fn list_hosts(&self) -> Result<()> {
        let entry = |(name, host): (String, &Host)| {
            format!("{name} ansible_host={0} ip={0}\n", host.address())
        };
        let entries: String = self.names().into_iter().zip(&self.hosts).map(entry).collect();
        let text = self.inventory.replacen("[kube_node]\n", &format!("[kube_node]\n{entries}"), 1);
        Ok(fs::write(self.lab.dir().join(INVENTORY), text)?)
    }

    fn play(&self, playbook: &str, options: &[String]) -> Result<()> {
        self.playbooks.run(&self.lab, playbook, options)
    }

    /// Returns the times until every new Node is Ready and until the work has ended, and then puts
    /// the lab back as it was.
    fn add(&self, work: impl FnOnce() -> Result<()>) -> Result<(Duration, Duration)> {
        let mut watch = self.lab.kubectl();
        let line =
            r#"-ojsonpath={.metadata.name} {.status.conditions[?(@.type=="Ready")].status}{"\n"}"#;
        let mut watch = Background::with_streams(
            watch.args(["get", "nodes", "--watch", line]).stdout(Stdio::piped()),
        )?;
        let mut lines =
            BufReader::new(watch.0.stdout.take().context("kubectl has no output")?).lines();
        lines.next().context("kubectl lists no node")??;
        let mut awaited: Vec<String> =
            self.names().iter().map(|name| format!("{name} True")).collect();
        let began = Instant::now();
        let ready = std::thread::spawn(move || {
            lines.map_while(Result::ok).find_map(|line| {
                awaited.retain(|awaited| *awaited != line);
                awaited.is_empty().then(|| began.elapsed())
            })
        });
        let whole = timed(work).and_then(|time| {
            run_line(self.lab.kubectl(), "wait nodes --all --for=condition=Ready --timeout=2m")?;
            Ok(time)
        });
        drop(watch);
        let ready = ready.join().ok().flatten();
        self.clear()?;
        let whole = whole?;
        Ok((ready.context("not every new Node was seen to be Ready")?, whole))
    }

    /// Far quicker than `remove-node.yml`, and it leaves nothing on a host for the next round.
    fn clear(&self) -> Result<()> {
        self.hosts.iter().try_for_each(|host| self.lab.wipe(&host.name()))?;
        let delete = |what: String| {
            run_line(self.lab.kubectl(), &format!("delete --ignore-not-found {what}"))
        };
        let names = self.names().join(" ");
        delete(format!("nodepools {POOL}"))?;
        delete(format!("machines.poolkeeper.dev {names}"))?;
        delete(format!("nodes {names}"))?;
        // The next round's Nodes have the same names, and must not find these pods.
        for name in self.names() {
            delete(format!("pods -A --force --field-selector=spec.nodeName={name}"))?;
        }
        fs::write(self.lab.dir().join(INVENTORY), &self.inventory)?;
        for file in [&format!("inventory/group_vars/pool_{POOL}.yml"), ".poolkeeper/known_hosts"] {
            _ = fs::remove_file(self.lab.dir().join(file));
        }
        Ok(())
    }
}
