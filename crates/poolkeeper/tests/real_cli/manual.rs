//! The guides' commands work as they are written. Those for a server, or for real nodes, are followed
//! by the tests that have one.

use poolkeeper_lab::digitalocean::{DigitalOcean, KEY, REGION, TOKEN};
use poolkeeper_lab::tofu::{PLAIN_POOL, Root, Tool};
use serde_json::json;

use crate::support::{Output, Running, Sandbox, names, script_of};

#[test]
fn a_new_user_can_follow_the_guides() {
    Sandbox::up().play(&[installing, a_gpu_pool, blue_green, leaving_and_coming_back]);
}

#[track_caller]
fn follow(sandbox: &Sandbox, page: &str, variables: &[(&str, &str)]) -> Output {
    let mut bash = sandbox.bash(&script_of(page), &[]);
    bash.envs(variables.iter().copied());
    Running::start(bash).wait().exits(0)
}

fn add_provider(sandbox: &Sandbox, name: &str, settings: serde_json::Value) {
    let more = format!("providers:\n  {name}: {settings}\n");
    sandbox
        .write("poolkeeper.yaml", &sandbox.read("poolkeeper.yaml").replace("providers:\n", &more));
}

fn installing(sandbox: &Sandbox) {
    follow(sandbox, "install.md", &[("HOME", sandbox.dir().to_str().unwrap())]);
    for file in
        [".local/bin/kubectl-poolkeeper", ".local/share/man/man1/poolkeeper.1", "pools.schema.json"]
    {
        assert!(sandbox.path(file).is_file(), "{file}");
    }
}

/// With a root that needs no cloud, and the sandbox's joiner.
fn a_gpu_pool(sandbox: &Sandbox) {
    let root = Root::new(Tool::Tofu);
    root.write("pool.tf", PLAIN_POOL);
    let (site, mut settings) = (sandbox.read("poolkeeper.yaml"), root.settings());
    settings["flavors"] = json!({"gpu.xlarge": {"cpu": 8, "memoryGiB": 32, "gpus": 1}});
    add_provider(sandbox, "cloud", json!({"terraform": settings}));
    follow(sandbox, "guides/gpu-pool.md", &[]).says("pool gpu: 3 of 3 nodes ready");
    assert!(root.ids().is_empty());
    sandbox.ok("pool delete gpu --yes");
    sandbox.write("poolkeeper.yaml", &site);
}

fn blue_green(sandbox: &Sandbox) {
    let cloud = DigitalOcean::start().unwrap();
    let settings = json!({"region": REGION, "sshKeys": [KEY], "endpoint": cloud.url()});
    add_provider(sandbox, "ocean", json!({"digitalocean": settings}));
    follow(sandbox, "guides/blue-green.md", &[("DIGITALOCEAN_TOKEN", TOKEN)]).says("Monthly price");
    assert_eq!(cloud.droplets().len(), 2);
    let nodes = sandbox.list("nodes -l ng=web,node.kubernetes.io/instance-type=s-4vcpu-8gb");
    assert_eq!(nodes.len(), 2);
}

fn leaving_and_coming_back(sandbox: &Sandbox) {
    let before = (names(&sandbox.list("nodes")), sandbox.machines());
    follow(sandbox, "guides/leave.md", &[]).says("Uninstalled");
    assert!(sandbox.read("nodes.json").contains("providerID"));
    assert_eq!(sandbox.kubectl("get customresourcedefinitions -o name"), "");

    std::fs::rename(sandbox.path("poolkeeper.yaml"), sandbox.path("own.yaml")).unwrap();
    follow(sandbox, "guides/adopt.md", &[]).says("default-worker-03");
    std::fs::rename(sandbox.path("own.yaml"), sandbox.path("poolkeeper.yaml")).unwrap();
    assert_eq!(names(&sandbox.list("machines.poolkeeper.dev")), before.0);
    assert_eq!((names(&sandbox.list("nodes")), sandbox.machines()), before);
}
