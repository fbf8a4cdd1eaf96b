//! Raw requests to a cloud, as one user in one project.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use reqwest::{Client, Method, RequestBuilder, StatusCode, Url};
use serde::Deserialize;
use serde_json::{Value, json};

const REQUEST_LIMIT: Duration = Duration::from_mins(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Service {
    Identity,
    Compute,
    Network,
    Image,
    #[serde(rename = "block-storage")]
    Volume,
    Placement,
}

impl Service {
    pub const ALL: [Service; 6] =
        [Self::Identity, Self::Compute, Self::Network, Self::Image, Self::Volume, Self::Placement];
}

/// The catalog's URL of every service.
#[derive(Clone)]
pub(super) struct Endpoints(BTreeMap<Service, Url>);

impl Endpoints {
    pub fn new(urls: BTreeMap<Service, String>) -> Result<Endpoints> {
        let parse = |service| {
            let url = urls.get(&service).with_context(|| format!("{service:?} has no URL"))?;
            anyhow::Ok((service, url.parse()?))
        };
        Ok(Endpoints(Service::ALL.into_iter().map(parse).collect::<Result<_>>()?))
    }

    pub fn url(&self, service: Service) -> &str {
        self.0[&service].as_str().trim_end_matches('/')
    }

    pub fn port(&self, service: Service) -> Option<u16> {
        self.0[&service].port_or_known_default()
    }

    pub fn origin(&self, service: Service) -> String {
        self.0[&service].origin().ascii_serialization()
    }
}

#[derive(Clone)]
pub(super) struct Login {
    pub user: String,
    pub password: String,
    pub project: String,
}

/// Paths start below the catalog's endpoint: `/servers`, `/v2.0/ports`, `/volumes`, `/v2/images`,
/// `/projects`. Compute is asked for microversion 2.67.
#[derive(Clone)]
pub struct Api {
    client: Client,
    endpoints: Endpoints,
    login: Login,
    token: Arc<Mutex<Option<String>>>,
}

impl Api {
    pub(super) fn new(endpoints: Endpoints, login: Login) -> Result<Api> {
        poolkeeper_sandbox::install_tls();
        // No kept connections: each belongs to one test's runtime, and tests share this client.
        let client = Client::builder().no_proxy().pool_max_idle_per_host(0);
        let client = client.timeout(REQUEST_LIMIT).build()?;
        Ok(Api { client, endpoints, login, token: Arc::default() })
    }

    pub(super) fn as_user(&self, login: Login) -> Api {
        Api { login, token: Arc::default(), ..self.clone() }
    }

    pub(super) fn endpoints(&self) -> &Endpoints {
        &self.endpoints
    }

    pub async fn get(&self, service: Service, path: &str) -> Result<Value> {
        self.succeed(Method::GET, service, path, None).await
    }

    pub async fn post(&self, service: Service, path: &str, body: Value) -> Result<Value> {
        self.succeed(Method::POST, service, path, Some(body)).await
    }

    pub async fn put(&self, service: Service, path: &str, body: Value) -> Result<Value> {
        self.succeed(Method::PUT, service, path, Some(body)).await
    }

    pub async fn delete(&self, service: Service, path: &str) -> Result<Value> {
        self.succeed(Method::DELETE, service, path, None).await
    }

    /// The items under `key`, from all pages.
    pub async fn list(&self, service: Service, path: &str, key: &str) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        let mut path = path.to_owned();
        loop {
            let page = self.get(service, &path).await?;
            let found = page[key].as_array().with_context(|| format!("{path} has no {key}"))?;
            items.extend_from_slice(found);
            let mut links = page[format!("{key}_links")].as_array().into_iter().flatten();
            let link = links.find(|link| link["rel"] == "next").map(|link| &link["href"]);
            // Glance's is a path, and the others' are whole URLs.
            let Some(next) = link.unwrap_or(&page["next"]).as_str() else { return Ok(items) };
            path = next.strip_prefix(self.endpoints.url(service)).unwrap_or(next).to_owned();
        }
    }

    /// The status and the body, whatever they are. A body that is not JSON comes as a string, and an
    /// empty one as null.
    pub async fn request(
        &self,
        method: Method,
        service: Service,
        path: &str,
        body: Option<Value>,
    ) -> Result<(u16, Value)> {
        let send = async |token: String| {
            let mut request = self.to(method.clone(), service, path).header("X-Auth-Token", token);
            if service == Service::Compute {
                request = request.header("OpenStack-API-Version", "compute 2.67");
            }
            if let Some(body) = &body {
                request = request.json(body);
            }
            request.send().await
        };
        let known = self.token.lock().clone();
        let first = match known {
            Some(token) => Some(send(token).await?),
            None => None,
        };
        let reply = match first.filter(|reply| reply.status() != StatusCode::UNAUTHORIZED) {
            Some(reply) => reply,
            None => send(self.log_in().await?).await?,
        };
        let status = reply.status().as_u16();
        let text = reply.text().await?;
        let other = |_| if text.is_empty() { Value::Null } else { Value::from(text.as_str()) };
        Ok((status, serde_json::from_str(&text).unwrap_or_else(other)))
    }

    async fn succeed(
        &self,
        method: Method,
        service: Service,
        path: &str,
        body: Option<Value>,
    ) -> Result<Value> {
        let (status, reply) = self.request(method.clone(), service, path, body).await?;
        ensure!(status < 300, "{service:?} answered {method} {path} with {status}: {reply}");
        Ok(reply)
    }

    async fn log_in(&self) -> Result<String> {
        let Login { user, password, project } = &self.login;
        let domain = json!({"id": "default"});
        let body = json!({"auth": {
            "identity": {
                "methods": ["password"],
                "password": {"user": {"name": user, "domain": domain, "password": password}},
            },
            "scope": {"project": {"name": project, "domain": domain}},
        }});
        let request = self.to(Method::POST, Service::Identity, "/auth/tokens").json(&body);
        let reply = request.send().await?;
        let refusal = || format!("cannot log in as {user}: {}", reply.status());
        let token =
            reply.headers().get("X-Subject-Token").with_context(refusal)?.to_str()?.to_owned();
        *self.token.lock() = Some(token.clone());
        Ok(token)
    }

    fn to(&self, method: Method, service: Service, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.endpoints.url(service)))
    }
}
