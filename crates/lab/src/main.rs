//! The lab's command line, which `scripts/lab` builds and runs.

use std::ffi::OsString;
use std::io::{IsTerminal, Write, stdin, stdout};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser};
use poolkeeper_lab::openstack::{self, CloudLab};
use poolkeeper_lab::{Lab, Options};

/// Run real Kubernetes nodes in Linux namespaces, which needs root, or a real OpenStack.
#[derive(Parser)]
#[command(name = "lab", bin_name = "scripts/lab")]
enum Action {
    /// Download and build what labs are made of
    Prepare {
        /// What `up --openstack` needs, in place of hosts
        #[arg(long)]
        openstack: bool,
    },
    /// Start a cluster and spare hosts, and import the cluster into poolkeeper
    Up(Up),
    /// Run a command in the lab's network, with your own files
    Run {
        dir: PathBuf,
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Run a command on a host as root, or log in
    Ssh {
        #[command(flatten)]
        target: Target,
        /// A program and its arguments, or one quoted line of shell
        #[arg(last = true)]
        command: Vec<String>,
    },
    /// List the hosts
    Hosts { dir: PathBuf },
    /// Cut a host's power, and keep its disk
    PowerOff(Target),
    /// Boot a host from its disk
    PowerOn(Target),
    /// Boot a host from a fresh, bare disk with a new SSH host key
    Wipe(Target),
    /// Boot one more bare host, and print its entry for the site file
    AddSpare { dir: PathBuf },
    /// End the lab and delete its hosts' disks
    Down { dir: PathBuf },
    #[command(hide = true)]
    Serve { dir: PathBuf },
    #[command(hide = true)]
    ServeSandbox { dir: PathBuf },
}

#[derive(Args)]
struct Up {
    /// The folder for the site file, the logs and the hosts' disks
    dir: PathBuf,
    /// The version of Kubernetes, from 1.29 to 1.34
    #[arg(long, value_name = "V", default_value_t = Options::default().version)]
    version: String,
    /// How many control planes the cluster starts with
    #[arg(long, value_name = "N", default_value_t = Options::default().control_planes)]
    control_planes: usize,
    /// How many workers the cluster starts with
    #[arg(long, value_name = "N", default_value_t = Options::default().workers)]
    workers: usize,
    /// How many bare hosts pools can grow onto
    #[arg(long, value_name = "N", default_value_t = Options::default().spares)]
    spare: usize,
    /// Build the cluster with this Kubespray checkout's cluster.yml, in place of plain kubeadm
    #[arg(long, value_name = "CHECKOUT")]
    kubespray: Option<PathBuf>,
    /// Have Kubespray run etcd as pods, in place of a service on the hosts
    #[arg(long, requires = "kubespray")]
    etcd_in_pods: bool,
    /// Leave the cluster as it was made, without poolkeeper's records
    #[arg(long)]
    no_import: bool,
    /// Start a real OpenStack with no servers, and a sandbox cluster that they join, in place of hosts
    #[arg(long, conflicts_with_all = ["version", "control_planes", "workers", "spare", "kubespray", "no_import"])]
    openstack: bool,
}

#[derive(Args)]
struct Target {
    dir: PathBuf,
    /// A host's name or address, or the name of the Node that it has become
    node: String,
}

fn main() -> ExitCode {
    match act(Action::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn act(action: Action) -> Result<()> {
    match action {
        Action::Prepare { openstack: true } => openstack::prepare(),
        Action::Prepare { openstack: false } => poolkeeper_lab::prepare(),
        Action::Up(arguments) => up(&arguments),
        Action::Run { dir, command } => {
            let (program, arguments) = command.split_first().context("no command was given")?;
            let mut command = match CloudLab::find(&dir)? {
                Some(lab) => lab.command(program)?,
                None => Lab::open(dir)?.command(program),
            };
            become_command(command.args(arguments))
        }
        Action::Ssh { target, command } => {
            let lab = with_hosts(&target.dir)?;
            become_command(&mut if stdin().is_terminal() && stdout().is_terminal() {
                lab.ssh_terminal(&target.node, &command)?
            } else {
                lab.ssh(&target.node, &command)?
            })
        }
        Action::Hosts { dir } => list_hosts(&with_hosts(&dir)?),
        Action::PowerOff(target) => with_hosts(&target.dir)?.power_off(&target.node),
        Action::PowerOn(target) => with_hosts(&target.dir)?.power_on(&target.node),
        Action::Wipe(target) => with_hosts(&target.dir)?.wipe(&target.node),
        Action::AddSpare { dir } => {
            let host = with_hosts(&dir)?.add_spare()?;
            Ok(writeln!(stdout(), "- {}", host.site_entry())?)
        }
        Action::Down { dir } => {
            CloudLab::find(&dir)?.map_or_else(|| Lab::down(&dir), CloudLab::down)
        }
        Action::Serve { dir } => Lab::open(dir)?.serve(),
        Action::ServeSandbox { dir } => {
            Ok(tokio::runtime::Runtime::new()?.block_on(poolkeeper_sandbox::serve(&dir))?)
        }
    }
}

fn with_hosts(dir: &Path) -> Result<Lab> {
    ensure!(
        CloudLab::find(dir)?.is_none(),
        "the lab in {} has OpenStack and no hosts; to silence a node, run: poolkeeper sandbox \
         machine DIR NODE power-off",
        dir.display()
    );
    Lab::open(dir)
}

fn up(arguments: &Up) -> Result<()> {
    let this_binary = std::env::current_exe().context("cannot find this program's own file")?;
    let poolkeeper = this_binary.with_file_name("poolkeeper");
    if arguments.openstack {
        let daemon = vec![this_binary.into(), "serve-sandbox".into()];
        let lab = CloudLab::up(&arguments.dir, daemon, &poolkeeper)?;
        eprintln!("lab: up, with its site file at {}", lab.site().display());
        return Ok(());
    }
    ensure!(
        CloudLab::find(&arguments.dir)?.is_none(),
        "a lab with OpenStack is in {}; end it with `scripts/lab down`",
        arguments.dir.display()
    );
    let options = Options {
        version: arguments.version.clone(),
        control_planes: arguments.control_planes,
        workers: arguments.workers,
        spares: arguments.spare,
        kubespray: arguments.kubespray.clone(),
        etcd_in_pods: arguments.etcd_in_pods,
        poolkeeper: (!arguments.no_import).then_some(poolkeeper),
    };
    if let Err(error) = options.hosts() {
        Action::command().error(ErrorKind::ValueValidation, error).exit();
    }
    let lab = Lab::up_detached(&arguments.dir, &options, &this_binary)?;
    list_hosts(&lab)?;
    eprintln!("lab: up, with its site file at {}", lab.site().display());
    Ok(())
}

fn list_hosts(lab: &Lab) -> Result<()> {
    for host in lab.hosts() {
        let power = if lab.is_on(host) { "on" } else { "off" };
        writeln!(stdout(), "{host:<9} {:<12} {power}", host.address())?;
    }
    Ok(())
}

/// Replaces this process, so that the terminal, signals and the exit status are all the command's own.
fn become_command(command: &mut Command) -> Result<()> {
    Err(command.exec()).context("cannot enter the lab")
}
