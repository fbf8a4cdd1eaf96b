//! Kubernetes Events, for `kubectl describe` and `kubectl get events`.

use poolkeeper_model::API_VERSION;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{Cluster, Record};

/// The most that the Events API takes.
const LONGEST_MESSAGE: usize = 1024;

/// The record that an Event is about.
pub struct Subject(Value);

impl Subject {
    pub fn of<R: Record>(record: &R) -> Self {
        let meta = record.meta();
        Self(
            json!({"apiVersion": API_VERSION, "kind": R::KIND, "name": meta.name, "uid": meta.uid}),
        )
    }
}

impl Cluster {
    /// Best effort: an Event that cannot be written stops nothing.
    pub async fn publish(&self, subject: Subject, warning: bool, reason: &str, message: &str) {
        let now = format!("{:.0}", self.now());
        let name = subject.0["name"].as_str().unwrap_or_default();
        let event = json!({
            "metadata": {"name": format!("{name:.200}.{}", crate::random_text(12))},
            "involvedObject": subject.0,
            "type": if warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": &message[..message.floor_char_boundary(LONGEST_MESSAGE)],
            "source": {"component": "poolkeeper"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        // Events about cluster-scoped objects live in the default namespace.
        _ = self.post::<IgnoredAny>("/api/v1/namespaces/default/events", &event).await;
    }
}
