//! Microversions, and the shape of an error.

use axum::http::{HeaderMap, HeaderValue};
use poolkeeper_cluster::random_text;
use serde_json::{Value, json};

use crate::Refusal;

const VERSION_HEADER: &str = "openstack-api-version";
/// Clients send the first, and Magnum answers with the second.
const SERVICE_NAMES: [&str; 2] = ["container-infra", "container-infrastructure-management"];

/// The number after "1.".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("1.{_0}")]
pub(crate) struct Microversion(u32);

impl Microversion {
    pub const OLDEST: Self = Self(1);
    pub const RESIZE: Self = Self(7);
    pub const NODE_GROUPS: Self = Self(9);
    pub const ZERO_NODES: Self = Self(10);
    pub const NODE_LABELS: Self = Self(14);
    const NEWEST: Self = Self(14);

    pub fn of(headers: &HeaderMap) -> Result<Self, Refusal> {
        let Some(header) = headers.get(VERSION_HEADER) else { return Ok(Self::OLDEST) };
        let text = header.to_str().unwrap_or_default().to_lowercase();
        let parts = text.split_once(' ').filter(|(service, _)| SERVICE_NAMES.contains(service));
        let asked = parts.and_then(|(_, version)| match version.trim() {
            "latest" => Some(Self::NEWEST),
            number => number.strip_prefix("1.")?.parse().ok().map(Self),
        });
        asked.filter(|version| (Self::OLDEST..=Self::NEWEST).contains(version)).ok_or_else(|| {
            Refusal::not_acceptable(format!(
                "The version {text:?} is not supported. Ask for container-infra {} to {}, or latest.",
                Self::OLDEST,
                Self::NEWEST
            ))
        })
    }

    pub fn require(self, since: Self) -> Result<(), Refusal> {
        match self >= since {
            true => Ok(()),
            false => Err(Refusal::not_acceptable(format!(
                "This needs version {since}, and {self} was asked for. Send \"OpenStack-API-Version: \
                 container-infra latest\"."
            ))),
        }
    }
}

pub(crate) fn is_its_path(path: &str) -> bool {
    path == "/v1" || path.starts_with("/v1/")
}

pub(crate) fn announce(used: Option<Microversion>, headers: &mut HeaderMap) {
    let all = [
        (VERSION_HEADER, used),
        ("openstack-api-minimum-version", Some(Microversion::OLDEST)),
        ("openstack-api-maximum-version", Some(Microversion::NEWEST)),
    ];
    for (name, version) in all {
        let text = version.map(|version| format!("{} {version}", SERVICE_NAMES[1]));
        if let Some(Ok(value)) = text.map(HeaderValue::try_from) {
            headers.insert(name, value);
        }
    }
    headers.insert("vary", HeaderValue::from_static("OpenStack-API-Version"));
}

/// The client prints only the title, so that says it all.
pub(crate) fn error_body(refusal: &Refusal) -> Value {
    json!({"errors": [{
        "request_id": format!("req-{}", random_text(24)),
        "code": if refusal.status.is_client_error() { "client" } else { "server" },
        "status": refusal.status.as_u16(),
        "title": refusal.message,
        "detail": refusal.message,
        "links": [],
    }]})
}
