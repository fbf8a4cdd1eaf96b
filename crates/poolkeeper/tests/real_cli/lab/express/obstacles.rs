//! Each check, with a case that trips it.

use serde_json::json;

use super::{CREATE, SIBLING, Stage, captures, forget_captures, plan, use_express};
use crate::lab::world::{expect_words, items, text};

#[track_caller]
fn expect_playbook(stage: &Stage, line: &str, words: &str) {
    let plan = plan(stage, line);
    assert_eq!(plan["express"][0]["applies"], false, "{words}: {}", plan["express"]);
    expect_words(text(&plan["express"][0]["detail"]), &[words]);
    assert!(items(&plan["runs"]).iter().any(|run| run["playbook"] == "scale.yml"), "{plan}");
}

/// Adds a line to a file, which need not exist, for as long as `check` takes.
fn with_line(stage: &Stage, host: &str, file: &str, line: &str, check: impl FnOnce()) {
    let keep = format!("rm -f /run/kept; ! [ -e {file} ] || cp -p {file} /run/kept");
    stage.shell(host, &format!("{keep}; mkdir -p $(dirname {file}); echo '{line}' >>{file}"));
    check();
    stage.shell(
        host,
        &format!("if [ -e /run/kept ]; then cp -p /run/kept {file}; else rm {file}; fi"),
    );
}

pub fn it_is_off_until_the_site_turns_it_on(stage: &Stage) {
    assert_eq!(plan(stage, CREATE)["express"], json!([]));
    let said = String::from_utf8(stage.command("doctor").output().unwrap().stdout).unwrap();
    expect_words(&said, &["pool default-worker is off, and with `express: auto` would apply"]);

    use_express(stage, "auto");
    let plan = plan(stage, CREATE);
    expect_words(text(&plan["express"][0]["detail"]), &["a copy of the set-up of worker1"]);
    assert_eq!(plan["runs"], json!([]));
    assert!(captures(stage).is_empty(), "a plan has captured");
}

pub fn each_risk_on_the_sibling_sends_the_plan_to_the_playbook(stage: &Stage) {
    let (kube, units, containerd) =
        ("/etc/kubernetes", "/etc/systemd/system", "/etc/containerd/config.toml");
    let registry = "/etc/containerd/certs.d/other/hosts.toml";
    let cases: [(&str, &str, &str); 18] = [
        ("/etc/ssl/etcd/ssl/node.pem", "", "etcd certificates of its own"),
        (
            &format!("{kube}/cluster-info-discovery-kubeconfig.yaml"),
            "",
            "found the cluster by a file",
        ),
        (&format!("{kube}/patches/kubelet.yaml"), "", "kubeadm patches"),
        (&format!("{kube}/manifests/other.yml"), "", "a static pod that Kubespray does not make"),
        (
            &format!("{kube}/kubelet.env"),
            "KUBELET_CLOUDPROVIDER=--cloud-provider=external",
            "a cloud provider",
        ),
        (
            &format!("{kube}/kubelet.env"),
            "OTHER=--provider-id=worker1",
            "kubelet.env holds its own name or address",
        ),
        (&format!("{kube}/kubelet-config.yaml"), "serverTLSBootstrap: true", "needs approval"),
        (&format!("{units}/kubelet.service"), "IPAddressAllow=10.77.0.11", "lists the addresses"),
        (&format!("{units}/containerd.service.d/http-proxy.conf"), "", "drop-ins"),
        (containerd, "password = \"hidden\"", "a registry's credentials"),
        (containerd, "runtime_type = \"io.containerd.runsc.v1\"", "runtimes besides runc"),
        (containerd, "imports = [\"/etc/containerd/conf.d/*.toml\"]", "settings in other files"),
        (registry, "server = \"https://me:hidden@other\"", "a registry's credentials"),
        (registry, "ca = [\"/etc/ssl/other.pem\"]", "a CA that is not copied"),
        ("/etc/crictl.yaml", "# abcdef.0123456789abcdef", "holds a key or a token"),
        ("/etc/crictl.yaml", "# 10.77.0.21", "holds its own name or address"),
        ("/etc/nginx/nginx.conf", "server 10.77.0.12:6443;", "not the inventory's control plane"),
        (
            "/etc/sysctl.d/99-sysctl.conf",
            "kernel.hostname=worker1",
            "holds its own name or address",
        ),
    ];
    for (file, line, words) in cases {
        with_line(stage, SIBLING, file, line, || expect_playbook(stage, CREATE, words));
    }
    for (file, words) in [
        ("/usr/local/bin/runc", "it lacks /usr/local/bin/runc"),
        ("/etc/sysctl.d/99-sysctl.conf", "its sysctls are not in"),
        ("/etc/kubernetes/kubeadm-client.conf", "it was set up before"),
    ] {
        stage.shell(SIBLING, &format!("mv {file} {file}.away"));
        expect_playbook(stage, CREATE, words);
        stage.shell(SIBLING, &format!("mv {file}.away {file}"));
    }
    stage.shell(
        SIBLING,
        "mkdir -p /etc/resolvconf/resolv.conf.d; ln -s /bin/true /usr/local/sbin/resolvconf",
    );
    expect_playbook(stage, CREATE, "resolvconf writes its resolv.conf");
    stage.shell(SIBLING, "rm /usr/local/sbin/resolvconf");
}

pub fn so_does_each_difference_from_it(stage: &Stage) {
    expect_playbook(
        stage,
        &format!("{CREATE} --version 1.33.4"),
        "no worker is Ready at version 1.33.4",
    );
    for (file, variables, words) in [
        (
            "group_vars/pool_web.yml",
            "kubelet_max_pods: 50",
            "worker1 differs in the variable kubelet_max_pods",
        ),
        ("group_vars/all.yml", "calico_datastore: etcd", "calico_datastore is not kdd"),
        ("group_vars/all.yml", "ip: '{{ second_address }}'", "its ip is a template"),
    ] {
        stage.write(&format!("inventory/{file}"), variables);
        expect_playbook(stage, CREATE, words);
        std::fs::remove_file(stage.path(&format!("inventory/{file}"))).unwrap();
    }
    let hosts = stage.read("inventory/hosts.ini");
    stage.write("inventory/hosts.ini", &format!("{hosts}[calico_rr]\r\nbroken\r\n"));
    expect_playbook(stage, CREATE, "peer_with_calico_rr is set");
    // A join's own edit of this file must not make the sibling look older than its variables.
    stage.write(
        "inventory/hosts.ini",
        &format!("{hosts}[all:vars]\r\nkube_proxy_mode=iptables\r\n"),
    );
    use_express(stage, "auto, extraVars: {kubelet_max_pods: 50}");
    expect_playbook(stage, CREATE, "not known to have been set up with the joiner's extraVars");
    use_express(stage, "auto");
    stage.shell(SIBLING, "touch -d yesterday /etc/kubernetes/kubeadm-client.conf");
    expect_playbook(stage, CREATE, "it was set up before hosts.ini last changed");

    use_express(stage, "always");
    expect_words(
        &stage.change(CREATE, 3),
        &["an express join is not possible", "set express: auto"],
    );
    assert!(stage.get("nodepools").keys().all(|name| name != "web"));
    let doctor = stage.command("doctor --output=json").output().unwrap().stdout;
    expect_words(&String::from_utf8(doctor).unwrap(), &["the pool default-worker cannot grow"]);
    stage.shell(SIBLING, "touch /etc/kubernetes/kubeadm-client.conf");
}

pub fn a_host_that_is_unlike_it_is_left_untouched(stage: &Stage) {
    with_line(stage, SIBLING, "/etc/modules-load.d/ip_vs.conf", "ip_vs_none", || {
        expect_words(&stage.change(CREATE, 1), &["its kernel lacks the module ip_vs_none"]);
    });
    forget_captures(stage);
    stage.shell(SIBLING, "touch /etc/kubernetes/kubeadm-client.conf");
    for (file, line, words) in [
        (
            "/etc/os-release",
            "VERSION_ID=11",
            "its system is debian 11, and that of worker1 is debian 12",
        ),
        ("/etc/resolv.conf", "nameserver 10.77.0.2", "its name server 10.77.0.2 is not among"),
        ("/etc/dhcp/dhclient.conf", "", "its resolver is resolv.conf, dhclient"),
        ("/etc/systemd/system/kubelet.service.d/10-kubeadm.conf", "", "would override"),
    ] {
        with_line(stage, "spare1", file, line, || {
            expect_words(&stage.change("apply", 1), &[words])
        });
    }
    stage.shell("spare1", "mv /etc/resolv.conf /etc/resolv.away");
    expect_words(&stage.change("apply", 1), &["it lacks /etc/resolv.conf"]);
    stage.shell("spare1", "mv /etc/resolv.away /etc/resolv.conf");

    assert_eq!(
        stage.shell(
            "spare1",
            "ls /usr/local/bin /var/lib/poolkeeper | grep -E 'kube|node|express'; true"
        ),
        ""
    );
    let hosts = stage.read("inventory/hosts.ini");
    stage.write("inventory/hosts.ini", &hosts.replace("kube_proxy_mode=iptables\r\n", ""));
    forget_captures(stage);
}
