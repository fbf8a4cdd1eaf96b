//! Requests to the services: the token, the microversion, pages, and how many go at once.

use poolkeeper_exec::Redactor;
use poolkeeper_model::Failure;
use reqwest::{Method, RequestBuilder, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::auth::{Keystone, Login};
use super::refusal::refusal;
use super::service::Service;
use crate::endpoint::below;
use crate::http::{self, Answer, Sending};

const REQUESTS_AT_ONCE: usize = 24;

/// A version of Nova's API, with the release that brought it and what it is needed for.
#[derive(Clone, Copy)]
pub(super) struct Microversion(&'static str, &'static str, &'static str);

impl Microversion {
    const TAGS: Self = Self("2.52", "Pike", "tagging a server as it is made");
    pub const VOLUME_TYPE: Self = Self("2.67", "Stein", "volumeType");

    fn lacking(self) -> Failure {
        let Self(number, release, purpose) = self;
        Failure::refused(format!(
            "Nova does not offer the microversion {number} (OpenStack {release}), which {purpose} \
             needs; check that its endpoint ends in /v2.1, or use the terraform provider"
        ))
    }
}

pub(super) struct Session {
    keystone: Keystone,
    slots: Semaphore,
}

#[derive(Clone)]
pub(super) struct Call<'a> {
    session: &'a Session,
    service: Service,
    method: Method,
    path: Vec<&'a str>,
    query: Vec<(&'static str, String)>,
    body: Option<Value>,
    sending: Sending,
    version: Microversion,
    is_optional: bool,
}

impl Session {
    pub fn new(keystone: Keystone) -> Self {
        Self { keystone, slots: Semaphore::new(REQUESTS_AT_ONCE) }
    }

    pub async fn project_id(&self) -> Result<String, Failure> {
        Ok(self.keystone.login(None).await?.project_id.clone())
    }

    pub fn call<'a>(&'a self, method: Method, service: Service, path: &[&'a str]) -> Call<'a> {
        Call {
            session: self,
            service,
            method,
            path: path.to_vec(),
            query: Vec::new(),
            body: None,
            sending: Sending::Repeatable,
            version: Microversion::TAGS,
            is_optional: false,
        }
    }

    pub fn get<'a>(&'a self, service: Service, path: &[&'a str]) -> Call<'a> {
        self.call(Method::GET, service, path)
    }

    pub fn post<'a>(&'a self, service: Service, path: &[&'a str], body: Value) -> Call<'a> {
        Call { body: Some(body), ..self.call(Method::POST, service, path) }
    }

    pub fn put<'a>(&'a self, service: Service, path: &[&'a str], body: Value) -> Call<'a> {
        Call { body: Some(body), ..self.call(Method::PUT, service, path) }
    }

    /// What is gone already counts as deleted.
    pub async fn delete(&self, service: Service, path: &[&str]) -> Result<(), Failure> {
        self.call(Method::DELETE, service, path).unless_missing().await.map(drop)
    }
}

impl Call<'_> {
    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.query.push((name, value.into()));
        self
    }

    pub fn once(self) -> Self {
        Self { sending: Sending::Once, ..self }
    }

    pub fn at(self, version: Microversion) -> Self {
        Self { version, ..self }
    }

    /// An optional listing is empty where the cloud does not have it, or does not allow it.
    pub fn optional(self, is_optional: bool) -> Self {
        Self { is_optional, ..self }
    }

    /// Whatever the service answers. A token that it turns down is replaced once.
    pub async fn answer(&self) -> Result<Answer, Failure> {
        let _slot = self.session.slots.acquire().await;
        let mut login = self.session.keystone.login(None).await?;
        let mut answer = http::send(self.request(&login)?, self.sending).await?;
        if answer.status == StatusCode::UNAUTHORIZED {
            login = self.session.keystone.login(Some(&login)).await?;
            answer = http::send(self.request(&login)?, self.sending).await?;
        }
        // Nova's legacy endpoint takes any version, and silently drops what that brought.
        let is_ignored = self.method == Method::GET
            && answer.status.is_success()
            && answer.body.starts_with('{')
            && NOVA_VERSION.iter().all(|name| answer.header(name).is_none());
        if self.service == Service::Compute
            && (is_ignored || answer.status == StatusCode::NOT_ACCEPTABLE)
        {
            return Err(self.version.lacking());
        }
        Ok(answer)
    }

    fn request(&self, login: &Login) -> Result<RequestBuilder, Failure> {
        let url = below(login.endpoint(self.service)?, &self.path);
        let mut request = (login.client.request(self.method.clone(), url).query(&self.query))
            .header("X-Auth-Token", login.token.clone())
            .header("Accept", "application/json");
        if self.service == Service::Compute {
            request = (request.header(NOVA_VERSION[0], format!("compute {}", self.version.0)))
                .header(NOVA_VERSION[1], self.version.0);
        }
        Ok(match &self.body {
            Some(body) => request.json(body),
            None => request,
        })
    }

    pub fn judge(&self, answer: Answer) -> Result<Answer, Failure> {
        match answer.status.is_success() {
            true => Ok(answer),
            false => Err(refusal(self.service, &answer, &Redactor::default())),
        }
    }

    pub async fn send(&self) -> Result<Answer, Failure> {
        self.judge(self.answer().await?)
    }

    pub async fn unless_missing(&self) -> Result<Option<Answer>, Failure> {
        let answer = self.answer().await?;
        (answer.status != StatusCode::NOT_FOUND).then(|| self.judge(answer)).transpose()
    }

    /// What the answer has under `key`.
    pub async fn read<T: DeserializeOwned>(&self, key: &str) -> Result<T, Failure> {
        self.send().await?.field(key)
    }

    /// Every page of what the answers have under `key`.
    pub async fn list<T: DeserializeOwned>(&self, key: &str) -> Result<Vec<T>, Failure> {
        let (mut all, mut markers) = (Vec::new(), Vec::<String>::new());
        if self.is_optional
            && self.session.keystone.login(None).await?.endpoint(self.service).is_err()
        {
            return Ok(all);
        }
        loop {
            let answer = match markers.last() {
                Some(marker) => self.clone().with("marker", marker).answer().await?,
                None => self.answer().await?,
            };
            let is_withheld =
                matches!(answer.status, StatusCode::NOT_FOUND | StatusCode::FORBIDDEN);
            if markers.is_empty() && self.is_optional && is_withheld {
                return Ok(all);
            }
            // The item that a page ended with may have been deleted since.
            let answer = self.judge(answer).map_err(|failure| match markers.is_empty() {
                true => failure,
                false => Failure::try_later(failure.message),
            })?;
            let mut body: Value = answer.json()?;
            all.extend(answer.take_field::<Vec<T>>(&mut body, key)?);
            match next_marker(&body, key) {
                None => return Ok(all),
                Some(marker) if markers.contains(&marker) => {
                    let text =
                        format!("the pages of {} link to each other in a loop", answer.asked);
                    return Err(Failure::try_later(text));
                }
                Some(marker) => markers.push(marker),
            }
        }
    }
}

/// Clouds from before Newton know only the second.
const NOVA_VERSION: [&str; 2] = ["OpenStack-API-Version", "X-OpenStack-Nova-API-Version"];

/// Only the marker is taken from the link, which behind a proxy often names the wrong host.
fn next_marker(body: &Value, key: &str) -> Option<String> {
    let links = body[format!("{key}_links")].as_array().into_iter().flatten();
    let mut next = links.filter(|link| link["rel"] == "next").map(|link| &link["href"]);
    let link = next.next().unwrap_or(&body["next"]).as_str()?;
    let mut url = Url::parse("link:").ok()?;
    url.set_query(Some(link.split_once('?')?.1));
    url.query_pairs().find(|(name, _)| name == "marker").map(|(_, marker)| marker.into_owned())
}
