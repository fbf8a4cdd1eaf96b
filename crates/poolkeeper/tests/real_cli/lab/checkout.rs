//! A lab that a Kubespray checkout has built.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use poolkeeper_lab::{Lab, Options, Playbooks};
use serde_json::Value;

use super::world::World;

/// Runs the scenarios in such a lab. They must leave the checkout as it was.
pub fn in_a_lab(options: Options, scenarios: impl FnOnce(&World)) {
    let checkout = std::env::var_os("POOLKEEPER_KUBESPRAY").map(PathBuf::from);
    let checkout = checkout.expect("set POOLKEEPER_KUBESPRAY to a Kubespray checkout");
    let untouched = modification_times(&checkout);
    let folder = tempfile::tempdir().unwrap();
    let options = Options { kubespray: Some(checkout.clone()), ..options };
    // A lab of the person's own is still there to look at after a failure.
    let lab = match std::env::var_os("POOLKEEPER_KUBESPRAY_LAB") {
        Some(dir) => Lab::open(dir),
        None => Lab::up(folder.path(), &options),
    };
    let world = World { lab: lab.unwrap() };
    if !world.lab.dir().join("pools.yaml").exists() {
        world.lab.import(Path::new(env!("CARGO_BIN_EXE_poolkeeper"))).unwrap();
    }
    if std::env::var_os("POOLKEEPER_FROM").is_none() {
        world.expect_settled();
    }
    scenarios(&world);
    assert!(modification_times(&checkout) == untouched, "the checkout was written to");
}

/// As its operator would.
pub fn run_by_hand(world: &World, playbook: &str, options: &[String]) {
    let checkout = PathBuf::from(std::env::var_os("POOLKEEPER_KUBESPRAY").unwrap());
    let playbooks = Playbooks::of(&checkout).unwrap();
    playbooks.run(&world.lab, "playbooks/facts.yml", &[]).unwrap();
    playbooks.run(&world.lab, playbook, options).unwrap();
    // It leaves a token that lasts a day.
    world.kubectl(&format!("delete secret --namespace=kube-system {}", world.tokens().join(" ")));
}

/// Runs the playbook on a worker, and sees that it restarts nothing there.
pub fn expect_no_restart(world: &World, playbook: &str, node: &str) {
    let running = || {
        let units = "systemctl show --property=MainPID,InvocationID kubelet containerd";
        world.shell(
            node,
            &format!("{units}; ctr --namespace k8s.io tasks list | grep RUNNING | sort"),
        )
    };
    let before = running();
    run_by_hand(world, playbook, &[format!("--limit={node}")]);
    assert_eq!(running(), before);
}

/// Every file and folder below `folder`.
pub fn walk(folder: &Path) -> Vec<PathBuf> {
    let below = |path: PathBuf| {
        let inner = if path.is_dir() && !path.is_symlink() { walk(&path) } else { Vec::new() };
        [path].into_iter().chain(inner)
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| below(entry.unwrap().path())).collect()
}

fn modification_times(folder: &Path) -> BTreeMap<PathBuf, SystemTime> {
    let time = |path: &Path| path.symlink_metadata().unwrap().modified().unwrap();
    walk(folder).into_iter().map(|path| (path.clone(), time(&path))).collect()
}

/// As the checkout's own Ansible reads it.
pub fn inventory(world: &World) -> Value {
    let site = fs::read_to_string(world.lab.site()).unwrap();
    let venv = site.lines().find_map(|line| line.trim().strip_prefix("venv: ")).unwrap();
    let venv: PathBuf = serde_json::from_str(venv).unwrap();
    let mut list = world.lab.command(venv.join("bin/ansible-inventory"));
    list.args(["--list", "--inventory=inventory/inventory.ini"]).env("LC_ALL", "C.UTF-8");
    let output = list.current_dir(world.lab.dir()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}
