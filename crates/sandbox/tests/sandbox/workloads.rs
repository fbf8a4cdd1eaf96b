use std::time::Duration;

use poolkeeper_sandbox as sandbox;

use crate::support::{Sandbox, order, try_kubectl};

const WORKLOADS: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - {name: c, image: web, readinessProbe: {initialDelaySeconds: 1, tcpSocket: {port: 80}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec: {hostNetwork: true, containers: [{name: c, image: agent}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 2
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {initContainers: [{name: i, image: db}], containers: [{name: c, image: db}]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: once}
spec:
  template:
    spec: {restartPolicy: Never, containers: [{name: c, image: once}]}
";
const READY: &str = r#"{.status.conditions[?(@.type=="Ready")].status}"#;

#[tokio::test]
async fn the_real_controllers_run_workloads_through_a_drain_and_a_power_cut() {
    let sandbox = Sandbox::start(Some(Duration::from_secs(6))).await;
    let join_token = sandbox.join_token("abcdef");
    for name in ["a", "b"] {
        sandbox
            .join(&sandbox.create(order(name, "small")).await.unwrap(), &join_token)
            .await
            .unwrap();
    }
    try_kubectl(sandbox.dir(), "create -f -", WORKLOADS).unwrap();
    let all_ready = async || {
        sandbox.until_shows("deploy/web sts/db", "{..status.readyReplicas}", "2 2").await;
        sandbox.until_shows("ds/agent", "{.status.numberReady}", "2").await;
        sandbox.until_shows("pdb/web", "{.status.disruptionsAllowed}", "1").await;
    };
    all_ready().await;
    sandbox.until_shows("job/once", "{.status.succeeded}", "1").await;

    let logs = try_kubectl(sandbox.dir(), "logs db-0 -c c", "").unwrap_err();
    assert!(logs.contains("no preferred addresses"), "no node is ever dialled: {logs}");

    sandbox.kubectl("drain a --ignore-daemonsets --timeout=2m");
    sandbox.until_shows("pods -l app=db", "{..nodeName}", "b b").await;
    all_ready().await;

    sandbox::power(sandbox.dir(), "b", false).await.unwrap();
    sandbox.kubectl("delete pod db-1 --wait=false");
    sandbox.until_shows("node/b", READY, "Unknown").await;
    sandbox.until_shows("pdb/web", "{.status.currentHealthy}", "0").await;
    assert_ne!(sandbox.kubectl("get pod db-1 -o jsonpath={.metadata.deletionTimestamp}"), "");
    sandbox::power(sandbox.dir(), "b", true).await.unwrap();
    sandbox.until_shows("node/b", READY, "True").await;
    all_ready().await;

    sandbox.kubectl("delete node a");
    sandbox.until_shows("leases -n kube-node-lease", "{.items[*].metadata.name}", "b").await;
    assert_eq!(sandbox.kubectl("get nodes -o name"), "node/b");
    for on in [false, true] {
        sandbox::power(sandbox.dir(), "a", on).await.unwrap();
    }
    sandbox.until_shows("node/a", READY, "True").await;
}
