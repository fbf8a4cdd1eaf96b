//! HTTP for the cloud providers: TLS, time limits, back-off, and what a missing answer means.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Duration;

use poolkeeper_model::Failure;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Client, Identity, Request, RequestBuilder, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::pinned::{self, Flaw};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const ANSWER_LIMIT: Duration = Duration::from_secs(90);
const ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A server that asks for a longer wait is not waited for.
const LONGEST_PAUSE: Duration = Duration::from_secs(65);

#[derive(Clone, Debug, Default)]
pub(crate) struct Tls {
    /// The only authorities to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// The files that together hold a client certificate and its key.
    pub identity: Vec<PathBuf>,
    pub insecure: bool,
}

/// Whether sending a request twice does any harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sending {
    Repeatable,
    /// It makes something, so it is sent again only if it is known not to have been acted on.
    Once,
}

/// Why a request got no answer to judge.
#[derive(Debug, derive_more::From)]
pub(crate) enum SendError {
    /// The server's certificate is not trusted. The caller may know where the CA file is set.
    Untrusted(String),
    #[from]
    Failed(Failure),
}

impl From<SendError> for Failure {
    fn from(error: SendError) -> Self {
        match error {
            SendError::Untrusted(message) => Self::refused(message),
            SendError::Failed(failure) => failure,
        }
    }
}

pub(crate) struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: String,
    /// The request's method and address, fit for a message.
    pub asked: String,
}

/// Follows no redirect, which would carry a token in a header of the API's own to another host.
pub(crate) fn client(tls: &Tls) -> Result<Client, Failure> {
    #[allow(deprecated, reason = "kube uses ring, and the binary carries only one provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = Client::builder()
        .user_agent(concat!("poolkeeper/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_LIMIT)
        .timeout(ANSWER_LIMIT)
        .tls_danger_accept_invalid_certs(tls.insecure);
    let parts = tls.identity.iter().map(|path| read(path)).collect::<Result<Vec<_>, _>>()?;
    let identity = (!parts.is_empty()).then(|| parts.join(&b'\n'));
    let no_pair = || {
        Failure::refused(format!("{} and its key are not a PEM pair", tls.identity[0].display()))
    };
    if let Some(path) = tls.ca_file.as_ref().filter(|_| !tls.insecure) {
        let config =
            pinned::config(&read(path)?, identity.as_deref()).map_err(|flaw| match flaw {
                Flaw::Authorities => {
                    Failure::refused(format!("{} holds no PEM certificate", path.display()))
                }
                Flaw::Identity => no_pair(),
            })?;
        builder = builder.tls_backend_preconfigured(config);
    } else if let Some(identity) = identity {
        builder = builder.identity(Identity::from_pem(&identity).map_err(|_| no_pair())?);
    }
    builder
        .build()
        .map_err(|error| Failure::refused(format!("cannot set up TLS: {}", root(&error))))
}

fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    std::fs::read(path)
        .map_err(|cause| Failure::refused(format!("cannot read {}: {cause}", path.display())))
}

/// Sends a request, backing off from 429, from 5xx and from a connection that fails. Any other
/// answer is the caller's to judge.
pub(crate) async fn send(request: RequestBuilder, sending: Sending) -> Result<Answer, SendError> {
    send_judging(request, sending, |answer| answer.status.is_server_error()).await
}

/// The same, for an API that also reports ordinary errors with a 5xx status, as SOAP does.
/// `is_outage` tells those from a server that is failing.
pub(crate) async fn send_judging(
    request: RequestBuilder,
    sending: Sending,
    is_outage: fn(&Answer) -> bool,
) -> Result<Answer, SendError> {
    let (client, request) = request.build_split();
    let request = request.map_err(|error| {
        Failure::refused(format!("cannot form a request: {}", root(&error.without_url())))
    })?;
    let asked = format!("{} {}", request.method(), shown(request.url()));
    let mut attempt = 1;
    loop {
        let copy = request.try_clone().ok_or_else(|| Failure::refused("a request is a stream"))?;
        let (cause, acted_on, wait) = match exchange(&client, copy, &asked).await {
            Ok(answer) if answer.status == StatusCode::TOO_MANY_REQUESTS => {
                ("its rate limit is used up".to_owned(), false, answer.retry_after())
            }
            Ok(answer) if is_outage(&answer) => {
                (format!("it answered {}", answer.status), true, answer.retry_after())
            }
            Ok(answer) => return Ok(answer),
            Err(error) => {
                let (connected, cause) = (!error.is_connect(), root(&error.without_url()));
                if cause.contains("certificate") {
                    return Err(SendError::Untrusted(format!(
                        "{asked}: {cause}; name the authority that signed it as this provider's CA file"
                    )));
                }
                if !connected && cause.contains("corrupt message") {
                    let text = format!(
                        "{asked}: that port does not speak TLS; check the provider's address"
                    );
                    return Err(Failure::refused(text).into());
                }
                (cause, connected, None)
            }
        };
        if acted_on && sending == Sending::Once {
            let text = format!("{asked} may or may not have been done: {cause}");
            return Err(Failure::unknown(text).into());
        }
        let pause = wait.unwrap_or_default().max(pause(attempt));
        if pause > LONGEST_PAUSE {
            let minutes = pause.as_secs().div_ceil(60);
            let text = format!("{asked}: {cause}; try again in {minutes} minutes");
            return Err(Failure::blocked(text).into());
        } else if attempt == ATTEMPTS {
            let text = format!("{asked} failed {ATTEMPTS} times: {cause}");
            return Err(Failure::try_later(text).into());
        }
        tokio::time::sleep(pause).await;
        attempt += 1;
    }
}

async fn exchange(client: &Client, request: Request, asked: &str) -> reqwest::Result<Answer> {
    let response = client.execute(request).await?;
    let (status, headers) = (response.status(), response.headers().clone());
    Ok(Answer { status, headers, body: response.text().await?, asked: asked.to_owned() })
}

/// Doubles, with jitter so that the machines of a batch do not come back together.
fn pause(attempt: u32) -> Duration {
    (FIRST_PAUSE * (1 << (attempt - 1))).mul_f64(rand::random_range(1.0..1.5))
}

/// An address without its user, password and query.
fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

fn root(mut error: &dyn Error) -> String {
    while let Some(cause) = error.source() {
        error = cause;
    }
    error.to_string()
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The error quotes none of the body, which may hold a secret.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        serde_json::from_str(&self.body).map_err(|error| {
            Failure::unknown(format!(
                "{} answered {} with something other than this API's JSON (line {}, column {}); \
                 check the address, and any proxy on the way",
                self.asked,
                self.status,
                error.line(),
                error.column()
            ))
        })
    }

    /// The value under `key` in its JSON.
    pub fn field<T: DeserializeOwned>(&self, key: &str) -> Result<T, Failure> {
        self.take_field(&mut self.json()?, key)
    }

    /// The same, where the caller has parsed `body` because it needs more of it.
    pub fn take_field<T: DeserializeOwned>(
        &self,
        body: &mut Value,
        key: &str,
    ) -> Result<T, Failure> {
        let value = body.get_mut(key).and_then(|value| T::deserialize(value.take()).ok());
        value.ok_or_else(|| {
            Failure::unknown(format!(
                "{} answered with no {key:?} that can be read; check the endpoint, and any proxy \
                 on the way",
                self.asked
            ))
        })
    }

    /// `Retry-After` in seconds or as a date, or else the time at which a used-up limit resets.
    fn retry_after(&self) -> Option<Duration> {
        let until =
            |time: jiff::Timestamp| time.duration_since(jiff::Timestamp::now()).try_into().ok();
        if let Some(text) = self.header(RETRY_AFTER.as_str()) {
            let date = || until(jiff::fmt::rfc2822::parse(text).ok()?.timestamp());
            return text.trim().parse().map(Duration::from_secs).ok().or_else(date);
        }
        self.header("ratelimit-remaining").filter(|left| *left == "0")?;
        until(jiff::Timestamp::from_second(self.header("ratelimit-reset")?.parse().ok()?).ok()?)
    }
}
