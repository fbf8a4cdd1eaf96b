//! The site's providers and joiners, and asking the providers what they have.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use poolkeeper_model::{
    Context, Failure, HostOperations, Instance, Interval, Joiner, Limits, Listing, Machine, Mark,
    Neighbour, Node, NodeScripts, Observed, Presence, Provider, ProviderView, Resources, Run, Site,
    Snapshot,
};

use crate::Gate;

const LISTING_TIMEOUT: Duration = Duration::from_mins(2);
const LISTING_ATTEMPTS: u32 = 3;
const FRESH_FOR: Interval = Interval::seconds(30);

#[derive(Clone, Default)]
pub struct Backends {
    pub providers: BTreeMap<String, Arc<dyn Provider>>,
    pub joiners: BTreeMap<String, Arc<dyn Joiner>>,
    pub host_ops: Option<Arc<dyn HostOperations>>,
    pub scripts: Option<Arc<dyn NodeScripts>>,
    pub gates: Vec<Arc<dyn Gate>>,
}

/// What providers and joiners are told of the cluster.
pub fn context(snapshot: &Snapshot) -> Context {
    let neighbour = |node: &Arc<Node>| {
        let joined = |machine: &&Arc<Machine>| {
            machine.status.is_joined() && !machine.status.has_begun_unjoin()
        };
        let joiner =
            snapshot.machines.get(&node.name).filter(joined).and_then(|m| m.spec.joiner.clone());
        let serves = |machine: &&Arc<Machine>| {
            node.has_host && machine.is_available(snapshot.node_of(machine))
        };
        let serving = snapshot.machines.get(&node.name).filter(serves).cloned();
        let (address, role, version) = (node.address.clone(), node.role(), node.version);
        (node.name.clone(), Neighbour { address, role, joiner, serving, version })
    };
    Context {
        nodes: snapshot.nodes.values().map(neighbour).collect(),
        cluster: snapshot.cluster.clone(),
        node_addresses: snapshot.nodes.values().filter_map(|node| node.address.clone()).collect(),
    }
}

/// The providers whose listing a run needs, and that have given none since about when it was planned.
pub(crate) fn unheard_providers(snapshot: &Snapshot, run: &Run) -> BTreeSet<String> {
    let site = &snapshot.site;
    let mut providers = snapshot.providers_of_earlier_claims(&run.spec.approval);
    for (name, part) in &run.spec.approval.pools {
        let pool = snapshot.pools.get(name).filter(|_| part.create > 0 || !part.discard.is_empty());
        let own = pool.and_then(|pool| site.provider_for(pool.spec.provider.as_deref()).ok());
        providers.extend(own.map(|(name, _)| name.to_owned()));
        let leaving = part.remove.keys().filter_map(|name| snapshot.machines.get(name));
        providers.extend(leaving.filter_map(|machine| machine.spec.provider.clone()));
    }
    providers.retain(|name| {
        let answer = site.providers.get(name).and_then(ProviderView::answer);
        answer.is_none_or(|answer| FRESH_FOR.after(answer.asked_at) < run.spec.started_at)
    });
    providers
}

fn missing(what: &str, name: &str) -> Failure {
    Failure::refused(format!("the site file has no {what} {name:?}"))
}

impl Backends {
    /// What the planner may know before any provider has been asked.
    pub fn site(&self, limits: Limits) -> Site {
        let view = |provider: &Arc<dyn Provider>| ProviderView {
            traits: provider.traits(),
            observed: None,
        };
        Site {
            providers: self.providers.iter().map(|(name, p)| (name.clone(), view(p))).collect(),
            joiners: self.joiners.iter().map(|(name, j)| (name.clone(), j.traits())).collect(),
            scripts: self.scripts.iter().flat_map(|scripts| scripts.views()).collect(),
            limits,
            ..Site::default()
        }
    }

    pub(crate) fn provider(&self, name: &str) -> Result<Arc<dyn Provider>, Failure> {
        self.providers.get(name).cloned().ok_or_else(|| missing("provider", name))
    }

    pub(crate) fn joiner(&self, name: &str) -> Result<Arc<dyn Joiner>, Failure> {
        self.joiners.get(name).cloned().ok_or_else(|| missing("joiner", name))
    }

    /// Lists a provider, and asks by ID about each recorded machine that the listing lacks.
    pub fn observe(
        &self,
        name: &str,
        snapshot: &Snapshot,
    ) -> impl Future<Output = Result<Arc<Observed>, Failure>> + use<> {
        let (provider, context, asked_at) = (self.provider(name), context(snapshot), snapshot.now);
        let recorded: Vec<(String, Mark)> = (snapshot.machines.values())
            .filter(|m| m.spec.provider.as_deref() == Some(name) && !m.status.is_destroyed())
            .filter_map(|m| Some((m.status.provider_id.clone()?, m.mark(&snapshot.cluster.uid))))
            .collect();
        let uids: BTreeSet<String> =
            snapshot.machines.values().map(|m| m.spec.uid.clone()).collect();
        async move {
            let provider = provider?;
            let mut attempt = 1;
            loop {
                let asking = ask(provider.as_ref(), &context, &recorded, &uids);
                let silent =
                    |_| Failure::try_later(format!("no answer in {}s", LISTING_TIMEOUT.as_secs()));
                match tokio::time::timeout(LISTING_TIMEOUT, asking).await.map_err(silent)? {
                    Ok(observed) => {
                        return Ok(Observed { asked_at, recorded: uids, ..observed }.into());
                    }
                    Err(failure) if failure.kind.is_transient() && attempt < LISTING_ATTEMPTS => {
                        tokio::time::sleep(Duration::from_millis(250) * attempt).await;
                        attempt += 1;
                    }
                    Err(failure) => return Err(failure),
                }
            }
        }
    }

    /// What the machine's flavor promises, where its provider knows.
    pub fn flavor_of(
        &self,
        machine: &Machine,
        snapshot: &Snapshot,
    ) -> impl Future<Output = Result<Resources, Failure>> + use<> {
        // A machine that lost its record names no provider, and its Node still names its flavor.
        let pools = || snapshot.pools.get(&machine.spec.pool)?.spec.provider.as_ref();
        let flavor = &machine.spec.revision.machine.flavor;
        let provider = machine.spec.provider.as_ref().or_else(pools);
        let asked = provider.zip(flavor.clone()).map(|(name, flavor)| {
            let answer = snapshot.site.providers.get(name).and_then(ProviderView::answer);
            let known = answer.map(|answer| answer.catalog.resources(&flavor));
            (flavor, known.ok_or_else(|| (self.provider(name), context(snapshot))))
        });
        async move {
            match asked {
                None => Ok(Resources::default()),
                Some((_, Ok(resources))) => Ok(resources),
                Some((flavor, Err((provider, context)))) => {
                    Ok(provider?.catalog(&context).await?.resources(&flavor))
                }
            }
        }
    }
}

/// A listing may lag behind a destroy, and would then show a machine whose record has gone as a stray.
async fn unlist_the_destroyed(
    provider: &dyn Provider,
    context: &Context,
    listing: &mut Listing,
    uids: &BTreeSet<String>,
) {
    let is_stray = |instance: &&Instance| {
        let mark = instance.mark.as_ref().filter(|mark| mark.cluster == context.cluster.uid);
        mark.is_some_and(|mark| !uids.contains(&mark.machine))
            && !context.nodes.contains_key(&instance.name)
    };
    let ids: Vec<String> =
        listing.instances.iter().filter(is_stray).map(|instance| instance.id.clone()).collect();
    if !ids.is_empty() {
        let answers = ids.iter().zip(provider.inspect(context, &ids).await);
        let absent = answers.filter(|(_, presence)| *presence == Presence::Absent);
        let gone: HashSet<&String> = absent.map(|(id, _)| id).collect();
        listing.instances.retain(|instance| !gone.contains(&instance.id));
    }
}

async fn ask(
    provider: &dyn Provider,
    context: &Context,
    recorded: &[(String, Mark)],
    uids: &BTreeSet<String>,
) -> Result<Observed, Failure> {
    let (catalog, mut listing) =
        tokio::try_join!(provider.catalog(context), provider.list(context))?;
    unlist_the_destroyed(provider, context, &mut listing, uids).await;
    let listed: HashSet<_> = listing.instances.iter().map(|i| (&i.id, i.mark.as_ref())).collect();
    let (ids, marks): (Vec<String>, Vec<Mark>) =
        recorded.iter().filter(|(id, mark)| !listed.contains(&(id, Some(mark)))).cloned().unzip();
    let presences = if ids.is_empty() { Vec::new() } else { provider.inspect(context, &ids).await };

    let mut observed = Observed { catalog, listing, ..Observed::default() };
    for ((id, mark), presence) in ids.into_iter().zip(marks).zip(presences) {
        match presence {
            Presence::Absent => _ = observed.absent.insert(id),
            Presence::Present(found) if found.mark != Some(mark) => _ = observed.foreign.insert(id),
            Presence::Present(_) => _ = observed.omitted.insert(id),
            Presence::Unknown(_) => {}
        }
    }
    Ok(observed)
}
