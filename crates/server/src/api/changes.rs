//! The routes that change a pool. Each is planned first, and takes the same terms.

use axum::http::StatusCode;
use poolkeeper_model::{Labels, Losses, NewPool, Remedy, Steering, names};
use poolkeeper_ops::Change;
use poolkeeper_ops::service::{Order, Outcome};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::Refusal;
use crate::call::{self, Call, Nothing, Reply};
use crate::routes::{UPDATE_MACHINE, UPDATE_POOL};

/// A misspelt `dryRun` must not turn into a change, so nothing unknown is let pass.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub(super) struct Terms {
    /// Give the plan and its forecast, and change nothing.
    dry_run: bool,
    /// From a dry run's answer. With it, nothing is done beyond that plan.
    approval: Option<String>,
    /// The losses that drains may accept, with commas between: deleteEmptyDirData, deleteBarePods,
    /// deleteLocalVolumes, waitForBudgets, ignoreBudgets, allowPendingPods, ignoreDoNotEvict,
    /// interruptJobs. Each covers only what the plan names.
    accept: String,
    /// Accept the same of those workloads and volumes from now on, in every pool.
    remember: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Resize {
    size: u32,
    /// Nodes that must be among those that go.
    #[serde(default)]
    remove: Vec<String>,
}

impl Terms {
    fn losses(&self) -> Result<Losses, Refusal> {
        let mut words = self.accept.split(',').map(str::trim).filter(|word| !word.is_empty());
        words.try_fold(Losses::default(), |losses, word| {
            let named = serde_json::from_value(json!({word: true})).unwrap_or_default();
            if named == Losses::default() {
                let schema = schemars::schema_for!(Losses);
                let known = schema.get("properties").and_then(|fields| fields.as_object());
                let known = known.into_iter().flat_map(|fields| fields.keys()).map(String::as_str);
                let advice = names::suggest(word, known);
                return Err(Refusal::invalid(format!("accept: {word:?} is no loss; {advice}")));
            }
            Ok(losses.or(named))
        })
    }
}

fn as_parameter(remedy: Remedy) -> String {
    match remedy {
        Remedy::Accept(kind) => format!("add accept={kind} to the query"),
        Remedy::AllowEvenSize => remedy.as_field(),
    }
}

async fn submit(call: &Call, change: Change) -> Reply {
    let terms: Terms = call.query()?;
    let losses = terms.losses()?;
    let Terms { dry_run, approval, remember, .. } = terms;
    if remember && losses == Losses::default() {
        let message = "remember: there is nothing to remember; name a loss in accept";
        return Err(Refusal::invalid(message));
    } else if remember && !call.state.authenticator.allows(&call.caller, UPDATE_POOL, None).await? {
        let name = &call.caller.name;
        let message = format!("{name} may not update every pool, which remembering a loss needs");
        return Err(Refusal::forbidden(message));
    }
    let order = Order { losses, remember, dry_run, approval, ..call.order(change) };
    let answer = call.state.service.submit(order).await?;
    match (Refusal::of_answer(&answer, as_parameter).filter(|_| !dry_run), answer.outcome) {
        (Some(refusal), _) => Err(Refusal { details: json!(answer), ..refusal }),
        (None, Outcome::Begun) => call::json(StatusCode::ACCEPTED, answer),
        (None, _) => call::ok(answer),
    }
}

async fn existing_pool(call: &Call) -> Result<String, Refusal> {
    Ok(call.pool(&call.state.snapshot().await?)?.name().to_owned())
}

pub(super) async fn create(call: Call) -> Reply {
    let new: NewPool = call.body()?;
    if call.state.snapshot().await?.pools.contains_key(&new.name) {
        let message = format!("the pool {} exists already; choose another name", new.name);
        return Err(Refusal::conflict(message));
    }
    submit(&call, Change::Create(Box::new(new.into()))).await
}

pub(super) async fn update(call: Call) -> Reply {
    let (pool, edit) = (existing_pool(&call).await?, call.body()?);
    submit(&call, Change::Update { pool, edit, annotations: Labels::new() }).await
}

pub(super) async fn scale(call: Call) -> Reply {
    let Resize { size, remove } = call.body()?;
    submit(&call, Change::scale(&existing_pool(&call).await?, size, remove)).await
}

pub(super) async fn roll(call: Call) -> Reply {
    submit(&call, Change::Roll { pool: existing_pool(&call).await?, request: call.body()? }).await
}

pub(super) async fn steer(call: Call, steering: Steering) -> Reply {
    call.body::<Nothing>()?;
    submit(&call, Change::Steer { pool: existing_pool(&call).await?, steering }).await
}

pub(super) async fn apply(call: Call) -> Reply {
    call.body::<Nothing>()?;
    submit(&call, Change::Apply { pools: vec![existing_pool(&call).await?] }).await
}

pub(super) async fn delete(call: Call) -> Reply {
    call.body::<Nothing>()?;
    submit(&call, Change::Delete { pool: existing_pool(&call).await? }).await
}

pub(super) async fn upgrade(call: Call) -> Reply {
    if !call.state.authenticator.allows(&call.caller, UPDATE_MACHINE, None).await? {
        let name = &call.caller.name;
        return Err(Refusal::forbidden(format!(
            "{name} may not update every machine, which an upgrade needs"
        )));
    }
    submit(&call, Change::Upgrade(call.body()?)).await
}

pub(super) async fn replace(call: Call) -> Reply {
    call.body::<Nothing>()?;
    let node = call.part("node");
    if !call.state.store.read(|snapshot| snapshot.machines.contains_key(node)) {
        return Err(Refusal::not_found(format!("no pool has a node {node:?}; see /api/v1/nodes")));
    }
    submit(&call, Change::Replace { node: node.to_owned() }).await
}
