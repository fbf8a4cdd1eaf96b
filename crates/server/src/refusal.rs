//! An answer other than a success. The guard gives it the shape that its API has for errors.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use poolkeeper_model::{Remedy, names};
use poolkeeper_ops::ErrorKind;
use poolkeeper_ops::service::{Answer, Outcome};
use serde_json::Value;

/// Errors quote what was sent, which may be long.
const LONGEST_MESSAGE: usize = 2000;

#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub status: StatusCode,
    /// What is wrong, where, and what to do next.
    pub message: String,
    /// An object with more fields for the body.
    pub details: Value,
}

macro_rules! constructors {
    ($($name:ident: $status:ident,)+) => {$(
        pub fn $name(message: impl Into<String>) -> Self {
            Self::new(StatusCode::$status, message)
        }
    )+};
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Self { status, message, details: Value::Null }
    }

    /// Why nothing was done, unless something was, or there was nothing to do. `how` says
    /// how this API asks for a remedy.
    pub fn of_answer(answer: &Answer, how: fn(Remedy) -> String) -> Option<Self> {
        let blockers = answer.plan.findings.iter().filter(|finding| finding.is_blocker());
        let blockers =
            blockers.map(|blocker| format!("{}: {}", blocker.object, blocker.advice(how)));
        let message = match answer.outcome {
            Outcome::Blocked => names::some_of(&Vec::from_iter(blockers), 3),
            Outcome::PlanChanged => {
                "the plan has changed since it was approved; look at the new one".into()
            }
            Outcome::Planned | Outcome::Begun | Outcome::NothingToDo => return None,
        };
        Some(Self::conflict(message))
    }

    constructors! {
        invalid: BAD_REQUEST,
        unauthorized: UNAUTHORIZED,
        forbidden: FORBIDDEN,
        not_found: NOT_FOUND,
        not_acceptable: NOT_ACCEPTABLE,
        conflict: CONFLICT,
        unavailable: SERVICE_UNAVAILABLE,
    }
}

impl From<poolkeeper_cluster::Error> for Refusal {
    fn from(error: poolkeeper_cluster::Error) -> Self {
        let make = if error.is_conflict() { Self::conflict } else { Self::unavailable };
        make(error.to_string())
    }
}

impl From<poolkeeper_ops::Error> for Refusal {
    fn from(error: poolkeeper_ops::Error) -> Self {
        let make = match error.kind {
            ErrorKind::Invalid => Self::invalid,
            ErrorKind::Blocked => Self::conflict,
            ErrorKind::Outage | ErrorKind::Failed => Self::unavailable,
        };
        make(error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = self.status.into_response();
        response.extensions_mut().insert(self);
        response
    }
}
