//! The checks that act on a node: its probe pod, the network from there, and its disks.

use std::sync::Arc;
use std::time::Duration;

use poolkeeper_model::{Failure, Node};
use serde::de::IgnoredAny;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::check::NETWORK_CHECKS;
use super::dns::{CoreDns, Dns};
use super::network::Routes;
use super::paths::{self, Control, Evidence, Path};
use super::probe::{Probe, Unstarted};
use super::recent::Recent;
use super::{Check, Peers, Settings, Verdict, disks};
use crate::pods::Pod;
use crate::{Cluster, Error};

const POD: &str = "pod";
/// A new node's routes and rules take a moment. After that, a healthy node is asked the same.
const ALONE: Attempt =
    Attempt { lasts: Duration::from_secs(4), answer_within: Duration::from_secs(1) };
/// Then the probes are made anew, as the DNS pods that they call may have moved.
const COMPARED: Attempt =
    Attempt { lasts: Duration::from_secs(60), answer_within: Duration::from_secs(3) };
const CONTROL_START_LIMIT: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(100);
/// One lost packet must not make a path seem broken on a healthy node.
const ROUNDS_TO_CONCLUDE: u32 = 2;

struct Attempt {
    lasts: Duration,
    answer_within: Duration,
}

/// What is known so far.
#[derive(Clone, Default)]
pub(super) struct Probed {
    pub checks: Vec<Check>,
    /// A path that works on a healthy node fails on this one.
    pub blames_network: bool,
    pub is_complete: bool,
}

impl Probed {
    /// Adds the checks that have no result. The first of them fails, unless another failure
    /// explains why it was not reached.
    pub fn concluded(self, is_explained: bool) -> Vec<Check> {
        let mut has_failed = is_explained || self.checks.iter().any(|check| !check.passed);
        let conclude = |name| match self.checks.iter().find(|check| check.name == name) {
            Some(check) => check.clone(),
            None if std::mem::replace(&mut has_failed, true) => {
                Check::not_checked(name, "the node has failed before that")
            }
            None => {
                let detail = format!(
                    "time ran out before its {name} check had a result, so no cause is known; \
                     allow longer with proof.timeout"
                );
                Check::fail(name, detail)
            }
        };
        [POD].into_iter().chain(NETWORK_CHECKS).chain([disks::NAME]).map(conclude).collect()
    }
}

pub(super) struct Probing<'a> {
    pub cluster: &'a Cluster,
    pub settings: &'a Settings,
    pub dns: &'a Recent<Dns>,
    pub proof: &'a str,
    pub peers: &'a Peers,
    pub is_awaited: bool,
    /// Gets the Node once it is ready for a probe.
    pub due: &'a watch::Sender<Option<Arc<Node>>>,
    pub found: &'a watch::Sender<Probed>,
}

/// A probe pod that runs.
struct Running<'a> {
    node: &'a Node,
    pod: Pod,
    routes: Routes,
}

impl Probing<'_> {
    /// Tells `found` of each result, and returns only if the proof cannot go on.
    pub async fn run(&self) -> Failure {
        let ready =
            self.due.subscribe().wait_for(Option::is_some).await.ok().and_then(|due| due.clone());
        if let Some(node) = ready {
            let disks = async {
                self.report([match node.has_host {
                    true => self.cluster.check_disks(&node.name).await,
                    false => Check::not_checked(disks::NAME, SIMULATED),
                }]);
                Ok(())
            };
            if let Err(failure) = tokio::try_join!(self.run_pods(&node), disks) {
                return failure;
            }
            self.found.send_modify(|found| found.is_complete = true);
        }
        std::future::pending().await
    }

    fn report(&self, checks: impl IntoIterator<Item = Check>) {
        self.found.send_modify(|found| {
            for check in checks {
                found.checks.retain(|known| known.name != check.name);
                found.checks.push(check);
            }
        });
    }

    fn skip_network(&self, why: &str) {
        self.report(NETWORK_CHECKS.map(|name| Check::not_checked(name, why)));
    }

    fn probe<'a>(&'a self, node: &'a Node, network: Option<(&'a CoreDns, String)>) -> Probe<'a> {
        Probe { settings: self.settings, proof: self.proof, node, network }
    }

    /// Starts a probe on the node under proof, and reports on that.
    async fn start(&self, probe: &Probe<'_>) -> Result<Pod, Unstarted> {
        let waiting = |why: Unstarted| self.report([Check::fail(POD, why.to_string())]);
        let pod = probe.start(self.cluster, &waiting).await?;
        let images = Vec::from_iter(probe.images()).join(" and ");
        self.report([Check::pass(POD, format!("{images} ran"))]);
        Ok(pod)
    }

    async fn run_pods(&self, node: &Node) -> Result<(), Failure> {
        let mut outcome = self.try_network(node).await;
        if let Ok(Some(why)) = &outcome {
            self.skip_network(why);
            outcome = self.start(&self.probe(node, None)).await.map(|_| None);
        }
        match outcome {
            Ok(_) => {}
            Err(Unstarted::Api(error)) => return Err(error.into()),
            Err(refused @ Unstarted::Refused(_)) => {
                return Err(Failure::blocked(refused.to_string()));
            }
            Err(full @ Unstarted::NoRoom) => {
                self.skip_network(&full.to_string());
                self.report([Check::not_checked(POD, full.to_string())]);
            }
            Err(other) => self.report([Check::fail(POD, other.to_string()).settled_if(true)]),
        }
        Ok(())
    }

    /// Runs the network checks. If no probe can make them, returns the reason.
    async fn try_network(&self, node: &Node) -> Result<Option<String>, Unstarted> {
        if !node.has_host {
            return Ok(Some(SIMULATED.into()));
        }
        let peers = Vec::from_iter(self.peers.nodes.iter().filter(|peer| peer.has_host));
        let mut evidence = Evidence { has_other_nodes: !peers.is_empty(), ..Evidence::default() };
        let mut peers = peers.into_iter().cycle();
        for attempt in 0.. {
            let dns = match self.dns.get("", self.cluster.dns()).await {
                Err(error) if error.code() == Some(403) => return Ok(Some(error.to_string())),
                dns => dns?,
            };
            let Some(program) = self.settings.network_program(&dns) else {
                return Ok(Some(NO_PROGRAM.into()));
            };
            evidence.dns_is_up = !dns.pods.is_empty();
            evidence.dns_is_remote = dns.has_pod_beyond(&node.name);
            let is_alone = attempt == 0 && evidence.dns_is_remote;
            let mut control = None;
            if !is_alone {
                self.cluster.remove_probes(self.settings, Some(self.proof)).await?;
                evidence.has_policies = self.has_policies().await;
                if let Some(peer) = peers.next() {
                    control = self.start_control(peer, &dns, &program).await;
                }
            }
            let other =
                control.as_ref().and_then(|control| control.pod.status.address.parse().ok());
            let Some(routes) = Routes::new(&dns, &node.name, other) else {
                return Ok(Some("the cluster has no Service `kubernetes`".into()));
            };
            let pod = match self.start(&self.probe(node, Some((&program, routes.corefile())))).await
            {
                Err(Unstarted::Refused(error)) => return Ok(Some(error.to_string())),
                // Cluster DNS may be down for that very reason.
                Err(Unstarted::Unpullable { image, .. })
                    if image == program.image && !evidence.dns_is_up =>
                {
                    return Ok(Some(format!("{image} cannot be pulled")));
                }
                started => started?,
            };
            let own = Running { node, pod, routes };
            if self.ask_until_done(&own, control.as_ref(), is_alone, &mut evidence).await {
                break;
            }
        }
        Ok(None)
    }

    async fn has_policies(&self) -> bool {
        let namespace = &self.settings.namespace;
        let path = format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies");
        self.cluster.list::<IgnoredAny>(&path, "").await.is_ok_and(|all| !all.is_empty())
    }

    async fn start_control<'a>(
        &self,
        node: &'a Node,
        dns: &Dns,
        program: &CoreDns,
    ) -> Option<Running<'a>> {
        let routes = Routes::new(dns, &node.name, None)?;
        let probe = self.probe(node, Some((program, routes.corefile())));
        let started = timeout(CONTROL_START_LIMIT, probe.start(self.cluster, &drop)).await;
        Some(Running { node, pod: started.ok()?.ok()?, routes })
    }

    /// Asks again about the paths that have not worked yet. Returns whether there is a conclusion.
    async fn ask_until_done(
        &self,
        own: &Running<'_>,
        control: Option<&Running<'_>>,
        is_alone: bool,
        evidence: &mut Evidence,
    ) -> bool {
        let attempt = if is_alone { ALONE } else { COMPARED };
        evidence.control = control.map(|control| Control {
            node: control.node.name.clone(),
            is_control_plane: control.node.role().holds_quorum(),
            ..Control::default()
        });
        let (began, mut rounds) = (Instant::now(), 0);
        while began.elapsed() < attempt.lasts {
            let theirs = async {
                let (control, known) = control.zip(evidence.control.as_mut())?;
                Some(self.ask(control, &mut known.answers, is_alone, &attempt).await)
            };
            let (asked, theirs) =
                tokio::join!(self.ask(own, &mut evidence.own, is_alone, &attempt), theirs);
            rounds += u32::from(!is_alone && (asked.is_ok() || began.elapsed() > ALONE.lasts));
            let is_concluded = rounds >= ROUNDS_TO_CONCLUDE;
            let checks = match (asked, &theirs) {
                (Ok(()), _) => evidence.checks(),
                (Err(error), _) if error.code() == Some(403) => {
                    self.skip_network(&error.to_string());
                    return true;
                }
                (Err(error), Some(Ok(()))) => vec![kubelet_is_unreachable(&error)],
                (Err(error), _)
                    if is_concluded && (theirs.is_some() || !evidence.has_other_nodes) =>
                {
                    self.skip_network(&error.to_string());
                    return true;
                }
                (Err(_), _) => Vec::new(),
            };
            let all_are = |verdicts: &[Verdict]| {
                !checks.is_empty() && checks.iter().all(|check| verdicts.contains(&check.verdict))
            };
            let works = all_are(&[Verdict::Passed, Verdict::NotChecked]);
            let is_blamed = checks.iter().any(|check| !check.passed);
            if works || (is_concluded && !checks.is_empty()) {
                self.report(checks);
                self.found.send_modify(|found| found.blames_network = is_blamed);
                if !is_blamed || !self.is_awaited {
                    return true;
                }
            }
            sleep(if is_concluded { attempt.answer_within } else { PAUSE }).await;
        }
        false
    }

    async fn ask(
        &self,
        probe: &Running<'_>,
        known: &mut paths::Answers,
        is_alone: bool,
        attempt: &Attempt,
    ) -> Result<(), Error> {
        // Trying it is a nuisance to the API server, so it is the last resort.
        let needs_api = !is_alone && known.get(&Path::DnsService) != Some(&true);
        let is_open = |path: &Path| match path {
            Path::ApiService if !needs_api => false,
            // It shows what the resolver's answer should be.
            Path::DnsService if known.get(&Path::Resolver) != Some(&true) => true,
            _ => known.get(path) != Some(&true),
        };
        let open: Vec<Path> = probe.routes.paths().filter(is_open).collect();
        let answers =
            self.cluster.try_paths((&probe.pod, &probe.routes), &open, attempt.answer_within);
        for (path, works) in answers.await? {
            *known.entry(path).or_default() |= works;
        }
        Ok(())
    }
}

const SIMULATED: &str = "the node is simulated";
const NO_PROGRAM: &str =
    "the cluster has no CoreDNS whose image the probe could use; name one as proof.networkImage";

fn kubelet_is_unreachable(error: &Error) -> Check {
    let detail = format!(
        "the API server reaches the kubelets of other nodes and not this one's, so `kubectl logs` \
         and `exec` fail there; a firewall is likely to drop TCP port 10250 ({error})"
    );
    Check::fail(NETWORK_CHECKS[3], detail)
}
