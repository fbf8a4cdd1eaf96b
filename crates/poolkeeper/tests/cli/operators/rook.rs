//! Disk daemons under one budget, which gives way to a budget on each other host once one is down.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::stage::*;
use crate::support::drain::*;
use crate::support::stand_in::{BUDGETS, StandIn};
use crate::support::{Sandbox, wait_until};

const HOST: &str = "topology-location-host";

/// Ceph takes a while to notice that its placement groups are not clean.
const NOTICED_AFTER: Duration = Duration::from_secs(2);

struct Disks {
    operator: StandIn,
    /// Set if more daemons were ever down than the budgets of the moment allowed.
    was_overrun: Arc<AtomicBool>,
}

impl Disks {
    /// Makes a pool of two, with two daemons on each node. `owner` may be null.
    fn start(sandbox: &Sandbox, pool: &str, app: &'static str, owner: Value) -> Self {
        sandbox.ok(&format!("pool create {pool} --size 2 --yes"));
        let hosts = sandbox.machines_of(pool);
        let daemons = (0..4).map(|id| owned(daemon(app, id, &hosts[id / 2]), &owner));
        create(sandbox, &daemons.collect::<Vec<_>>());
        await_serving(sandbox, app, 4);

        let was_overrun = Arc::new(AtomicBool::new(false));
        let overrun = was_overrun.clone();
        let (mut down_since, mut draining) = (None, None::<String>);
        let operator = StandIn::start(sandbox, move |api| {
            let pods = pods_of(api, app)?;
            let down = |host: &str| {
                2 - pods.iter().filter(|pod| node_of(pod) == host && is_serving(pod)).count()
            };
            let guarded = hosts.iter().filter(|&host| Some(host) != draining.as_ref());
            let allowed = usize::from(draining.is_none());
            overrun.fetch_or(guarded.map(|h| down(h)).sum::<usize>() > allowed, Ordering::Relaxed);

            match hosts.iter().find(|host| down(host) > 0) {
                None => (down_since, draining) = (None, None),
                Some(host)
                    if down_since.get_or_insert_with(Instant::now).elapsed() > NOTICED_AFTER =>
                {
                    draining.get_or_insert_with(|| host.clone());
                }
                Some(_) => {}
            }
            let any =
                json!({"matchExpressions": [{"key": "app", "operator": "In", "values": [app]}]});
            let mut budgets = vec![(app.to_owned(), any, 1, draining.is_none())];
            budgets.extend(hosts.iter().map(|host| {
                let is_wanted = draining.as_ref().is_some_and(|draining| draining != host);
                (format!("{app}-host-{host}"), json!({"matchLabels": {HOST: host}}), 0, is_wanted)
            }));
            // The new ones are made before the old ones go.
            budgets.sort_by_key(|(.., is_wanted)| !is_wanted);
            let existing = crate::support::names(&api.list(BUDGETS)?);
            for (name, selector, most, is_wanted) in budgets {
                if is_wanted && !existing.contains(&name) {
                    let spec = json!({"maxUnavailable": most, "selector": selector});
                    api.create(
                        BUDGETS,
                        &owned(json!({"metadata": {"name": name}, "spec": spec}), &owner),
                    )?;
                } else if !is_wanted && existing.contains(&name) {
                    api.delete(&format!("{BUDGETS}/{name}"))?;
                }
            }
            Ok(())
        });
        await_rest(sandbox, app);
        Self { operator, was_overrun }
    }

    fn assert_honoured_and_stop(self) {
        drop(self.operator);
        assert!(!self.was_overrun.load(Ordering::Relaxed), "a budget was broken");
    }
}

fn await_rest(sandbox: &Sandbox, app: &str) {
    wait_until("one budget covers all the daemons", || {
        let budgets = sandbox.list("pdb");
        budgets.len() == 1
            && budgets[0]["metadata"]["name"] == app
            && budgets[0]["status"]["currentHealthy"] == 4
    });
}

fn daemon(app: &str, id: usize, host: &str) -> Value {
    let labels = json!({"app": app, "ceph-osd-id": id.to_string(), HOST: host});
    let mut pod = template(app, "");
    pod["metadata"]["labels"] = labels.clone();
    pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": host});
    pod["spec"]["volumes"] = json!([{"name": "devices", "hostPath": {"path": "/dev"}}]);
    let mut daemon = deployment(1, pod);
    daemon["metadata"] = json!({"name": format!("{app}-{id}"), "labels": labels});
    daemon["spec"]["selector"]["matchLabels"] = labels;
    daemon
}

pub fn any_budget_is_waited_for_on_request(sandbox: &Sandbox) {
    let disks = Disks::start(sandbox, "disks", "disk", Value::Null);

    let refused = sandbox.run("node drain disks-01 --yes").exits(3).says("(budget-blocks)");
    let said = refused.to_string();
    let first = said.find("--wait-for-budgets").expect(&said);
    assert!(said.find("--ignore-budgets").is_none_or(|later| first < later), "{said}");
    assert!(!is_cordoned(sandbox, "disks-01"));

    sandbox.ok("node drain disks-01 --yes --wait-for-budgets");
    assert_eq!(pods_on(sandbox, "disks-01"), [""; 0]);
    disks.assert_honoured_and_stop();
    clear(sandbox, "disks");
}

pub fn osds_are_drained_a_host_at_a_time_and_block_a_removal(sandbox: &Sandbox) {
    let cluster = owner(sandbox, "ceph.rook.io/v1", "CephCluster", "main");
    let disks = Disks::start(sandbox, "ceph", "rook-ceph-osd", cluster);
    let removal_is_blocked = || {
        let refused = sandbox.run(&format!("node remove ceph-01 --yes {OTHER_FLAGS}")).exits(3);
        refused.says("(pinned-volume)").says("rook-ceph-osd-0").says("rook-ceph-osd-1");
    };
    removal_is_blocked();

    sandbox.ok("node drain ceph-01 --yes");
    assert_eq!(pods_on(sandbox, "ceph-01"), [""; 0]);
    // The disks still hold the data, although no pod is left to show it.
    removal_is_blocked();

    set_drain_timeout(sandbox, "ceph", Some("2s"));
    sandbox.run("node drain ceph-02 --yes --ignore-budgets").exits(3).says("(budget-blocks)");
    assert_eq!(pods_on(sandbox, "ceph-02").len(), 2);
    sandbox.ok("node uncordon ceph-02 --yes");
    set_drain_timeout(sandbox, "ceph", None);

    sandbox.ok("node remove ceph-01 --yes --delete-local-volumes");
    assert_eq!(sandbox.machines_of("ceph"), ["ceph-02"]);
    disks.assert_honoured_and_stop();
    clear(sandbox, "ceph");
}
