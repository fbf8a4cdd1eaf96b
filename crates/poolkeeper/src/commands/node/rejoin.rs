use std::time::Duration;

use clap::Args;
use poolkeeper_engine::Clinic;
use poolkeeper_model::{
    Examination, Failure, Finding, FindingKind, HostReport, Machine, MachineState, Node, NodePool,
    Rejoin as Wish, Role, Taint, Treatment, keys,
};
use poolkeeper_planner::health::{Diagnosis, Patient, Repair, diagnose};
use serde_json::json;

use super::Global;
use crate::change::{ChangeFlags, Intent, LossFlags, carry_out, confirm, pools};
use crate::error::{Error, Exit, Result};
use crate::files::roster::Roster;
use crate::files::site::SiteFile;
use crate::output::{self, Stream, table};
use crate::session::{Session, explaining_delay};

/// For an API server whose host has just been repaired.
const API_PATIENCE: Duration = Duration::from_mins(3);

/// Find out why a node is out, make the least repair that will do, and prove that it is back
///
/// A healthy node is left as it is. While the API server is down, repairs that need only SSH are
/// still made.
#[derive(Args)]
pub struct Rejoin {
    /// The node
    node: String,
    /// Trust this new SSH host key, as `ssh-keygen -l` shows it on the host's console
    #[arg(long, value_name = "FINGERPRINT", value_parser = parse_fingerprint)]
    host_key: Option<String>,
    /// Where an imported node's host is now
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    address: Option<String>,
    /// Drain it, reset it and join it afresh, whatever is found
    #[arg(long)]
    rebuild: bool,
    #[command(flatten)]
    flags: ChangeFlags,
    #[command(flatten)]
    losses: LossFlags,
}

fn parse_fingerprint(text: &str) -> std::result::Result<String, String> {
    let digest = text.strip_prefix("SHA256:").unwrap_or(text).trim_end_matches('=');
    match digest.len() == 43
        && digest.chars().all(|c| c.is_ascii_alphanumeric() || "+/".contains(c))
    {
        true => Ok(format!("SHA256:{digest}")),
        false => {
            Err("give it as SHA256:..., from: ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub"
                .into())
        }
    }
}

pub fn parse_address(text: &str) -> std::result::Result<String, String> {
    poolkeeper_exec::check_address(text).map(|_| text.to_owned())
}

/// What was seen, and what is made of it.
struct Case {
    examination: Examination,
    report: HostReport,
    diagnosis: Diagnosis,
}

impl Rejoin {
    pub async fn run(self, global: &Global) -> Result {
        let site = global.site()?;
        let session = match Session::open(site.clone()).await {
            Err(error) if error.is_outage() => {
                match self.without_the_api(global, &site, error).await? {
                    Some(session) => return self.through_the_api(global, session, true).await,
                    None => return Ok(Exit::Done),
                }
            }
            opened => opened?,
        };
        self.through_the_api(global, session, false).await
    }

    fn stuck(&self, failure: Failure) -> Error {
        let name = &self.node;
        let advice = match failure.kind.is_passing() {
            true => format!(
                "\nIf it has moved, say where: with --address, or for a static host in the site file. If it is \
                 gone for good, run: poolkeeper node replace {name}"
            ),
            false => String::new(),
        };
        Error::blocked(format!("{name}: {failure}{advice}"))
    }

    async fn examine(&self, clinic: &mut Clinic<'_>, patient: Patient<'_>) -> Result<Case> {
        let name = patient.name;
        if let Some(address) = &self.address {
            clinic.place(name, patient.role, address, None);
        }
        let mut causes = Vec::new();
        if let Some((fingerprint, known)) = self.host_key.as_ref().zip(clinic.find(name).cloned()) {
            let was_known = clinic.steward.examine(&known.host).await.is_ok_and(|it| it.was_known);
            let key = clinic
                .steward
                .key_with(&known.host, fingerprint)
                .await
                .map_err(|it| self.stuck(it))?;
            clinic.place(name, known.role, &known.host.address, Some(key));
            let text = format!("its SSH host key is now {fingerprint}, which will be trusted");
            causes.extend(
                (!was_known).then(|| Finding::warning(FindingKind::HostKeyChanged, name, text)),
            );
        }
        let examination =
            explaining_delay(clinic.examine_for(name), format!("Examining {name}.")).await;
        let mut diagnosis = diagnose(&patient, &examination).map_err(|it| self.stuck(it))?;
        diagnosis.repairs.extend((!causes.is_empty()).then_some(Repair::TrustKey));
        diagnosis.causes.splice(..0, causes);
        if self.rebuild {
            diagnosis.repairs.retain(|repair| *repair == Repair::TrustKey);
            diagnosis.repairs.insert(Repair::Rebuild);
        }
        let report = examination.reports().find(|(own, _)| *own == name).map(|(_, it)| it.clone());
        Ok(Case { report: report.unwrap_or_default(), examination, diagnosis })
    }

    /// A node that `was_repaired` a moment ago is proven, even if nothing more is found.
    async fn through_the_api(
        &self,
        global: &Global,
        mut session: Session,
        was_repaired: bool,
    ) -> Result {
        let (machine, pool) =
            session.machine(&self.node).map(|(it, pool)| (it.clone(), pool.clone()))?;
        self.check(&machine, &pool)?;
        let view = |name: &&String| session.snapshot.site.providers.get(*name);
        let moves = machine
            .spec
            .provider
            .iter()
            .filter(|it| view(it).is_some_and(|it| !it.traits.keeps_hosts));
        session.observe(moves.cloned().collect()).await;

        let (name, node) = (machine.name(), session.snapshot.nodes.get(machine.name()).cloned());
        let mut intent = Intent::for_machine(&machine, MachineState::Active).accepting(self.losses);
        let mut clinic = session.clinic().await?;
        // A simulated node has only its cordon to go wrong, and a join that is under way goes on.
        let is_joining = !machine.status.joined && self.host_key.is_none() && !self.rebuild;
        if !clinic.hosts.is_empty() && !is_joining {
            let (role, machine) = (machine.spec.role, Some(&machine));
            let patient =
                Patient { name, role, is_on_record: true, machine, node: node.as_deref() };
            let Case { report, diagnosis, .. } = self.examine(&mut clinic, patient).await?;
            if diagnosis.repairs.is_empty() && !was_repaired {
                output::tell(format!("Nothing is wrong with {name}."));
            } else {
                let wish = Wish {
                    rebuild: diagnosis.repairs.contains(&Repair::Rebuild),
                    address: report.host.address,
                    host_key: report.host.host_key.unwrap_or_default(),
                };
                intent.rejoin = Some((name.to_owned(), wish, diagnosis));
            }
        }
        intent.findings.extend(node.and_then(|node| extras(&machine, &pool, &node)));
        carry_out(session, intent, &self.flags, global.output).await
    }

    fn check(&self, machine: &Machine, pool: &NodePool) -> Result<()> {
        pools::check_active(pool)?;
        let name = machine.name();
        if machine.is_leaving() || machine.spec.state.is_of_roll() {
            return Err(Error::usage(format!(
                "{name} is being removed or replaced; to go on with that, run `poolkeeper apply`, or to \
                 keep it: poolkeeper node uncordon {name}"
            )));
        }
        match machine.spec.provider.as_ref().filter(|_| self.address.is_some()) {
            Some(provider) => Err(Error::usage(format!(
                "--address is for imported nodes, and provider {provider} says where {name} is; for a \
                 static host, change its address in the site file"
            ))),
            None => Ok(()),
        }
    }

    /// Returns the session once the API server is back, and nothing after a dry run.
    async fn without_the_api(
        &self,
        global: &Global,
        site: &SiteFile,
        outage: Error,
    ) -> Result<Option<Session>> {
        let name = self.node.as_str();
        let mut clinic = Clinic::new(&site.backends, None, Roster::read(site).hosts(site).await)?;
        let role = match clinic.find(name) {
            Some(known) => known.role,
            None if self.address.is_some() => Role::ControlPlane,
            None => {
                return Err(
                    outage.and(format!("to repair {name} over SSH alone, give its --address"))
                );
            }
        };
        output::tell("The API server does not answer, so this goes by SSH alone.");
        let patient = Patient { name, role, is_on_record: false, machine: None, node: None };
        let Case { examination, report, mut diagnosis } =
            self.examine(&mut clinic, patient).await?;
        diagnosis
            .repairs
            .retain(|repair| repair.is_in_place() && *repair != Repair::RenewCredentials);
        let describe = |stream: Stream| {
            let repairs = diagnosis.repairs.iter().map(|repair| format!("  {}", repair.in_words()));
            let heading = (!diagnosis.repairs.is_empty()).then(|| format!("\nRepair of {name}:"));
            table::lines(
                stream.findings(&diagnosis.causes).into_iter().chain(heading).chain(repairs),
            )
        };
        if diagnosis.repairs.is_empty() {
            output::tell(describe(Stream::Progress));
            return Err(outage.and(format!(
                "nothing can be repaired on {name} without it; run: poolkeeper doctor"
            )));
        } else if self.flags.consent.dry_run {
            let plan =
                json!({"steps": [], "findings": diagnosis.causes, "repairs": diagnosis.repairs});
            return global.output.print(&plan, || describe(Stream::Results)).map(|()| None);
        }
        output::tell(describe(Stream::Progress));
        confirm(self.flags.consent)?;
        clinic.steward.treat(&report, Treatment::TrustKey).await?;
        let tell = |text: &str| output::tell(format!("{name}: {text}"));
        clinic.repair(&report, (&diagnosis, &examination), None, &tell).await?;

        tell("waiting for the API server");
        let deadline = tokio::time::Instant::now() + API_PATIENCE;
        loop {
            let is_up = |report: HostReport| report.api_server.is_none_or(|server| server.is_ready);
            let opened = match clinic.steward.examine(&report.host).await.is_ok_and(is_up) {
                true => Session::open(site.clone()).await.ok(),
                false => None,
            };
            if opened.is_some() {
                return Ok(opened);
            } else if tokio::time::Instant::now() > deadline {
                return Err(Error::blocked(format!(
                    "{name} is repaired, and the API server is still down; run: poolkeeper doctor"
                )));
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

/// The labels and taints that neither its pool nor Kubernetes gave the node.
fn extras(machine: &Machine, pool: &NodePool, node: &Node) -> Option<Finding> {
    let expected = machine.node_labels(pool);
    let is_extra = |key: &&String| {
        !expected.contains_key(*key)
            && (key.starts_with(keys::ROLE_PREFIX) || !keys::in_domain(key, "kubernetes.io"))
    };
    let labels =
        node.labels.keys().filter(is_extra).map(|key| format!("{key}={}", node.labels[key]));
    let is_others =
        |it: &&Taint| !pool.spec.taints.contains(it) && keys::reserved_taint(&it.key).is_none();
    let extras: Vec<String> =
        labels.chain(node.taints.iter().filter(is_others).map(Taint::to_string)).collect();
    (!extras.is_empty()).then(|| {
        let extras = poolkeeper_model::names::some_of(&extras, 8);
        let text =
            format!("it has labels or taints that are not its pool's, and keeps them: {extras}");
        Finding::warning(FindingKind::NotOurs, machine.name(), text)
    })
}
