//! A job that begins in the dashboard can be finished there.

use serde_json::{Value, json};

use super::browser::{Browser, ENTER};
use crate::support::drain::{
    await_healthy, await_serving, budget, create, deployment, is_cordoned, template,
};
use crate::support::server::{Server, account};
use crate::support::{Sandbox, wait_until};

#[test]
fn every_job_is_finished_in_the_dashboard() {
    let browser = Browser::start();
    let sandbox = Sandbox::up_with("--node-grace 15s");
    sandbox.ok("pool create web --size 2 --label old=1 --yes");
    let server = Server::start(&sandbox);
    browser.visit(&server);
    browser.click("web");

    for scenario in [
        a_pool_is_edited,
        the_node_table_keeps_its_rows_and_search_is_trimmed,
        a_node_is_drained_uncordoned_and_verified,
        doctor_leads_to_a_node_and_nodes_are_removed_and_rejoined,
        a_replacement_is_taken_back,
        one_node_is_replaced_while_a_roll_awaits_approval,
        a_roll_after_a_rollback_leaves_what_was_rejected,
        a_deletion_is_named_and_taken_back,
        a_namesake_has_no_runs_of_the_old_pool,
        a_pool_is_made_to_differ_and_a_node_moves_into_it,
        a_long_log_follows_its_end_on_a_phone,
        callers_with_few_rights_are_told_and_can_leave,
    ] {
        scenario(&browser, &sandbox, &server);
    }
    assert_eq!(browser.errors(), [""; 0]);
}

fn patch_pool(sandbox: &Sandbox, spec: Value) {
    sandbox.kubectl(&format!("patch nodepool web --type merge -p {}", json!({"spec": spec})));
}

fn a_pool_is_edited(browser: &Browser, sandbox: &Sandbox, server: &Server) {
    browser.click("Edit");
    sandbox.ok("pool update web --label theirs=1 --yes");
    browser.await_text("theirs=1");
    browser.fill("labels", "tier=web");
    browser.fill("taints", "web=true:Never");
    browser.click("Show plan");
    browser.await_text("NoSchedule");
    assert!(!browser.text().contains("column"));
    for (name, text) in [
        ("taints", "web=true:PreferNoSchedule"),
        ("minSize", "2"),
        ("maxSize", "5"),
        ("scaleDownAfter", "1h"),
    ] {
        browser.fill(name, text);
    }
    browser.tick("autoscale");
    browser.click("Surge");
    browser.fill("maxSurge", "2");
    browser.fill("maxUnavailable", "25%");
    browser.photograph("edit");
    browser.confirm("Save pool");
    server.await_size("web", 2);
    let spec = &sandbox.get("nodepool web")["spec"];
    assert_eq!(spec["labels"], json!({"theirs": "1", "tier": "web"}));
    assert_eq!(
        spec["rollout"],
        json!({"strategy": "Surge", "maxSurge": 2, "maxUnavailable": "25%"})
    );
    let fields = ["taints", "minSize", "maxSize", "autoscale", "scaleDownAfter"];
    assert_eq!(
        json!(fields.map(|field| &spec[field])),
        json!([["web=true:PreferNoSchedule"], 2, 5, true, "1h"])
    );
    wait_until("the nodes have it", || sandbox.labels_and_taints("web-02").0["tier"] == "web");

    // The roll form shows what is stored, and no soak where none can be had.
    let shown =
        "Object.fromEntries([...document.querySelectorAll('dialog .thirds :is(input, select)')]
        .filter(it => it.checkVisibility()).map(it => [it.name, it.value]))";
    browser.await_text("Surge, max surge 2, max unavailable 25%");
    browser.click("Roll");
    browser
        .await_value(shown, json!({"strategy": "Surge", "maxSurge": "2", "maxUnavailable": "25%"}));
    browser.click("Cancel");
    let both = json!({"flavor": "large", "strategy": "Surge", "soak": "1h"});
    server.call("POST /api/v1/pools/web/roll", both).refuses(400, "leave out the soak");
    sandbox
        .run("pool roll web --strategy surge --soak 1h --yes")
        .exits(2)
        .says("leave out the soak");

    browser.click("Edit");
    browser.click("BlueGreen");
    browser.fill("soak", "manual");
    browser.fill("minSize", "");
    browser.tick("autoscale");
    browser.confirm("Save pool");
    browser.await_text("Blue/green, soak manual");
    browser.click("Roll");
    browser.await_value(shown, json!({"strategy": "BlueGreen", "soak": "manual"}));
    browser.click("Cancel");
    let rollout = &sandbox.get("nodepool web")["spec"]["rollout"];
    assert_eq!(*rollout, json!({"strategy": "BlueGreen", "soak": "manual"}));
}

fn the_node_table_keeps_its_rows_and_search_is_trimmed(
    browser: &Browser,
    sandbox: &Sandbox,
    _: &Server,
) {
    let row = "document.querySelector('tr[data-key=web-02]')";
    browser.evaluate(&format!("window.held = {row}.querySelector('button')"));
    sandbox.kubectl("cordon web-02");
    browser.await_text("someone has cordoned it");
    browser.fill("search", " WEB-02 ");
    browser.await_value("document.querySelectorAll('tr[data-key=web-01]').length", json!(0));
    assert_eq!(browser.evaluate(&format!("{row}.contains(held)")), true);
    browser.fill("search", " ");
    browser.click("Uncordon web-02");
    browser.confirm("Uncordon node");
    wait_until("it is open", || !is_cordoned(sandbox, "web-02"));
}

fn a_node_is_drained_uncordoned_and_verified(
    browser: &Browser,
    sandbox: &Sandbox,
    server: &Server,
) {
    browser.click("web-01");
    browser.click("Drain");
    browser.fill("reason", "<b>disk</b>");
    browser.confirm("Drain node");
    browser.await_text("it is drained (<b>disk</b>)");
    assert!(is_cordoned(sandbox, "web-01"));
    browser.click("Uncordon");
    browser.confirm("Uncordon node");
    server.await_size("web", 2);
    browser.click("Verify");
    browser.await_text("Passed");
    browser.photograph("node");
}

fn doctor_leads_to_a_node_and_nodes_are_removed_and_rejoined(
    browser: &Browser,
    sandbox: &Sandbox,
    server: &Server,
) {
    sandbox.kubectl("delete node default-worker-03");
    browser.click("Doctor");
    browser.await_text("Rejoin default-worker-03");
    assert!(!browser.text().contains("poolkeeper node"), "{}", browser.text());
    browser.photograph("doctor");
    browser.click("default-worker-03");
    browser.await_text("its Node is gone");
    browser.click("Remove");
    browser.fill("typed", "default-worker-03");
    browser.confirm("Remove node");
    server.await_size("default-worker", 2);

    // A simulated node has only its cordon to be repaired.
    sandbox.kubectl("cordon web-01");
    browser.open(&format!("{}/#/nodes/web-01", server.url));
    browser.await_text("someone has cordoned it");
    browser.click("Rejoin");
    browser.confirm("Rejoin node");
    server.await_size("web", 2);
}

fn a_replacement_is_taken_back(browser: &Browser, sandbox: &Sandbox, server: &Server) {
    sandbox.fault("--fail-creates 1000");
    browser.click("Replace");
    browser.confirm("Replace node");
    browser.await_text("cannot create");
    browser.click("Keep web-01");
    browser.confirm("Keep node");
    server.await_pool("web", "itself again", |pool| {
        pool["health"] == "ok" && pool["leaving"] == 0 && pool["roll"].is_null()
    });
    sandbox.fault("");
    assert_eq!(sandbox.machines_of("web"), ["web-01", "web-02"]);
}

fn one_node_is_replaced_while_a_roll_awaits_approval(
    browser: &Browser,
    sandbox: &Sandbox,
    server: &Server,
) {
    patch_pool(sandbox, json!({"machine": {"flavor": "large"}}));
    browser.await_text("waits for approval");
    browser.click("Replace web-01");
    browser.await_text("Remove 1 node");
    browser.confirm("Replace node");
    wait_until("it has gone", || !sandbox.machines_of("web").contains(&"web-01".into()));
    server.await_pool("web", "waiting again", |pool| {
        pool["alerts"][0]["kind"] == "awaiting-approval"
    });
    assert_eq!(sandbox.machines_of("web"), ["web-02", "web-03"]);
    patch_pool(sandbox, json!({"machine": {"flavor": "small"}}));
    sandbox.ok("pool roll web --strategy surge --yes");
    patch_pool(sandbox, json!({"rollout": {"strategy": "BlueGreen"}}));
}

fn a_roll_after_a_rollback_leaves_what_was_rejected(
    browser: &Browser,
    sandbox: &Sandbox,
    server: &Server,
) {
    create(sandbox, &[deployment(2, template("shop", "web"))]);
    await_serving(sandbox, "shop", 2);
    browser.click("Roll");
    browser.click("gpu.xlarge");
    browser.confirm("Begin roll");
    browser.await_text("Soak until promoted");
    let run = server.get("runs")[0]["id"].as_str().unwrap().to_owned();
    browser.open(&format!("{}/#/runs/{run}", server.url));
    browser.await_text("awaiting-promotion");
    assert_eq!(browser.evaluate("document.querySelectorAll('main .bad').length"), 0);
    assert!(!browser.text().contains("run: poolkeeper"));
    browser.click("web");

    browser.click("Roll back");
    browser.confirm("Roll back");
    // Every view of it, up to the last rejected machine.
    server.await_pool("web", "back", |pool| {
        assert!(pool["roll"].is_null() || pool["roll"]["rollback"] == true, "{pool}");
        pool["roll"].is_null() && pool["leaving"] == 0
    });
    browser.await_text("Its roll to flavor gpu.xlarge was rolled back. It keeps flavor small.");
    browser.click("Roll");
    browser.await_text("As it is: small");
    browser.fill("image", "newer");
    browser.fill("soak", "");
    browser.photograph("after-rollback");
    browser.confirm("Begin roll");
    server.await_pool("web", "rolled", |pool| pool["image"] == "newer" && pool["roll"].is_null());
    server.await_size("web", 2);
    assert!(sandbox.machines().iter().all(|machine| machine["flavor"] == "small"));
    sandbox.kubectl("delete deployment shop");

    sandbox.run("pool roll web --flavor large --soak manual --yes").exits(3);
    sandbox.ok("pool rollback web --yes");
    browser.await_text("Its roll to flavor large was rolled back");
    browser.click("Roll");
    browser.click("Show plan");
    browser.await_text("large → small");
    browser.await_text("No node changes");
    browser.confirm("Begin roll");
    server.await_pool("web", "at peace", |pool| pool["rolledBack"].is_null());
}

fn a_deletion_is_named_and_taken_back(browser: &Browser, sandbox: &Sandbox, server: &Server) {
    let machines = sandbox.machines_of("web");
    create(sandbox, &[deployment(2, template("db", "web")), budget("db", "db", 2)]);
    await_healthy(sandbox, "db", 2);
    let begin_and_cancel = || {
        let deletion = "DELETE /api/v1/pools/web?accept=waitForBudgets,allowPendingPods";
        let run = server.call(deletion, Value::Null).is(202)["run"].as_str().unwrap().to_owned();
        browser.await_text("Draining");
        server.call(&format!("POST /api/v1/runs/{run}/cancel"), Value::Null).is(200);
        browser.await_text("its deletion waits for approval");
    };
    begin_and_cancel();
    browser.photograph("deletion");
    browser.click("Keep pool");
    browser.confirm("Keep pool");
    server.await_size("web", 2);
    assert_eq!(sandbox.machines_of("web"), machines);

    browser.await_text("2 / 2");
    begin_and_cancel();
    sandbox.kubectl("delete pdb,deployment db");
    browser.click("Approve deletion");
    browser.await_text("Remove 2 nodes");
    browser.fill("typed", &format!("web{ENTER}"));
    server.await_gone("web");
}

fn a_namesake_has_no_runs_of_the_old_pool(browser: &Browser, _: &Sandbox, server: &Server) {
    browser.click("Create pool");
    browser.fill("name", &format!("web{ENTER}"));
    browser.delay_answers("approval");
    browser.click("Create pool");
    browser.lose_answer();
    browser.await_no_dialog();
    server.await_size("web", 1);
    browser.click("web");
    let runs = "[...document.querySelectorAll('td a[href*=runs]')].map(link => link.textContent)";
    browser.await_value(runs, json!(["pool create web --size 1"]));
}

fn a_pool_is_made_to_differ_and_a_node_moves_into_it(
    browser: &Browser,
    sandbox: &Sandbox,
    server: &Server,
) {
    browser.open(&format!("{}/#/", server.url));
    browser.click("Create pool");
    for (name, text) in [
        ("name", "dense"),
        ("zones", "zone-b, zone-c"),
        ("kubelet", "maxPod=200"),
        ("scripts", "dsn"),
    ] {
        browser.fill(name, text);
    }
    browser.click("Show plan");
    browser.await_text("maxPods");
    browser.fill("kubelet", "maxPods=200 systemReserved.memory=1Gi");
    browser.click("Show plan");
    browser.await_text("has no script \"dsn\"");
    browser.fill("scripts", "");
    browser.confirm("Create pool");
    server.await_size("dense", 1);
    let node = sandbox.get("node dense-01");
    assert_eq!(node["metadata"]["labels"]["topology.kubernetes.io/zone"], "zone-b");
    assert_eq!(node["status"]["allocatable"]["pods"], "200");

    browser.open(&format!("{}/#/pools/dense", server.url));
    browser.await_text("systemReserved.memory=1Gi");
    browser.click("Edit");
    for (name, text) in
        [("zones", ""), ("maxSize", "3"), ("schedules", "1 Fri-Mon 08:00 10h Europe/Berlin")]
    {
        browser.fill(name, text);
    }
    browser.tick("autoscale");
    browser.confirm("Save pool");
    browser.await_text("1 Fri,Sat,Sun,Mon 08:00 10h Europe/Berlin");
    let spec = &sandbox.get("nodepool dense")["spec"];
    assert_eq!(spec["kubelet"], json!({"maxPods": 200, "systemReserved": {"memory": "1Gi"}}));

    browser.open(&format!("{}/#/nodes/default-worker-01", server.url));
    browser.click("Move");
    browser.click("dense");
    browser.confirm("Move node");
    server.await_size("dense", 2);
    wait_until("it has that pool's settings", || {
        sandbox.get("node default-worker-01")["status"]["allocatable"]["pods"] == "200"
    });
}

fn a_long_log_follows_its_end_on_a_phone(browser: &Browser, sandbox: &Sandbox, server: &Server) {
    let write = |lines: u32| {
        let entry = |number| json!({"number": number, "at": "2026-01-01T00:00:00Z", "machine": "a-worker-with-a-long-name-01", "text": format!("waiting for line {number}")});
        let status = json!({"phase": "Failed", "log": Vec::from_iter((1..=lines).map(entry))});
        let spec =
            json!({"command": "long", "caller": "test", "startedAt": jiff::Timestamp::now()});
        create(
            sandbox,
            &[
                json!({"apiVersion": "poolkeeper.dev/v1", "kind": "Run", "metadata": {"name": "long"}, "spec": spec, "status": status}),
            ],
        );
        browser.open(&format!("{}/#/runs/long", server.url));
        browser.await_text(&format!("line {lines}"));
    };
    let log = "document.querySelector('.log')";
    let is_at_end = format!(
        "{log}.scrollTop > 0 && {log}.scrollTop + {log}.clientHeight + 2 > {log}.scrollHeight"
    );
    browser.be_phone(true);
    for lines in [100, 120] {
        write(lines);
        browser.await_value(&is_at_end, json!(true));
    }
    assert_eq!(browser.evaluate("document.querySelector('.log span').offsetWidth > 250"), true);
    browser.evaluate(&format!("{log}.scrollTop = 0"));
    write(140);
    assert_eq!(browser.evaluate(&format!("{log}.scrollTop")), 0);

    for (page, words) in
        [("", "Node pools"), ("pools/web", "Nodes ready"), ("nodes/web-01", "Proven")]
    {
        browser.open(&format!("{}/#/{page}", server.url));
        browser.await_text(words);
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= 390"), true, "{page}");
    }
    browser.be_phone(false);
    browser.click("Runs");
    browser.click("long");
    browser.photograph("log");
}

fn callers_with_few_rights_are_told_and_can_leave(
    browser: &Browser,
    sandbox: &Sandbox,
    server: &Server,
) {
    browser.click("Sign out");
    browser.open(&format!("{}/#/pools/web", server.url));
    browser.fill("token", &format!("{}{ENTER}", account(sandbox, "nobody", &[])));
    browser.await_text("may not");
    browser.click("Sign out");
    browser
        .fill("token", &format!("{}{ENTER}", account(sandbox, "viewer", &["poolkeeper-viewer"])));
    browser.await_text("You may not list pods, so they are only counted");
    browser.await_value("document.querySelectorAll('.tile').length", json!(1));
}
