//! vCenter's faults, and what each means for the work that met it.

use itertools::Itertools;
use poolkeeper_model::Failure;

use super::xml::{Element, Ref};
use crate::obstacle::Obstacle;

#[derive(derive_more::From)]
pub enum Error {
    Fault(Box<Fault>),
    Failed(Failure),
}

pub struct Fault {
    /// Its type in the WSDL, such as DuplicateName.
    pub kind: String,
    /// The managed object that it is about.
    pub object: Option<Ref>,
    /// The method that met it.
    method: String,
    message: String,
    privilege: String,
}

impl Error {
    pub fn fault(method: &str, message: &str, detail: Option<&Element>) -> Self {
        let detail = detail.cloned().unwrap_or_default();
        let kind = detail.kind.as_deref().unwrap_or(detail.name.trim_end_matches("Fault"));
        let message = message.split(char::is_control).filter(|line| !line.is_empty()).join(" ");
        Self::Fault(Box::new(Fault {
            kind: kind.rsplit(':').next().unwrap_or_default().into(),
            object: detail.reference_of("obj").or(detail.reference_of("object")),
            method: method.into(),
            message: message.trim_end_matches('.').chars().take(300).collect(),
            privilege: detail.text_of("privilegeId").into(),
        }))
    }

    /// From a LocalizedMethodFault, as tasks and missing properties have.
    pub fn localized(method: &str, error: &Element) -> Self {
        Self::fault(method, error.text_of("localizedMessage"), error.child("fault"))
    }

    pub fn is(&self, kind: &str) -> bool {
        matches!(self, Self::Fault(fault) if fault.kind == kind)
    }
}

impl From<Error> for Obstacle {
    fn from(error: Error) -> Self {
        Self::Failed(error.into())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let Fault { kind, object, method, message, privilege } = match error {
            Error::Failed(failure) => return failure,
            Error::Fault(fault) => *fault,
        };
        let cause = [&kind, &message].into_iter().filter(|part| !part.is_empty()).join(": ");
        let text = format!("vCenter's {method} failed with {cause}");
        match kind.as_str() {
            "NoDiskSpace" | "InsufficientStorageSpace" => {
                Self::out_of_quota(format!("{text}; free some space, or name another datastore"))
            }
            _ if kind.starts_with("Insufficient") => Self::out_of_quota(format!(
                "{text}; choose a smaller flavor, or give the resource pool more room"
            )),
            "NoPermission" => Self::refused(format!(
                "{text}; give the user the privilege {privilege} on {}",
                object.map_or("it".into(), |Ref { kind, value }| format!("the {kind} {value}"))
            )),
            "TaskInProgress"
            | "ConcurrentAccess"
            | "FileLocked"
            | "Timedout"
            | "SystemError"
            | "HostCommunication"
            | "HostNotConnected"
            | "HostNotReachable"
            | "NotAuthenticated"
            | "ManagedObjectNotFound" => Self::try_later(text),
            _ => Self::refused(format!("{text}; see Recent Tasks in vCenter")),
        }
    }
}
