//! Who gets in.

use poolkeeper_lab::openstack::{self, Cloud, Project, Quotas, Service};
use serde_json::{Value, json};

use crate::server::{Http, Server, TOKEN, account};
use crate::support::{Running, Sandbox, wait_until};

const MAGNUM: [&str; 10] = [
    "GET /v1",
    "GET /v1/clusters",
    "GET /v1/clusters/detail",
    "GET /v1/clusters/sandbox",
    "POST /v1/clusters/sandbox/actions/resize",
    "GET /v1/clusters/sandbox/nodegroups/",
    "POST /v1/clusters/sandbox/nodegroups/",
    "GET /v1/clusters/sandbox/nodegroups/default-worker",
    "PATCH /v1/clusters/sandbox/nodegroups/default-worker",
    "DELETE /v1/clusters/sandbox/nodegroups/default-worker",
];

/// Makes a project, and names it in the sandbox's site file.
pub fn home_project(sandbox: &Sandbox, cloud: &Cloud) -> Project {
    let project = Http::new().block_on(cloud.project(Quotas::servers(0))).unwrap();
    let keystone = json!({"authUrl": cloud.auth_url(), "projectID": project.id});
    sandbox.write(
        "poolkeeper.yaml",
        &format!("{}keystone: {keystone}\n", sandbox.read("poolkeeper.yaml")),
    );
    project
}

pub fn keystone_token(cloud: &Cloud, user: &Project, scope: &Project) -> String {
    let password = json!({"user": {"id": user.user_id, "password": user.password}});
    let identity = json!({"methods": ["password"], "password": password});
    let login = json!({"auth": {"identity": identity, "scope": {"project": {"id": scope.id}}}});
    let http = Http::new();
    let reply =
        http.send(http.client.post(format!("{}/auth/tokens", cloud.auth_url())).json(&login));
    reply.headers["x-subject-token"].to_str().unwrap().to_owned()
}

fn every_route(server: &Server) -> Vec<String> {
    let run = server.get("runs")[0]["id"].as_str().unwrap().to_owned();
    let mut routes: Vec<String> =
        MAGNUM.into_iter().chain(["GET /metrics"]).map(Into::into).collect();
    for (path, methods) in server.get("openapi.json")["paths"].as_object().unwrap() {
        let path = path.replace("{pool}", "default-worker").replace("{node}", "default-worker-01");
        let lines =
            methods.as_object().unwrap().keys().map(|it| format!("{} {path}", it.to_uppercase()));
        routes.extend(lines.map(|line| line.replace("{run}", &run)));
    }
    assert!(routes.len() > 30);
    routes
}

#[test]
fn every_route_holds_each_kind_of_caller_to_its_rights() {
    let Some(cloud) = openstack::shared() else { return };
    let sandbox = Sandbox::up();
    let home = home_project(&sandbox, cloud);
    let server = Server::start(&sandbox);
    let other = server.block_on(cloud.project(Quotas::servers(0))).unwrap();
    let reader =
        server.block_on(cloud.admin().get(Service::Identity, "/roles?name=reader")).unwrap();
    let grant = format!(
        "/projects/{}/users/{}/roles/{}",
        home.id,
        other.user_id,
        reader["roles"][0]["id"].as_str().unwrap()
    );
    server.block_on(cloud.admin().put(Service::Identity, &grant, json!({}))).unwrap();
    sandbox.kubectl("create clusterrole pod-reader --verb list --resource pods");

    let bearer = |token: String| ("Authorization", format!("Bearer {token}"));
    // With the statuses of a reading and of a change.
    let callers = [
        (("X-Nothing", String::new()), [401, 401]),
        (bearer("wrong".into()), [401, 401]),
        (("X-Auth-Token", "notused".into()), [401, 401]),
        (bearer(account(&sandbox, "nobody", &[])), [403, 403]),
        (bearer(account(&sandbox, "viewer", &["poolkeeper-viewer", "pod-reader"])), [200, 403]),
        (("X-Auth-Token", keystone_token(cloud, &other, &home)), [200, 403]),
        (("X-Auth-Token", keystone_token(cloud, &other, &other)), [403, 403]),
    ];
    let records =
        || sandbox.kubectl("get nodepools,machines.poolkeeper.dev,runs -o jsonpath={..spec}");
    let before = records();
    for route in every_route(&server) {
        for (at, ((header, value), statuses)) in callers.iter().enumerate() {
            let request =
                server.to(&route).header(*header, value).json(&json!({"size": 1, "node_count": 1}));
            let reply =
                server.send(request.header("OpenStack-API-Version", "container-infra latest"));
            let expected = statuses[usize::from(!route.starts_with("GET"))];
            assert_eq!(reply.status, expected, "caller {at}, {route}: {}", reply.body);
            assert!(expected == 200 || !reply.body.to_string().contains("default-worker"));
        }
    }
    assert_eq!(records(), before);

    let operator = account(&sandbox, "ops", &["poolkeeper-viewer", "poolkeeper-operator"]);
    let pool = json!({"name": "web", "size": 0});
    server.send(server.to("POST /api/v1/pools").bearer_auth(&operator).json(&pool)).is(202);
    assert_eq!(server.get("runs")[0]["caller"], "kubernetes:system:serviceaccount:default:ops");
    let log = server.running.said();
    assert!(log.contains("default:ops") && !log.contains(&operator) && !log.contains(TOKEN));
}

#[test]
fn other_sites_floods_and_plain_text_are_kept_out() {
    let sandbox = Sandbox::up();
    sandbox.run("serve --listen 0.0.0.0:0").exits(2).says("--tls-cert");
    sandbox.run("serve --listen nowhere").exits(2).says("127.0.0.1:9511");
    let mut empty = sandbox.command("serve --listen 127.0.0.1:0");
    empty.env("POOLKEEPER_TOKEN", "");
    Running::start(empty).wait().exits(2).says("POOLKEEPER_TOKEN");

    let certify = || {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        sandbox.write("tls.crt", &made.cert.pem());
        sandbox.write("tls.key", &made.signing_key.serialize_pem());
        Http::with(|it| {
            it.tls_certs_only([reqwest::Certificate::from_der(made.cert.der()).unwrap()])
        })
    };
    let options = "--tls-cert tls.crt --tls-key tls.key --allow-host pools.test";
    let server = Server::start_with(&sandbox, options, certify());
    let with = |line: &str, header: &str, value: &str| {
        server.send(server.to(line).bearer_auth(TOKEN).header(header, value))
    };
    with("GET /api/v1/pools", "Host", "pools.test:443").is(200);
    with("GET /api/v1/pools", "Host", "rebound.test").refuses(403, "--allow-host");
    with("GET /api/v1/pools", "Origin", &server.url).is(200);
    let resume = "POST /api/v1/pools/default-worker/resume";
    with(resume, "Origin", "https://other.test").refuses(403, "other sites");
    with(resume, "Origin", "null").refuses(403, "other sites");
    with(resume, "Sec-Fetch-Site", "cross-site").refuses(403, "other sites");
    let page = server.send(server.to("GET /"));
    assert!(
        page.headers["content-security-policy"].to_str().unwrap().contains("default-src 'none'")
    );

    wait_until("guessing is slowed down", || {
        let guesses =
            (0..100).map(|guess| server.to("GET /api/v1/pools").bearer_auth(guess).send());
        let answers = server.block_on(async { futures::future::join_all(guesses).await });
        let mut answers = answers.iter().flatten();
        answers.any(|it| it.status() == 429 && it.headers().contains_key("retry-after"))
    });
    server.call("GET /api/v1/pools", Value::Null).is(200);

    let renewed = certify();
    renewed.send(renewed.client.get(format!("{}/healthz", server.url))).is(200);
    sandbox.kubectl_apply(include_str!("../../../../deploy/server.yaml"));
}
