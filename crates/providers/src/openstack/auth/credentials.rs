//! What is said to Keystone to get a token.

use poolkeeper_model::Failure;
use secrecy::SecretString;
use serde_json::{Value, json};

use super::profile::Profile;

pub(super) struct Credentials {
    /// What it is, for messages: "the password of the user ops".
    pub what: String,
    /// What to try when it is turned down.
    pub advice: &'static str,
    pub secret: SecretString,
    /// `None` for a token that is to be used as it is.
    pub request: Option<Value>,
}

impl Credentials {
    pub fn of(profile: &Profile) -> Result<Self, Failure> {
        let entry = &profile.entry;
        let implied = if entry.get("application_credential_secret").is_some() {
            "applicationcredential"
        } else if entry.get("password").is_none() && entry.any(&TOKEN).is_some() {
            "token"
        } else {
            "password"
        };
        let written = entry.any(&["auth_type", "auth_plugin"]).unwrap_or(implied);
        match written.to_ascii_lowercase().trim_start_matches("v3") {
            "password" => Self::password(profile),
            "applicationcredential" => Self::application(profile),
            "token" => Self::token(profile),
            _ => Err(Failure::refused(format!(
                "the auth_type {written:?} of {} is not supported; use password, token or \
                 v3applicationcredential, for which run: openstack application credential create \
                 poolkeeper",
                profile.source
            ))),
        }
    }

    fn password(profile: &Profile) -> Result<Self, Failure> {
        let (name, mut user) = user(profile)?;
        let password = required(profile, &["password"])?;
        user["password"] = password.into();
        let identity = json!({"methods": ["password"], "password": {"user": user}});
        Ok(Self {
            what: format!("the password of the user {name}"),
            advice: "check it, the user's domain and the project",
            secret: password.into(),
            request: Some(request(identity, scope(profile))),
        })
    }

    /// It has its project in it, and Keystone refuses a scope beside it.
    fn application(profile: &Profile) -> Result<Self, Failure> {
        let secret = required(profile, &["application_credential_secret"])?;
        let name =
            required(profile, &["application_credential_id", "application_credential_name"])?;
        let credential = match profile.entry.get("application_credential_id") {
            Some(id) => json!({"id": id, "secret": secret}),
            None => json!({"name": name, "user": user(profile)?.1, "secret": secret}),
        };
        let identity =
            json!({"methods": ["application_credential"], "application_credential": credential});
        Ok(Self {
            what: "the application credential".into(),
            advice: "check its ID and secret, and that it has not expired",
            secret: secret.into(),
            request: Some(request(identity, None)),
        })
    }

    fn token(profile: &Profile) -> Result<Self, Failure> {
        let token = required(profile, &TOKEN)?;
        let identity = json!({"methods": ["token"], "token": {"id": token}});
        let request = scope(profile).map(|scope| request(identity, Some(scope)));
        Ok(Self {
            what: "the token".into(),
            advice: "it may have expired, so issue another",
            secret: token.into(),
            request,
        })
    }
}

const TOKEN: [&str; 2] = ["token", "auth_token"];

fn required<'a>(profile: &'a Profile, keys: &[&str]) -> Result<&'a str, Failure> {
    profile.entry.any(keys).ok_or_else(|| {
        let (key, source) = (keys[0], &profile.source);
        let advice = match key {
            "password" | "token" | "application_credential_secret" => {
                format!("put it in secure.yaml, or in OS_{}", key.to_ascii_uppercase())
            }
            _ => "add it beside auth_url".to_owned(),
        };
        Failure::refused(format!("no {key} is given by {source}; {advice}"))
    })
}

fn request(identity: Value, scope: Option<Value>) -> Value {
    match scope {
        Some(scope) => json!({"auth": {"identity": identity, "scope": scope}}),
        None => json!({"auth": {"identity": identity}}),
    }
}

fn user(profile: &Profile) -> Result<(&str, Value), Failure> {
    if let Some(id) = profile.entry.get("user_id") {
        return Ok((id, json!({"id": id})));
    }
    let name = required(profile, &["username", "user_name"])?;
    Ok((name, json!({"name": name, "domain": domain(profile, "user")})))
}

fn scope(profile: &Profile) -> Option<Value> {
    let entry = &profile.entry;
    if let Some(id) = entry.get("trust_id") {
        return Some(json!({"OS-TRUST:trust": {"id": id}}));
    }
    if let Some(id) = entry.any(&["project_id", "tenant_id"]) {
        return Some(json!({"project": {"id": id}}));
    }
    let name = entry.any(&["project_name", "tenant_name"])?;
    Some(json!({"project": {"name": name, "domain": domain(profile, "project")}}))
}

/// The domain of the user or of the project.
fn domain(profile: &Profile, of: &str) -> Value {
    let prefixes = [format!("{of}_domain"), "domain".into(), "default_domain".into()];
    let written = prefixes.iter().find_map(|prefix| {
        let by =
            |field: &str| Some(json!({field: profile.entry.get(&format!("{prefix}_{field}"))?}));
        by("id").or_else(|| by("name"))
    });
    written
        .unwrap_or_else(|| json!({"id": profile.entry.get("default_domain").unwrap_or("default")}))
}
