//! The options that every command takes, and what they open.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use parking_lot::Mutex;
use poolkeeper_cluster::Cluster;
use poolkeeper_files::site::SiteFile;
use poolkeeper_model::Provider;
use poolkeeper_ops::{Session, connect};

use crate::error::Result;
use crate::output::Format;

#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The site file [default: the nearest poolkeeper.yaml in or above this folder]
    #[arg(
        long,
        global = true,
        env = "POOLKEEPER_SITE",
        hide_env_values = true,
        value_name = "FILE"
    )]
    pub site: Option<PathBuf>,
    /// How to print the result
    #[arg(
        long,
        short,
        global = true,
        value_enum,
        ignore_case = true,
        default_value_t,
        value_name = "FORMAT"
    )]
    pub output: Format,
    /// The providers that the command may have logged in to.
    #[arg(skip)]
    opened: Arc<Mutex<Vec<Arc<dyn Provider>>>>,
}

impl Global {
    /// For a command that another runs on its way.
    pub fn aside(site: PathBuf) -> Self {
        Self { site: Some(site), output: Format::Aside, opened: Arc::default() }
    }

    pub fn site(&self) -> Result<SiteFile> {
        let site = SiteFile::load(self.site.as_deref())?;
        self.opened.lock().extend(site.backends.providers.values().cloned());
        Ok(site)
    }

    /// A cloud that does not answer must not keep the command from ending.
    pub async fn close(&self) {
        let opened = std::mem::take(&mut *self.opened.lock());
        let closing = futures::future::join_all(opened.iter().map(|provider| provider.close()));
        _ = tokio::time::timeout(Duration::from_secs(3), closing).await;
    }

    pub async fn cluster(&self) -> Result<Cluster> {
        connect(&self.site()?).await
    }

    pub async fn session(&self) -> Result<Session> {
        Session::open(self.site()?).await
    }
}
