use std::time::Duration;

use poolkeeper_lab::digitalocean::{
    GPU_SIZE, IMAGE, KEY, KEY_FINGERPRINT, KEY_ID, SIZE, SNAPSHOT, SNAPSHOT_ID, VPC, VPC_ID,
};
use poolkeeper_lab::proxy::Fault;
use poolkeeper_model::{CreateRequest, FailureKind, Mark, Presence, Silent};
use poolkeeper_providers::digitalocean::AddressKind;

use super::Team;
use crate::caller::{interrupt, shape, until};

fn tags(mark: &Mark) -> [String; 2] {
    [format!("poolkeeper:cluster:{}", mark.cluster), format!("poolkeeper:machine:{}", mark.machine)]
}

#[tokio::test]
async fn a_droplet_is_made_as_the_settings_say() {
    let team = Team::new();
    let caller = team.caller_with(|config| {
        config.vpc = Some(VPC.into());
        config.tags = vec!["k8s-nodes".into()];
        config.ssh_keys = vec![KEY.into(), "backup".into(), KEY_FINGERPRINT.into()];
    });
    let user_data = Some("#cloud-config\n".into());
    let request =
        CreateRequest { user_data, ..caller.request(&shape("s-4vcpu-8gb", SNAPSHOT, None)) };
    let made = caller.create(&request).await.unwrap();

    let droplet = team.cloud.droplets().remove(0);
    assert_eq!((&*droplet.size, &*droplet.vpc), ("s-4vcpu-8gb", VPC_ID));
    assert_eq!(droplet.image, SNAPSHOT_ID.to_string());
    assert_eq!(droplet.ssh_keys, [KEY_ID, KEY_ID + 1]);
    assert_eq!(droplet.tags, [&tags(&request.mark)[..], &["k8s-nodes".into()]].concat());
    assert_eq!(droplet.user_data.as_deref(), Some("#cloud-config\n"));
    assert_eq!(team.count("GET /v2/account/keys?"), 1);
    assert_eq!(caller.recorder.last_id(), Some(made.id.clone()));
    assert_eq!(made.node_provider_id, Some(format!("digitalocean://{}", droplet.id)));
    let host = made.host.unwrap();
    assert_eq!(host.address, droplet.public_address());
    assert_eq!(host.node_address, Some(droplet.private_address()));

    let inside = team.caller_with(|config| config.ssh_address = Some(AddressKind::Private));
    let Presence::Present(seen) = inside.inspect(&made.id).await else { panic!("it is there") };
    assert_eq!(seen.host.unwrap().address, droplet.private_address());
}

#[tokio::test]
async fn a_batch_shares_its_look_ups_and_its_polls() {
    let team = Team::new();
    let caller = team.caller_with(|config| config.ssh_keys = vec![KEY_ID.to_string()]);
    let made = caller.create_all(&caller.requests(40)).await;
    assert!(made.iter().all(Result::is_ok), "{made:?}");
    assert_eq!((team.count("POST /v2/droplets"), team.count("GET /v2/images")), (40, 1));
    assert_eq!(team.count("GET /v2/account/keys?"), 0);
    // One poll for each would take two listings.
    assert!(team.count("GET /v2/droplets") < 80, "{:#?}", team.cloud.requests());
}

#[tokio::test]
async fn gpu_droplets_are_listed_and_a_strangers_is_not() {
    let team = Team::new();
    team.cloud.add_droplet("training", GPU_SIZE, &[]);
    let caller = team.caller();
    let request = caller.request(&shape(GPU_SIZE, IMAGE, None));
    let made = caller.create(&request).await.unwrap();
    assert_eq!(caller.listed().await, [made.id.as_str()]);
    caller.destroy(&made.id, &request.mark).await.unwrap();
    assert_eq!(team.cloud.droplets().len(), 1);
}

#[tokio::test]
async fn a_droplet_that_fails_to_start_is_deleted_and_made_again() {
    let team = Team::new();
    team.cloud.set(|cloud| cloud.failing_boots = 1);
    let caller = team.caller();
    let request = caller.requests(1).remove(0);
    assert_eq!(caller.create(&request).await.unwrap_err().kind, FailureKind::TryLater);
    assert!(team.cloud.droplets().is_empty());
    let resume = caller.recorder.last_id();
    let made = caller.create(&CreateRequest { resume: resume.clone(), ..request }).await.unwrap();
    assert_ne!(Some(made.id), resume);
}

#[tokio::test]
async fn a_droplet_that_is_still_being_made_is_deleted_once_it_can_be() {
    let team = Team::new();
    team.cloud.set(|cloud| cloud.boot_time = Duration::MAX);
    let caller = team.caller();
    let request = caller.requests(1).remove(0);
    interrupt(caller.create(&request), "its ID", || caller.recorder.last_id().is_some()).await;

    let (id, restarted) = (caller.recorder.last_id().unwrap(), team.caller());
    let boot = async {
        until("a refused delete", || team.count("DELETE /v2/droplets") > 0).await;
        team.cloud.set(|cloud| cloud.boot_time = Duration::ZERO);
    };
    tokio::join!(restarted.destroy(&id, &request.mark), boot).0.unwrap();
    assert!(team.cloud.droplets().is_empty());
}

#[tokio::test]
async fn destroying_a_duplicate_leaves_the_mark_on_the_real_machine() {
    let team = Team::new();
    let caller = team.caller();
    let mark = caller.requests(1).remove(0).mark;
    let [cluster, machine] = tags(&mark);
    let add = || team.cloud.add_droplet("web-01", SIZE, &[&cluster, &machine]).id;
    let (real, duplicate) = (add(), add());
    team.cloud.set(|cloud| cloud.listing_lag = Duration::MAX);
    caller.destroy(&duplicate.to_string(), &mark).await.unwrap();
    assert_eq!(team.cloud.droplets()[0].tags, tags(&mark));

    team.cloud.remove_droplet(real);
    caller.destroy(&real.to_string(), &mark).await.unwrap();
    assert_eq!(team.cloud.tags(), [cluster]);
}

#[tokio::test]
async fn only_the_right_teams_api_can_say_that_a_droplet_is_gone() {
    let team = Team::new();
    let caller = team.caller();
    let request = caller.requests(1).remove(0);
    let id = caller.create(&request).await.unwrap().id;
    let is_unknown = |presence| matches!(presence, Presence::Unknown(_));

    team.proxy.inject(2, |_| true, Fault::status(404));
    assert!(is_unknown(caller.inspect(&id).await));
    assert!(caller.destroy(&id, &request.mark).await.is_err());
    let astray = team.caller_with(|config| config.endpoint.as_mut().unwrap().push_str("/v1"));
    assert!(is_unknown(astray.inspect(&id).await));
    assert!(is_unknown(caller.inspect("../account").await));
    assert_eq!(team.cloud.droplets().len(), 1);

    let context = team.context.clone();
    drop(team);
    let other = Team { context, ..Team::new() };
    let failure = other.caller().destroy(&id, &request.mark).await.unwrap_err();
    assert!(failure.message.contains("another team's"), "{failure}");
}

#[tokio::test]
async fn a_wrong_token_is_sent_once_and_never_shown() {
    let team = Team::new();
    team.write_token("dop_v1_revoked");
    let caller = team.caller();
    for result in caller.create_all(&caller.requests(5)).await {
        let failure = result.unwrap_err();
        assert_eq!(failure.kind, FailureKind::Refused);
        assert!(failure.message.contains("does not accept the token in /"), "{failure}");
        assert!(!failure.message.contains("dop_v1"), "{failure}");
    }
    assert_eq!(team.cloud.requests().len(), 1);
}

#[tokio::test]
async fn a_used_up_hourly_limit_is_not_waited_out() {
    let team = Team::new();
    team.cloud.set(|cloud| cloud.requests_per_hour = 1);
    let failure = team.caller().provider.list(&team.context).await.unwrap_err();
    assert_eq!((failure.kind, team.cloud.requests().len()), (FailureKind::Blocked, 2));
}

#[tokio::test]
async fn an_imported_droplet_is_adopted_and_can_then_be_destroyed() {
    let team = Team::new();
    let caller = team.caller();
    team.cloud.add_droplet("old-1", SIZE, &[]);
    let old = team.cloud.add_droplet("old-1", GPU_SIZE, &["prod", "poolkeeper:machine:earlier"]);
    team.cloud.change_droplet(old.id, |droplet| droplet.volume_ids = vec![VPC_ID.into()]);
    let request = caller.adoption("old-1", &old.private_address());

    let found = caller.provider.locate(&team.context, &request).await.unwrap();
    assert_eq!(
        (found.instance.id, found.shape),
        (old.id.to_string(), shape(GPU_SIZE, IMAGE, None))
    );
    assert!(found.changes.concat().contains("1 volume will be detached and kept"));
    assert_eq!(team.count("GET"), team.cloud.requests().len());

    for _ in 0..2 {
        let adopted = caller.provider.adopt(&team.context, &request, &Silent).await.unwrap();
        assert_eq!(adopted.mark.as_ref(), Some(&request.mark));
    }
    assert_eq!(team.cloud.droplets()[1].tags.len(), 3);
    caller.destroy(&old.id.to_string(), &request.mark).await.unwrap();

    for (tag, words) in
        [("poolkeeper:cluster:other", "another cluster"), ("k8s:worker", "manages it")]
    {
        let theirs = team.cloud.add_droplet("old-2", SIZE, &[tag]);
        let request = caller.adoption("old-2", &theirs.private_address());
        let failure = caller.provider.adopt(&team.context, &request, &Silent).await.unwrap_err();
        assert!(failure.message.contains(words), "{failure}");
    }
}
