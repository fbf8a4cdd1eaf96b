//! Holds a plan's work in place against the hosts as they are, before any of them is touched.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use itertools::Itertools;
use poolkeeper_engine::{Diagnostics, HOSTS_AT_ONCE, context, host_of};
use poolkeeper_model::{
    Action, Failure, Finding, FindingKind, Installed, KubeadmSettings, Machine, Maintenance,
    MissingCause, NodeHost, NodePool, Role, Snapshot, UpgradeRequest, Version, names,
};
use poolkeeper_planner::Preview;
use poolkeeper_planner::health::renewals;
use poolkeeper_planner::preflight::{Surveyed, check_host, check_target, removed_apis};

use super::{Section, quorum, report_on};
use crate::rejoin::edited_kubelet_settings;
use crate::session::explaining_delay;
use crate::{Error, Intent, Result, Session};

/// A machine that the plan works on.
struct Planned<'a> {
    machine: &'a Machine,
    asked: Cow<'a, Maintenance>,
    /// Nothing has been done for it yet. A host that is half-way may well not answer.
    is_new: bool,
}

impl Planned<'_> {
    fn control_plane(&self) -> &[Version] {
        self.asked.control_plane_after(&self.machine.status.maintenance)
    }

    fn kubelet(&self) -> &[Version] {
        self.asked.kubelet_after(&self.machine.status.maintenance)
    }

    fn report(&self, preview: &mut Preview, finding: Finding) {
        preview.reports.push(report_on(&self.machine.spec.pool, finding));
    }

    fn block(&self, preview: &mut Preview, failure: Failure) {
        let kind = match failure.kind.is_transient() {
            true => FindingKind::HostUnreachable,
            false => FindingKind::UnsupportedHost,
        };
        self.report(preview, Finding::blocker(kind, self.machine.name(), failure.message));
    }
}

/// Adds its findings to the preview, and returns what else the plan's reader should know.
pub(super) async fn preflight(
    session: &Session,
    (after, intent): (&Snapshot, &Intent),
    preview: &mut Preview,
) -> Result<Vec<Section>> {
    let of_each = preview.steps.chunk_by(|a, b| a.machine == b.machine).filter_map(|steps| {
        let has = |action| steps.iter().any(|step| step.action == action);
        let machine = after.machines.get(&steps[0].machine)?;
        let asked = after.maintenance_of(machine)?;
        let is_new = has(Action::Prepare);
        (is_new || has(Action::Upgrade) || has(Action::Maintain)).then_some(Planned {
            machine,
            asked,
            is_new,
        })
    });
    let planned = of_each.collect_vec();
    if planned.is_empty() {
        return Ok(Vec::new());
    }
    let diagnostics = session.diagnostics().await?;
    let settings = session.cluster.kubeadm_for_upgrade().await?;
    let new = planned.iter().filter(|own| own.is_new).collect_vec();
    let looks = look_at(session, after, &diagnostics, &new, &settings);

    let (mut carried, mut notes) = (BTreeMap::<String, Vec<&str>>::new(), Vec::new());
    let mut surveyed = Vec::new();
    for (own, seen) in explaining_delay(looks, "Looking at every host.").await {
        let node = own.machine.name();
        let installed = match seen {
            Ok(None) => continue,
            Ok(Some(installed)) => installed,
            Err(failure) => {
                own.block(preview, failure);
                continue;
            }
        };
        surveyed.push(own);
        refuse_unknown_release(intent, own, &installed)?;
        let host = Surveyed {
            node,
            installed: &installed,
            control_plane: own.control_plane(),
            kubelet: own.kubelet(),
        };
        check_host(&host).into_iter().for_each(|finding| own.report(preview, finding));
        let kubelet = edited_kubelet_settings(&installed.kubelet_configuration, &settings.kubelet);
        let kubelet = (!kubelet.is_empty() && installed.written_from.is_none())
            .then(|| format!("the kubelet's {}", kubelet.join(", ")));
        notes.extend(installed.notes);
        for edit in installed.edits.into_iter().chain(kubelet) {
            carried.entry(edit).or_default().push(node);
        }
    }
    check_quorum(session, &diagnostics, &planned, preview).await;
    let route = check_cluster(session, &planned, preview).await?;

    let carried =
        carried.iter().map(|(edit, nodes)| format!("on {}, {edit}", names::some_of(nodes, 3)));
    let mut add_ons = Vec::new();
    if let Some(first) = surveyed.into_iter().find(|own| !own.control_plane().is_empty()) {
        let stock = async {
            let on = host_behind(session, &diagnostics, first.machine)?;
            session.upgrader(first.machine)?.stock_add_ons(&on, first.control_plane()[0]).await
        };
        match stock.await {
            Ok(stock) => add_ons = session.cluster.edited_add_ons(&stock).await?,
            Err(failure) => first.block(preview, failure),
        }
    }
    let carried = carried.chain(add_ons.iter().map(|edit| format!("in kube-system, {edit}")));
    let renews = planned.iter().any(|own| own.asked.renew_certificates);
    let copies =
        "copies of admin.conf, such as your kubeconfig, are not renewed; copy it again afterwards";
    Ok(vec![
        Section { heading: "Upgrade", lines: in_words(&session.snapshot, intent, &route, notes) },
        Section { heading: "Edited by hand, and kept", lines: carried.collect() },
        Section {
            heading: "Certificates",
            lines: Vec::from_iter(renews.then(|| copies.to_owned())),
        },
    ])
}

/// For each that is to be upgraded, also what it has installed.
async fn look_at<'a>(
    session: &Session,
    after: &Snapshot,
    diagnostics: &Diagnostics<'_>,
    planned: &[&'a Planned<'a>],
    settings: &KubeadmSettings,
) -> Vec<(&'a Planned<'a>, Result<Option<Installed>, Failure>)> {
    let (upgraded, patched): (Vec<&Planned>, Vec<_>) =
        planned.iter().partition(|own| own.asked.is_upgrade());
    let looks = patched.into_iter().map(|own| async move {
        (own, check_patched(session, diagnostics, own).await.map(|()| None))
    });
    let looks = futures::stream::iter(looks.collect_vec()).buffered(HOSTS_AT_ONCE);
    let mut seen: Vec<_> = looks.collect().await;

    let context = context(&session.snapshot);
    let joiner_of = |own: &&Planned<'a>| {
        own.machine.joiner(&after.pools[&own.machine.spec.pool]).map(str::to_owned)
    };
    let by_joiner = upgraded.into_iter().into_group_map_by(joiner_of);
    for alike in BTreeMap::from_iter(by_joiner).into_values() {
        let upgrader = session.upgrader(alike[0].machine);
        let (mut asked, mut requests) = (Vec::new(), Vec::new());
        for own in alike {
            let on = upgrader.clone().and_then(|_| host_behind(session, diagnostics, own.machine));
            match on.and_then(|on| UpgradeRequest::new(after, own.machine, on, settings.clone())) {
                Ok(request) => {
                    asked.push(own);
                    requests.push(request);
                }
                Err(failure) => seen.push((own, Err(failure))),
            }
        }
        let Ok(upgrader) = upgrader else { continue };
        for (asked, requests) in asked.chunks(HOSTS_AT_ONCE).zip(requests.chunks(HOSTS_AT_ONCE)) {
            let found = upgrader.survey(&context, requests).await;
            seen.extend(asked.iter().copied().zip(found.into_iter().map(|own| own.map(Some))));
        }
    }
    seen
}

fn no_node() -> Failure {
    Failure::try_later("it has no Node")
}

fn host_behind(
    session: &Session,
    diagnostics: &Diagnostics,
    machine: &Machine,
) -> Result<NodeHost, Failure> {
    let node = session.snapshot.node_of(machine);
    host_of(&diagnostics.hosts, node.ok_or_else(no_node)?)
}

async fn check_patched(
    session: &Session,
    diagnostics: &Diagnostics<'_>,
    Planned { machine, asked, .. }: &Planned<'_>,
) -> Result<(), Failure> {
    let on = host_behind(session, diagnostics, machine)?;
    if asked.renew_certificates {
        renewals(&diagnostics.examine_for(machine.name()).await, machine.name())?;
    }
    let node = session.snapshot.node_of(machine).ok_or_else(no_node)?;
    session.site.backends.patcher(node)?.work_left(&on, asked, false).await.map(drop)
}

/// A version that this very command names is bad input, rather than something to wait out.
fn refuse_unknown_release(intent: &Intent, own: &Planned, installed: &Installed) -> Result<()> {
    let is_named = intent.maintained.iter().any(|(name, _)| name == own.machine.name());
    let absent = installed
        .missing
        .iter()
        .filter(|missing| is_named && missing.cause == MissingCause::NoRelease);
    Error::check_input(absent.take(1).map(|missing| {
        format!(
            "there is no Kubernetes {} where the joiner installs from ({} is not there); check the \
             version, and that a mirror has it",
            missing.version, missing.what
        )
    }))
}

async fn check_quorum(
    session: &Session,
    diagnostics: &Diagnostics<'_>,
    planned: &[Planned<'_>],
    preview: &mut Preview,
) {
    let has_host = |own: &&Planned| {
        own.machine.spec.role.holds_quorum() && diagnostics.find(own.machine.name()).is_some()
    };
    let hosts = planned.iter().filter(has_host).collect_vec();
    let Some(first) = hosts
        .iter()
        .min_by_key(|own| !own.machine.is_in_maintenance() && own.machine.status.work.is_none())
    else {
        return;
    };
    let (name, pool) = (first.machine.name(), &first.machine.spec.pool);
    let etcd = quorum::ask_etcd(diagnostics).await.and_then(|etcd| {
        let addresses = diagnostics.addresses_of(name, &session.snapshot);
        etcd.check_restart(etcd.member_of(name, &addresses)).map(|()| etcd)
    });
    let restarts =
        hosts.iter().any(|own| !own.asked.is_upgrade() || !own.control_plane().is_empty());
    let servers = diagnostics.hosts.iter().filter(|known| known.role == Role::ControlPlane).count();
    match etcd {
        Err(cause) => {
            first.report(preview, Finding::blocker(FindingKind::Quorum, pool, cause.to_string()))
        }
        Ok(etcd) if restarts && (etcd.voters() < 3 || servers < 2) => {
            let text = "it has no host to spare, so the API does not answer while one restarts; running pods go on";
            first.report(preview, Finding::warning(FindingKind::Outage, pool, text));
        }
        Ok(_) => {}
    }
}

/// Returns the versions that the control plane has yet to go through.
async fn check_cluster(
    session: &Session,
    planned: &[Planned<'_>],
    preview: &mut Preview,
) -> Result<Vec<Version>> {
    let route = Vec::from_iter(BTreeSet::from_iter(
        planned.iter().flat_map(Planned::control_plane).copied(),
    ));
    let first = planned.iter().find(|own| own.is_new && !own.control_plane().is_empty());
    if let Some((first, &target)) = first.zip(route.last()) {
        let apis = removed_apis(session.snapshot.cluster.version, target);
        let writers = session.cluster.writers_of(&apis).await?;
        let findings = check_target(target).into_iter().chain(writers);
        findings.for_each(|finding| first.report(preview, finding));
    }
    Ok(route)
}

fn in_words(
    snapshot: &Snapshot,
    intent: &Intent,
    route: &[Version],
    notes: Vec<String>,
) -> Vec<String> {
    let mut lines = Vec::new();
    if !route.is_empty() {
        lines.extend([
            format!("the control plane goes to {}, a host at a time, each after a snapshot of etcd", route.iter().join(", then ")),
            "that cannot be undone; a pool's kubelets can be taken back, with: poolkeeper pool rollback".into(),
        ]);
    }
    lines.extend(notes.into_iter().unique());
    let is_changed = |pool: &NodePool| {
        snapshot.pools.get(pool.name()).is_some_and(|old| old.spec.version != pool.spec.version)
    };
    if intent.is_whole && intent.pools.iter().any(is_changed) {
        lines.push("where a pool's file states its version, change it there too".into());
    }
    lines
}
