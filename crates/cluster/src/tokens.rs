//! Bootstrap tokens: made on demand, short-lived, and revoked after use.

use std::collections::HashSet;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::config::Kubeconfig;
use poolkeeper_model::{Action, Finding, FindingKind, Interval, JoinToken, Snapshot, names};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use sha2::{Digest, Sha256};
use x509_parser::pem::Pem;

use crate::pods::Metadata;
use crate::{Cluster, Error, SYSTEM_NAMESPACE, random_text};

/// Its value says what the token is for: see [`TokenUse`].
const LABEL: &str = "poolkeeper.dev/join-token";
const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
/// The group that kubeadm lets ask for a node's certificate.
const GROUP: &str = "system:bootstrappers:kubeadm:default-node-token";

/// What a token was made for, which decides how long it lives and who revokes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TokenUse {
    /// One call of a joiner, by a random name.
    Batch(String),
    /// The user data of the Machine with this UID.
    Machine(String),
    /// The work with this handle, which outlives the engine, for at most this long.
    Work(String, Interval),
}

impl TokenUse {
    pub const BATCH_LIFE: Interval = Interval::seconds(15 * 60);

    /// What [`Cluster::left_tokens`] knows its tokens by.
    pub fn label(&self) -> String {
        match self {
            Self::Batch(name) => format!("batch-{name}"),
            Self::Machine(uid) => uid.clone(),
            Self::Work(handle, _) => format!("work-{}", &hex::encode(Sha256::digest(handle))[..24]),
        }
    }

    /// A machine needs longer, as it has yet to be made and booted.
    fn life(&self) -> Interval {
        match self {
            Self::Batch(_) => Self::BATCH_LIFE,
            Self::Machine(_) => Interval::seconds(45 * 60),
            Self::Work(_, life) => *life,
        }
    }
}

fn secrets() -> String {
    format!("/api/v1/namespaces/{SYSTEM_NAMESPACE}/secrets")
}

impl Cluster {
    /// Where nodes reach the API server, and the pins of its CA.
    pub async fn discovery(&self) -> Result<(String, Vec<String>), Error> {
        let info = self.find::<ConfigMap>(CLUSTER_INFO).await?.unwrap_or_default();
        info.data.and_then(|data| read_discovery(data.get("kubeconfig")?)).ok_or_else(|| {
            Error::Unusable(
                "the ConfigMap kube-public/cluster-info does not name the API server and its CA, so \
                 no node can join; on a control-plane host, run: kubeadm init phase bootstrap-token"
                    .into(),
            )
        })
    }

    pub async fn issue_token(&self, purpose: &TokenUse) -> Result<JoinToken, Error> {
        let (endpoint, ca_hashes) = self.discovery().await?;
        let (id, secret) = (random_text(6), random_text(16));
        let token = json!({
            "metadata": {"name": format!("bootstrap-token-{id}"), "labels": {LABEL: purpose.label()}},
            "type": "bootstrap.kubernetes.io/token",
            "stringData": {
                "description": "Made by poolkeeper for a join, and deleted after it.",
                "token-id": id,
                "token-secret": secret,
                "expiration": format!("{:.0}", purpose.life().after(self.now())),
                "usage-bootstrap-authentication": "true",
                "usage-bootstrap-signing": "true",
                "auth-extra-groups": GROUP,
            },
        });
        self.post::<IgnoredAny>(&secrets(), &token).await?;
        if matches!(purpose, TokenUse::Batch(_)) {
            // kubeadm would wait for the signature too, but looks only every five seconds.
            _ = tokio::time::timeout(Duration::from_secs(2), self.signed(&id)).await;
        }
        Ok(JoinToken { endpoint, ca_hashes, token: format!("{id}.{secret}").into() })
    }

    async fn signed(&self, id: &str) -> Result<(), Error> {
        let key = format!("jws-kubeconfig-{id}");
        let is_signed = |info: ConfigMap| info.data.is_some_and(|data| data.contains_key(&key));
        while !is_signed(self.get(CLUSTER_INFO).await?) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    pub async fn revoke_tokens(&self, purpose: &TokenUse) -> Result<(), Error> {
        let path = format!("{}?labelSelector={LABEL}%3D{}", secrets(), purpose.label());
        self.delete(&path, json!({})).await
    }

    /// Our tokens, but for those with these labels.
    pub async fn left_tokens(&self, awaited: &HashSet<String>) -> Result<Vec<LeftToken>, Error> {
        let mut tokens: Vec<LeftToken> =
            self.list(&secrets(), &format!("labelSelector={LABEL}")).await?;
        tokens.retain(|token| !awaited.contains(token.purpose()));
        Ok(tokens)
    }

    pub async fn revoke_token(&self, token: &LeftToken) -> Result<(), Error> {
        self.delete(&format!("{}/{}", secrets(), token.metadata.name), json!({})).await
    }
}

/// The labels of the tokens that outlive an engine.
pub fn awaited_tokens(snapshot: &Snapshot) -> HashSet<String> {
    let machines = || snapshot.machines.values();
    let booting =
        machines().filter(|machine| machine.status.has_user_data && !machine.status.is_joined());
    let joining = machines().filter(|machine| {
        machine.spec.role.holds_quorum()
            && machine.status.work.as_ref().is_some_and(|work| work.action == Action::Join)
    });
    let handles = machines().filter_map(|machine| machine.status.handle.clone());
    let handles = handles.chain(joining.map(|machine| machine.spec.uid.clone()));
    let running = handles.map(|handle| TokenUse::Work(handle, Interval::default()).label());
    let booting = booting.filter(|machine| !machine.is_leaving());
    booting.map(|machine| machine.spec.uid.clone()).chain(running).collect()
}

/// A token that nothing needs any more. Its name is half of it, and is never shown.
#[derive(Deserialize)]
pub struct LeftToken {
    metadata: Metadata,
    #[serde(default)]
    data: Expiry,
}

#[derive(Default, Deserialize)]
struct Expiry {
    expiration: Option<String>,
}

impl LeftToken {
    fn purpose(&self) -> &str {
        self.metadata.labels.get(LABEL).map_or("", String::as_str)
    }

    /// `None` once it has expired.
    pub fn finding(&self, now: Timestamp, cause: &str) -> Option<Finding> {
        let text = STANDARD.decode(self.data.expiration.as_ref()?).ok()?;
        let until =
            str::from_utf8(&text).ok()?.parse::<Timestamp>().ok().filter(|expiry| *expiry > now)?;
        let text = format!(
            "it lets a machine join the cluster until {until:.0}, and {cause}; to revoke it, run: \
             kubectl -n {SYSTEM_NAMESPACE} delete secrets -l {LABEL}={}",
            names::shell_word(self.purpose())
        );
        Some(Finding::warning(FindingKind::JoinTokenLeft, "a join token", text))
    }
}

fn read_discovery(kubeconfig: &str) -> Option<(String, Vec<String>)> {
    let cluster = Kubeconfig::from_yaml(kubeconfig).ok()?.clusters.into_iter().next()?.cluster?;
    let server: http::Uri = cluster.server?.parse().ok()?;
    let endpoint = format!("{}:{}", server.host()?, server.port_u16().unwrap_or(443));
    let bundle = STANDARD.decode(cluster.certificate_authority_data?).ok()?;
    let pin = |pem: Pem| {
        let digest = Sha256::digest(pem.parse_x509().ok()?.public_key().raw);
        Some(format!("sha256:{}", hex::encode(digest)))
    };
    let pins: Vec<String> =
        Pem::iter_from_buffer(&bundle).map(|pem| pin(pem.ok()?)).collect::<Option<_>>()?;
    (!pins.is_empty()).then_some((endpoint, pins))
}
