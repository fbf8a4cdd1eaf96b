//! Runs the site's scripts around a node's life, whatever its joiner.

mod config;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use poolkeeper_exec::{ProcessError, Program, Script, Ssh};
use poolkeeper_model::{
    Checkpoint, Failure, Host, Moment, NodeScripts, Reporter, ScriptNode, ScriptView, lacks_secret,
};
use secrecy::{ExposeSecret, SecretString};

pub use self::config::{Config, SiteScript};
use crate::host::{COMMON, LOCK_WAIT, Subject, as_root, reporting};

/// As many as `run.sh` passes on.
const LINES_LOGGED: &str = "40";
/// `timeout` ends with one of these.
const TIMED_OUT: [&str; 2] = ["124", "137"];

pub struct SiteScripts {
    scripts: BTreeMap<String, SiteScript>,
    ssh: Ssh,
    /// The site file's folder.
    base: PathBuf,
}

/// One file of a script, for one node.
struct Call<'a> {
    name: &'a str,
    moment: Moment,
    node: &'a ScriptNode,
    script: &'a SiteScript,
    text: &'a str,
}

impl SiteScripts {
    pub fn new(scripts: BTreeMap<String, SiteScript>, ssh: Ssh, base: &Path) -> Self {
        Self { scripts, ssh, base: base.to_owned() }
    }

    fn call<'a>(
        &'a self,
        name: &'a str,
        moment: Moment,
        node: &'a ScriptNode,
    ) -> Result<Call<'a>, Failure> {
        let found =
            self.scripts.get(name).and_then(|script| Some((script, script.texts.get(&moment)?)));
        let missing =
            || Failure::refused(format!("the site file has no script {name:?} for {moment}"));
        let (script, text) = found.ok_or_else(missing)?;
        Ok(Call { name, moment, node, script, text })
    }

    async fn on_host(
        &self,
        call: &Call<'_>,
        host: &Host,
        log: &dyn Reporter,
    ) -> Result<(), Failure> {
        let script = call.for_host(&[COMMON, include_str!("guard.sh")])?;
        let mut session = as_root(self.ssh.connect(host).await?)?;
        session.pin()?;
        if host.host_key.is_none() && call.moment == Moment::BeforeJoin {
            log.checkpoint(Checkpoint::HostKey(session.host_key().to_string())).await?;
        }
        let limit = call.script.timeout.0.saturating_add(LOCK_WAIT + Duration::from_mins(1));
        let output = session.follow(&script, limit, reporting(log)).await?;
        let lines = Vec::from_iter(output.told("output"));
        match output.fact("status") {
            _ if output.succeeded() => call.conclude(&lines, None, log),
            Some(status) if TIMED_OUT.contains(&status) => {
                call.conclude(&lines, Some(call.overdue()), log)
            }
            Some(status) => call.conclude(&lines, Some(format!("ended with status {status}")), log),
            None => Err(Failure::refused(format!(
                "the script {} was not run on {session}: {}",
                call.name,
                output.last_words(2)
            ))),
        }
    }

    async fn here(&self, call: &Call<'_>, log: &dyn Reporter) -> Result<(), Failure> {
        let unwritten = |cause| {
            Failure::refused(format!("cannot make a copy of the script {}: {cause}", call.name))
        };
        let mut copy = tempfile::NamedTempFile::new().map_err(unwritten)?;
        copy.write_all(call.text.as_bytes()).map_err(unwritten)?;
        let first_line = call.text.lines().next().and_then(|line| line.strip_prefix("#!"));
        let mut words = first_line.unwrap_or_default().split_whitespace();
        // Into a file, which still has it when the script is killed at its timeout.
        let printed = tempfile::NamedTempFile::new().map_err(unwritten)?;
        let shell = Program::new("sh").args(["-c", r#"exec "$@" >"$0" 2>&1"#]).arg(printed.path());
        let mut program = shell
            .arg(words.next().unwrap_or("sh"))
            .args(words)
            .arg(copy.path())
            .in_folder(&self.base);
        let mut tail = Program::new("tail").args(["-n", LINES_LOGGED]).arg(printed.path());
        for (name, value) in call.variables() {
            program = program.env(name, value);
        }
        for (_, secret) in call.secrets()? {
            tail = tail.hiding(&secret);
        }
        let fault = match program.run(b"", call.script.timeout.0).await.map(|output| output.code) {
            Ok(Some(0)) => None,
            Ok(Some(status)) => Some(format!("ended with status {status}")),
            Ok(None) => Some("was killed".into()),
            Err(ProcessError::TimedOut { .. }) => Some(call.overdue()),
            Err(error) => Some(format!("did not run: {error}")),
        };
        let said = tail.run(b"", Duration::from_mins(1)).await.unwrap_or_default().stdout;
        call.conclude(&Vec::from_iter(said.lines().filter(|line| !line.is_empty())), fault, log)
    }
}

impl Call<'_> {
    fn variables(&self) -> [(&'static str, String); 5] {
        let node = self.node;
        [
            ("POOLKEEPER_EVENT", self.moment.to_string()),
            ("POOLKEEPER_NODE", node.name.clone()),
            ("POOLKEEPER_POOL", node.pool.clone()),
            ("POOLKEEPER_ZONE", node.zone.clone().unwrap_or_default()),
            ("POOLKEEPER_ADDRESS", node.address.clone().unwrap_or_default()),
        ]
    }

    fn secrets(&self) -> Result<Vec<(&str, SecretString)>, Failure> {
        let read = |variable: &str| match std::env::var(variable) {
            Ok(value) if !value.is_empty() && !value.contains(char::is_control) => Ok(value.into()),
            _ => Err(lacks_secret(self.name, variable)),
        };
        self.script
            .secret_env
            .iter()
            .map(|variable| Ok((variable.as_str(), read(variable)?)))
            .collect()
    }

    /// `checks` come before it.
    fn for_host(&self, checks: &[&'static str]) -> Result<Script, Failure> {
        let (node, secrets) = (self.node, self.secrets()?);
        // A Node's address is whatever its kubelet says, and each line here is a variable.
        let plain =
            self.variables().map(|(name, value)| format!("{name}={}\n", value.replace('\n', " ")));
        let secret =
            secrets.iter().map(|(name, value)| format!("{name}={}\n", value.expose_secret()));
        let script = Subject::new(&node.name, Some(&node.mark))?
            .given(Script::new(&[checks, &[include_str!("run.sh")]].concat()))
            .with("SCRIPT", self.name)
            .with("MOMENT", self.moment.to_string())
            .with("TEXT", self.text)
            .with("ENVIRONMENT", String::from_iter(plain.into_iter().chain(secret)))
            .with("SECONDS_ALLOWED", self.script.timeout.0.as_secs().to_string())
            .with("MACHINE_ID", node.machine_id.clone().unwrap_or_default());
        Ok(secrets.iter().fold(script, |script, (_, secret)| script.hiding(secret)))
    }

    fn overdue(&self) -> String {
        format!("was stopped at its timeout of {}", self.script.timeout)
    }

    fn conclude(
        &self,
        lines: &[&str],
        fault: Option<String>,
        log: &dyn Reporter,
    ) -> Result<(), Failure> {
        let Self { name, moment, node, .. } = self;
        lines.iter().for_each(|line| log.progress(&format!("{name}: {line}")));
        let Some(fault) = fault else { return Ok(()) };
        let last_words = lines.last().map(|line| format!(" ({line})")).unwrap_or_default();
        Err(Failure::blocked(format!(
            "the script {name} {fault} at {moment}{last_words}; fix it, and run: poolkeeper apply --pool {}",
            node.pool
        )))
    }
}

#[async_trait]
impl NodeScripts for SiteScripts {
    fn views(&self) -> BTreeMap<String, ScriptView> {
        self.scripts.iter().map(|(name, script)| (name.clone(), script.view())).collect()
    }

    async fn run(
        &self,
        script: &str,
        moment: Moment,
        node: &ScriptNode,
        log: &dyn Reporter,
    ) -> Result<(), Failure> {
        let call = self.call(script, moment, node)?;
        match (moment.is_on_host(), &node.host) {
            (false, _) => self.here(&call, log).await,
            (true, Some(host)) => self.on_host(&call, host, log).await,
            (true, None) => Err(Failure::try_later("its address is not known")),
        }
    }

    fn at_boot(&self, script: &str, node: &ScriptNode) -> Result<String, Failure> {
        let call = self.call(script, Moment::BeforeJoin, node)?;
        if !call.script.secret_env.is_empty() {
            return Err(Failure::refused(format!(
                "the script {script} has secrets, and any pod could read them in user data; give the pool a \
                 joiner without cloudInit, or have the script fetch them"
            )));
        }
        Ok(call.for_host(&[])?.render().expose_secret().to_owned())
    }
}
