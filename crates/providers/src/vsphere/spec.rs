//! The specifications that are sent. vCenter wants each type's elements in the order of its WSDL.

use poolkeeper_model::Mark;

use super::inventory::Placement;
use super::recipe::KIB_PER_GIB;
use super::vm::{Vm, capacity_kib};
use super::xml::{Element, branch, leaf};
use super::{FlavorSize, mark};

/// A marked copy that stays off.
pub fn clone(template: &Vm, placement: &Placement, mark: &Mark) -> Element {
    let id = mark::id(mark);
    let mut config = vec![leaf("instanceUuid", &id)];
    if let Some(backing) = &placement.network {
        config.extend(template.adapters().map(|adapter| change("remove", adapter.clone())));
        config.push(change("add", adapter(backing)));
    }
    config.extend(extra_config(mark::options(mark, &id)));
    let location = [placement.datastore.named("datastore"), placement.pool.named("pool")];
    let location = branch("location", location);
    let config = branch("config", config);
    branch("spec", [location, leaf("template", false), config, leaf("powerOn", false)])
}

/// Readies a clone for its first boot.
pub fn first_boot(vm: &Vm, size: FlavorSize, mut options: Vec<(&'static str, String)>) -> Element {
    let mut config = vec![
        leaf("numCPUs", size.cpu),
        // The template's may not divide the new number.
        leaf("numCoresPerSocket", size.cpu),
        leaf("memoryMB", u64::from(size.memory_gib) << 10),
    ];
    let wanted = u64::from(size.disk_gib.unwrap_or(0)) * KIB_PER_GIB;
    if let Some(disk) = vm.disks().first().filter(|disk| capacity_kib(disk) < wanted) {
        config.push(change("edit", grown(disk, wanted)));
    }
    // The CSI driver tells disks apart by their UUIDs.
    options.push(("disk.EnableUUID", "TRUE".into()));
    config.extend(extra_config(options));
    // With vApp options, as an imported OVA has, cloud-init would take its OVF data source.
    if vm.properties.child("config.vAppConfig").is_some() {
        config.push(leaf("vAppConfigRemoved", true));
    }
    branch("spec", config)
}

/// Marks a VM that exists, and keeps its notes.
pub fn adoption(vm: &Vm, mark: &Mark) -> Element {
    let (notes, note) = (vm.properties.text_of("config.annotation"), mark::note(&mark.cluster));
    let annotation = (!notes.contains(&note))
        .then(|| leaf("annotation", format!("{notes}\n{note}").trim_start()));
    branch("spec", annotation.into_iter().chain(extra_config(mark::options(mark, vm.id()))))
}

fn extra_config(options: Vec<(&'static str, String)>) -> impl Iterator<Item = Element> {
    options.into_iter().map(|(key, value)| {
        branch("extraConfig", [leaf("key", key), leaf("value", value).of_kind("xsd:string")])
    })
}

fn change(operation: &str, mut device: Element) -> Element {
    device.name = "device".into();
    branch("deviceChange", [leaf("operation", operation), device])
}

fn adapter(backing: &Element) -> Element {
    let states = ["startConnected", "allowGuestControl", "connected"].map(|name| leaf(name, true));
    let parts = [
        leaf("key", -100),
        backing.clone(),
        branch("connectable", states),
        leaf("addressType", "generated"),
    ];
    branch("device", parts).of_kind("VirtualVmxnet3")
}

fn grown(disk: &Element, kib: u64) -> Element {
    let mut disk = disk.clone();
    for child in &mut disk.children {
        match child.name.as_str() {
            "capacityInKB" => child.text = kib.to_string(),
            "capacityInBytes" => child.text = (kib << 10).to_string(),
            _ => {}
        }
    }
    disk
}
