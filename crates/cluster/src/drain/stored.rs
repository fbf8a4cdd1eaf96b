//! The data that would go with the machine, read live.

use itertools::Itertools;
use poolkeeper_model::workloads::{Data, Ending, Stored};
use poolkeeper_model::{Checkpoint, Failure, Reporter};

use super::Drain;
use super::filter::Filter;
use crate::Error;
use crate::pods::Pod;
use crate::storage::{Claims, Homes, Systems, Volume};

impl Drain<'_> {
    /// Records in the Machine the hostPath data of these pods. Once they are evicted, nothing else
    /// shows that the host has it.
    pub(super) async fn record_host_data(
        &self,
        pods: &[&Pod],
        reporter: &dyn Reporter,
    ) -> Result<(), Failure> {
        let volumes = match pods.iter().any(|pod| pod.claims().next().is_some()) {
            true => self.store.cluster().list_all::<Volume>().await?,
            false => Vec::new(),
        };
        let found = self.host_data(pods, &volumes).await?.into_iter().filter_map(|stored| {
            if let Data::HostPath(data) = stored.data { Some(data) } else { None }
        });
        let found = found.collect_vec();
        if found.is_empty() {
            return Ok(());
        }
        reporter.checkpoint(Checkpoint::HostData(found)).await
    }

    async fn host_data(&self, pods: &[&Pod], volumes: &[Volume]) -> Result<Vec<Stored>, Error> {
        let (claims, mut filter) = (Claims::new(volumes), Filter::default());
        let writers: Vec<&Pod> = pods.iter().copied().filter(|pod| pod.has_host_path()).collect();
        filter.look_up(self.store.cluster(), writers.into_iter()).await?;
        Ok(self.store.read(|snapshot| {
            let homes = Homes::new(snapshot, [self.node]);
            let kept_by = |pod: &&Pod| homes.host_data(pod, &claims, &filter.workload(pod));
            pods.iter().flat_map(kept_by).collect()
        }))
    }

    /// The data that removing or rebuilding the machine would lose, and whose loss nobody has
    /// accepted. Longhorn's copies are judged separately.
    pub(super) async fn data_at_stake(
        &self,
        pods: &[Pod],
        systems: &Systems,
    ) -> Result<Vec<Stored>, Error> {
        let cluster = self.store.cluster();
        let (volumes, waiting) =
            tokio::try_join!(cluster.list_all::<Volume>(), cluster.pods_on::<Pod>(""))?;
        let is_tied = |pod: &&Pod| pod.spec.named_node().is_some();
        let pods: Vec<&Pod> = pods.iter().chain(waiting.iter().filter(is_tied)).collect();
        let mut stored = self.host_data(&pods, &volumes).await?;
        let recorded = self.store.read(|snapshot| {
            let homes = Homes::new(snapshot, [self.node]);
            stored.extend(homes.volumes(&volumes).into_iter().chain(homes.osds(&systems.osds)));
            homes.recorded()
        });
        stored.extend(cluster.still_wanted(recorded).await?);
        stored.retain(|stored| {
            stored.is_lost_by(self.ending) && !self.accepted.covers(&stored.loss())
        });
        Ok(stored.into_iter().sorted().dedup().collect())
    }

    /// Every loss that nobody has accepted, if the machine went now. Longhorn's copies are
    /// included.
    pub(super) async fn losses_now(&self, pods: &[Pod]) -> Result<Vec<Stored>, Error> {
        if self.ending == Ending::Kept {
            return Ok(Vec::new());
        }
        let systems = self.store.cluster().storage_systems().await?;
        let mut stored = self.data_at_stake(pods, &systems).await?;
        stored.extend(self.copies(&systems.longhorn).last_copies());
        Ok(stored)
    }

    /// Blocks on what a rebuild would lose, also of a host that has no pod to drain.
    pub async fn allow_ending(&self) -> Result<(), Failure> {
        let lost = self.losses_now(&self.live_pods().await?).await?;
        match lost.is_empty() {
            true => Ok(()),
            false => Err(super::blocked(lost.iter().map(|stored| stored.finding(false)).collect())),
        }
    }
}
