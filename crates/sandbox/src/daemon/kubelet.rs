//! Simulated kubelets: each is a task that registers its Node and keeps it Ready.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::{PartialObjectMeta, Request};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use poolkeeper_model::keys;
use serde_json::{Value, json};
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout_at};

use super::node_object::{self, Hardware};
use super::{device_plugin, random_hex};
use crate::protocol::Registration;

pub const RETRY: Duration = Duration::from_millis(500);
const LEASE_NAMESPACE: &str = "kube-node-lease";
/// The rate that all heartbeats together keep to, where the node grace allows it.
const HEARTBEATS_PER_SECOND: u32 = 25;

/// What all kubelets share.
pub struct Kubelets {
    pub client: Client,
    /// Bounds the requests in flight. Heartbeats have their own, so a burst of work kills no node.
    pub requests: Semaphore,
    heartbeats: Semaphore,
    node_grace: Mutex<Duration>,
    /// The kubelets that have registered, by the name of their Node.
    registered: Mutex<HashMap<String, Arc<Kubelet>>>,
    /// Gets the name of each Node whose kubelet has just registered.
    arrivals: mpsc::UnboundedSender<String>,
}

/// One run of a kubelet, from its start until its machine leaves or loses power.
pub struct Kubelet {
    node: Registration,
    pub hardware: Hardware,
    pub boot_id: String,
    /// Asks it to look at its Node, which may be gone or marked as unreachable.
    recheck: Notify,
    awaits_device_plugin: AtomicBool,
}

/// The kubelet stops when this is dropped.
pub struct RunningKubelet {
    task: AbortHandle,
    kubelet: Arc<Kubelet>,
    all: Arc<Kubelets>,
}

impl Drop for RunningKubelet {
    fn drop(&mut self) {
        self.task.abort();
        self.all.withdraw(&self.kubelet);
    }
}

/// Withdraws a kubelet however its task ends, as an abort can come just after it has registered.
struct Presence<'a>(&'a Kubelets, &'a Arc<Kubelet>);

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        self.0.withdraw(self.1);
    }
}

impl Kubelets {
    /// The kubelets, and the names of Nodes as they come to life.
    pub fn new(
        client: Client,
        node_grace: Duration,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<String>) {
        let (arrivals, arrived) = mpsc::unbounded_channel();
        let kubelets = Self {
            client,
            requests: Semaphore::new(16),
            heartbeats: Semaphore::new(32),
            node_grace: Mutex::new(node_grace),
            registered: Mutex::default(),
            arrivals,
        };
        (Arc::new(kubelets), arrived)
    }

    pub fn start(self: &Arc<Self>, node: Registration, hardware: Hardware) -> RunningKubelet {
        let (boot_id, recheck) = (random_hex::<16>(), Notify::new());
        let awaits_device_plugin = AtomicBool::new(false);
        let kubelet = Arc::new(Kubelet { node, hardware, boot_id, recheck, awaits_device_plugin });
        let task = tokio::spawn(kubelet.clone().run(self.clone())).abort_handle();
        RunningKubelet { task, kubelet, all: self.clone() }
    }

    /// The kubelet that runs the Node's pods, if one does.
    pub fn on(&self, node: &str) -> Option<Arc<Kubelet>> {
        self.registered.lock().get(node).cloned()
    }

    pub fn count(&self) -> usize {
        self.registered.lock().len()
    }

    fn node_grace(&self) -> Duration {
        *self.node_grace.lock()
    }

    pub fn set_node_grace(&self, grace: Duration) {
        *self.node_grace.lock() = grace;
    }

    fn withdraw(&self, kubelet: &Arc<Kubelet>) {
        let mut registered = self.registered.lock();
        if registered.get(&kubelet.node.name).is_some_and(|found| Arc::ptr_eq(found, kubelet)) {
            registered.remove(&kubelet.node.name);
        }
    }

    /// One watch tells every kubelet when to look at its Node, so that none has to poll.
    pub async fn watch_nodes(self: Arc<Self>) {
        let nodes = Api::<Node>::all(self.client.clone());
        let mut events = watcher(nodes, watcher::Config::default()).boxed();
        let mut listed_ready = HashSet::new();
        let alert =
            |node: &Node| self.on(&node.name_any()).inspect(|kubelet| kubelet.recheck.notify_one());
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(node)) if node_object::is_ready(&node) => {}
                Ok(Event::Apply(node) | Event::Delete(node)) => drop(alert(&node)),
                Ok(Event::Init) => listed_ready.clear(),
                Ok(Event::InitApply(node)) => {
                    listed_ready.extend(node_object::is_ready(&node).then(|| node.name_any()));
                }
                Ok(Event::InitDone) => {
                    let registered = self.registered.lock();
                    let unready =
                        registered.iter().filter(|(name, _)| !listed_ready.contains(*name));
                    unready.for_each(|(_, kubelet)| kubelet.recheck.notify_one());
                }
                Err(error) => {
                    log!("watching nodes: {error}");
                    sleep(RETRY).await;
                }
            }
        }
    }

    fn heartbeat_period(&self) -> Duration {
        heartbeat_period(self.count(), self.node_grace())
    }
}

/// Every 10 s like a real kubelet, but faster for a short grace and slower in a large cluster.
fn heartbeat_period(nodes: usize, grace: Duration) -> Duration {
    let usual = (grace / 5).min(Duration::from_secs(10));
    let affordable = Duration::from_secs(nodes as u64) / HEARTBEATS_PER_SECOND;
    affordable.clamp(usual, grace * 2 / 3)
}

impl Kubelet {
    async fn run(self: Arc<Self>, all: Arc<Kubelets>) {
        let name = &self.node.name;
        let uid = self.retry("registering", || self.register(&all)).await;
        let _presence = Presence(&all, &self);
        all.registered.lock().insert(name.clone(), self.clone());
        let _ = all.arrivals.send(name.clone());

        // The watch could tell it nothing until now, so it looks for itself once.
        self.recheck.notify_one();
        let mut lease_version = None;
        let mut due = Instant::now();
        loop {
            if timeout_at(due, self.recheck.notified()).await.is_ok() {
                if !self.retry("reporting", || self.report(&all, &uid)).await {
                    // A real kubelet, too, registers only when it starts.
                    return log!("the Node {name} was deleted under its kubelet");
                }
                continue;
            }
            let started = Instant::now();
            match self.renew_lease(&all, &uid, lease_version.take()).await {
                Ok(version) => {
                    lease_version = version;
                    // The jitter spreads out nodes that started together.
                    due = started + all.heartbeat_period().mul_f64(rand::random_range(0.7..1.0));
                }
                Err(error) => {
                    log!("{name}: renewing its Lease: {error}");
                    due = Instant::now() + all.heartbeat_period() / 5;
                }
            }
        }
    }

    async fn retry<T, Attempt: Future<Output = kube::Result<T>>>(
        &self,
        activity: &str,
        attempt: impl Fn() -> Attempt,
    ) -> T {
        let mut pause = RETRY;
        loop {
            match attempt().await {
                Ok(value) => return value,
                Err(error) => log!("{}: {activity}: {error}", self.node.name),
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(7));
        }
    }

    fn status(&self) -> Value {
        let mut hardware = self.hardware.clone();
        hardware.has_gpu_driver &= !self.awaits_device_plugin.load(Ordering::Relaxed);
        node_object::status(&self.node, &hardware, &self.boot_id)
    }

    pub async fn register_device_plugin(&self, all: &Kubelets) {
        if self.awaits_device_plugin.swap(false, Ordering::Relaxed) {
            self.retry("advertising its GPUs", || self.post_status(all)).await;
        }
    }

    /// Returns the Node's UID. A Node that exists keeps its labels and taints, as with a real one.
    async fn register(&self, all: &Kubelets) -> kube::Result<String> {
        let _permit = all.requests.acquire().await;
        if self.hardware.resources.gpus > 0 {
            let awaits = device_plugin::is_installed(&all.client).await?;
            self.awaits_device_plugin.store(awaits, Ordering::Relaxed);
        }
        let node = node_object::node(&self.node, &self.hardware, self.status());
        let request = Request::new(Node::url_path(&(), None))
            .create(&PostParams::default(), node.to_string().into_bytes())
            .map_err(kube::Error::BuildRequest)?;
        let node = match all.client.request(request).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {
                self.post_status(all).await
            }
            result => result,
        };
        Ok(node?.uid().unwrap_or_default())
    }

    async fn post_status(&self, all: &Kubelets) -> kube::Result<Node> {
        let mut status = self.status();
        // A patch that only left them out would keep the GPUs of the kubelet before.
        if self.hardware.resources.gpus > 0 && !self.hardware.has_gpu_driver {
            status["capacity"][keys::GPU] = Value::Null;
            status["allocatable"][keys::GPU] = Value::Null;
        }
        let patch = Patch::Strategic(json!({"status": status}));
        let nodes = Api::all(all.client.clone());
        nodes.patch_status(&self.node.name, &PatchParams::default(), &patch).await
    }

    /// Makes the Node Ready if it is not. Returns whether it is still there.
    async fn report(&self, all: &Kubelets, uid: &str) -> kube::Result<bool> {
        let _permit = all.heartbeats.acquire().await;
        let node = Api::<Node>::all(all.client.clone()).get_opt(&self.node.name).await?;
        let Some(node) = node.filter(|node| node.metadata.uid.as_deref() == Some(uid)) else {
            return Ok(false);
        };
        if !node_object::is_ready(&node) {
            self.post_status(all).await?;
        }
        Ok(true)
    }

    /// Takes and returns the Lease's resource version: with it, a renewal is one cheap request.
    async fn renew_lease(
        &self,
        all: &Kubelets,
        node_uid: &str,
        version: Option<String>,
    ) -> kube::Result<Option<String>> {
        let _permit = all.heartbeats.acquire().await;
        let name = &self.node.name;
        let version = match version {
            Some(version) => Some(version),
            None => {
                let leases = Api::<Lease>::namespaced(all.client.clone(), LEASE_NAMESPACE);
                leases.get_opt(name).await?.and_then(|lease| lease.metadata.resource_version)
            }
        };
        let mut lease = node_object::lease(name, node_uid, all.node_grace());
        lease["metadata"]["resourceVersion"] = version.into();
        // Replacing a Lease that does not exist creates it.
        let request = Request::new(Lease::url_path(&(), Some(LEASE_NAMESPACE)))
            .replace(name, &PostParams::default(), lease.to_string().into_bytes())
            .map_err(kube::Error::BuildRequest)?;
        let stored: PartialObjectMeta<Lease> = all.client.request(request).await?;
        Ok(stored.metadata.resource_version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heartbeats_slow_down_with_size_but_stay_within_the_grace() {
        let period = |nodes, grace| heartbeat_period(nodes, Duration::from_secs(grace)).as_secs();
        assert_eq!(period(3, 50), 10);
        assert_eq!(period(3, 5), 1);
        assert_eq!(period(500, 50), 20);
        assert_eq!(period(5000, 50), 33);
        assert_eq!(period(5000, 300), 200);
    }
}
