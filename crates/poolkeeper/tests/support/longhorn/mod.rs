//! Plays Longhorn with its default settings, after the controllers of longhorn/longhorn-manager.
//!
//! Apart from what it tells Kubernetes, it knows which of the sandbox's machines really hold each
//! volume's latest data.

mod manifests;
mod nodes;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use self::nodes::Member;
use self::volumes::Volume;
use super::objects::{items, name, text};
use super::stand_in::{Api, PODS, StandIn};
use super::{Sandbox, wait_until};

const API: &str = "/apis/longhorn.io/v1beta2/namespaces/longhorn-system";

/// Its methods only read and write memory, and wait. Drop it before the sandbox.
pub struct Longhorn {
    state: Arc<Mutex<State>>,
    _loop: StandIn,
}

#[derive(Clone, Copy)]
pub struct Pace {
    pub rebuild: Duration,
    /// How long a failed replica is awaited before another is built. Longhorn waits ten minutes.
    pub replenish_after: Duration,
}

impl Default for Pace {
    fn default() -> Self {
        Self { rebuild: Duration::from_secs(2), replenish_after: Duration::from_secs(2) }
    }
}

#[derive(Default)]
struct State {
    pools: Vec<String>,
    pace: Pace,
    members: BTreeMap<String, Member>,
    volumes: BTreeMap<String, Volume>,
    /// What was last written, by path. Null if it is not known to have arrived.
    written: BTreeMap<String, Value>,
    most_evicting: usize,
    passes: u64,
}

impl Longhorn {
    /// Runs on every node that these pools have or get.
    pub fn start(sandbox: &Sandbox, pools: &[&str]) -> Self {
        Self::start_with(sandbox, pools, &manifests::definitions())
    }

    /// With other CRDs than its own, which take any field.
    pub fn start_with(sandbox: &Sandbox, pools: &[&str], definitions: &str) -> Self {
        sandbox.kubectl_apply(definitions);
        sandbox.kubectl_apply(&manifests::installation());
        let pools = pools.iter().map(|&pool| pool.into()).collect();
        let state = Arc::new(Mutex::new(State { pools, ..State::default() }));
        let shared = state.clone();
        let pass = move |api: &Api| shared.lock().unwrap().pass(api);
        Self { state, _loop: StandIn::start(sandbox, pass) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// A volume that has data, with a replica on each of these nodes, and a bound claim of the same
    /// name in `default`. It is attached wherever a pod uses the claim.
    #[track_caller]
    pub fn add_volume(&self, volume: &str, nodes: &[&str]) {
        wait_until(&format!("Longhorn runs on {nodes:?}"), || {
            let state = self.state();
            nodes.iter().all(|&node| state.members.get(node).is_some_and(Member::is_guarded))
        });
        let mut state = self.state();
        let new = Volume::on(volume, nodes, &state.members);
        state.volumes.insert(volume.into(), new);
        drop(state);
        self.catch_up();
    }

    /// Deletes it and its claim, once no pod uses that.
    pub fn delete_volume(&self, volume: &str) {
        self.state().volumes.remove(volume);
        self.catch_up();
    }

    /// Also for the rebuilds that are under way.
    pub fn set_pace(&self, pace: Pace) {
        self.state().pace = pace;
    }

    /// As a bad sector does.
    pub fn fail_replica(&self, volume: &str, node: &str) {
        self.state().volumes.get_mut(volume).unwrap().spoil(node);
        self.catch_up();
    }

    /// Waits until it has seen, and answered, all that has happened so far.
    #[track_caller]
    pub fn catch_up(&self) {
        let passes = self.state().passes;
        wait_until("Longhorn has made a pass", || self.state().passes > passes);
    }

    /// The sorted nodes whose machines really hold the volume's latest data.
    pub fn copies(&self, volume: &str) -> Vec<String> {
        self.state().volumes[volume].copies()
    }

    /// The fewest such copies that it has ever had.
    pub fn fewest_copies(&self, volume: &str) -> usize {
        self.state().volumes[volume].fewest_copies
    }

    /// The volumes whose latest data was at some time on no machine.
    pub fn lost(&self) -> Vec<String> {
        let state = self.state();
        let lost = state.volumes.iter().filter(|(_, volume)| volume.fewest_copies == 0);
        lost.map(|(name, _)| name.clone()).collect()
    }

    /// As its status says: `healthy`, `degraded`, `faulted`, or `unknown` while detached.
    pub fn robustness(&self, volume: &str) -> &'static str {
        self.state().volumes[volume].robustness
    }

    /// The most nodes that were asked at one time to give up replicas that they still had, since
    /// this was last called.
    pub fn take_most_evicting(&self) -> usize {
        std::mem::take(&mut self.state().most_evicting)
    }
}

impl State {
    fn pass(&mut self, api: &Api) -> Result<()> {
        let users = api.list(PODS)?;
        let replicas = api.list(&format!("{API}/replicas"))?;
        let seen = nodes::Seen::through(api)?;
        self.members = seen.members(&self.members);

        let listed: BTreeSet<_> = replicas.iter().map(name).collect();
        let was_deleted = |replica: &str| {
            let written = self.written.get(&format!("{API}/replicas/{replica}"));
            written.is_some_and(Value::is_object) && !listed.contains(replica)
        };
        for (name, volume) in &mut self.volumes {
            volume.replicas.retain(|replica| !was_deleted(&replica.name));
            volume.witness(&seen.machines);
            volume.reconcile(node_using(name, &users), &self.members, self.pace);
        }
        let replicas = self.volumes.values().flat_map(|volume| &volume.replicas);
        let evicting: BTreeSet<_> =
            replicas.filter(|r| r.is_evicting && r.is_good()).map(|r| &r.node).collect();
        self.most_evicting = self.most_evicting.max(evicting.len());

        self.publish(api)?;
        seen.admit(api, &self.pools)?;
        for member in self.members.values() {
            member.reconcile(api, &self.members, &self.volumes)?;
        }
        seen.drop_stray_budgets(api)?;
        self.passes += 1;
        Ok(())
    }

    /// Writes what has changed about volumes, their replicas and their claims.
    fn publish(&mut self, api: &Api) -> Result<()> {
        let mut wanted = manifests::settings();
        wanted.extend(self.volumes.values().flat_map(manifests::of_volume));
        for (path, object) in &wanted {
            if self.written.get(path) == Some(object) {
                continue;
            }
            self.written.insert(path.clone(), Value::Null);
            api.apply(path, object)?;
            if object["status"].is_object() {
                api.patch(&format!("{path}/status"), &json!({"status": object["status"]}))?;
            }
            self.written.insert(path.clone(), object.clone());
        }
        let is_unwanted = |path: &&String| wanted.iter().all(|(wanted, _)| wanted != *path);
        for path in self.written.keys().filter(is_unwanted).cloned().collect::<Vec<_>>() {
            api.delete(&path)?;
            self.written.remove(&path);
        }
        Ok(())
    }
}

fn node_using<'a>(claim: &str, pods: &'a [Value]) -> Option<&'a str> {
    let uses = |pod: &&Value| {
        let mut volumes = items(&pod["spec"]["volumes"]).iter();
        volumes.any(|volume| volume["persistentVolumeClaim"]["claimName"] == claim)
            && !matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
    };
    pods.iter().filter(uses).find_map(|pod| pod["spec"]["nodeName"].as_str())
}
