//! Magnum's API, with its own unmodified client.

use poolkeeper_lab::{Venv, openstack};
use serde_json::{Value, json};

use super::access::{home_project, keystone_token};
use crate::support::server::{Server, TOKEN};
use crate::support::{Output, Running, Sandbox, script_of};

const GROUPS: &str = "/v1/clusters/sandbox/nodegroups";

struct Client<'a> {
    venv: Venv,
    server: &'a Server,
    token: String,
}

fn venv(version: &str) -> Venv {
    let client = format!("python-magnumclient=={version}");
    Venv::of("magnum", &["python-openstackclient==10.5.0", &client]).unwrap()
}

impl Client<'_> {
    fn coe(&self, line: &str) -> Output {
        let mut command = self.venv.command("openstack");
        command
            .env("OS_AUTH_TYPE", "admin_token")
            .env("OS_TOKEN", &self.token)
            .env("NO_PROXY", "*");
        command
            .env("OS_ENDPOINT", format!("{}/v1", self.server.url))
            .arg("coe")
            .args(line.split(' '));
        Running::start(command).wait()
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        self.coe(&format!("{line} -f json")).exits(0).json()
    }

    /// From its creation to a resize. `more` are further options to create it with.
    fn begin_life(&self, sandbox: &Sandbox, more: &str) {
        let listed = &self.json("cluster list")[0];
        assert_eq!([&listed["name"], &listed["health_status"]], ["sandbox", "HEALTHY"]);
        assert_eq!(self.json("cluster show sandbox")["node_count"], 3);

        sandbox.fault("--join-delay 1h");
        let create = "nodegroup create sandbox gpu --node-count 2 --min-nodes 1 --max-nodes 5 --flavor gpu.xlarge";
        self.coe(&format!("{create} --labels auto_scaling_enabled=true{more}"))
            .exits(0)
            .says("accepted");
        assert_eq!(self.json("nodegroup show sandbox gpu")["status"], "CREATE_IN_PROGRESS");
        sandbox.fault("");
        self.server.await_size("gpu", 2);
        let group =
            &self.json("nodegroup list sandbox --limit 5 --sort-key name --sort-dir desc")[0];
        assert_eq!(
            [&group["name"], &group["flavor_id"], &group["status"]],
            ["gpu", "gpu.xlarge", "CREATE_COMPLETE"]
        );
        assert_eq!(self.server.get("pools/gpu")["autoscale"], true);

        let id = self.server.get("nodes?search=gpu-01")["nodes"][0]["providerID"].clone();
        let resize = "cluster resize sandbox 1 --nodegroup gpu --nodes-to-remove";
        self.coe(&format!("{resize} {}", id.as_str().unwrap())).exits(0);
        self.server.await_size("gpu", 1);
        assert_eq!(sandbox.machines_of("gpu"), ["gpu-02"]);
        self.coe("cluster resize sandbox 9 --nodegroup gpu")
            .exits(1)
            .says("above maxSize 5")
            .says("HTTP 400");
    }

    fn follow_the_guide(&self, sandbox: &Sandbox) {
        let script = script_of("guides/node-groups.md").replace(" prod", " sandbox");
        let script = script.replace("http://127.0.0.1:9511", &self.server.url);
        let mut bash = sandbox.bash(&script, &[&self.venv.program("")]);
        bash.env("POOLKEEPER_TOKEN", TOKEN).env("NO_PROXY", "*");
        Running::start(bash).wait().exits(0).says("UPDATE_COMPLETE");
        self.server.await_gone("batch");
    }

    fn end_life(&self, sandbox: &Sandbox) {
        self.coe("nodegroup delete sandbox gpu").exits(0).says("accepted");
        self.server.await_gone("gpu");
        self.coe("nodegroup show sandbox gpu").exits(1).says("could not be found");
        sandbox.assert_settled();
    }
}

#[test]
fn client_4_11_runs_a_node_groups_life() {
    let venv = venv("4.11.0");
    let sandbox = Sandbox::up();
    let server = Server::start(&sandbox);
    let client = Client { venv, server: &server, token: TOKEN.into() };
    client.begin_life(&sandbox, "");
    client.coe("nodegroup update sandbox gpu replace node_count=4 max_node_count=6").exits(0);
    server.await_size("gpu", 4);
    assert_eq!(client.json("nodegroup show sandbox gpu")["max_node_count"], 6);
    errors_have_magnums_codes(&server);
    pages_follow_one_another(&server);
    polling_another_replica_never_sees_a_stale_status(&sandbox, &server);
    client.end_life(&sandbox);
    client.follow_the_guide(&sandbox);
}

#[test]
fn client_5_0_does_so_with_a_token_from_keystone() {
    let (venv, cloud) = (venv("5.0.0"), openstack::shared());
    let sandbox = Sandbox::up();
    let project = home_project(&sandbox, cloud);
    let server = Server::start(&sandbox);
    let client = Client { venv, server: &server, token: keystone_token(cloud, &project, &project) };
    client.begin_life(&sandbox, " --node-labels gpu=true --node-taints gpu=true:NoSchedule");
    assert_eq!(server.get("runs")[0]["caller"], format!("keystone:Default/{}", project.user));

    client.coe("nodegroup update sandbox gpu --max-nodes 3 --node-labels tier=ml --node-taints ml=yes:NoSchedule").exits(0);
    server.await_size("gpu", 1);
    let (labels, taints) = sandbox.labels_and_taints("gpu-02");
    assert_eq!([&labels["tier"], &labels["magnum.openstack.org/nodegroup"]], ["ml", "gpu"]);
    assert_eq!((&labels["gpu"], taints), (&Value::Null, vec!["ml=yes:NoSchedule".to_owned()]));
    client.end_life(&sandbox);
}

fn errors_have_magnums_codes(server: &Server) {
    let (create, patch) = (format!("POST {GROUPS}/"), format!("PATCH {GROUPS}/gpu"));
    let resize = "POST /v1/clusters/sandbox/actions/resize".to_owned();
    let replace = |path: &str, value: u32| json!([{"op": "replace", "path": path, "value": value}]);
    let cases = [
        (&create, json!({"name": "gpu"}), 409, "exists already"),
        (
            &create,
            json!({"name": "a", "node_count": 3, "max_node_count": 2}),
            409,
            "max_node_count 2",
        ),
        (&create, json!({"name": "a", "min_node_count": 2}), 409, "min_node_count 2"),
        (
            &create,
            json!({"name": "a", "node_labels": {"kubernetes.io/x": "y"}}),
            409,
            "kubelet may not",
        ),
        (
            &create,
            json!({"name": "a", "node_taints": [{"key": "a", "effect": "No"}]}),
            409,
            "taint effect",
        ),
        (&patch, replace("/max_node_count", 1), 409, "max_node_count 1"),
        (&create, json!({"name": "a", "role": "master"}), 400, "control plane"),
        (&create, json!({"name": "a", "node_count": -1}), 400, "node_count"),
        (&create, json!({"name": "a", "flavor_id": "tiny"}), 400, "no flavor"),
        (&create, json!({"name": "a", "colour": "red"}), 400, "unknown field"),
        (&patch, replace("/flavor_id", 1), 400, "can not be updated"),
        (&resize, json!({"nodegroup": "gpu", "node_count": 0}), 400, "below minSize"),
        (&format!("DELETE {GROUPS}/default-worker"), Value::Null, 400, "default nodegroup"),
        (&format!("GET {GROUPS}/other"), Value::Null, 404, "Nodegroup other"),
        (&"GET /v1/clusters/other".to_owned(), Value::Null, 404, "Cluster other"),
    ];
    for (line, body, status, words) in cases {
        server.call(line, body).refuses(status, words);
    }

    let at = |version: &str, line: &str| {
        let request = server.to(line).header("X-Auth-Token", TOKEN).json(&json!({"node_count": 0}));
        server.send(request.header("OpenStack-API-Version", format!("container-infra {version}")))
    };
    let list = format!("GET {GROUPS}");
    at("1.9", &resize).refuses(400, "needs version 1.10");
    at("1.8", &list).refuses(406, "needs version 1.9");
    at("1.99", &list).refuses(406, "not supported");
    let reply = server.send(server.to(&list).bearer_auth(TOKEN));
    assert_eq!(
        reply.headers["openstack-api-maximum-version"],
        "container-infrastructure-management 1.14"
    );
    let fields: Vec<_> = reply.is(406)["errors"][0].as_object().unwrap().keys().cloned().collect();
    assert_eq!(fields, ["request_id", "code", "status", "title", "detail", "links"]);
}

fn pages_follow_one_another(server: &Server) {
    let first = server.call(&format!("GET {GROUPS}/?limit=1"), Value::Null).is(200);
    let next = first["next"].as_str().unwrap().replace(&server.url, "GET ");
    let second = server.call(&next, Value::Null).is(200);
    assert_eq!(
        [&first["nodegroups"][0]["name"], &second["nodegroups"][0]["name"]],
        ["default-worker", "gpu"]
    );
    assert!(second["next"].is_null());
}

fn polling_another_replica_never_sees_a_stale_status(sandbox: &Sandbox, server: &Server) {
    let other = Server::start(sandbox);
    sandbox.fault("--join-delay 1h");
    let resize = json!({"nodegroup": "gpu", "node_count": 5});
    other.call("POST /v1/clusters/sandbox/actions/resize", resize).is(202);
    for (replica, path) in [(server, "/nodegroups/gpu"), (&other, "/nodegroups/gpu"), (server, "")]
    {
        let found = replica.call(&format!("GET /v1/clusters/sandbox{path}"), Value::Null).is(200);
        assert_eq!(found["status"], "UPDATE_IN_PROGRESS");
    }
    sandbox.fault("");
    other.await_size("gpu", 5);
}
