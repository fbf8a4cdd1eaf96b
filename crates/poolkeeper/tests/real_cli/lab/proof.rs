//! Hosts that join and turn Ready, and still cannot work. All four spares are free, before and after.

use std::fs;

use poolkeeper_lab::{BUSYBOX_IMAGE, PAUSE_IMAGE};
use serde_json::{Value, json};

use super::running::Running;
use super::world::{World, expect_words, items, name, text};

const SPARES: [&str; 4] = ["spare1", "spare2", "spare3", "spare4"];
const POD_TRAFFIC: &str = "udp dport 8472";
const SERVICE_RANGE: &str = "ip daddr 10.96.0.0/16";
const DNS: &str = "meta l4proto { tcp, udp } th dport 53";

/// It has room at the preflight, and none by the time that the kubelet runs.
const FILLING_DISK: &str = "set -e; mount -t tmpfs -o size=4G tmpfs /var/lib/kubelet
printf '[Service]\\nExecStartPre=mount -o remount,size=100M /var/lib/kubelet\\n' >/etc/systemd/system/kubelet.service.d/full.conf
systemctl daemon-reload";

fn drop_packets(world: &World, host: &str, which: &str) {
    let chain = format!("chain in {{ type filter hook prerouting priority raw; {which} drop; }}");
    world.shell(host, &format!("echo 'table inet fault {{\n{chain}\n}}' | nft -f -"));
}

fn edit_site(world: &World, edit: impl FnOnce(&mut Value)) {
    let mut site = serde_saphyr::from_str(&fs::read_to_string(world.lab.site()).unwrap()).unwrap();
    edit(&mut site);
    fs::write(world.lab.site(), site.to_string()).unwrap();
}

/// Each check's verdict, by its name.
fn verify(world: &World, node: &str, status: i32) -> Value {
    let output = world.command(&format!("node verify {node} -o json")).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(status), "{report:#}");
    items(&report["checks"])
        .iter()
        .map(|check| (text(&check["name"]), check["verdict"].clone()))
        .collect()
}

pub fn each_broken_host_is_named_with_its_cause_and_gets_no_workload(world: &World) {
    edit_site(world, |site| {
        let hosts = &mut site["providers"]["hosts"]["static"];
        (hosts["flavors"], hosts["hosts"][3]["flavor"]) =
            (json!({"gpu": {"gpus": 1}}), "gpu".into());
    });
    drop_packets(world, "spare1", SERVICE_RANGE);
    drop_packets(world, "spare2", DNS);
    world.shell("spare3", FILLING_DISK);
    drop_packets(world, "spare4", POD_TRAFFIC);
    world.kubectl(&format!("create deployment blue --image={PAUSE_IMAGE}"));
    world.kubectl("rollout status deployment blue");
    let selecting = json!({"spec": {"nodeSelector": {"poolkeeper.dev/pool": "bad"}}});
    world.kubectl(&format!("run eager --image={PAUSE_IMAGE} --overrides={selecting}"));
    let blue = || {
        (
            world.get("nodes")["worker1"]["spec"].clone(),
            world.get("pods -l app=blue").into_keys().next(),
        )
    };
    let before = blue();

    let mut create = Running::start(world, "pool create bad --size 3 --yes");
    let mut roll = Running::start(world, "pool roll default-worker --flavor gpu --yes");
    create.wait_for(&["bad-01 takes spare1, bad-02 takes spare2, bad-03 takes spare3"]);
    create.wait_for(&["bad-01", "cannot reach any Service, unlike on", "kube-proxy"]);
    create.wait_for(&["bad-02", "no answer from cluster DNS, unlike on", "port 53"]);
    create.wait_for(&["bad-03", "cannot prove: the disk of the kubelet's folder is full"]);
    roll.wait_for(&["cannot reach pods on other nodes, unlike on worker1", "UDP 8472"]);

    assert_eq!(blue(), before);
    assert!(world.get("pods")["eager"]["spec"]["nodeName"].is_null());
    assert!(world.nodes_of("bad").values().all(|node| node["spec"]["unschedulable"] == true));
    expect_words(&world.change("node rejoin bad-03", 3), &["/var/lib/kubelet is full"]);
    expect_words(&world.change("pool rollback default-worker", 0), &["back to its imported nodes"]);
    assert!(!roll.child.wait().unwrap().success());
    assert_eq!(blue(), before);

    // A node whose firewall is fixed passes, within the same wait.
    world.shell("spare1", "nft delete table inet fault");
    create.wait_for(&["bad-01", "proven and Ready"]);
    world.kubectl("delete pod/eager deployment/blue");
    world.change("pool delete bad", 0);
    let repair = "nft delete table inet fault; umount /var/lib/kubelet
        rm -f /etc/systemd/system/kubelet.service.d/full.conf; systemctl daemon-reload";
    SPARES.iter().for_each(|host| drop(world.shell(host, repair)));
    drop((create, roll));
    let as_before = json!({"spec": {"machine": null, "roll": null}});
    world.kubectl(&format!("patch nodepool default-worker --type=merge --patch={as_before}"));
    world.expect_settled();
}

pub fn a_gpu_pool_passes_with_a_stock_plugin_in_a_strict_namespace(world: &World) {
    edit_site(world, |site| site["proof"] = json!({"networkImage": BUSYBOX_IMAGE}));
    let said = world.change("pool create gpu --size 1", 3);
    expect_words(&said, &["so none was made", "proof.networkImage must be a CoreDNS"]);

    world.kubectl("create namespace strict");
    world.kubectl("label namespace strict pod-security.kubernetes.io/enforce=restricted");
    world.kubectl("create quota all -n strict --hard=requests.cpu=1,limits.cpu=4,requests.memory=1Gi,limits.memory=1Gi");
    edit_site(world, |site| site["proof"] = json!({"namespace": "strict"}));

    let kept_out =
        world.change("pool create gpu --size 1 --flavor gpu --taint gpu=true:NoSchedule", 3);
    expect_words(&kept_out, &["keeps out the GPU device plugin", "Nothing was changed"]);
    let said =
        world.change("pool create gpu --size 1 --flavor gpu --taint nvidia.com/gpu:NoSchedule", 0);
    assert!(
        !said.contains("not checked") && !said.contains("proven and Ready at 1.34.3;"),
        "{said}"
    );
    let node = &world.expect_pool_on("gpu", &["spare4"])["gpu-01"];
    assert_eq!(node["status"]["allocatable"]["nvidia.com/gpu"], "1");
}

pub fn what_is_broken_everywhere_is_not_held_against_a_node(world: &World) {
    drop_packets(world, "spare4", DNS);
    let alone = verify(world, "gpu-01", 1);
    assert_eq!(
        [&alone["dns"], &alone["pod-network"], &alone["service"]],
        ["failed", "passed", "passed"]
    );
    drop_packets(world, "worker1", DNS);
    assert_eq!(verify(world, "gpu-01", 0)["dns"], "broken-elsewhere");

    for host in ["spare4", "worker1"] {
        world.shell(host, "nft delete table inet fault");
    }
    let output = world.command("doctor --network").output().unwrap();
    expect_words(&String::from_utf8(output.stdout).unwrap(), &["ok    the network, from 3 nodes"]);
    world.change("pool delete gpu", 0);
    edit_site(world, |site| {
        site["proof"] = json!({"image": PAUSE_IMAGE});
        site["providers"]["hosts"]["static"]["hosts"][3]["flavor"].take();
    });
    world.expect_settled();
}

/// With no internet, and a host that does not even know the registry.
pub fn an_imported_site_needs_only_a_hosts_address(world: &World) {
    let host = world.lab.add_spare().unwrap();
    world.shell(&host.name(), "rm -r /etc/containerd");
    let (lab, folder) = (&world.lab, world.lab.dir().join("imported"));
    fs::create_dir(&folder).unwrap();
    let run = |line: &str| {
        let mut command = lab.command(env!("CARGO_BIN_EXE_poolkeeper"));
        let output = command.args(line.split(' ')).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    run("import --kubeconfig ../kubeconfig --ssh-user ops --ssh-key ../id_ed25519");
    let site = fs::read_to_string(folder.join("poolkeeper.yaml")).unwrap();
    expect_words(&site, &[PAUSE_IMAGE, "fromNodes: true", "containerdConfig", "containerdHosts"]);
    let hosts = format!("hosts: [{}]", host.site_entry());
    fs::write(folder.join("poolkeeper.yaml"), site.replace("hosts: []", &hosts)).unwrap();

    run("pool create first --size 1 --yes --timeout 5m");
    assert_eq!(
        world.expect_pool_on("first", &[&host.name()]).values().map(name).next(),
        Some("first-01")
    );
    run("pool delete first --yes --timeout 5m");
    lab.power_off(&host.name()).unwrap();
}
