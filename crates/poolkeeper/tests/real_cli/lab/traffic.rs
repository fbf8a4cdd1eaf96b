//! A client that calls a Service throughout a change.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use serde_json::Value;

use super::world::{World, text, until};

/// Runs `change` while a client on that host calls the Service `store`, and returns how many pods answered it.
pub fn without_a_failed_request(world: &World, client_host: &str, change: impl FnOnce()) -> usize {
    let address = text(&world.get("services")["store"]["spec"]["clusterIP"]).to_owned();
    let reaches =
        format!("python3 -c 'import socket; socket.create_connection((\"{address}\", 80), 2)'");
    until("the Service answer", || world.lab.shell(client_host, &reaches).is_ok());
    let client = format!("python3 - {address} /run/stop <<'END'\n{}END", include_str!("client.py"));
    let report = std::thread::scope(|scope| {
        let calling = scope.spawn(|| world.shell(client_host, &client));
        let outcome = catch_unwind(AssertUnwindSafe(change));
        world.shell(client_host, "touch /run/stop");
        let report = calling.join().unwrap();
        outcome.map_or_else(|panic| resume_unwind(panic), |()| report)
    });
    eprintln!("the client saw {report}");
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["failures"], serde_json::json!([]));
    report["answers"].as_object().unwrap().len()
}
