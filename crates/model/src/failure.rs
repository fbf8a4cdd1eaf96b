use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Finding, is_default};

/// Why a step did not succeed. The kind decides what the planner does next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    /// What failed, where, and what to try next. It is stored and shown, so it holds no secret.
    pub message: String,
    /// The pods, budgets and volumes behind a blocked drain.
    #[serde(default, skip_serializing_if = "is_default")]
    pub findings: Vec<Finding>,
}

/// OutOfQuota and Blocked need a person, and are safe to run again. Refused will not clear by
/// itself. TryLater is retried a few times. After any of these a create has left nothing new behind,
/// or has checkpointed its ID; after OutcomeUnknown it may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FailureKind {
    OutOfQuota,
    Blocked,
    Refused,
    TryLater,
    OutcomeUnknown,
}

impl FailureKind {
    pub fn is_blockage(self) -> bool {
        matches!(self, Self::OutOfQuota | Self::Blocked)
    }

    pub fn is_transient(self) -> bool {
        matches!(self, Self::TryLater | Self::OutcomeUnknown)
    }
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), findings: Vec::new() }
    }

    pub fn out_of_quota(message: impl Into<String>) -> Self {
        Self::new(FailureKind::OutOfQuota, message)
    }

    pub fn blocked(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Blocked, message)
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Refused, message)
    }

    pub fn try_later(message: impl Into<String>) -> Self {
        Self::new(FailureKind::TryLater, message)
    }

    pub fn unknown(message: impl Into<String>) -> Self {
        Self::new(FailureKind::OutcomeUnknown, message)
    }
}

/// What is wrong with a value that someone wrote, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::From, derive_more::Into, thiserror::Error)]
#[error("{0}")]
#[from(String, &str)]
pub struct Invalid(pub String);

/// An [`Invalid`], with the arguments of `format!`.
#[macro_export]
macro_rules! invalid {
    ($($message:tt)*) => { $crate::Invalid(format!($($message)*)) };
}
