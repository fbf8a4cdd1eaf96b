//! Prometheus' text format. Every label value is a DNS name or a word of ours, so none needs escaping.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Mutex, PoisonError};

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use poolkeeper_cluster::true_phase;
use poolkeeper_planner::views::PoolView;

use crate::call::{Call, Reply};
use crate::state::pools;
use poolkeeper_ops::service::Health;

/// Answers, by their status.
#[derive(Default)]
pub(crate) struct Tally(Mutex<BTreeMap<u16, u64>>);

impl Tally {
    pub fn count(&self, status: StatusCode) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(status.into()).or_default() +=
            1;
    }
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn add(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, u64)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        _ = writeln!(self.0, "# HELP poolkeeper_{name} {help}\n# TYPE poolkeeper_{name} {kind}");
        for (labels, value) in samples {
            _ = writeln!(self.0, "poolkeeper_{name}{{{labels}}} {value}");
        }
    }
}

fn counted(labels: impl Iterator<Item = String>) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    labels.for_each(|labels| *counts.entry(labels).or_default() += 1);
    counts
}

pub(crate) async fn show(Call { state, .. }: Call) -> Reply {
    let (snapshot, mut page) = (state.store.copy(), Page::default());
    let leads = state.service.health() == Health::Leading;
    page.add("leader", "Whether this replica holds the Lease.", [(String::new(), leads.into())]);

    let pools = pools(&snapshot);
    let mut by_pool = |name: &str, help: &str, value: fn(&PoolView) -> Option<u32>| {
        let sample =
            |pool: &PoolView| Some((format!("pool=\"{}\"", pool.name), value(pool)?.into()));
        page.add(name, help, pools.iter().filter_map(sample));
    };
    by_pool("pool_wanted_nodes", "The pool's size.", |it| Some(it.size));
    by_pool("pool_ready_nodes", "Its nodes that are proven and Ready.", |it| Some(it.ready));
    by_pool("pool_min_nodes", "Its minSize.", |it| it.settings.min_size);
    by_pool("pool_max_nodes", "Its maxSize.", |it| it.settings.max_size);
    by_pool("pool_needs_attention", "Whether it is stuck, or waits for approval.", |it| {
        Some((!it.reason.is_empty()).into())
    });

    let machines = snapshot.machines.values().map(|it| {
        format!("pool=\"{}\",phase=\"{}\"", it.spec.pool, it.phase(snapshot.node_of(it)))
    });
    page.add("machines", "Machines, by phase.", counted(machines));
    let runs =
        snapshot.runs.values().map(|it| format!("phase=\"{}\"", true_phase(it, snapshot.now)));
    page.add("runs", "The runs that are on record, by phase.", counted(runs));
    let answered = state.answered.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let answered = answered.into_iter().map(|(code, count)| (format!("code=\"{code}\""), count));
    page.add("http_requests_total", "Requests answered, by status.", answered);
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4")], page.0).into_response())
}
