//! What the demo shows, and the commands that it really runs.

use crate::error::Exit;

pub struct Scene {
    pub title: &'static str,
    pub commands: &'static [&'static str],
    /// How its last command must end. The others must succeed.
    pub ending: Exit,
}

const fn scene(title: &'static str, commands: &'static [&'static str]) -> Scene {
    Scene { title, commands, ending: Exit::Done }
}

pub const FILES: [(&str, &str); 2] =
    [("shop.yaml", include_str!("shop.yaml")), ("ledger.yaml", include_str!("ledger.yaml"))];

const SHOP_READY: &str =
    "kubectl wait deployment/shop --for=jsonpath={.status.readyReplicas}=6 --timeout=2m";
const ROLL: &str = "poolkeeper pool roll default-worker --flavor large --soak 2s --yes";

pub const SCENES: [Scene; 9] = [
    scene("Start a cluster on this machine", &["poolkeeper sandbox up ."]),
    scene(
        "Deploy a workload whose budget lets only one pod be down at a time",
        &["kubectl apply -f shop.yaml", SHOP_READY],
    ),
    scene(
        "Add a tainted GPU pool; each node is proven before it counts",
        &[
            "poolkeeper pool create gpu --size 2 --version 1.33.4 --flavor gpu.xlarge --label gpu=true --taint gpu=true:NoSchedule --yes",
            "poolkeeper node verify gpu-01",
        ],
    ),
    scene(
        "Upgrade it in place, a node at a time",
        &["poolkeeper pool roll gpu --version 1.34.3 --strategy in-place --yes"],
    ),
    scene("Scale it up", &["poolkeeper pool scale gpu 4 --yes"]),
    scene(
        "Shrink the pool under the workload; its pods move one at a time",
        &["poolkeeper pool scale default-worker 2 --yes", SHOP_READY],
    ),
    Scene {
        ending: Exit::Blocked,
        ..scene(
            "Someone deploys a lone replica behind a budget; the forecast stops a roll before it begins",
            &[
                "kubectl apply -f ledger.yaml",
                "kubectl wait pdb/ledger --for=jsonpath={.status.currentHealthy}=1 --timeout=2m",
                ROLL,
            ],
        )
    },
    scene(
        "Give it a second replica, and move to larger machines, blue/green",
        &[
            "kubectl scale deployment/ledger --replicas=2",
            "kubectl wait pdb/ledger --for=jsonpath={.status.currentHealthy}=2 --timeout=2m",
            ROLL,
        ],
    ),
    scene(
        "See where things stand, and who did what",
        &["poolkeeper pool list", "poolkeeper node list", "poolkeeper run list"],
    ),
];

pub const CLEAN_UP: Scene =
    scene("Clean up", &["poolkeeper pool delete gpu --yes", "poolkeeper sandbox down ."]);
