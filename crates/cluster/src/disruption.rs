//! What draining each node would cost, for a scale-down's choice.

use std::collections::BTreeMap;
use std::pin::pin;

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use poolkeeper_model::{Disruption, Snapshot};

use crate::budgets::Budget;
use crate::pods::Pod;
use crate::storage::{Homes, Volume};
use crate::watch::Kind;
use crate::{Cluster, Error};

impl Cluster {
    pub async fn disruption(
        &self,
        snapshot: &Snapshot,
    ) -> Result<BTreeMap<String, Disruption>, Error> {
        let (budgets, volumes, systems) = tokio::try_join!(
            self.list_all::<Budget>(),
            self.list_all::<Volume>(),
            self.storage_systems()
        )?;
        let by_namespace = budgets.iter().into_group_map_by(|budget| &*budget.metadata.namespace);

        let mut costs: BTreeMap<String, Disruption> = BTreeMap::new();
        let pages = self.pages::<Pod>(Pod::PATH, "");
        let mut pods =
            pin!(pages.map_ok(|page| stream::iter(page).map(Ok::<_, Error>)).try_flatten());
        while let Some(pod) = &pods.try_next().await? {
            let leaving = pod.is_finished() || pod.is_terminating();
            if leaving || pod.is_mirror() || pod.daemon_set().is_some() || pod.is_per_node() {
                continue;
            }
            let near = by_namespace.get(pod.metadata.namespace.as_str()).into_iter().flatten();
            let covering: Vec<_> = near.filter(|budget| budget.covers(pod)).collect();
            let obstacle = pod.controller().is_none()
                || pod.stay_request().is_some()
                || !pod.empty_dirs().is_empty()
                || pod.data_paths().next().is_some()
                || covering.len() > 1
                || covering.iter().any(|budget| budget.never_allows());
            let cost = costs.entry(pod.spec.node_name.clone()).or_default();
            cost.obstacles += u32::from(obstacle);
            cost.budgeted += u32::from(!covering.is_empty());
            cost.pods += 1;
        }
        let homes = Homes::new(snapshot, snapshot.machines.keys().map(String::as_str));
        let replicated = systems.longhorn.replicated(snapshot);
        for stored in homes.volumes(&volumes).into_iter().chain(homes.osds(&systems.osds)) {
            costs.entry(stored.node).or_default().obstacles += 1;
        }
        let machines = snapshot.machines.values();
        for machine in machines.filter(|machine| !machine.status.host_data.is_empty()) {
            costs.entry(machine.name().to_owned()).or_default().obstacles += 1;
        }
        for (node, _) in replicated.volumes.iter().flat_map(|volume| &volume.copies) {
            costs.entry(node.clone()).or_default().budgeted += 1;
        }
        Ok(costs)
    }
}
