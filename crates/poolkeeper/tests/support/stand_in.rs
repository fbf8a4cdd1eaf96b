//! What plays an operator: a loop on a thread of its own, with a direct line to the API server.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, bail};
use reqwest::{Client, Method};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use super::Sandbox;
use super::objects::{items, text};

const PAUSE: Duration = Duration::from_millis(300);

pub const NODES: &str = "/api/v1/nodes";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

/// Blocking, so not for use inside a runtime.
pub struct Api {
    runtime: Runtime,
    client: Client,
    server: String,
    token: String,
    socket: PathBuf,
}

impl Api {
    pub fn of(sandbox: &Sandbox) -> Self {
        #[allow(deprecated, reason = "kube uses ring")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let config = sandbox.try_kubectl("config view --raw -o json").exits(0).json();
        let client = Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
        Self {
            runtime: Builder::new_current_thread().enable_all().build().unwrap(),
            client: client.timeout(Duration::from_secs(20)).build().unwrap(),
            server: text(&config["clusters"][0]["cluster"]["server"]).into(),
            token: text(&config["users"][0]["user"]["token"]).into(),
            socket: sandbox.path(".poolkeeper-sandbox/control.sock"),
        }
    }

    /// The status and text of the answer.
    fn send(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> Result<Answer> {
        let mut request = self.client.request(method, format!("{}{path}", self.server));
        if let Some((format, body)) = body {
            request = request.header("Content-Type", format!("application/{format}"));
            request = request.body(body.to_string());
        }
        self.runtime.block_on(async {
            let answer = request.bearer_auth(&self.token).send().await?;
            Ok(Answer { status: answer.status().as_u16(), text: answer.text().await? })
        })
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(items(&self.send(Method::GET, path, None)?.value()?["items"]).to_vec())
    }

    /// A field that the kind does not have is an error, here and in the other writes.
    pub fn create(&self, path: &str, object: &Value) -> Result<Value> {
        let path = format!("{path}?fieldValidation=Strict");
        self.send(Method::POST, &path, Some(("json", object)))?.value()
    }

    /// Creates or updates.
    pub fn apply(&self, path: &str, object: &Value) -> Result<Value> {
        let path = format!("{path}?fieldValidation=Strict&fieldManager=stand-in&force=true");
        self.send(Method::PATCH, &path, Some(("apply-patch+yaml", object)))?.value()
    }

    pub fn patch(&self, path: &str, patch: &Value) -> Result<Value> {
        let path = format!("{path}?fieldValidation=Strict");
        self.send(Method::PATCH, &path, Some(("merge-patch+json", patch)))?.value()
    }

    /// It may be gone already.
    pub fn delete(&self, path: &str) -> Result<()> {
        let answer = self.send(Method::DELETE, path, None)?;
        // A server that is starting does not know the CRDs, and says so in plain text.
        let is_gone = answer.status == 404 && answer.text.contains("NotFound");
        if is_gone { Ok(()) } else { answer.value().map(drop) }
    }

    /// The provider's own listing.
    pub fn machines(&self) -> Result<Vec<Value>> {
        let (mut stream, mut answer) = (UnixStream::connect(&self.socket)?, String::new());
        stream.write_all(b"\"Machines\"\n")?;
        stream.read_to_string(&mut answer)?;
        Ok(serde_json::from_value(serde_json::from_str::<Value>(&answer)?["Ok"].take())?)
    }
}

struct Answer {
    status: u16,
    text: String,
}

impl Answer {
    fn value(self) -> Result<Value> {
        if !(200..300).contains(&self.status) {
            bail!("{}: {}", self.status, self.text);
        }
        Ok(serde_json::from_str(&self.text)?)
    }
}

/// Makes a pass a few times a second until it is dropped. A pass that fails is simply made again.
pub struct StandIn {
    stop: Sender<()>,
    thread: Option<JoinHandle<Option<anyhow::Error>>>,
}

impl StandIn {
    pub fn start(
        sandbox: &Sandbox,
        mut pass: impl FnMut(&Api) -> Result<()> + Send + 'static,
    ) -> Self {
        let (api, (stop, stopped)) = (Api::of(sandbox), channel());
        let thread = std::thread::spawn(move || {
            loop {
                let failure = pass(&api).err();
                if stopped.recv_timeout(PAUSE) != Err(RecvTimeoutError::Timeout) {
                    return failure;
                }
            }
        });
        Self { stop, thread: Some(thread) }
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let ended = self.thread.take().unwrap().join();
        match (std::thread::panicking(), ended) {
            (true, Ok(Some(failure))) => eprintln!("a stand-in's last pass failed: {failure:#}"),
            (false, Err(panic)) => std::panic::resume_unwind(panic),
            _ => {}
        }
    }
}
