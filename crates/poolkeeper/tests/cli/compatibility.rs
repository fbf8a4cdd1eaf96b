//! What a released version has stored opens whole, and what a newer one has added stays.
//!
//! Each folder of tests/fixtures is a release's. None is ever edited: a new field gets a new folder.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use poolkeeper_model::{Machine, NodePool, Run};
use serde_json::{Value, json};

use crate::support::{Running, Sandbox};

const RECORDS: &str = "nodepools,machines.poolkeeper.dev,runs.poolkeeper.dev";
const CRDS: [&str; 3] = ["nodepools", "machines", "runs"];
const SCHEMA: &str = "/spec/versions/0/schema/openAPIV3Schema";

fn releases() -> Vec<PathBuf> {
    let all = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")).unwrap();
    all.map(|entry| entry.unwrap().path()).collect()
}

fn records() -> Vec<Value> {
    let of_release = |folder: PathBuf| {
        let lines = fs::read_to_string(folder.join("records.jsonl")).unwrap();
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>()
    };
    releases().into_iter().flat_map(of_release).collect()
}

/// Adds the path of each field that the schema names and the value has, or with none, of all.
fn fields(schema: &Value, value: Option<&Value>, path: &str, found: &mut BTreeSet<String>) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        if value.is_none_or(|value| value.get(name).is_some()) {
            found.insert(format!("{path}.{name}"));
            fields(field, value.map(|value| &value[name]), &format!("{path}.{name}"), found);
        }
    }
    for inner in [&schema["items"], &schema["additionalProperties"]]
        .into_iter()
        .filter(|part| part.is_object())
    {
        match value {
            None => fields(inner, None, path, found),
            Some(Value::Array(all)) => {
                all.iter().for_each(|item| fields(inner, Some(item), path, found))
            }
            Some(Value::Object(all)) => {
                all.values().for_each(|item| fields(inner, Some(item), path, found))
            }
            Some(_) => {}
        }
    }
}

#[test]
fn every_stored_record_is_read_whole() {
    fn rewritten<R: serde::Serialize + serde::de::DeserializeOwned>(record: &Value) -> Value {
        json!(serde_json::from_value::<R>(record.clone()).unwrap())
    }
    for mut record in records() {
        // An empty one is stored only to clear the one before.
        record["status"]
            .as_object_mut()
            .unwrap()
            .retain(|key, value| key != "reason" || value != "");
        let read = match record["kind"].as_str().unwrap() {
            "NodePool" => rewritten::<NodePool>(&record),
            "Machine" => rewritten::<Machine>(&record),
            _ => rewritten::<Run>(&record),
        };
        assert_eq!([&read["spec"], &read["status"]], [&record["spec"], &record["status"]]);
    }
}

#[test]
fn earlier_and_later_versions_lose_nothing() {
    Sandbox::up().play(&[
        stored_files_are_taken,
        the_crds_keep_every_stored_field_and_have_no_other,
        the_fields_of_a_newer_version_outlast_every_change,
    ]);
}

fn stored_files_are_taken(sandbox: &Sandbox) {
    for release in releases() {
        // The site names no cluster that exists, which is the first thing to go wrong after it is read.
        let mut list = sandbox.command("pool list --site");
        list.arg(release.join("poolkeeper.yaml"));
        Running::start(list).wait().exits(2).says("no-such-kubeconfig");
        let mut plan = sandbox.command("plan -o json -f");
        plan.arg(release.join("pools.yaml"));
        let expected: Value =
            serde_json::from_slice(&fs::read(release.join("pools.changes.json")).unwrap()).unwrap();
        assert_eq!(Running::start(plan).wait().exits(0).json()["changes"], expected);
    }
}

fn the_crds_keep_every_stored_field_and_have_no_other(sandbox: &Sandbox) {
    let mut renamed = json!({"apiVersion": "v1", "kind": "List", "items": records()});
    for (number, record) in renamed["items"].as_array_mut().unwrap().iter_mut().enumerate() {
        record["metadata"] = json!({"name": format!("stored-{number}")});
    }
    sandbox.write("stored.json", &renamed.to_string());
    // A strict dry run refuses what the API server would drop.
    sandbox.kubectl("create --dry-run=server --validate=strict -f stored.json");

    for plural in CRDS {
        let crd = sandbox.get(&format!("crd {plural}.poolkeeper.dev"));
        let (schema, kind) = (crd.pointer(SCHEMA).unwrap(), &crd["spec"]["names"]["kind"]);
        let (mut named, mut stored) = Default::default();
        fields(schema, None, plural, &mut named);
        for record in records().iter().filter(|record| record["kind"] == *kind) {
            fields(schema, Some(record), plural, &mut stored);
        }
        let new: Vec<_> = named.difference(&stored).collect();
        assert!(new.is_empty(), "no fixture has {new:?}; add a folder for the next release");
    }
}

/// Gives every map of fields one more, as a newer version's CRD might.
fn extend(schema: &mut Value) {
    if let Some(fields) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        fields.values_mut().for_each(extend);
        fields.insert("later".into(), json!({"type": "string"}));
    }
    schema.get_mut("items").into_iter().for_each(extend);
}

fn the_fields_of_a_newer_version_outlast_every_change(sandbox: &Sandbox) {
    let pool = |more: &str| {
        let head = "apiVersion: poolkeeper.dev/v1\nkind: NodePool\nmetadata: {name: web}";
        sandbox.write("pools.yaml", &format!("{head}\nspec: {{{more}}}"));
        sandbox.ok("apply -f pools.yaml --yes");
    };
    pool("size: 1, drain: {timeout: 1m}, rollout: {soak: 1s}, labels: {a: b}");
    for plural in CRDS {
        let mut crd = sandbox.get(&format!("crd {plural}.poolkeeper.dev"));
        crd["metadata"]["annotations"]["poolkeeper.dev/schema-revision"] = "999".into();
        let parts = crd.pointer_mut(&format!("{SCHEMA}/properties")).unwrap();
        ["spec", "status"].into_iter().for_each(|part| extend(&mut parts[part]));
        sandbox.write("crd.json", &crd.to_string());
        sandbox.kubectl("replace -f crd.json");
    }
    sandbox.fault("--boot-delay 1h");
    let mut growing = sandbox.spawn("pool scale web 2 --yes");
    growing.wait_for("booting");
    let run =
        format!("runs.poolkeeper.dev/{}", sandbox.json("run show last")["id"].as_str().unwrap());
    let places = [
        ("nodepool/web", "/spec /spec/drain /spec/rollout /spec/machine"),
        ("nodepool/web --subresource=status", "/status /status/conditions/0"),
        ("machines.poolkeeper.dev/web-01", "/spec /spec/revision /status /status/owned"),
        (&run, "/spec /spec/approval /status /status/log/0"),
    ];
    for (record, places) in places {
        let add = |place| json!({"op": "add", "path": format!("{place}/later"), "value": "kept"});
        let patch = Value::from_iter(places.split(' ').map(add));
        // The API server takes a moment to use a new schema, and the engine to write a log.
        crate::support::wait_until(&format!("{record} has the new fields"), || {
            let patched =
                sandbox.try_kubectl(&format!("patch {record} --type json -p {patch} -o json"));
            patched.stdout.matches("\"kept\"").count() >= places.split(' ').count()
        });
    }
    let kept = || sandbox.kubectl(&format!("get {RECORDS} -o json")).matches("\"kept\"").count();
    let before = kept();
    assert_eq!(before, 14);

    sandbox.fault("");
    growing.wait().exits(0);
    pool("size: 2");
    sandbox.ok("node drain web-01 --yes");
    sandbox.ok("node uncordon web-01 --yes");
    assert_eq!(sandbox.get("nodepool web")["spec"]["drain"], json!({"later": "kept"}));
    assert_eq!(kept(), before);
}
