//! The `vsphere` provider against govmomi's simulator.

mod crashes;
mod plans;
mod vms;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use poolkeeper_lab::proxy::{self, Proxy, Seen};
use poolkeeper_lab::vcsim::{self, Vcsim};
use poolkeeper_model::{Context, MachineShape, Provider};
use poolkeeper_providers::conformance::{Fault, Rig, run_cloud};
use poolkeeper_providers::vsphere::{Config, FlavorSize, VsphereProvider};
use tempfile::TempDir;

use crate::caller::Caller;

struct Site {
    vcenter: Vcsim,
    proxy: Proxy,
    folder: TempDir,
    context: Context,
}

fn calls(method: &str) -> impl Fn(&Seen) -> bool + use<> {
    let tag = format!("<{method}>");
    move |request| request.body.contains(&tag)
}

impl Site {
    fn new() -> Self {
        let vcenter = Vcsim::start().unwrap();
        let proxy = Proxy::start(&[vcenter.url()]).unwrap();
        let site = Self {
            vcenter,
            proxy,
            folder: tempfile::tempdir().unwrap(),
            context: crate::context(),
        };
        site.write("password", vcsim::PASSWORD);
        site
    }

    fn write(&self, file: &str, text: &str) {
        std::fs::write(self.folder.path().join(file), format!("{text}\n")).unwrap();
    }

    fn caller(&self) -> Caller {
        self.caller_with(|_| {})
    }

    fn caller_with(&self, change: impl FnOnce(&mut Config)) -> Caller {
        let flavor = |name: &str, cpu, memory_gib, disk_gib| {
            (name.to_owned(), FlavorSize { cpu, memory_gib, disk_gib })
        };
        let mut config = Config {
            server: self.proxy.through(self.vcenter.url()),
            user: Some(vcsim::USER.into()),
            password_file: Some("password".into()),
            datacenter: vcsim::DATACENTER.into(),
            folder: Some(vcsim::FOLDER.into()),
            resource_pool: vcsim::CLUSTER.into(),
            datastore: vcsim::DATASTORE.into(),
            flavors: [
                flavor("small", 2, 4, None),
                flavor("large", 4, 8, Some(40)),
                flavor("flat", 1, 2, Some(5)),
            ]
            .into(),
            flavor: Some("small".into()),
            image: Some(vcsim::TEMPLATE.into()),
            ..Config::default()
        };
        change(&mut config);
        assert_eq!(config.problems(), []);
        Caller::new(Arc::new(VsphereProvider::new(config, self.folder.path())), &self.context)
    }

    fn count(&self, method: &str) -> usize {
        self.proxy.seen().iter().filter(|request| calls(method)(request)).count()
    }

    fn names(&self) -> Vec<String> {
        self.vcenter.vms().unwrap().into_iter().map(|vm| vm.name).collect()
    }
}

#[async_trait]
impl Rig for Site {
    fn provider(&self) -> Arc<dyn Provider> {
        self.caller().provider
    }

    fn neighbour(&self) -> Arc<dyn Provider> {
        self.caller_with(|config| config.folder = None).provider
    }

    fn shape(&self) -> MachineShape {
        MachineShape::default()
    }

    fn page_size(&self) -> usize {
        vcsim::PAGE_SIZE
    }

    async fn machines(&self) -> BTreeSet<String> {
        self.vcenter.vms().unwrap().into_iter().map(|vm| vm.instance_uuid).collect()
    }

    async fn make_stranger(&self, name: &str) -> String {
        self.vcenter.add_vm(name, None).unwrap().instance_uuid
    }

    async fn inject(&self, fault: Fault) -> Result<(), &'static str> {
        match fault {
            Fault::Quota(room) => self.vcenter.set_free_space(u64::from(room) * 10).unwrap(),
            Fault::LostReply => {
                self.proxy.inject(1, calls("CloneVM_Task"), proxy::Fault::LoseReply)
            }
            Fault::Throttle(times) => self.proxy.inject(times, |_| true, proxy::Fault::status(429)),
            Fault::Outage(times) => self.proxy.inject(times, |_| true, proxy::Fault::status(503)),
            Fault::ExpiredToken => self.vcenter.expire_sessions().unwrap(),
        }
        Ok(())
    }

    async fn heal(&self) {
        self.proxy.heal();
        self.vcenter.set_free_space(1000).unwrap();
    }
}

#[tokio::test]
async fn passes_the_conformance_suite() {
    let site = Site::new();
    assert_eq!(run_cloud(&site, &site.context).await, []);
    assert!(site.count("ContinueRetrievePropertiesEx") > 0);
}

#[tokio::test]
async fn a_session_is_logged_out_once() {
    let site = Site::new();
    let caller = site.caller();
    caller.listed().await;
    caller.provider.close().await;
    caller.provider.close().await;
    assert_eq!([site.count("Login"), site.count("Logout")], [1, 1]);
}
