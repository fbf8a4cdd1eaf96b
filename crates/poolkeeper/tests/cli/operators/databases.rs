//! Databases whose budgets allow nothing until their operator has acted.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use super::stage::*;
use crate::support::Sandbox;
use crate::support::drain::*;
use crate::support::objects::name;
use crate::support::stand_in::{Api, PODS, StandIn};

/// An operator that moves the primary's role off a cordoned node.
struct Operator {
    app: &'static str,
    instances: usize,
    /// The label's key, and its value on the primary. Others have `replica`.
    role: (&'static str, &'static str),
    delay: Duration,
    /// CloudNativePG makes its pods itself, and switches over only while all of them are ready.
    own_pods: Option<Value>,
    primary: Option<Value>,
    cordoned_at: Option<Instant>,
    /// "switchover" or "failover", for each change of primary.
    changes: Arc<Mutex<Vec<&'static str>>>,
}

impl Operator {
    fn new(app: &'static str, instances: usize, role: (&'static str, &'static str)) -> Self {
        let (delay, changes) = (Duration::from_secs(1), Arc::default());
        Self {
            app,
            instances,
            role,
            delay,
            own_pods: None,
            primary: None,
            cordoned_at: None,
            changes,
        }
    }

    fn start(mut self, sandbox: &Sandbox) -> (StandIn, impl Fn() -> Vec<&'static str> + use<>) {
        let changes = self.changes.clone();
        (StandIn::start(sandbox, move |api| self.pass(api)), move || {
            changes.lock().unwrap().clone()
        })
    }

    fn pass(&mut self, api: &Api) -> Result<()> {
        let (pods, cordoned) = (pods_of(api, self.app)?, cordoned(api)?);
        if let Some(template) = &self.own_pods {
            for index in 0..self.instances {
                keep(api, &pods, &format!("{}-{index}", self.app), template)?;
            }
        }
        let ready: Vec<_> = pods.iter().filter(|pod| is_serving(pod)).collect();
        let is_whole = ready.len() == self.instances;
        let target = ready.iter().find(|pod| !cordoned.contains(node_of(pod))).copied();
        let change = match &self.primary {
            None => is_whole.then_some("start"),
            Some(primary) if ready.iter().all(|pod| !is_same(pod, primary)) => Some("failover"),
            Some(primary) if cordoned.contains(node_of(primary)) => {
                let is_due =
                    self.cordoned_at.get_or_insert_with(Instant::now).elapsed() > self.delay;
                (is_due && (is_whole || self.own_pods.is_none())).then_some("switchover")
            }
            Some(_) => None,
        };
        // A failover takes whichever is left.
        let target = target.or(ready.first().copied().filter(|_| change == Some("failover")));
        if let (Some(change), Some(target)) = (change, target) {
            if self.primary.replace(target.clone()).is_some() {
                self.changes.lock().unwrap().push(change);
            }
            self.cordoned_at = None;
        }
        let Some(primary) = &self.primary else { return Ok(()) };
        // The old primary loses its label before the new one gets it.
        let (new, others): (Vec<_>, Vec<_>) = ready.iter().partition(|pod| is_same(pod, primary));
        let roles = others.into_iter().map(|pod| (pod, "replica"));
        for (pod, role) in roles.chain(new.into_iter().map(|pod: &Value| (pod, self.role.1))) {
            if pod["metadata"]["labels"][self.role.0] != role {
                let patch = json!({"metadata": {"labels": {self.role.0: role}}});
                api.patch(&format!("{PODS}/{}", name(pod)), &patch)?;
            }
        }
        Ok(())
    }
}

fn is_same(pod: &Value, other: &Value) -> bool {
    pod["metadata"]["uid"] == other["metadata"]["uid"]
}

fn stateful_set(replicas: u32, template: Value) -> Value {
    let mut set = controller("StatefulSet", template);
    set["spec"]["replicas"] = replicas.into();
    set["spec"]["podManagementPolicy"] = "Parallel".into();
    set
}

/// Only the selector gives the operator away: the template lacks its label.
pub fn a_primary_is_drained_after_its_switchover(sandbox: &Sandbox) {
    sandbox.ok("pool create primary --size 3 --yes");
    let guard = budget_over("db-primary", json!({"role": "primary"}), 1);
    create(sandbox, &[stateful_set(2, spread("db", "primary", &json!({}))), guard]);
    // Longer than a budget that nobody manages is waited for.
    let slow =
        Operator { delay: Duration::from_secs(23), ..Operator::new("db", 2, ("role", "primary")) };
    let (operator, changes) = slow.start(sandbox);
    await_healthy(sandbox, "db-primary", 1);
    let node = whereabouts(sandbox, "db-0");

    let waits = ["warning budget-waits default/db-primary"];
    assert_eq!(warnings(sandbox, "pool roll primary --image next"), waits);
    assert_eq!(warnings(sandbox, &format!("node drain {node}")), waits);
    sandbox.ok(&format!("node drain {node} --yes"));
    assert_eq!((changes(), pods_on(sandbox, &node)), (vec!["switchover"], vec![]));
    drop(operator);
    clear(sandbox, "primary");
}

pub fn zalando_keeps_its_primary_under_ignore_budgets(sandbox: &Sandbox) {
    sandbox.ok("pool create spilo --size 3 --yes");
    let mut labels = json!({"application": "spilo", "cluster-name": "acid"});
    let mut pod = spread("acid", "spilo", &labels);
    pod["spec"]["volumes"] = json!([
        {"name": "dshm", "emptyDir": {"medium": "Memory"}},
        {"name": "postgresql-run", "emptyDir": {}},
    ]);
    let mut guard = budget_over("postgres-acid-pdb", labels.clone(), 1);
    guard["metadata"]["labels"] = labels.take();
    guard["spec"]["selector"]["matchLabels"]["spilo-role"] = "master".into();
    create(sandbox, &[stateful_set(2, pod), guard]);
    let (operator, changes) = Operator::new("acid", 2, ("spilo-role", "master")).start(sandbox);
    await_healthy(sandbox, "postgres-acid-pdb", 1);
    let node = whereabouts(sandbox, "acid-0");

    sandbox.ok(&format!("node drain {node} --yes --ignore-budgets"));
    assert_eq!((changes(), pods_on(sandbox, &node)), (vec!["switchover"], vec![]));
    drop(operator);
    clear(sandbox, "spilo");
}

/// With all of blue cordoned there is nothing to switch over to, until a replica has been moved.
pub fn cloudnative_pg_is_rolled_without_losing_its_primary(sandbox: &Sandbox) {
    sandbox.ok("pool create cnpg --size 3 --yes");
    let cluster = owner(sandbox, "postgresql.cnpg.io/v1", "Cluster", "pg");
    let guard = |name, role| {
        let labels = json!({"cnpg.io/cluster": "pg", "cnpg.io/instanceRole": role});
        let mut guard = owned(budget_over(name, labels, 1), &cluster);
        guard["metadata"]["labels"] = json!({"app.kubernetes.io/managed-by": "cloudnative-pg"});
        guard
    };
    create(sandbox, &[guard("pg-primary", "primary"), guard("pg", "replica")]);
    let labels = json!({"cnpg.io/cluster": "pg", "cnpg.io/podRole": "instance"});
    let mut pod = owned(spread("pg", "cnpg", &labels), &cluster);
    pod["spec"]["volumes"] = json!([
        {"name": "scratch-data", "emptyDir": {}},
        {"name": "shm", "emptyDir": {"medium": "Memory"}},
    ]);
    let plain = Operator::new("pg", 3, ("cnpg.io/instanceRole", "primary"));
    let (operator, changes) = Operator { own_pods: Some(pod), ..plain }.start(sandbox);
    await_healthy(sandbox, "pg-primary", 1);

    sandbox.ok("pool roll cnpg --image next --yes");
    assert_eq!(changes(), ["switchover"]);
    assert_eq!(sandbox.machines_of("cnpg"), ["cnpg-04", "cnpg-05", "cnpg-06"]);
    await_serving(sandbox, "pg", 3);
    drop(operator);
    clear(sandbox, "cnpg");
}

/// ECK's budget needs every pod, ready as they all are, while the cluster's health is not green.
pub fn elasticsearch_is_left_alone_until_it_is_green(sandbox: &Sandbox) {
    sandbox.ok("pool create eck --size 3 --yes");
    let cluster = owner(sandbox, "elasticsearch.k8s.elastic.co/v1", "Elasticsearch", "logs");
    let labels = json!({"elasticsearch.k8s.elastic.co/cluster-name": "logs"});
    let guard = |needed| owned(budget_over("logs-es-default", labels.clone(), needed), &cluster);
    create(sandbox, &[owned(stateful_set(2, spread("logs", "eck", &labels)), &cluster), guard(2)]);
    await_healthy(sandbox, "logs-es-default", 2);
    let node = whereabouts(sandbox, "logs-0");

    set_drain_timeout(sandbox, "eck", Some("2s"));
    let blocked =
        sandbox.run(&format!("node drain {node} --yes --ignore-budgets -o json")).exits(3);
    assert_eq!(holdups(&blocked), ["budget-blocks default/logs-0"]);
    blocked.says(&format!("run: poolkeeper node uncordon {node}"));
    assert_eq!(pods_on(sandbox, &node), ["logs-0"]);

    set_drain_timeout(sandbox, "eck", None);
    let mut draining = sandbox.spawn("apply --yes");
    draining.wait_for("waiting");
    create(sandbox, &[guard(1)]);
    draining.wait().exits(0);
    assert_eq!(pods_on(sandbox, &node), [""; 0]);
    clear(sandbox, "eck");
}
