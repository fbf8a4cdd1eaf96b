//! A clone goes on after the process that asked for it has died.

use poolkeeper_lab::proxy::Fault;
use poolkeeper_model::{CreateRequest, Presence};

use super::vms::guestinfo;
use super::{Site, calls};
use crate::caller::{Caller, interrupt, until};

/// Dies before vCenter has named the clone's task. Returns the request as the next run has it.
async fn die_while_cloning(site: &Site) -> CreateRequest {
    site.vcenter.hold_clones(true).unwrap();
    site.proxy.inject(1, calls("CloneVM_Task"), Fault::Hang);
    let caller = site.caller();
    let request = CreateRequest { user_data: Some("stale".into()), ..caller.requests(1).remove(0) };
    interrupt(caller.create(&request), "the clone", || site.vcenter.held_clones().unwrap() == 1)
        .await;
    CreateRequest { resume: caller.recorder.last_id(), user_data: Some("fresh".into()), ..request }
}

async fn end_the_clone_once_awaited(site: &Site, caller: &Caller) {
    until("the wait", || caller.recorder.has_said("a clone that may be")).await;
    site.vcenter.hold_clones(false).unwrap();
}

#[tokio::test]
async fn a_running_clone_is_finished_and_not_repeated() {
    let site = Site::new();
    let request = die_while_cloning(&site).await;
    let caller = site.caller();
    let made = tokio::join!(caller.create(&request), end_the_clone_once_awaited(&site, &caller)).0;
    assert_eq!((Some(made.unwrap().id), site.count("CloneVM_Task")), (request.resume, 1));
    assert_eq!(guestinfo(&site.vcenter.vm(&request.name).unwrap(), "userdata"), "fresh");
}

#[tokio::test]
async fn a_running_clone_is_not_absent_and_is_destroyed_when_it_ends() {
    let site = Site::new();
    let request = die_while_cloning(&site).await;
    let caller = site.caller();
    let id = request.resume.unwrap();
    assert!(matches!(caller.inspect(&id).await, Presence::Unknown(why) if why.contains("cloning")));
    let destroy = caller.destroy(&id, &request.mark);
    tokio::join!(destroy, end_the_clone_once_awaited(&site, &caller)).0.unwrap();
    assert_eq!((site.names(), site.count("Destroy_Task")), (Vec::new(), 1));
}

#[tokio::test]
async fn dying_at_any_request_that_changes_something_leaves_one_vm_and_then_none() {
    let site = Site::new();
    let mut request = site.caller().requests(1).remove(0);
    for (before, method) in (0..).zip(["CloneVM_Task", "ReconfigVM_Task", "PowerOnVM_Task"]) {
        site.proxy.inject(1, calls(method), Fault::Hang);
        let caller = site.caller();
        interrupt(caller.create(&request), method, || site.proxy.struck() > before).await;
        request.resume = caller.recorder.last_id();
    }
    let id = site.caller().create(&request).await.unwrap().id;
    assert_eq!((site.names().len(), site.count("CloneVM_Task")), (1, 1));

    for method in ["PowerOffVM_Task", "Destroy_Task"] {
        site.proxy.inject(1, calls(method), Fault::LoseReply);
    }
    site.caller().destroy(&id, &request.mark).await.unwrap();
    assert_eq!((site.names(), site.proxy.struck()), (Vec::new(), 5));
}
