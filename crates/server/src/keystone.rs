//! Asking Keystone who owns a token. A token may look itself up, so no service user is needed.

use std::path::Path;
use std::time::Duration;

use poolkeeper_files::site::KeystoneSettings;
use poolkeeper_ops::Error;
use reqwest::{Certificate, Client, StatusCode, Url};
use serde_json::Value;

use crate::{Refusal, tls};

const ANSWER_LIMIT: Duration = Duration::from_secs(15);
/// Keystone's own roles. Any other on the project may read.
const WRITING_ROLES: [&str; 2] = ["member", "admin"];

pub struct Keystone {
    client: Client,
    tokens: Url,
    settings: KeystoneSettings,
}

pub(crate) struct Member {
    pub name: String,
    pub may_write: bool,
}

fn authorities(path: &Path) -> Result<Vec<Certificate>, Error> {
    let pem = tls::read(path)?;
    let found = Certificate::from_pem_bundle(&pem).ok().filter(|all| !all.is_empty());
    found.ok_or_else(|| Error::invalid(format!("{} holds no PEM certificate", path.display())))
}

impl Keystone {
    pub fn new(settings: KeystoneSettings) -> Result<Self, Error> {
        tls::choose_provider();
        // A redirect would carry the token to another host.
        let mut builder =
            Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(ANSWER_LIMIT);
        if let Some(path) = &settings.ca_file {
            builder = builder.tls_certs_only(authorities(path)?);
        }
        let client = builder
            .build()
            .map_err(|cause| Error::invalid(format!("cannot set up TLS: {cause}")))?;
        let tokens = settings.tokens_url().map_err(|problem| Error::invalid(problem.message))?;
        Ok(Self { client, tokens, settings })
    }

    pub(crate) fn project_id(&self) -> &str {
        &self.settings.project_id
    }

    /// `None` for a token that Keystone does not know.
    pub(crate) async fn owner_of(&self, token: &str) -> Result<Option<Member>, Refusal> {
        let silent = |cause: String| {
            tracing::warn!(cause, "Keystone cannot check a token");
            Refusal::unavailable("Keystone cannot check the token now; try again later")
        };
        let request = self.client.get(self.tokens.clone());
        let request = request.header("X-Auth-Token", token).header("X-Subject-Token", token);
        let answer = request.send().await.map_err(|error| silent(error.to_string()))?;
        match answer.status() {
            StatusCode::OK => {}
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => {
                return Ok(None);
            }
            status => return Err(silent(format!("it answered {status}"))),
        }
        let body: Value = answer.json().await.map_err(|error| silent(error.to_string()))?;
        self.member(&body["token"]).map(Some)
    }

    fn member(&self, token: &Value) -> Result<Member, Refusal> {
        if token["project"]["id"] != self.project_id() {
            return Err(Refusal::forbidden(
                "the token is not scoped to this cluster's project; log in to that one",
            ));
        }
        let may_write = |role: &str| match &self.settings.writing_roles {
            Some(roles) => roles.iter().any(|name| name.eq_ignore_ascii_case(role)),
            None => WRITING_ROLES.iter().any(|name| name.eq_ignore_ascii_case(role)),
        };
        let roles = token["roles"].as_array().into_iter().flatten();
        let user = &token["user"];
        let [domain, name] =
            [&user["domain"]["name"], &user["name"]].map(|text| text.as_str().unwrap_or_default());
        Ok(Member {
            name: format!("{domain}/{name}"),
            may_write: roles.filter_map(|role| role["name"].as_str()).any(may_write),
        })
    }
}
