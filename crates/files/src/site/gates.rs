//! Gates: what the operator wants to be so before each node is taken.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use poolkeeper_cluster::{Cluster, ObjectQuery};
use poolkeeper_engine::Gate;
use poolkeeper_exec::{ProcessError, Program, resolve_path};
use poolkeeper_model::{Failure, Finding, FindingKind, Interval, Problem, names};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

const TIMEOUT: Interval = Interval::seconds(30 * 60);
const STEADY_FOR: Interval = Interval::seconds(10);
const COMMAND_LIMIT: Duration = Duration::from_mins(1);
const LONGEST_REASON: usize = 300;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Entry {
    /// What to look at. There must be such an object, and every one must pass.
    object: Option<ObjectQuery>,
    /// The type of one of its status.conditions.
    condition: Option<String>,
    /// One of its fields, such as status.ceph.health.
    field: Option<String>,
    /// The value that the field must have, or the condition's status. For that, the default is True.
    equals: Option<String>,
    /// In place of an object: a program and its arguments, which passes by exiting 0 within a minute.
    command: Option<Vec<String>>,
    /// The pools whose nodes it holds. The default is all.
    pools: Option<Vec<String>>,
    /// How long it may keep failing before the run is blocked. The default is 30m.
    timeout: Option<Interval>,
    /// How long it must keep passing. The default is 10s.
    steady_for: Option<Interval>,
}

struct SiteGate {
    name: String,
    entry: Entry,
    /// The site file's, in which a command runs.
    folder: PathBuf,
    kubeconfig: Option<PathBuf>,
}

impl Entry {
    pub fn build(
        &self,
        name: &str,
        base: &Path,
        kubeconfig: Option<&Path>,
    ) -> Result<Arc<dyn Gate>, Problem> {
        if let Some((fields, message)) = self.problem() {
            return Err(Problem::at(&[&["gates", name], &fields[..]].concat(), message));
        }
        let kubeconfig = kubeconfig.map(|path| resolve_path(base, path));
        let (name, folder) = (name.to_owned(), base.to_owned());
        Ok(Arc::new(SiteGate { name, entry: self.clone(), folder, kubeconfig }))
    }

    fn problem(&self) -> Option<(Vec<&'static str>, String)> {
        let at = |field, message: &str| Some((Vec::from_iter(field), message.to_owned()));
        let of_object = (&self.condition, &self.field, &self.equals);
        match (&self.object, &self.command, of_object) {
            _ if self.pools.as_ref().is_some_and(Vec::is_empty) => {
                at(Some("pools"), "this gate would hold no pool; name one, or leave the field out")
            }
            (Some(object), None, (Some(_), None, _) | (None, Some(_), Some(_))) => {
                object.problem().map(|(field, message)| (vec!["object", field], message))
            }
            (Some(_), None, (None, Some(_), None)) => {
                at(Some("field"), "say with equals what value it must have")
            }
            (Some(_), None, _) => {
                at(None, "a gate on an object needs either a condition or a field")
            }
            (None, Some(command), (None, None, None)) => match command.first() {
                Some(program) if !program.is_empty() => None,
                _ => at(Some("command"), "name a program, as in [./check.sh, --quick]"),
            },
            (None, Some(_), _) => {
                at(None, "a command passes by its exit status; remove condition, field and equals")
            }
            _ => at(None, "a gate needs either an object or a command"),
        }
    }

    /// What is not as it should be.
    fn objection(&self, object: &Value) -> Option<String> {
        let (what, found) = match (&self.condition, &self.field) {
            (Some(wanted), _) => {
                let mut conditions =
                    object["status"]["conditions"].as_array().into_iter().flatten();
                let condition = conditions.find(|condition| condition["type"] == **wanted);
                (format!("condition {wanted}"), condition.map(|condition| &condition["status"]))
            }
            (None, field) => {
                let field = field.as_deref().unwrap_or_default().trim_start_matches('.');
                (field.to_owned(), object.pointer(&format!("/{}", field.replace('.', "/"))))
            }
        };
        let found =
            found.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        let wanted = self.equals.as_deref().unwrap_or("True");
        // YAML makes a boolean of True, which then reads as true.
        let is_same = |found: &String| {
            found == wanted || (self.condition.is_some() && found.eq_ignore_ascii_case(wanted))
        };
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        match found {
            Some(found) if is_same(&found) => None,
            Some(found) => Some(format!("the {what} of {name} is {found}, not {wanted}")),
            None => Some(format!("{name} has no {what}")),
        }
    }
}

impl SiteGate {
    async fn look(&self, cluster: &Cluster, query: &ObjectQuery) -> Result<(), Failure> {
        let objects = cluster.objects(query).await?;
        if objects.is_empty() {
            let name = query.name.as_deref().unwrap_or("with those labels");
            return Err(Failure::blocked(format!("there is no {} {name}", query.kind)));
        }
        let objections: Vec<String> =
            objects.iter().filter_map(|object| self.entry.objection(object)).collect();
        let seen = names::some_of(&objections, 2);
        if objections.is_empty() { Ok(()) } else { Err(Failure::blocked(seen)) }
    }

    fn program(&self, name: &str) -> PathBuf {
        if name.contains('/') { resolve_path(&self.folder, Path::new(name)) } else { name.into() }
    }

    async fn run(&self, command: &[String], pool: &str, node: &str) -> Result<(), Failure> {
        let Some((name, arguments)) = command.split_first() else {
            return Err(Failure::refused("it has no command"));
        };
        let mut program =
            (Program::new(self.program(name)).args(arguments).in_folder(&self.folder))
                .env("POOLKEEPER_POOL", pool)
                .env("POOLKEEPER_NODE", node);
        if let Some(kubeconfig) = &self.kubeconfig {
            program = program.env("KUBECONFIG", kubeconfig);
        }
        // The message is stored in a record, so it must name neither the path nor the command.
        let output = program.run(&[], COMMAND_LIMIT).await.map_err(|error| match error {
            ProcessError::TimedOut { .. } => "its command did not end within a minute".to_owned(),
            ProcessError::Start { cause, .. } | ProcessError::Read { cause, .. } => {
                format!("its command cannot be run: {cause}")
            }
        });
        let output = output.map_err(Failure::blocked)?;
        if output.succeeded() {
            return Ok(());
        }
        let ending = output.code.map_or("was killed".into(), |code| format!("exited {code}"));
        Err(Failure::blocked(match output.last_words(1) {
            words if words.is_empty() => format!("its command {ending}"),
            words => format!("its command {ending}: {words}"),
        }))
    }
}

#[async_trait]
impl Gate for SiteGate {
    fn name(&self) -> &str {
        &self.name
    }

    fn applies_to(&self, pool: &str) -> bool {
        self.entry.pools.as_ref().is_none_or(|pools| pools.iter().any(|own| own == pool))
    }

    fn timeout(&self) -> Interval {
        self.entry.timeout.unwrap_or(TIMEOUT)
    }

    fn steady_for(&self) -> Interval {
        self.entry.steady_for.unwrap_or(STEADY_FOR)
    }

    async fn examine(&self, cluster: &Cluster) -> Option<Finding> {
        let Some(name) = self.entry.command.iter().flatten().next() else {
            let seen = self.check(cluster, "", "").await.err()?;
            let text = format!("it does not pass now, and no node goes until it does: {seen}");
            return Some(Finding::warning(FindingKind::GateFailed, &self.name, text));
        };
        which::which(self.program(name)).err()?;
        let text = format!(
            "its program is not there, or is not executable; in the site file, gates.{}.command \
             must have the program alone and then each argument, as in [./check.sh, --quick]",
            self.name
        );
        Some(Finding::blocker(FindingKind::GateFailed, &self.name, text))
    }

    async fn check(&self, cluster: &Cluster, pool: &str, node: &str) -> Result<(), Failure> {
        let result = match &self.entry.object {
            Some(query) => self.look(cluster, query).await,
            None => self.run(self.entry.command.as_deref().unwrap_or_default(), pool, node).await,
        };
        result.map_err(|Failure { kind, message, .. }| {
            Failure::new(kind, &message[..message.floor_char_boundary(LONGEST_REASON)])
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::super::tests::load;
    use super::*;

    #[test]
    fn a_field_or_a_condition_is_held_to_its_value() {
        let object = json!({
            "metadata": {"name": "main"},
            "status": {"ceph": {"health": "HEALTH_WARN"}, "up": 3, "conditions": [{"type": "Ready", "status": "True"}]},
        });
        let said = |entry: Value| {
            from_value::<Entry>(entry).unwrap().objection(&object).unwrap_or_default()
        };
        assert_eq!(said(json!({"condition": "Ready"})), "");
        assert_eq!(said(json!({"field": ".status.up", "equals": "3"})), "");
        assert_eq!(
            said(json!({"condition": "Ready", "equals": "False"})),
            "the condition Ready of main is True, not False"
        );
        assert_eq!(said(json!({"condition": "Synced"})), "main has no condition Synced");
        assert_eq!(
            said(json!({"field": "status.ceph.health", "equals": "HEALTH_OK"})),
            "the status.ceph.health of main is HEALTH_WARN, not HEALTH_OK"
        );
    }

    #[test]
    fn a_gate_that_could_never_be_judged_is_refused_at_its_line() {
        let object = "object: {apiVersion: v1, kind: Service}";
        for sound in [
            format!("{object}, field: spec.ports.0.port, equals: 80"),
            "command: [./up.sh, 3]".into(),
        ] {
            assert!(load(&format!("gates:\n  shop: {{{sound}}}\n")).is_ok(), "{sound}");
        }
        let cases = [
            (String::from("timeout: 1m"), "either an object or a command"),
            (object.into(), "either a condition or a field"),
            (format!("{object}, field: a"), "say with equals"),
            ("command: []".into(), "name a program"),
            ("command: [a], pools: []".into(), "would hold no pool"),
            (
                "object: {apiVersion: v1, kind: Pod, name: 'a?b'}, condition: Ready".into(),
                "cannot be an object's name",
            ),
        ];
        for (entry, words) in cases {
            let error = load(&format!("gates:\n  shop: {{{entry}}}\n")).err().unwrap().to_string();
            assert!(error.contains("poolkeeper.yaml:5:") && error.contains(words), "{error}");
        }
    }
}
