//! Asks the providers whether they could carry out a plan, and works out what it would cost.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use poolkeeper_model::{Action, Context, Finding, FindingKind, Orders, Snapshot};
use poolkeeper_planner::{PoolOrders, Preview, Report};
use schemars::JsonSchema;
use serde::Serialize;

use super::report_on;
use crate::session::{Session, explaining_delay};

/// How a pool's monthly price changes.
#[derive(Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PriceChange {
    pub pool: String,
    pub currency: &'static str,
    pub monthly_change: f64,
}

/// A provider that cannot do its part blocks the pools that need it, before any machine is made.
pub async fn preflight(session: &Session, context: &Context, preview: &mut Preview) {
    let blocked: BTreeSet<String> = preview.blocked_pools().into_iter().map(Into::into).collect();
    let asking = preview.orders.iter().map(async |(name, by_pool)| {
        let going = by_pool.iter().filter(|(pool, _)| !blocked.contains(*pool));
        let (mut pools, mut all) = (Vec::new(), Orders::default());
        for (pool, PoolOrders { orders, in_freed_room, .. }) in going {
            pools.push(pool.clone());
            // Where every new machine fits in room that the plan frees, one is still checked, or an
            // image that does not exist would show too late.
            all.create.extend(in_freed_room.first().filter(|_| orders.create.is_empty()).cloned());
            all.create.extend(orders.create.iter().cloned());
            all.destroy.extend(orders.destroy.iter().cloned());
        }
        let provider = session.site.backends.providers.get(name).filter(|_| !all.is_empty())?;
        let waiting = format!("Waiting for provider {name} to check the plan.");
        let answer = explaining_delay(provider.preflight(context, &all), &waiting).await;
        Some((name.clone(), pools, answer))
    });
    for (name, pools, answer) in join_all(asking).await.into_iter().flatten() {
        let findings = answer.unwrap_or_else(|failure| {
            // Its listing will have failed for the same reason, and once is enough.
            preview.reports.retain(|Report { finding, .. }| {
                (finding.kind, &finding.object) != (FindingKind::ProviderUnreachable, &name)
            });
            vec![Finding::blocker(FindingKind::ProviderUnready, &name, failure.message)]
        });
        let needs_no_room = |pool: &String| {
            preview.orders[&name].get(pool).is_some_and(|own| own.orders.create.is_empty())
        };
        for finding in findings {
            if finding.kind.is_shortage() && needs_no_room(&finding.object) {
                continue;
            }
            let is_general = !pools.contains(&finding.object);
            let concerned = pools.iter().filter(|pool| is_general || **pool == finding.object);
            preview.reports.extend(concerned.map(|pool| report_on(pool, finding.clone())));
        }
    }
}

/// For the pools in which every machine that comes or goes has a price.
pub fn prices(after: &Snapshot, preview: &Preview) -> Vec<PriceChange> {
    let price = |provider: &str, flavor: Option<&String>| {
        let catalog = &after.site.providers.get(provider)?.answer()?.catalog;
        let flavor = flavor.or(catalog.default_flavor.as_ref())?;
        catalog.flavors.as_ref()?.get(flavor)?.monthly_price.map(i64::from)
    };
    let mut totals: BTreeMap<String, Option<i64>> = BTreeMap::new();
    let mut add = |pool: &String, cents: Option<i64>| {
        let total = totals.entry(pool.clone()).or_insert(Some(0));
        *total = total.zip(cents).map(|(total, cents)| total + cents);
    };
    for (provider, by_pool) in &preview.orders {
        for (pool, PoolOrders { orders, in_freed_room, .. }) in by_pool {
            let new = orders.create.iter().chain(in_freed_room);
            for request in new.filter(|request| request.resume.is_none()) {
                add(pool, price(provider, request.shape.flavor.as_ref()));
            }
        }
    }
    for step in preview.steps.iter().filter(|step| step.action == Action::Destroy) {
        let spec = after.machines.get(&step.machine).map(|machine| &machine.spec);
        let saved = spec
            .and_then(|spec| price(spec.provider.as_ref()?, spec.revision.machine.flavor.as_ref()));
        add(&step.pool, saved.map(|cents| -cents));
    }
    let priced = totals.into_iter().filter_map(|(pool, cents)| {
        Some(PriceChange { pool, currency: "USD", monthly_change: cents? as f64 / 100.0 })
    });
    priced.collect()
}
