//! What the settings make of a server, and builds that fail late.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use poolkeeper_lab::openstack::{
    DISKLESS_FLAVOR, EXTERNAL_NETWORK, FLAVOR, HUGE_FLAVOR, KEY_PAIR, NETWORK, Quotas,
    SECURITY_GROUP, Service, ZONES,
};
use poolkeeper_lab::proxy::Fault;
use poolkeeper_model::{CreateRequest, FailureKind, FindingKind, MachineShape, Presence};
use serde_json::{Value, json};

use super::stage::{Stage, id, is_launch, shape};

#[tokio::test]
async fn every_setting_reaches_the_server_and_only_what_was_made_goes_with_it() {
    let stage = Stage::new().await;
    let group = json!({"server_group": {"name": "apart", "policy": "soft-anti-affinity"}});
    let group = id(&stage.post(Service::Compute, "/os-server-groups", group).await["server_group"]);
    let driver = stage.provider_with(json!({
        "network": stage.network_id(NETWORK).await,
        "image": stage.image_id().await,
        "keyPair": KEY_PAIR,
        "securityGroups": [SECURITY_GROUP],
        "zones": [ZONES[1]],
        "serverGroup": "apart",
        "floatingNetwork": EXTERNAL_NETWORK,
        "configDrive": true,
        "volumeType": "__DEFAULT__",
    }));
    let mut requests = stage.requests(&shape(DISKLESS_FLAVOR, Some(8)), 1);
    requests[0].user_data = Some("#cloud-config\n".into());
    assert_eq!(driver.preflight(&requests, &[]).await, []);
    let made = driver.make(&requests).await;

    let server = stage.server(&made[0].id).await;
    let host = made[0].host.clone().unwrap();
    assert_eq!(server["key_name"], KEY_PAIR);
    assert_eq!(server["security_groups"], json!([{"name": SECURITY_GROUP}]));
    assert_eq!(server["OS-EXT-AZ:availability_zone"], ZONES[1]);
    assert_eq!(server["config_drive"], "True");
    assert_eq!(stage.project.user_data(&made[0].id).await.unwrap(), "#cloud-config\n");
    let group = stage.get(Service::Compute, &format!("/os-server-groups/{group}")).await;
    assert_eq!(group["server_group"]["members"], json!([made[0].id]));
    let volume = stage.project.volumes().await.unwrap().remove(0);
    assert_eq!(volume["size"], 8);
    assert_eq!(volume["metadata"]["poolkeeper:machine"], requests[0].mark.machine);
    let floating = stage.project.floating_ips().await.unwrap().remove(0);
    assert_eq!(floating["floating_ip_address"], host.address);
    assert_eq!(floating["fixed_ip_address"], host.node_address.unwrap());
    assert_eq!(made[0].node_provider_id, Some(format!("openstack:///{}", made[0].id)));
    assert_eq!(driver.list().await.unwrap(), made);
    assert_eq!(driver.inspect(&made[0].id).await, Presence::Present(made[0].clone().into()));

    let resumed = CreateRequest { resume: Some(made[0].id.clone()), ..requests[0].clone() };
    assert_eq!(driver.make(&[resumed]).await, made);
    let data = stage.attach_volume(&made[0].id).await;
    let port = json!({"port": {"network_id": stage.network_id(NETWORK).await}});
    let port = id(&stage.post(Service::Network, "/v2.0/ports", port).await["port"]);
    let interfaces = format!("/servers/{}/os-interface", made[0].id);
    stage
        .post(Service::Compute, &interfaces, json!({"interfaceAttachment": {"port_id": port}}))
        .await;
    let spare = json!({"floatingip": {"floating_network_id": floating["floating_network_id"]}});
    let spare = id(&stage.post(Service::Network, "/v2.0/floatingips", spare).await["floatingip"]);

    driver.destroy(&made).await.unwrap();
    assert_eq!(stage.stock().await, [0, 1, 1, 1]);
    assert_eq!(id(&stage.project.volumes().await.unwrap()[0]), data);
    assert_eq!(id(&stage.project.ports().await.unwrap()[0]), port);
    assert_eq!(id(&stage.project.floating_ips().await.unwrap()[0]), spare);
}

#[tokio::test]
async fn a_pool_is_spread_over_the_zones_across_batches_and_restarts() {
    let stage = Stage::new().await;
    let requests = stage.requests(&MachineShape::default(), 4);
    let first = stage.provider_with(json!({"zones": ZONES})).make(&requests[..1]).await;
    let driver = stage.provider_with(json!({"zones": ZONES}));
    let (a, b, c) = tokio::join!(
        driver.make(&requests[1..2]),
        driver.make(&requests[2..3]),
        driver.make(&requests[3..]),
    );
    let servers = stage.project.servers().await.unwrap();
    for zone in ZONES {
        assert_eq!(
            servers.iter().filter(|server| server["OS-EXT-AZ:availability_zone"] == zone).count(),
            2
        );
    }
    driver.destroy(&[first, a, b, c].concat()).await.unwrap();
}

#[tokio::test]
async fn servers_that_are_built_together_are_read_together() {
    let stage = Stage::new().await;
    let driver = stage.provider_with(json!({}));
    let requests = stage.requests(&MachineShape::default(), 3);
    let launched = Arc::new(Mutex::new(Vec::new()));
    let (noted, has_shown_all) = (launched.clone(), AtomicBool::new(false));
    let note = move |body: String| {
        noted.lock().unwrap().push(body.parse::<Value>().unwrap()["server"].take());
        body
    };
    // The poll shows them all as being built until the last one is, however the cloud spaces them.
    let in_step = move |body: String| {
        let launched = launched.lock().unwrap();
        let is_over = body.parse::<Value>().unwrap()["servers"] == json!([]);
        match has_shown_all.fetch_or(launched.len() == 3, Relaxed) && is_over {
            true => body,
            false => json!({"servers": *launched}).to_string(),
        }
    };
    stage.proxy.inject(3, is_launch, Fault::rewrite(note));
    stage.proxy.inject(1000, |seen| seen.path.contains("status=BUILD"), Fault::rewrite(in_step));
    let mut made = driver.make(&requests).await;

    assert_eq!(stage.count(|seen| seen.path.contains("sort_key=launched_at")), 1);
    let asked_for =
        made.iter().filter(|instance| stage.count(|seen| seen.path.contains(&instance.id)) > 0);
    assert_eq!(asked_for.count(), 0);
    made.sort_by(|a, b| a.id.cmp(&b.id));
    assert_eq!(driver.list().await.unwrap(), made);
    driver.destroy(&made).await.unwrap();
}

#[tokio::test]
async fn a_late_failure_gives_novas_reason_and_leaves_nothing() {
    let stage = Stage::new().await;
    stage.project.set_quotas(Quotas { gigabytes: 6, ..Quotas::default() }).await.unwrap();
    let driver = stage.provider_with(json!({"floatingNetwork": EXTERNAL_NETWORK}));
    let mut requests = stage.requests(&shape(HUGE_FLAVOR, Some(5)), 2);
    requests[1].shape = shape(FLAVOR, Some(8));
    let failures: Vec<_> =
        driver.create(&requests).await.into_iter().map(Result::unwrap_err).collect();
    assert_eq!(failures[0].kind, FailureKind::Blocked);
    assert!(failures[0].message.contains("No valid host was found"), "{}", failures[0]);
    assert_eq!(failures[1].kind, FailureKind::OutOfQuota, "{}", failures[1]);
    assert!(failures[1].message.contains("VolumeSizeExceedsAvailableQuota"), "{}", failures[1]);
    assert_eq!(stage.stock().await, [0; 4]);
}

#[tokio::test]
async fn user_data_is_never_quoted() {
    let stage = Stage::new().await;
    let driver = stage.provider_with(json!({}));
    let mut requests = stage.requests(&MachineShape::default(), 2);
    requests[0].user_data = Some("secret".into());
    requests[1].user_data = Some("secret".repeat(9000).into());
    let body = json!({"badRequest": {"message": "Invalid input. Value: c2VjcmV0."}}).to_string();
    stage.proxy.inject(1, is_launch, Fault::Answer { status: 400, headers: Vec::new(), body });
    for (result, expected) in
        driver.create(&requests).await.into_iter().zip(["Invalid input", "65535"])
    {
        let message = result.unwrap_err().message;
        assert!(message.contains(expected) && !message.contains("c2VjcmV0"), "{message}");
    }
}

#[tokio::test]
async fn a_locked_server_is_kept_and_a_soft_deleted_one_is_finished_off() {
    let stage = Stage::new().await;
    let driver = stage.provider_with(json!({}));
    let made = driver.make(&stage.requests(&MachineShape::default(), 1)).await;
    stage.act(&made[0].id, "lock").await;
    let finding = driver.preflight(&[], &made).await.remove(0);
    assert_eq!((finding.kind, &*finding.object), (FindingKind::Drift, "conformance"));
    let refusal = driver.destroy(&made).await.unwrap_err();
    assert_eq!(refusal.kind, FailureKind::Blocked);
    assert!(refusal.message.contains("openstack server unlock"), "{refusal}");
    stage.act(&made[0].id, "unlock").await;

    // The lab's Nova deletes at once, so the proxy plays one that keeps servers for a while.
    let kept = || Fault::rewrite(|body| body.replace("\"ACTIVE\"", "\"SOFT_DELETED\""));
    stage.proxy.inject(1, |_| true, kept());
    assert_eq!(driver.inspect(&made[0].id).await, Presence::Absent);
    stage.proxy.inject(1, |_| true, Fault::rewrite(|body| body));
    stage.proxy.inject(1, |seen| seen.method == "DELETE", Fault::status(204));
    stage.proxy.inject(
        1,
        |seen| seen.path.contains("tags="),
        Fault::rewrite(|_| r#"{"servers": []}"#.into()),
    );
    stage.proxy.inject(1, |_| true, kept());
    driver.destroy(&made).await.unwrap();
    assert_eq!(stage.count(|seen| seen.body.contains("forceDelete")), 1);
    assert_eq!(stage.stock().await, [0; 4]);
}

#[tokio::test]
async fn a_server_gets_its_subnet_its_second_network_and_its_address_pairs() {
    let stage = Stage::new().await;
    let network = json!({"network": {"name": "halves"}});
    let network = id(&stage.post(Service::Network, "/v2.0/networks", network).await["network"]);
    for (name, range) in [("first", "10.40.0.0/24"), ("second", "10.41.0.0/24")] {
        let subnet = json!({"name": name, "network_id": network, "cidr": range, "ip_version": 4, "enable_dhcp": false});
        stage.post(Service::Network, "/v2.0/subnets", json!({"subnet": subnet})).await;
    }
    let driver = stage.provider_with(json!({
        "network": "halves",
        "subnet": "second",
        "extraNetworks": [NETWORK],
        "allowedAddressPairs": ["10.233.64.0/18"],
    }));
    let made = driver.make(&stage.requests(&shape(FLAVOR, None), 1)).await;

    assert!(made[0].host.as_ref().unwrap().address.starts_with("10.41.0."), "{made:?}");
    let ports = stage.project.ports().await.unwrap();
    let first = ports.iter().find(|port| port["network_id"] == network).unwrap();
    assert_eq!(first["allowed_address_pairs"][0]["ip_address"], "10.233.64.0/18");
    assert_eq!(ports.len(), 2);
    driver.destroy(&made).await.unwrap();
    assert_eq!(stage.stock().await, [0; 4]);

    stage.project.set_quotas(Quotas { servers: 0, ..Quotas::servers(2) }).await.unwrap();
    driver.create(&stage.requests(&shape(FLAVOR, None), 1)).await.remove(0).unwrap_err();
    assert_eq!(stage.stock().await, [0; 4], "a refused server leaves no port");
}

#[tokio::test]
async fn a_server_that_is_stuck_in_deleting_is_deleted_again() {
    let stage = Stage::new().await;
    let driver = stage.provider_with(json!({}));
    let made = driver.make(&stage.requests(&MachineShape::default(), 1)).await;
    let deleting = Fault::rewrite(|body| {
        let mut body: serde_json::Value = serde_json::from_str(&body).unwrap();
        body["server"]["OS-EXT-STS:task_state"] = "deleting".into();
        body.to_string()
    });
    let own = format!("/servers/{}", made[0].id);
    stage.proxy.inject(1, move |seen| seen.method == "GET" && seen.path.ends_with(&own), deleting);
    driver.destroy(&made).await.unwrap();
    assert_eq!((stage.proxy.struck(), stage.stock().await), (1, [0; 4]));
}
