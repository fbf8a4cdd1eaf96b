//! A simulated vCenter on loopback, over TLS. Its VMs are records, and no guest boots.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, ChildStdout, Stdio};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::parts::vcsim;
use crate::step::{Log, tool, write};

pub const USER: &str = "poolkeeper@vsphere.local";
/// With all that XML must escape.
pub const PASSWORD: &str = "only<the&simulator>takes\"this";
pub const DATACENTER: &str = "DC0";
pub const FOLDER: &str = "k8s";
pub const CLUSTER: &str = "DC0_C0";
pub const RESOURCE_POOL: &str = "DC0_C0_RP1";
pub const DATASTORE: &str = "LocalDS_0";
pub const STANDARD_NETWORK: &str = "VM Network";
pub const DISTRIBUTED_NETWORK: &str = "DC0_DVPG0";
/// It has a thin disk of 10 GiB, and an adapter on the distributed network.
pub const TEMPLATE: &str = "ubuntu";
/// The most objects in one answer of the property collector.
pub const PAGE_SIZE: usize = 3;

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Vm {
    pub name: String,
    pub instance_uuid: String,
    pub bios_uuid: String,
    pub folder: String,
    pub pool: String,
    pub networks: Vec<String>,
    pub cpu: u32,
    pub memory_mib: u32,
    pub disks_gib: Vec<u32>,
    pub is_on: bool,
    /// Empty until its guest has one.
    pub address: String,
    /// Its extraConfig.
    pub options: BTreeMap<String, String>,
    pub notes: String,
}

/// It ends when this is dropped, or when this process ends.
pub struct Vcsim {
    url: String,
    child: Child,
    pipes: Mutex<(ChildStdin, BufReader<ChildStdout>)>,
    folder: TempDir,
}

impl Vcsim {
    /// The first start builds the program, which takes about a minute.
    pub fn start() -> Result<Self> {
        let (program, folder) = (vcsim::program()?, tempfile::tempdir()?);
        let file = |name: &str| folder.path().join(name);
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "vcsim's authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let certificate =
            CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&key, &authority)?;
        write(&file("ca.pem"), authority.pem())?;
        write(&file("certificate.pem"), certificate.pem())?;
        write(&file("key.pem"), key.serialize_pem())?;

        let mut command = tool(program);
        command.args([file("certificate.pem"), file("key.pem")]).args([USER, PASSWORD]);
        command.env("TMPDIR", folder.path()).stderr(File::create(file("log"))?);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let input = child.stdin.take().context("vcsim has no input")?;
        let mut output = BufReader::new(child.stdout.take().context("vcsim has no output")?);
        let url = read(&mut output, &folder)?;
        Ok(Self { url, child, pipes: Mutex::new((input, output)), folder })
    }

    /// Without `/sdk`.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn ca_file(&self) -> PathBuf {
        self.folder.path().join("ca.pem")
    }

    /// All but the template, by name.
    pub fn vms(&self) -> Result<Vec<Vm>> {
        let mut vms: Vec<Vm> = self.ask(json!({"do": "list"}))?;
        vms.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(vms)
    }

    pub fn vm(&self, name: &str) -> Result<Vm> {
        self.vms()?.into_iter().find(|vm| vm.name == name).with_context(|| format!("no VM {name}"))
    }

    /// Somebody else's running VM in the folder, with 4 CPUs and 8 GiB. It may be a copy of another.
    pub fn add_vm(&self, name: &str, copy_of: Option<&str>) -> Result<Vm> {
        self.ask::<()>(json!({"do": "add", "name": name, "source": copy_of}))?;
        self.vm(name)
    }

    /// A first-class disk is what a CSI volume is.
    pub fn attach_disk(&self, vm: &str, file: &str, is_first_class: bool) -> Result<()> {
        self.ask(json!({"do": "attach", "name": vm, "file": file, "on": is_first_class}))
    }

    pub fn detach_disk(&self, vm: &str) -> Result<()> {
        self.ask(json!({"do": "detach", "name": vm}))
    }

    /// While they are held, clones keep running and make nothing.
    pub fn hold_clones(&self, hold: bool) -> Result<()> {
        self.ask(json!({"do": "hold", "on": hold}))
    }

    pub fn held_clones(&self) -> Result<usize> {
        self.ask(json!({"do": "held"}))
    }

    /// Silent guests have only link-local and container addresses.
    pub fn silence_guests(&self, silent: bool) -> Result<()> {
        self.ask(json!({"do": "silence", "on": silent}))
    }

    /// A clone takes 10 GiB, and fails once there is none left.
    pub fn set_free_space(&self, gib: u64) -> Result<()> {
        self.ask(json!({"do": "space", "bytes": gib << 30}))
    }

    pub fn expire_sessions(&self) -> Result<()> {
        self.ask(json!({"do": "expire"}))
    }

    fn ask<T: DeserializeOwned>(&self, command: Value) -> Result<T> {
        let (input, output) = &mut *self.pipes.lock();
        // If it has ended, reading says why.
        let _ = writeln!(input, "{command}");
        read(output, &self.folder)
    }
}

fn read<T: DeserializeOwned>(output: &mut impl BufRead, folder: &TempDir) -> Result<T> {
    let mut line = String::new();
    output.read_line(&mut line)?;
    let log = Log::new(folder.path().join("log"));
    serde_json::from_str(&line).with_context(|| format!("vcsim did not answer; {}", log.ending()))
}

impl Drop for Vcsim {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
