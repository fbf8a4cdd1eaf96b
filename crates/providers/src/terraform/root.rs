//! The operator's root module, and the program that works on it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use poolkeeper_exec::{GentleChild, Program, resolve_path};
use poolkeeper_model::{Failure, names};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::Config;
use super::journal::Journal;

pub(super) struct Root {
    pub config: Config,
    /// Where the site file is.
    base: PathBuf,
    pub folder: PathBuf,
    program: PathBuf,
    workspace_exists: OnceCell<()>,
}

impl Root {
    pub fn open(config: Config, base: &Path) -> Result<Self, Failure> {
        let base = std::path::absolute(base.join(".")).unwrap_or_else(|_| base.to_owned());
        let named = resolve_path(&base, &config.root);
        let folder = fs::canonicalize(&named).ok().filter(|folder| has_configuration(folder));
        let folder = folder.ok_or_else(|| {
            Failure::refused(format!(
                "there is no root module in {}; correct `root` in the site file, or write one \
                 with `poolkeeper terraform scaffold`",
                named.display()
            ))
        })?;
        let program = find_program(&config, &base, &folder)?;
        Ok(Self { config, base, folder, program, workspace_exists: OnceCell::new() })
    }

    /// The folder, for messages.
    pub fn name(&self) -> String {
        self.folder.display().to_string()
    }

    pub fn tool(&self) -> String {
        self.program.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// A command for the operator to copy.
    pub fn command(&self, arguments: &str) -> String {
        let workspace = self.config.workspace.as_ref().filter(|_| arguments != "init");
        let workspace = workspace.map(|name| format!("TF_WORKSPACE={} ", names::shell_word(name)));
        let (tool, folder) = (self.tool(), names::shell_word(&self.name()));
        format!("{}{tool} -chdir={folder} {arguments}", workspace.unwrap_or_default())
    }

    pub fn machines_path(&self) -> PathBuf {
        let name = self.config.machines_file.as_deref();
        self.folder.join(name.unwrap_or("poolkeeper.auto.tfvars.json"))
    }

    pub fn var_files(&self) -> impl Iterator<Item = PathBuf> {
        self.config.var_files.iter().map(|file| resolve_path(&self.base, file))
    }

    pub fn journal(&self) -> Journal {
        Journal::in_root(&self.folder)
    }

    /// A JSON file that `init` wrote, or null.
    pub fn init_record(&self, name: &str) -> Value {
        let text = fs::read_to_string(self.data_folder().join(name)).unwrap_or_default();
        serde_json::from_str(&text).unwrap_or_default()
    }

    pub fn data_folder(&self) -> PathBuf {
        self.folder.join(variable(&self.config, "TF_DATA_DIR").unwrap_or(".terraform".into()))
    }

    pub fn has_local_state(&self) -> bool {
        let backend = &self.init_record("terraform.tfstate")["backend"]["type"];
        backend.is_null() || backend == "local"
    }

    /// The program, in the root and in the workspace.
    pub async fn program(&self) -> Result<Program, Failure> {
        self.check_backend()?;
        let Some(workspace) = &self.config.workspace else { return Ok(self.bare_program()) };
        self.workspace_exists.get_or_try_init(|| self.check_workspace(workspace)).await?;
        Ok(self.bare_program().env("TF_WORKSPACE", workspace))
    }

    fn check_backend(&self) -> Result<(), Failure> {
        let is_remote = self.init_record("terraform.tfstate")["backend"]["type"] == "remote";
        if !is_remote || variable(&self.config, "TF_FORCE_LOCAL_BACKEND").is_some() {
            return Ok(());
        }
        Err(Failure::refused(format!(
            "the root module in {} uses the `remote` backend, whose remote runs cannot save a plan \
             for poolkeeper to read; to have it only store the state, set TF_FORCE_LOCAL_BACKEND: \"1\" \
             under the provider's `env`",
            self.name()
        )))
    }

    /// The site's `varFiles` and then `last`, for a command that takes them in this version of the
    /// program. State encryption, ephemeral variables and a backend with variables need them again.
    pub async fn var_file_options(
        &self,
        command: &str,
        last: Option<&Path>,
    ) -> Result<Vec<OsString>, Failure> {
        let help = self.bare_program().args(command.split(' ')).arg("-help");
        if self.config.var_files.is_empty() || !self.output_of(help).await?.contains("-var-file") {
            return Ok(Vec::new());
        }
        let files = self.var_files().chain(last.map(Path::to_owned));
        Ok(files.flat_map(|file| ["-var-file".into(), file.into()]).collect())
    }

    fn bare_program(&self) -> Program {
        let program = Program::new(&self.program).in_folder(&self.folder);
        let program = program.env("TF_IN_AUTOMATION", "1").env("CHECKPOINT_DISABLE", "1");
        self.config.env.iter().fold(program, |program, (name, value)| program.env(name, value))
    }

    /// Most backends would make a mistyped workspace on first use, and it would be empty.
    async fn check_workspace(&self, workspace: &str) -> Result<(), Failure> {
        let options = self.var_file_options("workspace list", None).await?;
        let listed =
            self.output_of(self.bare_program().args(["workspace", "list"]).args(options)).await?;
        let known: Vec<&str> = listed.split_whitespace().filter(|word| *word != "*").collect();
        if known.contains(&workspace) {
            return Ok(());
        }
        Err(Failure::refused(format!(
            "the root module in {} has no workspace {workspace:?}; {}",
            self.name(),
            names::suggest(workspace, known)
        )))
    }

    pub fn start(&self, program: Program, out: File, err: File) -> Result<GentleChild, Failure> {
        program.spawn_gently(out, err).map_err(|error| Failure::refused(error.to_string()))
    }
}

fn variable(config: &Config, name: &str) -> Option<OsString> {
    config.env.get(name).map(OsString::from).or_else(|| std::env::var_os(name))
}

fn has_configuration(folder: &Path) -> bool {
    fs::read_dir(folder).into_iter().flatten().flatten().any(|entry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        [".tf", ".tofu"].iter().any(|end| name.trim_end_matches(".json").ends_with(end))
    })
}

fn find_program(config: &Config, base: &Path, root: &Path) -> Result<PathBuf, Failure> {
    let runs = |path: &PathBuf| {
        fs::metadata(path)
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let path = variable(config, "PATH").unwrap_or_default();
    let on_path = |name: &Path| {
        let places = std::env::split_paths(&path).map(|folder| folder.join(name));
        places.flat_map(std::path::absolute).find(runs)
    };
    if let Some(binary) = &config.binary {
        let found = match binary.components().count() {
            1 => on_path(binary),
            _ => Some(resolve_path(base, binary)).filter(runs),
        };
        return found.ok_or_else(|| {
            Failure::refused(format!(
                "there is no program {}; install it, or correct `binary` in the site file",
                binary.display()
            ))
        });
    }
    // Where both are installed, the lock file tells which of them the root is used to.
    let lock_file = fs::read_to_string(root.join(".terraform.lock.hcl")).unwrap_or_default();
    let order = match lock_file.contains("\"terraform init\"") {
        true => ["terraform", "tofu"],
        false => ["tofu", "terraform"],
    };
    order.into_iter().find_map(|name| on_path(Path::new(name))).ok_or_else(|| {
        Failure::refused(
            "neither tofu nor terraform is on the PATH; install one, or set `binary` in the site \
             file",
        )
    })
}
