//! Each actor reaches the API server and the provider only through a gate of its own, where the
//! observer sees every request before it takes effect.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::sync::watch;

use crate::observer::Observer;
use crate::stage::Actor;
use crate::truth::SOCKET;

/// The faults that the gates play.
#[derive(Default)]
pub struct Weather {
    pub watches_expire: watch::Sender<()>,
    pub etcd_is_full: AtomicBool,
    /// The collections that the server may not watch, and whether it has tried each.
    pub unwatchable: Mutex<BTreeMap<&'static str, bool>>,
}

#[derive(Clone)]
pub struct Gate {
    pub actor: Actor,
    pub observer: Arc<Observer>,
    pub weather: Arc<Weather>,
}

fn status(code: u16, reason: &str, message: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message})
}

/// A body that fails makes the server drop the connection.
fn hang_up() -> Response {
    let failure = futures::stream::iter([Err::<Bytes, _>(io::Error::other("down"))]);
    (StatusCode::BAD_GATEWAY, Body::from_stream(failure)).into_response()
}

impl Gate {
    /// Plays a sandbox in `folder`, and returns the URL of its API server.
    pub async fn open(self, folder: &Path) -> String {
        let socket = folder.join(SOCKET);
        std::fs::create_dir_all(socket.parent().unwrap()).unwrap();
        let (provider, gate) = (UnixListener::bind(socket).unwrap(), self.clone());
        tokio::spawn(async move {
            while let Ok((stream, _)) = provider.accept().await {
                tokio::spawn(gate.clone().pass_to_provider(stream));
            }
        });
        let api = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", api.local_addr().unwrap());
        // In a task of its own, so that a request takes effect even if its sender dies meanwhile.
        let pass = move |request: Request| async {
            tokio::spawn(self.pass_to_api_server(request)).await.unwrap_or_else(|_| hang_up())
        };
        tokio::spawn(async { axum::serve(api, axum::Router::new().fallback(pass)).await });
        url
    }

    async fn pass_to_provider(self, mut stream: UnixStream) -> io::Result<()> {
        let mut line = String::new();
        BufReader::new(&mut stream).read_line(&mut line).await?;
        let request = serde_json::from_str(&line)?;
        self.observer.judge_order(self.actor, &request).await;
        stream.write_all(&self.observer.truth.relay(&request).await?).await
    }

    async fn pass_to_api_server(self, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else { return hang_up() };
        let (method, path) = (head.method, head.uri.to_string());
        if method != Method::GET && self.weather.etcd_is_full.load(Ordering::Relaxed) {
            let full = status(500, "", "etcdserver: mvcc: database space exceeded");
            return (StatusCode::INTERNAL_SERVER_ERROR, axum::Json(full)).into_response();
        }
        if self.actor == Actor::Server
            && path.contains("watch=true")
            && let Some(tried) = self.weather.unwatchable.lock().unwrap().get_mut(head.uri.path())
        {
            *tried = true;
            return hang_up();
        }
        let sent = serde_json::from_slice(&body).unwrap_or_default();
        let effect = self.observer.judge_request(self.actor, &method, &path, &sent).await;
        let expiry = self.weather.watches_expire.subscribe();
        let request = self.observer.truth.request(method, &path).body(body);
        let asked = only(&head.headers, [header::ACCEPT, header::CONTENT_TYPE]);
        let Ok(answer) = request.headers(asked).send().await else { return hang_up() };
        let kept = [header::CONTENT_TYPE, header::DATE, header::RETRY_AFTER];
        let head = (answer.status(), only(answer.headers(), kept));
        if path.contains("watch=true") && head.0.is_success() {
            return (head.0, head.1, until_expired(answer, expiry)).into_response();
        }
        let Ok(body) = answer.bytes().await else { return hang_up() };
        if let Some(effect) = effect.filter(|_| head.0.is_success()) {
            self.observer.note(effect, &serde_json::from_slice(&body).unwrap_or_default());
        }
        (head.0, head.1, body).into_response()
    }
}

fn only<const N: usize>(headers: &HeaderMap, names: [header::HeaderName; N]) -> HeaderMap {
    names.into_iter().filter_map(|name| Some((name.clone(), headers.get(name)?.clone()))).collect()
}

/// Whole events, and then the one that tells a client that its version is too old.
fn until_expired(watch: reqwest::Response, expiry: watch::Receiver<()>) -> Body {
    let events = futures::stream::unfold(Some((watch, expiry, Vec::new())), async |state| {
        let (mut watch, mut expiry, mut held) = state?;
        loop {
            tokio::select! {
                chunk = watch.chunk() => held.extend(chunk.ok()??),
                _ = expiry.changed() => {
                    let event = json!({"type": "ERROR", "object": status(410, "Expired", "too old resource version")});
                    return Some((Ok::<_, io::Error>(format!("{event}\n").into_bytes()), None));
                }
            }
            if let Some(end) = held.iter().rposition(|byte| *byte == b'\n') {
                let rest = held.split_off(end + 1);
                return Some((Ok(held), Some((watch, expiry, rest))));
            }
        }
    });
    Body::from_stream(events)
}
