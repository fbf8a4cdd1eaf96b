//! Logging in, once for all who ask at the same time.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use poolkeeper_exec::Redactor;
use poolkeeper_model::{Failure, names};
use reqwest::header::HeaderValue;
use reqwest::{Client, StatusCode, Url};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Environment;
use super::credentials::Credentials;
use super::profile::Profile;
use crate::http::{self, Answer, SendError, Sending};
use crate::openstack::Config;
use crate::openstack::refusal::reason;
use crate::openstack::service::Service;

/// Nova goes on using a token while it builds, so one is given up long before it expires.
const RENEWAL_MARGIN: Duration = Duration::from_mins(20);
/// Keystone locks an account after a few wrong passwords, so the same one is not soon tried again.
const REJECTION_STANDS: Duration = Duration::from_mins(15);

pub(in crate::openstack) struct Keystone {
    config: Config,
    site: PathBuf,
    environment: Environment,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    login: Option<Arc<Login>>,
    /// How the last attempt failed, and when it ended.
    failure: Option<(Instant, Failure)>,
    /// The address and credentials that were turned down.
    rejected: Option<(Instant, Attempt, Failure)>,
}

type Attempt = (Url, Option<Value>, String);

pub(in crate::openstack) struct Login {
    pub client: Client,
    pub token: HeaderValue,
    pub project_id: String,
    /// Or why the cloud has none.
    endpoints: HashMap<Service, Result<Url, Failure>>,
    /// By the wall clock, which also runs while a laptop sleeps.
    renew_at: SystemTime,
}

#[derive(Deserialize)]
struct Issued {
    token: Token,
}

#[derive(Deserialize)]
struct Token {
    issued_at: Timestamp,
    expires_at: Timestamp,
    project: Option<Project>,
    #[serde(default)]
    catalog: Vec<Offer>,
}

#[derive(Deserialize)]
struct Project {
    id: String,
}

#[derive(Deserialize)]
struct Offer {
    r#type: String,
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region_id: Option<String>,
    region: Option<String>,
    url: String,
}

impl Keystone {
    pub fn new(config: Config, site: PathBuf, environment: Environment) -> Self {
        Self { config, site, environment, state: Mutex::default() }
    }

    /// A login that is good, and is not `stale`, which a service has just turned down.
    pub async fn login(&self, stale: Option<&Arc<Login>>) -> Result<Arc<Login>, Failure> {
        let asked = Instant::now();
        let mut state = self.state.lock().await;
        state.login.take_if(|login| {
            SystemTime::now() >= login.renew_at
                || stale.is_some_and(|stale| Arc::ptr_eq(stale, login))
        });
        match (&state.login, &state.failure) {
            (Some(login), _) => return Ok(login.clone()),
            (None, Some((ended, failure))) if *ended > asked => return Err(failure.clone()),
            _ => {}
        }
        let result = self.log_in(&mut state).await.map(Arc::new);
        state.failure = result.as_ref().err().map(|failure| (Instant::now(), failure.clone()));
        state.login = result.as_ref().ok().cloned();
        result
    }

    /// Reads the files each time, so that a credential can be changed under a running process.
    async fn log_in(&self, state: &mut State) -> Result<Login, Failure> {
        let profile = Profile::load(&self.config, &self.site, &self.environment)?;
        let root = profile.auth_url()?;
        let credentials = Credentials::of(&profile)?;
        let secret = credentials.secret.expose_secret();
        let attempt = (root.clone(), credentials.request.clone(), secret.to_owned());
        if let Some((when, earlier, failure)) = &state.rejected
            && *earlier == attempt
            && when.elapsed() < REJECTION_STANDS
        {
            return Err(failure.clone());
        }

        let client = http::client(&profile.tls())?;
        let url = format!("{root}/auth/tokens");
        let request = match &credentials.request {
            Some(body) => client.post(url).json(body),
            None => (client.get(url))
                .header("X-Auth-Token", sensitive(secret)?)
                .header("X-Subject-Token", sensitive(secret)?),
        };
        let answer =
            http::send(request, Sending::Repeatable).await.map_err(|error| match error {
                SendError::Untrusted(message) => {
                    Failure::refused(format!("{message}, which is cacert in {}", profile.source))
                }
                SendError::Failed(failure) => failure,
            })?;
        if answer.status.is_success() {
            return Login::of(&answer, &profile, client);
        }
        let failure = explain(&answer, &profile, &credentials);
        if answer.status == StatusCode::UNAUTHORIZED {
            state.rejected = Some((Instant::now(), attempt, failure.clone()));
        }
        Err(failure)
    }
}

fn sensitive(token: &str) -> Result<HeaderValue, Failure> {
    let mut value = HeaderValue::from_str(token.trim()).map_err(|_| {
        Failure::refused("the token has characters that no token has; copy it again")
    })?;
    value.set_sensitive(true);
    Ok(value)
}

fn explain(answer: &Answer, profile: &Profile, credentials: &Credentials) -> Failure {
    let (what, source) = (&credentials.what, &profile.source);
    let mut redactor = Redactor::default();
    redactor.add(&credentials.secret);
    let reason = reason(answer, &redactor);
    // Keystone answers 404 for an application credential or a token that it does not know.
    let is_unknown = answer.status == StatusCode::NOT_FOUND && answer.body.contains("\"error\"");
    Failure::refused(if answer.header("Openstack-Auth-Receipt").is_some() {
        format!("Keystone wants a second factor for {source}; use an application credential")
    } else if answer.status == StatusCode::UNAUTHORIZED || is_unknown {
        format!("Keystone did not accept {what}, from {source} ({reason}); {}", credentials.advice)
    } else {
        format!("{} answered {} ({reason}); check {source}", answer.asked, answer.status)
    })
}

impl Login {
    fn of(answer: &Answer, profile: &Profile, client: Client) -> Result<Self, Failure> {
        let Issued { token } =
            answer.json().map_err(|failure| Failure::refused(failure.message))?;
        let source = &profile.source;
        let secret = answer.header("X-Subject-Token").ok_or_else(|| {
            Failure::refused(format!("{} gave no token; check any proxy on the way", answer.asked))
        })?;
        let Some(Project { id: project_id }) = token.project else {
            let text = format!("no project is named by {source}; add project_name or project_id");
            return Err(Failure::refused(text));
        };
        let region = choose_region(profile, &token.catalog)?;
        let endpoints = Service::ALL.into_iter().map(|service| {
            let url = find_endpoint(service, profile, region, &token.catalog);
            (service, url.map(|url| service.versioned(url, &project_id)))
        });
        // Both times are Keystone's, so the clocks need not agree.
        let life = token.expires_at.duration_since(token.issued_at).try_into();
        let life = life.unwrap_or(Duration::ZERO);
        Ok(Self {
            client,
            token: sensitive(secret)?,
            endpoints: endpoints.collect(),
            project_id,
            renew_at: SystemTime::now() + (life - RENEWAL_MARGIN.min(life / 2)),
        })
    }

    pub fn endpoint(&self, service: Service) -> Result<&Url, Failure> {
        self.endpoints[&service].as_ref().map_err(Failure::clone)
    }
}

impl Endpoint {
    fn region(&self) -> Option<&str> {
        self.region_id.as_deref().or(self.region.as_deref())
    }
}

/// Never guesses among several: in the wrong region every machine would look gone.
fn choose_region<'a>(
    profile: &'a Profile,
    catalog: &'a [Offer],
) -> Result<Option<&'a str>, Failure> {
    let computes = catalog.iter().filter(|offer| offer.r#type == "compute");
    let known: BTreeSet<&str> =
        computes.flat_map(|offer| &offer.endpoints).filter_map(Endpoint::region).collect();
    match profile.region.as_deref() {
        Some(region) if known.is_empty() || known.contains(region) => Ok(Some(region)),
        Some(region) => Err(Failure::refused(format!(
            "the cloud has no region {region:?}; {}",
            names::suggest(region, known)
        ))),
        None if known.len() > 1 => Err(Failure::refused(format!(
            "the cloud has several regions ({}); name one as this provider's region",
            names::some_of(&Vec::from_iter(known), 8)
        ))),
        None => Ok(known.first().copied()),
    }
}

fn find_endpoint(
    service: Service,
    profile: &Profile,
    region: Option<&str>,
    catalog: &[Offer],
) -> Result<Url, Failure> {
    let types = service.types();
    let keys = types.iter().flat_map(|name| {
        ["endpoint_override", "endpoint"].map(|end| format!("{}_{end}", name.replace('-', "_")))
    });
    for key in keys {
        if let Some(url) = profile.entry.get(&key) {
            return profile.url(&key, url);
        }
    }
    let offered: Vec<&Endpoint> = (types.iter())
        .flat_map(|name| catalog.iter().filter(move |offer| offer.r#type == *name))
        .flat_map(|offer| &offer.endpoints)
        .filter(|endpoint| {
            endpoint.region().is_none_or(|own| region.is_none_or(|wanted| wanted == own))
        })
        .collect();
    let interfaces = profile.interfaces();
    let found = interfaces
        .iter()
        .find_map(|name| offered.iter().find(|endpoint| endpoint.interface == *name));
    let found = found.ok_or_else(|| {
        Failure::refused(format!(
            "the cloud's catalog has no {} endpoint for {service}; check the interface and region \
             of {}",
            interfaces.join(" or "),
            profile.source
        ))
    })?;
    profile.url(&format!("catalog's {service} endpoint"), &found.url)
}
