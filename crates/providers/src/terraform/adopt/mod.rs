//! Moves a machine of the operator's own into the map.
//!
//! Every plan is made in a temporary copy of the root, so a refusal leaves each file as it was.
//! Every edit can be made twice, so running it again finishes an adoption that was killed.

mod candidate;
mod moves;
mod uncount;

use std::collections::BTreeSet;

use poolkeeper_model::{AdoptRequest, Adoption, Candidate, Failure, Instance, Reporter, names};

use self::moves::Move;
use super::change::{Approved, Reporters};
use super::edit::Edit;
use super::journal::take_turn;
use super::machines::{Entry, Machines, MachinesFile};
use super::plan::{Action, Change, Plan, Resource, malformed};
use super::root::Root;
use super::run::Planning;
use super::survey::{self, Survey};
use super::{MACHINES, address};

impl Root {
    pub async fn locate(&self, request: &AdoptRequest) -> Result<Adoption, Failure> {
        self.journal().await_orphaned_apply(&|_| {}).await;
        // It fails where an adoption was killed between two files, and the plans say all the rest.
        let survey = self.survey().await.ok();
        Ok(self.plan_adoption(request, survey.as_ref()).await?.0)
    }

    pub async fn adopt(
        &self,
        request: &AdoptRequest,
        reporter: &dyn Reporter,
    ) -> Result<Instance, Failure> {
        let _turn = take_turn(&self.folder, &|text| reporter.progress(text)).await?;
        reporter.progress(&format!("running {} plan", self.tool()));
        let survey = match self.survey().await {
            Ok(survey) => self.settle(&survey).map(|()| Some(survey))?,
            Err(failure) => {
                let note = self.journal().note()?.unwrap_or_default();
                if !note.creates.is_empty() || !note.removed.is_empty() {
                    return Err(failure);
                }
                None
            }
        };
        let (adoption, approved) = self.plan_adoption(request, survey.as_ref()).await?;
        reporter.progress(&format!("running {} apply", self.tool()));
        let (log, note_lock) = self.commit(&approved, &Reporters::default()).await?;
        self.journal().close()?;
        drop(note_lock);
        if !log.errors.is_empty() {
            // The state may have the moves by now, so the files must keep them.
            let Failure { kind, message, .. } = self.explain("apply", &log.errors);
            let text = format!("{message}; the files are edited, so adopt it again to finish");
            return Err(Failure::new(kind, text));
        }
        let is_marked = |instance: &Instance| {
            instance.id == adoption.instance.id && instance.mark.as_ref() == Some(&request.mark)
        };
        let adopted = self.survey().await?.found.remove(&request.name).filter(is_marked);
        let fault = format!("does not give the id and the mark of {}", request.name);
        adopted.ok_or_else(|| malformed(&self.name(), &fault))
    }

    async fn plan_adoption(
        &self,
        request: &AdoptRequest,
        survey: Option<&Survey>,
    ) -> Result<(Adoption, Approved), Failure> {
        self.check_state_was_saved()?;
        let name = &request.name;
        let file = MachinesFile::read(&self.machines_path())?;
        let resources = match survey {
            Some(survey) => survey.resources.clone(),
            None => self.state().await?.resources(),
        };
        let (resource, found) = choose(request, &resources, survey)?;
        let mut machines =
            survey.map_or_else(|| self.machines(&file), |survey| Ok(survey.living()))?;
        let old = machines.get(name).cloned();
        let is_other = |entry: &Entry| entry.id.as_ref() != Some(&found.id);
        let owner = address::names(&resource.address)
            .find(|key| key != name && machines.contains_key(*key));
        if !names::is_dns_name(name) || owner.is_some() || old.as_ref().is_some_and(is_other) {
            return Err(Failure::refused(format!(
                "{} cannot become {name}, since {} has {} already; check that the site file leads \
                 to the right root module",
                resource.address,
                self.machines_path().display(),
                owner.map_or("another machine of that name".into(), |key| format!("it as {key}"))
            )));
        }

        let shape = candidate::shape(resource, &request.shape);
        let mut entry = Entry::new(&request.mark, &request.pool, shape.clone());
        entry.id = Some(found.id.clone());
        let kept = old.filter(|_| address::is_keyed(&resource.address, name));
        let (mut edits, mut changes) = match kept {
            Some(old) => {
                let Entry { cluster, machine, pool, .. } = entry;
                machines.insert(name.clone(), Entry { cluster, machine, pool, ..old });
                (Vec::new(), Vec::new())
            }
            None => self.draft_move(name, resource, &resources, &mut machines, entry).await?,
        };
        edits.push(file.edit(&machines));
        edits.retain(Edit::changes_something);
        let saved = self.plan(&Planning { machines, edits: &edits, ..Planning::default() }).await?;
        self.check_adoption(&saved.plan, request, &edits)?;

        let planned = survey::instance(name, &saved.plan.output()[name]);
        let instance = Instance {
            host: planned.as_ref().and_then(|planned| planned.host.clone()),
            node_provider_id: planned.and_then(|planned| planned.node_provider_id),
            ..found
        };
        let parts = saved.plan.resources().into_iter().map(|part| part.address);
        let parts: Vec<String> = parts.filter(|part| address::is_keyed(part, name)).collect();
        changes.push(format!("record it in {}", self.machines_path().display()));
        changes.push("apply that, which marks the machine in place and replaces nothing".into());
        changes.push(format!(
            "destroying it later deletes {}, and no other resource",
            names::some_of(&parts, 10)
        ));
        let approved = Approved { saved, edits, removed: Machines::new() };
        Ok((Adoption { instance, shape, changes }, approved))
    }

    /// Two plans tell what moves where: what is deleted once the machine has left its old place, and
    /// what is created once it has an entry. Returns the edits, and a line on each change.
    async fn draft_move(
        &self,
        name: &str,
        resource: &Resource,
        resources: &[Resource],
        machines: &mut Machines,
        mut entry: Entry,
    ) -> Result<(Vec<Edit>, Vec<String>), Failure> {
        let from = &resource.address;
        let departure = self.departure(resources, from).unwrap_or_default();
        let mut edits = departure.edits.clone();
        edits.push(self.moved_file(name, &departure.moves)?);
        machines.remove(name);
        let mut planning =
            Planning { machines: machines.clone(), edits: &edits, ..Planning::default() };
        let left = self.plan(&planning).await?.plan;
        let key_of =
            |resource: &str| address::keys(resource).first().map(|key| key.text.to_owned());
        let is_source = |change: &&Change| {
            let has_same_key = key_of(from).is_some() && key_of(&change.address) == key_of(from);
            change.action() == Action::Delete && (change.address == *from || has_same_key)
        };
        let sources: Vec<&Change> = left.changes().filter(is_source).collect();
        if sources.iter().all(|source| source.address != *from) {
            return Err(Failure::blocked(format!(
                "poolkeeper edits only a count in your own .tf files, and {from} has none; take it \
                 out of the configuration, so that `{}` would delete it and change nothing else, do \
                 not apply that, and adopt it again",
                self.command("plan")
            )));
        }

        let types: Vec<&str> = sources.iter().map(|source| source.r#type.as_str()).collect();
        entry.adopted = Some(candidate::adopted_attributes(resource, &types));
        machines.insert(name.into(), entry);
        planning.machines = machines.clone();
        let arrived = self.plan(&planning).await?.plan;
        let is_target =
            |change: &&Change| change.action() == Action::Create && change.is_keyed(name);
        let pairs = pair(&sources, &arrived.changes().filter(is_target).collect::<Vec<_>>())?;

        let mut changes = Vec::new();
        for edit in &departure.edits {
            changes.push(format!(
                "edit {}, so that {} has a for_each over the numbers of its count, less this one",
                edit.path.display(),
                departure.blocks.join(" and ")
            ));
        }
        let moves: BTreeSet<Move> = departure.moves.into_iter().chain(pairs.clone()).collect();
        let moved = self.moved_file(name, &moves)?;
        let line = |(from, to): &Move| format!("move {from} to {to}, in {}", moved.path.display());
        changes.extend(pairs.iter().map(line));
        // The moves come first: without the rest they fail a plan, where the rest alone would delete.
        Ok(([moved].into_iter().chain(departure.edits).collect(), changes))
    }

    /// Nothing may happen but our moves, and the marking of this machine.
    fn check_adoption(
        &self,
        plan: &Plan,
        request: &AdoptRequest,
        edits: &[Edit],
    ) -> Result<(), Failure> {
        let name = &request.name;
        let moved = self.moved_file("", &BTreeSet::new())?;
        let moved = edits.iter().find(|edit| edit.path == moved.path).unwrap_or(&moved);
        let is_our_move = |change: &Change| {
            let old = change.previous_address.as_deref().unwrap_or_default();
            let block = address::keys(old).first().map_or(old, |key| &old[..key.span.end]);
            moved.after.iter().any(|text| text.contains(&format!("= {block}")))
        };
        let is_expected = |change: &&Change| match change.action() {
            Action::Move => is_our_move(change),
            Action::Update => change.is_keyed(name),
            _ => false,
        };
        let (expected, unexpected): (Vec<_>, Vec<_>) = plan.changes().partition(is_expected);
        if !unexpected.is_empty() {
            let advice = "apply any other change first, and have the machines' resources ignore \
                          changes to what they were made with:";
            return Err(self.drift(&unexpected, advice).failure);
        }
        for update in expected.iter().filter(|change| change.action() == Action::Update) {
            let attributes = candidate::beyond_marking(update, &request.mark);
            if !attributes.is_empty() {
                return Err(Failure::blocked(format!(
                    "adopting it would do more than mark it: {} would get another {}; make that \
                     resource agree with the old one, or add ignore_changes",
                    update.address,
                    attributes.join(", ")
                )));
            }
        }
        plan.check_row(&self.name(), name)
    }
}

fn choose<'a>(
    request: &AdoptRequest,
    resources: &'a [Resource],
    survey: Option<&Survey>,
) -> Result<(&'a Resource, Instance), Failure> {
    let is_named = |resource: &Resource| request.id.as_ref().is_some_and(|id| resource.has_id(id));
    let machines =
        resources.iter().filter(|resource| candidate::is_machine(resource) || is_named(resource));
    let describe = |resource: &'a Resource| {
        let mut candidate = candidate::candidate(resource)?;
        let mut listed = survey.into_iter().flat_map(|survey| survey.found.values());
        if let Some(listed) = listed.find(|listed| listed.id == candidate.instance.id) {
            candidate.instance = listed.clone();
        }
        Some((resource, candidate))
    };
    let (resources, candidates): (Vec<_>, Vec<Candidate>) = machines.filter_map(describe).unzip();
    let chosen = request.choose(&candidates)?;
    let found =
        candidates.element_offset(chosen).map(|at| (resources[at], chosen.instance.clone()));
    found.ok_or_else(|| Failure::refused("the state has no such machine"))
}

/// Gives each resource the one place of its type.
fn pair(sources: &[&Change], targets: &[&Change]) -> Result<Vec<Move>, Failure> {
    let place = |source: &&Change| {
        let of_type = |all: &[&Change]| -> Vec<String> {
            let alike = all.iter().filter(|change| change.r#type == source.r#type);
            alike.map(|change| change.address.clone()).collect()
        };
        // Where a type comes twice, the resources' own names must tell them apart.
        let mut places = of_type(targets);
        if places.len() > 1 || of_type(sources).len() > 1 {
            places.retain(|place| address::label(place) == address::label(&source.address));
        }
        match &places[..] {
            [place] => Ok((source.address.clone(), place.clone())),
            _ => Err(Failure::blocked(format!(
                "{} belongs to this machine, and has no one place to move to; add a {} with \
                 for_each over var.{MACHINES}, under the same name if there are several",
                source.address, source.r#type
            ))),
        }
    };
    sources.iter().map(place).collect()
}
