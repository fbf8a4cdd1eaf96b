//! The API's address, where the control-plane hosts themselves hold it, as with kube-vip.

use futures::future::join_all;
use poolkeeper_model::{AddressView, Failure, Host, host_in};

use crate::Diagnostics;

impl Diagnostics<'_> {
    /// Fails if this host is the last that can hold the address. Returns how it stands to that.
    pub async fn check_address(
        &self,
        endpoint: &str,
        leaver: &Host,
        staying: &[Host],
    ) -> Result<AddressView, Failure> {
        // One that does not answer holds no address that anyone is using.
        let own = self.host_ops.view_address(leaver, endpoint).await.unwrap_or_default();
        if !own.holds && own.keepers.is_empty() {
            return Ok(own);
        }
        let others =
            join_all(staying.iter().map(|host| self.host_ops.view_address(host, endpoint)));
        let address = host_in(endpoint);
        if others.await.into_iter().flatten().any(|other| other.holds || !other.keepers.is_empty())
            || (own.keepers.is_empty() && self.is_kept_by_daemon_set(address).await?)
        {
            return Ok(own);
        }
        Err(Failure::blocked(match own.keepers.is_empty() {
            true => format!(
                "it holds the API's address {address}, and nothing is seen that would move it; put \
                 that address on a control-plane host that stays, and try again"
            ),
            false => format!(
                "it is the last host that can hold the API's address {address}, by {}; set that up on \
                 a control-plane host that stays, and try again",
                own.keepers.join(" and ")
            ),
        }))
    }

    async fn is_kept_by_daemon_set(&self, address: &str) -> Result<bool, Failure> {
        let Some(cluster) = self.cluster else { return Ok(false) };
        Ok(cluster.has_daemon_set_holding(address).await?)
    }
}
