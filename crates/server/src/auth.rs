//! Who is calling, and whether they may.

use std::net::IpAddr;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use poolkeeper_cluster::{Cluster, Permission, User};
use sha2::{Digest, Sha256};

use crate::limits::{Rate, Recent};
use crate::{Keystone, Refusal};

/// How long a revoked token or right may still work.
const TRUSTED_FOR: Duration = Duration::from_secs(10);

type Fingerprint = [u8; 32];

/// On a request: the address that it came from.
#[derive(Clone, Copy)]
pub(crate) struct Peer(pub IpAddr);

/// On a response: the caller's name, for the log.
#[derive(Clone)]
pub(crate) struct AskedBy(pub String);

#[derive(Clone)]
pub(crate) struct Caller {
    /// As a Run records it.
    pub name: String,
    token: Fingerprint,
    power: Power,
}

#[derive(Clone)]
enum Power {
    Everything,
    Reading,
    Rbac(User),
}

pub(crate) struct Authenticator {
    cluster: Cluster,
    /// Digests are compared, so the time that takes says nothing of the token.
    own_token: Fingerprint,
    pub keystone: Option<Keystone>,
    known: Recent<Fingerprint, Caller>,
    rulings: Recent<(Fingerprint, Permission, Option<String>), bool>,
    reviews: Rate<IpAddr>,
}

fn fingerprint(token: &str) -> Fingerprint {
    Sha256::digest(token).into()
}

impl Authenticator {
    pub fn new(cluster: Cluster, own_token: &str, keystone: Option<Keystone>) -> Self {
        Self {
            cluster,
            own_token: fingerprint(own_token),
            keystone,
            known: Recent::default(),
            rulings: Recent::default(),
            reviews: Rate::new("unknown tokens from your address", 5, 100),
        }
    }

    /// A token is sent to only one issuer, Kubernetes or Keystone. The header that it came in says
    /// which.
    pub async fn identify(&self, headers: &HeaderMap, peer: IpAddr) -> Result<Caller, Refusal> {
        let text = |name: &str| headers.get(name)?.to_str().ok();
        let bearer = text(AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let token = bearer.map(|(_, token)| token).or(text("x-auth-token")).map(str::trim);
        let Some(token) = token.filter(|token| !token.is_empty()) else {
            return Err(Refusal::unauthorized(
                "a token is needed; send it as \"Authorization: Bearer TOKEN\" or X-Auth-Token",
            ));
        };

        let print = fingerprint(token);
        let caller = |name: String, power| Caller { name, token: print, power };
        if print == self.own_token {
            return Ok(caller(format!("token@{peer}"), Power::Everything));
        } else if let Some(known) = self.known.get(&print) {
            return Ok(known);
        }
        self.reviews.spend(peer)?;
        let found = match self.keystone.as_ref().filter(|_| bearer.is_none()) {
            Some(keystone) => keystone.owner_of(token).await?.map(|member| {
                let power = if member.may_write { Power::Everything } else { Power::Reading };
                caller(format!("keystone:{}", member.name), power)
            }),
            None => (self.cluster.owner_of(token).await.map_err(unchecked)?)
                .map(|user| caller(format!("kubernetes:{}", user.name()), Power::Rbac(user))),
        };
        let found =
            found.ok_or_else(|| Refusal::unauthorized("the token is wrong or has expired"))?;
        self.known.keep(print, found.clone(), TRUSTED_FOR);
        Ok(found)
    }

    pub async fn allows(
        &self,
        caller: &Caller,
        permission: Permission,
        name: Option<&str>,
    ) -> Result<bool, Refusal> {
        let user = match &caller.power {
            Power::Everything => return Ok(true),
            Power::Reading => return Ok(matches!(permission.verb, "get" | "list")),
            Power::Rbac(user) => user,
        };
        let key = (caller.token, permission, name.map(str::to_owned));
        if let Some(ruling) = self.rulings.get(&key) {
            return Ok(ruling);
        }
        let ruling = self.cluster.allows(user, permission, name).await.map_err(unchecked)?;
        self.rulings.keep(key, ruling, TRUSTED_FOR);
        Ok(ruling)
    }
}

/// The cause is for the log, since the caller is not known yet.
fn unchecked(error: poolkeeper_cluster::Error) -> Refusal {
    tracing::warn!(cause = %error, "Kubernetes cannot check a token");
    Refusal::unavailable("Kubernetes cannot check the token now; try again later")
}
