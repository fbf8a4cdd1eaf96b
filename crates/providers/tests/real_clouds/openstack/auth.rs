//! Each way of logging in, and of failing to.

use futures::future::join_all;
use poolkeeper_lab::openstack::Service;
use poolkeeper_lab::proxy::{Fault, Seen};
use poolkeeper_model::{FailureKind, MachineShape, Presence};
use serde_json::{Value, json};

use super::stage::{Stage, id, is_launch, is_login};

const NO_SERVER: &str = "00000000-0000-4000-8000-000000000000";

#[tokio::test]
async fn application_credentials_tokens_and_variables_all_log_in() {
    let stage = Stage::new().await;
    let (project, url) = (&stage.project, stage.auth_url());
    let path = format!("/users/{}/application_credentials", project.user_id);
    let made = stage
        .post(Service::Identity, &path, json!({"application_credential": {"name": "pk"}}))
        .await;
    let made = &made["application_credential"];
    let (id, secret) = (id(made), made["secret"].as_str().unwrap());
    stage.provider_with(json!({})).list().await.unwrap();
    let seen = stage.proxy.seen().pop().unwrap();
    let token = seen.headers["x-auth-token"].to_str().unwrap();

    let application = ("OS_APPLICATION_CREDENTIAL_SECRET", secret);
    let (user, scope) = (("OS_USERNAME", &*project.user), ("OS_PROJECT_ID", &*project.id));
    let ways: [&[(&str, &str)]; 5] = [
        &[user, ("OS_PASSWORD", &project.password), ("OS_TENANT_NAME", &project.name)],
        &[("OS_APPLICATION_CREDENTIAL_ID", &id), application, scope],
        &[("OS_APPLICATION_CREDENTIAL_NAME", "pk"), application, user],
        &[("OS_TOKEN", token)],
        &[("OS_AUTH_TYPE", "v3token"), ("OS_TOKEN", token), scope],
    ];
    for way in ways {
        let variables = [way, &[("OS_AUTH_URL", url.trim_end_matches("/v3"))]].concat();
        assert_eq!(
            stage.provider_in(json!({}), &variables).list().await,
            Ok(Vec::new()),
            "{way:?}"
        );
    }

    let auth = json!({"auth_url": url, "application_credential_id": id});
    let cloud = json!({"auth_type": "v3applicationcredential", "auth": auth});
    stage.write("clouds.yaml", &json!({"clouds": {"app": cloud}}).to_string());
    let secure =
        format!("clouds: {{app: {{auth: {{application_credential_secret: '{secret}'}}}}}}");
    stage.write("secure.yaml", &secure);
    let driver = stage.provider_with(json!({}));
    let made = driver.make(&stage.requests(&MachineShape::default(), 1)).await;
    driver.destroy(&made).await.unwrap();
}

#[tokio::test]
async fn a_wrong_password_is_tried_once_and_a_mended_one_at_once() {
    let stage = Stage::new().await;
    stage.write("clouds.yaml", &stage.clouds_yaml().replace(&stage.project.password, "hunter2"));
    let driver = stage.provider_with(json!({}));
    let refusal = driver.list().await.unwrap_err();
    assert_eq!(refusal.kind, FailureKind::Refused);
    assert!(refusal.message.contains("did not accept the password of the user lab-"), "{refusal}");
    assert!(!refusal.message.contains("hunter2"), "{refusal}");
    for result in driver.create(&stage.requests(&MachineShape::default(), 8)).await {
        assert_eq!(result, Err(refusal.clone()));
    }
    assert_eq!(driver.inspect(NO_SERVER).await, Presence::Unknown(refusal.message));
    assert_eq!(stage.count(is_login), 1);

    stage.write("clouds.yaml", &stage.clouds_yaml());
    driver.list().await.unwrap();
    let elsewhere = stage.provider_with(json!({"region": "RegionOen"})).list().await.unwrap_err();
    assert!(elsewhere.message.contains("did you mean \"RegionOne\"?"), "{elsewhere}");
}

#[tokio::test]
async fn a_token_is_renewed_before_it_expires_and_once_for_all_who_are_turned_down() {
    let stage = Stage::new().await;
    let spent = Fault::rewrite(|body| {
        let mut body: Value = serde_json::from_str(&body).unwrap();
        body["token"]["expires_at"] = body["token"]["issued_at"].clone();
        body.to_string()
    });
    stage.proxy.inject(1, is_login, spent);
    let driver = stage.provider_with(json!({}));
    for logins in [1, 2, 2] {
        driver.list().await.unwrap();
        assert_eq!(stage.count(is_login), logins);
    }

    let token = stage.proxy.seen().pop().unwrap().headers["x-auth-token"].clone();
    let bears_it = move |seen: &Seen| seen.headers.get("x-auth-token") == Some(&token);
    stage.proxy.inject(u32::MAX, bears_it, Fault::status(401));
    assert!(join_all((0..6).map(|_| driver.list())).await.iter().all(Result::is_ok));
    assert_eq!(stage.count(is_login), 3);

    stage.proxy.inject(u32::MAX, |seen| !is_login(seen), Fault::status(401));
    assert_eq!(driver.list().await.unwrap_err().kind, FailureKind::Refused);
    assert_eq!(stage.count(is_login), 4);
}

#[tokio::test]
async fn only_nova_can_say_that_a_server_is_absent() {
    let stage = Stage::new().await;
    let driver = stage.provider_with(json!({}));
    assert_eq!(driver.inspect(NO_SERVER).await, Presence::Absent);
    stage.proxy.inject(1, |_| true, Fault::status(404));
    for id in [NO_SERVER, "detail", "../flavors", ""] {
        assert!(matches!(driver.inspect(id).await, Presence::Unknown(_)), "{id}");
    }
    let glance = stage.proxy.through(&stage.cloud.origin(Service::Image));
    stage.write(
        "clouds.yaml",
        &format!("{}    compute_endpoint_override: {glance}/v2\n", stage.clouds_yaml()),
    );
    let misled = stage.provider_with(json!({})).inspect(NO_SERVER).await;
    assert!(matches!(misled, Presence::Unknown(_)), "{misled:?}");
}

#[tokio::test]
async fn a_cloud_too_old_for_tags_is_refused_before_anything_is_made() {
    let stage = Stage::new().await;
    let legacy =
        Fault::Answer { status: 200, headers: Vec::new(), body: r#"{"flavors": []}"#.into() };
    for fault in [Fault::status(406), legacy] {
        stage.proxy.inject(1, |seen| seen.path.contains("/flavors"), fault);
        let requests = stage.requests(&MachineShape::default(), 1);
        let refusal = stage.provider_with(json!({})).create(&requests).await.remove(0).unwrap_err();
        assert!(refusal.message.contains("microversion 2.52"), "{refusal}");
    }
    assert_eq!(stage.count(is_launch), 0);
}
