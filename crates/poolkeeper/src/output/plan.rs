//! A plan, for the person who has to approve it.

use std::collections::{BTreeMap, BTreeSet};

use poolkeeper_model::{
    Action, ExpressJoin, Finding, FindingKind, Loss, LossKind, PlannedRun, Preflight, Snapshot,
    Step, names,
};
use serde_json::Value;

use super::{Stream, inert};
use crate::change::{FieldChange, Plan, PoolAction, PoolChange, Source};

/// From this many machines with the same steps on, they share one entry.
const CROWD: usize = 9;
const NAMES_PER_LINE: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Add,
    Change,
    Remove,
}

struct Row<'a> {
    machine: &'a str,
    effect: Effect,
    steps: String,
}

pub fn render(plan: &Plan, snapshot: &Snapshot, stream: Stream) -> String {
    let style = stream.style();
    let mut lines = Vec::new();
    let mut totals = [0; 3];
    let pools: BTreeSet<&str> = plan
        .steps
        .iter()
        .map(|step| &*step.pool)
        .chain(plan.changes.iter().map(|c| &*c.pool))
        .collect();
    if !pools.is_empty() {
        lines.push(format!(
            "Plan for cluster {}:\n",
            style.clone().bold().apply_to(&snapshot.cluster.name)
        ));
    }
    for pool in &pools {
        let change = plan.changes.iter().find(|change| change.pool == *pool);
        lines.push(format!(
            "pool {}{}",
            style.clone().bold().apply_to(pool),
            change.map(verb).unwrap_or_default()
        ));
        let fields = change.iter().flat_map(|change| &change.fields);
        // What a promotion or a rollback records is said by the line below.
        let is_news =
            |it: &&FieldChange| !it.field.starts_with("roll.") || it.field == "roll.paused";
        lines.extend(fields.filter(is_news).map(field));
        let roll = plan.rolls.iter().find(|roll| roll.pool == *pool);
        lines.extend(
            roll.map(|roll| {
                format!("    {}", style.clone().yellow().apply_to(inert(&roll.in_words)))
            }),
        );

        let steps: Vec<&Step> = plan.steps.iter().filter(|step| step.pool == *pool).collect();
        let rows: Vec<Row> =
            steps.chunk_by(|a, b| a.machine == b.machine).map(|s| row(s, plan, snapshot)).collect();
        let width = rows.iter().map(|row| row.machine.len()).max().unwrap_or(0);
        for alike in rows.chunk_by(|a, b| a.steps == b.steps) {
            totals[alike[0].effect as usize] += alike.len();
            lines.extend(entries(alike, width, stream));
        }
        lines.push(String::new());
    }

    lines.extend(section("Repair:", plan.repairs.iter().map(|it| it.in_words().into()).collect()));
    lines.extend(section("Control plane:", plan.control_plane.clone()));
    lines.extend(section("At the provider:", plan.notes.clone()));
    lines.extend(section("Gates before each node:", plan.gates.iter().cloned().collect()));
    lines.extend(preflight(&plan.preflight));
    let findings = stream.findings(&gathered(&plan.findings));
    let spacer = (!findings.is_empty()).then(String::new);
    lines.extend(findings.into_iter().chain(spacer));
    let [add, change, remove] = totals;
    lines.push(match pools.is_empty() {
        true if plan.is_blocked() => "Nothing can be done until that is cleared.".into(),
        true => "Nothing to do.".into(),
        false if totals == [0; 3] => "No node changes.".into(),
        false => format!("Nodes: {add} to add, {change} to change, {remove} to remove."),
    });
    if !plan.prices.is_empty() {
        let total: f64 = plan.prices.iter().map(|price| price.monthly_change).sum();
        let priced: Vec<&str> = plan.prices.iter().map(|price| price.pool.as_str()).collect();
        let part = if priced.len() < pools.len() {
            format!(" for {}", names::some_of(&priced, 5))
        } else {
            String::new()
        };
        let sign = if total < 0.0 { '-' } else { '+' };
        lines.push(format!("Monthly price{part}: {sign}${:.2}.", total.abs()));
    }
    lines.extend(
        accepted_losses(plan)
            .iter()
            .map(|line| style.clone().yellow().apply_to(stream.wrap(line, 4)).to_string()),
    );
    lines.join("\n")
}

/// Each is named in full, as this is all that the drains may give up.
fn accepted_losses(plan: &Plan) -> Vec<String> {
    let by = |is_meant: fn(Source) -> bool| {
        let meant = plan.losses.iter().filter(move |it| it.accepted_by.is_some_and(is_meant));
        meant.map(|it| &it.loss)
    };
    let by_flag = if plan.remembers { "Accepted losses, from now on:" } else { "Accepted losses:" };
    let groups = [
        (by_flag, by(|source| source == Source::Command)),
        ("Accepted earlier in this roll:", by(|source| source == Source::Roll)),
        ("Accepted by the pool:", by(|source| source == Source::Pool)),
    ];
    let sections =
        groups.into_iter().flat_map(|(heading, losses)| section(heading, by_kind(losses)));
    let mut lines: Vec<String> = sections.filter(|line| !line.is_empty()).collect();
    let remembered = BTreeSet::from_iter(by(|source| source == Source::Cluster)).len();
    if remembered > 0 {
        let count = names::count(remembered, "remembered acceptance");
        lines.push(format!("It uses {count}; see: poolkeeper loss list"));
    }
    let mut open = plan.losses.iter().filter(|it| it.accepted_by.is_none());
    if open.any(|it| it.loss.kind == LossKind::DeleteEmptyDirData) {
        lines.push(
            "Where that is only scratch, add --remember too, and it needs no flag again.".into(),
        );
    }
    lines
}

/// A line for each kind, with its objects.
pub fn by_kind<'a>(losses: impl Iterator<Item = &'a Loss>) -> Vec<String> {
    let losses = Vec::from_iter(BTreeSet::from_iter(losses));
    let line = |alike: &[&Loss]| {
        let mut objects: Vec<&str> = alike.iter().map(|loss| loss.object.as_str()).collect();
        objects.dedup();
        format!("{}: {}", alike[0].kind.in_words(), objects.join(", "))
    };
    losses.chunk_by(|a, b| a.kind == b.kind).map(line).collect()
}

/// Findings that differ only in their object share a line. A workload stands for its pods.
pub fn gathered(findings: &[Finding]) -> Vec<Finding> {
    let mut alike: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    let point = |it: &Finding| (it.severity, it.kind, it.message.clone());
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

/// The edits and the playbooks, each under a heading and before an empty line.
pub fn preflight(preflight: &Preflight) -> Vec<String> {
    let run = |run: &PlannedRun| {
        let parts = [
            Some(format!("{} on {}", run.playbook, run.hosts.join(", "))),
            (!run.reaches.is_empty()).then(|| format!("with tasks on {}", run.reaches.join(", "))),
            run.on.as_ref().map(|runner| format!("from {runner}")),
            run.begun.then(|| "begun earlier, and reattached to".to_owned()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
    };
    let hosts = preflight.hosts.iter().map(|(machine, host)| format!("{machine} takes {host}"));
    let hosts = Some(names::some_of(&Vec::from_iter(hosts), 24)).filter(|it| !it.is_empty());
    let mut lines = section("Hosts:", Vec::from_iter(hosts));
    lines
        .extend(section("Carried over to each new control-plane host:", preflight.carried.clone()));
    lines.extend(section("Inventory:", preflight.edits.clone()));
    let express = preflight.express.iter().map(ExpressJoin::in_words);
    lines.extend(section("Express join:", express.collect()));
    lines.extend(section("Playbooks:", preflight.runs.iter().map(run).collect()));
    lines
}

fn section(heading: &str, items: Vec<String>) -> Vec<String> {
    if items.is_empty() {
        return items;
    }
    let items = items.into_iter().map(|item| format!("  {}", inert(&item)));
    [heading.to_owned()].into_iter().chain(items).chain([String::new()]).collect()
}

fn verb(change: &PoolChange) -> &'static str {
    match change.action {
        PoolAction::Create => ": create",
        PoolAction::Update => ": update",
        PoolAction::Delete => ": delete",
        PoolAction::Release => {
            ": release; its nodes keep running, and lose only their poolkeeper.dev labels"
        }
    }
}

fn field(FieldChange { field, from, to }: &FieldChange) -> String {
    fn text(value: &Value) -> String {
        match value {
            Value::Null => "(none)".into(),
            Value::String(text) if text.is_empty() => "\"\"".into(),
            Value::String(text) => inert(text),
            Value::Array(items) => names::some_of(&items.iter().map(text).collect::<Vec<_>>(), 8),
            other => other.to_string(),
        }
    }
    match from {
        Value::Null => format!("    {field}: {}", text(to)),
        from => format!("    {field}: {} -> {}", text(from), text(to)),
    }
}

fn row<'a>(steps: &[&'a Step], plan: &Plan, snapshot: &Snapshot) -> Row<'a> {
    let machine = steps[0].machine.as_str();
    let has = |action| steps.iter().any(|step| step.action == action);
    let is_rebuilt = has(Action::Unjoin) && has(Action::Join) && !has(Action::Forget);
    let record = snapshot.machines.get(machine);
    let provider = record.and_then(|m| snapshot.site.providers.get(m.spec.provider.as_ref()?));
    let words = steps.iter().filter_map(|step| {
        let id = step.instance.as_ref().or(record.and_then(|m| m.status.provider_id.as_ref()));
        let id = id.map(|id| format!(" {}", inert(id))).unwrap_or_default();
        Some(match step.action {
            Action::Record | Action::Retire | Action::Supersede | Action::Vacate | Action::Soak => {
                return None;
            }
            Action::Settle => "await its workloads".into(),
            Action::Forget if has(Action::Destroy) => return None,
            Action::Forget if has(Action::Import) || record.is_some_and(|m| m.spec.external) => {
                "delete its Node (the machine is external, and is not destroyed)".into()
            }
            Action::Forget => "delete its record".into(),
            Action::Import => "record as external".into(),
            Action::Adopt => {
                let part = plan.approval.pools.get(&step.pool);
                let id = part.and_then(|part| part.adopt.get(machine)).map_or("it", String::as_str);
                format!("adopt {} (removing the node will then destroy that machine)", inert(id))
            }
            Action::Repair if is_rebuilt => return None,
            Action::Unjoin if is_rebuilt => "reset".into(),
            Action::Repair => "repair".into(),
            Action::Announce => "point the cluster at it".into(),
            Action::Withdraw => "point the cluster away from it, remove any etcd member".into(),
            Action::Recover => "look for its mark".into(),
            Action::Keep | Action::Restore => "keep after all".into(),
            Action::Label => match plan.relabels.get(machine).filter(|relabel| !relabel.is_empty())
            {
                Some(relabel) => relabel.to_string(),
                None => "clear its last step".into(),
            },
            Action::Destroy if provider.is_some_and(|view| view.traits.keeps_hosts) => {
                format!("free its host{id}")
            }
            Action::Destroy => format!("destroy{id}"),
            Action::Discard => format!("destroy its duplicate{id}"),
            action => action.to_string(),
        })
    });
    let effect = if has(Action::Forget) {
        Effect::Remove
    } else if has(Action::Create) || (has(Action::Join) && !has(Action::Repair) && !is_rebuilt) {
        Effect::Add
    } else {
        Effect::Change
    };
    let mut steps = words.collect::<Vec<_>>().join(", ");
    // A blocker stops it straight after a step that has no word of its own.
    if steps.is_empty() && has(Action::Retire) {
        steps = "mark for removal".into();
    }
    Row { machine, effect, steps }
}

fn entries(alike: &[Row], width: usize, stream: Stream) -> Vec<String> {
    let (first, last) = (&alike[0], &alike[alike.len() - 1]);
    let sign = match first.effect {
        Effect::Add => stream.style().green().apply_to("+"),
        Effect::Change => stream.style().yellow().apply_to("~"),
        Effect::Remove => stream.style().red().apply_to("-"),
    };
    if alike.len() < CROWD {
        return alike
            .iter()
            .map(|row| format!("  {sign} {:width$}  {}", row.machine, row.steps))
            .collect();
    }
    let count = names::count(alike.len(), "node");
    let head = format!("  {sign} {count}, {} to {}: {}", first.machine, last.machine, first.steps);
    // Whatever is to be removed is named in full.
    let named = alike.chunks(NAMES_PER_LINE).filter(|_| first.effect == Effect::Remove);
    let named = named.map(|rows| {
        format!("      {}", rows.iter().map(|r| r.machine).collect::<Vec<_>>().join(" "))
    });
    std::iter::once(head).chain(named).collect()
}
