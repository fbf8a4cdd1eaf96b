//! Bad input exits 2, says what, where and what to do, and writes nothing.

use serde_json::Value;

use crate::support::{Folder, Output, Running, Sandbox};

/// A mistake comes after a good pool, which must not be applied either. Its spec is on line 10.
fn pools(name: &str, spec: &str) -> String {
    let head = "apiVersion: poolkeeper.dev/v1\nkind: NodePool\nmetadata:";
    format!(
        "{head} {{name: good}}\nspec: {{size: 1}}\n---\n{head} {{name: {name}}}\nspec:\n  {spec}\n"
    )
}

/// The place, then the advice, then the line itself.
#[track_caller]
fn points_at(output: Output, file: &str, line: usize, text: &str, advice: &str) {
    let output = output.exits(2).says(&format!("{line} | {}", text.lines().nth(line - 1).unwrap()));
    let place = format!("{file}:{line}:");
    assert!(output.stderr.lines().any(|l| l.contains(&place) && l.contains(advice)), "{output}");
    assert!(output.stdout.is_empty(), "{output}");
}

#[test]
fn bad_input_is_explained_and_changes_nothing() {
    let sandbox = Sandbox::up();
    let records = || {
        let all = sandbox.list("nodepools,machines.poolkeeper.dev,runs.poolkeeper.dev");
        let version = |record: &Value| record["metadata"]["resourceVersion"].clone();
        (all.iter().map(version).collect::<Vec<_>>(), sandbox.machines())
    };
    let before = records();
    sandbox.play(&[
        a_mistake_in_a_pools_file_is_shown_in_place,
        all_mistakes_in_a_file_are_shown_together,
        a_mistake_in_a_flag_is_named,
        a_file_saved_on_windows_means_the_same,
    ]);
    assert_eq!(records(), before);
}

fn a_mistake_in_a_pools_file_is_shown_in_place(sandbox: &Sandbox) {
    let cases = [
        ("sise: 3", r#"did you mean "size"?"#),
        ("replicas: 3", r#"did you mean "size"?"#),
        ("drain: {ignoreBudget: true}", r#"did you mean "ignoreBudgets"?"#),
        ("size: -1", "write 0 or more"),
        ("size: three", "write a whole number"),
        ("size: 6000", "choose a smaller number"),
        ("{size: 9, maxSize: 5}", "choose 5 or fewer"),
        ("labels: {tier: front end}", "use up to 63 letters"),
        ("labels: {ng: web}", "leave it out"),
        ("taints: [gpu=true:NoSchedul]", r#"did you mean "NoSchedule"?"#),
        ("provider: sandbx", r#"did you mean "sandbox"?"#),
        ("joiner: sandbx", r#"did you mean "sandbox"?"#),
        ("{size: 1, machine: {flavor: smal}}", r#"did you mean "small"?"#),
        ("drain: {timeout: 5}", "write it like 90s"),
    ];
    let apply = |text: &str| {
        sandbox.write("pools.yaml", text);
        sandbox.run("apply -f pools.yaml --yes")
    };
    for (spec, advice) in cases {
        let text = pools("web", spec);
        points_at(apply(&text), "pools.yaml", 10, &text, advice);
    }
    for (name, advice) in [("Web_1", r#"try "web-1""#), ("good", "rename or remove one")] {
        let text = pools(name, "size: 1");
        points_at(apply(&text), "pools.yaml", 8, &text, advice);
    }
    apply("").exits(2).says("pools.yaml has no NodePool");
    sandbox.run("apply -f absent.yaml --yes").exits(2).says("cannot read absent.yaml");
}

fn all_mistakes_in_a_file_are_shown_together(sandbox: &Sandbox) {
    let text = pools("web", "sise: 3\n  role: wroker").replace("{size: 1}", "{size: 6000}");
    let output = Running::with_input(sandbox.command("apply -f - --yes"), &text).wait().exits(2);
    output.says("standard input:4:").says("standard input:10:").says("standard input:11:");
}

fn a_mistake_in_a_flag_is_named(sandbox: &Sandbox) {
    let cases = [
        ("pool create web --size 1 --flavour large", "'--flavour'", "'--flavor'"),
        ("pool create web --size -1", "'-1' for '--size", "0 or more"),
        ("pool create web --size 9 --max 5", "size 9", "choose 5 or fewer"),
        ("pool create web --size 1 --label tier", "'tier'", r#"try "tier=true""#),
        ("pool create web --size 1 --label a/b/c=1", "a/b/c", "use up to 63 letters"),
        ("pool create web --size 1 --taint a:NoSchedul", "a:NoSchedul", r#""NoSchedule"?"#),
        ("pool create Web_1 --size 1", "Web_1", r#"try "web-1""#),
        ("pool create web --size 1 --provider sandbx", "sandbx", r#""sandbox"?"#),
        ("pool create web --size 1 --flavor smal", r#""smal""#, r#""small"?"#),
        ("pool scale default-worker 6000", "6000", "choose a smaller number"),
        ("pool scale defalt-worker 1", "defalt-worker", r#""default-worker"?"#),
        ("pool update default-worker --label ng=x", r#""ng""#, "leave it out"),
        ("node drain default-worker-1", "default-worker-1", r#""default-worker-01"?"#),
        ("node drain default-worker-01 --timeout soon", "soon", "write it like 90s"),
    ];
    for (line, offence, advice) in cases {
        sandbox.run(&format!("{line} --yes")).exits(2).says(offence).says(advice);
    }
}

fn a_file_saved_on_windows_means_the_same(sandbox: &Sandbox) {
    let text = pools("web", "size: 2\n  labels: {tier: web}");
    let plan = |bytes: Vec<u8>| {
        std::fs::write(sandbox.path("pools.yaml"), bytes).unwrap();
        sandbox.json("plan -f pools.yaml")
    };
    let plain = plan(text.clone().into());
    assert_eq!(plain["changes"].as_array().unwrap().len(), 2);
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(plan(windows.encode_utf16().flat_map(u16::to_le_bytes).collect()), plain);
    assert_eq!(plan(windows.into()), plain);
}

#[test]
fn a_mistake_in_the_site_file_is_shown_in_place() {
    let folder = Folder::new();
    let cases = [
        ("provders: {}", r#"did you mean "providers"?"#),
        ("kubeconfig: config", "it belongs under kubernetes"),
        ("providers: {metal: {statik: {}}}", r#"did you mean "static"?"#),
        ("providers: {metal: {}}", "exactly one of"),
        ("proof: {image: two words}", "write one like"),
        ("proof: {timeout: 0s}", "try 5m"),
        ("limits: {maxPoolSize: many}", "write a whole number"),
        ("cluster: again", "keep one"),
    ];
    for (line, advice) in cases {
        let text = format!("apiVersion: poolkeeper.dev/v1\nkind: Site\ncluster: prod\n{line}\n");
        folder.write("poolkeeper.yaml", &text);
        points_at(
            folder.run("pool create web --size 1 --yes"),
            "poolkeeper.yaml",
            4,
            &text,
            advice,
        );
        assert_eq!(folder.read("poolkeeper.yaml"), text);
    }
    assert_eq!(std::fs::read_dir(folder.dir()).unwrap().count(), 1);
}
