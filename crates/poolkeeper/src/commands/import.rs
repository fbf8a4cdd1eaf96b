use std::path::{Path, PathBuf};

use clap::Args;
use poolkeeper_cluster::{Access, Cluster};
use poolkeeper_model::{NodePool, names};
use poolkeeper_planner::group_nodes;
use serde_json::json;

use super::Global;
use crate::error::{Error, Exit, Result};
use crate::files::pools::{self, PoolsFile};
use crate::files::site::{self, SiteFile};
use crate::files::write_atomically;
use crate::output::table::table;
use crate::output::{self, or_blank, shell_word};
use crate::session;

/// Describe an existing kubeadm cluster in poolkeeper.yaml and pools.yaml
///
/// Groups the Nodes into pools: control-plane, default-worker, and any that their labels show. Nothing
/// in the cluster changes until `poolkeeper apply -f pools.yaml`. A site file that exists is kept.
#[derive(Args)]
pub struct Import {
    /// The kubeconfig for a new site file [default: as kubectl finds it]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context for a new site file [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Replace a pools.yaml that says something else
    #[arg(long)]
    force: bool,
    /// Show the pools and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Accepted for scripts: import never asks
    #[arg(long, short, hide = true)]
    yes: bool,
}

impl Import {
    pub async fn run(self, global: &Global) -> Result {
        let names_cluster = self.kubeconfig.is_some() || self.context.is_some();
        // A site further up is some other cluster's, if a cluster is named.
        let found =
            site::find(global.site.as_deref()).filter(|_| global.site.is_some() || !names_cluster);
        let site_path = found.unwrap_or(site::FILE_NAME.into());
        let (cluster, site_text) = if site_path.exists() {
            let cluster = session::connect(&SiteFile::load(Some(&site_path))?).await?;
            if names_cluster && self.connect().await?.info().uid != cluster.info().uid {
                return Err(Error::usage(format!(
                    "{} is for another cluster; import into an empty folder, or name a new file with --site",
                    site_path.display()
                )));
            }
            (cluster, None)
        } else {
            let cluster = self.connect().await?;
            let text = self.site_text(&cluster)?;
            SiteFile::of_text(&text, &site_path)?;
            (cluster, Some(text))
        };

        let snapshot = cluster.snapshot().await?;
        let mut grouping = group_nodes(&snapshot);
        if site_text.is_some() && !snapshot.machines.values().all(|machine| machine.spec.external) {
            let note = "the cluster's records name providers and joiners of an earlier site file; \
                        copy those into the new one";
            grouping.notes.push(note.into());
        }
        let pools_path = site_path.with_file_name(pools::FILE_NAME);
        let pools_text = pools::render(&grouping.pools)?;
        PoolsFile::of_text(&pools_path.to_string_lossy(), &pools_text)?;
        let keep_pools = self.says_the_same(&pools_path, &grouping.pools)?;

        let mut written = Vec::new();
        let files = [
            (&site_path, site_text, false),
            (&pools_path, Some(pools_text).filter(|_| !keep_pools), self.force),
        ];
        for (path, text, replace) in files.into_iter().filter(|_| !self.dry_run) {
            match text {
                Some(text) => {
                    write_atomically(path, &text, replace)?;
                    output::tell(format!("Wrote {}", path.display()));
                    written.push(path);
                }
                None => output::tell(format!("Kept {}", path.display())),
            }
        }

        let described: Vec<_> = grouping
            .pools
            .iter()
            .map(|pool| json!({"name": pool.name(), "spec": pool.spec}))
            .collect();
        let result = json!({"pools": described, "written": written.iter().map(|p| p.to_string_lossy()).collect::<Vec<_>>(), "notes": grouping.notes});
        global.output.print(&result, || overview(&grouping.pools))?;
        grouping
            .notes
            .iter()
            .for_each(|note| output::tell(format!("note: {}", output::inert(note))));
        if !self.dry_run {
            let site = global
                .site
                .as_ref()
                .map(|_| format!(" --site {}", shell_word(&site_path.to_string_lossy())));
            output::tell(format!(
                "The cluster is unchanged. To record these pools and label their nodes, run: poolkeeper{} apply -f {}",
                site.unwrap_or_default(),
                shell_word(&pools_path.to_string_lossy())
            ));
        }
        Ok(Exit::Done)
    }

    async fn connect(&self) -> Result<Cluster> {
        let access = Access { kubeconfig: self.kubeconfig.clone(), context: self.context.clone() };
        Ok(Cluster::connect(&access, None).await?)
    }

    /// Refuses a file that has been edited, unless it may be replaced.
    fn says_the_same(&self, path: &Path, pools: &[NodePool]) -> Result<bool> {
        let same = PoolsFile::load(path).is_ok_and(|file| file.pools().eq(pools));
        if path.exists() && !same && !self.force && !self.dry_run {
            return Err(Error::usage(format!(
                "{} exists and differs from the cluster, so nothing was written; move it away, or pass --force",
                path.display()
            )));
        }
        Ok(same)
    }

    fn site_text(&self, cluster: &Cluster) -> Result<String> {
        // A list in $KUBECONFIG is left to the variable.
        let from_environment =
            std::env::var_os("KUBECONFIG").map(PathBuf::from).filter(|path| path.is_file());
        let kubeconfig = self
            .kubeconfig
            .clone()
            .or(from_environment)
            .and_then(|path| std::path::absolute(path).ok());
        let mut kubernetes = json!({"context": cluster.context()});
        if let Some(path) = kubeconfig {
            kubernetes["kubeconfig"] = path.to_string_lossy().into();
        }
        // kubeadm calls its context kubernetes-admin@CLUSTER.
        let name = cluster
            .context()
            .rsplit('@')
            .next()
            .filter(|name| !name.is_empty())
            .unwrap_or("cluster");
        let head = json!({
            "apiVersion": poolkeeper_model::API_VERSION,
            "kind": "Site",
            "cluster": name,
            "clusterUID": cluster.info().uid,
            "kubernetes": kubernetes,
        });
        Ok(output::to_yaml(&head)? + include_str!("import-site.yaml"))
    }
}

fn overview(pools: &[NodePool]) -> String {
    let rows = pools.iter().map(|pool| {
        let spec = &pool.spec;
        let nodes = names::some_of(&spec.imported_nodes, 4);
        [
            pool.name().to_owned(),
            spec.role.to_string(),
            or_blank(&spec.size),
            or_blank(&spec.version),
            nodes,
        ]
    });
    table(["POOL", "ROLE", "SIZE", "VERSION", "IMPORTED"], rows)
}
