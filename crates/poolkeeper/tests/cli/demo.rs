//! The first command that anyone runs.

use std::fs;

use crate::support::{Folder, Running};

#[test]
fn the_demo_plays_through_and_leaves_nothing_behind() {
    let folder = Folder::new();
    let mut demo = folder.command("demo");
    demo.env("TMPDIR", folder.dir()).env("POOLKEEPER_SITE", "not-the-demos.yaml");
    (Running::start(demo).wait().exits(0))
        .says("$ poolkeeper sandbox up .\n")
        .says("Simulated: machines")
        .says("gpu-02  runs kubelet 1.34.3")
        .says("pool gpu: 4 of 4 nodes ready")
        .says("blocker (budget-blocks) default/ledger")
        .says("replaces 2 machines with 1.34.3 (large")
        .says("stayed healthy")
        .says("pool default-worker: 2 of 2 nodes ready")
        .says("pool gpu: gone");
    assert_eq!(fs::read_dir(folder.dir()).unwrap().count(), 0);

    let dir = folder.dir().to_str().unwrap();
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let line = fs::read_to_string(process.path().join("cmdline")).unwrap_or_default();
        assert!(!line.contains(dir), "still running: {line}");
    }
}
