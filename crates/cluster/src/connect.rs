//! Finding the API server, and reading its version, its clock and the cluster's UID.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::config::{KubeConfigOptions, Kubeconfig};
use poolkeeper_model::{ClusterInfo, Meta, Version, names};
use serde::Deserialize;
use tokio::sync::Semaphore;

use crate::error::root_cause;
use crate::objects::Object;
use crate::servers::Servers;
use crate::{Error, SYSTEM_NAMESPACE};

const OLDEST_SERVER: Version = Version::new(1, 28, 0);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Bounds the connections that a large batch opens.
const PARALLEL_REQUESTS: usize = 32;

/// Which kubeconfig and context to use. What is left out is found as kubectl finds it.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// Other API servers of the cluster, each as host:port, for when the kubeconfig's is down.
    pub spares: Vec<String>,
}

#[derive(Clone)]
pub struct Cluster {
    pub(crate) servers: Arc<Servers>,
    pub(crate) slots: Arc<Semaphore>,
    context: Arc<str>,
    info: Arc<ClusterInfo>,
    /// How far the API server's clock is ahead of ours.
    clock_offset: SignedDuration,
}

impl Cluster {
    /// `name` is what to call the cluster; the default is the context's name.
    pub async fn connect(access: &Access, name: Option<&str>) -> Result<Self, Error> {
        let (mut config, context) = load(access).await?;
        // kube would retry a 429, which is how a budget refuses an eviction.
        config.default_retry = false;
        // As with kubectl, $HTTPS_PROXY is not for a server on this machine.
        let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
        let local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        let inherited = |proxy: &mut http::Uri| {
            let mut values = ["HTTPS_PROXY", "https_proxy"].into_iter().flat_map(std::env::var);
            values.any(|value| value.parse().is_ok_and(|named: http::Uri| named == *proxy))
        };
        config.proxy_url.take_if(|proxy| local && inherited(proxy));
        config.connect_timeout = Some(Duration::from_secs(8));
        let servers = Servers::new(config).map_err(|error| {
            let cause = root_cause(&error);
            Error::Kubeconfig(format!("cannot use the kubeconfig's context {context:?}: {cause}"))
        })?;
        servers.learn(access.spares.clone());
        let mut cluster = Self {
            servers: servers.into(),
            slots: Semaphore::new(PARALLEL_REQUESTS).into(),
            context: context.into(),
            info: Arc::default(),
            clock_offset: SignedDuration::ZERO,
        };
        let identity = tokio::time::timeout(CONNECT_TIMEOUT, cluster.read_identity()).await;
        let silent =
            |_| cluster.unreachable(format!("no answer in {}s", CONNECT_TIMEOUT.as_secs()));
        let (uid, version, clock_offset) = identity.map_err(silent)??;
        if version < OLDEST_SERVER {
            return Err(Error::Unusable(format!(
                "the cluster runs Kubernetes {version}, and poolkeeper needs {OLDEST_SERVER} or later"
            )));
        }
        let name = name.unwrap_or(&cluster.context).to_owned();
        cluster.info = ClusterInfo { name, uid, version }.into();
        cluster.clock_offset = clock_offset;
        Ok(cluster)
    }

    async fn read_identity(&self) -> Result<(String, Version, SignedDuration), Error> {
        let namespace = format!("/api/v1/namespaces/{SYSTEM_NAMESPACE}");
        let (system, version, clock_offset) =
            tokio::try_join!(self.get::<Object<Meta>>(&namespace), self.live_version(), async {
                Ok(self.read_clock().await.unwrap_or_default())
            })?;
        Ok((system.metadata.uid, version, clock_offset))
    }

    pub(crate) async fn live_version(&self) -> Result<Version, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Build {
            git_version: String,
        }
        let build: Build = self.get("/version").await?;
        Version::reported(&build.git_version).ok_or_else(|| {
            Error::Unusable(format!("cannot read the API server's version {:?}", build.git_version))
        })
    }

    /// The Date header counts whole seconds, so a small difference is no difference.
    async fn read_clock(&self) -> Option<SignedDuration> {
        let response = loop {
            let request = http::Request::get("/version").body(Vec::new().into()).ok()?;
            let server = self.servers.current();
            tokio::select! {
                response = server.client.send(request) => {
                    if response.is_ok() || !self.servers.reconsider(&server).await {
                        break response.ok()?;
                    }
                }
                () = self.servers.clone().replaced(server.clone()) => {}
            }
        };
        let date = response.headers().get(http::header::DATE)?.as_bytes();
        let theirs = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok()?;
        Some(theirs.duration_since(Timestamp::now())).filter(|offset| offset.as_secs().abs() > 2)
    }

    pub fn info(&self) -> &ClusterInfo {
        &self.info
    }

    /// The kubeconfig context in use.
    pub fn context(&self) -> &str {
        &self.context
    }

    /// The time by the API server's clock, which all engines therefore share.
    pub fn now(&self) -> Timestamp {
        let ours = Timestamp::now();
        ours.checked_add(self.clock_offset).unwrap_or(ours)
    }

    /// The API server that the kubeconfig names.
    pub fn named_server(&self) -> &str {
        &self.servers.named.url
    }

    /// The API server that stands in for that one, if one does.
    pub fn stand_in(&self) -> Option<String> {
        Some(self.servers.current().url.to_string()).filter(|url| url != self.named_server())
    }

    pub fn unreachable(&self, cause: String) -> Error {
        Error::Unreachable { server: self.servers.current().url.to_string(), cause }
    }
}

async fn load(access: &Access) -> Result<(kube::Config, String), Error> {
    let (read, source) = match &access.kubeconfig {
        Some(path) => (Kubeconfig::read_from(path), path.display().to_string()),
        None => match Kubeconfig::from_env().transpose() {
            Some(read) => (read, "in $KUBECONFIG".to_owned()),
            None => (Kubeconfig::read(), "~/.kube/config".to_owned()),
        },
    };
    // As with kubectl, a pod that has no kubeconfig is its service account.
    let is_unnamed = access.kubeconfig.is_none() && std::env::var_os("KUBECONFIG").is_none();
    if let (true, Err(_), Ok(config)) = (is_unnamed, &read, kube::Config::incluster()) {
        return Ok((config, "in-cluster".into()));
    }
    let unusable =
        |cause: String| Error::Kubeconfig(format!("cannot use the kubeconfig {source}: {cause}"));
    let kubeconfig = read.map_err(|error| {
        // A parser's message quotes the file, which holds credentials.
        let opening = matches!(error, kube::config::KubeconfigError::ReadConfig(..));
        let cause =
            if opening { root_cause(&error) } else { "it is not a valid kubeconfig".into() };
        unusable(format!("{cause}; name another with kubernetes.kubeconfig in the site file"))
    })?;

    let known = || kubeconfig.contexts.iter().map(|context| context.name.as_str());
    let context =
        access.context.clone().or(kubeconfig.current_context.clone()).ok_or_else(|| {
            unusable("it has no current context; set kubernetes.context in the site file".into())
        })?;
    if !known().any(|name| name == context) {
        let choices = names::suggest(&context, known());
        return Err(unusable(format!("it has no context {context:?}; {choices}")));
    }
    let options = KubeConfigOptions { context: Some(context.clone()), ..Default::default() };
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await;
    Ok((config.map_err(|error| unusable(error.to_string()))?, context))
}
