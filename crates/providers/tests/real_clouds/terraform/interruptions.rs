//! Locks, and applies that do not reach their end.

use std::process::Stdio;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use poolkeeper_lab::tofu::Tool;
use poolkeeper_model::FailureKind::{Blocked, OutcomeUnknown};
use poolkeeper_model::{CreateRequest, Provider};

use super::{Site, assert_fails};

#[tokio::test]
async fn a_held_lock_is_named_and_never_broken() {
    let mut site = Site::plain(Tool::Tofu);
    site.settings["lockTimeout"] = "1s".into();
    // At its prompt, an apply holds the lock.
    site.write("own.tf", "output \"own\" { value = 1 }");
    let mut apply = site.command("apply");
    let mut colleague =
        apply.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let lock = site.await_signal("root/.terraform.tfstate.lock.info").await;
    let lock: serde_json::Value = serde_json::from_str(&lock).unwrap();

    let command = format!("force-unlock {}", lock["ID"].as_str().unwrap());
    let message = assert_fails(&site.create(&["web-01"]).await[0], Blocked, &command);
    assert!(message.contains(lock["Who"].as_str().unwrap()), "{message}");
    assert!(
        colleague.try_wait().unwrap().is_none() && !site.dir().join(super::MACHINES_FILE).exists()
    );
    colleague.wait().unwrap();
    site.make(&["web-01"]).await;
}

#[tokio::test]
async fn a_dropped_apply_writes_its_state_and_is_finished_by_the_next() {
    let site = Site::plain(Tool::Tofu);
    site.signal("hold", "");
    tokio::select! {
        results = site.create(&["web-01"]) => panic!("it was not held: {results:?}"),
        _ = site.await_signal("began-web-01") => {}
    }
    let listed = site.provider().list(&site.context).await.unwrap().instances;
    assert!(
        matches!(&listed[..], [instance] if instance.host.is_none()),
        "it is half made: {listed:?}"
    );

    site.unsignal("hold");
    let resume = CreateRequest { resume: Some(listed[0].id.clone()), ..site.request("web-01") };
    let made = site.submit(vec![resume]).await.remove(0).unwrap();
    assert_eq!(site.ids()[r#"terraform_data.machine["web-01"]"#], made.id);
    assert_eq!(site.ids().len(), 3);
    site.assert_clean();
}

#[tokio::test]
async fn a_dropped_destroy_is_finished_by_the_next() {
    let site = Site::plain(Tool::Tofu);
    let slow = "  provisioner \"local-exec\" {\n when = destroy\n command = \"echo >../going; while [ -e ../hold ]; do sleep 0.1; done\"\n }\n  lifecycle {";
    site.replace("pool.tf", "  lifecycle {", slow);
    let made = site.make(&["web-01"]).await;
    site.signal("hold", "");
    tokio::select! {
        results = site.destroy(&made) => panic!("it was not held: {results:?}"),
        _ = site.await_signal("going") => {}
    }
    assert_eq!(site.provider().list(&site.context).await.unwrap().instances.len(), 1);
    site.unsignal("hold");
    assert_eq!(site.destroy(&made).await, [Ok(())]);
    assert!(site.ids().is_empty() && site.entries().is_empty());
}

#[tokio::test]
async fn what_a_killed_program_may_have_made_is_named_and_not_made_again() {
    let site = Site::plain(Tool::Tofu);
    site.signal("hold", "");
    let kill = async {
        // The apply that this test started, with its provisioner.
        let apply = site.await_signal("began-web-01").await.parse().unwrap();
        killpg(Pid::from_raw(apply), Signal::SIGKILL).unwrap();
    };
    let (results, ()) = tokio::join!(site.create(&["web-01"]), kill);
    let doubtful = r#"terraform_data.machine["web-01"] (marked uid-of-web-01)"#;
    assert_fails(&results[0], OutcomeUnknown, doubtful);
    site.unsignal("hold");
    assert_fails(&site.create(&["web-01"]).await[0], Blocked, doubtful);
    let findings = site.preflight(Vec::new()).await;
    assert!(
        findings.iter().any(|finding| finding.is_blocker() && finding.message.contains(doubtful))
    );

    std::fs::remove_dir_all(site.dir().join(".poolkeeper-apply")).unwrap();
    site.write("errored.tfstate", "{}");
    assert_fails(&site.create(&["web-01"]).await[0], Blocked, "state push errored.tfstate");
    std::fs::remove_file(site.dir().join("errored.tfstate")).unwrap();
    site.make(&["web-01"]).await;
}
