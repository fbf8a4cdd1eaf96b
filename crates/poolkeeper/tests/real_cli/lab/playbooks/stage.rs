//! A lab whose spare hosts have Kubernetes installed, with a checkout and an inventory beside it.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use poolkeeper_lab::ansible::{self, Venv};
use poolkeeper_lab::{Lab, Options};
use tempfile::TempDir;

use crate::lab::scripts;
use crate::lab::world::{World, until};

/// With old group names and no k8s_cluster, and a worker at an address where nothing is.
pub const INVENTORY: &str = "# Ours.\r
[all]\r
cp1      ansible_host=10.77.0.11\r
worker1  ansible_host=10.77.0.21\r
broken   ansible_host=10.77.0.29  # since the flood\r
\r
[kube-master]\r
cp1\r
\r
[etcd:children]\r
kube-master\r
\r
[kube-node]\r
worker1\r
broken\r
";

pub struct Stage {
    world: World,
    pub venv: Venv,
    /// The lab's own site file, up to its joiners.
    site: String,
    _folder: TempDir,
}

impl Deref for Stage {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn expect_words(said: &str, words: &[&str]) {
    words.iter().for_each(|word| assert!(said.contains(word), "{word:?} is not in:\n{said}"));
}

impl Stage {
    pub fn set() -> Self {
        Self::with_spares(3, |world| {
            world.change("pool create installed --size 3", 0);
            world.change("pool delete installed", 0);
        })
    }

    /// `prepare` runs while the site still has the lab's own joiner.
    pub fn with_spares(spares: usize, prepare: impl FnOnce(&World)) -> Self {
        let venv = ansible::venv(&[]);
        let folder = tempfile::tempdir().unwrap();
        let poolkeeper = Some(env!("CARGO_BIN_EXE_poolkeeper").into());
        let options = Options { spares, poolkeeper, ..Options::default() };
        let world = World { lab: Lab::up(folder.path(), &options).unwrap() };
        prepare(&world);
        scripts::add_to_site(&world);
        let site = fs::read_to_string(world.lab.site()).unwrap();
        let site = site.split("joiners:").next().unwrap().to_owned();
        let stage = Self { world, venv, site, _folder: folder };

        let checkout =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/real_cli/lab/playbooks/checkout");
        succeed(Command::new("cp").arg("-r").arg(checkout).arg(stage.path("checkout")));
        // The lab has no route to an index, so the joiner builds its environment from these.
        let (wheels, core) =
            (stage.venv.root().join("wheels"), format!("ansible-core=={}", ansible::VERSION));
        if !wheels.join("whole").exists() {
            succeed(
                stage
                    .venv
                    .command("pip")
                    .args(["download", "--quiet", &core, "--dest"])
                    .arg(&wheels),
            );
            fs::write(wheels.join("whole"), "").unwrap();
        }
        stage.write(
            "checkout/requirements.txt",
            &format!("--no-index\n--find-links {}\n{core}\n", wheels.display()),
        );
        stage.write("inventory/hosts.ini", INVENTORY);
        stage.write(
            "inventory/group_vars/k8s_cluster.yml",
            "kubelet_custom_flags: [\"--v={{ 1 + 1 }}\"]\n",
        );
        stage.use_joiner("", "kubespray: {checkout: checkout, inventory: inventory/hosts.ini}");
        stage
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.lab.dir().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    /// It keeps the name that the imported pools know. `ssh` is more fields, each after a comma.
    pub fn use_joiner(&self, ssh: &str, joiner: &str) {
        let site = self.site.replace("user: ops", &format!("user: ops{ssh}"));
        self.write("poolkeeper.yaml", &format!("{site}joiners:\n  kubeadm:\n    {joiner}\n"));
    }

    /// Starts a changing command, and returns once its playbook waits at the host's gate.
    pub fn run_to_gate(&self, line: &str, host: &str) -> Child {
        self.shell(host, "rm -f /run/gate-reached; touch /run/gate");
        let mut command = self.command(&format!("{line} --yes"));
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        until("the playbook reach the gate", || {
            assert_eq!(child.try_wait().unwrap(), None, "`{line}` ended before the gate");
            self.lab.shell(host, "test -e /run/gate-reached").is_ok()
        });
        child
    }

    /// How many playbooks have begun a join on this host, since the last call.
    pub fn plays_on(&self, host: &str) -> usize {
        self.shell(host, "cat /run/plays 2>/dev/null; rm -f /run/plays").lines().count()
    }
}
