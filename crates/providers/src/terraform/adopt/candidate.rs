//! Reading a machine out of a resource in the state, whatever its provider.

use std::net::IpAddr;

use poolkeeper_model::{Candidate, Instance, MachineShape, Mark};
use serde_json::{Value, json};

use crate::terraform::plan::{Change, Resource, text_of};

/// How the marks of the shipped modules begin, in tags and in keys.
const MARK: &str = "poolkeeper:";
/// How the types of machines end. Ports and DNS records have a Node's name and address too.
const MACHINE_TYPES: [&str; 8] = [
    "instance",
    "droplet",
    "virtual_machine",
    "server",
    "vm",
    "vm_qemu",
    "libvirt_domain",
    "terraform_data",
];

pub(super) fn is_machine(resource: &Resource) -> bool {
    MACHINE_TYPES.iter().any(|end| resource.r#type.trim_end_matches("_v2").ends_with(end))
}

/// `terraform_data` has its attributes one level down.
fn attributes(values: &Value) -> &Value {
    Some(&values["input"]).filter(|input| input.is_object()).unwrap_or(values)
}

pub(super) fn candidate(resource: &Resource) -> Option<Candidate> {
    let id = text_of(&resource.values["id"])?;
    let values = attributes(&resource.values);
    let part = |name: &str| {
        let key = format!("{MARK}{name}");
        let words = texts(&values["tags"]).into_iter().chain(texts(&values["annotation"]));
        let mut words = words.flat_map(str::split_whitespace);
        let tagged = words.find_map(|word| word.strip_prefix(&key)?.strip_prefix(':'));
        tagged.or(values["all_metadata"][&key].as_str()).map(String::from)
    };
    let mark = part("cluster").zip(part("machine"));
    let addresses = texts(values).into_iter().filter(|text| text.parse::<IpAddr>().is_ok());
    let instance = Instance {
        name: text_of(&values["name"]).unwrap_or_else(|| resource.address.clone()),
        mark: mark.map(|(cluster, machine)| Mark { cluster, machine }),
        host: None,
        // Only its last part is compared, and that is the ID.
        node_provider_id: Some(id.clone()),
        id,
    };
    Some(Candidate { instance, addresses: addresses.map(String::from).collect() })
}

fn texts(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Object(fields) => fields.values().flat_map(texts).collect(),
        _ => Vec::new(),
    }
}

/// What it was made from, or else what its pool asks for.
pub(super) fn shape(resource: &Resource, wanted: &MachineShape) -> MachineShape {
    let values = attributes(&resource.values);
    let first = |fields: &[&str]| {
        // OpenStack's provider writes "Image not found" for one that has been deleted.
        let mut given = fields.iter().filter_map(|field| text_of(&values[field]));
        given.find(|text| text != "Image not found")
    };
    let volume = values["block_device"][0]["volume_size"].as_u64();
    MachineShape {
        flavor: first(&["flavor_name", "size", "flavor"]).or_else(|| wanted.flavor.clone()),
        image: first(&["image_name", "image"]).or_else(|| wanted.image.clone()),
        boot_volume_gib: volume.and_then(|size| size.try_into().ok()).filter(|size| *size > 0),
    }
}

/// The entry's `adopted`: the types of the machine's resources, and the labels that it must keep.
pub(super) fn adopted_attributes(resource: &Resource, types: &[&str]) -> Value {
    let values = attributes(&resource.values);
    let is_theirs = |text: &&str| !text.starts_with(MARK);
    let tags = values["tags"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let mut metadata = values["metadata"].as_object().cloned().unwrap_or_default();
    metadata.retain(|key, value| is_theirs(&key.as_str()) && value.is_string());
    let notes = values["annotation"].as_str().unwrap_or_default().lines().filter(is_theirs);
    json!({
        "resources": types,
        "tags": tags.filter(is_theirs).collect::<Vec<_>>(),
        "metadata": metadata,
        "annotation": notes.collect::<Vec<_>>().join("\n"),
    })
}

/// The attributes that an update changes other than to add the mark. Some changes "in place" resize
/// or rebuild a machine, and a firewall may go by a tag.
pub(super) fn beyond_marking(update: &Change, mark: &Mark) -> Vec<String> {
    let change = &update.change;
    let (before, after) = (change.before.as_object(), &change.after);
    let is_beyond = |(name, old): &(&String, &Value)| {
        let new = &after[name];
        let is_marking = texts(new).iter().any(|text| text.contains(&mark.machine));
        let is_same = *old == new || (is_nothing(old) && is_nothing(new));
        !is_same && change.after_unknown[name] != true && !(is_marking && keeps(old, new))
    };
    before.into_iter().flatten().filter(is_beyond).map(|(name, _)| name.clone()).collect()
}

fn is_nothing(value: &Value) -> bool {
    [json!(null), json!(""), json!([]), json!({}), json!(false)].contains(value)
}

fn keeps(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), _) => old.iter().all(|(key, value)| {
            key.starts_with(MARK)
                || ["cluster", "machine"].contains(&&**key)
                || keeps(value, &new[key])
        }),
        (Value::Array(old), Value::Array(new)) => {
            old.iter().all(|item| new.iter().any(|new_item| keeps(item, new_item)))
        }
        (Value::String(old), Value::String(new)) => old
            .lines()
            .all(|line| line.starts_with(MARK) || new.lines().any(|new_line| new_line == line)),
        _ => old == new || is_nothing(old),
    }
}
