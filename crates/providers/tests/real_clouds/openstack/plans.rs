//! What is found before anything is made.

use poolkeeper_lab::openstack::{DISKLESS_FLAVOR, EXTERNAL_NETWORK, FLAVOR, Quotas, Service};
use poolkeeper_lab::proxy::Fault;
use poolkeeper_model::{FindingKind, MachineShape, Provider};
use serde_json::json;

use super::stage::{Stage, is_login, shape};

#[tokio::test]
async fn each_setting_that_names_nothing_is_found_with_a_near_name() {
    let stage = Stage::new().await;
    let driver = stage.provider_with(json!({
        "network": "privat",
        "securityGroups": ["default", "lap"],
        "serverGroup": "none",
        "floatingNetwork": "private",
        "volumeType": "__DEFAUL__",
        "keyPair": "lap",
        "zones": ["zone-a", "zoneb"],
        "flavor": "smal",
        "image": "ubunto",
    }));
    let expected = [
        ("network", "mean \"private\""),
        ("securityGroups", "mean \"lab\""),
        ("serverGroup", "there are none"),
        ("floatingNetwork", "choose from public"),
        ("volumeType", "mean \"__DEFAULT__\""),
        ("keyPair", "mean \"lab\""),
        ("zones", "mean \"zone-b\""),
        ("flavor", "mean \"small\""),
        ("image", "mean \"ubuntu\""),
    ];
    let findings = driver.preflight(&[], &[]).await;
    assert_eq!(findings.len(), expected.len(), "{findings:?}");
    for (finding, (field, text)) in findings.iter().zip(expected) {
        assert_eq!(finding.kind, FindingKind::ProviderUnready);
        assert!(finding.object.ends_with(field) && finding.message.contains(text), "{finding:?}");
    }
    assert_eq!(stage.count(|seen| seen.method != "GET" && !is_login(seen)), 0);

    stage
        .post(Service::Network, "/v2.0/security-groups", json!({"security_group": {"name": "lab"}}))
        .await;
    let findings = stage
        .provider_with(json!({"network": null, "securityGroups": ["lab"]}))
        .preflight(&[], &[])
        .await;
    assert!(findings[0].message.contains("several networks"), "{findings:?}");
    assert!(findings[1].message.contains("2 security groups are named"), "{findings:?}");
}

#[tokio::test]
async fn a_shape_that_cannot_boot_stops_its_pool() {
    let stage = Stage::new().await;
    let driver = stage.provider_with(json!({"flavor": null}));
    let image = |name: &str| MachineShape { image: Some(name.into()), ..shape(FLAVOR, None) };
    for (shape, expected) in [
        (MachineShape::default(), "no flavor is named"),
        (image("debain"), "did you mean \"debian\"?"),
        (image("in:ubuntu,debian"), "has no image"),
        (image("00000000-0000-4000-8000-000000000000"), "has no image"),
        (shape("tiny", None), "needs 5 GiB of disk"),
        (shape(FLAVOR, Some(4)), "bootVolumeGiB is 4"),
        (shape(DISKLESS_FLAVOR, None), "no disk of its own"),
    ] {
        let findings = driver.preflight(&stage.requests(&shape, 2), &[]).await;
        let [only] = &findings[..] else { panic!("{findings:?}") };
        assert_eq!((only.kind, &*only.object), (FindingKind::UnknownShape, "conformance"));
        assert!(only.message.contains(expected), "{only:?}");
    }
    let small = driver.provider.catalog(&stage.context).await.unwrap().resources(FLAVOR);
    assert_eq!((small.cpu_millis, small.memory_bytes), (2000, 4 << 30));
}

#[tokio::test]
async fn a_flavor_has_the_gpus_that_the_settings_give_it() {
    let stage = Stage::new().await;
    let driver = stage.provider_with(json!({"gpus": {FLAVOR: 2, "tinny": 1}}));
    let catalog = driver.provider.catalog(&stage.context).await.unwrap();
    assert_eq!([FLAVOR, "tiny"].map(|flavor| catalog.resources(flavor).gpus), [2, 0]);
    let findings = driver.preflight(&[], &[]).await;
    let [only] = &findings[..] else { panic!("{findings:?}") };
    assert_eq!(only.object, "openstack.gpus");
    assert!(only.message.contains("did you mean \"tiny\"?"), "{only:?}");
}

#[tokio::test]
async fn every_quota_counts_unless_it_cannot_be_read() {
    let stage = Stage::new().await;
    let group = json!({"server_group": {"name": "apart", "policy": "soft-anti-affinity"}});
    stage.post(Service::Compute, "/os-server-groups", group).await;
    let driver = stage.provider_with(
        json!({"floatingNetwork": EXTERNAL_NETWORK, "serverGroup": "apart", "volumeType": "__DEFAULT__"}),
    );
    let requests = stage.requests(&shape(FLAVOR, Some(10)), 3);
    let made = driver.make(&requests[..1]).await;
    let for_two = Quotas {
        servers: 2,
        cores: 4,
        ram_mb: 8192,
        ports: 2,
        volumes: 2,
        gigabytes: 20,
        floating_ips: 2,
    };
    stage.project.set_quotas(for_two).await.unwrap();
    let path = format!("/os-quota-sets/{}", stage.project.id);
    for (service, name) in
        [(Service::Compute, "server_group_members"), (Service::Volume, "volumes___DEFAULT__")]
    {
        stage.cloud.admin().put(service, &path, json!({"quota_set": {name: 2}})).await.unwrap();
    }
    assert_eq!(driver.preflight(&requests[..2], &[]).await, [], "the one that exists is not new");

    let finding = driver.preflight(&requests[1..], &made).await.remove(0);
    assert_eq!(finding.kind, FindingKind::Quota);
    for short in [
        "2 servers, with 1 of 2",
        "4 cores, with 2 of 4",
        "8192 MiB of memory, with 4096 of 8192",
        "2 places in the server group, with 1 of 2",
        "2 ports, with 1 of 2",
        "2 floating IPs, with 1 of 2",
        "2 volumes, with 1 of 2",
        "2 volumes of that type, with 1 of 2",
        "20 GiB of volumes, with 10 of 20",
    ] {
        assert!(finding.message.contains(short), "{short}: {finding:?}");
    }
    stage.proxy.inject(u32::MAX, |seen| seen.path.contains("quota"), Fault::status(403));
    stage.proxy.inject(u32::MAX, |seen| seen.path.contains("/limits"), Fault::status(403));
    assert_eq!(driver.preflight(&requests, &[]).await, []);
    driver.destroy(&made).await.unwrap();
}
