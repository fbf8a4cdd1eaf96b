use std::fs;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand, ValueEnum};
use poolkeeper_providers::terraform::scaffold::{self, CALL_FILE, Module};
use serde_json::json;

use super::Global;
use crate::change::{Consent, confirm};
use crate::error::{Error, Result};
use crate::output::file::write_atomically;
use crate::output::{self, Format, Stream, shell_word};

#[derive(Subcommand)]
pub enum Command {
    Scaffold(Scaffold),
}

/// Write a pool module into a root module, for the terraform provider
///
/// Writes DIR/poolkeeper.tf and DIR/modules/poolkeeper-CLOUD, which are then yours to edit. It never
/// overwrites a file, and needs neither a site nor a cluster.
#[derive(Args)]
pub struct Scaffold {
    /// Where the machines are to be made
    #[arg(value_enum, ignore_case = true)]
    cloud: Cloud,
    /// The root module's folder, which is made if need be
    #[arg(default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Clone, Copy, ValueEnum)]
enum Cloud {
    Openstack,
    Digitalocean,
    Vsphere,
}

impl Scaffold {
    pub fn run(self, global: &Global) -> Result {
        let module = match self.cloud {
            Cloud::Openstack => scaffold::OPENSTACK,
            Cloud::Digitalocean => scaffold::DIGITALOCEAN,
            Cloud::Vsphere => scaffold::VSPHERE,
        };
        let files = self.missing_files(&module)?;
        let paths: Vec<String> = files.iter().map(|(path, _)| path.display().to_string()).collect();
        let Consent { yes, dry_run } = self.consent;
        let writes = !dry_run && !files.is_empty();
        // The command names the whole change, so a script needs no --yes.
        let asks = writes && !yes && io::stdin().is_terminal();
        let plan = |stream: Stream| {
            let line = |path| stream.style().green().apply_to(format!("+ {path}")).to_string();
            output::table::lines(paths.iter().map(|path| line(output::inert(path))))
        };
        match global.output {
            Format::Table => output::show(plan(Stream::Results)),
            _ if asks => output::tell(plan(Stream::Progress)),
            _ => {}
        }
        if asks {
            confirm(self.consent)?;
        }
        for (path, text) in files.iter().filter(|_| writes) {
            write_atomically(path, text, false)?;
        }

        let site = self.site_lines(&module);
        output::tell(output::inert(&match (files.is_empty(), dry_run) {
            (true, _) => "Nothing to do: the module is there already.".into(),
            (_, true) => "This was a dry run, so nothing was changed.".into(),
            _ => self.next_steps(&module, &site),
        }));
        let result = json!({"changed": writes, "files": paths, "site": site});
        global.output.print(&result, String::new)
    }

    /// A file with the very text is passed over, so that an interrupted scaffold can be finished.
    fn missing_files(&self, module: &Module) -> Result<Vec<(PathBuf, String)>> {
        if self.dir.exists() && !self.dir.is_dir() {
            let dir = self.dir.display();
            return Err(Error::invalid(format!(
                "{dir} is not a folder; name the root module's folder"
            )));
        }
        let mut files: Vec<_> =
            module.files().into_iter().map(|(path, text)| (self.path(&path), text)).collect();
        files.retain(|(path, text)| fs::read_to_string(path).ok().as_ref() != Some(text));
        let in_the_way = files.iter().filter(|(path, _)| fs::symlink_metadata(path).is_ok());
        Error::check_input(in_the_way.map(|(path, _)| {
            format!(
                "{} exists and differs, so nothing was written; to compare, scaffold into an empty \
                 folder",
                path.display()
            )
        }))?;
        Ok(files)
    }

    fn path(&self, name: &str) -> PathBuf {
        if self.dir == Path::new(".") { name.into() } else { self.dir.join(name) }
    }

    fn site_lines(&self, module: &Module) -> String {
        let root = self.dir.to_string_lossy();
        let root = if shell_word(&root) == root { root.into() } else { json!(root).to_string() };
        let (flavor, image) = module.examples;
        format!(
            "providers:\n  cloud:\n    terraform:\n      root: {root}\n      flavor: {flavor}\n      \
             image: {image}\n"
        )
    }

    fn next_steps(&self, module: &Module, site: &str) -> String {
        let site: String = site.lines().map(|line| format!("       {line}\n")).collect();
        format!(
            "\nNext:\n  \
             1. Fill in the settings in {}.\n  \
             2. Unless the root has a provider block, export {}.\n  \
             3. Run `tofu -chdir={} init`, or the same with terraform.\n  \
             4. Add this to poolkeeper.yaml, with the root's path from there, and your own flavor \
             and image:\n{site}  \
             5. Check it with `poolkeeper doctor`.",
            self.path(CALL_FILE).display(),
            module.credentials,
            shell_word(&self.dir.to_string_lossy()),
        )
    }
}
