//! A batch of joins: check the hosts, put them in the inventory, and run their playbook.

use std::time::Duration;

use poolkeeper_ansible::kubespray::Cluster;
use poolkeeper_exec::Script;
use poolkeeper_model::{Context, Job, JoinRequest, TokenIssuer, names};

use super::plays::{FACTS, INSTALL, SCALE, Surroundings};
use super::store::InventoryCopy;
use super::{ExpressMode, KubesprayJoiner, edits, quorum};
use crate::playbook::{Joins, Purpose};

impl KubesprayJoiner {
    pub(super) async fn join_batch(
        &self,
        context: &Context,
        jobs: Vec<Job<JoinRequest, ()>>,
        tokens: &dyn TokenIssuer,
    ) {
        let flow = self.flow(context);
        let batch = self.undo_failed_express(flow.resume_joins(jobs).await).await;
        let mut workers = flow.check_newcomers(batch).await;
        let members = workers.split_off(|request, _| request.node.role.holds_quorum());
        for mut batch in [members, workers].into_iter().filter(|batch| !batch.is_empty()) {
            let Some(copy) = batch.need(self.store.newest().await) else { continue };
            let batch = match self.config.express {
                ExpressMode::Never => self.admit(context, batch, &copy).await,
                _ => self.admit_and_join_express(context, batch, &copy, tokens).await,
            };
            if let Some(played) = self.scale(context, batch, &copy, tokens).await {
                flow.finish_joins(played).await;
            }
        }
    }

    /// Returns the machines that are in the inventory, now or from before.
    pub(super) async fn admit(
        &self,
        context: &Context,
        mut batch: Joins,
        copy: &InventoryCopy,
    ) -> Joins {
        let read = || {
            let editor = copy.edit()?;
            let around = Surroundings::new(&self.config, context, Cluster(editor.inventory()))?;
            around.check_current(&self.name)?;
            let members = around.members;
            Ok((editor, members))
        };
        let Some((mut editor, members)) = batch.need(read()) else { return batch };
        let mut entered = batch.sift(|request, target| {
            let present = edits::has_entry(editor.inventory(), &members, request)?;
            // A refused edit must leave nothing of itself.
            let (mut trial, node) = (editor.clone(), &request.node);
            if !present {
                let entry = edits::NewHost::of(request);
                edits::add_host(&mut trial, &self.config, self.runner.ssh.config(), entry)?;
            }
            if node.role.holds_quorum() {
                quorum::prepare_entry(&mut trial, &node.name, &self.config.pool(&node.pool).0)?;
            }
            editor = trial;
            Ok((target, present && (!node.role.holds_quorum() || editor.changes().is_empty())))
        });
        let mut new = entered.split_off(|_, (_, present)| !present);
        if !new.is_empty() {
            let added: Vec<&str> =
                new.iter().map(|(request, _)| request.node.name.as_str()).collect();
            let title = format!("Add {} to {}", names::some_of(&added, 5), context.cluster.name);
            let machines: String =
                new.iter().map(|(request, _)| request.mark.machine.as_str()).collect();
            editor.notes().iter().for_each(|note| new.progress(note));
            new.need(self.store.save(copy, editor, &title, Some(&machines)).await);
        }
        entered.append(new);
        entered.sift(|_, (target, _)| Ok(target))
    }

    async fn scale(
        &self,
        context: &Context,
        mut batch: Joins,
        copy: &InventoryCopy,
        tokens: &dyn TokenIssuer,
    ) -> Option<Joins> {
        let (flow, runner) = (self.flow(context), &self.runner);
        let inventory = batch.need(copy.read())?;
        let around = batch.need(Surroundings::new(&self.config, context, Cluster(&inventory)))?;
        let mut spec = batch.need(runner.spec(&copy.path, batch.iter().count()))?;
        let holds_quorum = batch.iter().any(|(request, _)| request.node.role.holds_quorum());
        let playbooks = [FACTS, if holds_quorum { INSTALL } else { SCALE }];
        let inspection = batch.need(runner.inspect(&context.cluster.uid, &playbooks).await)?;

        let others =
            self.reach_helpers(&around, &mut batch, &mut spec, &inspection, holds_quorum).await?;

        let batch = self.clear_for_playbook(flow.claim(batch, false).await, &around).await;
        let (mut batch, handle) = flow.record_handle(batch, Purpose::Join).await?;
        let join_token =
            batch.need(tokens.issue_for(&handle.to_string(), runner.settings.timeout()).await)?;
        let requests: Vec<&JoinRequest> = batch.iter().map(|(request, _)| request).collect();
        let reached: Vec<&str> = others.iter().map(|host| host.name.as_str()).collect();
        let peers =
            around.quorum_hosts().into_iter().filter(|host| reached.contains(host)).collect();
        let signer = self.unprepared_signer(&around).await;
        let peers = holds_quorum.then_some(peers);
        let scale = around.join(&requests, peers, signer, &join_token, inspection.version);
        spec.steps.push(batch.need(scale)?);
        Some(flow.play(batch, &handle, spec, &others).await)
    }

    /// The first etcd host, where it has come to be first since the last play that had it. Only such a
    /// play installs the script and the settings with which it signs a worker's certificates.
    pub(super) async fn unprepared_signer<'a>(
        &self,
        around: &'a Surroundings<'_>,
    ) -> Option<&'a str> {
        let signer = around.etcd_signer()?;
        let mut session = self.runner.ssh.connect(&around.host_of(signer)?).await.ok()?;
        let script = Script::new(&["[ -e /etc/ssl/etcd/openssl.conf ] || tell unprepared yes"]);
        let output = session.run(&script, Duration::from_mins(1)).await.ok()?;
        output.fact("unprepared").map(|_| signer.name.as_str())
    }
}
