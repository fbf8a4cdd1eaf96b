//! A listed host that was released, or lost its record, is still claimed for the Machine that it was. The
//! claim is given up when its node is removed, so that it is then free like any other imported host.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::{Approval, DestroyRequest, ProviderView, Snapshot};

impl Snapshot {
    /// The providers that must have been listed for [`Self::earlier_claim`] to know of these removals.
    pub fn providers_of_earlier_claims(&self, approval: &Approval) -> BTreeSet<String> {
        let is_external = |name| self.machines.get(name).is_none_or(|own| own.spec.external);
        let any = approval.pools.values().flat_map(|part| part.remove.keys()).any(is_external);
        self.host_lists().filter(|_| any).map(|(name, _)| name.clone()).collect()
    }

    /// The one claim of this cluster's under the node's name, with its provider, if no Machine has it.
    pub fn earlier_claim(&self, node: &str) -> Option<(String, DestroyRequest)> {
        let listed = self.host_lists().flat_map(|(provider, view)| {
            let instances = view.answer().into_iter().flat_map(|answer| &answer.listing.instances);
            instances.map(move |instance| (provider, instance))
        });
        let (provider, found) =
            listed.filter(|(_, found)| found.name == node).exactly_one().ok()?;
        let mark = found.mark.clone().filter(|mark| mark.cluster == self.cluster.uid)?;
        let is_owned = self.machines.values().any(|machine| machine.spec.uid == mark.machine);
        (!is_owned).then(|| (provider.clone(), DestroyRequest { id: found.id.clone(), mark }))
    }

    fn host_lists(&self) -> impl Iterator<Item = (&String, &ProviderView)> {
        self.site.providers.iter().filter(|(_, view)| view.traits.keeps_hosts)
    }
}
