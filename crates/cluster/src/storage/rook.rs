//! Rook's OSDs. Each is a Deployment, which names its node if it is on that node's own disks.

use derive_more::Deref;
use poolkeeper_model::workloads::Data;
use serde::Deserialize;

use super::Controller;
use crate::pods::Pod;
use crate::{Cluster, Error};

const APP: &str = "rook-ceph-osd";
const ID: &str = "ceph-osd-id";

#[derive(Deref, Deserialize)]
pub(crate) struct Osd(Controller);

impl Osd {
    /// `None` for one on a volume that can move.
    pub fn host(&self) -> Option<&str> {
        self.spec.template.spec.named_node()
    }

    pub fn name(&self) -> String {
        self.metadata.full_name()
    }

    pub fn data(&self) -> Data {
        let id = self.metadata.labels.get(ID).or(self.spec.template.metadata.labels.get(ID));
        Data::Osd { deployment: self.name(), id: id.map_or("ID", String::as_str).into() }
    }

    /// One that is scaled to none is being purged.
    pub fn is_down(&self) -> bool {
        self.status.ready_replicas < self.spec.replicas
    }

    pub fn runs(&self, pod: &Pod) -> bool {
        let own = &self.spec.template.metadata.labels;
        pod.metadata.namespace == self.metadata.namespace
            && own.iter().all(|(key, value)| pod.metadata.labels.get(key) == Some(value))
    }
}

impl Cluster {
    pub(super) async fn osds(&self) -> Result<Vec<Osd>, Error> {
        let selector = format!("labelSelector=app%3D{APP}");
        self.list_if_installed("ceph.rook.io", "/apis/apps/v1/deployments", &selector).await
    }
}
