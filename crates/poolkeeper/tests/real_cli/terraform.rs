//! The terraform provider and its scaffold, with real OpenTofu and a root that needs no cloud.

use std::fs;

use poolkeeper_lab::tofu::{PLAIN_POOL, Root, Tool};
use serde_json::json;

use crate::support::{Folder, Sandbox, names, wait_until};

#[test]
fn scaffold_shows_its_files_and_overwrites_none() {
    let folder = Folder::new();
    folder.ok("terraform scaffold openstack infra --dry-run").says("+ infra/poolkeeper.tf");
    let mut asking = folder.spawn_on_terminal("terraform scaffold openstack infra");
    asking.wait_for("Go ahead?");
    asking.type_in("n\n");
    asking.wait().exits(1);
    assert!(!folder.path("infra").exists());

    folder.ok("terraform scaffold openstack infra").says("root: infra").says("init");
    assert!(folder.read("infra/poolkeeper.tf").contains("./modules/poolkeeper-openstack"));
    assert_eq!(folder.json("terraform scaffold openstack infra")["changed"], false);
    folder.run("terraform scaffold vsphere infra").exits(2).says("exists and differs");
    assert!(!folder.path("infra/modules/poolkeeper-vsphere").exists());
}

#[test]
fn pools_grow_and_shrink_through_a_root_module() {
    let root = Root::new(Tool::Tofu);
    let sandbox = Sandbox::up();
    let mut settings = root.settings();
    settings["flavors"] = json!({"small": {"cpu": 2, "memoryGiB": 4, "monthlyPrice": 12.5}});
    settings["flavor"] = "small".into();
    let provider = format!("providers:\n  infra: {}\n", json!({"terraform": settings}));
    sandbox.write(
        "poolkeeper.yaml",
        &sandbox.read("poolkeeper.yaml").replace("providers:\n", &provider),
    );

    a_missing_output_is_one_message(&sandbox, &root);
    a_chosen_node_goes_alone(&sandbox, &root);
    drift_blocks_the_plan_and_doctor_warns(&sandbox, &root);
    a_killed_apply_is_finished(&sandbox, &root);
    a_counted_node_is_adopted(&sandbox, &root);
}

const CREATE: &str = "pool create web --size 3 --provider infra --yes";

fn nodes(sandbox: &Sandbox) -> Vec<String> {
    names(&sandbox.list("nodes -l poolkeeper.dev/pool=web"))
}

fn machine_id(root: &Root, name: &str) -> String {
    root.ids()[&format!("terraform_data.machine[\"{name}\"]")].clone()
}

fn a_missing_output_is_one_message(sandbox: &Sandbox, root: &Root) {
    root.write("pool.tf", &PLAIN_POOL.replace("output \"poolkeeper_", "output \""));
    let before = root.files();
    let output = sandbox.run(CREATE).exits(3);
    let said = output.stdout.clone() + &output.stderr;
    assert_eq!(said.matches("has no output \"poolkeeper_machines\"").count(), 1, "{output}");
    assert_eq!(root.files(), before);
    root.write("pool.tf", PLAIN_POOL);
}

fn a_chosen_node_goes_alone(sandbox: &Sandbox, root: &Root) {
    sandbox.ok(CREATE).says("$37.50");
    let provider_id = format!("plain://{}", machine_id(root, "web-02"));
    assert_eq!(sandbox.get("node web-02")["spec"]["providerID"], provider_id);

    let mut rest = root.ids();
    rest.retain(|address, _| !address.contains("web-02"));
    sandbox.ok("pool scale web 2 --remove web-02 --yes");
    assert_eq!((nodes(sandbox), root.ids()), (vec!["web-01".into(), "web-03".into()], rest));
}

fn drift_blocks_the_plan_and_doctor_warns(sandbox: &Sandbox, root: &Root) {
    root.write("db.tf", "resource \"terraform_data\" \"db\" {}");
    let before = (root.files(), sandbox.fingerprint());
    sandbox.run("pool scale web 1 --yes").exits(3).says("create terraform_data.db");
    sandbox.run("doctor").says("local-state").says("create terraform_data.db");
    assert_eq!((root.files(), sandbox.fingerprint()), before);
    root.write("db.tf", "");
}

fn a_killed_apply_is_finished(sandbox: &Sandbox, root: &Root) {
    fs::write(root.beside("hold"), "").unwrap();
    let began = || {
        fs::read_dir(root.beside(""))
            .unwrap()
            .flatten()
            .filter(|entry| entry.file_name().to_string_lossy().starts_with("began-"))
    };
    began().for_each(|file| fs::remove_file(file.path()).unwrap());
    let growing = sandbox.spawn("pool scale web 4 --yes");
    wait_until("both creates have begun", || began().count() == 2);
    growing.kill();
    wait_until("the state has both", || {
        root.ids().keys().filter(|address| address.contains(".machine")).count() == 4
    });

    fs::remove_file(root.beside("hold")).unwrap();
    sandbox.ok("apply --yes");
    assert_eq!((nodes(sandbox).len(), root.ids().len()), (4, 12));
    for name in nodes(sandbox) {
        let record = sandbox.get(&format!("machines.poolkeeper.dev {name}"));
        assert!(record["status"].to_string().contains(&machine_id(root, &name)), "{record}");
    }
    root.assert_clean();
}

fn a_counted_node_is_adopted(sandbox: &Sandbox, root: &Root) {
    let workers = sandbox.list("nodes -l poolkeeper.dev/pool=default-worker");
    let address = |node: &serde_json::Value| node["status"]["addresses"][0]["address"].clone();
    let addresses = json!(workers.iter().map(address).collect::<Vec<_>>());
    let counted = format!(
        "resource \"terraform_data\" \"worker\" {{\n  count = 3\n  input = {{ name = \
         \"default-worker-0${{count.index + 1}}\", address = {addresses}[count.index] }}\n}}\n"
    );
    root.write("old.tf", &counted);
    root.run("apply -auto-approve");
    let own = format!("each.value.adopted != null ? {} : cidrhost(", addresses[1]);
    root.replace("pool.tf", "cidrhost(", &own);
    // Without its record, a node is imported as someone else's.
    sandbox.kubectl("delete machines.poolkeeper.dev default-worker-02");
    sandbox.ok("apply --yes");
    let (id, before) = (root.ids()["terraform_data.worker[1]"].clone(), root.files());

    let adopt = "node adopt default-worker-02 --provider infra";
    sandbox.ok(&format!("{adopt} --dry-run")).says("move terraform_data.worker[1]");
    assert_eq!(root.files(), before);
    sandbox.ok(&format!("{adopt} --yes"));
    assert_eq!(machine_id(root, "default-worker-02"), id);
    let record = sandbox.get("machines.poolkeeper.dev default-worker-02");
    assert!(record["status"].to_string().contains(&id), "{record}");
    root.assert_clean();
}
