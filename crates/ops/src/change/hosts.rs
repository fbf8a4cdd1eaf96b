//! What a change has to do with the hosts that the site file lists.

use itertools::Itertools;
use poolkeeper_model::{Finding, FindingKind, Labels, Machine, Placement, names};
use poolkeeper_planner::Scope;

use crate::{Error, Intent, Result, Session, pools};

/// Has the first of the pool's new machines take these hosts.
pub async fn choose(session: &mut Session, mut intent: Intent, hosts: &[String]) -> Result<Intent> {
    let no_pool = || Error::invalid("a host can be chosen only for a pool's new nodes");
    let pool = intent.pools.first().ok_or_else(no_pool)?;
    let provider = pools::provider_of(&session.snapshot, pool).ok_or_else(no_pool)?;
    session.observe([provider.clone()].into()).await;
    let silent =
        || Error::blocked(format!("provider {provider} does not answer; see: poolkeeper doctor"));
    let listed =
        &session.snapshot.site.providers[&provider].answer().ok_or_else(silent)?.catalog.hosts;
    if listed.is_empty() {
        return Err(Error::invalid(format!(
            "provider {provider} makes its machines, and lists no hosts to choose from"
        )));
    }
    let place = |host: &String| {
        let zone = listed.get(host).ok_or_else(|| {
            let advice = names::suggest(host, listed.keys().map(String::as_str));
            Error::invalid(format!("provider {provider} has no host {host:?}; {advice}"))
        })?;
        let zones = &pool.spec.zones;
        if !zones.is_empty() && !zone.as_ref().is_some_and(|zone| zones.contains(zone)) {
            let zones = zones.join(", ");
            return Err(Error::invalid(format!(
                "{host} is in none of the pool's zones ({zones}); choose another"
            )));
        }
        let zone = zone.clone().filter(|_| !zones.is_empty());
        Ok(Placement { host: Some(host.clone()), zone, replaces: None })
    };
    let holder = |host: &String| {
        let mut staying = session.snapshot.machines_of(pool.name()).filter(|own| !own.is_leaving());
        staying.find(|own| own.spec.placement.host.as_ref() == Some(host))
    };
    // The same command again finishes what the first began, so the plan decides whether that is a mistake.
    let (taken, free): (Vec<_>, Vec<_>) =
        hosts.iter().unique().partition(|host| holder(host).is_some());
    let placements: Vec<Placement> = free.into_iter().map(place).try_collect()?;
    let in_service = taken
        .into_iter()
        .filter_map(|host| Some((host, holder(host).filter(|own| !own.is_newcomer())?)));
    intent.taken_hosts =
        in_service.map(|(host, machine)| (host.clone(), machine.name().to_owned())).collect();
    for ((name, _), Placement { host, .. }) in intent.replaced.iter().zip(&placements) {
        let (machine, host) =
            (&session.snapshot.machines[name], host.as_deref().unwrap_or_default());
        let zone = machine.zone(session.snapshot.node_of(machine));
        if let Some(zone) = zone.filter(|zone| listed[host].as_deref() != Some(zone)) {
            let text = format!(
                "it is in zone {zone} and {host} is not, so the pool's nodes will be spread differently"
            );
            intent.findings.push(Finding::warning(FindingKind::OtherZone, name, text));
        }
    }
    intent.placements.insert(pool.name().to_owned(), placements);
    Ok(intent)
}

/// The machines whose hosts the site file now gives other labels, each with those.
pub fn changed_labels(session: &Session, scope: &Scope) -> Vec<(String, Labels)> {
    let changed = |machine: &Machine| {
        let provider = session.site.backends.providers.get(machine.spec.provider.as_ref()?)?;
        let id =
            machine.status.provider_id.as_ref().filter(|id| provider.listed_host(id).is_some())?;
        let labels =
            Some(provider.listed_labels(id)).filter(|labels| *labels != machine.spec.labels);
        labels.map(|labels| (machine.name().to_owned(), labels))
    };
    let machines = session.snapshot.machines.values();
    let machines =
        machines.filter(|own| scope.covers(&own.spec.pool, Some(own.name())) && !own.is_leaving());
    machines.filter_map(|machine| changed(machine)).collect()
}
