//! Where the provider, the site file or the Node does not agree with a machine's record.

use poolkeeper_model::{Action, FindingKind, Interval, Node, Observed, keys};

use super::{Decision, LOOKING, Subject};

impl Subject<'_> {
    /// A create with no answer may have made a machine: wait, look for the mark, and only then go on.
    pub(super) fn settle_unknown_create(&self) -> Option<Decision> {
        let status = &self.machine.status;
        if status.work.as_ref().is_some_and(|work| work.action == Action::Create) {
            // The request may have left at any time until now, so the wait starts now.
            return Some(Decision::Do(Action::Recover));
        }
        let since = status.unknown_since?;
        let view = match self.snapshot.site.provider_for(Some(self.provider)) {
            Ok((_, view)) => view,
            Err(text) => return Some(self.stop(FindingKind::InvalidRecord, text)),
        };
        let answer = match &view.observed {
            Some(Ok(answer)) if answer.asked_at >= since => answer,
            Some(Err(error)) => {
                let text = format!(
                    "a create gave no answer and provider {} cannot be listed, so a machine may \
                     exist that is not recorded: {error}",
                    self.provider
                );
                return Some(self.stop(FindingKind::ProviderUnreachable, text));
            }
            _ => return Some(Decision::NeedListing(self.provider.into())),
        };
        let ids = self.instances.iter().map(|instance| &instance.id);
        if let Some(id) = ids.min_by_key(|id| (status.provider_id.as_ref() != Some(id), *id)) {
            return Some(Decision::DoTo(Action::Recover, id.clone()));
        }
        let listed_by = view.traits.listing_lag.after(since);
        if answer.asked_at >= listed_by {
            // User data joins a machine by itself, listed or not.
            let mut text = format!(
                "its Node has registered and provider {} does not list it yet; once it does, run: \
                 poolkeeper apply",
                self.provider
            );
            if self.node.is_some_and(|node| !node.is_ready()) {
                text += "; if it has been destroyed, first run: kubectl delete node ";
            } else {
                text += "; if it has lost its mark, to treat it as external, run: kubectl delete \
                         machines.poolkeeper.dev ";
            }
            text += self.machine.name();
            let registered = self.node.map(|_| text);
            let doubt = registered.or_else(|| self.incomplete(answer, view.traits.listing_lag));
            doubt.map(|text| self.stop(FindingKind::ProviderUnreachable, text))
        } else if self.snapshot.now >= listed_by {
            Some(Decision::NeedListing(self.provider.into()))
        } else {
            Some(Decision::Wait(LOOKING.into(), Some(listed_by)))
        }
    }

    /// A listing that leaves out a machine of long standing says nothing about a new one.
    fn incomplete(&self, answer: &Observed, lag: Interval) -> Option<String> {
        let omitted = self.snapshot.machines.values().find(|machine| {
            let status = &machine.status;
            status.provider_id.as_ref().is_some_and(|id| answer.omitted.contains(id))
                && status.proven_at.is_some_and(|at| lag.after(at) <= answer.asked_at)
        })?;
        Some(format!(
            "a create gave no answer, and the listing of provider {} cannot be trusted to show its \
             machine, as it leaves out {}; once it is whole again, run: poolkeeper apply",
            self.provider,
            omitted.name()
        ))
    }

    /// A second machine under this record's mark.
    pub(super) fn duplicate(&self) -> Option<String> {
        let own = self.machine.status.provider_id.as_ref()?;
        self.instances.iter().map(|instance| &instance.id).filter(|id| *id != own).min().cloned()
    }

    /// The site file no longer has the provider or joiner that this machine needs.
    pub(super) fn missing_means(&self) -> Option<Decision> {
        let (site, spec) = (&self.snapshot.site, &self.machine.spec);
        let provider = site.provider_for(Some(self.provider)).err().filter(|_| !spec.external);
        let joiner = || site.joiner_for(self.machine.joiner(self.pool)).err();
        provider.or_else(joiner).map(|text| self.stop(FindingKind::InvalidRecord, text))
    }

    pub(super) fn stranger(&self) -> Option<Decision> {
        let name = self.machine.name();
        self.name_taken.then(|| {
            let text = format!(
                "a Node has this name and is not known to be this machine; if it is, run: kubectl \
                 label node {name} {}={} --overwrite; if it is a leftover, delete that Node",
                keys::MACHINE,
                self.machine.spec.uid
            );
            self.stop(FindingKind::NotOurs, text)
        })
    }

    pub(super) fn remarked(&self) -> Option<Decision> {
        let id = self.machine.status.provider_id.as_ref()?;
        self.answer?.foreign.contains(id).then(|| {
            let text = format!(
                "{id} no longer bears this machine's mark, so poolkeeper will not remove it; to \
                 treat it as external, run: kubectl delete machines.poolkeeper.dev {}",
                self.machine.name()
            );
            self.stop(FindingKind::NotOurs, text)
        })
    }

    /// Gone behind our back. That stops a machine on its way in, also after a reset, and is a
    /// warning for any other.
    pub(super) fn gone(&self) -> Option<Decision> {
        let id = self.machine.status.provider_id.as_ref()?;
        self.answer?.absent.contains(id).then(|| {
            // To a cloud, a machine in another project is one that does not exist.
            let doubt = match self.node.is_some_and(Node::is_ready) {
                true => {
                    "its Node is still Ready, so check that the credentials are for the right \
                         project and region; if it has only just gone, run"
                }
                false => "to drop it from the pool, run",
            };
            let twin = self.duplicate().map(|twin| format!(", and {twin} bears the same mark"));
            let (status, twin) = (&self.machine.status, twin.unwrap_or_default());
            let text = format!(
                "provider {} says that {id} does not exist{twin}; {doubt}: poolkeeper node remove {}",
                self.provider,
                self.machine.name()
            );
            match (status.proven_at.is_some() || status.adopted) && status.is_joined() {
                true => self.warn(FindingKind::MachineGone, text),
                false => self.stop(FindingKind::MachineGone, text),
            }
        })
    }
}
