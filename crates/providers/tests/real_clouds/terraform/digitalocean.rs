//! The shipped DigitalOcean module and the real Terraform provider, against the stand-in.

use poolkeeper_lab::digitalocean::{self as ocean, DigitalOcean};
use poolkeeper_model::FailureKind::{OutOfQuota, Refused};
use poolkeeper_model::{CreateRequest, FindingKind};
use poolkeeper_providers::terraform::scaffold::{CALL_FILE, DIGITALOCEAN};

use super::{Site, assert_fails};

#[tokio::test]
async fn droplets_are_made_marked_and_destroyed() {
    let cloud = DigitalOcean::start().unwrap();
    let provider = format!(
        r#"terraform {{
             required_providers {{ digitalocean = {{ source = "digitalocean/digitalocean" }} }}
           }}
           provider "digitalocean" {{
             api_endpoint = "{}"
             token        = "{}"
           }}"#,
        cloud.url(),
        ocean::TOKEN
    );
    let shape = (ocean::SIZE, ocean::IMAGE);
    let site = Site::scaffolded(&DIGITALOCEAN, &provider, shape);
    site.replace(CALL_FILE, "[]", &format!("[\"{}\"]", ocean::KEY_ID));
    let mut typo = CreateRequest { pool: "typo".into(), ..site.request("typo-01") };
    typo.shape.flavor = Some("s-2vcpu-5gb".into());
    let findings = site.preflight(vec![site.request("web-01"), typo]).await;
    let is_typo = |finding: &poolkeeper_model::Finding| {
        (finding.kind, &*finding.object) == (FindingKind::UnknownShape, "typo")
    };
    assert!(matches!(&findings[..], [finding] if is_typo(finding)), "{findings:?}");

    let request =
        CreateRequest { user_data: Some("#cloud-config\n".into()), ..site.request("web-01") };
    let made = site.submit(vec![request]).await.remove(0).unwrap();
    let droplet = cloud.droplets().remove(0);
    assert_eq!(made.node_provider_id, Some(format!("digitalocean://{}", droplet.id)));
    assert_eq!(made.host.as_ref().unwrap().address, droplet.public_address().to_string());
    assert!(droplet.tags.contains(&"poolkeeper:machine:uid-of-web-01".into()), "{droplet:?}");
    assert!(format!("{:?}", droplet.user_data).contains("#cloud-config"));
    site.assert_clean();

    cloud.set(|settings| settings.droplet_limit = 1);
    assert_fails(&site.create(&["web-02"]).await[0], OutOfQuota, "droplet limit");
    let made = [made];
    site.replace("provider.tf", ocean::TOKEN, "a-wrong-token");
    let message = assert_fails(&site.destroy(&made).await[0], Refused, "credentials");
    assert!(!message.contains("a-wrong-token"), "{message}");
    site.replace("provider.tf", "a-wrong-token", ocean::TOKEN);

    cloud.change_droplet(droplet.id, |stored| stored.tags.clear());
    assert_fails(&site.destroy(&made).await[0], Refused, "does not bear this machine's mark");
    cloud.change_droplet(droplet.id, |stored| stored.tags.clone_from(&droplet.tags));
    assert_eq!(site.destroy(&made).await, [Ok(())]);
    assert!(cloud.droplets().is_empty());
}
