//! The site's scripts around a node's life. A pool names them, and only the site file says what
//! runs, when and where.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;

use crate::{Failure, Host, Mark, Reporter};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Display)]
pub enum Moment {
    #[display("beforeJoin")]
    BeforeJoin,
    #[display("nodeAdded")]
    NodeAdded,
    #[display("afterLeave")]
    AfterLeave,
    #[display("nodeRemoved")]
    NodeRemoved,
}

impl Moment {
    /// The others run where poolkeeper does.
    pub fn is_on_host(self) -> bool {
        matches!(self, Self::BeforeJoin | Self::AfterLeave)
    }
}

/// What a plan may know of a script.
#[derive(Clone, Debug, Default)]
pub struct ScriptView {
    /// Of the text of all its files.
    pub digest: String,
    pub moments: BTreeSet<Moment>,
    /// The variables of its secrets that this process lacks.
    pub unset: Vec<String>,
}

pub fn lacks_secret(script: &str, variable: &str) -> Failure {
    Failure::blocked(format!(
        "the script {script} needs ${variable}, as one line of text; set it where poolkeeper runs"
    ))
}

/// The node that a script is run for.
#[derive(Clone, Debug)]
pub struct ScriptNode {
    pub name: String,
    pub pool: String,
    pub mark: Mark,
    pub zone: Option<String>,
    pub address: Option<String>,
    /// For a script that runs there.
    pub host: Option<Host>,
    /// The host's /etc/machine-id, where nothing of poolkeeper's on it tells whose it is.
    pub machine_id: Option<String>,
}

#[async_trait]
pub trait NodeScripts: Send + Sync {
    /// By name.
    fn views(&self) -> BTreeMap<String, ScriptView>;

    /// A host notes what has ended well, and does not run that again. Its key is checkpointed first.
    async fn run(
        &self,
        script: &str,
        moment: Moment,
        node: &ScriptNode,
        log: &dyn Reporter,
    ) -> Result<(), Failure>;

    /// The same before a join, as one shell command for user data.
    fn at_boot(&self, script: &str, node: &ScriptNode) -> Result<String, Failure>;
}
