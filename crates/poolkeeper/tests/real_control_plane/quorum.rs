//! From one control-plane host to three and back, past kills and deaths.

use std::fs;
use std::process::Stdio;

use crate::peers::{self, VIRTUAL_ADDRESS};
use crate::world::{World, expect_words, taints, until};

const FIRST: &str = "10.77.0.11";
const AUTOMATIC: &str = "loadBalancer: {automatic: true}";
const MAPS: [&str; 3] =
    ["kube-public cluster-info", "kube-system kubeadm-config", "kube-system kube-proxy"];

/// The files of both kinds of local API proxy. Neither program runs.
const PROXIES: &str = r"set -e; mkdir -p /etc/nginx /etc/haproxy /etc/kubernetes/manifests
cd /etc/kubernetes/manifests; touch nginx-proxy.yml haproxy.yml
printf 'upstream api {\n    server 10.77.0.11:6443;\n    }\n  server {\n' >/etc/nginx/nginx.conf
printf 'backend api\n  default-server rise 2\n  server cp1 10.77.0.11:6443 check verify none\n' >/etc/haproxy/haproxy.cfg";

fn config_map(world: &World, which: &str) -> String {
    world.kubectl(&format!("get configmap --output=yaml --namespace {which}"))
}

/// In these ConfigMaps and in the worker's kubelet.conf.
fn change_endpoint(world: &World, maps: &[&str], from: &str, to: &str) {
    for which in maps {
        let file = world.lab.dir().join("map.yaml");
        fs::write(&file, config_map(world, which).replace(from, to)).unwrap();
        world.kubectl(&format!("replace --filename={}", file.display()));
    }
    world.shell(
        "worker1",
        &format!("sed -i s/{from}/{to}/ /etc/kubernetes/kubelet.conf; systemctl restart kubelet"),
    );
}

/// As in a cluster that began with one host, and got its virtual address later. The test's own client
/// keeps the lab's load balancer.
pub fn clients_are_made_to_point_at_the_first_host(world: &World) {
    change_endpoint(world, &MAPS[2..], "api.lab", FIRST);
    change_endpoint(world, &MAPS[..2], "api.lab", VIRTUAL_ADDRESS);
    world.shell("worker1", PROXIES);
    let kubeconfig = fs::read_to_string(world.lab.kubeconfig()).unwrap();
    fs::write(world.lab.dir().join("first"), kubeconfig.replace("api.lab", FIRST)).unwrap();
    world.edit_site("{kubeconfig: kubeconfig}", "{kubeconfig: first}");
    world
        .edit_site(AUTOMATIC, &format!("{AUTOMATIC}\n  snapshots: {{copyTo: snapshots, keep: 2}}"));
    // New hosts must answer to the balancer's name as the first does.
    let map = config_map(world, MAPS[1]).replace("- localhost", "- api.lab");
    expect_words(&map, &["- api.lab"]);
    let file = world.lab.dir().join("map.yaml");
    fs::write(&file, map).unwrap();
    world.kubectl(&format!("replace --filename={}", file.display()));
}

pub fn a_join_that_is_killed_converges_on_three(world: &World) {
    expect_words(&world.change("pool scale control-plane 2", 3), &["--allow-even"]);
    expect_words(&world.change("pool scale control-plane 0", 3), &["no control plane"]);

    let is_adding = |count| {
        let list = world.etcdctl("cp1", "member list").unwrap_or_default();
        list.lines().count() == count
    };
    for count in [2, 3] {
        let mut command = world.command("pool scale control-plane 3 --yes");
        let mut scale = command.stdout(Stdio::null()).spawn().unwrap();
        until("a member being added", || {
            assert_eq!(scale.try_wait().unwrap(), None, "the command ended first");
            is_adding(count)
        });
        scale.kill().unwrap();
        scale.wait().unwrap();
    }
    // The first join went on by itself. This one loses its host's power as well.
    world.lab.power_off("spare2").unwrap();
    world.lab.power_on("spare2").unwrap();
    world.change_within("15m", "apply", 0);

    world.expect_members("cp1", &["control-plane-01", "control-plane-02", "cp1"]);
    for node in world.expect_pool_on("control-plane", &["cp1", "spare1", "spare2"]).values() {
        assert_eq!(taints(node), ["node-role.kubernetes.io/control-plane=:NoSchedule"]);
    }
    assert!(!world.get("secrets --namespace=kube-system").contains_key("kubeadm-certs"));
    world.expect_settled();

    let copies: Vec<_> =
        fs::read_dir(world.lab.dir().join("snapshots")).unwrap().map(Result::unwrap).collect();
    assert_eq!(copies.len(), 2);
    let mut restore = world
        .lab
        .ssh("cp1", &["cat >/tmp/copy && etcdctl snapshot restore /tmp/copy --data-dir /tmp/data"])
        .unwrap();
    let restored = restore.stdin(fs::File::open(copies[0].path()).unwrap()).output().unwrap();
    assert!(restored.status.success(), "{restored:?}");
}

pub fn the_first_host_is_replaced(world: &World) {
    let own = world.etcdctl("cp1", "endpoint status").unwrap();
    world
        .etcdctl(
            "cp1",
            &format!(
                "--endpoints {FIRST}:2379,10.77.0.31:2379,10.77.0.32:2379 move-leader {}",
                own.split(", ").nth(1).unwrap()
            ),
        )
        .unwrap();
    let said = world.follow("guides/control-plane.md");
    expect_words(
        &said,
        &["your kubeconfig names this host", "etcd has 4 members", "etcd has 3 members"],
    );
    expect_words(&said, &["leaving the address 10.77.0.10:6443", "the API answers at 10.77.0.10"]);
    world.expect_members(
        "control-plane-03",
        &["control-plane-01", "control-plane-02", "control-plane-03"],
    );
    world.expect_free("cp1");
    assert_eq!(world.shell("cp1", "ls /var/lib/etcd /etc/kubernetes/pki | grep -v : | xargs"), "");
    for which in MAPS {
        assert!(!config_map(world, which).contains(FIRST), "{which}");
    }
    for node in world.get("nodes").keys() {
        assert_eq!(world.shell(node, &format!("grep -l {FIRST} /etc/kubernetes/*.conf; true")), "");
    }
    let servers =
        |line: fn(&str) -> String| ["10.77.0.31", "10.77.0.32", "10.77.0.33"].map(line).concat();
    let nginx = servers(|at| format!("    server {at}:6443;\n"));
    let haproxy = servers(|at| format!("\n  server api-{at} {at}:6443 check verify none"));
    assert_eq!(
        world.shell("worker1", "cat /etc/nginx/nginx.conf /etc/haproxy/haproxy.cfg"),
        format!(
            "upstream api {{\n{nginx}    }}\n  server {{\nbackend api\n  default-server rise 2{haproxy}"
        )
    );

    world.lab.power_off("cp1").unwrap();
    expect_words(
        &world.change("apply", 0),
        &["https://10.77.0.11:6443 is down, so https://10.77.0.3"],
    );
    world.edit_site("{kubeconfig: first}", "{kubeconfig: kubeconfig}");
    peers::expect_each_to_serve_like_the_first(world, &["spare1", "spare2", "spare3"]);
    change_endpoint(world, &MAPS[2..], "10.77.0.31", "api.lab");
    change_endpoint(world, &MAPS[..2], &format!("{VIRTUAL_ADDRESS}:"), "api.lab:");
    world.expect_healthy();
}

pub fn with_one_dead_no_other_may_go(world: &World) {
    world.lab.power_off("spare3").unwrap();
    for line in [
        "node remove control-plane-02 --allow-even",
        "node replace control-plane-02",
        "pool scale control-plane 5",
    ] {
        let said = world.change(line, 3);
        expect_words(
            &said,
            &[
                "the etcd member control-plane-03 at 10.77.0.33 is not healthy",
                "Nothing was changed",
            ],
        );
    }
}

pub fn a_dead_host_goes_before_its_replacement_comes(world: &World) {
    let said = world.change_within("15m", "node replace control-plane-03", 0);
    let at = |words| said.find(words).unwrap_or_else(|| panic!("no {words:?}"));
    assert!(at("removing the etcd member control-plane-03") < at("running kubeadm join"));
    world.expect_members(
        "control-plane-04",
        &["control-plane-01", "control-plane-02", "control-plane-04"],
    );
    world.edit_site("        - {name: spare3, address: 10.77.0.33}\n", "");
    world.expect_healthy();
}

pub fn back_to_one_past_a_pause_and_a_death(world: &World) {
    let all = ["control-plane-01", "control-plane-02", "control-plane-04"];
    world.edit_site(AUTOMATIC, "loadBalancer: {}");
    let said =
        world.change("pool scale control-plane 1 --remove control-plane-02,control-plane-04", 3);
    expect_words(&said, &["take 10.77.0.32 out of the load balancer or DNS name api.lab:6443"]);
    world.expect_members(all[0], &all);

    // The hook holds the engine after its first check, and another member dies meanwhile.
    let hook = "echo $POOLKEEPER_ACTION $POOLKEEPER_NODE $POOLKEEPER_ADDRESS >>told; until [ -e go ]; do sleep 0.1; done";
    world.edit_site("loadBalancer: {}", &format!("loadBalancer: {{command: [sh, -c, '{hook}']}}"));
    std::thread::scope(|scope| {
        let apply = scope.spawn(|| world.change("apply", 3));
        until("the hook", || world.lab.dir().join("told").exists());
        world.shell("spare4", "pkill -STOP -x etcd");
        fs::write(world.lab.dir().join("go"), "").unwrap();
        expect_words(
            &apply.join().unwrap(),
            &["the etcd member control-plane-04 at 10.77.0.34 is not healthy"],
        );
    });
    world.shell("spare4", "pkill -CONT -x etcd; true");
    world.expect_members(all[0], &all);

    world.change_within("15m", "apply", 0);
    world.expect_members(all[0], &all[..1]);
    world.expect_pool_on("control-plane", &["spare1"]);
    let told = fs::read_to_string(world.lab.dir().join("told")).unwrap();
    assert!(
        told.ends_with("remove control-plane-02 10.77.0.32\nremove control-plane-04 10.77.0.34\n"),
        "{told}"
    );
    world.expect_free("spare2");
    peers::expect_no_key_on(world, "spare2");
    world.expect_healthy();
}
