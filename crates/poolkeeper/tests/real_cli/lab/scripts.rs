//! A script named `note`, which writes down each moment of a node's life.

use std::fs;

use super::world::World;

const ON_HOST: &str = "[ -e /etc/kubernetes/kubelet.conf ] && state=joined || state=bare
echo $POOLKEEPER_EVENT $POOLKEEPER_NODE $state >>/srv/notes";

/// Adds it at the top of the site file.
pub fn add_to_site(world: &World) {
    let write = |name: &str, text: &str| fs::write(world.lab.dir().join(name), text).unwrap();
    write("host.sh", ON_HOST);
    write("here.sh", "echo $POOLKEEPER_EVENT $POOLKEEPER_NODE >>notes");
    let files =
        "beforeJoin: host.sh, afterLeave: host.sh, nodeAdded: here.sh, nodeRemoved: here.sh";
    let (entry, site) = (format!("scripts: {{note: {{{files}}}}}\n"), world.lab.site());
    fs::write(&site, entry.clone() + &fs::read_to_string(&site).unwrap().replace(&entry, ""))
        .unwrap();
}

/// Those from its host and those from the operator's machine.
fn notes(world: &World, host: &str, node: &str) -> Vec<String> {
    let here = fs::read_to_string(world.lab.dir().join("notes")).unwrap();
    let all = world.shell(host, "cat /srv/notes") + "\n" + &here;
    let own = all.lines().filter(|line| line.split(' ').nth(1) == Some(node));
    own.map(|line| line.replace(&format!(" {node}"), "")).collect()
}

#[track_caller]
pub fn expect_came(world: &World, host: &str, node: &str) {
    assert_eq!(notes(world, host, node), ["beforeJoin bare", "nodeAdded"]);
}

#[track_caller]
pub fn expect_came_and_went(world: &World, host: &str, node: &str) {
    let all = ["beforeJoin bare", "afterLeave bare", "nodeAdded", "nodeRemoved"];
    assert_eq!(notes(world, host, node), all);
}
