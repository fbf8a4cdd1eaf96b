//! Running `plan`, `show` and `apply`, and saying why one failed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::PathBuf;
use std::process::Output;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use itertools::Itertools;
use poolkeeper_exec::{Program, Redactor};
use poolkeeper_model::{Failure, FailureKind, FindingKind, names};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::config::names_a_secret;
use super::edit::{Edit, unwritable};
use super::log::{Diagnostic, Log};
use super::machines::Machines;
use super::plan::{Plan, State};
use super::root::Root;
use super::scratch::Scratch;
use super::{MACHINES, USER_DATA};

/// Between the attempts at a plan that a busy cloud turned away.
const PAUSES_IN_MILLISECONDS: [u64; 4] = [500, 1000, 2000, 4000];
const FOLLOW: Duration = Duration::from_millis(400);
/// Masking anything shorter would garble the errors, and hide no secret.
const SHORTEST_SECRET: usize = 8;

/// What to plan. The default takes no lock, and so changes nothing.
#[derive(Clone, Default)]
pub(super) struct Planning<'a> {
    pub machines: Machines,
    pub user_data: BTreeMap<&'a str, &'a SecretString>,
    pub refresh_only: bool,
    pub locks: bool,
    pub targets: Vec<String>,
    /// Plan as if these had been made.
    pub edits: &'a [Edit],
}

/// A plan, and its file for as long as this lives.
pub(super) struct Saved {
    pub plan: Plan,
    file: PathBuf,
    /// The file with our own variables.
    variables: PathBuf,
    redactor: Redactor,
    _scratch: Scratch,
}

/// A failure, with what `preflight` and a batch need to know of it.
pub(super) struct PlanFailure {
    pub failure: Failure,
    pub kind: FindingKind,
    pub errors: Vec<Diagnostic>,
}

impl From<Failure> for PlanFailure {
    fn from(failure: Failure) -> Self {
        Self { failure, kind: FindingKind::ProviderUnready, errors: Vec::new() }
    }
}

impl From<PlanFailure> for Failure {
    fn from(problem: PlanFailure) -> Self {
        problem.failure
    }
}

impl Root {
    pub async fn plan(&self, planning: &Planning<'_>) -> Result<Saved, PlanFailure> {
        for pause in PAUSES_IN_MILLISECONDS.map(Duration::from_millis) {
            match self.plan_once(planning).await {
                Err(problem) if problem.failure.kind.is_transient() => {
                    tokio::time::sleep(pause).await
                }
                result => return result,
            }
        }
        self.plan_once(planning).await
    }

    async fn plan_once(&self, planning: &Planning<'_>) -> Result<Saved, PlanFailure> {
        let scratch = Scratch::new()?;
        let mut variables = json!({MACHINES: planning.machines});
        for (name, data) in &planning.user_data {
            variables[USER_DATA][name] = data.expose_secret().into();
        }
        let variables = scratch.write("poolkeeper.tfvars.json", &variables.to_string())?;
        let file = scratch.path("plan");
        let folder = match planning.edits {
            [] => self.folder.clone(),
            edits => scratch.shadow(&self.folder, edits)?,
        };

        let mut program = self.program().await?.in_folder(&folder).arg("plan");
        program = program.args(self.options(planning.locks)).arg("-out").arg(&file);
        // The last file wins, so ours overrides the one in the root.
        for path in self.var_files().chain([variables.clone()]) {
            program = program.arg("-var-file").arg(path);
        }
        program = program.args(planning.refresh_only.then_some("-refresh-only"));
        program = program.args(planning.targets.iter().map(|target| format!("-target={target}")));
        let ran = self.run(program).await?;
        let redactor = redactor(planning.user_data.values());
        if !ran.status.success() {
            let errors =
                errors_of(Log::parse(&ran.stdout, &redactor).errors, &ran.stderr, &redactor);
            let failure = self.explain("plan", &errors);
            return Err(PlanFailure { errors, ..failure.into() });
        }
        let show = self.program().await?.in_folder(&folder).args(["show", "-json"]);
        let show = show.args(self.var_file_options("show", None).await?).arg(&file);
        let plan: Plan = self.json_of(show).await?;
        plan.check_declarations(&self.name())?;
        Ok(Saved { plan, file, variables, redactor, _scratch: scratch })
    }

    /// The state as it is stored.
    pub async fn state(&self) -> Result<State, Failure> {
        let show = self.program().await?.args(["show", "-json"]);
        self.json_of(show.args(self.var_file_options("show", None).await?)).await
    }

    /// Applies that very plan, with its events going to `log`, the journal's. The log that comes
    /// back has errors unless all went well.
    pub async fn apply(
        &self,
        saved: &Saved,
        log: File,
        follow: &(dyn Fn(&Log) + Sync),
    ) -> Result<Log, Failure> {
        let program = self.program().await?.arg("apply").args(self.options(true));
        let files = self.var_file_options("apply", Some(&saved.variables)).await?;
        let program = program.args(files).arg(&saved.file);
        let (stderr, mut stderr_file) = unnamed_file()?;
        let mut child = self.start(program, log, stderr)?;
        let read = || self.journal().log(&saved.redactor);
        let status = loop {
            match tokio::time::timeout(FOLLOW, child.wait()).await {
                Ok(status) => break status,
                Err(_) => follow(&read()),
            }
        };
        let mut log = read();
        if !status.is_ok_and(|status| status.success()) {
            let stderr = contents(&mut stderr_file).unwrap_or_default();
            log.errors = errors_of(log.errors, &stderr, &saved.redactor);
        }
        Ok(log)
    }

    fn options(&self, locks: bool) -> Vec<String> {
        let lock = match locks {
            true => format!("-lock-timeout={}", self.config.lock_timeout()),
            false => "-lock=false".into(),
        };
        let parallelism = self.config.parallelism.map(|most| format!("-parallelism={most}"));
        ["-json".into(), "-input=false".into(), lock].into_iter().chain(parallelism).collect()
    }

    async fn run(&self, program: Program) -> Result<Output, Failure> {
        let ((out, mut stdout), (err, mut stderr)) = (unnamed_file()?, unnamed_file()?);
        let status = self.start(program, out, err)?.wait().await;
        let ran = status.and_then(|status| {
            Ok(Output { status, stdout: contents(&mut stdout)?, stderr: contents(&mut stderr)? })
        });
        ran.map_err(|error| Failure::refused(format!("cannot read from {}: {error}", self.tool())))
    }

    pub async fn output_of(&self, program: Program) -> Result<String, Failure> {
        let ran = self.run(program.env("TF_CLI_ARGS", "-no-color")).await?;
        if ran.status.success() {
            return Ok(String::from_utf8_lossy(&ran.stdout).into_owned());
        }
        Err(self.explain("read the state", &errors_of(Vec::new(), &ran.stderr, &redactor([]))))
    }

    async fn json_of<T: DeserializeOwned>(&self, program: Program) -> Result<T, Failure> {
        let text = self.output_of(program).await?;
        // A warning may come before the document. The parser's own words could quote a secret.
        let document = text.lines().find(|line| line.starts_with('{')).unwrap_or_default();
        serde_json::from_str(document).map_err(|_| {
            Failure::refused(format!(
                "`{} show -json` printed something that poolkeeper cannot read; it needs OpenTofu, \
                 or Terraform 1.4 or later",
                self.tool()
            ))
        })
    }

    /// One message, however many resources ran into the same thing.
    pub fn explain(&self, verb: &str, errors: &[Diagnostic]) -> Failure {
        let (tool, root) = (self.tool(), self.name());
        if let Some(lock) = errors.iter().find(|error| error.is_lock()) {
            return self.explain_lock(lock);
        } else if errors.iter().any(Diagnostic::needs_init) {
            return Failure::refused(format!(
                "the root module in {root} is not initialised, or has changed since; run: {}",
                self.command("init")
            ));
        } else if let Some(error) = errors.iter().find(|error| error.is_about_credentials()) {
            return Failure::refused(format!(
                "the credentials of the root module in {root} were refused ({}); export those that \
                 you would for {tool}, or correct its provider block",
                error.describe()
            ));
        }
        let distinct = errors.iter().unique_by(|error| &error.summary);
        let texts = distinct.map(Diagnostic::describe).collect_vec();
        let kinds = || errors.iter().map(Diagnostic::kind);
        let kind = kinds().find(|kind| !kind.is_transient()).or(kinds().next());
        let kind = kind.unwrap_or(FailureKind::Refused);
        let advice = match kind {
            FailureKind::OutOfQuota => "; choose a smaller size, or have the quota raised",
            _ => "",
        };
        let text = format!("{tool} could not {verb} in {root}: {}", names::some_of(&texts, 3));
        Failure::new(kind, text + advice)
    }

    fn explain_lock(&self, error: &Diagnostic) -> Failure {
        let Some(id) = error.lock_field("ID:") else {
            return Failure::blocked(format!("cannot lock the state: {}", error.describe()));
        };
        let field = |name| error.lock_field(name).unwrap_or("unknown");
        Failure::blocked(format!(
            "the state is still locked after {}, by {} (for {}, since {}); let that run finish, or \
             if you are sure that it is dead, run: {}",
            self.config.lock_timeout(),
            field("Who:"),
            field("Operation:").trim_start_matches("OperationType").to_lowercase(),
            field("Created:"),
            self.command(&format!("force-unlock {}", names::shell_word(id)))
        ))
    }
}

/// A program that failed without an event has said why on standard error, or was killed.
fn errors_of(errors: Vec<Diagnostic>, stderr: &[u8], redactor: &Redactor) -> Vec<Diagnostic> {
    if !errors.is_empty() {
        return errors;
    }
    let stderr = String::from_utf8_lossy(stderr);
    let from = stderr.find("Error: ").map_or(0, |at| at + "Error: ".len());
    let summary = match stderr[from..].trim() {
        "" => "it ended without saying why".into(),
        said => redactor.redact(said),
    };
    vec![Diagnostic { summary, ..Diagnostic::default() }]
}

/// Knows the user data, also as clouds echo it, and the secrets in our environment.
fn redactor<'a>(user_data: impl IntoIterator<Item = &'a &'a SecretString>) -> Redactor {
    let mut secrets = Vec::new();
    for data in user_data.into_iter().map(|data| data.expose_secret()) {
        secrets.extend(data.lines().map(String::from).chain([BASE64_STANDARD.encode(data)]));
    }
    let secret = std::env::vars_os().filter(|(name, _)| names_a_secret(&name.to_string_lossy()));
    secrets.extend(secret.filter_map(|(_, value)| value.into_string().ok()));
    let mut redactor = Redactor::default();
    for secret in secrets.into_iter().filter(|secret| secret.trim().len() >= SHORTEST_SECRET) {
        redactor.add(&secret.into());
    }
    redactor
}

/// Two handles on a file that has no name: one for the program, and one to read it by.
fn unnamed_file() -> Result<(File, File), Failure> {
    let both = tempfile::tempfile().and_then(|file| Ok((file.try_clone()?, file)));
    both.map_err(|error| unwritable(&std::env::temp_dir(), &error))
}

fn contents(file: &mut File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}
