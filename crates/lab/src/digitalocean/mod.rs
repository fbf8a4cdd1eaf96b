//! A stateful stand-in for DigitalOcean's API, on loopback. It makes no machines.

mod account;
mod api;
mod offer;
mod reply;

use std::net::TcpListener;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, Uri};
use parking_lot::{Mutex, MutexGuard};

use self::account::Account;
pub use self::account::{Droplet, Settings};
pub use self::offer::{
    GPU_SIZE, IMAGE, KEY, KEY_FINGERPRINT, KEY_ID, REGION, SIZE, SNAPSHOT, SNAPSHOT_ID, VPC, VPC_ID,
};
use crate::server_thread::{ServerThread, spawn_http};

pub const TOKEN: &str = "dop_v1_only-the-stand-in-takes-this";

/// "PROXY_PORT,OWN_PORT": listen on the second, and send clients to a proxy on the first that checks
/// both sides against the API's specification. Tests must then run one at a time.
const CHECKER: &str = "POOLKEEPER_DIGITALOCEAN_CHECKER";

/// One team's account. It is served by a thread of its own until it is dropped.
pub struct DigitalOcean {
    url: String,
    account: Arc<Mutex<Account>>,
    _server: ServerThread,
}

impl DigitalOcean {
    pub fn start() -> Result<Self> {
        let checker = std::env::var(CHECKER).ok().map(|ports| {
            let parse = |(proxy, own): (&str, &str)| Some((proxy.parse().ok()?, own.parse().ok()?));
            let ports: Option<(u16, u16)> = ports.split_once(',').and_then(parse);
            ports.with_context(|| format!("write {CHECKER} as two ports, like 4010,4011"))
        });
        let checker = checker.transpose()?;
        let listener = TcpListener::bind(("127.0.0.1", checker.map_or(0, |(_, own)| own)))?;
        let port = checker.map_or(listener.local_addr()?.port(), |(proxy, _)| proxy);
        let url = format!("http://127.0.0.1:{port}");

        let account = Arc::new(Mutex::new(Account::default()));
        let (shared, origin) = (account.clone(), url.clone());
        let handler = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
            api::serve(&mut lock(&shared), &origin, &method, &uri, &headers, &body)
        };
        let router = axum::Router::new().fallback(handler);
        let server = ServerThread::start(|| spawn_http(listener, router))?;
        Ok(Self { url, account, _server: server })
    }

    /// Without `/v2`.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn set(&self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.account().settings);
    }

    /// All that exist, listed or not, oldest first.
    pub fn droplets(&self) -> Vec<Droplet> {
        self.account().droplets.values().cloned().collect()
    }

    /// An active droplet that somebody else made.
    pub fn add_droplet(&self, name: &str, size: &str, tags: &[&str]) -> Droplet {
        let tags = tags.iter().map(|&tag| tag.to_owned()).collect();
        self.account().add(Droplet { tags, ..Droplet::active(name, size) }).clone()
    }

    pub fn change_droplet(&self, id: u64, change: impl FnOnce(&mut Droplet)) {
        self.account().droplets.get_mut(&id).map(change);
    }

    pub fn remove_droplet(&self, id: u64) {
        self.account().droplets.remove(&id);
    }

    pub fn tags(&self) -> Vec<String> {
        self.account().tags.iter().cloned().collect()
    }

    /// Every request so far, like "GET /v2/droplets?page=2".
    pub fn requests(&self) -> Vec<String> {
        self.account().requests.iter().map(|(_, request)| request.clone()).collect()
    }

    fn account(&self) -> MutexGuard<'_, Account> {
        lock(&self.account)
    }
}

/// Locks the account, and first completes the boots and deletions that are due.
fn lock(account: &Mutex<Account>) -> MutexGuard<'_, Account> {
    let mut account = account.lock();
    account.settle();
    account
}
