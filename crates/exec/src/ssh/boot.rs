//! The first login to a machine that its provider has only just started.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Session, Ssh, SshError, SshErrorKind, Target};
use crate::Script;

const BOOT_LIMIT: Duration = Duration::from_mins(5);
/// sshd can be up before cloud-init has made the user, but a key that is wrong should show soon.
const KEY_LIMIT: Duration = Duration::from_mins(1);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(2);
/// Until then the image's own set-up may hold the package manager's lock. Whether cloud-init
/// succeeds is ignored.
const SETTLE: &str = "! have cloud-init || timeout 300 cloud-init status --wait >/dev/null || true";

impl Ssh {
    pub(super) async fn connect_after_boot(&self, target: Target) -> Result<Session, SshError> {
        let (began, mut first_denial) = (Instant::now(), None);
        loop {
            let error = match self.connect_to(target.clone()).await {
                Ok(mut session) => {
                    session.run(&Script::new(&[SETTLE]), BOOT_LIMIT * 2).await?;
                    return Ok(session);
                }
                Err(error) => error,
            };
            match error.kind {
                SshErrorKind::Unreachable if began.elapsed() < BOOT_LIMIT => {}
                SshErrorKind::Unreachable => {
                    let message = format!(
                        "{error}; it has had five minutes to boot, so check that its firewall or \
                         security group lets SSH in"
                    );
                    return Err(SshError::new(SshErrorKind::Unusable, message));
                }
                SshErrorKind::Denied
                    if first_denial.get_or_insert_with(Instant::now).elapsed() < KEY_LIMIT => {}
                _ => return Err(error),
            }
            sleep(ASK_AGAIN_AFTER).await;
        }
    }
}
