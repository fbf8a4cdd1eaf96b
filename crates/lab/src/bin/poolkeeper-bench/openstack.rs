//! Many servers at once, in the lab's OpenStack.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use futures::future::try_join_all;
use poolkeeper_lab::openstack::Service::{self, Compute, Image, Network};
use poolkeeper_lab::openstack::{self, Cloud, FLAVOR, IMAGE, NETWORK, Project, Quotas};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::process::run_line;
use crate::report::{Report, timed};
use crate::sandbox::Sandbox;

const POLL_EVERY: Duration = Duration::from_millis(500);
const BUILD_LIMIT: Duration = Duration::from_mins(20);

/// A pool of OpenStack servers, joined and proven, beside bare parallel requests for as many
#[derive(Args)]
pub struct OpenStack {
    /// How many servers each makes
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = value_parser!(u32).range(1..=100))]
    servers: u32,
    /// How many times each is timed
    #[arg(long, value_name = "N", default_value_t = 6, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
}

struct Contest<'a> {
    sandbox: &'a Sandbox<'a>,
    servers: u32,
    runtime: Runtime,
    project: Project,
}

impl OpenStack {
    pub fn measure(&self, poolkeeper: &Path) -> Result<Report> {
        let (folder, runtime) = (tempfile::tempdir()?, Runtime::new()?);
        let cloud = Cloud::start_with_full_pages(&folder.path().join("cloud"))?;
        let project = runtime.block_on(cloud.project(Quotas::servers(self.servers.into())))?;
        Sandbox::within(poolkeeper, |sandbox| {
            fs::write(sandbox.dir.join("clouds.yaml"), project.clouds_yaml(&cloud.auth_url()))?;
            Contest { sandbox, servers: self.servers, runtime, project }.hold(self.rounds)
        })
    }
}

impl Contest<'_> {
    fn hold(&self, rounds: u32) -> Result<Report> {
        let settings = json!({
            "cloud": openstack::CLOUD,
            "cloudsFile": "clouds.yaml",
            "network": NETWORK,
            "flavor": FLAVOR,
            "image": IMAGE,
        });
        let file = self.sandbox.dir.join("poolkeeper.yaml");
        let providers = format!("providers:\n  lab: {{openstack: {settings}}}");
        fs::write(&file, fs::read_to_string(&file)?.replace("providers:", &providers))?;
        let order = self.runtime.block_on(self.bare_order())?;
        let mut report = Report::of_rounds(
            format!("{} servers in the lab's OpenStack", self.servers),
            rounds,
            &[
                ("bare parallel requests, until all are ACTIVE", &|_| self.bare(&order)),
                ("`poolkeeper pool create`, until all are joined and proven", &|round| {
                    self.with_poolkeeper(&format!("round{round}"))
                }),
            ],
        )?;
        let ratio = report.median_of(1) / report.median_of(0);
        report.conclusion =
            Some(format!("By the medians, poolkeeper takes {ratio:.2} times the baseline."));
        Ok(report)
    }

    fn with_poolkeeper(&self, pool: &str) -> Result<Duration> {
        let create = format!("pool create {pool} --size={} --provider=lab --yes", self.servers);
        let time = timed(|| run_line(self.sandbox.poolkeeper(), &create))?;
        self.expect_all_active()?;
        run_line(self.sandbox.poolkeeper(), &format!("pool delete {pool} --yes"))?;
        Ok(time)
    }

    /// Made ahead, so that the baseline neither logs in nor looks anything up.
    async fn bare_order(&self) -> Result<Value> {
        let id = async |service: Service, path: &str, key: &str, name: &str| {
            let all = self.project.member().list(service, path, key).await?;
            let found = all.iter().find(|item| item["name"] == name);
            found.map(|item| item["id"].clone()).with_context(|| format!("{path} has no {name}"))
        };
        Ok(json!({"server": {
            "name": "bare",
            "flavorRef": id(Compute, "/flavors", "flavors", FLAVOR).await?,
            "imageRef": id(Image, "/v2/images", "images", IMAGE).await?,
            "networks": [{"uuid": id(Network, "/v2.0/networks", "networks", NETWORK).await?}],
        }}))
    }

    fn bare(&self, order: &Value) -> Result<Duration> {
        let api = self.project.member();
        let build = async {
            try_join_all((0..self.servers).map(|_| api.post(Compute, "/servers", order.clone())))
                .await?;
            let began = Instant::now();
            while api.get(Compute, "/servers?status=BUILD").await?["servers"] != json!([]) {
                ensure!(began.elapsed() < BUILD_LIMIT, "the servers are still being built");
                tokio::time::sleep(POLL_EVERY).await;
            }
            Ok(())
        };
        let time = timed(|| self.runtime.block_on(build))?;
        self.expect_all_active()?;
        self.runtime.block_on(self.project.clear())?;
        Ok(time)
    }

    /// A fast failure must not become a figure.
    fn expect_all_active(&self) -> Result<()> {
        let servers = self.runtime.block_on(self.project.servers())?;
        let active = servers.iter().filter(|server| server["status"] == "ACTIVE").count();
        ensure!(active == self.servers as usize, "{active} of {} servers are ACTIVE", self.servers);
        Ok(())
    }
}
