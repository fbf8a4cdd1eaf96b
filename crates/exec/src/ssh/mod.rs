//! SSH through the system's `ssh`, so that ~/.ssh/config, agents and jump hosts work as they do
//! by hand.
//!
//! A login is the costly part, so a connection runs many scripts, and is kept for a short while for
//! whoever wants the same host next. Each is an ordinary child process, and ends when we do.

mod boot;
mod config;
mod error;
mod host_key;
mod local;
mod login;
mod session;
mod shell;
mod target;
mod trust;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use poolkeeper_model::Host;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

pub use self::config::{SshConfig, check_address, check_port, check_user};
pub use self::error::{SshError, SshErrorKind};
pub use self::host_key::HostKey;
pub use self::local::run_here;
use self::login::Connection;
pub use self::session::Session;
use self::target::Target;
use self::trust::Trust;
use crate::{Script, resolve_path};

const LOGINS_AT_ONCE: usize = 64;
/// By default an sshd starts dropping connections at ten unfinished logins.
const LOGINS_AT_ONCE_BY_JUMP_HOST: usize = 8;
const MOST_IDLE: usize = 64;
const IDLE_LIFE: Duration = Duration::from_secs(30);
/// With the default limit on a login, this means that a dead host is reported within ten seconds.
const IDLE_ANSWER_LIMIT: Duration = Duration::from_millis(1500);
const LOGIN_SECONDS: u16 = 8;

/// Clones share their connections and their bound on logins.
#[derive(Clone)]
pub struct Ssh(Arc<Shared>);

type Idle = HashMap<(Vec<String>, bool), (Connection, Instant)>;

struct Shared {
    config: SshConfig,
    known_hosts: PathBuf,
    logins: Semaphore,
    /// By the target's key, with the time at which each is closed.
    idle: Mutex<Idle>,
}

impl Ssh {
    /// Touches no file. Relative paths start at `base`, the site file's folder.
    pub fn new(config: &SshConfig, base: &Path) -> Result<Self, SshError> {
        let mut config = config.clone();
        if let Some(problem) = config.problems().first() {
            let message = format!("ssh.{}: {}", problem.path.join("."), problem.message);
            return Err(SshError::new(SshErrorKind::Unusable, message));
        }
        config.identity_file = config.identity_file.map(|file| resolve_path(base, &file));
        let known_hosts = config.known_hosts_file.as_deref();
        let known_hosts = known_hosts.unwrap_or(Path::new(".poolkeeper/known_hosts"));
        let is_indirect = config.jump_host.is_some() || config.runner.is_some();
        let logins = if is_indirect { LOGINS_AT_ONCE_BY_JUMP_HOST } else { LOGINS_AT_ONCE };
        Ok(Self(Arc::new(Shared {
            known_hosts: resolve_path(base, known_hosts),
            logins: Semaphore::new(logins),
            idle: Mutex::default(),
            config,
        })))
    }

    /// Logs in, as root where sudo allows. Nothing lasting is written: a caller that is about to
    /// change the host calls [`Session::pin`] first.
    pub async fn connect(&self, host: &Host) -> Result<Session, SshError> {
        let target = Target::new(host, &self.0.config)?;
        if target.is_new {
            self.connect_after_boot(target).await
        } else {
            self.connect_to(target).await
        }
    }

    /// The key that the host shows now, whatever is known of it. Runs nothing of ours there.
    pub async fn present_key(&self, host: &Host) -> Result<HostKey, SshError> {
        let host = Host { host_key: None, is_new: true, ..host.clone() };
        Ok(self.connect_to(Target::new(&host, &self.0.config)?).await?.host_key().clone())
    }

    /// Logs in to the site's runner, and stays that user.
    pub async fn connect_runner(&self) -> Result<Session, SshError> {
        let none =
            || SshError::new(SshErrorKind::Unusable, "the site file has no ssh.runner".into());
        self.connect_to(Target::runner(&self.0.config)?.ok_or_else(none)?).await
    }

    /// With every path absolute.
    pub fn config(&self) -> &SshConfig {
        &self.0.config
    }

    async fn connect_to(&self, target: Target) -> Result<Session, SshError> {
        let _turn = self.0.logins.acquire().await;
        let trust = Trust::find(&target, &self.0.known_hosts).await?;
        let connection = match self.reuse(&target, &trust).await {
            Some(connection) => connection,
            None => self.log_in(&target, &trust).await?,
        };
        Ok(Session::new(self.clone(), target, connection, &trust))
    }

    /// A connection of its own, which ends with its stream.
    async fn connect_for_bulk(&self, target: &Target) -> Result<Connection, SshError> {
        let _turn = self.0.logins.acquire().await;
        self.log_in(target, &Trust::find(target, &self.0.known_hosts).await?).await
    }

    async fn log_in(&self, target: &Target, trust: &Trust) -> Result<Connection, SshError> {
        let seconds = self.0.config.connect_timeout_seconds.unwrap_or(LOGIN_SECONDS);
        login::log_in(target, trust, Duration::from_secs(seconds.into())).await
    }

    async fn reuse(&self, target: &Target, trust: &Trust) -> Option<Connection> {
        let (mut connection, _) = self.0.idle.lock().remove(&target.pool_key())?;
        if !trust.accepts(&connection.key) {
            return None;
        }
        let nothing = Script::new(&[]);
        timeout(IDLE_ANSWER_LIMIT, connection.shell.run(&nothing, &mut |_, _| {})).await.ok()??;
        Some(connection)
    }

    fn keep(&self, target: &Target, connection: Connection) {
        let mut idle = self.0.idle.lock();
        // Without root the next caller logs in again, and so sees a fixed sudo.
        if let Ok(runtime) = Handle::try_current()
            && idle.len() < MOST_IDLE
            && (connection.root || !target.wants_root)
        {
            let until = Instant::now() + IDLE_LIFE;
            idle.insert(target.pool_key(), (connection, until));
            let shared = Arc::downgrade(&self.0);
            runtime.spawn(async move {
                tokio::time::sleep_until(until).await;
                if let Some(shared) = shared.upgrade() {
                    shared.idle.lock().retain(|_, (_, closes)| *closes > until);
                }
            });
        }
    }
}
