//! The lab's OpenStack does what the providers' tests rely on.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use poolkeeper_lab::openstack::Service::{Compute, Image, Network};
use poolkeeper_lab::openstack::{self, Method, Project, Quotas, Service};
use serde_json::{Value, json};

async fn id_named(project: &Project, service: Service, path: &str, name: &str) -> Result<Value> {
    let key = path.rsplit('/').next().context("an empty path")?;
    let all = project.member().list(service, path, key).await?;
    Ok(all.iter().find(|item| item["name"] == name).context("no such name")?["id"].clone())
}

async fn request(project: &Project, flavor: &str) -> Result<Value> {
    Ok(json!({"server": {
        "name": "one",
        "flavorRef": id_named(project, Compute, "/flavors", flavor).await?,
        "imageRef": id_named(project, Image, "/v2/images", openstack::IMAGE).await?,
        "networks": [{"uuid": id_named(project, Network, "/v2.0/networks", openstack::NETWORK).await?}],
        "key_name": openstack::KEY_PAIR,
        "security_groups": [{"name": openstack::SECURITY_GROUP}],
    }}))
}

async fn only_server(project: &Project, is_awaited: impl Fn(&Value) -> bool) -> Result<Value> {
    let started = Instant::now();
    loop {
        let server = project.servers().await?.pop().context("the server is gone")?;
        if is_awaited(&server) {
            return Ok(server);
        }
        ensure!(started.elapsed() < Duration::from_mins(5), "the server stays {server}");
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
}

#[tokio::test]
async fn a_server_gets_a_zone_a_volume_and_a_floating_ip_and_is_cleared_away() -> Result<()> {
    let Some(cloud) = openstack::shared() else { return Ok(()) };
    let project = cloud.project(Quotas::servers(1)).await?;
    let mut wanted = request(&project, openstack::DISKLESS_FLAVOR).await?;
    let fields = &mut wanted["server"];
    fields["block_device_mapping_v2"] = json!([{
        "uuid": fields["imageRef"], "source_type": "image", "destination_type": "volume",
        "volume_size": 10, "boot_index": 0,
    }]);
    fields["imageRef"] = json!("");
    fields["availability_zone"] = json!(openstack::ZONES[1]);
    fields["user_data"] = json!(STANDARD.encode("#cloud-config\n"));
    project.member().post(Compute, "/servers", wanted.clone()).await?;
    let server = only_server(&project, |server| server["status"] != "BUILD").await?;
    assert_eq!(server["status"], "ACTIVE", "{server}");
    assert_eq!(server["OS-EXT-AZ:availability_zone"], openstack::ZONES[1]);
    assert_eq!(project.user_data(server["id"].as_str().unwrap()).await?, "#cloud-config\n");
    assert_eq!(project.volumes().await?[0]["status"], "in-use");

    let (status, _) =
        project.member().request(Method::POST, Compute, "/servers", Some(wanted)).await?;
    assert_eq!(status, 403, "the quota is one server");

    let external = id_named(&project, Network, "/v2.0/networks", openstack::EXTERNAL_NETWORK);
    let port = &project.ports().await?[0]["id"];
    let floating = json!({"floatingip": {"floating_network_id": external.await?, "port_id": port}});
    let floating = project.member().post(Network, "/v2.0/floatingips", floating).await?;
    let address = &floating["floatingip"]["floating_ip_address"];
    only_server(&project, |server| server["addresses"][openstack::NETWORK][1]["addr"] == *address)
        .await?;

    let neighbour = cloud.project(Quotas::default()).await?;
    assert!(neighbour.servers().await?.is_empty() && neighbour.ports().await?.is_empty());

    project.clear().await?;
    assert!(project.servers().await?.is_empty() && project.volumes().await?.is_empty());
    assert!(project.ports().await?.is_empty() && project.floating_ips().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn the_huge_flavor_fails_late() -> Result<()> {
    let Some(cloud) = openstack::shared() else { return Ok(()) };
    let project = cloud.project(Quotas::servers(1)).await?;
    let wanted = request(&project, openstack::HUGE_FLAVOR).await?;
    project.member().post(Compute, "/servers", wanted).await?;
    let server = only_server(&project, |server| server["status"] != "BUILD").await?;
    assert!(server["fault"]["message"].to_string().contains("No valid host"), "{server}");
    project.clear().await
}
