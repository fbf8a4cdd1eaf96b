use std::io;
use std::time::Duration;

use derive_more::Display;
use tokio::io::{AsyncRead, AsyncWrite};

use super::login::Connection;
use super::shell::Shell;
use super::{HostKey, Ssh, SshError, SshErrorKind, Target, Trust, trust};
use crate::{Output, Script};

/// A login to one host. It displays as the host's name and address.
#[derive(Display)]
#[display("{target}")]
pub struct Session {
    ssh: Ssh,
    target: Target,
    key: HostKey,
    root: bool,
    first_contact: bool,
    was_known: bool,
    /// Taken out while a script runs, so that a run which is dropped or fails ends the connection.
    connection: Option<Connection>,
}

impl Session {
    pub(super) fn new(ssh: Ssh, target: Target, connection: Connection, trust: &Trust) -> Self {
        let (first_contact, was_known) = (trust.is_first_contact(), !trust.keys.is_empty());
        let (key, root) = (connection.key.clone(), connection.root);
        Self { ssh, target, key, root, first_contact, was_known, connection: Some(connection) }
    }

    /// The key that the host proved it holds.
    pub fn host_key(&self) -> &HostKey {
        &self.key
    }

    /// Whether its key was checked against a known one, rather than accepted on first use.
    pub fn was_known(&self) -> bool {
        self.was_known
    }

    /// Makes the key that it showed its only one in the site's known-hosts file.
    pub fn pin_anew(&mut self) -> Result<(), SshError> {
        self.first_contact = true;
        self.pin()
    }

    /// Why scripts do not run as root, with the remedy, if they do not.
    pub fn sudo_problem(&self) -> Option<String> {
        (!self.root).then(|| {
            format!(
                "the SSH user cannot use sudo without a password; allow it in /etc/sudoers.d \
                 (USER ALL=(ALL) NOPASSWD:ALL), then try: {} sudo -n true",
                self.target.by_hand()
            )
        })
    }

    /// At first contact, writes the host's key to the site's known-hosts file.
    pub fn pin(&mut self) -> Result<(), SshError> {
        if self.first_contact {
            let file = &self.ssh.0.known_hosts;
            trust::pin(file, &self.target.known_name(), &self.key).map_err(|cause| {
                let message = format!(
                    "cannot pin the SSH host key of {self} in {}: {cause}; make it writable, or \
                     set ssh.knownHostsFile in the site file",
                    file.display()
                );
                SshError::new(SshErrorKind::Unusable, message)
            })?;
            self.first_contact = false;
        }
        Ok(())
    }

    /// A script that fails is still `Ok`: see [`Output::succeeded`].
    pub async fn run(&mut self, script: &Script, limit: Duration) -> Result<Output, SshError> {
        self.follow(script, limit, |_, _| {}).await
    }

    /// Like `run`, and calls `listener` with each key and value as the script tells it.
    pub async fn follow(
        &mut self,
        script: &Script,
        limit: Duration,
        mut listener: impl FnMut(&str, &str) + Send,
    ) -> Result<Output, SshError> {
        let Some(mut connection) = self.connection.take() else {
            return Err(self.interrupted("the connection was lost earlier"));
        };
        let run = connection.shell.run(script, &mut listener);
        let Some(output) = self.within(limit, async { Ok(run.await) }).await? else {
            let stderr = script.redactor.redact(&connection.shell.stderr().await);
            let cause = stderr.lines().last().unwrap_or("the connection was closed");
            return Err(self.interrupted(cause.trim_end_matches('.')));
        };
        self.connection = Some(connection);
        Ok(output)
    }

    /// Runs a script that reads `data` from its descriptor 3.
    pub async fn send(
        &self,
        script: &Script,
        data: impl AsyncRead + Unpin,
        limit: Duration,
        mut listener: impl FnMut(&str, &str) + Send,
    ) -> Result<Output, SshError> {
        let shell = self.bulk_shell().await?;
        self.within(limit, shell.send(script, data, &mut listener)).await
    }

    /// Runs a script, and keeps in `sink` what it writes to its descriptor 3.
    pub async fn fetch(
        &self,
        script: &Script,
        sink: impl AsyncWrite + Unpin,
        limit: Duration,
    ) -> Result<Output, SshError> {
        let shell = self.bulk_shell().await?;
        self.within(limit, shell.fetch(script, sink)).await
    }

    async fn bulk_shell(&self) -> Result<Shell, SshError> {
        let mut target = self.target.clone();
        target.key = Some(self.key.clone());
        target.is_bulk = true;
        Ok(self.ssh.connect_for_bulk(&target).await?.shell)
    }

    async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = io::Result<T>>,
    ) -> Result<T, SshError> {
        match tokio::time::timeout(limit, work).await {
            Ok(result) => result.map_err(|cause| self.interrupted(&cause.to_string())),
            Err(_) => Err(self.interrupted(&format!("no result after {} s", limit.as_secs()))),
        }
    }

    fn interrupted(&self, cause: &str) -> SshError {
        let message = format!(
            "lost touch with {self} in the middle of a step: {cause}; run the command again, or \
             look at the host: {}",
            self.target.by_hand()
        );
        SshError::new(SshErrorKind::Interrupted, message)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            self.ssh.keep(&self.target, connection);
        }
    }
}
