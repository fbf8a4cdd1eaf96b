//! Lets one look-up serve both a plan, which reports what is wrong, and a create, which fails.

use poolkeeper_model::{Failure, Finding, FindingKind};

#[derive(Clone, Debug, derive_more::From)]
pub(crate) enum Obstacle {
    /// A setting or a pool asks for something that cannot be had.
    Unfit(String),
    /// The provider could not be asked.
    #[from]
    Failed(Failure),
}

impl Obstacle {
    pub fn blocker(self, kind: FindingKind, object: &str) -> Result<Finding, Failure> {
        match self {
            Self::Unfit(text) => Ok(Finding::blocker(kind, object, text)),
            Self::Failed(failure) => Err(failure),
        }
    }
}

/// What a pool names, or else the provider's default.
pub(crate) fn named_or_default<'a>(
    field: &str,
    named: &'a Option<String>,
    default: &'a Option<String>,
) -> Result<&'a str, Obstacle> {
    named.as_deref().or(default.as_deref()).ok_or_else(|| {
        Obstacle::Unfit(format!(
            "the pool names no {field}; give it one with --{field} or machine.{field}, or set a \
             default {field} for the provider in the site file"
        ))
    })
}

impl From<Obstacle> for Failure {
    fn from(obstacle: Obstacle) -> Self {
        match obstacle {
            Obstacle::Unfit(text) => Self::refused(text),
            Obstacle::Failed(failure) => failure,
        }
    }
}
