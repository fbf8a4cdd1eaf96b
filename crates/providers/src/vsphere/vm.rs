//! Virtual machines as vCenter shows them, and the ways of finding them.

use std::net::IpAddr;

use itertools::Itertools;
use poolkeeper_model::{Failure, Host, Instance, Mark, Reporter};

use super::collector::Object;
use super::xml::{Element, Ref, leaf};
use super::{Config, VsphereProvider, address, mark};
use crate::http::Sending;

const PROPERTIES: [&str; 13] = [
    "name",
    "config.instanceUuid",
    "config.uuid",
    "config.template",
    "config.annotation",
    "config.extraConfig",
    "config.vAppConfig",
    "config.files.vmPathName",
    "config.hardware.numCPU",
    "config.hardware.memoryMB",
    "config.hardware.device",
    "runtime.powerState",
    "guest.net",
];

#[derive(derive_more::Deref)]
pub struct Vm(pub Object);

impl Vm {
    /// Its instance UUID. Empty while vCenter cannot read its files.
    pub fn id(&self) -> &str {
        self.properties.text_of("config.instanceUuid")
    }

    pub fn name(&self) -> &str {
        self.properties.text_of("name")
    }

    pub fn is_template(&self) -> bool {
        self.properties.text_of("config.template") == "true"
    }

    pub fn is_on(&self) -> bool {
        self.properties.text_of("runtime.powerState") == "poweredOn"
    }

    pub fn is_off(&self) -> bool {
        self.properties.text_of("runtime.powerState") == "poweredOff"
    }

    /// A node that somebody has turned into a template is theirs.
    pub fn mark(&self) -> Option<Mark> {
        let options = self.items("config.extraConfig");
        let options = options.map(|option| (option.text_of("key"), option.text_of("value")));
        mark::read(&options.collect(), self.id()).filter(|_| !self.is_template())
    }

    pub fn check_mark(&self, mark: &Mark) -> Result<(), Failure> {
        if self.mark().as_ref() == Some(mark) {
            return Ok(());
        }
        Err(Failure::refused(format!(
            "the VM {} ({}) does not bear this machine's mark, so it is left alone",
            self.name(),
            self.id()
        )))
    }

    /// The boot disk is the first.
    pub fn disks(&self) -> Vec<&Element> {
        let devices = self.items("config.hardware.device");
        let disks = devices.filter(|device| device.kind.as_deref() == Some("VirtualDisk"));
        disks.sorted_by_key(|disk| disk.value_of::<i32>("key")).collect()
    }

    pub fn adapters(&self) -> impl Iterator<Item = &Element> {
        let kinds = ["VirtualVmxnet", "VirtualE1000", "VirtualPCNet32", "VirtualSriovEthernetCard"];
        self.items("config.hardware.device").filter(move |device| {
            kinds.iter().any(|kind| device.kind.as_ref().is_some_and(|own| own.starts_with(kind)))
        })
    }

    /// The files of attached disks that are not its own: first-class disks, as CSI volumes are, raw
    /// mappings, and any outside its folder. Destroying a VM deletes every disk that it has.
    pub fn foreign_disks(&self) -> Vec<&str> {
        let home = folder_of(self.properties.text_of("config.files.vmPathName"));
        let is_foreign = |disk: &&Element| {
            let backing = disk.child("backing").and_then(|backing| backing.kind.as_ref());
            disk.child("vDiskId").is_some()
                || backing.is_none_or(|kind| kind.contains("Raw"))
                || folder_of(file_of(disk)) != home
        };
        self.disks().into_iter().filter(is_foreign).map(file_of).collect()
    }

    /// None while it is off, when vCenter may still show the last ones.
    pub fn addresses(&self) -> Vec<IpAddr> {
        let interfaces = self.properties.child("guest.net").filter(|_| self.is_on());
        interfaces.map(address::reachable).unwrap_or_default()
    }

    pub fn instance(&self, config: &Config) -> Instance {
        let address = address::choose(&self.addresses(), config.subnet()).map(|ip| ip.to_string());
        let host = address.map(|address| Host {
            name: self.name().into(),
            node_address: config.subnet.as_ref().map(|_| address.clone()),
            address,
            ..Host::default()
        });
        let bios_uuid = self.properties.text_of("config.uuid").to_ascii_lowercase();
        Instance {
            id: self.id().into(),
            name: self.name().into(),
            mark: self.mark(),
            host,
            node_provider_id: (!bios_uuid.is_empty()).then(|| format!("vsphere://{bios_uuid}")),
        }
    }

    fn items(&self, path: &str) -> impl Iterator<Item = &Element> {
        self.properties.child(path).into_iter().flat_map(|list| &list.children)
    }
}

pub fn capacity_kib(disk: &Element) -> u64 {
    disk.value_of("capacityInKB").unwrap_or(0)
}

fn file_of(disk: &Element) -> &str {
    disk.child("backing").map_or("", |backing| backing.text_of("fileName"))
}

/// "web-01" of "[datastore] web-01/web-01.vmdk". A VM has that folder on each of its datastores.
fn folder_of(file: &str) -> &str {
    let path = file.split_once("] ").map_or(file, |(_, path)| path);
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

impl VsphereProvider {
    pub(super) async fn vms(&self, references: &[Ref]) -> Result<Vec<Vm>, Failure> {
        Ok(self.vcenter.read(references, &PROPERTIES).await?.into_iter().map(Vm).collect())
    }

    pub(super) async fn vm(&self, reference: &Ref) -> Result<Vm, Failure> {
        let properties = self.vcenter.read_one(reference, &PROPERTIES).await?;
        Ok(Vm(Object { this: reference.clone(), properties }))
    }

    pub(super) async fn marked(&self, cluster: &str) -> Result<Vec<Vm>, Failure> {
        let paths = ["name", "config.instanceUuid", "config.annotation"];
        let mut all = self.vcenter.view(&["VirtualMachine"], &paths).await?;
        all.retain(|Object { properties: vm, .. }| {
            mark::may_be_marked(cluster, vm.text_of(paths[1]), vm.text_of(paths[2]))
        });
        let likely: Vec<Ref> = all.into_iter().map(|vm| vm.this).collect();
        let mut vms = self.vms(&likely).await?;
        vms.retain(|vm| vm.mark().is_some_and(|mark| mark.cluster == cluster));
        Ok(vms)
    }

    /// `None` does not rule out that it is still being cloned.
    pub(super) async fn find(&self, id: &str) -> Result<Option<Vm>, Failure> {
        let index = self.vcenter.service("searchIndex").await?;
        let arguments = vec![leaf("uuid", id), leaf("vmSearch", true), leaf("instanceUuid", true)];
        let found = self.vcenter.call("FindByUuid", &index, arguments, Sending::Repeatable).await?;
        match self.vms(found.reference().as_slice()).await?.pop() {
            Some(vm) if vm.id().is_empty() => Err(Failure::try_later(format!(
                "vCenter cannot read the VM {}; check its host and its datastore",
                vm.name()
            ))),
            Some(vm) => Ok(Some(vm)),
            // Another vCenter, or a user who sees nothing, would not find it either.
            None => self.check_datacenter().await.map(|()| None).map_err(Failure::from),
        }
    }

    /// The same, once no clone can be making it any more.
    pub(super) async fn find_settled(
        &self,
        id: &str,
        reporter: &dyn Reporter,
    ) -> Result<Option<Vm>, Failure> {
        if let Ok(Some(running)) = self.find(id).await.map(|vm| vm.filter(Vm::is_on)) {
            return Ok(Some(running));
        }
        self.await_clones(id, reporter).await?;
        self.find(id).await
    }

    /// `None` only if it neither exists nor may be about to.
    pub(super) async fn find_now(&self, id: &str) -> Result<Option<Vm>, Failure> {
        if let Some(vm) = self.find(id).await? {
            return Ok(Some(vm));
        }
        match self.possible_clones(id).await?.first() {
            Some(task) => Err(Failure::try_later(format!(
                "vCenter's {} may still be cloning {id}; once that has ended, run: poolkeeper apply",
                task.value
            ))),
            // A clone may have ended since the first look.
            None => self.find(id).await,
        }
    }
}
