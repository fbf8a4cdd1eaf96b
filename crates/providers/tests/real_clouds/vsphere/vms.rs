use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use poolkeeper_lab::vcsim::{self, DISTRIBUTED_NETWORK, STANDARD_NETWORK, TEMPLATE, Vm};
use poolkeeper_model::{AdoptRequest, CreateRequest, FailureKind, Presence, Silent};
use serde_json::{Value, json};

use super::Site;
use crate::caller::{shape, until};

const KEYS: [&str; 2] = ["ssh-ed25519 AAAAC3Nz <ops> & co", "ssh-rsa AAAAB3Nz backup"];

pub fn guestinfo(vm: &Vm, key: &str) -> String {
    assert_eq!(vm.options[&format!("guestinfo.{key}.encoding")], "base64");
    String::from_utf8(STANDARD.decode(&vm.options[&format!("guestinfo.{key}")]).unwrap()).unwrap()
}

#[tokio::test]
async fn a_vm_is_made_as_the_settings_say() {
    let site = Site::new();
    site.write("backup.pub", KEYS[1]);
    let caller = site.caller_with(|config| {
        config.resource_pool = format!("Resources/{}", vcsim::RESOURCE_POOL);
        config.network = Some(STANDARD_NETWORK.into());
        config.ssh_keys = vec![KEYS[0].into()];
        config.ssh_key_files = vec!["backup.pub".into()];
    });
    let user_data = Some("#cloud-config\n".into());
    let request =
        CreateRequest { user_data, ..caller.request(&shape("large", "/DC0/vm/ubuntu", None)) };
    let made = caller.create(&request).await.unwrap();

    let vm = site.vcenter.vm(&request.name).unwrap();
    assert_eq!((&*vm.folder, &*vm.pool), (vcsim::FOLDER, vcsim::RESOURCE_POOL));
    assert_eq!((vm.cpu, vm.memory_mib, &vm.disks_gib[..], vm.is_on), (4, 8192, &[40][..], true));
    assert_eq!(vm.networks, [STANDARD_NETWORK]);
    assert_eq!(vm.options["disk.EnableUUID"], "TRUE");
    assert_eq!(guestinfo(&vm, "userdata"), "#cloud-config\n");
    let metadata: Value = serde_json::from_str(&guestinfo(&vm, "metadata")).unwrap();
    assert_eq!(metadata["instance-id"], made.id);
    assert_eq!(metadata["local-hostname"], request.name);
    assert_eq!(metadata["public-keys"], json!(KEYS));
    assert_eq!(metadata["network"]["ethernets"]["eth0"]["dhcp4"], true);
    assert_eq!((made.id, made.host.unwrap().address), (vm.instance_uuid, vm.address));
    assert_eq!(made.node_provider_id, Some(format!("vsphere://{}", vm.bios_uuid)));
    assert_eq!(site.count("vAppConfigRemoved"), 1);
}

#[tokio::test]
async fn a_disk_grows_to_the_pools_size_and_never_shrinks() {
    let site = Site::new();
    let caller = site.caller_with(|config| config.network = Some(DISTRIBUTED_NETWORK.into()));
    let mut requests = caller.requests(2);
    requests[0].shape = shape("large", TEMPLATE, Some(100));
    requests[1].shape = shape("flat", TEMPLATE, None);
    for result in caller.create_all(&requests).await {
        result.unwrap();
    }
    let vms = site.vcenter.vms().unwrap();
    assert_eq!([&vms[0].disks_gib[..], &vms[1].disks_gib], [[100], [10]]);
    assert_eq!(vms[0].networks, [DISTRIBUTED_NETWORK]);
}

#[tokio::test]
async fn link_local_and_container_addresses_are_waited_past() {
    let site = Site::new();
    site.vcenter.silence_guests(true).unwrap();
    let caller = site.caller();
    let request = caller.requests(1).remove(0);
    let lease = async {
        until("the boot", || caller.recorder.has_said("guest's address")).await;
        let seen = caller.inspect(&caller.recorder.last_id().unwrap()).await;
        assert!(matches!(seen, Presence::Present(instance) if instance.host.is_none()));
        site.vcenter.silence_guests(false).unwrap();
    };
    let made = tokio::join!(caller.create(&request), lease).0.unwrap();
    assert_eq!(made.host.unwrap().address, site.vcenter.vm(&request.name).unwrap().address);
}

#[tokio::test]
async fn a_vm_with_a_disk_that_is_not_its_own_is_not_destroyed() {
    let site = Site::new();
    let caller = site.caller();
    let request = caller.requests(1).remove(0);
    let name = &request.name;
    let id = caller.create(&request).await.unwrap().id;
    let beside_it = format!("[LocalDS_0] {name}/volume.vmdk");
    for (file, is_first_class) in [(&*beside_it, true), ("[LocalDS_0] kubevols/pv.vmdk", false)] {
        site.vcenter.attach_disk(name, file, is_first_class).unwrap();
        let failure = caller.destroy(&id, &request.mark).await.unwrap_err();
        assert!(
            failure.kind == FailureKind::Blocked && failure.message.contains(file),
            "{failure}"
        );
        assert!(site.vcenter.vm(name).unwrap().is_on);
        site.vcenter.detach_disk(name).unwrap();
    }
    caller.destroy(&id, &request.mark).await.unwrap();
    assert_eq!(site.names(), [""; 0]);
}

#[tokio::test]
async fn an_imported_vm_is_adopted_and_a_copy_of_it_is_nobodys() {
    let site = Site::new();
    let caller = site.caller();
    let old = site.vcenter.add_vm("old-1", None).unwrap();
    let by_address = caller.adoption("old-1", &old.address);
    let node_provider_id = Some(format!("vsphere://{}", old.bios_uuid));
    let by_id = AdoptRequest { name: "other".into(), node_provider_id, ..by_address.clone() };

    let found = caller.provider.locate(&site.context, &by_address).await.unwrap();
    assert_eq!(
        (&found.instance.id, found.shape.flavor.as_deref()),
        (&old.instance_uuid, Some("large"))
    );
    assert_eq!(site.vcenter.vm("old-1").unwrap(), old);
    for request in [&by_address, &by_id] {
        let adopted = caller.provider.adopt(&site.context, request, &Silent).await.unwrap();
        assert_eq!(adopted.mark.as_ref(), Some(&request.mark));
    }
    let notes = site.vcenter.vm("old-1").unwrap().notes;
    assert!(notes.starts_with(&old.notes) && notes.lines().count() == 2, "{notes}");

    let mut theirs = by_address.clone();
    theirs.mark.cluster = "another".into();
    let failure = caller.provider.adopt(&site.context, &theirs, &Silent).await.unwrap_err();
    assert!(failure.message.contains("another cluster"), "{failure}");

    let copy = site.vcenter.add_vm("backup", Some("old-1")).unwrap();
    assert_eq!(copy.options["poolkeeper.machine"], by_address.mark.machine);
    assert_eq!(caller.listed().await, [old.instance_uuid.as_str()]);
    let spared = caller.destroy(&copy.instance_uuid, &by_address.mark).await;
    assert_eq!(spared.unwrap_err().kind, FailureKind::Refused);
    caller.destroy(&old.instance_uuid, &by_address.mark).await.unwrap();
    assert_eq!(site.names(), ["backup"]);
}
