//! A batch of leaves: run `remove-node.yml` on drained hosts, then take them out of the inventory.

use poolkeeper_ansible::Inventory;
use poolkeeper_ansible::kubespray::{CONTROL_PLANE, Cluster, ETCD};
use poolkeeper_model::{Context, Failure, Host, Job, LeaveRequest, names};

use super::plays::{REMOVE, Surroundings};
use super::store::InventoryCopy;
use super::{KubesprayJoiner, edits, quorum, refusal};
use crate::playbook::{Batch, Leaves, Purpose, Target, check_name};

impl KubesprayJoiner {
    pub(super) async fn leave_batch(
        &self,
        context: &Context,
        jobs: Vec<Job<LeaveRequest, ()>>,
    ) -> Option<()> {
        let (flow, mut batch) = (self.flow(context), Batch::new(jobs));
        let mut members = batch.split_off(|request, ()| request.role.holds_quorum());
        let mut unlisted = Ok(());
        for (request, ()) in members.iter() {
            unlisted = unlisted.and(self.unlist(context, request).await);
        }
        members.need(unlisted);
        batch.append(members);

        let copy = batch.need(self.store.newest().await)?;
        let inventory = batch.need(copy.read())?;
        let around = batch.need(Surroundings::new(&self.config, context, Cluster(&inventory)))?;
        batch.need(around.check_current(&self.name))?;
        let mut batch = batch.sift(|request, ()| target(&around, request));

        let mut left = flow.release(flow.reattach(&mut batch, Purpose::Leave).await).await;
        left.append(flow.check_leavers(&mut batch).await);
        // Kubespray has nothing to do for a dead host that it does not know.
        let is_unknown = |target: &Target| !inventory.has_host(&target.name);
        left.append(batch.split_off(|_, target| target.contact.is_none() && is_unknown(target)));
        if let Some(played) = self.remove(context, batch, &copy, &around).await {
            left.append(flow.release(played).await);
        }
        if left.is_empty() {
            return None;
        }
        self.remove_entries(context, left).await
    }

    /// Takes a control-plane or etcd host out of the inventory before its reset, which then treats
    /// it as an unlisted host. Its etcd member is gone already, and Kubespray cannot remove a first
    /// host, and fails on a member that it does not find.
    async fn unlist(&self, context: &Context, request: &LeaveRequest) -> Result<(), Failure> {
        let copy = self.store.newest().await?;
        let mut editor = copy.edit()?;
        let members = Cluster(editor.inventory()).members().map_err(refusal)?;
        let Some(entry) = edits::entry_of(&members, request) else { return Ok(()) };
        quorum::pin_member_names(&mut editor)?;
        edits::remove_host(&mut editor, &self.config, &request.pool_labels, &entry.name)?;
        let title = format!("Remove {} from {}", entry.name, context.cluster.name);
        self.store.save(&copy, editor, &title, Some(&format!("{:?}", request.occupant))).await
    }

    async fn remove(
        &self,
        context: &Context,
        mut batch: Leaves,
        copy: &InventoryCopy,
        around: &Surroundings<'_>,
    ) -> Option<Leaves> {
        let (flow, runner) = (self.flow(context), &self.runner);
        let mut spec = batch.need(runner.spec(&copy.path, batch.iter().count()))?;
        batch.need(runner.inspect(&context.cluster.uid, &[REMOVE]).await)?;
        let (batch, handle) = flow.record_handle(batch, Purpose::Leave).await?;
        for reset in [true, false] {
            let mut targets: Vec<&Target> = batch.iter().map(|(_, target)| target).collect();
            targets.retain(|target| target.contact.is_some() == reset);
            // With no hosts named, older releases would remove every node.
            spec.steps.extend((!targets.is_empty()).then(|| around.remove(&targets, reset)));
        }
        spec.pinned = true;
        spec.ssh.strict = true;
        Some(flow.play(batch, &handle, spec, &[]).await)
    }

    /// Reads the inventory afresh, since the playbook may have taken long.
    async fn remove_entries(&self, context: &Context, mut left: Leaves) -> Option<()> {
        let copy = left.need(self.store.newest().await)?;
        let mut editor = left.need(copy.edit())?;
        let members = left.need(Cluster(editor.inventory()).members().map_err(refusal))?;
        left.split_off(|request, _| edits::entry_of(&members, request).is_none()).finish(Ok(()));
        let mut left = left.sift(|request, target| {
            let mut trial = editor.clone();
            edits::remove_host(&mut trial, &self.config, &request.pool_labels, &target.name)?;
            editor = trial;
            Ok(target)
        });
        if left.is_empty() {
            return None;
        }
        let removed: Vec<&str> = left.iter().map(|(_, target)| target.name.as_str()).collect();
        let title = format!("Remove {} from {}", names::some_of(&removed, 5), context.cluster.name);
        let machines: String = left
            .iter()
            .map(|(request, _)| format!("{} {:?}", request.name, request.occupant))
            .collect();
        left.finish(self.store.save(&copy, editor, &title, Some(&machines)).await);
        Some(())
    }
}

/// The host is checked at the inventory's address, since that is where the playbook will go.
fn target(around: &Surroundings, request: &LeaveRequest) -> Result<Target, Failure> {
    let inventory: &Inventory = around.cluster.0;
    let Some(entry) = edits::entry_of(&around.members, request) else {
        // Some other host of the inventory may have its name.
        let name = format!("{}-unlisted", request.name);
        check_name(inventory, &name)?;
        return Ok(Target::new(&name, request.host.clone()));
    };
    check_name(inventory, &entry.name)?;
    let holds = |group: &&str| around.cluster.hosts_in(group).contains(&entry.name.as_str());
    if let Some(group) = [CONTROL_PLANE, ETCD].into_iter().find(holds) {
        return Err(Failure::refused(format!(
            "{} is in the inventory's group {group}, and its pool is one of workers; run \
             `poolkeeper node uncordon {}` to keep it",
            entry.name, request.name
        )));
    }
    let key = request.host.as_ref().and_then(|host| host.host_key.clone());
    // A machine that is gone may have left its address to a stranger.
    let host = around.host_of(entry).filter(|_| request.host.is_some());
    let host = host.map(|host| Host { host_key: key, ..host });
    Ok(Target::new(&entry.name, host))
}
