//! What the webhooks hear.

use std::collections::BTreeMap;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::objects::text;
use crate::support::receiver::Receiver;
use crate::support::server::Server;
use crate::support::{Running, Sandbox, wait_until};

#[test]
fn each_webhook_hears_once_whatever_the_others_and_the_server_do() {
    let (sandbox, receiver) = (Sandbox::up(), Receiver::start());
    receiver.register(
        &sandbox,
        &[("silent", ""), ("flaky", ""), ("chat", "format: slack"), ("ops", "")],
    );
    a_webhook_with_no_address_stops_the_start(&sandbox);
    let server = Server::start(&sandbox);
    let drain = |server: &Server, node: &str| {
        let reason = json!({"reason": "<!channel> & *all*"});
        server.call(&format!("POST /api/v1/nodes/{node}/drain"), reason).is(202);
    };
    let await_open = |nodes: &[&str]| {
        let wanted = nodes.iter().map(|node| format!("node-drained {node}")).collect();
        wait_until(&format!("{wanted:?} is open"), || receiver.open("ops") == wanted);
    };
    // A message is stored after it is sent, so a stop or an outage between the two repeats it.
    let await_stored = |nodes: &[&str]| {
        wait_until(&format!("{nodes:?} is on record"), || {
            let stored = sandbox.get("configmap poolkeeper-alerts --namespace kube-system");
            let told: BTreeMap<String, Value> =
                serde_json::from_str(stored["data"]["ops"].as_str().unwrap_or("{}")).unwrap();
            told.values().map(|alert| text(&alert["object"])).eq(nodes.iter().copied())
        });
    };
    let heard = |path: &str, count: usize| {
        wait_until(&format!("{path} has {count}"), || receiver.bodies(path).len() >= count);
        receiver.bodies(path)
    };

    drain(&server, "default-worker-01");
    await_open(&["default-worker-01"]);
    let first = &heard("ops", 1)[0];
    assert_eq!(first["cluster"], "sandbox");
    assert_eq!(first["firing"][0]["command"], "poolkeeper node uncordon default-worker-01");
    assert_eq!(heard("flaky", 2), [first.clone(), first.clone()]);
    let chat = &heard("chat", 1)[0];
    assert!(text(&chat["text"]).contains("(&lt;!channel&gt; &amp; *all*)"), "{chat}");
    assert_eq!(chat["mrkdwn"], false);
    wait_until("the silent one shows as failing", || {
        let metrics = server.call("GET /metrics", Value::Null).is(200);
        text(&metrics).contains("poolkeeper_webhook_failing{webhook=\"silent\"} 1")
    });
    assert!(!server.running.said().contains("/silent"), "an address is a secret");

    // The next server knows what was told, and tells what has ended meanwhile.
    drain(&server, "default-worker-02");
    await_open(&["default-worker-01", "default-worker-02"]);
    await_stored(&["default-worker-01", "default-worker-02"]);
    let mut running = server.running;
    running.signal(Signal::SIGTERM);
    running.wait();
    sandbox.ok("node uncordon default-worker-01 --yes");
    let server = Server::start(&sandbox);
    await_open(&["default-worker-02"]);
    assert_eq!(receiver.bodies("ops").len(), 3);
    await_stored(&["default-worker-02"]);

    sandbox.signal("kube-apiserver", Signal::SIGSTOP);
    wait_until("the outage is told", || {
        receiver.open("ops").contains("cluster-unreachable sandbox")
    });
    let metrics = server.call("GET /metrics", Value::Null).is(200);
    assert!(
        text(&metrics).contains("kind=\"cluster-unreachable\",severity=\"critical\"} 1"),
        "{metrics}"
    );
    assert!(!text(&metrics).contains("poolkeeper_pool_ready_nodes{"), "{metrics}");
    sandbox.signal("kube-apiserver", Signal::SIGCONT);
    await_open(&["default-worker-02"]);
}

fn a_webhook_with_no_address_stops_the_start(sandbox: &Sandbox) {
    let site = sandbox.read("poolkeeper.yaml") + "  pager: {urlEnv: PAGER_URL}\n";
    sandbox.write("unset.yaml", &site);
    let place = format!("unset.yaml:{}:", site.lines().count());
    let serve = sandbox.command("--site unset.yaml serve --listen 127.0.0.1:0");
    Running::start(serve).wait().exits(2).says(&place).says("$PAGER_URL");
    // Only the server needs the address.
    sandbox.ok("--site unset.yaml status");
}
