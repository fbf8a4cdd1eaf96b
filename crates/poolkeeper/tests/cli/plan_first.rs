//! Nothing is written before a yes, and what is printed suits its reader.

use serde_json::{Value, json};

use crate::support::{Sandbox, machines_to};

const CHANGES: [&str; 9] = [
    "pool create web --size 2",
    "pool scale spare 0",
    "pool update spare --label tier=web",
    "pool delete spare",
    "pool release spare",
    "node drain spare-01",
    "node remove spare-01",
    "apply -f pools.yaml",
    "uninstall",
];
const READINGS: [&str; 11] = [
    "plan",
    "plan -f pools.yaml",
    "pool list",
    "pool show spare",
    "node list",
    "node show spare-01",
    "run list",
    "run show last",
    "run logs last",
    "import --dry-run",
    "sandbox machines .",
];
const POOLS: &str = "\
apiVersion: poolkeeper.dev/v1
kind: NodePool
metadata: {name: filed}
spec: {size: 2, labels: {on: 'yes', version: '1.10'}}
";
const ESCAPE: &str = "\x1b[";

#[test]
fn commands_plan_first_and_print_for_their_reader() {
    let sandbox = Sandbox::up();
    sandbox.ok("pool create spare --size 1 --yes");
    sandbox.write("pools.yaml", POOLS);
    sandbox.play(&[
        nothing_is_written_without_a_yes,
        a_plan_is_the_same_every_time_and_is_what_happens,
        json_and_yaml_say_the_same,
        a_pipe_gets_plain_lines,
        a_terminal_is_asked_and_gets_live_rows,
        a_yes_does_not_cover_what_changed_while_the_question_stood,
    ]);
}

fn nothing_is_written_without_a_yes(sandbox: &Sandbox) {
    // Work is pending, so that a reader has something that it might be tempted to do.
    sandbox.kubectl("label node spare-01 ng-");
    let before = sandbox.fingerprint();
    for reading in READINGS {
        sandbox.ok(reading);
    }
    for change in CHANGES {
        sandbox.ok(&format!("{change} --dry-run --yes")).says("Plan for cluster sandbox");
        sandbox.run(change).exits(2).says("--yes");
        let mut asking = sandbox.spawn_on_terminal(change);
        asking.wait_for("[y/N]");
        asking.type_in("\n");
        asking.wait().exits(1).says("nothing was changed");
    }
    assert_eq!(sandbox.fingerprint(), before);
    sandbox.ok("apply --yes");
    assert_ne!(sandbox.fingerprint(), before);
}

fn a_plan_is_the_same_every_time_and_is_what_happens(sandbox: &Sandbox) {
    sandbox.ok("plan --exit-code").says("Nothing to do");
    let plan = || sandbox.run("plan -f pools.yaml --exit-code -o json").exits(4);
    let first = plan();
    assert_eq!(plan().stdout, first.stdout);
    let first = first.json();
    assert_eq!(sandbox.json("apply -f pools.yaml --dry-run"), first);
    let create = json!({"action": "create", "pool": "filed", "machine": "filed-01"});
    assert!(first["steps"].as_array().unwrap().contains(&create), "{first}");
    assert_eq!(first["findings"], json!([]));

    let outcome = sandbox.json("apply -f pools.yaml --yes");
    assert_eq!((&outcome["steps"], &outcome["phase"]), (&first["steps"], &json!("Succeeded")));
    assert_eq!(sandbox.machines_of("filed"), machines_to("create", &first));
}

fn json_and_yaml_say_the_same(sandbox: &Sandbox) {
    let yaml = |line: &str| -> Value {
        serde_saphyr::from_str(&sandbox.ok(&format!("{line} -o yaml")).stdout).unwrap()
    };
    let dry_runs = CHANGES.map(|change| format!("{change} --dry-run"));
    let others =
        ["node verify spare-01", "run cancel last", "sandbox fault .", "node show filed-01"];
    for line in dry_runs.iter().map(String::as_str).chain(READINGS).chain(others) {
        assert_eq!(yaml(line), sandbox.json(line), "{line}");
    }
    assert_eq!(yaml("node drain spare-01 --yes")["phase"], "Succeeded");
    assert_eq!(sandbox.json("node uncordon spare-01 --yes")["phase"], "Succeeded");
    assert_eq!(sandbox.json("apply --yes")["steps"], json!([]));
    assert!(sandbox.json("sandbox up .")["site"].is_string());
}

fn a_pipe_gets_plain_lines(sandbox: &Sandbox) {
    let output = sandbox.ok("pool create piped --size 1 --yes").never_says(ESCAPE).never_says("\r");
    for progress in ["Plan for cluster", "piped-01  joined", "piped-01  proven"] {
        assert!(output.stderr.contains(progress) && !output.stdout.contains(progress), "{output}");
    }
    let results: Vec<&str> = output.stdout.lines().collect();
    assert_eq!(results[0], "pool piped: 1 of 1 nodes ready");
    let runs = sandbox.ok("run list").never_says(ESCAPE).stdout;
    let newest: Vec<&str> = runs.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(results[1..], [format!("Done in {} (run {}).", newest[3], newest[0])]);
}

fn a_terminal_is_asked_and_gets_live_rows(sandbox: &Sandbox) {
    sandbox.fault("--boot-delay 1h");
    let mut terminal = sandbox.spawn_on_terminal("pool create live --size 2");
    terminal.wait_for("[y/N]");
    terminal.type_in("y\n");
    terminal.wait_for("booting");
    sandbox.fault("");
    let shown = terminal.wait().exits(0).stderr;
    let (_, last_frame) = shown.rsplit_once(&format!("{ESCAPE}2A")).expect("two rows are redrawn");
    for (row, node) in last_frame.lines().zip(["live-01", "live-02"]) {
        assert!(["✓", node, "proven"].iter().all(|part| row.contains(part)), "{last_frame}");
    }
}

fn a_yes_does_not_cover_what_changed_while_the_question_stood(sandbox: &Sandbox) {
    sandbox.ok("pool create raced --size 3 --yes");
    let overtaken = |line: &str, size: u32| {
        let mut asking = sandbox.spawn_on_terminal(line);
        asking.wait_for("[y/N]");
        sandbox.kubectl(&format!("scale nodepool raced --replicas {size}"));
        asking.type_in("y\n");
        asking.wait().exits(3)
    };
    overtaken("pool scale raced 1", 2).says("changed or deleted by someone else");
    assert_eq!(sandbox.machines_of("raced").len(), 3);
    overtaken("apply", 0).says("not in the approved plan");
    assert_eq!(sandbox.machines_of("raced"), ["raced-01", "raced-02"]);
}
