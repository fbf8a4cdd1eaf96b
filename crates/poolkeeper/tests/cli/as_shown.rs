//! What runs is what was shown, whatever else happens meanwhile, and what is advised works.

use serde_json::{Value, json};

use crate::support::drain::*;
use crate::support::{Running, Sandbox, machines_to, wait_until};

#[test]
fn a_plan_holds_until_it_has_run() {
    Sandbox::up().play(&[
        a_yes_is_for_the_target_that_was_shown,
        two_scale_downs_never_rely_on_each_others_nodes,
        a_pool_is_not_shrunk_by_way_of_a_soak_or_a_rollback,
        an_evicting_taint_is_forecast,
        an_edit_of_the_pool_never_ends_a_soak,
        every_blocker_shows_at_once,
    ]);
}

#[test]
fn advice_works_and_nothing_is_passed_over_in_silence() {
    Sandbox::up().play(&[
        a_replacement_can_be_rolled_back,
        a_replacement_in_a_paused_roll_is_recorded_for_its_resumption,
        a_pool_that_states_no_size_is_rolled_at_the_one_it_has,
        a_new_provider_is_named_and_a_roll_moves_to_it,
        a_forecast_that_may_not_read_blocks,
        a_token_that_cannot_be_revoked_is_reported,
    ]);
}

fn clear(sandbox: &Sandbox, pools: &[&str]) {
    sandbox.fault("");
    sandbox.kubectl("delete deployments,poddisruptionbudgets --all --cascade=foreground");
    for pool in pools {
        sandbox.ok(&format!("pool delete {pool} --yes"));
    }
}

fn patch_pool(sandbox: &Sandbox, pool: &str, spec: Value) {
    sandbox.kubectl(&format!("patch nodepool {pool} --type merge -p {}", json!({"spec": spec})));
}

fn asking(sandbox: &Sandbox, command: &str) -> Running {
    let mut running = sandbox.spawn_on_terminal(command);
    running.wait_for("[y/N]");
    running
}

fn add_load(sandbox: &Sandbox, mut template: Value, replicas: u32, cpu: &str) {
    let app = template["metadata"]["labels"]["app"].as_str().unwrap().to_owned();
    template["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": cpu}});
    create(sandbox, &[deployment(replicas, template)]);
    await_serving(sandbox, &app, replicas as usize);
}

fn a_yes_is_for_the_target_that_was_shown(sandbox: &Sandbox) {
    sandbox.ok("pool create aim --size 1 --yes");
    patch_pool(sandbox, "aim", json!({"machine": {"image": "shown"}}));
    let mut applying = asking(sandbox, "apply --pool aim");
    patch_pool(sandbox, "aim", json!({"machine": {"image": "other"}}));
    applying.type_in("y\n");
    applying.wait().exits(3).says("changed or deleted by someone else");
    assert_eq!(sandbox.machines_of("aim"), ["aim-01"]);

    // Nor does a run that has begun make anything else.
    sandbox.fault("--boot-delay 1h");
    let mut rolling = sandbox.spawn("apply --pool aim --yes");
    rolling.wait_for("booting");
    patch_pool(sandbox, "aim", json!({"machine": {"image": "third"}}));
    sandbox.fault("");
    rolling.wait().exits(3).says("not-approved");
    assert!(!sandbox.get("machines.poolkeeper.dev").to_string().contains("third"));
    clear(sandbox, &["aim"]);
}

fn two_scale_downs_never_rely_on_each_others_nodes(sandbox: &Sandbox) {
    let mut app = template("either", "");
    app["spec"]["nodeSelector"] = json!({"tier": "x"});
    sandbox.ok("pool create used --size 1 --label tier=x --yes");
    add_load(sandbox, app, 1, "1500m");
    sandbox.ok("pool create spare --size 1 --label tier=x --yes");

    let mut first = asking(sandbox, "pool scale used 0");
    sandbox.ok("pool scale spare 0 --yes");
    first.type_in("y\n");
    first.wait().exits(3).says("will-not-fit");
    assert_eq!(sandbox.get("nodepool used")["spec"]["size"], 1);

    // The other way round: the pod is not on the nodes that this plan takes, and needs them.
    sandbox.ok("pool scale spare 1 --yes");
    create(sandbox, &[budget("either", "either", 1)]);
    await_healthy(sandbox, "either", 1);
    let mut held = sandbox.spawn("pool scale used 0 --yes --wait-for-budgets");
    held.wait_for("waiting for budget");
    let second = sandbox.run("pool scale spare 0 --yes").exits(3);
    second.says("together with the change under way in pool used");
    sandbox.kubectl("delete pdb either");
    held.wait().exits(0);
    await_serving(sandbox, "either", 1);

    sandbox.ok("pool scale used 1 --yes");
    let both = ["used", "spare"].map(|pool| sandbox.spawn(&format!("pool scale {pool} 0 --yes")));
    let mut statuses = both.map(|running| running.wait().status);
    statuses.sort();
    assert_eq!(statuses, [0, 3]);
    await_serving(sandbox, "either", 1);
    clear(sandbox, &["used", "spare"]);
}

fn a_pool_is_not_shrunk_by_way_of_a_soak_or_a_rollback(sandbox: &Sandbox) {
    sandbox.ok("pool create full --size 2 --yes");
    add_load(sandbox, template("full", "full"), 2, "1500m");
    sandbox
        .run("pool roll full --image next --soak manual --yes")
        .exits(3)
        .says("awaiting-promotion");
    await_serving(sandbox, "full", 2);

    sandbox.run("pool scale full 1 --yes").exits(3).says("blocker (will-not-fit)");
    assert_eq!(sandbox.get("nodepool full")["spec"]["size"], 2);
    patch_pool(sandbox, "full", json!({"size": 1}));
    for command in ["rollback", "promote"] {
        sandbox.run(&format!("pool {command} full --yes")).exits(3).says("blocker (will-not-fit)");
    }
    assert_eq!(sandbox.machines_of("full").len(), 4);
    patch_pool(sandbox, "full", json!({"size": 2}));
    sandbox.ok("pool rollback full --yes");
    await_serving(sandbox, "full", 2);
    clear(sandbox, &["full"]);
}

fn an_evicting_taint_is_forecast(sandbox: &Sandbox) {
    sandbox.ok("pool create dns --size 1 --yes");
    let mut tolerant = template("tolerant", "dns");
    tolerant["spec"]["tolerations"] = json!([{"key": "batch", "operator": "Exists"}]);
    create(
        sandbox,
        &[deployment(1, template("dns", "dns")), deployment(1, with_empty_dir(tolerant))],
    );
    let [dns, _] = ["dns", "tolerant"].map(|app| await_serving(sandbox, app, 1));

    let blocked = sandbox.run("pool update dns --taint batch=yes:NoExecute --yes -o json").exits(3);
    assert_eq!(holdups(&blocked), [format!("will-not-fit default/{}", dns[0])]);
    assert_eq!(sandbox.get("nodepool dns")["spec"]["taints"], Value::Null);
    clear(sandbox, &["dns"]);
}

fn an_edit_of_the_pool_never_ends_a_soak(sandbox: &Sandbox) {
    apply_pool(sandbox, "web", "size: 1").exits(0);
    sandbox.run("pool roll web --flavor large --soak manual --yes").exits(3);
    for spec in ["size: 1", "size: 1, rollout: {soak: 1s}", "size: 1, rollout: {strategy: Surge}"] {
        apply_pool(sandbox, "web", spec).exits(3).says("awaiting-promotion");
    }
    patch_pool(sandbox, "web", json!({"rollout": null}));
    sandbox.run("apply --yes").exits(3).says("awaiting-promotion");
    assert_eq!(sandbox.machines_of("web"), ["web-01", "web-02"]);

    // A person who names another soak for this roll means it.
    sandbox.ok("pool roll web --soak 1s --yes");
    assert_eq!(sandbox.machines_of("web"), ["web-02"]);
    clear(sandbox, &["web"]);
}

fn every_blocker_shows_at_once(sandbox: &Sandbox) {
    sandbox.ok("pool create tight --size 1 --yes");
    let mut never = budget("tight", "tight", 0);
    never["spec"] = json!({"maxUnavailable": 0, "selector": never["spec"]["selector"]});
    create(sandbox, &[deployment(1, with_empty_dir(template("tight", "tight"))), never]);
    await_healthy(sandbox, "tight", 1);
    sandbox.fault(&format!("--quota {}", sandbox.machines().len()));

    let blocked = sandbox.run("pool roll tight --image next --yes").exits(3);
    let said = blocked.says("(quota)").says("(local-data)").never_says("add a replica").stdout;
    assert!(
        said.find("--wait-for-budgets").unwrap() < said.find("--ignore-budgets").unwrap(),
        "{said}"
    );
    clear(sandbox, &["tight"]);
}

fn a_replacement_can_be_rolled_back(sandbox: &Sandbox) {
    apply_pool(sandbox, "sick", "size: 1, rollout: {healthTimeout: 2s}").exits(0);
    // A label that the pool does not set, and so the new node lacks.
    sandbox.kubectl("label node sick-01 disk=ssd");
    let mut pod = template("sick", "sick");
    pod["spec"]["nodeSelector"]["disk"] = "ssd".into();
    create(sandbox, &[deployment(1, pod)]);
    await_serving(sandbox, "sick", 1);
    sandbox.run("node replace sick-01 --yes").exits(3).says("run: poolkeeper pool rollback sick");

    sandbox.ok("pool rollback sick --yes");
    assert_eq!(sandbox.machines_of("sick"), ["sick-01"]);
    await_serving(sandbox, "sick", 1);
    sandbox.ok("plan --exit-code");
    clear(sandbox, &["sick"]);
}

fn a_replacement_in_a_paused_roll_is_recorded_for_its_resumption(sandbox: &Sandbox) {
    sandbox.ok("pool create held --size 1 --yes");
    sandbox.run("pool roll held --image next --soak manual --yes").exits(3);
    sandbox.ok("pool pause held --yes");
    sandbox.run("node replace held-02 --yes").exits(3).says("pool resume held");
    assert_eq!(sandbox.machines_of("held"), ["held-01", "held-02"]);
    let resumed = sandbox.json("pool resume held --dry-run");
    assert_eq!(machines_to("create", &resumed), ["held-03"]);
    clear(sandbox, &["held"]);
}

fn a_pool_that_states_no_size_is_rolled_at_the_one_it_has(sandbox: &Sandbox) {
    let head = "apiVersion: poolkeeper.dev/v1\nkind: NodePool\nmetadata: {name: git}";
    sandbox.kubectl_apply(&format!(
        "{head}\nspec: {{minSize: 2, maxSize: 4, machine: {{flavor: small}}}}"
    ));
    sandbox.ok("apply --yes");
    patch_pool(sandbox, "git", json!({"machine": {"flavor": "large"}}));
    assert_eq!(machines_to("create", &sandbox.json("plan --pool git")), ["git-03", "git-04"]);
    sandbox.ok("apply --yes");
    assert_eq!(sandbox.machines_of("git"), ["git-03", "git-04"]);
    clear(sandbox, &["git"]);
}

fn a_new_provider_is_named_and_a_roll_moves_to_it(sandbox: &Sandbox) {
    let site = sandbox.read("poolkeeper.yaml");
    sandbox.ok("pool create moved --size 1 --yes");
    sandbox.write(
        "poolkeeper.yaml",
        &site.replace("providers:\n", "providers:\n  other: {sandbox: {dir: .}}\n"),
    );
    apply_pool(sandbox, "moved", "provider: other")
        .exits(0)
        .says("run: poolkeeper pool roll moved");
    sandbox.ok("pool show moved").says("stay where they are (moved-01)");

    sandbox.ok("pool roll moved --yes");
    assert_eq!(sandbox.machines_of("moved"), ["moved-02"]);
    assert_eq!(sandbox.get("machines.poolkeeper.dev moved-02")["spec"]["provider"], "other");
    clear(sandbox, &["moved"]);
    sandbox.write("poolkeeper.yaml", &site);
}

/// Writes NAME.yaml, a site file whose user may do all but these verbs on this resource.
fn limit(sandbox: &Sandbox, name: &str, resource: &str, denied: &[&str]) {
    let verbs = ["get", "list", "watch", "create", "patch", "delete", "deletecollection"];
    let core = "nodes pods pods/eviction namespaces persistentvolumes secrets configmaps events";
    let rule = |own: &str| {
        let verbs = verbs.iter().filter(|verb| own != resource || !denied.contains(verb));
        json!({"apiGroups": [""], "resources": [own], "verbs": Vec::from_iter(verbs)})
    };
    let groups = [
        "poolkeeper.dev",
        "apiextensions.k8s.io",
        "apps",
        "policy",
        "storage.k8s.io",
        "coordination.k8s.io",
    ];
    let rest = json!({"apiGroups": groups, "resources": ["*"], "verbs": ["*"]});
    let rules = Value::from_iter(core.split(' ').map(rule).chain([rest]));
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules});
    create(sandbox, &[role]);
    sandbox.kubectl(&format!("create serviceaccount {name}"));
    sandbox.kubectl(&format!(
        "create clusterrolebinding {name} --clusterrole {name} --serviceaccount default:{name}"
    ));
    let mut config: Value =
        serde_json::from_str(&sandbox.kubectl("config view --raw -o json")).unwrap();
    config["users"][0]["user"] = json!({"token": sandbox.kubectl(&format!("create token {name}"))});
    sandbox.write(&format!("{name}.conf"), &config.to_string());
    let site = sandbox
        .read("poolkeeper.yaml")
        .replace("kubeconfig: kubeconfig", &format!("kubeconfig: {name}.conf"));
    sandbox.write(&format!("{name}.yaml"), &site);
    wait_until("the role is in force", || {
        sandbox.run(&format!("--site {name}.yaml pool list")).status == 0
    });
}

fn a_forecast_that_may_not_read_blocks(sandbox: &Sandbox) {
    sandbox.ok("pool create blind --size 2 --yes");
    for resource in ["namespaces", "persistentvolumes"] {
        limit(sandbox, resource, resource, &["list"]);
        let blocked =
            sandbox.run(&format!("--site {resource}.yaml pool scale blind 1 --yes")).exits(3);
        blocked.says("blocker (unknown)").says(&format!("cannot list resource \"{resource}\""));
    }
    assert_eq!(sandbox.machines_of("blind").len(), 2);
    clear(sandbox, &["blind"]);
}

fn a_token_that_cannot_be_revoked_is_reported(sandbox: &Sandbox) {
    limit(sandbox, "keeper", "secrets", &["delete", "deletecollection"]);
    let created =
        sandbox.ok("--site keeper.yaml pool create leaky --size 1 --yes").says("(join-token-left)");
    let secret = sandbox.kubectl("-n kube-system get secrets -l poolkeeper.dev/join-token -o name");
    let said = created.never_says(secret.rsplit('-').next().unwrap()).stderr;
    sandbox.run("doctor").exits(3).says("join-token-left");

    sandbox.kubectl(said.split("run: kubectl ").nth(1).unwrap().lines().next().unwrap());
    sandbox.ok("doctor");
}
