use reqwest::Url;

use crate::endpoint::below;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
pub(super) enum Service {
    #[display("Nova")]
    Compute,
    #[display("Neutron")]
    Network,
    #[display("Glance")]
    Image,
    #[display("Cinder")]
    Volume,
}

impl Service {
    pub const ALL: [Self; 4] = [Self::Compute, Self::Network, Self::Image, Self::Volume];

    /// What a catalog may call it, best first.
    pub fn types(self) -> &'static [&'static str] {
        match self {
            Self::Compute => &["compute"],
            Self::Network => &["network"],
            Self::Image => &["image"],
            Self::Volume => &["block-storage", "volumev3", "block-store", "volume"],
        }
    }

    /// Catalogs differ in whether an endpoint has its API's version, and a project after that.
    pub fn versioned(self, endpoint: Url, project_id: &str) -> Url {
        let is_version = |part: &str| {
            let number = part.strip_prefix('v').unwrap_or_default();
            !number.is_empty() && number.chars().all(|c| c.is_ascii_digit() || c == '.')
        };
        if endpoint.path().split('/').any(is_version) {
            return endpoint;
        }
        match self {
            Self::Compute => below(&endpoint, &["v2.1"]),
            Self::Network => below(&endpoint, &["v2.0"]),
            Self::Image => below(&endpoint, &["v2"]),
            Self::Volume => below(&endpoint, &["v3", project_id]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_gets_a_version_only_where_it_has_none() {
        for (service, written, expected) in [
            (Service::Compute, "/compute", "/compute/v2.1"),
            (Service::Compute, "/v2.1/p", "/v2.1/p"),
            (Service::Network, "/", "/v2.0"),
            (Service::Image, "/v2/", "/v2/"),
            (Service::Volume, "/volume/", "/volume/v3/p"),
        ] {
            let url = format!("https://cloud.test{written}").parse().unwrap();
            assert_eq!(service.versioned(url, "p").path(), expected);
        }
    }
}
