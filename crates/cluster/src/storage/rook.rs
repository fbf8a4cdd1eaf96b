//! Rook's OSDs. Each is a Deployment, which names its node if it is on that node's own disks.

use poolkeeper_model::workloads::Data;
use serde::Deserialize;

use crate::pods::{Metadata, Pod};
use crate::{Cluster, Error};

const APP: &str = "rook-ceph-osd";
const ID: &str = "ceph-osd-id";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Osd {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    replicas: u32,
    template: Pod,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    ready_replicas: u32,
}

impl Osd {
    /// `None` for one on a volume that can move.
    pub fn host(&self) -> Option<&str> {
        self.spec.template.spec.named_node()
    }

    pub fn name(&self) -> String {
        self.metadata.full_name()
    }

    pub fn data(&self) -> Data {
        let labelled = [&self.metadata, &self.spec.template.metadata].into_iter();
        let id =
            labelled.filter_map(|meta| meta.labels.get(ID)).next().map_or("ID", String::as_str);
        Data::Osd { deployment: self.name(), id: id.into() }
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
