//! Making a lab: its network, its hosts, its cluster and the first import.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::address::{Host, Role};
use crate::cgroup::Cgroup;
use crate::folder::Folder;
use crate::kubespray::{self, Kubespray};
use crate::lab::{COMMANDS, Lab, Record, tear_down};
use crate::namespaces::Init;
use crate::parts::{self, Parts};
use crate::step::{step, write};
use crate::{kubeadm, services, site};

/// What [`Lab::up`] makes.
#[derive(Clone, Debug)]
pub struct Options {
    /// Of Kubernetes, such as 1.31.
    pub version: String,
    pub control_planes: usize,
    pub workers: usize,
    /// Bare hosts, listed in the site file as its static provider.
    pub spares: usize,
    /// The poolkeeper that imports the cluster and applies its pools. Without one, neither is done.
    pub poolkeeper: Option<PathBuf>,
    /// A Kubespray checkout, whose `cluster.yml` builds the cluster in place of plain kubeadm.
    pub kubespray: Option<PathBuf>,
    /// Whether Kubespray leaves etcd to kubeadm, in place of its own service.
    pub etcd_in_pods: bool,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            version: parts::KUBERNETES_VERSION.into(),
            control_planes: 1,
            workers: 1,
            spares: 4,
            poolkeeper: None,
            kubespray: None,
            etcd_in_pods: false,
        }
    }
}

impl Options {
    /// The hosts of such a lab, or why there can be none.
    pub fn hosts(&self) -> Result<Vec<Host>> {
        ensure!(self.control_planes > 0, "a lab needs a control plane");
        parts::Release::named(&self.version)?;
        if let Some(checkout) = &self.kubespray {
            kubespray::find_checkout(checkout)?;
            ensure!(
                self.control_planes % 2 == 1 && self.workers > 0,
                "Kubespray needs an odd number of control planes, and a worker"
            );
        }
        let by_role = [
            Role::ControlPlane.hosts(self.control_planes)?,
            Role::Worker.hosts(self.workers)?,
            Role::Spare.hosts(self.spares)?,
        ];
        Ok(by_role.concat())
    }
}

impl Lab {
    /// Makes a lab in `dir`. It goes down when the value is dropped, or when this process dies.
    pub fn up(dir: impl AsRef<Path>, options: &Options) -> Result<Lab> {
        Lab::start(dir.as_ref(), options, None)
    }

    /// Makes a lab that lasts until [`Lab::down`]. `lab_binary` is `poolkeeper-lab`, which serves it.
    pub fn up_detached(dir: impl AsRef<Path>, options: &Options, lab_binary: &Path) -> Result<Lab> {
        let mut lab = Lab::start(dir.as_ref(), options, Some(lab_binary))?;
        lab.owner = false;
        Ok(lab)
    }

    fn start(dir: &Path, options: &Options, lab_binary: Option<&Path>) -> Result<Lab> {
        let hosts = options.hosts()?;
        let poolkeeper = options.poolkeeper.as_deref().map(|path| {
            fs::canonicalize(path).with_context(|| format!("no poolkeeper at {}", path.display()))
        });
        let poolkeeper = poolkeeper.transpose()?;
        let (parts, kubespray) = match &options.kubespray {
            Some(checkout) => Kubespray::prepare(checkout, &options.version, options.etcd_in_pods)
                .map(|(parts, kubespray)| (parts, Some(kubespray)))?,
            None => (parts::prepare(&options.version)?, None),
        };

        let mut lab = Lab::make_network(dir, parts, lab_binary.is_none())?;
        match lab_binary {
            Some(binary) => services::start_process(&lab, binary)?,
            None => lab.services = Some(services::start_thread(&lab)?),
        }
        let filled = lab.fill(&hosts, kubespray.as_ref(), poolkeeper.as_deref());
        if filled.is_err() {
            lab.save_journals();
        }
        filled.map(|()| lab)
    }

    fn make_network(dir: &Path, parts: Parts, attached: bool) -> Result<Lab> {
        let context = || format!("cannot make a lab in {}", dir.display());
        fs::create_dir_all(dir).with_context(context)?;
        // Two at once in one folder would each overwrite the other's record, and lose a lab.
        let turn = fs::File::open(dir).with_context(context)?;
        turn.lock().with_context(context)?;

        let folder = Folder::at(dir)?;
        if let Some(earlier) = Record::read(&folder)? {
            ensure!(
                !earlier.init.is_alive(),
                "a lab is already up in {}; end it with `scripts/lab down`",
                folder.root().display()
            );
            tear_down(&folder, &earlier)?;
        }
        let parent = Cgroup::parent_of_labs()?;
        sweep(&parent);
        folder.claim()?;

        let (init, lifeline) =
            Init::start(&folder, attached).context("cannot make the lab's network")?;
        let cgroup = parent.child(&init.cgroup_name());
        let lab = Lab {
            folder,
            record: Record { init, cgroup, parts },
            owner: true,
            services: None,
            _lifeline: lifeline,
        };
        write(&Record::path(&lab.folder), serde_json::to_vec_pretty(&lab.record)?)?;
        lab.record.cgroup.create()?;
        lab.record.cgroup.delegate()?;
        lab.record.cgroup.child(COMMANDS).create()?;
        Ok(lab)
    }

    fn fill(
        &self,
        hosts: &[Host],
        kubespray: Option<&Kubespray>,
        poolkeeper: Option<&Path>,
    ) -> Result<()> {
        // Linux gives each other lab and each sandbox one share. With no more than that, three control
        // planes take minutes to restart on a busy machine.
        let control_planes = hosts.iter().filter(|host| host.role() == Role::ControlPlane);
        self.record.cgroup.set_cpu_shares(control_planes.count())?;
        site::write_files(self, hosts, kubespray)?;
        step("boot the hosts", || self.create_hosts(hosts))?;
        match kubespray {
            Some(kubespray) => kubespray.make_cluster(self, hosts)?,
            None => kubeadm::make_cluster(self, hosts)?,
        }
        poolkeeper.map_or(Ok(()), |binary| self.import(binary))
    }

    /// Imports and applies the pools of a lab that was made without a poolkeeper, given its absolute path.
    pub fn import(&self, poolkeeper: &Path) -> Result<()> {
        step("import the cluster", || site::import(self, poolkeeper))
    }
}

/// Removes the empty cgroups of labs whose owner was killed.
fn sweep(parent: &Cgroup) {
    for name in parent.children() {
        let cgroup = parent.child(&name);
        let ended = Init::of_cgroup(&name).is_some_and(|init| !init.is_alive());
        if ended && cgroup.processes().is_empty() {
            cgroup.remove_empty();
        }
    }
}
