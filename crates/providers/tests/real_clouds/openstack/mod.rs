//! The `openstack` provider against a real OpenStack, through the fault proxy.

mod adoption;
mod auth;
mod leftovers;
mod plans;
mod servers;
mod stage;
mod tls;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use poolkeeper_lab::openstack::{Quotas, Service};
use poolkeeper_lab::proxy::{self, Seen};
use poolkeeper_model::{MachineShape, Provider};
use poolkeeper_providers::conformance::{Fault, Rig, run_cloud};
use serde_json::json;

use self::stage::{Stage, id, is_launch, is_login};

#[tokio::test]
async fn passes_the_conformance_suite() {
    let stage = Stage::new().await;
    assert_eq!(run_cloud(&stage, &stage.context).await, []);
    stage.project.clear().await.unwrap();
}

#[async_trait]
impl Rig for Stage {
    fn provider(&self) -> Arc<dyn Provider> {
        Arc::new(self.provider_with(json!({})).provider)
    }

    fn shape(&self) -> MachineShape {
        MachineShape::default()
    }

    fn page_size(&self) -> usize {
        5
    }

    async fn machines(&self) -> BTreeSet<String> {
        self.project.servers().await.unwrap().iter().map(id).collect()
    }

    async fn make_stranger(&self, name: &str) -> String {
        id(&self.server_by_hand(json!({"name": name})).await)
    }

    async fn inject(&self, fault: Fault) -> Result<(), &'static str> {
        let proxy = &self.proxy;
        let is_servers = |seen: &Seen| seen.path.contains("/servers");
        match fault {
            Fault::Quota(room) => {
                let servers = self.machines().await.len() as i64 + i64::from(room);
                self.project.set_quotas(Quotas { servers, ..Quotas::default() }).await.unwrap();
            }
            Fault::LostReply => {
                proxy.inject(1, is_launch, proxy::Fault::LoseReply);
                let empty = proxy::Fault::rewrite(|_| r#"{"servers": []}"#.into());
                proxy.inject(u32::MAX, |seen| seen.path.contains("tags="), empty);
            }
            Fault::Throttle(times) => proxy.inject(times, is_servers, proxy::Fault::status(429)),
            Fault::Outage(times) => proxy.inject(times, is_servers, proxy::Fault::status(503)),
            // Services remember a good token for minutes, and so would not notice a revoked one.
            Fault::ExpiredToken => {
                let seen = proxy.seen().into_iter().rev().find(|seen| !is_login(seen)).unwrap();
                let token = seen.headers["x-auth-token"].clone();
                let bears_it = move |seen: &Seen| seen.headers.get("x-auth-token") == Some(&token);
                proxy.inject(u32::MAX, bears_it, proxy::Fault::status(401));
            }
        }
        Ok(())
    }

    async fn heal(&self) {
        self.proxy.heal();
        let path = format!("/os-quota-sets/{}", self.project.id);
        let quota = json!({"quota_set": {"instances": Quotas::default().servers}});
        self.cloud.admin().put(Service::Compute, &path, quota).await.unwrap();
    }
}
