use std::path::PathBuf;

use clap::Args;
use poolkeeper_model::NodePool;
use poolkeeper_planner::Scope;

use super::Global;
use crate::change::{ChangeFlags, Intent, LossFlags, carry_out, intents, pools};
use crate::error::{Error, Result};
use crate::files::pools::{FILE_NAME, PoolsFile};
use crate::output::{self, shell_word};
use crate::session::Session;

/// Make the cluster what its pools ask for, finishing whatever was cut short
///
/// With a file, create or update the pools in it and work on those alone. A pool that the file leaves
/// out is never touched.
#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    flags: ChangeFlags,
    #[command(flatten)]
    losses: LossFlags,
}

impl Apply {
    pub async fn run(self, global: &Global) -> Result {
        let (session, intent) = self.source.read(global).await?;
        carry_out(session, intent.accepting(self.losses), &self.flags, global.output).await
    }
}

#[derive(Args)]
pub struct Source {
    /// A file of NodePools, or - for standard input [default: the pools already in the cluster]
    #[arg(long, short, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Work on this pool of the cluster's alone; may be repeated
    #[arg(long, value_name = "NAME", conflicts_with = "file")]
    pool: Vec<String>,
    /// Taken only to point to -f.
    #[arg(hide = true)]
    stray: Option<String>,
}

impl Source {
    pub async fn read(&self, global: &Global) -> Result<(Session, Intent)> {
        if let Some(word) = &self.stray {
            let word = shell_word(word);
            return Err(Error::usage(format!("a file is named with -f; write: -f {word}")));
        }
        let site = global.site()?;
        let Some(path) = &self.file else {
            let session = Session::open(site).await?;
            if !self.pool.is_empty() {
                self.pool.iter().try_for_each(|name| session.pool(name).map(drop))?;
                let scope = Scope::Pools(self.pool.iter().cloned().collect());
                let intent = intents::apply(&session.snapshot, scope);
                return Ok((session, intent));
            }
            let beside = session.site.path.with_file_name(FILE_NAME);
            if session.snapshot.pools.is_empty() && beside.is_file() {
                let file = shell_word(&beside.to_string_lossy());
                output::tell(format!(
                    "The cluster has no pools yet. To use those in {file}, add: -f {file}"
                ));
            }
            let intent = intents::apply(&session.snapshot, Scope::Everything);
            return Ok((session, intent));
        };
        let file = PoolsFile::load(path)?;
        let offers = site.offers();
        file.check(|pool| pool.problems_at(&offers))?;

        let mut session = Session::open(site).await?;
        let site = &session.snapshot.site;
        let providers =
            file.pools().map(|pool| pools::complete(&session.snapshot, pool)).filter_map(|pool| {
                let has_flavor = pool.spec.machine.flavor.is_some();
                let named =
                    site.provider_for(pool.spec.provider.as_deref()).ok().filter(|_| has_flavor);
                named
                    .map(|(name, _)| name.to_owned())
                    .or_else(|| pools::provider_to_grow(&session.snapshot, &pool))
            });
        let providers = providers.collect();
        session.observe(providers).await;

        let snapshot = &session.snapshot;
        let record = |written: &NodePool| {
            let mut pool = pools::complete(snapshot, written);
            let annotations = &mut pool.metadata.annotations;
            match written.spec.size {
                Some(size) => annotations.insert(pools::SIZE_FROM_FILE.into(), size.to_string()),
                None => annotations.remove(pools::SIZE_FROM_FILE),
            };
            pool
        };
        file.check(|written| pools::problems(snapshot, &record(written)))?;
        let scope = Scope::Pools(file.pools().map(|pool| pool.name().to_owned()).collect());
        let intent = Intent { pools: file.pools().map(record).collect(), ..Intent::new(scope) };
        Ok((session, intent))
    }
}
