//! A pool of droplets, at the stand-in for DigitalOcean's API.

use poolkeeper_lab::digitalocean::{DigitalOcean, IMAGE, KEY, REGION, SIZE, TOKEN};

use crate::support::{Running, Sandbox};

#[test]
fn a_pool_of_droplets_is_priced_grown_and_shrunk() {
    let (cloud, sandbox) = (DigitalOcean::start().unwrap(), Sandbox::up());
    let settings =
        format!("region: {REGION}, image: {IMAGE}, sshKeys: [{KEY}], endpoint: '{}'", cloud.url());
    let providers = format!("providers:\n  ocean: {{digitalocean: {{{settings}}}}}");
    sandbox.write(
        "poolkeeper.yaml",
        &sandbox.read("poolkeeper.yaml").replace("providers:", &providers),
    );
    let run_with = |token: &str, line: &str| {
        let mut command = sandbox.command(line);
        command.env("DIGITALOCEAN_TOKEN", token);
        Running::start(command).wait().never_says("dop_v1")
    };
    let run = |line: &str| run_with(TOKEN, line);
    let create = format!("pool create web --provider ocean --size 3 --flavor {SIZE} --yes");

    run_with("", &create).says("there is no token in $DIGITALOCEAN_TOKEN");
    let refused = run_with("dop_v1_revoked", &create);
    let messages = refused.to_string().matches("does not accept the token").count();
    assert!(refused.status != 0 && messages == 1, "{refused}");
    run("pool create web --provider ocean --size 3 --flavor s-2vcpu-4g --yes")
        .exits(2)
        .says("did you mean");
    run(&format!("{create} --image ubuntu-24.04")).exits(2).says("did you mean");
    run(&format!("pool create web --provider ocean --size 101 --flavor {SIZE} --yes"))
        .exits(3)
        .says("quota");
    assert!(cloud.droplets().is_empty());

    run(&create).exits(0).says("Monthly price: +$72.00.");
    let droplets = cloud.droplets();
    for droplet in &droplets {
        let node = sandbox.get(&format!("node {}", droplet.name));
        assert_eq!(node["spec"]["providerID"], format!("digitalocean://{}", droplet.id));
    }
    run("pool scale web 2 --remove web-02 --yes").exits(0).says("Monthly price: -$24.00.");
    let mut left: Vec<String> = cloud.droplets().into_iter().map(|droplet| droplet.name).collect();
    left.sort();
    assert_eq!(left, ["web-01", "web-03"]);

    sandbox.kubectl("delete machines.poolkeeper.dev web-03");
    run("doctor").says("orphaned-machine");
    run("apply --yes").exits(0);
    run("node adopt web-03 --yes").exits(0).says("tag droplet");
    run("pool delete web --yes").exits(0);
    assert!(cloud.droplets().is_empty());
    assert_eq!(cloud.tags().len(), 1, "only the cluster's tag stays");
}
