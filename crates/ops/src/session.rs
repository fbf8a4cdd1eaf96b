//! A site and its cluster, connected.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use poolkeeper_cluster::{Access, Cluster};
use poolkeeper_engine::{Diagnostics, Engine};
use poolkeeper_files::site::SiteFile;
use poolkeeper_model::{
    Failure, Instance, Machine, NodePool, Observed, Role, Snapshot, Upgrader, keys, names,
    with_port,
};

use crate::{Error, Result, Roster};

/// How long a provider may take before the silence is explained.
const SLOW_ANSWER: Duration = Duration::from_secs(1);

const API_PORT: u16 = 6443;

pub struct Session {
    pub site: SiteFile,
    pub cluster: Cluster,
    /// The cluster as it was when the session opened.
    pub snapshot: Snapshot,
}

/// Connects, and makes sure that the kubeconfig still leads to the site's own cluster.
pub async fn connect(site: &SiteFile) -> Result<Cluster> {
    let cluster = reach(site).await?;
    if let Some(stand_in) = cluster.stand_in() {
        let named = cluster.named_server();
        tracing::info!("The API server at {named} is down, so {stand_in} stands in.");
    }
    match &site.cluster_uid {
        Some(uid) if *uid != cluster.info().uid => Err(Error::invalid(format!(
            "the context {:?} leads to another cluster than {} is for: its kube-system namespace has \
             the UID {}; correct kubernetes.context there, or clusterUID if the cluster was rebuilt",
            cluster.context(),
            site.path.display(),
            cluster.info().uid
        ))),
        _ => Ok(cluster),
    }
}

/// The inventory is read only as a last resort, since it may be large.
async fn reach(site: &SiteFile) -> Result<Cluster> {
    let mut access = Access { spares: Roster::read(site).api_servers, ..site.access.clone() };
    let error = match Cluster::connect(&access, Some(&site.cluster)).await {
        Err(error) if error.is_transient() => error,
        other => return Ok(other?),
    };
    let listed = site.backends.listed_hosts().await;
    let listed = listed.iter().filter(|known| known.role == Role::ControlPlane);
    let listed = listed.map(|known| with_port(&known.host.address, API_PORT));
    access.spares = listed.filter(|place| !access.spares.contains(place)).collect();
    if access.spares.is_empty() {
        return Err(error.into());
    }
    Ok(Cluster::connect(&access, Some(&site.cluster)).await?)
}

/// Awaits an answer, and says what is awaited if that takes a while.
pub(crate) async fn explaining_delay<T>(asking: impl Future<Output = T>, waiting: &str) -> T {
    let mut asking = std::pin::pin!(asking);
    if let Ok(answer) = tokio::time::timeout(SLOW_ANSWER, &mut asking).await {
        return answer;
    }
    tracing::info!("{waiting}");
    asking.await
}

impl Session {
    pub async fn open(site: SiteFile) -> Result<Self> {
        let cluster = connect(&site).await?;
        let snapshot = Snapshot { site: site.offers(), ..cluster.snapshot().await? };
        Ok(Self { site, cluster, snapshot })
    }

    /// Asks these providers what they have, unless they have been asked already.
    pub(crate) async fn observe(&mut self, providers: BTreeSet<String>) {
        let views = self.snapshot.site.providers.iter();
        let unasked =
            views.filter(|(name, view)| view.observed.is_none() && providers.contains(*name));
        let names: Vec<String> = unasked.map(|(name, _)| name.clone()).collect();
        let answers = join_all(names.iter().map(async |name| {
            let waiting = format!("Waiting for provider {name} to list its machines.");
            explaining_delay(self.site.backends.observe(name, &self.snapshot), &waiting).await
        }));
        for (name, answer) in names.iter().zip(answers.await) {
            let answer = match answer {
                Ok(observed) => Ok(self.with_newer_records(observed).await),
                failed => failed,
            };
            self.snapshot.site.providers.entry(name.clone()).or_default().observed = Some(answer);
        }
    }

    /// A machine that another run has made since the Snapshot was taken is no stray.
    async fn with_newer_records(&self, mut observed: Arc<Observed>) -> Arc<Observed> {
        let is_unknown = |instance: &Instance| {
            let mark =
                instance.mark.as_ref().filter(|mark| mark.cluster == self.snapshot.cluster.uid);
            mark.is_some_and(|mark| !observed.recorded.contains(&mark.machine))
                && !self.snapshot.nodes.contains_key(&instance.name)
        };
        if observed.listing.instances.iter().any(is_unknown) {
            let machines = self.cluster.records::<Machine>().await.unwrap_or_default();
            let uids = machines.into_iter().map(|machine| machine.spec.uid);
            Arc::make_mut(&mut observed).recorded.extend(uids);
        }
        observed
    }

    pub async fn engine(&self) -> Result<Engine> {
        let (backends, proof) = (self.site.backends.clone(), self.site.proof.clone());
        Ok(Engine::start(&self.cluster, self.snapshot.site.clone(), backends, proof).await?)
    }

    pub async fn diagnostics(&self) -> Result<Diagnostics<'_>> {
        let backends = &self.site.backends;
        Ok(Diagnostics::new(backends, Some(&self.cluster), backends.hosts(&self.snapshot).await)?)
    }

    pub(crate) fn upgrader(&self, machine: &Machine) -> Result<&dyn Upgrader, Failure> {
        let named =
            self.snapshot.pools.get(&machine.spec.pool).and_then(|pool| machine.joiner(pool));
        let (name, _) = self.snapshot.site.joiner_for(named).map_err(Failure::blocked)?;
        self.site.backends.joiners[name].upgrader().ok_or_else(|| {
            Failure::blocked(format!(
                "the joiner {name} does not upgrade nodes in place; use your own playbook, or \
                 replace workers with `poolkeeper pool roll`"
            ))
        })
    }

    pub fn pool(&self, name: &str) -> Result<&NodePool> {
        let snapshot = &self.snapshot;
        snapshot.pools.get(name).map(AsRef::as_ref).ok_or_else(|| {
            self.unreadable("NodePool", name).unwrap_or_else(|| {
                let advice = match snapshot.pools.is_empty() {
                    true => "the cluster has none yet; start with: poolkeeper import".into(),
                    false => names::suggest(name, snapshot.pools.keys().map(String::as_str)),
                };
                Error::invalid(format!("there is no pool {name:?}; {advice}"))
            })
        })
    }

    /// A node's record, and its pool.
    pub(crate) fn machine(&self, name: &str) -> Result<(&Machine, &NodePool)> {
        let snapshot = &self.snapshot;
        let Some(machine) = snapshot.machines.get(name) else {
            return Err(self.unreadable("Machine", name).unwrap_or_else(|| self.no_machine(name)));
        };
        let pool = &machine.spec.pool;
        if !snapshot.pools.contains_key(pool) && self.unreadable("NodePool", pool).is_none() {
            return Err(Error::invalid(format!(
                "the pool of {name} has no record; to manage its machines again, apply its file, or \
                 write one with: poolkeeper import"
            )));
        }
        Ok((machine, self.pool(pool)?))
    }

    pub fn no_machine(&self, name: &str) -> Error {
        let known = self.snapshot.machines.keys().map(String::as_str);
        let pool = self.snapshot.nodes.get(name).and_then(|node| node.labels.get(keys::POOL));
        Error::invalid(match names::nearest(name, known) {
            _ if pool.is_some_and(|pool| self.snapshot.pools.contains_key(pool)) => {
                format!("the Node {name} has no record; to record it, first run: poolkeeper apply")
            }
            _ if self.snapshot.nodes.contains_key(name) => {
                format!("the Node {name} is in no pool yet; to bring it in, run: poolkeeper import")
            }
            Some(likely) => format!("there is no node {name:?}; did you mean {likely:?}?"),
            None => format!("there is no node {name:?}; see: poolkeeper node list"),
        })
    }

    fn unreadable(&self, kind: &'static str, name: &str) -> Option<Error> {
        let invalid = self.snapshot.invalid.get(&(kind, name.to_owned()))?;
        Some(Error::blocked(format!("{name}: {}", invalid.describe(kind, name))))
    }
}
