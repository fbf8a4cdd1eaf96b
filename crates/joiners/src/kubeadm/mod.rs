//! The `kubeadm` joiner: prepares a host and runs `kubeadm join` on it, over SSH or at first boot.
//!
//! Decisions are made here, from facts that one script gathers. The scripts that change a host
//! take its lock and check again whose it is, so any of them can be cut off and repeated.

mod address;
mod cloud_init;
mod config;
mod control_plane;
mod facts;
mod join;
pub(crate) mod join_config;
mod leave;
mod preflight;
mod prepare;
mod software;

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use poolkeeper_exec::{Output, Script, Session, Ssh, resolve_path};
use poolkeeper_model::{
    Context, Failure, Job, JoinRequest, Joiner, JoinerTraits, LeaveRequest, Mark, NodeSpec,
    Reporter, Role, Tickets,
};
use secrecy::SecretString;
use tokio::sync::Semaphore;

pub use self::config::{Binaries, Config, Install, Packages, Repository};

use crate::host::{COMMON, LOCK_WAIT, Subject};

const HOSTS_AT_ONCE: usize = 50;

pub struct KubeadmJoiner {
    config: Config,
    ssh: Ssh,
    containerd_config: Option<PathBuf>,
    /// Shared by all batches, since they may overlap.
    turns: Semaphore,
}

impl KubeadmJoiner {
    /// Touches no file. Relative paths start at `base`, the site file's folder.
    pub fn new(config: Config, ssh: Ssh, base: &Path) -> Self {
        let containerd_config = config.containerd_config.as_ref().map(|it| resolve_path(base, it));
        Self { config, ssh, containerd_config, turns: Semaphore::new(HOSTS_AT_ONCE) }
    }

    /// Empty where the site has none.
    fn containerd_config(&self) -> Result<String, String> {
        let Some(path) = &self.containerd_config else { return Ok(String::new()) };
        poolkeeper_exec::read_text(path).map_err(|cause| {
            format!(
                "cannot read {} ({cause}); mend containerdConfig in the site file",
                path.display()
            )
        })
    }

    /// Refuses what this joiner does not do, before any host is contacted.
    fn subject(&self, name: &str, role: Role, mark: Option<&Mark>) -> Result<Subject, Failure> {
        if let Some(problem) = self.config.problems().first() {
            let field = problem.path.join(".");
            return Err(Failure::refused(format!("the joiner's {field}: {}", problem.message)));
        }
        if !self.traits().serves(role) {
            return Err(Failure::refused(format!(
                "{name} has the role {role}, and kubeadm runs etcd only on control-plane hosts"
            )));
        }
        let mut subject = Subject::new(name, mark)?;
        subject.cri_socket = self.config.socket().into();
        Ok(subject)
    }
}

#[async_trait]
impl Joiner for KubeadmJoiner {
    fn traits(&self) -> JoinerTraits {
        JoinerTraits { control_planes: true, ..JoinerTraits::default() }
    }

    async fn user_data(
        &self,
        context: &Context,
        node: &NodeSpec,
        mark: &Mark,
        tickets: &dyn Tickets,
    ) -> Result<Option<SecretString>, Failure> {
        // A control-plane host must join in its turn, and its keys do not belong in user data.
        match self.config.cloud_init && !node.role.holds_quorum() {
            true => cloud_init::user_data(self, context, (node, mark), tickets).await.map(Some),
            false => Ok(None),
        }
    }

    async fn join(
        &self,
        context: &Context,
        jobs: Vec<Job<JoinRequest, ()>>,
        tickets: &dyn Tickets,
    ) {
        let join = |Job { request, reply }: Job<JoinRequest, ()>| async move {
            if request.joins_itself {
                return reply.finish(Ok(()));
            }
            let _turn = self.turns.acquire().await;
            let result = join::run(self, context, &request, tickets, reply.reporter()).await;
            reply.finish(result);
        };
        join_all(jobs.into_iter().map(join)).await;
    }

    async fn leave(&self, _: &Context, jobs: Vec<Job<LeaveRequest, ()>>) {
        let leave = |Job { request, reply }: Job<LeaveRequest, ()>| async move {
            let _turn = self.turns.acquire().await;
            let result = leave::run(self, &request, reply.reporter()).await;
            reply.finish(result);
        };
        join_all(jobs.into_iter().map(leave)).await;
    }
}

impl Subject {
    async fn run(
        &self,
        session: &mut Session,
        script: Script,
        limit: Duration,
        log: &dyn Reporter,
    ) -> Result<Output, Failure> {
        let listener = |key: &str, value: &str| {
            if key == "progress" {
                log.progress(value);
            }
        };
        Ok(session.follow(&self.given(script), limit, listener).await?)
    }
}
