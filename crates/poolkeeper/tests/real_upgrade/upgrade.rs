//! From one minor version to the next.

use poolkeeper_lab::{KUBERNETES_VERSION, OLDER_KUBERNETES_VERSION};
use serde_json::Value;

use crate::support::Writer;
use crate::traffic::without_a_failed_request;
use crate::world::{World, expect_words, is_ready, text, until};

const CONTROL_PLANES: [&str; 3] = ["cp1", "cp2", "cp3"];
const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const FLAG: &str = "--event-ttl=3h";
const KUBELET: &str = "/var/lib/kubelet/config.yaml";
const SETTING: &str = "maxPods: 77 # the racks are small";

impl World {
    fn has_flag(&self, host: &str) -> bool {
        self.shell(host, "pgrep -ax kube-apiserver; true").contains(FLAG)
    }

    /// How often the pod with the local volume has started on that data.
    pub fn ledger_starts(&self) -> usize {
        self.shell("worker2", "cat /var/lib/ledger/starts").lines().count()
    }
}

pub fn the_cluster_is_used_and_edited_by_hand(world: &World) {
    world.change("pool update default-worker --kubelet systemReserved.cpu=100m", 0);
    for host in ["cp3", "worker1"] {
        world.shell(host, &format!("echo '{SETTING}' >>{KUBELET}; systemctl restart kubelet"));
    }
    world.shell("worker2", "mkdir /var/lib/ledger");
    world.kubectl("annotate node worker1 rack=7");
    let no_limits =
        r#"[{"op":"remove","path":"/spec/template/spec/containers/0/resources/limits"}]"#;
    world.kubectl(&format!(
        "patch deployment/coredns -n kube-system --type=json --patch={no_limits}"
    ));
    let store =
        include_str!("../real_cli/lab/store.yaml").replace("pool: store", "pool: default-worker");
    world.create(&format!("{store}---\n{}", include_str!("ledger.yaml")));
    until("every pod serve", || {
        world.get("pods").values().filter(|pod| is_ready(pod)).count() == 4
    });
    let edit =
        format!("sed 's|^    - --etcd-servers=.*|&\\n    - {FLAG}|' {MANIFEST} >/root/edited");
    for host in CONTROL_PLANES {
        // Left to end by itself, it would wait a minute for its clients.
        let end = "pkill -KILL -x kube-apiserver";
        world.shell(host, &format!("{edit} && cat /root/edited >{MANIFEST} && {end}"));
    }
    until("the edited API servers", || CONTROL_PLANES.iter().all(|host| world.has_flag(host)));
    until("the API back", || world.command("pool list").output().unwrap().status.success());
    world.expect_healthy();
}

pub fn what_stands_in_the_way_is_found_first(world: &World) {
    let records =
        || world.get("nodepools.poolkeeper.dev,machines.poolkeeper.dev,runs.poolkeeper.dev");
    let before = records();
    expect_words(&world.change("upgrade 1.33.1", 2), &["cannot go back"]);
    expect_words(&world.change("upgrade 1.34.99", 2), &["there is no Kubernetes 1.34.99"]);
    expect_words(&world.change("upgrade 1.37.0", 2), &["leads through 1.35"]);

    let gate = "featureGates: {PodDisruptionConditions: true}";
    world.shell("worker2", &format!("cp {KUBELET} /root/before; echo '{gate}' >>{KUBELET}"));
    let said = world.change(&format!("upgrade {KUBERNETES_VERSION}"), 3);
    world.shell("worker2", &format!("cat /root/before >{KUBELET}"));
    let expected = [
        "PodDisruptionConditions",
        "kube-apiserver's --event-ttl",
        "maxPods: 77",
        "cannot be undone",
    ];
    expect_words(&said, &expected);
    assert_eq!(records(), before);
    world.shell("cp1", "test ! -e /var/lib/poolkeeper/upgrade");
}

pub fn it_is_upgraded_under_traffic_past_two_kills(world: &World) {
    let (before, writer) = (world.get("nodes"), Writer::start(world));
    without_a_failed_request(world, "cp1", || {
        world.kill_at(
            &format!("upgrade {KUBERNETES_VERSION}"),
            ["cp2", "upgrading its etcd and control plane"],
        );
        world.kill_at("apply", ["worker1", "restarting its kubelet"]);
        world.change_within("20m", "apply", 0);
    });
    writer.expect_nothing_lost(world);

    let version = format!("v{KUBERNETES_VERSION}");
    let nodes = world.get("nodes");
    for (name, node) in &nodes {
        assert_eq!(node["status"]["nodeInfo"]["kubeletVersion"], version);
        assert_eq!(node["metadata"]["uid"], before[name]["metadata"]["uid"]);
        assert_eq!(node["metadata"]["labels"], before[name]["metadata"]["labels"]);
        assert_eq!(world.shell(name, "kubeadm version -o short"), version);
    }
    let image = |pod: &Value| text(&pod["spec"]["containers"][0]["image"]).to_owned();
    until("the old version gone", || {
        !world
            .get("pods --namespace=kube-system")
            .values()
            .any(|pod| image(pod).contains(OLDER_KUBERNETES_VERSION))
    });
    assert_eq!(nodes["worker1"]["metadata"]["annotations"]["rack"], "7");
    for host in ["cp3", "worker1"] {
        assert_eq!(nodes[host]["status"]["capacity"]["pods"], "77");
        world.shell(host, &format!("grep -qxF '{SETTING}' {KUBELET}"));
    }
    for host in ["worker1", "worker2"] {
        assert_eq!(world.kubelet_settings(host)["systemReserved"]["cpu"], "100m");
    }
    assert_eq!(CONTROL_PLANES.map(|host| world.has_flag(host)), [true; 3]);
    let dns = &world.get("deployments --namespace=kube-system")["coredns"]["spec"]["template"];
    assert_eq!(
        dns["spec"]["containers"][0]["readinessProbe"]["periodSeconds"], 2,
        "the lab's edit"
    );
    assert_eq!(dns["spec"]["containers"][0]["resources"]["limits"], Value::Null);
    assert_eq!(world.ledger_starts(), 2);
    let renewed = "cd /etc/kubernetes; find pki/apiserver.crt pki/etcd/peer.crt scheduler.conf -newer /root/edited | wc -l";
    assert_eq!(CONTROL_PLANES.map(|host| world.shell(host, renewed)), ["3"; 3]);
    let way_back = format!("ls /var/backups/etcd | grep -c before-{KUBERNETES_VERSION}; true");
    assert_eq!(CONTROL_PLANES.map(|host| world.shell(host, &way_back)), ["0", "1", "0"]);
    world.expect_members("cp1", &CONTROL_PLANES);
    expect_words(
        &world.change("apply -f pools.yaml", 2),
        &["pools.yaml", "cannot go back to 1.33"],
    );
    expect_words(&world.follow("guides/upgrade.md"), &["Nothing to do"]);
}
