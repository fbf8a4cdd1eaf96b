use poolkeeper_lab::vcsim::TEMPLATE;
use poolkeeper_model::{FailureKind, Presence};
use poolkeeper_providers::vsphere::Config;

use super::Site;
use crate::caller::{assert_one, shape};

#[tokio::test]
async fn what_cannot_be_cloned_blocks_the_plan() {
    let site = Site::new();
    let caller = site.caller();
    site.vcenter.add_vm("ubunti", None).unwrap();
    let cases = [
        (shape("small", "ubunto", None), "did you mean \"ubuntu\"?"),
        (shape("small", "ubunti", None), "not powered off"),
        (shape("smal", TEMPLATE, None), "did you mean \"small\"?"),
        (shape("large", TEMPLATE, Some(8)), "ask for 10 or more"),
    ];
    for (shape, words) in cases {
        assert_one(
            &caller.preflight(&[caller.request(&shape)]).await,
            "blocker unknown-shape",
            words,
        );
    }
    let flat = caller.request(&shape("flat", TEMPLATE, None));
    assert_one(&caller.preflight(&[flat]).await, "warning", "the template's 10 GiB");

    site.vcenter.set_free_space(10).unwrap();
    assert_eq!(caller.preflight(&caller.requests(2)).await, [""; 0]);
    assert_one(
        &caller.preflight(&caller.requests(3)).await,
        "blocker quota",
        "with 10 of 4096 left",
    );

    let requests = caller.requests(1);
    site.vcenter.add_vm(&requests[0].name, None).unwrap();
    site.vcenter.set_free_space(100).unwrap();
    assert_one(&caller.preflight(&requests).await, "blocker not-ours", "a folder of its own");
}

#[tokio::test]
async fn settings_that_name_nothing_real_are_found_by_doctor() {
    let site = Site::new();
    assert_eq!(site.caller().preflight(&[]).await, [""; 0]);
    site.write("id", "-----BEGIN OPENSSH PRIVATE KEY-----");
    let check = async |change: fn(&mut Config), words| {
        assert_one(
            &site.caller_with(change).preflight(&[]).await,
            "blocker provider-unready",
            words,
        );
    };
    check(|config| config.datacenter = "DC1".into(), "did you mean \"DC0\"?").await;
    check(|config| config.folder = Some("k9s".into()), "did you mean \"k8s\"?").await;
    check(|config| config.folder = Some("host".into()), "no folder").await;
    check(|config| config.resource_pool = "</a>".into(), "no resource pool").await;
    check(|config| config.datastore = "LocalDS".into(), "did you mean \"LocalDS_0\"?").await;
    check(|config| config.network = Some("VM network".into()), "did you mean \"VM Network\"?")
        .await;
    check(|config| config.image = Some("debian".into()), "no template").await;
    check(|config| config.ssh_key_files = vec!["id".into()], "not a file of public keys").await;

    let elsewhere = site.caller_with(|config| config.datacenter = "DC1".into());
    assert!(matches!(elsewhere.inspect("5000-gone").await, Presence::Unknown(_)));
}

#[tokio::test]
async fn a_wrong_password_is_sent_once_and_never_shown() {
    let site = Site::new();
    site.write("password", "hunter2");
    let caller = site.caller();
    for result in caller.create_all(&caller.requests(5)).await {
        let failure = result.unwrap_err();
        assert_eq!(failure.kind, FailureKind::Refused);
        assert!(failure.message.contains("does not accept the user"), "{failure}");
        assert!(!failure.message.contains("hunter2"), "{failure}");
    }
    assert!(caller.provider.list(&site.context).await.is_err());
    assert_eq!(site.count("Login"), 1);
    site.write("password", poolkeeper_lab::vcsim::PASSWORD);
    assert_eq!(caller.listed().await, [""; 0]);
}

#[tokio::test]
async fn vcenters_certificate_is_checked_unless_that_is_waived() {
    let site = Site::new();
    let list = async |ca_file, insecure| {
        let caller = site.caller_with(|config| {
            config.server = site.vcenter.url().replace("https://", "");
            config.ca_file = ca_file;
            config.insecure = insecure;
        });
        caller.provider.list(&site.context).await
    };
    let failure = list(None, false).await.unwrap_err();
    assert!(failure.message.contains("CA file"), "{failure}");
    list(Some(site.vcenter.ca_file()), false).await.unwrap();
    list(None, true).await.unwrap();
}
