//! Keeps a pool even over its zones: where new machines go, and which ones leave.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use itertools::Itertools;
use poolkeeper_model::{Machine, NodePool, Placement, Snapshot};

pub(crate) fn zone_of<'a>(snapshot: &'a Snapshot, machine: &'a Machine) -> Option<&'a str> {
    machine.zone(snapshot.node_of(machine))
}

/// Whether a machine that goes makes room in its own zone only, as listed hosts do. A cloud's quota is
/// for all zones.
pub(crate) fn have_own_room(snapshot: &Snapshot, pool: &str) -> bool {
    let lists_hosts = |pool: &NodePool| {
        let (_, view) = snapshot.site.provider_for(pool.spec.provider.as_deref()).ok()?;
        Some(!pool.spec.zones.is_empty() && !view.answer()?.catalog.hosts.is_empty())
    };
    snapshot.pools.get(pool).and_then(|pool| lists_hosts(pool)).unwrap_or_default()
}

/// Where the runs at work were asked to put machines, less those that they have recorded.
fn asked_for<'a>(snapshot: &'a Snapshot, pool: &'a str) -> impl Iterator<Item = &'a Placement> {
    snapshot.acting_runs().flat_map(move |run| {
        let is_its = |own: &&Machine| own.spec.created_by.as_deref() == Some(run.name());
        let part = run.spec.approval.pools.get(pool).filter(|part| !part.placements.is_empty());
        let made = part.map_or(0, |_| snapshot.machines_of(pool).filter(is_its).count());
        part.into_iter().flat_map(move |part| part.placements.iter().skip(made))
    })
}

/// Where each of so many new machines goes: where it was asked to, or where a machine is that it
/// replaces, or else in the emptiest zone.
pub(crate) fn place(snapshot: &Snapshot, pool: &NodePool, count: usize) -> Vec<Placement> {
    let (zones, mut asked) = (&pool.spec.zones, asked_for(snapshot, pool.name()).cloned());
    if zones.is_empty() {
        return (0..count).map(|_| asked.next().unwrap_or_default()).collect();
    }
    let named_only = snapshot.replaces_named_only(pool.name());
    let is_old = |own: &&Machine| {
        pool.is_old(own, snapshot.node_of(own)) && (own.spec.replace || !named_only)
    };
    let staying = snapshot.machines_of(pool.name()).filter(|own| !own.is_leaving());
    let (old, new): (Vec<_>, Vec<_>) = staying.partition(is_old);
    let replaced: HashSet<_> = new.iter().flat_map(|own| &own.spec.placement.replaces).collect();
    let mut counts = new.iter().filter_map(|own| zone_of(snapshot, own)).counts();
    let unreplaced = old.iter().filter(|own| !replaced.contains(&own.spec.uid));
    let mut unreplaced: HashMap<&str, Vec<&String>> = unreplaced
        .rev()
        .filter_map(|own| Some((zone_of(snapshot, own)?, &own.spec.uid)))
        .into_group_map();

    let place_next = |_| {
        let asked = asked.next().unwrap_or_default();
        let allowed =
            zones.iter().filter(|zone| asked.zone.as_ref().is_none_or(|own| own == *zone));
        let zone = allowed.map(String::as_str).min_by_key(|zone| {
            (unreplaced.get(zone).is_none_or(Vec::is_empty), counts.get(zone).copied())
        });
        let Some(zone) = zone else { return asked };
        *counts.entry(zone).or_default() += 1;
        let replaces = unreplaced.get_mut(zone).and_then(Vec::pop).cloned();
        Placement { zone: Some(zone.to_owned()), replaces, ..asked }
    };
    (0..count).map(place_next).collect()
}

/// The places of so many of these machines, which are sorted by how gladly each is given up. Among those of one
/// `rank`, the fullest zone gives up its own first, after any zone that the pool no longer names.
pub(crate) fn thin_out<Rank: Ord>(
    snapshot: &Snapshot,
    pool: &NodePool,
    sorted: &[&Machine],
    count: usize,
    rank: impl Fn(&Machine) -> Rank,
) -> Vec<usize> {
    let mut by_zone: BTreeMap<Option<&str>, VecDeque<usize>> = BTreeMap::new();
    for (at, machine) in sorted.iter().enumerate() {
        let zone =
            zone_of(snapshot, machine).filter(|zone| pool.spec.zones.iter().any(|own| own == zone));
        by_zone.entry(zone).or_default().push_back(at);
    }
    let take_next = |_| {
        let left = by_zone.iter_mut().filter(|(_, queue)| !queue.is_empty());
        let (_, queue) = left.min_by_key(|(zone, queue)| {
            (rank(sorted[queue[0]]), zone.is_some(), std::cmp::Reverse(queue.len()), queue[0])
        })?;
        queue.pop_front()
    };
    (0..count).filter_map(take_next).collect()
}
