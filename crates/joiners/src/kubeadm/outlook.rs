//! What a plan says of the kubeadm joiner's work. Nothing here changes a host.

use futures::StreamExt;
use poolkeeper_model::{Context, Failure, Preflight, Prospect, Prospects};

use super::peer::Peer;
use super::{HOSTS_AT_ONCE, KubeadmJoiner, join};

impl KubeadmJoiner {
    pub(super) async fn outlook(
        &self,
        context: &Context,
        work: &Prospects,
    ) -> Result<Preflight, Failure> {
        self.containerd_files()?;
        let joining = || work.machines.iter().filter(|machine| machine.joining);
        let peer = match joining().any(|machine| machine.node.role.holds_quorum()) {
            true => Some(Peer::among(&self.ssh, &work.peers).await?),
            false => None,
        };
        let checks: Vec<_> = joining()
            .map(|request| self.check_host(context, work, request, peer.as_ref()))
            .collect();
        let results: Vec<_> = futures::stream::iter(checks).buffered(HOSTS_AT_ONCE).collect().await;
        let unfit = joining()
            .zip(results)
            .filter_map(|(request, result)| Some((request.node.name.clone(), result.err()?)));

        let mut preflight = Preflight { unfit: unfit.collect(), ..Preflight::default() };
        if let Some(peer) = peer {
            let needed =
                peer.needed().into_iter().map(|what| format!("a new host must have {what}"));
            preflight.carried = peer.carried().into_iter().chain(needed).collect();
        }
        Ok(preflight)
    }

    async fn check_host(
        &self,
        context: &Context,
        work: &Prospects,
        prospect: &Prospect,
        peer: Option<&Peer>,
    ) -> Result<(), Failure> {
        let Some((host, endpoint)) = prospect.host.as_ref().zip(work.endpoint.as_ref()) else {
            return Ok(());
        };
        let mut session = join::check(self, context, &prospect.node, host, endpoint).await?;
        match peer.filter(|_| prospect.node.role.holds_quorum()) {
            Some(peer) => peer.check(&mut session, false).await.map(drop),
            None => Ok(()),
        }
    }
}
