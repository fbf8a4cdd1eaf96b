//! A loopback proxy in front of a cloud's APIs, which records requests and injects faults.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;

use crate::server_thread::{ServerThread, spawn_http};

/// Has a port for each upstream origin, and writes its own origins in place of theirs in every
/// answer, so that a catalog or a link to the next page leads back through it. It stops when dropped.
pub struct Proxy {
    shared: Arc<Shared>,
    _server: ServerThread,
}

/// A request as the proxy met it.
#[derive(Clone, Debug)]
pub struct Seen {
    pub at: Instant,
    pub method: String,
    /// With the query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: String,
}

#[derive(Clone)]
pub enum Fault {
    /// Answers in the upstream's place.
    Answer { status: u16, headers: Vec<(&'static str, String)>, body: String },
    /// The upstream acts, and the connection breaks before its answer.
    LoseReply,
    /// The upstream acts, and no answer ever comes.
    Hang,
    /// Changes the body of the upstream's answer.
    Rewrite(Arc<dyn Fn(String) -> String + Send + Sync>),
}

impl Fault {
    pub fn status(status: u16) -> Self {
        Self::Answer { status, headers: Vec::new(), body: String::new() }
    }

    pub fn rewrite(change: impl Fn(String) -> String + Send + Sync + 'static) -> Self {
        Self::Rewrite(Arc::new(change))
    }
}

struct Rule {
    matches: Box<dyn Fn(&Seen) -> bool + Send>,
    fault: Fault,
    left: u32,
}

struct Shared {
    /// Each upstream origin, with ours for it.
    origins: Vec<(String, String)>,
    client: reqwest::Client,
    traffic: Mutex<Traffic>,
}

#[derive(Default)]
struct Traffic {
    rules: Vec<Rule>,
    seen: Vec<Seen>,
    struck: u32,
}

impl Proxy {
    /// Takes URLs on loopback, of which only the origins count. Their certificates are not checked.
    pub fn start(upstreams: &[impl AsRef<str>]) -> Result<Self> {
        poolkeeper_sandbox::install_tls();
        let (mut origins, mut listeners) = (Vec::new(), Vec::new());
        for upstream in upstreams {
            let url: reqwest::Url =
                upstream.as_ref().parse().context("an upstream is not a URL")?;
            let is_local = matches!(url.host_str(), Some("127.0.0.1" | "localhost"));
            ensure!(is_local, "{url} is not on loopback");
            let listener = TcpListener::bind("127.0.0.1:0")?;
            let own = format!("http://{}", listener.local_addr()?);
            origins.push((url.origin().ascii_serialization(), own));
            listeners.push(listener);
        }
        let client = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .tls_danger_accept_invalid_certs(true)
            .build()?;
        let shared = Arc::new(Shared { origins, client, traffic: Mutex::default() });
        let served = shared.clone();
        let server = ServerThread::start(move || {
            listeners.into_iter().enumerate().try_for_each(|(index, listener)| {
                let shared = served.clone();
                let handle = move |request: Request| shared.handle(index, request);
                spawn_http(listener, axum::Router::new().fallback(handle))
            })
        })?;
        Ok(Self { shared, _server: server })
    }

    /// The text, with each upstream's origin replaced by the proxy's.
    pub fn through(&self, text: &str) -> String {
        self.shared.through(text)
    }

    /// The next `times` requests that match meet this fault. The oldest rule that matches applies.
    pub fn inject(
        &self,
        times: u32,
        matches: impl Fn(&Seen) -> bool + Send + 'static,
        fault: Fault,
    ) {
        let rule = Rule { matches: Box::new(matches), fault, left: times };
        self.shared.traffic.lock().rules.push(rule);
    }

    /// Takes back every fault.
    pub fn heal(&self) {
        self.shared.traffic.lock().rules.clear();
    }

    /// Every request so far.
    pub fn seen(&self) -> Vec<Seen> {
        self.shared.traffic.lock().seen.clone()
    }

    /// How many requests have met a fault. One that the upstream acts on counts once it has.
    pub fn struck(&self) -> u32 {
        self.shared.traffic.lock().struck
    }
}

impl Shared {
    fn through(&self, text: &str) -> String {
        self.origins.iter().fold(text.to_owned(), |text, (theirs, ours)| text.replace(theirs, ours))
    }

    async fn handle(self: Arc<Self>, index: usize, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else { return broken() };
        let seen = Seen {
            at: Instant::now(),
            method: head.method.to_string(),
            path: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
            headers: head.headers,
            body: String::from_utf8_lossy(&body).into_owned(),
        };
        let fault = self.record(&seen);
        if let Some(Fault::Answer { status, headers, body }) = fault {
            self.traffic.lock().struck += 1;
            let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
            return (status, axum::response::AppendHeaders(headers), body).into_response();
        }
        let mut headers = seen.headers;
        for name in [header::HOST, header::ACCEPT_ENCODING, header::TRANSFER_ENCODING] {
            headers.remove(name);
        }
        let url = format!("{}{}", self.origins[index].0, seen.path);
        let sending = self.client.request(head.method, url).headers(headers).body(body).send();
        // In a task of its own, so that the upstream acts even if the client has died meanwhile.
        let exchange = tokio::spawn(async {
            let answer = sending.await?;
            anyhow::Ok((answer.status(), answer.headers().clone(), answer.text().await?))
        });
        let Ok(Ok((status, headers, body))) = exchange.await else { return broken() };
        self.traffic.lock().struck += u32::from(fault.is_some());
        let body = match fault {
            Some(Fault::LoseReply) => return broken(),
            Some(Fault::Hang) => std::future::pending().await,
            Some(Fault::Rewrite(change)) => change(body),
            _ => body,
        };
        (status, self.answer_headers(headers), self.through(&body)).into_response()
    }

    fn record(&self, seen: &Seen) -> Option<Fault> {
        let mut traffic = self.traffic.lock();
        traffic.seen.push(seen.clone());
        let rule = traffic.rules.iter_mut().find(|rule| rule.left > 0 && (rule.matches)(seen))?;
        rule.left -= 1;
        Some(rule.fault.clone())
    }

    fn answer_headers(&self, mut headers: HeaderMap) -> HeaderMap {
        for name in [header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::CONNECTION] {
            headers.remove(name);
        }
        let location = headers.get(header::LOCATION).and_then(|value| value.to_str().ok());
        if let Some(Ok(ours)) = location.map(|url| HeaderValue::try_from(self.through(url))) {
            headers.insert(header::LOCATION, ours);
        }
        headers
    }
}

/// A body that fails makes the server drop the connection.
fn broken() -> Response {
    let failure = futures::stream::iter([Err::<Bytes, _>(std::io::Error::other("lost"))]);
    (StatusCode::BAD_GATEWAY, Body::from_stream(failure)).into_response()
}
