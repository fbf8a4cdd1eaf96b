//! `/api/v1`, used as a script would.

use serde_json::{Value, json};

use crate::support::drain::{await_serving, bare_pod, create, template};
use crate::support::server::Server;
use crate::support::{Sandbox, machines_to};

#[test]
fn a_pool_is_planned_made_changed_and_deleted_over_http() {
    let sandbox = Sandbox::up();
    let server = Server::start(&sandbox);
    a_dry_run_changes_nothing_and_its_approval_covers_no_other_plan(&sandbox, &server);
    a_blocked_plan_is_a_conflict_until_its_loss_is_accepted(&sandbox, &server);
    malformed_requests_say_why_and_change_nothing(&sandbox, &server);
    listings_page_and_agree_with_the_command_line(&sandbox, &server);
    server.call("DELETE /api/v1/pools/web", Value::Null).is(202);
    server.await_gone("web");
    sandbox.assert_settled();
}

fn a_dry_run_changes_nothing_and_its_approval_covers_no_other_plan(
    sandbox: &Sandbox,
    server: &Server,
) {
    let web =
        |size: u32| json!({"name": "web", "size": size, "maxSize": 4, "labels": {"tier": "web"}});
    let planned = server.call("POST /api/v1/pools?dryRun=true", web(2)).is(200);
    assert_eq!(machines_to("create", &planned["plan"]), ["web-01", "web-02"]);
    let approved = format!("POST /api/v1/pools?approval={}", planned["approval"].as_str().unwrap());
    server.call(&approved, web(3)).refuses(409, "the plan has changed");
    assert_eq!(sandbox.list("nodepools").len(), 1);

    let run = server.call(&approved, web(2)).is(202)["run"].clone();
    server.await_size("web", 2);
    let run = server.get(&format!("runs/{}", run.as_str().unwrap()));
    assert_eq!((&run["phase"], &run["caller"]), (&json!("Succeeded"), &json!("token@127.0.0.1")));
    assert!(run["log"].to_string().contains("web-02"));
    assert_eq!(sandbox.labels_and_taints("web-01").0["tier"], "web");
    server.call("POST /api/v1/pools", web(2)).refuses(409, "exists already");
}

fn a_blocked_plan_is_a_conflict_until_its_loss_is_accepted(sandbox: &Sandbox, server: &Server) {
    create(sandbox, &[bare_pod(template("loner", "web"))]);
    await_serving(sandbox, "loner", 1);
    let node = sandbox.get("pod loner")["spec"]["nodeName"].clone();
    let shrink = json!({"size": 1, "remove": [node]});
    let refused = server.call("POST /api/v1/pools/web/scale", shrink.clone()).is(409);
    assert_eq!(refused["plan"]["findings"][0]["kind"], "bare-pod");
    let message = refused["error"]["message"].as_str().unwrap();
    assert!(message.contains("add accept=deleteBarePods") && !message.contains("--"), "{message}");
    assert_eq!(server.get("pools/web")["size"], 2);

    server.call("POST /api/v1/pools/web/scale?accept=deleteBarePods", shrink).is(202);
    server.await_size("web", 1);
    assert!(!sandbox.machines_of("web").contains(&node.as_str().unwrap().into()));
}

fn malformed_requests_say_why_and_change_nothing(sandbox: &Sandbox, server: &Server) {
    let records =
        || sandbox.kubectl("get nodepools,machines.poolkeeper.dev,runs -o jsonpath={..spec}");
    let before = records();
    let huge = json!({"name": "a", "size": 1, "labels": {"a": "x".repeat(70_000)}});
    let cases = [
        ("POST pools", json!({"name": "Bad Name", "size": 1}), 400, "not a valid pool name"),
        ("POST pools", json!({"name": "../x", "size": 1}), 400, "not a valid pool name"),
        ("POST pools", json!({"name": "a"}), 400, "missing field `size`"),
        ("POST pools", json!({"name": "a", "size": -1}), 400, "size: invalid value"),
        (
            "POST pools",
            json!({"name": "a", "size": 1, "flavour": "x"}),
            400,
            "unknown field `flavour`",
        ),
        ("POST pools", json!({"name": "a", "size": 1, "flavor": "smal"}), 400, "did you mean"),
        ("POST pools", json!({"name": "a", "size": 1, "taints": ["a:Never"]}), 400, "taints[0]"),
        ("POST pools", huge, 413, "at most 64 KiB"),
        ("POST pools/web/scale", json!({"size": 9}), 400, "above maxSize 4"),
        ("POST pools/web/scale", json!([0]), 400, "is a list"),
        ("POST pools/wbe/scale", json!({"size": 1}), 404, "did you mean \"web\""),
        ("POST pools/web/promote", Value::Null, 400, "nothing to promote"),
        ("POST upgrade", json!({"version": "1.33.4"}), 400, "cannot go back"),
        ("POST upgrade", json!({}), 400, "missing field `version`"),
        ("PATCH pools/web", json!({"role": "infra"}), 400, "unknown field `role`"),
        ("DELETE pools/web?dry_run=true", Value::Null, 400, "unknown field `dry_run`"),
        ("DELETE pools/web", json!({"dryRun": true}), 400, "unknown field `dryRun`"),
        ("DELETE pools/web?accept=all", Value::Null, 400, "is no loss"),
        ("DELETE pools/default-worker", Value::Null, 400, "cannot be deleted"),
        ("PUT pools/web", Value::Null, 405, "takes no PUT"),
        ("GET pools/%ff", Value::Null, 400, "UTF-8"),
        ("GET runs/..%2Fnodepools", Value::Null, 404, "there is no run"),
        ("GET nodes?limit=many", Value::Null, 400, "limit=many"),
        ("GET nothing", Value::Null, 404, "no such route"),
    ];
    for (line, body, status, words) in cases {
        server.call(&line.replace(' ', " /api/v1/"), body).refuses(status, words);
    }
    let post = |kind: &str, body: &'static str| {
        let request = server.to("POST /api/v1/pools").bearer_auth(crate::support::server::TOKEN);
        server.send(request.header("Content-Type", kind).body(body))
    };
    post("application/json", "{\"name\": ").refuses(400, "not JSON");
    post("application/json", r#"{"name": "a", "size": 1, "size": 0}"#)
        .refuses(400, "duplicate field");
    post("text/plain", r#"{"name": "a", "size": 1}"#).refuses(415, "application/json");
    assert_eq!(records(), before);
}

fn listings_page_and_agree_with_the_command_line(sandbox: &Sandbox, server: &Server) {
    assert_eq!(server.get("nodes")["nodes"], sandbox.json("node list"));
    let page = server.get("nodes?pool=default-worker&offset=1&limit=1");
    assert_eq!(
        (&page["total"], &page["nodes"][0]["name"]),
        (&json!(3), &json!("default-worker-02"))
    );
    assert_eq!(server.get("usage")["pools"]["web"]["pods"]["requested"], 0);
    assert_eq!(server.get("flavors")[0]["flavors"][0]["gpus"], 1);
    assert_eq!(server.get("doctor")["findings"], json!([]));

    let metrics = server.call("GET /metrics", Value::Null).is(200);
    for line in ["poolkeeper_leader 1", "poolkeeper_pool_ready_nodes{pool=\"web\"} 1"] {
        assert!(metrics.as_str().unwrap().lines().any(|sample| sample == line), "{metrics}");
    }
    let document = server.get("openapi.json");
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer} leads nowhere");
    }
}
