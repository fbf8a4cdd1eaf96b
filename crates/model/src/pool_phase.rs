//! A pool's phase in Magnum's words, such as UPDATE_IN_PROGRESS.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// It keeps its text, so that a phase that a newer version wrote stays as it is.
#[derive(
    Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, derive_more::Display,
)]
#[serde(transparent)]
#[schemars(inline)]
pub struct PoolPhase(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum PoolProgress {
    InProgress,
    Complete,
    Failed,
}

impl PoolPhase {
    /// `operation` is CREATE, UPDATE or DELETE.
    pub fn new(operation: &str, progress: PoolProgress) -> Self {
        Self(format!("{operation}_{progress}"))
    }

    pub fn is(&self, progress: PoolProgress) -> bool {
        self.0.split_once('_').is_some_and(|(_, own)| own == progress.to_string())
    }

    /// The same operation, at another stage.
    pub fn with(&self, progress: PoolProgress) -> Self {
        Self::new(self.0.split('_').next().unwrap_or_default(), progress)
    }
}
