//! What a drain will not give up unasked, and what it need not ask about.

use serde_json::json;

use crate::support::drain::*;
use crate::support::{Sandbox, wait_until};

#[test]
fn drains_lose_only_what_is_named() {
    Sandbox::up().play(&[
        each_loss_needs_its_own_flag_and_nothing_goes_until_all_are_given,
        a_pools_fields_do_what_the_flags_do,
        a_local_volume_holds_up_a_removal_but_not_a_drain,
        a_host_path_volume_counts_as_local_while_its_pod_is_there,
        daemon_set_and_mirror_pods_stay_and_finished_ones_go,
        an_evicting_taint_is_held_to_the_same_rules,
    ]);
}

/// Gives the pool's one node a harmless pod and one of each loss, and returns the three findings.
fn put_everything_at_stake(sandbox: &Sandbox, pool: &str) -> [String; 3] {
    let [bare, cache, plain] = ["bare", "cache", "plain"].map(|app| format!("{pool}-{app}"));
    create(
        sandbox,
        &[
            bare_pod(template(&bare, pool)),
            deployment(1, with_empty_dir(template(&cache, pool))),
            deployment(1, template(&plain, pool)),
        ],
    );
    bind_volume(sandbox, pool, local_to(&format!("{pool}-01")));
    let [bare, cache, _] =
        [bare, cache, plain].map(|app| await_serving(sandbox, &app, 1).remove(0));
    [
        format!("bare-pod default/{bare}"),
        format!("local-data default/{cache}"),
        format!("pinned-volume default/{pool}"),
    ]
}

fn each_loss_needs_its_own_flag_and_nothing_goes_until_all_are_given(sandbox: &Sandbox) {
    sandbox.ok("pool create flags --size 1 --yes");
    let findings = put_everything_at_stake(sandbox, "flags");
    let pods = pods_on(sandbox, "flags-01");
    let flags = ["--delete-bare-pods", "--delete-emptydir-data", "--delete-local-volumes"];

    decide(sandbox, "flags-01", "Removed");
    let blocked = sandbox.run("pool scale flags 0 --yes -o json --ignore-budgets").exits(3);
    assert_eq!(holdups(&blocked), findings);
    for (missing, finding) in flags.into_iter().zip(findings) {
        let others = flags.join(" ").replace(missing, "");
        let blocked = sandbox.run(&format!("apply --yes -o json {others}")).exits(3);
        assert_eq!(holdups(&blocked.offers(missing)), [finding]);
    }
    assert_eq!(pods_on(sandbox, "flags-01"), pods);
    assert_eq!(sandbox.machines_of("flags"), ["flags-01"]);

    sandbox.ok(&format!("apply --yes {}", flags.join(" ")));
    assert!(sandbox.machines_of("flags").is_empty());
}

fn a_pools_fields_do_what_the_flags_do(sandbox: &Sandbox) {
    sandbox.ok("pool create fields --size 1 --yes");
    put_everything_at_stake(sandbox, "fields");
    create(sandbox, &[budget("fields", "fields-plain", 1)]);
    let pods = pods_on(sandbox, "fields-01");

    decide(sandbox, "fields-01", "Removed");
    let some = "deleteBarePods: true, deleteLocalVolumes: true, ignoreBudgets: true";
    let blocked = apply_pool(sandbox, "fields", &format!("size: 0, drain: {{{some}}}")).exits(3);
    blocked.says("blocker (local-data)").never_says("blocker (bare").never_says("blocker (pinned");
    assert_eq!(pods_on(sandbox, "fields-01"), pods);

    let all = format!("size: 0, drain: {{{some}, deleteEmptyDirData: true}}");
    apply_pool(sandbox, "fields", &all).exits(0);
    assert!(sandbox.machines_of("fields").is_empty());
}

fn a_local_volume_holds_up_a_removal_but_not_a_drain(sandbox: &Sandbox) {
    sandbox.ok("pool create disks --size 2 --yes");
    bind_volume(sandbox, "disks", local_to("disks-02"));

    sandbox.ok("node drain disks-02 --yes");
    let blocked = sandbox.run("node remove disks-02 --yes -o json").exits(3);
    assert_eq!(holdups(&blocked.says("Nothing was changed")), ["pinned-volume default/disks"]);
    decide(sandbox, "disks-02", "Removed");
    let blocked = sandbox.run("pool scale disks 1 --yes -o json").exits(3).says("stays cordoned");
    assert_eq!(holdups(&blocked), ["pinned-volume default/disks"]);

    sandbox.ok("node uncordon disks-02 --yes");
    assert_eq!(sandbox.get("nodepool disks")["spec"]["size"], 2);
    assert!(!is_cordoned(sandbox, "disks-02"));

    sandbox.ok("pool scale disks 1 --yes");
    assert_eq!(sandbox.machines_of("disks"), ["disks-02"]);
}

fn a_host_path_volume_counts_as_local_while_its_pod_is_there(sandbox: &Sandbox) {
    sandbox.ok("pool create wiki --size 1 --yes");
    bind_volume(sandbox, "wiki", json!({"hostPath": {"path": "/srv/wiki"}}));
    let mut wiki = template("wiki", "wiki");
    wiki["spec"]["volumes"] =
        json!([{"name": "pages", "persistentVolumeClaim": {"claimName": "wiki"}}]);
    create(sandbox, &[deployment(1, wiki)]);
    await_serving(sandbox, "wiki", 1);

    decide(sandbox, "wiki-01", "Removed");
    let blocked = sandbox.run("pool scale wiki 0 --yes -o json").exits(3);
    assert_eq!(holdups(&blocked), ["pinned-volume default/wiki"]);
    sandbox.ok("apply --yes --delete-local-volumes");
    assert!(sandbox.machines_of("wiki").is_empty());
}

fn daemon_set_and_mirror_pods_stay_and_finished_ones_go(sandbox: &Sandbox) {
    sandbox.ok("pool create mixed --size 1 --yes");
    let mut mirror = bare_pod(template("mirror", "mixed"));
    mirror["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "hash"});
    mirror["spec"]["nodeName"] = "mixed-01".into();
    let mut once = with_empty_dir(template("once", "mixed"));
    once["spec"]["restartPolicy"] = "Never".into();
    let job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "once"},
        "spec": {"template": once},
    });
    let daemons = controller("DaemonSet", with_empty_dir(template("logs", "mixed")));
    create(sandbox, &[mirror, job, daemons]);
    let staying = ["logs", "mirror"].map(|app| await_serving(sandbox, app, 1).remove(0));
    wait_until("the Job is done", || sandbox.get("job once")["status"]["succeeded"] == 1);
    sandbox.kubectl("delete job once --cascade=orphan");
    assert_eq!(pods_on(sandbox, "mixed-01").len(), 3);

    sandbox.ok("node drain mixed-01 --yes");
    assert_eq!(pods_on(sandbox, "mixed-01"), staying);
    sandbox.ok("node remove mixed-01 --yes");
    assert!(sandbox.machines_of("mixed").is_empty());
}

fn an_evicting_taint_is_held_to_the_same_rules(sandbox: &Sandbox) {
    sandbox.ok("pool create evicts --size 1 --yes");
    let [bare, cache, _] = put_everything_at_stake(sandbox, "evicts");
    create(sandbox, &[budget("evicts", "evicts-plain", 1)]);
    let plain = format!("budget-blocks default/{}", await_serving(sandbox, "evicts-plain", 1)[0]);

    let taint = "pool update evicts --taint a=b:NoExecute --yes --allow-pending-pods";
    let blocked = sandbox.run(&format!("{taint} -o json")).exits(3);
    assert_eq!(holdups(&blocked), [bare, plain, cache]);
    assert!(sandbox.labels_and_taints("evicts-01").1.is_empty());
    sandbox.ok(&format!("{taint} --delete-bare-pods --delete-emptydir-data --ignore-budgets"));
    assert_eq!(sandbox.labels_and_taints("evicts-01").1, ["a=b:NoExecute"]);
}
