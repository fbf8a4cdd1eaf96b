//! The sandbox as a counterpart for the providers' suite.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use poolkeeper_model::{MachineShape, Provider};
use poolkeeper_providers::conformance::{Fault, Rig};
use poolkeeper_sandbox::{self as sandbox, Faults, SandboxProvider};

use crate::support::{Sandbox, order};

#[async_trait]
impl Rig for Sandbox {
    fn provider(&self) -> Arc<dyn Provider> {
        Arc::new(SandboxProvider::new(self.dir().into()))
    }

    fn shape(&self) -> MachineShape {
        MachineShape::default()
    }

    fn page_size(&self) -> usize {
        1
    }

    async fn machines(&self) -> BTreeSet<String> {
        sandbox::machines(self.dir()).await.unwrap().into_iter().map(|entry| entry.id).collect()
    }

    async fn make_stranger(&self, name: &str) -> String {
        let id = self.create(order(name, "small")).await.unwrap().id;
        sandbox::remark(self.dir(), &id).await.unwrap();
        id
    }

    async fn inject(&self, fault: Fault) -> Result<(), &'static str> {
        let faults = match fault {
            Fault::Quota(room) => {
                let quota = Some(self.machines().await.len() as u32 + room);
                Faults { quota, ..Faults::default() }
            }
            Fault::LostReply => Faults {
                lose_replies: 1,
                listing_lag: Duration::from_hours(1),
                ..Faults::default()
            },
            _ => return Err("it is reached without HTTP or a token"),
        };
        Sandbox::inject(self, faults).await;
        Ok(())
    }

    async fn heal(&self) {
        Sandbox::inject(self, Faults::default()).await;
    }
}
