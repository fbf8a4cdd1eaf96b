use poolkeeper_lab::digitalocean::{GPU_SIZE, IMAGE, SIZE, SNAPSHOT, SNAPSHOT_ID};
use poolkeeper_providers::digitalocean::Config;

use super::Team;
use crate::caller::{assert_one, shape};

#[tokio::test]
async fn the_catalog_has_resources_and_prices() {
    let team = Team::new();
    let flavors = team.caller().provider.catalog(&team.context).await.unwrap().flavors.unwrap();
    let (plain, gpu) = (flavors[SIZE], flavors[GPU_SIZE]);
    assert_eq!((plain.monthly_price, gpu.monthly_price), (Some(2400), Some(252_216)));
    assert_eq!((plain.resources.cpu_millis, plain.resources.memory_bytes), (2000, 4 << 30));
    assert_eq!((plain.resources.gpus, gpu.resources.gpus), (0, 1));
}

#[tokio::test]
async fn a_shape_that_cannot_be_had_blocks_the_plan() {
    let team = Team::new();
    let caller = team.caller();
    let cases = [
        (shape(SIZE, "ubuntu-24.04", None), "did you mean \"ubuntu-24-04-x64\"?"),
        (shape(SIZE, "../account", None), "has no image"),
        (shape(SIZE, "twin", None), "170000003, 170000004"),
        (shape(SIZE, "elsewhere", None), "is not in ams3"),
        (shape("c-8", IMAGE, None), "only in nyc3"),
        (shape("s-1vcpu-2gb", SNAPSHOT, None), "needs a disk of 80 GiB"),
        (shape(SIZE, IMAGE, Some(200)), "comes with its size"),
    ];
    for (shape, words) in cases {
        assert_one(
            &caller.preflight(&[caller.request(&shape)]).await,
            "blocker unknown-shape",
            words,
        );
    }
    let small = caller.request(&shape(SIZE, &SNAPSHOT_ID.to_string(), Some(40)));
    assert_one(&caller.preflight(&[small]).await, "warning", "has no effect");
    let bare = team.caller_with(|config| config.image = None);
    assert_one(&bare.preflight(&bare.requests(2)).await, "blocker unknown-shape", "names no image");
    assert_eq!(team.count("GET"), team.cloud.requests().len());
}

#[tokio::test]
async fn settings_that_name_nothing_real_are_found_by_doctor() {
    let team = Team::new();
    assert_eq!(team.caller().preflight(&[]).await, [""; 0]);
    let check = async |change: fn(&mut Config), words| {
        assert_one(
            &team.caller_with(change).preflight(&[]).await,
            "blocker provider-unready",
            words,
        );
    };
    check(|config| config.region = "ams4".into(), "did you mean \"ams3\"?").await;
    check(|config| config.vpc = Some("k8".into()), "did you mean \"k8s\"?").await;
    check(|config| config.vpc = Some("default-nyc3".into()), "is in nyc3").await;
    check(|config| config.ssh_keys = vec!["opz".into()], "did you mean \"ops\"?").await;
    check(|config| config.ssh_keys = vec!["7".into()], "no SSH key").await;
    check(|config| config.flavor = Some("s-2vcpu-4g".into()), SIZE).await;
    let keyless = team.caller_with(|config| config.ssh_keys.clear());
    assert_one(&keyless.preflight(&[]).await, "warning", "root password");
}

#[tokio::test]
async fn the_droplet_limit_counts_everybodys_droplets() {
    let team = Team::new();
    team.cloud.set(|cloud| cloud.droplet_limit = 4);
    team.cloud.add_droplet("db", SIZE, &[]);
    team.cloud.add_droplet("training", GPU_SIZE, &[]);
    let caller = team.caller();
    assert_eq!(caller.preflight(&caller.requests(2)).await, [""; 0]);
    let three = caller.requests(3);
    assert_one(&caller.preflight(&three).await, "blocker quota", "3 droplets, with 2 of 4 left");

    team.cloud.set(|cloud| cloud.forbidden = vec!["GET /v2/account".into()]);
    assert_one(&caller.preflight(&three).await, "warning quota", "account:read");
}
