//! A change touches the machines that were asked for, and nothing else.

use poolkeeper_lab::tofu::Tool;
use poolkeeper_model::FailureKind::{Blocked, OutOfQuota, Refused};
use poolkeeper_model::{CreateRequest, FindingKind, Presence, Provider};

use super::{MACHINES_FILE, Site, assert_fails};

/// A machine is a file, which can vanish, and a volume, which stays.
const FILES_POOL: &str = r#"
variable "poolkeeper_machines" { default = {} }
resource "terraform_data" "volume" { for_each = var.poolkeeper_machines }
resource "local_file" "machine" {
  for_each = var.poolkeeper_machines
  filename = "../${each.key}"
  content  = "${each.value.cluster} ${each.value.machine} ${terraform_data.volume[each.key].id}"
}
resource "terraform_data" "record" {
  for_each = var.poolkeeper_machines
  input    = local_file.machine[each.key].id
}
output "poolkeeper_machines" {
  value = { for name, record in terraform_data.record : name => {
    id      = local_file.machine[name].id
    address = "192.0.2.1"
    cluster = split(" ", local_file.machine[name].content)[0]
    machine = split(" ", local_file.machine[name].content)[1]
  } }
}
"#;

async fn only_the_chosen_middle_machine_goes(tool: Tool) {
    let site = Site::plain(tool);
    let token = "abcdef.0123456789abcdef";
    let with_token = |name| CreateRequest { user_data: Some(token.into()), ..site.request(name) };
    let made = site.submit(["web-01", "web-02", "web-03"].map(with_token).into()).await;
    let made: Vec<_> = made.into_iter().map(Result::unwrap).collect();
    assert_eq!(made[1].host.as_ref().unwrap().address, "192.0.2.2");
    assert_eq!(made[1].node_provider_id, Some(format!("plain://{}", made[1].id)));
    assert!(site.files().values().all(|text| !text.contains(token)));

    let mut rest = site.ids();
    rest.retain(|address, _| !address.contains("web-02"));
    assert_eq!(site.destroy(&made[1..2]).await, [Ok(())]);
    assert_eq!((rest.len(), site.ids()), (6, rest));
    assert_eq!(site.entries(), ["web-01", "web-03"]);
    site.assert_clean();
}

#[tokio::test]
async fn removing_a_middle_machine_deletes_only_that_one() {
    only_the_chosen_middle_machine_goes(Tool::Tofu).await;
}

#[tokio::test]
async fn terraform_does_as_tofu_does() {
    only_the_chosen_middle_machine_goes(Tool::Terraform).await;
}

#[tokio::test]
async fn unrelated_drift_stops_the_apply_and_changes_nothing() {
    let site = Site::plain(Tool::Tofu);
    // The operator's own, under the keys of machines.
    site.write("dns.tf", r#"resource "terraform_data" "dns" { for_each = toset(["web-01"]) }"#);
    site.run("apply -auto-approve");
    let made = site.make(&["web-01"]).await;
    site.replace("dns.tf", "web-01", "web-02");
    site.write("db.tf", r#"resource "terraform_data" "db" { input = "a-private-value" }"#);
    let before = site.files();

    let created =
        assert_fails(&site.create(&["web-02"]).await[0], Blocked, "create terraform_data.db");
    assert!(created.contains(r#"create terraform_data.dns["web-02"]"#), "{created}");
    assert!(!created.contains("a-private-value") && !created.contains(".machine["), "{created}");
    assert_fails(&site.destroy(&made).await[0], Blocked, r#"delete terraform_data.dns["web-01"]"#);
    let findings = site.preflight(vec![site.request("web-02")]).await;
    assert!(
        matches!(&findings[..], [finding] if finding.kind == FindingKind::Drift && finding.is_blocker())
    );
    assert_eq!(site.files(), before);
}

#[tokio::test]
async fn a_stale_or_damaged_file_or_another_state_destroys_nothing() {
    let site = Site::plain(Tool::Tofu);
    let made = site.make(&["web-01"]).await;
    let (ids, text) = ([made[0].id.clone()], site.read(MACHINES_FILE));

    std::fs::remove_file(site.dir().join(MACHINES_FILE)).unwrap();
    let before = site.files();
    assert_fails(&site.create(&["web-02"]).await[0], Blocked, "fetch the newest file");
    let seen = site.provider().inspect(&site.context, &ids).await;
    assert!(matches!(seen[0], Presence::Present(_)), "{seen:?}");
    assert_eq!(site.files(), before);

    site.write(MACHINES_FILE, &format!("<<<<<<< HEAD\n{text}"));
    let before = site.files();
    assert_fails(&site.destroy(&made).await[0], Refused, "is damaged");
    assert_eq!(site.files(), before);

    site.write(MACHINES_FILE, &text);
    std::fs::remove_file(site.dir().join("terraform.tfstate")).unwrap();
    let seen = site.provider().inspect(&site.context, &ids).await;
    assert!(matches!(&seen[0], Presence::Unknown(why) if why.contains("knows none")), "{seen:?}");
}

#[tokio::test]
async fn one_failure_in_a_batch_leaves_nothing_and_stops_no_other() {
    let site = Site::plain(Tool::Tofu);
    site.signal("fail-web-02", "Quota exceeded for cores");
    let results = site.create(&["web-01", "web-02"]).await;
    assert_fails(&results[1], OutOfQuota, "Quota exceeded for cores");
    let ids = site.ids();
    assert_eq!(ids[r#"terraform_data.machine["web-01"]"#], results[0].as_ref().unwrap().id);
    assert!(ids.len() == 3 && ids.keys().all(|address| address.contains("web-01")), "{ids:?}");
    assert_eq!(site.entries(), ["web-01"]);
}

#[tokio::test]
async fn vanished_machines_are_not_made_anew_and_can_be_removed() {
    let site = Site::empty(Tool::Tofu);
    site.write("pool.tf", FILES_POOL);
    site.run("init");
    let made = site.make(&["web-01", "web-02", "web-03"]).await;
    let names = ["web-01", "web-02", "web-03"];
    names.iter().for_each(|name| site.unsignal(name));

    let findings = site.preflight(Vec::new()).await;
    let gone = findings.iter().filter(|finding| finding.kind == FindingKind::MachineGone);
    assert_eq!(gone.map(|finding| &*finding.object).collect::<Vec<_>>(), names, "{findings:?}");
    assert!(findings.iter().all(|finding| !finding.is_blocker()), "{findings:?}");

    site.make(&["web-04"]).await;
    assert_eq!(
        site.provider().inspect(&site.context, &[made[0].id.clone()]).await,
        [Presence::Absent]
    );
    assert_eq!(site.destroy(&made[..2]).await, [Ok(()), Ok(())]);
    assert_eq!(site.entries(), ["web-03", "web-04"]);
    let volumes = site.ids().into_keys().filter(|address| address.contains("volume")).count();
    assert_eq!(volumes, 2, "a volume goes only when its machine is asked to");
    assert!(names.iter().all(|name| !site.beside(name).exists()));
}

#[tokio::test]
async fn var_files_reach_every_command_that_needs_them() {
    const ENCRYPTED: &str = r#"
variable "passphrase" { sensitive = true }
variable "region" {}
resource "terraform_data" "region" { input = var.region }
terraform {
  encryption {
    key_provider "pbkdf2" "own" {
      passphrase = var.passphrase
      iterations = 200000
    }
    method "aes_gcm" "own" { keys = key_provider.pbkdf2.own }
    state { method = method.aes_gcm.own }
    plan { method = method.aes_gcm.own }
  }
}
"#;
    let mut site = Site::plain(Tool::Tofu);
    site.write("encrypted.tf", ENCRYPTED);
    site.write("terraform.tfvars", r#"region = "test""#);
    site.write("prod.tfvars", "region = \"prod\"\npassphrase = \"a long enough passphrase\"");
    site.run("apply -auto-approve -var-file prod.tfvars");
    site.settings["varFiles"] = serde_json::json!([site.dir().join("prod.tfvars")]);
    site.settings["workspace"] = "default".into();

    let made = site.make(&["web-01"]).await;
    assert_eq!(site.destroy(&made).await, [Ok(())]);
}

#[tokio::test]
async fn the_remote_backend_is_refused_by_name() {
    let site = Site::plain(Tool::Tofu);
    site.write(".terraform/terraform.tfstate", r#"{"version": 3, "backend": {"type": "remote"}}"#);
    assert_fails(&site.create(&["web-01"]).await[0], Refused, "the `remote` backend");
}
