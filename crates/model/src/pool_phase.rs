//! A pool's phase in Magnum's words, such as UPDATE_IN_PROGRESS.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// It keeps its text, so that a phase that a newer version wrote stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct PoolPhase(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolProgress {
    InProgress,
    Complete,
    Failed,
}

impl PoolProgress {
    fn as_str(self) -> &'static str {
        match self {
            Self::InProgress => "IN_PROGRESS",
            Self::Complete => "COMPLETE",
            Self::Failed => "FAILED",
        }
    }
}

impl PoolPhase {
    /// `operation` is CREATE, UPDATE or DELETE.
    pub fn new(operation: &str, progress: PoolProgress) -> Self {
        Self(format!("{operation}_{}", progress.as_str()))
    }

    pub fn is(&self, progress: PoolProgress) -> bool {
        self.0.split_once('_').is_some_and(|(_, own)| own == progress.as_str())
    }

    /// The same operation, at another stage.
    pub fn with(&self, progress: PoolProgress) -> Self {
        Self::new(self.0.split('_').next().unwrap_or_default(), progress)
    }
}

impl fmt::Display for PoolPhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
