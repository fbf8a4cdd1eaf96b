//! Holds a plan's changes to the control plane against etcd as it is now.

use poolkeeper_cluster::Mention;
use poolkeeper_engine::Diagnostics;
use poolkeeper_model::{
    Action, Approval, Balancer, Etcd, EtcdHazard, EtcdMember, Finding, FindingKind, Host, Role,
    Snapshot, host_in, names,
};
use poolkeeper_planner::{Preview, even_size};

use super::{is_to_be_rebuilt, report_on};
use crate::session::{Session, explaining_delay};
use crate::{Error, Result};

/// The control-plane and etcd hosts that a plan adds or takes out. One that is rebuilt is in both.
#[derive(Clone, Debug, Default)]
pub struct QuorumChange {
    joining: Vec<Member>,
    leaving: Vec<Member>,
}

#[derive(Clone, Debug)]
struct Member {
    node: String,
    pool: String,
    role: Role,
    addresses: Vec<String>,
}

impl Member {
    fn own<'a>(&self, etcd: &'a Etcd) -> Option<&'a EtcdMember> {
        etcd.member_of(&self.node, &self.addresses)
    }
}

/// A blocker for the objects that depend on the address, and a warning for those that only name it.
fn of_mentions(node: &str, address: &str, mentions: &[Mention]) -> Vec<Finding> {
    let objects = |depends: bool| {
        let alike = mentions.iter().filter(|mention| mention.depends == depends);
        let objects = Vec::from_iter(alike.map(|mention| &mention.object));
        (!objects.is_empty()).then(|| names::some_of(&objects, 6))
    };
    let mut findings = Vec::new();
    if let Some(objects) = objects(true) {
        let text = format!(
            "{objects} would lose the server at {address}; first point that at the load balancer, \
             or at a host that stays"
        );
        findings.push(Finding::blocker(FindingKind::StaleEndpoint, node, text));
    }
    if let Some(objects) = objects(false) {
        let text =
            format!("{address} is also named in {objects}, which poolkeeper does not change");
        findings.push(Finding::warning(FindingKind::StaleEndpoint, node, text));
    }
    findings
}

/// The error becomes a blocker.
pub async fn ask_etcd(diagnostics: &Diagnostics<'_>) -> Result<Etcd, EtcdHazard> {
    Ok(explaining_delay(diagnostics.etcd_without(""), "Asking every etcd member.").await?)
}

/// The machines whose etcd member is unhealthy, which are the first to go.
pub fn ailing(
    diagnostics: &Diagnostics,
    snapshot: &Snapshot,
    etcd: &Etcd,
) -> impl Iterator<Item = String> {
    let is_ailing = |node: &&String| {
        etcd.member_of(node, &diagnostics.addresses_of(node, snapshot))
            .is_some_and(|member| !member.is_sound())
    };
    diagnostics.peers("").map(|known| &known.node).filter(is_ailing).cloned()
}

impl QuorumChange {
    pub fn is_in(snapshot: &Snapshot, preview: &Preview) -> bool {
        let mut steps =
            preview.steps.iter().filter(|step| snapshot.pools[&step.pool].spec.role.holds_quorum());
        steps.any(|step| matches!(step.action, Action::Join | Action::Withdraw))
    }

    pub fn of(diagnostics: &Diagnostics, snapshot: &Snapshot, preview: &Preview) -> Self {
        let mut change = Self::default();
        for step in &preview.steps {
            let (role, node) = (snapshot.pools[&step.pool].spec.role, &step.machine);
            let list = match step.action {
                _ if !role.holds_quorum() => continue,
                Action::Join => &mut change.joining,
                Action::Withdraw => &mut change.leaving,
                _ => continue,
            };
            let addresses = diagnostics.addresses_of(node, snapshot);
            list.push(Member { node: node.clone(), pool: step.pool.clone(), role, addresses });
        }
        change
    }

    /// Simulates the change in its order: unhealthy members leave, new ones join, and then healthy
    /// ones leave. Returns how many members etcd would end with, or why the change is unsafe.
    fn rehearse(&self, etcd: &Etcd) -> Result<usize, EtcdHazard> {
        etcd.check_quorum()?;
        let own = |members: &[Member]| -> Vec<EtcdMember> {
            members.iter().filter_map(|member| member.own(etcd)).cloned().collect()
        };
        let (leaving, begun) = (own(&self.leaving), own(&self.joining));
        let dead = leaving.iter().chain(&begun).filter(|member| !member.is_sound());
        let rest = dead.fold(etcd.clone(), |rest, member| rest.without(member.id));
        let living = leaving.iter().filter(|member| member.is_sound()).count();
        let only_the_dead_go =
            self.leaving.iter().all(|member| member.own(etcd).is_some_and(|own| !own.is_sound()));
        if !only_the_dead_go || !self.joining.is_empty() {
            rest.check_addition()?;
        }
        let is_new = |member: &&Member| member.own(&rest).is_none_or(|own| leaving.contains(own));
        let is_stacked = |member: &&Member| member.role == Role::Etcd || member.own(etcd).is_some();
        let added = self.joining.iter().filter(is_new).filter(is_stacked).count();
        Ok((rest.members.len() + added).saturating_sub(living))
    }

    fn members(&self) -> impl Iterator<Item = &Member> {
        self.leaving.iter().chain(&self.joining)
    }

    /// Those that leave and do not join again, as a rebuilt host does.
    fn leaving_for_good(&self) -> impl Iterator<Item = &Member> {
        let rejoins = |member: &Member| self.joining.iter().any(|other| other.node == member.node);
        self.leaving.iter().filter(move |member| !rejoins(member))
    }

    /// Adds what stands in its way, and what its reader should know, to the preview.
    pub async fn judge(
        &self,
        session: &Session,
        (diagnostics, after): (&Diagnostics<'_>, &Snapshot),
        etcd: &Result<Etcd, EtcdHazard>,
        preview: &mut Preview,
    ) -> Result<Vec<String>> {
        let mut report = |member: &Member, finding| {
            preview.reports.push(report_on(&member.pool, finding));
        };
        let is_only_control_plane = |member: &Member| {
            member.role == Role::ControlPlane
                && is_to_be_rebuilt(after, &member.node)
                && diagnostics.peers(&member.node).all(|known| known.role != Role::ControlPlane)
        };
        let count = etcd.as_ref().map_err(EtcdHazard::clone).and_then(|etcd| self.rehearse(etcd));
        for member in self.members() {
            let blocker =
                |text: String| Some(Finding::blocker(FindingKind::Quorum, &member.pool, text));
            let objection = match &count {
                _ if is_only_control_plane(member) => blocker(format!(
                    "{} is the only control-plane host, and a rebuild would erase the cluster; first \
                     run `poolkeeper pool scale {} 3`, or repair it in place",
                    member.node, member.pool
                )),
                Err(cause) => blocker(cause.to_string()),
                Ok(_) if member.role != Role::Etcd => None,
                Ok(0) => blocker("etcd would have no member".into()),
                Ok(count) => {
                    let changes = etcd.as_ref().is_ok_and(|etcd| etcd.members.len() != *count);
                    let allowed = after.pools[&member.pool].spec.allow_even_size;
                    (changes && count.is_multiple_of(2) && !allowed)
                        .then(|| even_size(&member.pool, *count, "etcd member"))
                }
            };
            if let Some(finding) = objection {
                report(member, finding);
            }
        }
        let Some(etcd) = etcd.as_ref().ok().filter(|_| count.is_ok()) else {
            return Ok(Vec::new());
        };

        let (endpoint, _) = session.cluster.discovery().await?;
        let pauses = diagnostics.is_balancer(&endpoint)
            && diagnostics.host_ops.balancer() == Balancer::Pause;
        for member in self.leaving_for_good() {
            let Some(address) = member.addresses.first() else { continue };
            let mut warn = |kind, text| report(member, Finding::warning(kind, &member.node, text));
            let machine = after.machines.get(&member.node);
            let was_asked = machine.is_some_and(|machine| machine.status.balancer_asked);
            if pauses && member.role == Role::ControlPlane {
                let text = match was_asked {
                    true => format!(
                        "go ahead only once {address} is out of the load balancer or DNS name {endpoint}"
                    ),
                    false => format!(
                        "the run will stop for you to take {address} out of the load balancer or DNS name \
                         {endpoint}; to have that done, set controlPlane.loadBalancer in the site file"
                    ),
                };
                warn(FindingKind::LoadBalancer, text);
            }
            let named = host_in(session.cluster.named_server());
            if named == member.node || member.addresses.iter().any(|own| own == named) {
                let text = "your kubeconfig names this host; poolkeeper will move to another API server, \
                            and kubectl will need `kubectl config set-cluster NAME --server`";
                warn(FindingKind::StaleEndpoint, text.into());
            }
        }
        for (member, finding) in self.obstacles(session, diagnostics, &endpoint).await? {
            report(member, finding);
        }
        let members = names::count(etcd.members.len(), "member");
        Ok(vec![
            format!("etcd has {members}, {} healthy", etcd.sound().count()),
            "hosts change one at a time, each after a health check and a snapshot".into(),
        ])
    }

    /// What would break with the hosts that come and go, besides etcd.
    async fn obstacles<'a>(
        &'a self,
        session: &Session,
        diagnostics: &Diagnostics<'_>,
        endpoint: &str,
    ) -> Result<Vec<(&'a Member, Finding)>> {
        let leaves = |node: &String| self.leaving.iter().any(|member| member.node == *node);
        let staying = Vec::from_iter(diagnostics.peers("").filter(|known| !leaves(&known.node)));
        let hosts: Vec<Host> = staying.iter().map(|known| known.host.clone()).collect();
        let addresses: Vec<String> =
            staying.iter().flat_map(|known| known.addresses()).cloned().collect();
        let mut found = Vec::new();
        let mut block = |member: &'a Member, kind, text: String| {
            found.push((member, Finding::blocker(kind, &member.node, text)));
        };
        if let Some((member, known)) = self.members().next().zip(diagnostics.peers("").next())
            && let Ok(report) = diagnostics.host_ops.examine(&known.host).await
            && let Err(cause) = report.check_one_etcd()
        {
            block(member, FindingKind::Quorum, cause.to_string());
        }
        // A new host that joins first gets its peers' settings and may take over the endpoint, so
        // then only the step that withdraws a host can check this.
        let only_rebuilds_join = self.joining.iter().all(|member| leaves(&member.node));
        for member in self.leaving.iter().filter(|_| only_rebuilds_join) {
            if let Some(known) = diagnostics.find(&member.node)
                && let Err(failure) = diagnostics.check_address(endpoint, &known.host, &hosts).await
            {
                block(member, FindingKind::StaleEndpoint, failure.message);
            }
        }
        let address = |member: &'a Member| Some((member, member.addresses.first()?.as_str()));
        let (members, leaving): (Vec<_>, Vec<_>) =
            self.leaving_for_good().filter_map(address).unzip();
        let mentions = session.cluster.mentions_of(&leaving, &addresses).await?;
        for ((member, address), mentions) in members.into_iter().zip(leaving).zip(mentions) {
            let findings = of_mentions(&member.node, address, &mentions);
            found.extend(findings.into_iter().map(|finding| (member, finding)));
        }
        Ok(found)
    }

    /// A person may take minutes to say yes, and without a quorum not even the intent can be written.
    pub async fn confirm(&self, session: &Session, approval: &Approval) -> Result<()> {
        if !self.members().any(|member| approval.pools.contains_key(&member.pool)) {
            return Ok(());
        }
        let etcd = ask_etcd(&session.diagnostics().await?).await;
        let refusal = |cause| {
            Error::blocked(format!("nothing was changed: since the plan was made, {cause}"))
        };
        etcd.and_then(|etcd| self.rehearse(&etcd)).map(drop).map_err(refusal)
    }
}
