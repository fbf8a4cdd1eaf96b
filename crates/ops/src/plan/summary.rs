//! A plan in words. The command line and the dashboard only lay these out.

use std::collections::BTreeMap;

use itertools::Itertools;
use poolkeeper_model::{
    Action, ExpressJoin, Finding, FindingKind, Maintenance, MaintenanceProgress, PlannedRun,
    Preflight, Snapshot, Step, Version, names,
};
use poolkeeper_planner::Preview;
use schemars::JsonSchema;
use serde::Serialize;
use std::borrow::Cow;

use super::Plan;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Add,
    Change,
    Drain,
    Remove,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct NodeSummary {
    pub pool: String,
    pub machine: String,
    pub effect: Effect,
    /// Such as "cordon, drain, unjoin, destroy i-0a1b".
    pub steps: String,
    /// The same without the IDs of what is destroyed, so that like nodes read alike.
    pub outline: String,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Section {
    pub heading: &'static str,
    pub lines: Vec<String>,
}

pub(super) fn of_nodes(snapshots: (&Snapshot, &Snapshot), preview: &Preview) -> Vec<NodeSummary> {
    let of_each = preview.steps.chunk_by(|a, b| a.pool == b.pool && a.machine == b.machine);
    of_each.map(|steps| of_node(steps, snapshots, preview)).collect()
}

/// The step of maintenance in words. A machine's first Upgrade is to its first version, and so on.
fn in_place(step: &Step, steps: &[Step], after: &Snapshot) -> Option<String> {
    let earlier = steps.iter().take_while(|other| !std::ptr::eq(*other, step));
    let place = earlier.filter(|other| other.action == step.action).count();
    let machine = after.machines.get(&step.machine);
    let first = machine.and_then(|own| Some((after.maintenance_of(own)?, &own.status.maintenance)));
    let is_its = |(asked, progress): &(Cow<Maintenance>, &MaintenanceProgress)| {
        let turns = if asked.is_upgrade() { asked.kubelet_after(progress).len() } else { 1 };
        step.action != Action::Maintain || place < turns
    };
    // Its pool's kubelet settings come after its import, or after the work that it has now.
    let Some((asked, progress)) = first.filter(is_its) else {
        return Some(match step.action {
            Action::Maintain => {
                Maintenance::of_settings(&after.pools.get(&step.pool)?.spec.kubelet).system_work()
            }
            _ => "await its workloads".into(),
        });
    };
    let version = |all: &[Version]| all.get(place).or(all.last()).copied();
    Some(match (step.action, version(asked.kubelet_after(progress))) {
        (Action::Upgrade, _) => {
            format!("control plane {}", version(asked.control_plane_after(progress))?)
        }
        (Action::Maintain, Some(version)) => format!("kubelet {version}"),
        (Action::Maintain, None) => asked.system_work(),
        _ => asked.drains().then(|| "await its workloads".to_owned())?,
    })
}

/// `snapshot` is from before the intent.
fn of_node(
    steps: &[Step],
    (snapshot, after): (&Snapshot, &Snapshot),
    preview: &Preview,
) -> NodeSummary {
    let machine = steps[0].machine.as_str();
    let has = |action| steps.iter().any(|step| step.action == action);
    let is_rebuilt = has(Action::Unjoin) && has(Action::Join) && !has(Action::Forget);
    let record = snapshot.machines.get(machine);
    let provider =
        record.and_then(|record| snapshot.site.providers.get(record.spec.provider.as_ref()?));
    let wanted = after.machines.get(machine);
    let placements =
        steps.iter().map(|step| &step.placement).chain(record.map(|own| &own.spec.placement));
    let zone = placements.filter_map(|placement| placement.zone.as_ref()).next();
    let words = |step: &Step, with_id: bool| {
        let id =
            step.instance.as_ref().or(record.and_then(|record| record.status.provider_id.as_ref()));
        let id = id.filter(|_| with_id).map(|id| format!(" {id}")).unwrap_or_default();
        Some(match step.action {
            Action::Record | Action::Retire | Action::Supersede | Action::Vacate | Action::Soak => {
                return None;
            }
            Action::Prepare | Action::Select => return None,
            Action::Upgrade | Action::Maintain | Action::Finish => in_place(step, steps, after)?,
            Action::Revert => "put its kubelet back as it was".into(),
            Action::Move => format!("move from pool {}", wanted?.spec.moved_from.as_ref()?),
            Action::Create if let Some(zone) = zone => format!("create in {zone}"),
            Action::Settle => "await its workloads".into(),
            Action::Forget if has(Action::Destroy) => return None,
            Action::Forget if let Some((_, claim)) = snapshot.earlier_claim(machine) => {
                format!("free its host {}, delete its Node", claim.id)
            }
            Action::Forget
                if has(Action::Import) || record.is_some_and(|record| record.spec.external) =>
            {
                "delete its Node (the machine is external, and is not destroyed)".into()
            }
            Action::Forget => "delete its record".into(),
            Action::Import => "record as external".into(),
            Action::Adopt => {
                let part = preview.approval.pools.get(&step.pool);
                let id = part.and_then(|part| part.adopt.get(machine)).map_or("it", String::as_str);
                let view = wanted.and_then(|own| {
                    after.site.providers.get(&own.spec.adopting.as_ref()?.provider)
                });
                let end = match view.is_some_and(|view| view.traits.keeps_hosts) {
                    true => "free that host",
                    false => "destroy that machine",
                };
                format!("adopt {id} (removing the node will then {end})")
            }
            Action::Repair if is_rebuilt => return None,
            Action::Unjoin if is_rebuilt => "reset".into(),
            Action::Repair => "repair".into(),
            Action::Announce => "point the cluster at it".into(),
            Action::Withdraw => "point the cluster away from it, remove any etcd member".into(),
            Action::Recover => "look for its mark".into(),
            Action::Keep | Action::Restore => "keep after all".into(),
            Action::Label => {
                match preview.relabels.get(machine).filter(|relabel| !relabel.is_empty()) {
                    Some(relabel) => relabel.to_string(),
                    None => "clear its last step".into(),
                }
            }
            Action::Destroy if provider.is_some_and(|view| view.traits.keeps_hosts) => {
                format!("free its host{id}")
            }
            Action::Destroy => format!("destroy{id}"),
            Action::Discard => format!("destroy its duplicate{id}"),
            Action::Create
            | Action::Join
            | Action::Prove
            | Action::Uncordon
            | Action::Reject
            | Action::Cordon
            | Action::Drain
            | Action::Unjoin
            | Action::Release => step.action.to_string(),
        })
    };
    let effect = if has(Action::Forget) {
        Effect::Remove
    } else if has(Action::Create) || (has(Action::Join) && !has(Action::Repair) && !is_rebuilt) {
        Effect::Add
    } else if has(Action::Drain) {
        Effect::Drain
    } else {
        Effect::Change
    };
    let [steps_in_full, outline] = [true, false].map(|with_id| {
        let words = steps.iter().filter_map(|step| words(step, with_id)).join(", ");
        // A blocker stops it straight after a step that has no word of its own.
        match words.is_empty() {
            true if has(Action::Retire) => "mark for removal".into(),
            true if has(Action::Prepare)
                && record.is_some_and(|own| {
                    own.has_settings(&after.pools[&steps[0].pool].spec.kubelet)
                        && own.next_settings().is_some()
                }) =>
            {
                "keep its kubelet's settings".into()
            }
            true if has(Action::Prepare)
                && wanted
                    .and_then(|own| after.maintenance_of(own))
                    .is_some_and(|asked| asked.kubelet_settings.is_some()) =>
            {
                "wait its turn for the kubelet's settings".into()
            }
            true if has(Action::Prepare) => "fetch what it needs".into(),
            _ => words,
        }
    });
    let (pool, machine) = (steps[0].pool.clone(), machine.to_owned());
    NodeSummary { pool, machine, effect, steps: steps_in_full, outline }
}

fn filled(sections: Vec<(&'static str, Vec<String>)>) -> Vec<Section> {
    let filled = sections.into_iter().filter(|(_, lines)| !lines.is_empty());
    filled.map(|(heading, lines)| Section { heading, lines }).collect()
}

pub(super) fn sections(plan: &Plan) -> Vec<Section> {
    let mut sections = filled(vec![
        ("Repair", plan.repairs.iter().map(|repair| repair.in_words().into()).collect()),
        ("Control plane", plan.control_plane.clone()),
        ("At the provider", plan.notes.clone()),
        ("Gates before each node", plan.gates.iter().cloned().collect()),
    ]);
    sections.extend(plan.in_place.iter().filter(|section| !section.lines.is_empty()).cloned());
    sections.extend(sections_of(&plan.preflight));
    sections
}

/// What a joiner will do.
pub fn sections_of(preflight: &Preflight) -> Vec<Section> {
    let run = |run: &PlannedRun| {
        let parts = [
            Some(format!("{} on {}", run.playbook, run.hosts.join(", "))),
            (!run.reaches.is_empty()).then(|| format!("with tasks on {}", run.reaches.join(", "))),
            run.on.as_ref().map(|runner| format!("from {runner}")),
            run.begun.then(|| "begun earlier, and reattached to".to_owned()),
        ];
        parts.into_iter().flatten().join("; ")
    };
    let hosts = preflight.hosts.iter().map(|(machine, host)| format!("{machine} takes {host}"));
    let hosts = Some(names::some_of(&Vec::from_iter(hosts), 24)).filter(|line| !line.is_empty());
    filled(vec![
        ("Hosts", Vec::from_iter(hosts)),
        ("Carried over to each new control-plane host", preflight.carried.clone()),
        ("Inventory", preflight.edits.clone()),
        ("Express join", preflight.express.iter().map(ExpressJoin::in_words).collect()),
        ("Playbooks", preflight.runs.iter().map(run).collect()),
    ])
}

/// Findings that differ only in their object share a line. A workload stands for its pods.
pub fn gathered(findings: &[Finding]) -> Vec<Finding> {
    let mut alike: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    let point = |finding: &Finding| {
        (finding.severity, finding.kind, finding.message.clone(), finding.remedies.clone())
    };
    for finding in findings {
        let (objects, object) = (alike.entry(point(finding)).or_default(), shown_object(finding));
        objects.extend((objects.last() != Some(&object)).then_some(object));
    }
    let lines = findings.iter().filter_map(|first| {
        let object = names::some_of(&alike.remove(&point(first))?, 3);
        Some(Finding { object, ..first.clone() })
    });
    lines.collect()
}

fn shown_object(finding: &Finding) -> &str {
    let is_of_workload = matches!(finding.kind, FindingKind::LocalData | FindingKind::DoNotEvict);
    finding.loss.as_ref().filter(|_| is_of_workload).map_or(&finding.object, |loss| &loss.object)
}
