//! The Keystone whose tokens the server takes.

use std::net::IpAddr;
use std::path::PathBuf;

use poolkeeper_model::Problem;
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

/// `keystone` in the site file.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeystoneSettings {
    pub auth_url: String,
    /// Only tokens that are scoped to this project are let in.
    #[serde(rename = "projectID")]
    pub project_id: String,
    pub ca_file: Option<PathBuf>,
    /// The roles that may change pools.
    pub writing_roles: Option<Vec<String>>,
}

impl KeystoneSettings {
    pub(super) fn problems(&self) -> Vec<Problem> {
        let project = self.project_id.trim().is_empty().then(|| {
            Problem::at(&["projectID"], "give the project's ID; see: openstack token issue")
        });
        self.tokens_url().err().into_iter().chain(project).collect()
    }

    pub fn tokens_url(&self) -> Result<Url, Problem> {
        let root = self.auth_url.trim_end_matches('/').trim_end_matches("/v3");
        let problem = |message: &str| Problem::at(&["authUrl"], message);
        let url = Url::parse(&format!("{root}/v3/auth/tokens?nocatalog"))
            .map_err(|cause| problem(&format!("this is not a URL: {cause}")))?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        match url.scheme() == "https" || (url.scheme() == "http" && is_local) {
            true => Ok(url),
            false => Err(problem("begin this URL with https://, as tokens are sent to it")),
        }
    }
}
