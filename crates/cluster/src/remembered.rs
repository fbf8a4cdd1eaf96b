//! The losses that are accepted for every drain in the cluster, each by name.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use poolkeeper_model::Loss;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::error::if_readable;
use crate::{Cluster, Error, SYSTEM_NAMESPACE};

/// A ConfigMap with a key for each loss, so that two writers never undo one another.
const NAME: &str = "poolkeeper-accepted-losses";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Remembered {
    #[serde(flatten)]
    pub loss: Loss,
    /// Who accepted it.
    #[serde(default)]
    pub by: String,
    pub at: Option<Timestamp>,
}

fn collection() -> String {
    format!("/api/v1/namespaces/{SYSTEM_NAMESPACE}/configmaps")
}

fn path() -> String {
    format!("{}/{NAME}", collection())
}

impl Cluster {
    /// By key. An entry that cannot be read accepts nothing.
    async fn entries(&self) -> Result<BTreeMap<String, Remembered>, Error> {
        let map = self.find::<ConfigMap>(&path()).await?.unwrap_or_default();
        let data = map.data.into_iter().flatten();
        Ok(data.filter_map(|(key, text)| Some((key, serde_json::from_str(&text).ok()?))).collect())
    }

    pub async fn remembered_losses(&self) -> Result<Vec<Remembered>, Error> {
        Ok(self.entries().await?.into_values().sorted().collect())
    }

    /// For a plan or a drain. Without the right to read them none is accepted, which is the safe side.
    pub async fn standing_losses(&self) -> Result<BTreeSet<Loss>, Error> {
        let entries = if_readable(self.entries().await)?.unwrap_or_default();
        Ok(entries.into_values().map(|entry| entry.loss).collect())
    }

    pub async fn remember_losses(&self, losses: &BTreeSet<Loss>, by: &str) -> Result<(), Error> {
        let entry = |loss: &Loss| {
            let digest = hex::encode(Sha256::digest(json!(loss).to_string()));
            let key = format!("{}.{}", loss.kind, &digest[..16]);
            let entry = Remembered { loss: loss.clone(), by: by.into(), at: Some(self.now()) };
            (key, Value::from(json!(entry).to_string()))
        };
        self.merge_into_config_map(NAME, losses.iter().map(entry).collect()).await
    }

    pub async fn withdraw_losses(&self, losses: &[Loss]) -> Result<(), Error> {
        let mut entries = self.entries().await?;
        entries.retain(|_, entry| losses.contains(&entry.loss));
        if !entries.is_empty() {
            let data = Value::from_iter(entries.into_keys().map(|key| (key, Value::Null)));
            self.patch::<IgnoredAny>(&path(), &json!({"data": data})).await?;
        }
        Ok(())
    }

    pub async fn forget_losses(&self) -> Result<(), Error> {
        self.delete(&path(), json!({})).await
    }
}
