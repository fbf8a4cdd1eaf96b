//! What a plan says of the kubeadm joiner's work. Nothing here changes a host.

use futures::StreamExt;
use poolkeeper_model::{Context, Failure, Preflight, Prospects};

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
        let check = |prospect| join::check(self, context, work, prospect, peer.as_ref());
        let checks: Vec<_> = joining().map(check).collect();
        let results: Vec<_> = futures::stream::iter(checks).buffered(HOSTS_AT_ONCE).collect().await;
        let unfit = joining()
            .zip(results)
            .filter_map(|(request, result)| Some((request.node.name.clone(), result.err()?)));

        let carried =
            peer.iter().flat_map(|peer| [peer.carried(), peer.needed()].concat()).collect();
        Ok(Preflight { unfit: unfit.collect(), carried, ..Preflight::default() })
    }
}
