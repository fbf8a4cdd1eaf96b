//! One host's join: preflight, prepare and `kubeadm join`, as three scripts over one login.

use std::time::Duration;

use jiff::Timestamp;
use poolkeeper_exec::{Output, Script, Session, check_address};
use poolkeeper_model::{
    Checkpoint, Context, Failure, FailureKind, Host, Interval, JoinRequest, NodeSpec, Prospect,
    Prospects, Reporter, Silent, TokenIssuer, Version,
};

use super::facts::{Facts, State};
use super::peer::{PATCHES, Peer};
use super::software::{Lacks, Software, minor};
use super::{
    COMMON, ContainerdFiles, KubeadmJoiner, LOCK_WAIT, Subject, control_plane, from_nodes,
    join_config, preflight, prepare,
};
use crate::host::{first_look, reporting};

const PREFLIGHT_LIMIT: Duration = LOCK_WAIT.saturating_add(Duration::from_secs(60));
const PREPARE_LIMIT: Duration = LOCK_WAIT.saturating_add(Duration::from_secs(1800));
const JOIN_LIMIT: Duration = LOCK_WAIT.saturating_add(Duration::from_secs(480));
const CONTROL_PLANE_TOKEN: Interval = Interval::seconds(15 * 60);

struct Join<'a> {
    joiner: &'a KubeadmJoiner,
    context: &'a Context,
    /// The API server's address for nodes.
    endpoint: &'a str,
    node: &'a NodeSpec,
    subject: Subject,
    session: Session,
    log: &'a dyn Reporter,
}

pub(super) async fn run(
    joiner: &KubeadmJoiner,
    context: &Context,
    request: &JoinRequest,
    tokens: &dyn TokenIssuer,
    log: &dyn Reporter,
) -> Result<(), Failure> {
    let node = &request.node;
    let subject = joiner.subject(&node.name, node.role, Some(&request.mark))?;
    join_config::check_record(node, request.host.node_address.as_deref())?;

    log.progress(first_look(&request.host));
    let connect = async { Ok::<_, Failure>(joiner.ssh.connect(&request.host).await?) };
    let (session, endpoint) = tokio::try_join!(connect, tokens.endpoint())?;
    let mut join = Join { joiner, context, endpoint: &endpoint, node, subject, session, log };
    let (facts, software, containerd) = join.preflight().await?;

    join.session.pin()?;
    if request.host.host_key.is_none() {
        log.checkpoint(Checkpoint::HostKey(join.session.host_key().to_string())).await?;
    }
    if let Some(Ok(source_node)) = join.source_node(&facts, &software) {
        log.progress(&format!("copying the programs of {}", source_node.name));
        let Join { session, subject, .. } = &join;
        joiner.copies.send(&joiner.ssh, &source_node, node.version, session, subject).await?;
    }
    if join.prepare(&facts, &software, containerd).await? == State::Joined {
        return Ok(());
    }
    let (kubeadm, cluster) = (software.kubeadm, context.cluster.version);
    log.progress(&if minor(kubeadm) == minor(cluster) {
        "running kubeadm join".to_owned()
    } else {
        format!("running the host's kubeadm {kubeadm}, though the cluster is at {cluster}")
    });
    join.kubeadm_join(request, tokens, kubeadm).await
}

/// The preflight of a host that has not been taken yet. It changes nothing.
pub(super) async fn check(
    joiner: &KubeadmJoiner,
    context: &Context,
    work: &Prospects,
    prospect: &Prospect,
    peer: Option<&Peer>,
) -> Result<(), Failure> {
    let (Some(host), Some(endpoint)) = (&prospect.host, &work.endpoint) else { return Ok(()) };
    let node = &prospect.node;
    let subject = joiner.subject(&node.name, node.role, None)?;
    let session = joiner.ssh.connect(host).await?;
    let mut join = Join { joiner, context, endpoint, node, subject, session, log: &Silent };
    join.preflight().await?;
    match peer.filter(|_| node.role.holds_quorum()) {
        Some(peer) => peer.check(&mut join.session, false).await.map(drop),
        None => Ok(()),
    }
}

impl Join<'_> {
    async fn gather_facts(&mut self) -> Result<Facts, Failure> {
        let endpoint = self.endpoint;
        let (host, port) = split_endpoint(endpoint).ok_or_else(|| {
            Failure::refused(format!(
                "the API server's address for nodes, {endpoint:?}, is not HOST:PORT; fix it in the \
                 ConfigMap kube-public/cluster-info"
            ))
        })?;
        let script = self.subject.script(&[include_str!("scripts/preflight.sh")]);
        let script = script.with("API_HOST", host).with("API_PORT", port);
        let (log, mut ahead) = (self.log, 0);
        let listener = |key: &str, value: &str| match key {
            "progress" => log.progress(value),
            // Compared as it arrives, since the script may go on to wait.
            "clock" => {
                let now = Timestamp::now().as_second();
                ahead = value.parse::<i64>().map_or(0, |theirs| theirs.saturating_sub(now));
            }
            _ => {}
        };
        let output = self.session.follow(&script, PREFLIGHT_LIMIT, listener).await?;
        let output =
            self.require_success(output, "the preflight could not run", FailureKind::Refused)?;
        Ok(Facts::read(&output, ahead))
    }

    /// `None` where nothing is to be copied from another node.
    fn source_node(&self, facts: &Facts, software: &Software) -> Option<Result<Host, Failure>> {
        let lacks_any = facts.state != State::Joined && software.lacks != Lacks::default();
        (lacks_any && self.joiner.config.copies_from_nodes())
            .then(|| from_nodes::source_node(self.context, software.kubelet))
    }

    /// Fails with every problem at once. Otherwise also returns the site's files for containerd.
    async fn preflight(&mut self) -> Result<(Facts, Software, ContainerdFiles), Failure> {
        let (config, cluster) = (&self.joiner.config, self.context.cluster.version);
        let facts = self.gather_facts().await?;
        let software = Software::choose(&facts, config, self.node.version, cluster);
        let mut problems = Vec::from_iter(self.session.sudo_problem());
        let mut containerd = ContainerdFiles::default();
        if facts.state != State::Joined {
            problems.extend(preflight::problems(&facts, config, software.kubelet, self.endpoint));
            problems.extend(software.problems(&facts, config, cluster));
            if let Some(Err(failure)) = self.source_node(&facts, &software) {
                problems.push(failure.message);
            }
            match self.joiner.containerd_files() {
                Ok(files) => containerd = files,
                Err(failure) => problems.push(failure.message),
            }
        }
        if problems.is_empty() {
            return Ok((facts, software, containerd));
        }
        let (host, problems) = (&self.session, problems.join("\n- "));
        Err(Failure::refused(format!("{host} is not fit to join:\n- {problems}")))
    }

    /// Says whether the host turned out to have joined already.
    async fn prepare(
        &mut self,
        facts: &Facts,
        software: &Software,
        containerd: ContainerdFiles,
    ) -> Result<State, Failure> {
        let (script, installs) = prepare::script(&self.joiner.config, facts, software);
        self.log.progress(&match facts.state {
            State::Joined => "it has joined already".into(),
            _ if installs => format!("installing Kubernetes {}", software.kubelet),
            _ => "preparing the host".into(),
        });
        let output = self.follow(containerd.given(script), PREPARE_LIMIT).await?;
        let output =
            self.require_success(output, "preparing the host failed", FailureKind::Refused)?;
        Ok(if output.fact("state") == Some("joined") { State::Joined } else { State::Begun })
    }

    async fn kubeadm_join(
        &mut self,
        request: &JoinRequest,
        tokens: &dyn TokenIssuer,
        kubeadm: Version,
    ) -> Result<(), Failure> {
        let (node, mut address) = (self.node, request.host.node_address.clone());
        if node.role.holds_quorum() {
            let mut peer = Peer::among(&self.joiner.ssh, &request.peers).await?;
            let given = peer.give(&mut self.session, &self.subject, &node.name, address.as_deref());
            address = Some(given.await?);
            for line in peer.carried() {
                self.log.progress(&format!("carried over {line}"));
            }
        }
        let join_token = match node.role.holds_quorum() {
            // Its kubelet asks for credentials only after its etcd has joined, so a join that outlives
            // its engine must keep its token.
            true => tokens.issue_for(&request.mark.machine, CONTROL_PLANE_TOKEN).await?,
            false => tokens.issue().await?,
        };
        let (config, node_address) = (&self.joiner.config, request.host.node_address.as_deref());
        let mut document = join_config::render(node, node_address, &join_token, config, kubeadm);
        let mut script =
            Script::new(&[COMMON, include_str!("scripts/join.sh")]).hiding(&join_token.token);
        if node.role.holds_quorum() {
            let key = control_plane::upload_keys(&self.joiner.ssh, &request.peers).await?;
            join_config::add_control_plane(&mut document, node, address.as_deref(), &key);
            document["patches"] = serde_json::json!({"directory": PATCHES});
            script = script.hiding(&key);
        }
        let script = script.with("JOIN_CONFIG", document.to_string());
        let output = self.follow(script, JOIN_LIMIT).await?;
        // Finding the cluster fails while an API server restarts, or has yet to sign a new token.
        let is_transient =
            output.stdout.contains("couldn't validate the identity of the API Server")
                && !output.stdout.contains("none of the public keys");
        let kind = if is_transient { FailureKind::TryLater } else { FailureKind::Refused };
        self.require_success(output, "kubeadm join failed", kind).map(drop)
    }

    async fn follow(&mut self, script: Script, limit: Duration) -> Result<Output, Failure> {
        Ok(self.session.follow(&self.subject.given(script), limit, reporting(self.log)).await?)
    }

    fn require_success(
        &self,
        output: Output,
        what: &str,
        kind: FailureKind,
    ) -> Result<Output, Failure> {
        let (host, name) = (&self.session, &self.node.name);
        output.or_fail(10, |said| {
            Failure::new(kind, format!("{host} did not join as {name}; {what}:\n{said}"))
        })
    }
}

fn split_endpoint(endpoint: &str) -> Option<(&str, &str)> {
    let (host, port) = endpoint.rsplit_once(':')?;
    let host = host.trim_start_matches('[').trim_end_matches(']');
    (check_address(host).is_ok() && port.parse::<u16>().is_ok()).then_some((host, port))
}
