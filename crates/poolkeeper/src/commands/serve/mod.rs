//! `serve`: the engine on one task, the HTTP server on another, and all planning on this thread.

mod access;
mod autoscale;
mod controller;
mod desk;
mod operator;
mod repair;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use poolkeeper_engine::{Engine, Standing};
use poolkeeper_server::Server;
use serde_json::json;
use tokio::sync::{mpsc, watch};
use tokio::task::LocalSet;
use tokio_util::sync::CancellationToken;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use self::access::Access;
use self::autoscale::Autoscaler;
use self::desk::Desk;
use self::operator::Hatch;
use super::Global;
use crate::change::interrupted;
use crate::error::{Error, Exit, Result};
use crate::session::connect;

/// Run for good: the controller, the dashboard, the HTTP and Magnum APIs, autoscaling and auto-repair
///
/// Every request needs a token. The server's own comes from $POOLKEEPER_TOKEN, or else is made up and
/// printed. Kubernetes and Keystone tokens are taken too. Several replicas may run at once.
#[derive(Args)]
pub struct Serve {
    /// Where to listen; any address but loopback needs --tls-cert
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9511", value_parser = access::parse_address)]
    listen: SocketAddr,
    #[command(flatten)]
    access: Access,
    /// Stop once this file is gone
    #[arg(long, value_name = "FILE", hide = true)]
    while_exists: Option<PathBuf>,
}

impl Serve {
    pub async fn run(self, global: &Global) -> Result {
        let site = global.site()?;
        let (settings, made_up_token) = self.access.settings(self.listen, &site)?;
        let cannot = |cause: std::io::Error| {
            Error::failed(format!(
                "cannot listen on {}: {cause}; choose another with --listen",
                self.listen
            ))
        };
        let server = Server::bind(self.listen, settings).await.map_err(cannot)?;
        let url = server.url().map_err(cannot)?;
        let cluster = connect(&site).await?;
        cluster.install_crds().await?;
        let (backends, proof) = (site.backends.clone(), site.proof.clone());
        let engine = Engine::start(&cluster, site.offers(), backends, proof).await?;

        let stop = CancellationToken::new();
        let mut ending = std::pin::pin!(self.ending());
        // From here on a signal is caught.
        if futures::poll!(&mut ending).is_ready() {
            return Ok(Exit::Done);
        }
        let login = made_up_token.as_ref().map(|token| format!("#token={token}"));
        let dashboard = format!("{url}/{}", login.unwrap_or_default());
        let result = json!({"url": url, "dashboard": dashboard, "token": made_up_token});
        global.output.print(&result, || {
            format!(
                "Serving cluster {}.\n  Dashboard  {dashboard}\n  HTTP API   {url}/api/v1\n  Magnum     {url}/v1",
                site.cluster
            )
        })?;
        start_log();
        tracing::info!(url, cluster = site.cluster, version = env!("CARGO_PKG_VERSION"), "serving");

        let (tell_standing, standing) = watch::channel(Standing::Cut("starting".into()));
        let (hatch, jobs) = Hatch::new(standing.clone());
        let (notes, mut noted) = mpsc::unbounded_channel();
        let (tell_deciding, deciding) = watch::channel(false);
        let acting =
            tokio::spawn(engine.clone().serve(tell_standing, tell_deciding, notes, stop.clone()));
        let answering =
            tokio::spawn(server.run(engine.store().clone(), Arc::new(hatch), stop.clone()));
        let desk = Rc::new(Desk::new(site, engine));

        let until_stopped = async {
            tokio::select! {
                () = ending => {}
                () = tend_while_deciding(&desk, deciding) => {}
                () = log_standing(standing) => {}
                () = controller::log_runs(desk.store()) => {}
            }
            tracing::info!("stopping");
            stop.cancel();
            tokio::try_join!(acting, answering)
        };
        let log_notes = async move {
            while let Some(note) = noted.recv().await {
                tracing::info!("{}", note.text);
            }
        };
        let tasks = LocalSet::new();
        tasks.spawn_local(operator::work_off(desk.clone(), jobs));
        tasks.spawn_local(log_notes);
        let ended = tasks.run_until(until_stopped).await;
        ended.map_err(|error| Error::failed(format!("the server crashed: {error}")))?;
        tracing::info!("stopped");
        Ok(Exit::Done)
    }

    async fn ending(&self) {
        let file_gone = async {
            let Some(path) = &self.while_exists else { return std::future::pending().await };
            // It outlives the terminal of the command that started it.
            _ = nix::unistd::setsid();
            while path.exists() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::select! {
            () = interrupted() => {}
            () = file_gone => {}
        }
    }
}

/// Libraries are left out, since what they log has not been checked for secrets.
fn start_log() {
    let lines = tracing_subscriber::fmt::layer().json().flatten_event(true).with_target(false);
    let ours = Targets::new().with_target("poolkeeper", LevelFilter::INFO);
    _ = tracing_subscriber::registry()
        .with(lines.with_writer(std::io::stderr))
        .with(ours)
        .try_init();
}

/// Only one replica decides anything by itself. Returns if the engine has ended.
async fn tend_while_deciding(desk: &Desk, mut deciding: watch::Receiver<bool>) {
    let mut autoscaler = Autoscaler::new(desk);
    while deciding.wait_for(|decides| *decides).await.is_ok() {
        tracing::info!("deciding");
        let tending = async {
            tokio::join!(controller::run(desk), autoscaler.run(), repair::run(desk));
        };
        tokio::select! {
            biased;
            _ = deciding.changed() => tracing::info!("no longer deciding"),
            () = tending => {}
        }
    }
}

async fn log_standing(mut standing: watch::Receiver<Standing>) {
    while standing.changed().await.is_ok() {
        match &*standing.borrow_and_update() {
            Standing::Leading => tracing::info!("leading"),
            Standing::Following(leader) => tracing::info!(leader, "following"),
            Standing::Cut(cause) => tracing::warn!(cause, "not acting"),
        }
    }
}
