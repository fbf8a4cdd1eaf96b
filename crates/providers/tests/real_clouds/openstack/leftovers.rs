//! What Nova fails to delete, and what a crash or a lost answer leaves half done.

use poolkeeper_lab::openstack::{EXTERNAL_NETWORK, FLAVOR, NETWORK, Service};
use poolkeeper_lab::proxy::{Fault, Seen};
use poolkeeper_model::{CreateRequest, FailureKind, MachineShape, Presence};
use serde_json::{Value, json};

use super::stage::{Stage, id, is_launch, shape, until};

#[tokio::test]
async fn what_outlives_a_server_is_found_by_its_id_and_cleared() {
    let stage = Stage::new().await;
    let settings = json!({"floatingNetwork": EXTERNAL_NETWORK});
    let driver = stage.provider_with(settings.clone());
    let made = driver.make(&stage.requests(&shape(FLAVOR, Some(5)), 1)).await;
    // Cinder does not delete a volume that has a snapshot, and Nova does not say so.
    let volume = id(&stage.project.volumes().await.unwrap()[0]);
    let snapshot = json!({"snapshot": {"volume_id": volume, "force": true}});
    let snapshot = id(&stage.post(Service::Volume, "/snapshots", snapshot).await["snapshot"]);
    stage.proxy.inject(1, |seen| seen.path.contains("/floatingips/"), Fault::status(403));
    assert_eq!(driver.destroy(&made).await.unwrap_err().kind, FailureKind::Refused);
    assert_eq!(stage.stock().await, [0, 0, 1, 1]);

    for name in ["", "by hand"] {
        let network = stage.network_id(NETWORK).await;
        let port = json!({"name": name, "network_id": network, "device_id": made[0].id, "device_owner": "compute:nova"});
        stage.post(Service::Network, "/v2.0/ports", json!({"port": port})).await;
    }
    let driver = stage.provider_with(settings);
    let ports = stage.project.ports().await.unwrap();
    let left = id(ports.iter().find(|port| port["name"] == "").unwrap());
    let stuck = driver.destroy(&made).await.unwrap_err();
    assert!(stuck.message.ends_with(&format!("openstack port delete {left}")), "{stuck}");
    stage.cloud.admin().delete(Service::Network, &format!("/v2.0/ports/{left}")).await.unwrap();

    let stuck = driver.destroy(&made).await.unwrap_err();
    assert_eq!(stuck.kind, FailureKind::Blocked, "{stuck}");
    assert!(stuck.message.contains(&volume) && stuck.message.contains("snapshot"), "{stuck}");

    stage
        .project
        .member()
        .delete(Service::Volume, &format!("/snapshots/{snapshot}"))
        .await
        .unwrap();
    let is_free = async || stage.get(Service::Volume, "/snapshots").await["snapshots"] == json!([]);
    until("the snapshot is gone", is_free).await;
    driver.destroy(&made).await.unwrap();
    assert_eq!(stage.stock().await, [0, 1, 0, 0]);
    assert_eq!(stage.project.ports().await.unwrap()[0]["name"], "by hand");
}

#[tokio::test]
async fn a_volume_that_nova_tired_of_waiting_for_is_deleted() {
    let stage = Stage::new().await;
    let volume = id(
        &stage.post(Service::Volume, "/volumes", json!({"volume": {"size": 1}})).await["volume"]
    );
    // The lab's Cinder is never slow, so the proxy plays the server that Nova would leave.
    let failed = Fault::rewrite(move |body| {
        let mut body: Value = serde_json::from_str(&body).unwrap();
        let message = format!(
            "Build of instance aborted: Volume {volume} did not finish being created even after we \
             waited 187 seconds or 61 attempts. And its status is downloading."
        );
        body["server"]["status"] = json!("ERROR");
        body["server"]["fault"] = json!({"message": message});
        body["server"]["metadata"]["poolkeeper:boot-volume"] = json!("true");
        body.to_string()
    });
    stage.proxy.inject(1, |seen| seen.path.contains("/servers/"), failed);
    let requests = stage.requests(&MachineShape::default(), 1);
    let failure = stage.provider_with(json!({})).create(&requests).await.remove(0).unwrap_err();
    assert!(failure.message.contains("did not finish being created"), "{failure}");
    assert_eq!(stage.stock().await, [0; 4]);
}

#[tokio::test]
async fn a_resumed_create_makes_only_what_is_missing() {
    let stage = Stage::new().await;
    let driver = stage.provider_with(json!({"floatingNetwork": EXTERNAL_NETWORK}));
    let is_order = |seen: &Seen| seen.method == "POST" && seen.path.ends_with("/floatingips");
    stage.proxy.inject(1, is_order, Fault::LoseReply);
    let request = stage.requests(&MachineShape::default(), 1).remove(0);
    let lost = driver.create(std::slice::from_ref(&request)).await.remove(0).unwrap_err();
    assert_eq!(lost.kind, FailureKind::OutcomeUnknown);

    let first = driver.list().await.unwrap().remove(0);
    let resumed = [CreateRequest { resume: Some(first.id.clone()), ..request }];
    assert_eq!(driver.make(&resumed).await[0], first);
    assert_eq!((stage.count(is_launch), stage.count(is_order)), (1, 1));

    stage
        .project
        .member()
        .delete(Service::Compute, &format!("/servers/{}", first.id))
        .await
        .unwrap();
    let second = driver.make(&resumed).await;
    assert_eq!(driver.inspect(&first.id).await, Presence::Absent);
    assert_eq!(stage.stock().await, [1, 1, 0, 1], "the first one's floating IP is gone");
    driver.destroy(&second).await.unwrap();
    assert_eq!(stage.stock().await, [0; 4]);
}
