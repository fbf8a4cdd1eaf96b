//! Runs the pods of every simulated node, from one watch and with a task for each pod.

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::device_plugin;
use super::kubelet::{Kubelet, Kubelets, RETRY};
use super::pod_status::{self, Next, Runtime};

/// Reserved and never routed, with room for far more pods than there can be.
const POD_NETWORK: Ipv4Addr = Ipv4Addr::new(240, 0, 0, 0);
const POD_ADDRESSES: u32 = 1 << 27;

struct Workers {
    kubelets: Arc<Kubelets>,
    /// By node and then by UID. A pod's task ends when its entry is removed.
    pods: HashMap<String, HashMap<String, watch::Sender<Arc<Pod>>>>,
    started: u32,
}

pub async fn watch(kubelets: Arc<Kubelets>, mut arrivals: mpsc::UnboundedReceiver<String>) {
    let bound = watcher::Config::default().fields("spec.nodeName!=");
    let mut events = watcher(Api::<Pod>::all(kubelets.client.clone()), bound).boxed();
    let mut workers = Workers { kubelets, pods: HashMap::new(), started: 0 };
    let mut listed = HashSet::new();
    loop {
        let event = tokio::select! {
            Some(node) = arrivals.recv() => {
                workers.wake(&node);
                continue;
            }
            Some(event) = events.next() => event,
            else => return,
        };
        match event {
            Ok(Event::Apply(pod)) => workers.update(pod),
            Ok(Event::Delete(pod)) => workers.forget(&pod),
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(pod)) => {
                listed.extend(pod.uid());
                workers.update(pod);
            }
            Ok(Event::InitDone) => {
                let nodes = workers.pods.values_mut();
                nodes.for_each(|pods| pods.retain(|uid, _| listed.contains(uid)));
            }
            Err(error) => {
                log!("watching pods: {error}");
                sleep(RETRY).await;
            }
        }
    }
}

fn node_of(pod: &Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default()
}

impl Workers {
    fn update(&mut self, mut pod: Pod) {
        pod.metadata.managed_fields = None;
        let uid = pod.uid().unwrap_or_default();
        let pods = self.pods.entry(node_of(&pod).to_owned()).or_default();
        if let Some(latest) = pods.get(&uid) {
            latest.send_replace(Arc::new(pod));
            return;
        }
        self.started = self.started % POD_ADDRESSES + 1;
        let address = Ipv4Addr::from_bits(POD_NETWORK.to_bits() + self.started);
        let (latest, updates) = watch::channel(Arc::new(pod));
        pods.insert(uid, latest);
        let worker = Worker { kubelets: self.kubelets.clone(), address, run: None, stopping: None };
        tokio::spawn(worker.follow(updates));
    }

    fn forget(&mut self, pod: &Pod) {
        let node = node_of(pod);
        let Some(pods) = self.pods.get_mut(node) else { return };
        pods.remove(&pod.uid().unwrap_or_default());
        if pods.is_empty() {
            self.pods.remove(node);
        }
    }

    fn wake(&self, node: &str) {
        let pods = self.pods.get(node).into_iter().flat_map(HashMap::values);
        pods.for_each(|latest| latest.send_modify(|_| {}));
    }
}

struct Worker {
    kubelets: Arc<Kubelets>,
    address: Ipv4Addr,
    run: Option<Run>,
    stopping: Option<Instant>,
}

/// The pod's containers since their node last booted.
struct Run {
    boot_id: String,
    since: Instant,
    started_at: Timestamp,
    restarts: i32,
}

impl Worker {
    async fn follow(mut self, mut updates: watch::Receiver<Arc<Pod>>) {
        loop {
            let pod = updates.borrow_and_update().clone();
            let patience = self.sync(&pod).await.unwrap_or_else(|error| {
                if !matches!(&error, kube::Error::Api(status) if status.is_not_found() || status.is_conflict()) {
                    log!("pod {}: {error}", pod.name_any());
                }
                Some(RETRY * 2)
            });
            let changed = match patience {
                Some(patience) => timeout(patience, updates.changed()).await.unwrap_or(Ok(())),
                None => updates.changed().await,
            };
            if changed.is_err() {
                return;
            }
        }
    }

    /// Does what is due, and tells when to look again if the pod does not change.
    async fn sync(&mut self, pod: &Pod) -> kube::Result<Option<Duration>> {
        let Some(kubelet) = self.kubelets.on(node_of(pod)) else { return Ok(None) };
        let mut conditions =
            pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        if conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
            && pod.spec.as_ref().is_some_and(device_plugin::is_plugin)
        {
            kubelet.register_device_plugin(&self.kubelets).await;
        }
        let Next { status, remove, again_in } = pod_status::next(pod, &self.runtime(pod, &kubelet));
        if status.is_none() && !remove {
            return Ok(again_in);
        }
        let began = Instant::now();
        let _permit = self.kubelets.requests.acquire().await;
        // The machine may have died during a long wait for the permit.
        if self.kubelets.on(node_of(pod)).is_none() {
            return Ok(None);
        }

        let namespace = pod.namespace().unwrap_or_default();
        let pods = Api::<Pod>::namespaced(self.kubelets.client.clone(), &namespace);
        // Both requests carry the UID, since a StatefulSet reuses names.
        if let Some(status) = status {
            let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid()}, "status": status}));
            pods.patch_status(&pod.name_any(), &PatchParams::default(), &patch).await?;
        }
        if remove {
            let same_pod = Preconditions { uid: pod.uid(), resource_version: None };
            let at_once = DeleteParams::default().grace_period(0).preconditions(same_pod);
            pods.delete(&pod.name_any(), &at_once).await?;
        }
        Ok(again_in.map(|delay| delay.saturating_sub(began.elapsed())))
    }

    fn runtime(&mut self, pod: &Pod, kubelet: &Kubelet) -> Runtime {
        let restarts = self.run.as_ref().map_or(0, |run| run.restarts + 1);
        self.run.take_if(|run| run.boot_id != kubelet.boot_id);
        let run = self.run.get_or_insert_with(|| Run {
            boot_id: kubelet.boot_id.clone(),
            since: Instant::now(),
            started_at: Timestamp::now(),
            restarts,
        });
        if pod.metadata.deletion_timestamp.is_some() {
            self.stopping.get_or_insert_with(Instant::now);
        }
        Runtime {
            address: self.address,
            node_address: kubelet.hardware.address,
            started_at: run.started_at,
            running_for: run.since.elapsed(),
            stopping_for: self.stopping.map(|since| since.elapsed()),
            restarts: run.restarts,
        }
    }
}
