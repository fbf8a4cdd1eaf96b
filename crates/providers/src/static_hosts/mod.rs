//! The `static` provider: hosts that are listed in the site file.
//!
//! It keeps no list of its own. A host's mark is a file on that host, so every cluster and engine
//! that lists the host sees the same truth.

mod adopt;
mod claim;
mod config;
mod create;
mod survey;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::join_all;
use poolkeeper_exec::Ssh;
use poolkeeper_model::{
    AdoptRequest, Adoption, Catalog, Context, CreateRequest, DestroyRequest, Failure, Finding,
    FindingKind, Host, Instance, Job, Labels, Listing, Orders, Presence, Provider, ProviderTraits,
    Reporter, names,
};
use tokio::sync::Mutex;

use self::claim::{Claim, HostState};
pub use self::config::{Config, FlavorSize, ListedHost};
use self::survey::{Seen, Sighting, Surveyor};
use crate::batch::{answer_each, presences};

/// What to run on a host that was given up while it could not be reached.
const FREE: &str = "sudo kubeadm reset -f; sudo rm -rf /var/lib/poolkeeper";

pub struct StaticProvider {
    config: Config,
    surveyor: Surveyor,
    /// Overlapping batches would be safe, but would all reach for the same first free host.
    handing_out: Mutex<()>,
}

impl StaticProvider {
    pub fn new(config: Config, ssh: Ssh) -> Self {
        Self { config, surveyor: Surveyor::new(ssh), handing_out: Mutex::default() }
    }

    /// A sighting for each listed host, in order.
    async fn survey(&self) -> Vec<Sighting> {
        self.surveyor.look_cached(self.config.hosts.iter().map(ListedHost::host).collect()).await
    }

    /// The index in the site file's list of the host that an ID names, and the Machine's UID.
    fn listed<'a>(&self, id: &'a str) -> Result<(usize, &'a str), Failure> {
        let (name, machine) = parse_id(id)?;
        let index = self.config.hosts.iter().position(|host| host.name == name);
        index.map(|index| (index, machine)).ok_or_else(|| {
            Failure::refused(format!(
                "the host {name} is no longer in the site file; list it again to reach it"
            ))
        })
    }

    async fn find(&self, id: &str) -> Result<Option<(Host, Claim)>, Failure> {
        let (index, machine) = self.listed(id)?;
        let host = self.config.hosts[index].host();
        let seen = self.surveyor.look_cached(vec![host]).await.remove(0)?;
        Ok(match seen.state {
            HostState::Claimed(claim) if claim.mark.machine == machine => Some((seen.host, claim)),
            _ => None,
        })
    }

    async fn release(
        &self,
        request: DestroyRequest,
        log: Arc<dyn Reporter>,
    ) -> Result<(), Failure> {
        let DestroyRequest { id, mark } = &request;
        let not_ours = || {
            Failure::refused(format!(
                "{id} does not bear the mark of Machine {} in cluster {}, and was left alone; \
                 check the Machine's providerID",
                mark.machine, mark.cluster
            ))
        };
        if parse_id(id)?.1 != mark.machine {
            return Err(not_ours());
        }
        let find = async {
            let host = self.config.hosts[self.listed(id)?.0].host();
            let seen = self.surveyor.look_afresh(vec![host.clone()]).await.remove(0)?;
            Ok::<_, Failure>((host, seen.state))
        };
        match find.await {
            Err(reason) => log.progress(&format!(
                "given up with its mark still on it: {reason}\nonce it is back, this frees it: {FREE}"
            )),
            Ok((host, HostState::Claimed(claim))) if claim.mark.machine == mark.machine => {
                if claim.mark != *mark {
                    return Err(not_ours());
                }
                let _turn = self.surveyor.turn().await;
                claim::release(&mut self.surveyor.ssh.connect(&host).await?, &claim).await?;
                log.progress(&format!("{} is free again", host.name));
            }
            Ok(_) => {}
        }
        Ok(())
    }
}

#[async_trait]
impl Provider for StaticProvider {
    fn traits(&self) -> ProviderTraits {
        ProviderTraits { keeps_hosts: true, ..ProviderTraits::default() }
    }

    async fn catalog(&self, _: &Context) -> Result<Catalog, Failure> {
        Ok(self.config.catalog())
    }

    async fn list(&self, context: &Context) -> Result<Listing, Failure> {
        let mut listing = Listing::default();
        let mut room = 0;
        for (host, sighting) in self.config.hosts.iter().zip(self.survey().await) {
            room += u32::from(may_be_free(host, &sighting, context));
            match sighting {
                Ok(Seen { state: HostState::Claimed(claim), host })
                    if claim.mark.cluster == context.cluster.uid =>
                {
                    listing.instances.push(instance(host, claim));
                }
                Ok(_) => {}
                Err(failure) => _ = listing.unreachable.insert(host.name.clone(), failure.message),
            }
        }
        Ok(Listing { room: Some(room), ..listing })
    }

    async fn inspect(&self, _: &Context, ids: &[String]) -> Vec<Presence> {
        let found = join_all(ids.iter().map(|id| self.find(id))).await;
        presences(found, |(host, claim)| instance(host, claim))
    }

    fn listed_host(&self, id: &str) -> Option<Host> {
        self.listed(id).ok().map(|(index, _)| self.config.hosts[index].host())
    }

    fn listed_labels(&self, id: &str) -> Labels {
        self.listed(id).map(|(index, _)| self.config.hosts[index].node_labels()).unwrap_or_default()
    }

    /// The planner counts free hosts, and cannot tell where they are.
    async fn preflight(&self, context: &Context, orders: &Orders) -> Result<Vec<Finding>, Failure> {
        let is_placed = |own: &&CreateRequest| {
            own.resume.is_none() && (own.host.is_some() || own.zone.is_some())
        };
        let placed = Vec::from_iter(orders.create.iter().filter(is_placed));
        if placed.is_empty() {
            return Ok(Vec::new());
        }
        let served = create::preview(self, context, &orders.create).await;
        let unserved = placed.into_iter().filter(|request| !served.contains_key(&request.name));
        let blocker = |request: &CreateRequest| {
            let is_roll = request.host.is_none() && !orders.destroy.is_empty();
            let way_out =
                if is_roll { "; a roll with a max-surge of 0 needs no free host" } else { "" };
            let text = format!(
                "no host is free for {}: {}{way_out}",
                request.name,
                create::lack(&self.config.hosts, request)
            );
            Finding::blocker(FindingKind::NoFreeHost, &request.pool, text)
        };
        Ok(unserved.map(blocker).collect())
    }

    async fn locate(&self, _: &Context, request: &AdoptRequest) -> Result<Adoption, Failure> {
        self.identify(request).await
    }

    async fn adopt(
        &self,
        _: &Context,
        request: &AdoptRequest,
        _: &dyn Reporter,
    ) -> Result<Instance, Failure> {
        self.take_over(request).await
    }

    async fn hosts_for(
        &self,
        context: &Context,
        requests: &[CreateRequest],
    ) -> BTreeMap<String, Host> {
        create::preview(self, context, requests).await
    }

    async fn spare_hosts(&self, context: &Context) -> Vec<Host> {
        let all = self.config.hosts.iter().zip(self.survey().await);
        let free = all.filter(|(host, seen)| seen.is_ok() && may_be_free(host, seen, context));
        free.map(|(host, _)| host.host()).collect()
    }

    async fn create(&self, context: &Context, mut jobs: Vec<Job<CreateRequest, Instance>>) {
        // So that the lowest name gets the first free host.
        jobs.sort_by(|a, b| {
            names::natural_key(&a.request.name).cmp(&names::natural_key(&b.request.name))
        });
        let _alone = self.handing_out.lock().await;
        create::hand_out(self, context, jobs).await;
    }

    async fn destroy(&self, _: &Context, jobs: Vec<Job<DestroyRequest, ()>>) {
        answer_each(jobs, |request, reporter| self.release(request, reporter)).await;
    }
}

/// Whether the host is free, or cannot be reached and is not known to be in use.
fn may_be_free(host: &ListedHost, sighting: &Sighting, context: &Context) -> bool {
    let mut addresses = host.node_address.iter().chain([&host.address]);
    !addresses.any(|address| context.node_addresses.contains(address))
        && !sighting.as_ref().is_ok_and(|seen| seen.state != HostState::Free)
}

fn instance(host: Host, Claim { mark, name }: Claim) -> Instance {
    let id = format!("static://{}/{}", host.name, mark.machine);
    Instance { id, name, mark: Some(mark), host: Some(host), node_provider_id: None }
}

/// The host's name and the Machine's UID.
fn parse_id(id: &str) -> Result<(&str, &str), Failure> {
    id.strip_prefix("static://").and_then(|rest| rest.split_once('/')).ok_or_else(|| {
        Failure::refused(format!(
            "{id:?} is not the ID of a static host; check which provider the Machine names"
        ))
    })
}
