//! The checks that log in to hosts: each node's health, etcd, certificates and clocks.

use poolkeeper_engine::Diagnostics;
use poolkeeper_files::site::SiteFile;
use poolkeeper_model::{
    Examination, Finding, FindingKind, Host, KnownHost, Machine, MachineState, Role, Snapshot,
    Unexamined, names,
};
use poolkeeper_planner::health::{self, Subject, diagnose};

use super::Checkup;
use crate::certificates::expiries;
use crate::{Result, Roster, Session};

/// `named` are the control-plane hosts that were given with `--host`.
pub async fn examine(
    site: &SiteFile,
    session: Option<&Session>,
    named: &[String],
) -> Result<(Vec<KnownHost>, Examination)> {
    let mut diagnostics = match session {
        Some(session) => session.diagnostics().await?,
        None => Diagnostics::new(&site.backends, None, Roster::read(site).hosts(site).await)?,
    };
    for address in named {
        if diagnostics.hosts.iter().all(|known| known.host.address != *address) {
            let host = Host { name: address.clone(), address: address.clone(), ..Host::default() };
            let report = diagnostics.host_ops.examine(&host).await.ok();
            let node =
                report.as_ref().and_then(|report| report.certified_name()).unwrap_or(address);
            diagnostics.place(node, Role::ControlPlane, address, None);
        }
    }
    let examination = match diagnostics.hosts.is_empty() {
        true => Examination::default(),
        false => diagnostics.examine(|_| true).await,
    };
    Ok((diagnostics.hosts, examination))
}

pub fn judge(
    hosts: &[KnownHost],
    examination: &Examination,
    snapshot: Option<&Snapshot>,
    checkup: &mut Checkup,
) {
    if hosts.is_empty() {
        return;
    }
    let mut findings: Vec<Finding> =
        hosts.iter().flat_map(|known| of_host(known, examination, snapshot)).collect();
    let is_about_certificates = |finding: &mut Finding| {
        matches!(finding.kind, FindingKind::StaleCertificate | FindingKind::CertificateExpiring)
    };
    let mut certificates: Vec<Finding> = findings.extract_if(.., is_about_certificates).collect();
    certificates.extend(health::expiring_authorities(examination));
    let examined = examination.reports().count();
    checkup.add(format!("hosts: {examined} of {} examined over SSH", hosts.len()), findings);

    if examination.etcd.is_some() {
        let state = examination.etcd().map(|etcd| {
            let leader = etcd.leader().map(|leader| format!(", led by {}", leader.name));
            let members = names::count(etcd.members.len(), "member");
            format!(": {} of {members} healthy{}", etcd.sound().count(), leader.unwrap_or_default())
        });
        checkup.add(format!("etcd{}", state.unwrap_or_default()), health::etcd(examination, hosts));
    }
    if examination.reports().filter(|(_, report)| report.api_server.is_some()).count() > 1 {
        checkup
            .add("the control-plane hosts against each other", health::unlike_peers(examination));
    }
    checkup.recovery = health::recovery(examination, hosts);
    checkup.certificates = expiries(examination);
    if let Some(first) = checkup.certificates.first() {
        let when = match usize::try_from(first.days_left) {
            Ok(days) => format!("expires in {}", names::count(days, "day")),
            Err(_) => "has expired".into(),
        };
        let subject =
            format!("certificates (the soonest, {} on {}, {when})", first.purpose, first.node);
        checkup.add(subject, certificates);
        checkup.add("clocks", health::clocks(examination));
    }
}

fn of_host(
    known: &KnownHost,
    examination: &Examination,
    snapshot: Option<&Snapshot>,
) -> Vec<Finding> {
    let name = known.node.as_str();
    let machine = snapshot.and_then(|snapshot| snapshot.machines.get(name)).map(AsRef::as_ref);
    let node = snapshot.and_then(|snapshot| snapshot.nodes.get(name)).map(AsRef::as_ref);
    // What is on its way in or out is the plan's to report.
    let status = machine.map(|machine| &machine.status);
    if status.is_some_and(|status| !status.is_joined() || status.has_begun_unjoin()) {
        return Vec::new();
    }
    if let Some(machine) = machine.filter(|own| own.spec.state == MachineState::Drained)
        && node.is_some_and(|node| !node.is_ready())
    {
        let reason =
            machine.spec.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        let text = format!(
            "it is drained{reason} and down; once it is back, run: poolkeeper node uncordon {name}"
        );
        return vec![Finding::warning(FindingKind::OutOnPurpose, name, text)];
    }
    let (role, is_on_record) = (known.role, snapshot.is_some());
    let subject = Subject { name, role, is_on_record, rebuild: false, machine, node };
    let mut causes = match diagnose(&subject, examination) {
        Ok(diagnosis) => diagnosis.causes,
        Err(failure) => {
            let needs_no_ssh =
                |machine: &Machine| machine.status.has_user_data && machine.is_working(node);
            let kind = match examination.hosts.get(name) {
                Some(Err(Unexamined::HostKey(_))) => FindingKind::HostKeyChanged,
                Some(Ok(report)) if report.is_foreign => return Vec::new(),
                Some(Ok(report)) if !report.is_set_up => FindingKind::WipedHost,
                Some(Ok(_)) => FindingKind::NotOurs,
                // It was made to join without SSH, and works.
                _ if machine.is_some_and(needs_no_ssh) => return Vec::new(),
                _ => FindingKind::HostUnreachable,
            };
            return vec![Finding::blocker(kind, name, failure.message)];
        }
    };
    let is_meant = machine.is_some_and(|machine| {
        machine.spec.state != MachineState::Active || machine.is_in_maintenance()
    });
    causes.retain(|cause| cause.kind != FindingKind::ForgottenCordon || !is_meant);
    let remedy = match (snapshot, machine, node) {
        (Some(_), None, Some(_)) => format!(
            "run `poolkeeper import` and apply its file, and then: poolkeeper node rejoin {name}"
        ),
        _ => format!("run: poolkeeper node rejoin {name}"),
    };
    let repairable = causes.iter_mut().filter(|cause| cause.kind != FindingKind::DiskFull);
    repairable.for_each(|cause| cause.message += &format!("; {remedy}"));
    causes
}
