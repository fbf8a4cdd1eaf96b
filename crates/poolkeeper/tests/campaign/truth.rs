//! The API server and the provider as they really are, past every gate and injected fault.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::support::Sandbox;
use crate::support::objects::{items, text};

pub const POOLS: &str = "/apis/poolkeeper.dev/v1/nodepools";
pub const MACHINES: &str = "/apis/poolkeeper.dev/v1/machines";
pub const RUNS: &str = "/apis/poolkeeper.dev/v1/runs";
pub const NODES: &str = "/api/v1/nodes";
pub const WORKLOAD_PODS: &str = "/api/v1/namespaces/default/pods";
pub const SOCKET: &str = ".poolkeeper-sandbox/control.sock";

pub struct Truth {
    pub client: Client,
    server: String,
    token: String,
    socket: PathBuf,
}

pub fn is_unproven(taints: &Value) -> bool {
    taints.to_string().contains("poolkeeper.dev/unproven")
}

impl Truth {
    pub fn of(sandbox: &Sandbox) -> Self {
        #[allow(deprecated, reason = "kube uses ring")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let config: Value =
            serde_json::from_str(&sandbox.kubectl("config view --raw -o json")).unwrap();
        Self {
            client: Client::builder()
                .no_proxy()
                .tls_danger_accept_invalid_certs(true)
                .build()
                .unwrap(),
            server: text(&config["clusters"][0]["cluster"]["server"]).into(),
            token: text(&config["users"][0]["user"]["token"]).into(),
            socket: sandbox.path(SOCKET),
        }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.server)).bearer_auth(&self.token)
    }

    /// Waits out a restart. Null if the server refuses.
    async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Value {
        for _ in 0..1800 {
            let mut request = self.request(method.clone(), path);
            if let Some(body) = body {
                let format = if method == Method::POST { "json" } else { "merge-patch+json" };
                request = request
                    .header("Content-Type", format!("application/{format}"))
                    .body(body.to_string());
            }
            if let Ok(answer) = request.send().await {
                let status = answer.status().as_u16();
                match (status, answer.json::<Value>().await) {
                    (200..300, Ok(value)) => return value,
                    // While it starts, it does not know the CRDs, and says so in plain text.
                    (404 | 409 | 422, Ok(_)) => return Value::Null,
                    _ => {}
                }
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        panic!("the API server does not answer {method} {path}")
    }

    pub async fn get(&self, path: &str) -> Value {
        self.send(Method::GET, path, None).await
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        match self.get(path).await.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => items,
            _ => Vec::new(),
        }
    }

    pub async fn post(&self, path: &str, object: &Value) {
        self.send(Method::POST, path, Some(object)).await;
    }

    pub async fn patch(&self, path: &str, patch: Value) {
        self.send(Method::PATCH, path, Some(&patch)).await;
    }

    pub async fn delete(&self, path: &str) {
        self.send(Method::DELETE, path, None).await;
    }

    /// One exchange on the sandbox's control socket.
    pub async fn relay(&self, request: &Value) -> std::io::Result<Vec<u8>> {
        let (mut stream, mut answer) = (UnixStream::connect(&self.socket).await?, Vec::new());
        stream.write_all(format!("{request}\n").as_bytes()).await?;
        stream.read_to_end(&mut answer).await?;
        Ok(answer)
    }

    /// Null if the provider refuses.
    pub async fn ask(&self, request: Value) -> Value {
        let answer = self.relay(&request).await.unwrap();
        serde_json::from_slice::<Value>(&answer).unwrap()["Ok"].take()
    }

    /// Every machine, with `name`, `id`, `pool`, `powered` and `joined`.
    pub async fn at_provider(&self) -> Vec<Value> {
        items(&self.ask(json!("Machines")).await).to_vec()
    }

    /// One machine, with its `mark`. Null if it does not exist.
    pub async fn server(&self, id: &str) -> Value {
        self.ask(json!({"Inspect": [id]})).await[0].take()
    }

    pub async fn befall(&self, id: &str, mishap: &str) {
        self.ask(json!({"Mishap": {"machine": id, "mishap": mishap}})).await;
    }
}
