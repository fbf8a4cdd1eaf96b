use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Labels, is_default};

pub const GROUP: &str = "poolkeeper.dev";
pub const VERSION: &str = "v1";
pub const API_VERSION: &str = "poolkeeper.dev/v1";

/// The part of Kubernetes' object metadata that poolkeeper reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Meta {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub uid: String,
    #[serde(skip_serializing_if = "is_default")]
    pub resource_version: String,
    #[serde(skip_serializing_if = "is_default")]
    pub generation: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub creation_timestamp: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: Labels,
}

impl Meta {
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}
