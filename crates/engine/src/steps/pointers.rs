//! Keeps all that names control-plane and etcd hosts in step with them: the load balancer, the
//! cluster's ConfigMaps, and the files on every host.

use futures::StreamExt;
use itertools::Itertools;
use poolkeeper_model::{
    Balancer, Etcd, Failure, HostReport, KnownHost, Readiness, Repointing, Reporter, Role, names,
    with_port,
};

use super::Task;
use crate::Diagnostics;
use crate::diagnostics::HOSTS_AT_ONCE;

fn api_server(report: &HostReport) -> Option<String> {
    report.api_server.as_ref().map(|server| with_port(&server.address, server.port))
}

fn client_urls(etcd: &Etcd) -> Vec<String> {
    etcd.sound().filter_map(|member| member.client_url.clone()).collect()
}

impl Task {
    pub(super) async fn is_balanced(&self, diagnostics: &Diagnostics<'_>) -> Result<bool, Failure> {
        Ok(diagnostics.is_balancer(&self.engine.cluster().discovery().await?.0))
    }

    pub(super) async fn point_at(
        &self,
        diagnostics: &Diagnostics<'_>,
        report: &HostReport,
        etcd: &Etcd,
    ) -> Result<(), Failure> {
        let change = Repointing {
            api_servers: api_server(report).into_iter().collect(),
            etcd_servers: client_urls(etcd),
            ..Repointing::default()
        };
        self.engine.cluster().api_servers().await?;
        if let Some(server) = &report.api_server {
            let host_ops = diagnostics.host_ops;
            match host_ops.balancer() {
                Balancer::Pause if self.is_balanced(diagnostics).await? => {
                    self.progress(&format!("add {} to the load balancer", server.address));
                }
                _ => host_ops.tell_balancer(true, &self.step.machine, &server.address).await?,
            }
        }
        self.repoint(diagnostics, &change, false).await
    }

    pub(super) async fn point_away(
        &self,
        diagnostics: &Diagnostics<'_>,
        mut gone: Vec<String>,
        peers: &[HostReport],
        staying: &Etcd,
    ) -> Result<(), Failure> {
        let (name, cluster) = (&self.step.machine, self.engine.cluster());
        let must_reach = !self.is_balanced(diagnostics).await?;
        let api_servers: Vec<String> = peers.iter().filter_map(api_server).collect();
        if self.machine().spec.role == Role::ControlPlane {
            let address = gone.first().cloned().unwrap_or_default();
            gone.push(name.clone());
            if !cluster.keep_off(&gone).await? {
                return Err(Failure::try_later(format!(
                    "the kubeconfig names this very host, and no other API server answers from \
                     here; point it at one of {}, and run: poolkeeper apply",
                    api_servers.join(", ")
                )));
            }
            diagnostics.host_ops.tell_balancer(false, name, &address).await?;
        }
        let successor = api_servers.first().cloned();
        let change =
            Repointing { gone, successor, api_servers, etcd_servers: client_urls(staying) };
        self.repoint(diagnostics, &change, must_reach).await
    }

    /// With `must_reach`, a working node that cannot be changed stops it all.
    async fn repoint(
        &self,
        diagnostics: &Diagnostics<'_>,
        change: &Repointing,
        must_reach: bool,
    ) -> Result<(), Failure> {
        let store = self.engine.store();
        let readiness =
            |known: &KnownHost| store.read(|now| Some(now.nodes.get(&known.node)?.readiness));
        let is_concerned =
            |known: &&KnownHost| change.gone.is_empty() || known.node != self.step.machine;
        let (dead, live): (Vec<&KnownHost>, Vec<&KnownHost>) =
            (diagnostics.hosts.iter().filter(is_concerned))
                .partition(|known| readiness(known) == Some(Readiness::Unreachable));
        let (servers, others): (Vec<_>, Vec<_>) =
            live.into_iter().partition(|known| known.role == Role::ControlPlane);

        let mut results = Vec::new();
        // An API server may have to restart, so one at a time.
        for known in servers {
            let node = &known.node;
            self.progress(&format!("updating {node}, whose API server may have to restart"));
            let result = diagnostics.host_ops.repoint(&known.host, change).await;
            if let (Err(failure), Some(Readiness::Ready)) = (&result, readiness(known)) {
                return Err(failure.clone());
            }
            results.push((known, result));
        }
        let maps = self.engine.cluster().repoint(change).await?;
        if !maps.is_empty() {
            self.progress(&format!("changed the ConfigMaps {}", maps.join(", ")));
        }
        let visits = others.iter().map(|known| diagnostics.host_ops.repoint(&known.host, change));
        let visits = futures::stream::iter(visits.collect_vec()).buffered(HOSTS_AT_ONCE);
        let visited: Vec<_> = visits.collect().await;
        results.extend(others.into_iter().zip(visited));

        let mut missed: Vec<&str> = dead.iter().map(|known| known.node.as_str()).collect();
        let mut changed = Vec::new();
        for (known, result) in results {
            match result {
                Ok(files) if files.is_empty() => {}
                Ok(files) => changed.push(format!("{} ({})", known.node, files.join(", "))),
                Err(failure) if must_reach && readiness(known) == Some(Readiness::Ready) => {
                    let text = format!("{} may still point at it: {failure}", known.node);
                    return Err(Failure::blocked(text));
                }
                Err(_) => missed.push(&known.node),
            }
        }
        if !changed.is_empty() {
            self.progress(&format!("repointed {}", names::some_of(&changed, 5)));
        }
        if !missed.is_empty() {
            self.progress(&format!(
                "could not look at {}; `poolkeeper doctor` shows whether that matters",
                names::some_of(&missed, 5)
            ));
        }
        Ok(())
    }
}
