//! Runs a pool's scripts as one of its nodes comes or goes.

use poolkeeper_model::{
    Failure, FailureKind, Host, Moment, NodeScripts, Reporter, ScriptNode, lacks_secret,
};
use poolkeeper_planner::transition::Fact;

use super::Task;

impl Task {
    /// With their digests. Fails for one that is not as the plan showed it.
    fn scripts_for(&self, moment: Moment) -> Result<Vec<(String, String)>, Failure> {
        let approved = self.run.spec.approval.pools.get(&self.step.pool).map(|part| &part.scripts);
        let machine = self.machine();
        let is_due = |name: &String| moment != Moment::BeforeJoin || machine.gets_before_join(name);
        self.engine.store().read(|now| {
            let due = now.site.scripts_for(&self.pool, moment).filter(|(name, _)| is_due(name));
            due.map(|(name, script)| match approved.and_then(|all| all.get(name)) {
                Some(shown) if *shown != script.digest => Err(Failure::blocked(format!(
                    "the script {name} is not the one that the plan showed; if a server does the work, \
                     restart it with the same files, and then run: poolkeeper apply --pool {}",
                    self.step.pool
                ))),
                _ => Ok((name.clone(), script.digest.clone())),
            })
            .collect()
        })
    }

    /// So that no machine is made that could not join, and no node is emptied that could not leave.
    pub(super) fn require_scripts(&self, [first, second]: [Moment; 2]) -> Result<(), Failure> {
        let due = [self.scripts_for(first)?, self.scripts_for(second)?];
        self.engine.store().read(|now| {
            let lacking = due.iter().flatten().find_map(|(name, _)| {
                Some(lacks_secret(name, now.site.scripts.get(name)?.unset.first()?))
            });
            lacking.map_or(Ok(()), Err)
        })
    }

    fn scripts(&self) -> Result<&dyn NodeScripts, Failure> {
        let scripts = self.engine.0.backends.scripts.as_deref();
        scripts.ok_or_else(|| Failure::refused("the site file has no scripts"))
    }

    fn script_node(&self, host: Option<Host>) -> ScriptNode {
        let (machine, node) = (self.machine(), self.node());
        let reported = node.as_ref().and_then(|node| node.address.clone());
        ScriptNode {
            name: machine.name().to_owned(),
            pool: machine.spec.pool.clone(),
            mark: machine.mark(&self.cluster.uid),
            zone: machine.zone(node.as_deref()).map(Into::into),
            address: reported.or(machine.status.address.clone()),
            host: self.pinned(host),
            machine_id: machine.status.machine_id.clone().filter(|_| machine.is_imported()),
        }
    }

    pub(super) async fn run_scripts(
        &self,
        moment: Moment,
        host: Option<&Host>,
    ) -> Result<(), Failure> {
        for (name, digest) in self.scripts_for(moment)? {
            if moment.is_on_host() && self.is_simulated() {
                self.progress(&format!(
                    "it is simulated, so the script {name} has no host to run on"
                ));
                continue;
            }
            if matches!(moment, Moment::BeforeJoin | Moment::NodeAdded) {
                self.record(Fact::Scripted { name: name.clone(), digest }).await?;
            }
            self.progress(&format!("running the script {name}"));
            self.scripts()?.run(&name, moment, &self.script_node(host.cloned()), self).await?;
        }
        Ok(())
    }

    /// A host that has died must not keep its node in the cluster.
    pub(super) async fn run_after_leave(
        &self,
        host: Option<&Host>,
        may_be_dead: bool,
    ) -> Result<(), Failure> {
        match self.run_scripts(Moment::AfterLeave, host).await {
            Err(failure) if may_be_dead && failure.kind != FailureKind::Blocked => {
                self.progress(&format!("going on without its scripts: {failure}"));
                Ok(())
            }
            result => result,
        }
    }

    /// As commands for user data.
    pub(super) fn scripts_at_boot(&self) -> Result<Vec<String>, Failure> {
        let (due, node) = (self.scripts_for(Moment::BeforeJoin)?, self.script_node(None));
        due.iter().map(|(name, _)| self.scripts()?.at_boot(name, &node)).collect()
    }

    pub(super) async fn note_scripts_at_boot(&self) -> Result<(), Failure> {
        for (name, digest) in self.scripts_for(Moment::BeforeJoin)? {
            self.record(Fact::Scripted { name, digest }).await?;
        }
        Ok(())
    }

    /// The joiner of simulated machines does their patching too.
    fn is_simulated(&self) -> bool {
        self.chosen_joiner().is_some_and(|joiner| joiner.patcher().is_some())
    }
}
