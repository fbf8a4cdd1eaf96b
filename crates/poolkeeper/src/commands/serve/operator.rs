//! Carries the HTTP server's requests to the thread that plans. A job that has been handed over is
//! finished even if its caller hangs up, so no intent is left half written.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use async_trait::async_trait;
use poolkeeper_engine::Standing;
use poolkeeper_model::{Approval, Flavor, Observed};
use poolkeeper_planner::Scope;
use poolkeeper_server::{
    Answer, Change, FlavorView, Health, Operator, Order, Outcome, ProviderFlavors, Refusal,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::{mpsc, oneshot, watch};

use super::desk::Desk;
use crate::change::{Intent, Plan, intents, pools};
use crate::commands::doctor::Doctor;
use crate::error::{Error, Exit, Result};
use crate::session::Session;

const PLANS_REMEMBERED: usize = 32;

pub enum Job {
    Take(Box<Order>, oneshot::Sender<Result<Answer>>),
    Flavors(oneshot::Sender<Result<Vec<ProviderFlavors>>>),
    Doctor(oneshot::Sender<Result<Value>>),
}

pub struct Hatch {
    jobs: mpsc::UnboundedSender<Job>,
    standing: watch::Receiver<Standing>,
}

impl Hatch {
    pub fn new(standing: watch::Receiver<Standing>) -> (Self, mpsc::UnboundedReceiver<Job>) {
        let (jobs, handed) = mpsc::unbounded_channel();
        (Self { jobs, standing }, handed)
    }

    async fn hand<T>(
        &self,
        job: impl FnOnce(oneshot::Sender<Result<T>>) -> Job,
    ) -> std::result::Result<T, Refusal> {
        let (reply, answer) = oneshot::channel();
        _ = self.jobs.send(job(reply));
        let answer = answer.await.map_err(|_| Refusal::unavailable("the server is stopping"))?;
        answer.map_err(|error: Error| match error.exit() {
            Exit::Usage => Refusal::invalid(error.text()),
            Exit::Blocked => Refusal::conflict(error.text()),
            _ => Refusal::unavailable(error.text()),
        })
    }
}

#[async_trait]
impl Operator for Hatch {
    async fn take(&self, order: Order) -> std::result::Result<Answer, Refusal> {
        self.hand(|reply| Job::Take(Box::new(order), reply)).await
    }

    async fn flavors(&self) -> std::result::Result<Vec<ProviderFlavors>, Refusal> {
        self.hand(Job::Flavors).await
    }

    async fn doctor(&self) -> std::result::Result<Value, Refusal> {
        self.hand(Job::Doctor).await
    }

    fn health(&self) -> Health {
        match *self.standing.borrow() {
            Standing::Leading => Health::Leading,
            Standing::Following(_) => Health::Following,
            Standing::Cut(_) => Health::Unready,
        }
    }
}

/// The plans of recent dry runs. A yes to one also covers what is left of it by then.
#[derive(Default)]
struct Shown(RefCell<VecDeque<(String, Value, Approval)>>);

impl Shown {
    /// What the records would be changed to, and what may be lost.
    fn terms(plan: &Plan) -> Value {
        json!([plan.changes, plan.approval.losses, plan.remembers])
    }

    fn digest(plan: &Plan) -> String {
        hex::encode(&Sha256::digest(json!([Self::terms(plan), plan.approval]).to_string())[..16])
    }

    fn keep(&self, plan: &Plan) {
        let mut all = self.0.borrow_mut();
        all.push_front((Self::digest(plan), Self::terms(plan), plan.approval.clone()));
        all.truncate(PLANS_REMEMBERED);
    }

    fn covers(&self, digest: &str, plan: &Plan) -> bool {
        let includes = |(own, terms, approval): &(String, Value, Approval)| {
            own == digest && *terms == Self::terms(plan) && approval.includes(&plan.approval)
        };
        digest == Self::digest(plan) || self.0.borrow().iter().any(includes)
    }
}

pub async fn work_off(desk: Rc<Desk>, mut jobs: mpsc::UnboundedReceiver<Job>) {
    let shown = Rc::new(Shown::default());
    while let Some(job) = jobs.recv().await {
        let (desk, shown) = (desk.clone(), shown.clone());
        tokio::task::spawn_local(async move {
            match job {
                Job::Take(order, reply) => _ = reply.send(take(&desk, &shown, *order).await),
                Job::Flavors(reply) => _ = reply.send(flavors(&desk).await),
                Job::Doctor(reply) => _ = reply.send(Doctor::report(desk.site.clone()).await),
            }
        });
    }
}

async fn take(desk: &Desk, shown: &Shown, order: Order) -> Result<Answer> {
    let (mut session, command) = (desk.session().await?, order.change.to_string());
    let (losses, remembers) = (order.losses, order.remember);
    let intent = Intent { losses, remembers, ..intent(&mut session, order.change).await? };
    let plan = Plan::make(&mut session, &intent).await?;
    let mut run = None;
    let outcome = if plan.is_blocked() {
        Outcome::Blocked
    } else if !plan.has_work() {
        Outcome::NothingToDo
    } else if order.dry_run {
        shown.keep(&plan);
        Outcome::Planned
    } else if order.approval.is_some_and(|digest| !shown.covers(&digest, &plan)) {
        shown.keep(&plan);
        Outcome::PlanChanged
    } else {
        let begun = desk.begin((&session, &intent, &plan), &order.caller, command).await?;
        run = Some(begun.metadata.name);
        Outcome::Begun
    };
    let blockers = plan.findings.iter().filter(|finding| finding.is_blocker()).cloned().collect();
    Ok(Answer { outcome, run, approval: Shown::digest(&plan), plan: json!(plan), blockers })
}

async fn intent(session: &mut Session, change: Change) -> Result<Intent> {
    match change {
        Change::Create(pool) => {
            pools::check(pool.problems())?;
            intents::create(session, *pool).await
        }
        Change::Update(name, edit, annotations) => {
            let mut intent = intents::update(session, &name, edit)?;
            intent
                .pools
                .iter_mut()
                .for_each(|it| it.metadata.annotations.extend(annotations.clone()));
            Ok(intent)
        }
        Change::Scale(name, size, remove) => intents::scale(session, &name, size, remove, false),
        Change::Roll(name, request) => intents::roll(session, &name, request).await,
        Change::Steer(name, steering) => intents::steer(session, &name, steering),
        Change::Apply(name) => {
            Ok(intents::apply(&session.snapshot, Scope::pool(session.pool(&name)?.name())))
        }
        Change::Delete(name) => intents::delete(session, &name),
        Change::Replace(node) => intents::replace(session, &node).await,
    }
}

async fn flavors(desk: &Desk) -> Result<Vec<ProviderFlavors>> {
    let mut session = desk.session().await?;
    session.observe(desk.site.backends.providers.keys().cloned().collect()).await;
    let view = |(name, Flavor { resources, monthly_price }): (&String, &Flavor)| FlavorView {
        name: name.clone(),
        cpu_millis: resources.cpu_millis,
        memory_bytes: resources.memory_bytes,
        gpus: resources.gpus,
        monthly_price: monthly_price.map(|cents| f64::from(cents) / 100.0),
    };
    let providers = session.snapshot.site.providers.iter().map(|(name, provider)| {
        let catalog =
            provider.answer().map(|Observed { catalog, .. }| catalog.clone()).unwrap_or_default();
        ProviderFlavors {
            provider: name.clone(),
            flavors: catalog.flavors.map(|flavors| flavors.iter().map(view).collect()),
            default_flavor: catalog.default_flavor,
            default_image: catalog.default_image,
            error: provider.observed.clone().and_then(std::result::Result::err),
        }
    });
    Ok(providers.collect())
}
