//! Making a node of a new host from a capture, and undoing that.

use std::net::IpAddr;
use std::time::Duration;

use poolkeeper_exec::{Script, Session, Ssh};
use poolkeeper_model::{Failure, Host, JoinRequest, JoinToken, Reporter, TokenIssuer};
use tokio::sync::Semaphore;

use super::Obstacle;
use super::capture::Capture;
use super::profile::Profile;
use super::recipe;
use super::sibling::{PLATFORM, TRANSFER_LIMIT};
use crate::host::{LOCK_WAIT, Subject, reporting, require_success};
use crate::kubeadm::{self, join_config};
use crate::playbook::{claim, confirm_joined};

const EXAMINE: &str = include_str!("scripts/examine.sh");
const CLAIM: &str = include_str!("scripts/claim.sh");
pub(super) const UNPACK: &str = include_str!("scripts/unpack.sh");
const START: &str = include_str!("scripts/start.sh");
const NODE: &str = include_str!("scripts/node.sh");
const RESOLVER: &str = include_str!("scripts/resolver.sh");
const UNDO: &str = include_str!("scripts/undo.sh");
/// Each script's own waits come to less than this.
const LIMIT: Duration = LOCK_WAIT.saturating_add(Duration::from_mins(20));
const CRI_SOCKET: &str = "unix:///var/run/containerd/containerd.sock";
const AUTHORITY: &str = "/etc/kubernetes/ssl/ca.crt";

pub(super) struct Installation<'a> {
    pub ssh: &'a Ssh,
    pub request: &'a JoinRequest,
    pub profile: Profile,
    pub capture: &'a Capture,
    pub log: &'a dyn Reporter,
}

/// What the host has told of itself.
pub(super) struct Findings {
    address: String,
    missing_packages: String,
}

fn script(request: &JoinRequest, parts: &[&'static str]) -> Result<Script, Failure> {
    Ok(Subject::joining(request)?.script(parts))
}

impl Installation<'_> {
    /// Changes nothing.
    pub async fn examine(&self, host: &Host) -> Result<Result<Findings, Obstacle>, Failure> {
        let recipe = &self.capture.recipe;
        let examine = script(self.request, &[PLATFORM, EXAMINE])?
            .with("ADDRESS", self.profile.address.clone().unwrap_or_default())
            .with("MODULES", recipe.modules.join(" "))
            .with("PACKAGES", recipe.packages.join(" "))
            .with("RESOLV_CONF", recipe.kubelet_setting("resolvConf").unwrap_or_default());
        let told = self.ssh.connect(host).await?.run(&examine, LIMIT).await?;
        let address = told.fact("address").filter(|text| text.parse::<IpAddr>().is_ok());
        let mut own = told.told("name-server").filter(|_| self.profile.keeps_own_name_servers());
        let dropped = own.find(|server| recipe.would_drop(server)).map(|server| {
            format!("its name server {server} is not among those of {}", recipe.sibling)
        });
        Ok(match (recipe.mismatch(&recipe::platform(&told)).or(dropped), address) {
            (Some(mismatch), _) => Err(mismatch),
            _ if !told.succeeded() => Err(told.last_words(1)),
            (_, None) => Err("its address cannot be told".into()),
            (_, Some(address)) => Ok(Findings {
                address: address.into(),
                missing_packages: told.told("missing").collect::<Vec<_>>().join(" "),
            }),
        })
    }

    /// Can be repeated, wherever it was cut short.
    pub async fn carry_out(
        &self,
        host: Host,
        findings: &Findings,
        tokens: &dyn TokenIssuer,
        copies: &Semaphore,
    ) -> Result<(), Failure> {
        let request = &JoinRequest { host, ..self.request.clone() };
        claim(self.ssh, request, self.profile.sets_hostname()).await?;
        let mut session = self.ssh.connect(&request.host).await?;
        // The token is signed while the files travel.
        let (unpacked, _) = tokio::join!(self.unpack(&session, findings, copies), tokens.issue());
        unpacked?;

        self.log.progress("running kubeadm join");
        let start = self.start(findings, &tokens.issue().await?)?;
        let output = session.follow(&start, LIMIT, reporting(self.log)).await?;
        require_success(output, &session, "did not join")?;
        drop(session);
        confirm_joined(self.ssh, request, self.log).await
    }

    async fn unpack(
        &self,
        session: &Session,
        findings: &Findings,
        copies: &Semaphore,
    ) -> Result<(), Failure> {
        let begin = script(self.request, &[CLAIM, UNPACK])?.with("CAPTURE", &self.profile.key);
        let _turn = copies.acquire().await;
        unpack(begin, session, self.capture, &findings.missing_packages, self.log).await
    }

    fn start(&self, findings: &Findings, join_token: &JoinToken) -> Result<Script, Failure> {
        let (recipe, profile, address) = (&self.capture.recipe, &self.profile, &findings.address);
        let node = &profile.node;
        let mut ignored = profile.words("kubeadm_ignore_preflight_errors");
        // kubeadm refuses "all" beside any other name.
        if !ignored.iter().any(|name| name == "all") {
            ignored.push("DirAvailable--etc-kubernetes-manifests".into());
        }
        let socket = recipe.kubelet_setting("containerRuntimeEndpoint").unwrap_or(CRI_SOCKET);
        let settings = kubeadm::Config {
            cri_socket: Some(socket.into()),
            ignore_preflight_errors: Some(ignored),
            ..kubeadm::Config::default()
        };
        let mut config =
            join_config::render(node, Some(address), join_token, &settings, node.version);
        config["caCertPath"] = AUTHORITY.into();
        config["skipPhases"] = profile.words("kubeadm_join_phases_skip").into();

        let name_server = recipe.cluster_dns().filter(|_| profile.has_own_dns());
        Ok(script(self.request, &[NODE, RESOLVER, START])?
            .with("JOIN_CONFIG", config.to_string())
            .hiding(&join_token.token)
            .with("KUBELET_CONFIG", recipe.kubelet_config(address))
            .with("FIRST_ENV", recipe.kubelet_env(node, address, &node.kubelet_flags()))
            .with("LASTING_ENV", recipe.kubelet_env(node, address, &[]))
            .with("SERVER", &recipe.server)
            .with("NAME_SERVER", name_server.unwrap_or_default())
            .with("RESOLVER_EDITS", recipe.resolver_edits.join("\n"))
            .with("DIGEST", profile.variables.digest()))
    }
}

/// Sends the capture to a script that ends in [`UNPACK`].
pub(super) async fn unpack(
    script: Script,
    session: &Session,
    capture: &Capture,
    missing_packages: &str,
    log: &dyn Reporter,
) -> Result<(), Failure> {
    let recipe = &capture.recipe;
    let allows_swap = recipe
        .kubelet_setting("failSwapOn")
        .is_some_and(|value| value.eq_ignore_ascii_case("false"));
    let script = script
        .with("PACKAGES", missing_packages)
        .with("MODULES", recipe.modules.join(" "))
        .with("SYSCTLS", recipe.sysctls.join("\n"))
        .with("SELINUX", &recipe.selinux)
        .with("HOSTS_ENTRY", &recipe.hosts_entry)
        .with_flag("ALLOWS_SWAP", allows_swap);
    log.progress(&format!("copying the set-up of {}", recipe.sibling));
    let archive = capture.read().await;
    let archive =
        archive.map_err(|cause| Failure::try_later(format!("cannot read the capture: {cause}")))?;
    let output = session.send(&script, archive, TRANSFER_LIMIT, reporting(log)).await?;
    require_success(output, session, "could not be set up").map(drop)
}

/// Resets a host that an express join has changed, and returns the key of that capture. With a
/// `digest`, it also notes there which variables the playbook is about to use.
pub(super) async fn undo(
    ssh: &Ssh,
    request: &JoinRequest,
    digest: &str,
    log: &dyn Reporter,
) -> Result<Option<String>, Failure> {
    let undo = script(request, &[NODE, RESOLVER, UNDO])?.with("DIGEST", digest);
    let mut session = ssh.connect(&request.host).await?;
    let output = session.follow(&undo, LIMIT, reporting(log)).await?;
    Ok(require_success(output, &session, "could not be reset")?.fact("capture").map(str::to_owned))
}
