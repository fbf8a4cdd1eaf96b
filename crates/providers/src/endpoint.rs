//! The address of an API that a secret is sent to.

use std::net::IpAddr;

use poolkeeper_model::Failure;
use reqwest::Url;

/// A bare host name stands for HTTPS. The error quotes nothing, as a URL may hold a password.
pub(crate) fn parse(text: &str) -> Result<Url, Failure> {
    let whole = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    let url = Url::parse(&whole)
        .map_err(|cause| Failure::refused(format!("this is not a URL: {cause}")))?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_local =
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        Err(Failure::refused("leave the user, the password and the query out of this URL"))
    } else if url.scheme() == "https" || (url.scheme() == "http" && is_local) {
        Ok(url)
    } else {
        Err(Failure::refused("begin this URL with https://, as credentials are sent to it"))
    }
}

/// Each part is escaped, so none can lead elsewhere.
pub(crate) fn below(root: &Url, parts: &[&str]) -> Url {
    let mut url = root.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(parts);
    }
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_may_go_without_tls() {
        assert_eq!(
            parse("vcenter.example:8443").unwrap().as_str(),
            "https://vcenter.example:8443/"
        );
        assert!(parse("http://127.0.0.1:4010").is_ok() && parse("http://[::1]").is_ok());
        for text in ["http://example.com", "ftp://localhost", "me:pw@example.com", ""] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
