//! The `digitalocean` provider against the stand-in for DigitalOcean's API.

mod droplets;
mod plans;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use poolkeeper_lab::digitalocean::{DigitalOcean, IMAGE, KEY, REGION, SIZE, Settings, TOKEN};
use poolkeeper_lab::proxy::{self, Proxy};
use poolkeeper_model::{Context, MachineShape, Provider};
use poolkeeper_providers::conformance::{Fault, Rig, run_cloud};
use poolkeeper_providers::digitalocean::{Config, DigitalOceanProvider};
use tempfile::TempDir;

use crate::caller::Caller;

struct Team {
    cloud: DigitalOcean,
    proxy: Proxy,
    site: TempDir,
    context: Context,
}

impl Team {
    fn new() -> Self {
        let cloud = DigitalOcean::start().unwrap();
        let proxy = Proxy::start(&[cloud.url()]).unwrap();
        let team =
            Self { cloud, proxy, site: tempfile::tempdir().unwrap(), context: crate::context() };
        team.write_token(TOKEN);
        team
    }

    fn write_token(&self, token: &str) {
        std::fs::write(self.site.path().join("token"), format!("\u{feff}{token}\r\n")).unwrap();
    }

    fn caller(&self) -> Caller {
        self.caller_with(|_| {})
    }

    fn caller_with(&self, change: impl FnOnce(&mut Config)) -> Caller {
        let mut config = Config {
            region: REGION.into(),
            flavor: Some(SIZE.into()),
            image: Some(IMAGE.into()),
            ssh_keys: vec![KEY.into()],
            token_file: Some("token".into()),
            endpoint: Some(self.proxy.through(self.cloud.url())),
            ..Config::default()
        };
        change(&mut config);
        assert_eq!(config.problems(), []);
        Caller::new(Arc::new(DigitalOceanProvider::new(config, self.site.path())), &self.context)
    }

    fn count(&self, start: &str) -> usize {
        self.cloud.requests().iter().filter(|request| request.starts_with(start)).count()
    }
}

#[async_trait]
impl Rig for Team {
    fn provider(&self) -> Arc<dyn Provider> {
        self.caller().provider
    }

    fn shape(&self) -> MachineShape {
        MachineShape::default()
    }

    fn page_size(&self) -> usize {
        3
    }

    async fn machines(&self) -> BTreeSet<String> {
        self.cloud.droplets().iter().map(|droplet| droplet.id.to_string()).collect()
    }

    async fn make_stranger(&self, name: &str) -> String {
        self.cloud.add_droplet(name, SIZE, &[]).id.to_string()
    }

    async fn inject(&self, fault: Fault) -> Result<(), &'static str> {
        match fault {
            Fault::Quota(room) => {
                let limit = self.cloud.droplets().len() + room as usize;
                self.cloud.set(|cloud| cloud.droplet_limit = limit);
            }
            Fault::LostReply => {
                self.cloud.set(|cloud| cloud.listing_lag = Duration::MAX);
                self.proxy.inject(1, |request| request.method == "POST", proxy::Fault::LoseReply);
            }
            Fault::Throttle(times) => self.proxy.inject(times, |_| true, proxy::Fault::status(429)),
            Fault::Outage(times) => self.proxy.inject(times, |_| true, proxy::Fault::status(503)),
            Fault::ExpiredToken => {
                let token = format!("dop_v1_{:x}", rand::random::<u64>());
                self.write_token(&token);
                self.cloud.set(|cloud| cloud.token = token);
            }
        }
        Ok(())
    }

    async fn heal(&self) {
        self.proxy.heal();
        let Settings { droplet_limit, listing_lag, .. } = Settings::default();
        self.cloud.set(|cloud| {
            cloud.droplet_limit = droplet_limit;
            cloud.listing_lag = listing_lag;
        });
    }
}

#[tokio::test]
async fn passes_the_conformance_suite() {
    let team = Team::new();
    // The suite's several providers share the token, and each keeps only its own pace.
    team.cloud.set(|cloud| {
        cloud.largest_page = team.page_size();
        cloud.requests_per_minute = 1000;
    });
    assert_eq!(run_cloud(&team, &team.context).await, []);
    let tags = team.cloud.tags();
    assert!(!tags.iter().any(|tag| tag.starts_with("poolkeeper:machine:")), "{tags:?}");
}
