//! What making a large pool costs poolkeeper, and what it asks of the API server.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use serde_json::json;

use crate::process::{Background, cost_of, processor_seconds, run, run_line};
use crate::report::Report;
use crate::sandbox::Sandbox;

const WRITES: [&str; 4] = ["POST", "PUT", "PATCH", "DELETE"];

/// A pool from 0 to 1,000 in the sandbox: its processor time beside the API server's, and its writes
#[derive(Args)]
pub struct Grow {
    /// How many nodes the pool gets
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=4997))]
    nodes: u32,
    /// How many times it is timed, each in a new sandbox
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
}

impl Grow {
    pub fn measure(&self, poolkeeper: &Path) -> Result<Report> {
        let mut report = Report::new(format!("A pool from 0 to {} simulated nodes", self.nodes));
        for _ in 0..self.rounds {
            self.in_new_sandbox(poolkeeper, |sandbox| {
                let server = api_server(sandbox.dir)?;
                let before = processor_seconds(server)?;
                let cost = cost_of(&self.scale(sandbox.poolkeeper()), Stdio::null())?;
                report.add("poolkeeper's processor time", cost.processor_seconds);
                report.add("the API server's processor time", processor_seconds(server)? - before);
                report.add("`poolkeeper pool scale`, by the clock", cost.time.as_secs_f64());
                Ok(())
            })?;
        }
        let writes = self.in_new_sandbox(poolkeeper, |sandbox| self.count_writes(sandbox))?;
        report.conclusion = Some(format!(
            "poolkeeper takes {:.2} of the API server's processor time, and makes {writes} writes, {:.2} a node.",
            report.median_of(0) / report.median_of(1),
            writes as f64 / f64::from(self.nodes)
        ));
        Ok(report)
    }

    fn scale(&self, mut poolkeeper: Command) -> Command {
        poolkeeper.args(["pool", "scale", "bulk", &self.nodes.to_string(), "--yes"]);
        poolkeeper
    }

    fn in_new_sandbox<T>(
        &self,
        poolkeeper: &Path,
        work: impl FnOnce(&Sandbox) -> Result<T>,
    ) -> Result<T> {
        Sandbox::within(poolkeeper, |sandbox| {
            run_line(sandbox.poolkeeper(), "pool create bulk --size=0 --yes")?;
            let result = work(sandbox)?;
            let ready =
                run_line(sandbox.kubectl(), "get nodepool/bulk -ojsonpath={.status.ready}")?;
            ensure!(ready == self.nodes.to_string().as_bytes(), "not every node is ready");
            Ok(result)
        })
    }

    /// By the log of a `kubectl proxy` that only poolkeeper goes through. Refused writes count too.
    fn count_writes(&self, sandbox: &Sandbox) -> Result<usize> {
        let (site, log) = (sandbox.dir.join("proxied.yaml"), sandbox.dir.join("proxy.log"));
        let mut proxy = sandbox.kubectl();
        proxy.args(["proxy", "--port=0", "-v=6"]);
        proxy.stdout(Stdio::piped()).stderr(File::create(&log)?);
        let mut proxy = Background::with_streams(&mut proxy)?;
        let greeting =
            proxy.0.stdout.as_mut().and_then(|output| BufReader::new(output).lines().next());
        let greeting = greeting.context("kubectl proxy did not start")??;
        let place = greeting.rsplit(' ').next().unwrap_or_default();
        let kubeconfig = json!({
            "current-context": "proxy",
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{place}")}}],
        });
        let path = sandbox.dir.join("proxied.kubeconfig");
        fs::write(&path, kubeconfig.to_string())?;
        sandbox.write_site(&site, &path)?;

        let mut proxied = Command::new(sandbox.poolkeeper);
        proxied.arg("--site").arg(site);
        run(&mut self.scale(proxied))?;
        let log = fs::read_to_string(log)?;
        let count = |verb| log.matches(&format!("\"Response\" verb=\"{verb}\"")).count();
        let writes = WRITES.map(count).iter().sum();
        ensure!(writes >= self.nodes as usize, "the proxy's log does not show the requests");
        Ok(writes)
    }
}

/// The process of that name that runs in the sandbox's folder.
fn api_server(dir: &Path) -> Result<u32> {
    let dir = fs::canonicalize(dir)?;
    let is_api_server = |process: &Path| {
        fs::read_to_string(process.join("comm")).is_ok_and(|name| name.trim() == "kube-apiserver")
            && fs::read_link(process.join("cwd")).is_ok_and(|folder| folder.starts_with(&dir))
    };
    let mut processes =
        fs::read_dir("/proc")?.flatten().filter(|entry| is_api_server(&entry.path()));
    let found = processes.find_map(|entry| entry.file_name().to_str()?.parse().ok());
    found.context("cannot find the sandbox's API server")
}
