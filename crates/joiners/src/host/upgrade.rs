//! What the joiners' upgrades share on a host.

use std::time::Duration;

use poolkeeper_exec::{Output, Script, Ssh};
use poolkeeper_model::{Failure, NodeHost, Progress};

use super::{LOCK_WAIT, require_success, telling};

/// Follows `control_plane.sh`.
pub(crate) const UPGRADE: &str = include_str!("upgrade.sh");
/// kubeadm gives each of four static pods five minutes, and as long to come back if it fails.
const LIMIT: Duration = LOCK_WAIT.saturating_add(Duration::from_mins(45));
const LOOK_LIMIT: Duration = Duration::from_mins(5);

/// Without `progress` the script only looks, and the host's key is not pinned.
pub(crate) async fn run_on(
    ssh: &Ssh,
    on: &NodeHost,
    script: &Script,
    otherwise: &str,
    progress: Option<Progress<'_>>,
) -> Result<Output, Failure> {
    let mut session = ssh.connect(&on.host).await?;
    session.sudo_problem().map_or(Ok(()), |problem| Err(Failure::refused(problem)))?;
    let output = match progress {
        Some(progress) => {
            session.pin()?;
            session.follow(script, LIMIT, telling(progress)).await?
        }
        None => session.run(script, LOOK_LIMIT).await?,
    };
    require_success(output, &session, otherwise)
}
