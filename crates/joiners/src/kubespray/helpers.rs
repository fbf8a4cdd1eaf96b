//! The hosts that a limited playbook reaches besides its targets.

use futures::future::join_all;
use poolkeeper_ansible::kubespray::{ETCD, Member};
use poolkeeper_model::{Failure, Host};

use super::KubesprayJoiner;
use super::plays::Surroundings;
use crate::playbook::{Batch, Contact, Inspection, PlaybookRequest, Spec, Target, check_name};

impl KubesprayJoiner {
    /// Returns those that answer, lets the run reach them and no others, and has it gather their
    /// facts first. The batch fails without the first control-plane host, or with `needs_etcd` any member.
    pub(super) async fn reach_helpers<R: PlaybookRequest>(
        &self,
        around: &Surroundings<'_>,
        batch: &mut Batch<R, Target>,
        spec: &mut Spec,
        inspection: &Inspection,
        needs_etcd: bool,
    ) -> Option<Vec<Host>> {
        let mut helpers = around.helpers();
        helpers.retain(|helper| batch.iter().all(|(_, target)| target.name != helper.name));
        let first = batch.need(around.first_control_plane())?;
        let contacts = join_all(helpers.iter().map(|helper| self.contact(around, helper))).await;
        let (mut uncached, mut others) = (Vec::new(), Vec::new());
        for (helper, contact) in helpers.iter().zip(contacts) {
            match contact {
                Ok((host, contact)) => {
                    if !inspection.cached.contains(&helper.name) {
                        uncached.push(helper.name.as_str());
                    }
                    others.push(host);
                    spec.hosts.push(contact);
                }
                Err(failure) if helper.name == first.name => {
                    let text =
                        format!("Kubespray works through the first control-plane host: {failure}");
                    batch.need::<()>(Err(Failure::refused(text)))?;
                }
                Err(failure)
                    if needs_etcd && around.cluster.hosts_in(ETCD).contains(&&*helper.name) =>
                {
                    let text = format!(
                        "Kubespray needs every etcd host to change the control plane: {failure}"
                    );
                    batch.need::<()>(Err(Failure::refused(text)))?;
                }
                Err(failure) => {
                    batch.progress(&format!("going on without {}: {failure}", helper.name))
                }
            }
        }
        spec.steps.extend((!uncached.is_empty()).then(|| around.facts(&uncached)));
        spec.pinned = true;
        spec.ssh.strict = true;
        Some(others)
    }

    pub(super) async fn contact(
        &self,
        around: &Surroundings<'_>,
        member: &Member,
    ) -> Result<(Host, Contact), Failure> {
        check_name(around.cluster.0, &member.name)?;
        let unknown = || {
            Failure::refused(format!(
                "the ansible_host of {} is a template, and it has no Node",
                member.name
            ))
        };
        let host = around.host_of(member).ok_or_else(unknown)?;
        let contact = Contact::make(&self.runner.ssh, &host).await?;
        Ok((host, contact))
    }
}
