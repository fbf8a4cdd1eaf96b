//! What Magnum's clients send, and the checks that Magnum answers with a conflict.

use poolkeeper_model::{
    Effect, Invalid, Labels, MachineShape, NodePool, PoolEdit, PoolSpec, Role, Snapshot, Taint,
    Version, keys, names,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Microversion;
use super::bodies::{self, AUTO_HEALING, AUTO_SCALING, GROUP_LABEL, ROLE_LABEL, SETTINGS};
use super::literal::unwrapped;
use crate::Refusal;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewGroup {
    name: String,
    node_count: Option<u32>,
    min_node_count: Option<u32>,
    max_node_count: Option<u32>,
    role: Option<String>,
    flavor_id: Option<String>,
    image_id: Option<String>,
    labels: Option<serde_json::Map<String, Value>>,
    /// The cluster has no labels to merge with.
    #[serde(rename = "merge_labels")]
    _merge_labels: Option<bool>,
    docker_volume_size: Option<u32>,
    node_labels: Option<Labels>,
    node_taints: Option<Vec<GivenTaint>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GivenTaint {
    key: String,
    value: Option<String>,
    effect: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Operation {
    op: Verb,
    path: String,
    #[serde(default)]
    value: Value,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Add,
    Replace,
    Remove,
}

fn check_bounds(count: u32, min: Option<u32>, max: Option<u32>) -> Result<(), Refusal> {
    let bound = match (min, max) {
        (Some(min), _) if min > count => format!("min_node_count {min} is above"),
        (_, Some(max)) if max < count => format!("max_node_count {max} is below"),
        _ => return Ok(()),
    };
    Err(Refusal::conflict(format!("{bound} node_count {count}.")))
}

pub(super) fn check_zero(count: u32, version: Microversion) -> Result<(), Refusal> {
    let since = Microversion::ZERO_NODES;
    if count == 0 && version < since {
        return Err(Refusal::invalid(format!("A node_count of 0 needs version {since}.")));
    }
    Ok(())
}

fn check_labels(labels: &Labels) -> Result<(), Refusal> {
    labels.iter().try_for_each(|(key, value)| {
        let reserved = format!("{key} is in a namespace where a kubelet may not set labels.");
        let allowed = keys::kubelet_may_set(key).then_some(()).ok_or(Invalid(reserved));
        let checked = names::check_label(key, value).and(allowed);
        checked.map_err(|cause| Refusal::conflict(format!("node_labels: {cause}")))
    })
}

fn taints(given: Vec<GivenTaint>) -> Result<Vec<Taint>, Refusal> {
    let read = |GivenTaint { key, value, effect }| {
        let (value, effect): (String, Effect) = (value.unwrap_or_default(), effect.parse()?);
        names::check_label(&key, &value)?;
        Ok(Taint { key, value, effect })
    };
    let taints: Result<_, Invalid> = given.into_iter().map(read).collect();
    taints.map_err(|cause| Refusal::conflict(format!("node_taints: {cause}")))
}

fn text_of(value: Value) -> String {
    if let Value::String(text) = value { text } else { value.to_string() }
}

fn switch(settings: &Labels, key: &str) -> Result<bool, Refusal> {
    let given = settings.get(key).map_or(Ok(false), |value| value.to_lowercase().parse());
    given.map_err(|_| Refusal::invalid(format!("The label {key} must be true or false.")))
}

impl NewGroup {
    pub fn into_pool(
        self,
        snapshot: &Snapshot,
        version: Microversion,
    ) -> Result<NodePool, Refusal> {
        let role = self.role.unwrap_or("worker".into());
        if ["master", "control-plane", "etcd"].contains(&role.as_str()) {
            return Err(Refusal::invalid(
                "Nodegroups of the control plane are not made through this API. Use: poolkeeper pool scale",
            ));
        } else if self.docker_volume_size.is_some() {
            return Err(Refusal::invalid(
                "docker_volume_size is not supported. Give the label boot_volume_size instead.",
            ));
        } else if snapshot.pools.contains_key(&self.name) {
            let message = format!("A nodegroup named {} exists already.", self.name);
            return Err(Refusal::conflict(message));
        }
        let mut labels = self.node_labels.unwrap_or_default();
        let given_taints = self.node_taints.unwrap_or_default();
        if !labels.is_empty() || !given_taints.is_empty() {
            version.require(Microversion::NODE_LABELS)?;
        }
        let (count, max) =
            (self.node_count.unwrap_or(1), self.max_node_count.filter(|max| *max > 0));
        check_zero(count, version)?;
        check_bounds(count, self.min_node_count, max)?;
        check_labels(&labels)?;
        labels.extend([(ROLE_LABEL.into(), role.clone()), (GROUP_LABEL.into(), self.name.clone())]);

        let settings = self.labels.into_iter().flatten().map(|(key, value)| (key, text_of(value)));
        let settings: Labels = settings.collect();
        let bad =
            |key: &str| Refusal::invalid(format!("The label {key} cannot be {:?}.", settings[key]));
        let (tag, volume) = (settings.get("kube_tag"), settings.get("boot_volume_size"));
        let version = tag.map(|tag| Version::reported(tag).ok_or_else(|| bad("kube_tag")));
        let volume = volume.map(|size| size.parse().map_err(|_| bad("boot_volume_size")));
        // As in Magnum, what is left out is as the cluster's workers have it.
        let workers = snapshot.pools.get(keys::DEFAULT_WORKER);
        let usual = workers.map(|pool| pool.spec.clone()).unwrap_or_default();
        let spec = PoolSpec {
            role: if role == "infra" { Role::Infra } else { Role::Worker },
            size: Some(count),
            min_size: self.min_node_count.filter(|min| *min > 0),
            max_size: max,
            autoscale: switch(&settings, AUTO_SCALING)?,
            auto_repair: switch(&settings, AUTO_HEALING)?,
            provider: usual.provider,
            joiner: usual.joiner,
            version: version.transpose()?,
            machine: MachineShape {
                flavor: self.flavor_id.or(usual.machine.flavor),
                image: self.image_id.or(usual.machine.image),
                boot_volume_gib: volume.transpose()?.filter(|size| *size > 0),
            },
            labels,
            taints: taints(given_taints)?,
            ..PoolSpec::default()
        };
        let mut pool = NodePool::new(self.name, spec);
        if !settings.is_empty() {
            pool.metadata.annotations.insert(SETTINGS.into(), json!(settings).to_string());
        }
        Ok(pool)
    }
}

impl Operation {
    /// `None` for a removal.
    fn value<T: DeserializeOwned>(&self) -> Result<Option<T>, Refusal> {
        let value =
            if self.op == Verb::Remove { Value::Null } else { unwrapped(self.value.clone()) };
        serde_json::from_value(value).map_err(|cause| {
            Refusal::invalid(format!("The value for {} is not valid: {cause}.", self.path))
        })
    }
}

/// With the annotations to set. `count` is the pool's size now.
pub(super) fn edit(
    pool: &NodePool,
    count: u32,
    patch: &[Operation],
    version: Microversion,
) -> Result<(PoolEdit, Labels), Refusal> {
    let (mut edit, mut annotations) = (PoolEdit::default(), Labels::new());
    let mut settings = bodies::settings(pool);
    for operation in patch {
        match operation.path.as_str() {
            "/node_count" => {
                let size = operation.value()?;
                let size = size.ok_or_else(|| Refusal::invalid("node_count needs a value."))?;
                check_zero(size, version)?;
                edit.size = Some(size);
            }
            "/min_node_count" => edit.min_size = Some(operation.value()?.filter(|min| *min > 0)),
            "/max_node_count" => edit.max_size = Some(operation.value()?.filter(|max| *max > 0)),
            "/node_labels" => {
                version.require(Microversion::NODE_LABELS)?;
                let mut labels: Labels = operation.value()?.unwrap_or_default();
                check_labels(&labels)?;
                for key in [ROLE_LABEL, GROUP_LABEL] {
                    labels
                        .extend(pool.spec.labels.get(key).map(|value| (key.into(), value.clone())));
                }
                edit.labels = Some(labels);
            }
            "/node_taints" => {
                version.require(Microversion::NODE_LABELS)?;
                edit.taints = Some(taints(operation.value()?.unwrap_or_default())?);
            }
            path => {
                let key = path.strip_prefix("/labels/");
                let key = key.filter(|key| [AUTO_SCALING, AUTO_HEALING].contains(key));
                let key = key.ok_or_else(|| {
                    Refusal::invalid(format!(
                        "{path:?} can not be updated. These can: node_count, min_node_count, max_node_count, \
                         node_labels, node_taints, labels/{AUTO_SCALING} and labels/{AUTO_HEALING}."
                    ))
                })?;
                settings.insert(key.into(), operation.value()?.map_or("false".into(), text_of));
                edit.autoscale = Some(switch(&settings, AUTO_SCALING)?);
                edit.auto_repair = Some(switch(&settings, AUTO_HEALING)?);
                annotations.insert(SETTINGS.into(), json!(settings).to_string());
            }
        }
    }
    // A new count is held to its bounds as a resize is.
    if edit.size.is_none() {
        let min = edit.min_size.unwrap_or(pool.spec.min_size);
        let max = edit.max_size.unwrap_or(pool.spec.max_size);
        check_bounds(count, min, max)?;
    }
    Ok((edit, annotations))
}
