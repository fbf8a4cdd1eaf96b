//! Asking the API server who owns a token, and what that user may do.

use k8s_openapi::api::authentication::v1::{TokenReview, UserInfo};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use serde_json::json;

use crate::{Cluster, Error};

const TOKENS: &str = "/apis/authentication.k8s.io/v1/tokenreviews";
const ACCESS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";

/// As a TokenReview describes one.
#[derive(Clone, Debug)]
pub struct User(UserInfo);

/// One verb of RBAC, across all namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Permission {
    pub verb: &'static str,
    pub group: &'static str,
    pub resource: &'static str,
}

impl User {
    pub fn name(&self) -> &str {
        self.0.username.as_deref().unwrap_or_default()
    }
}

impl Cluster {
    /// `None` for a token that the cluster does not accept.
    pub async fn owner_of(&self, token: &str) -> Result<Option<User>, Error> {
        let review: TokenReview = self.post(TOKENS, &json!({"spec": {"token": token}})).await?;
        let accepted = review.status.filter(|status| status.authenticated == Some(true));
        Ok(accepted.and_then(|status| status.user).map(User))
    }

    /// With a name, a rule for that one object will do.
    pub async fn allows(
        &self,
        User(user): &User,
        Permission { verb, group, resource }: Permission,
        name: Option<&str>,
    ) -> Result<bool, Error> {
        let spec = json!({
            "user": user.username,
            "uid": user.uid,
            "groups": user.groups,
            "extra": user.extra,
            "resourceAttributes": {"verb": verb, "group": group, "resource": resource, "name": name},
        });
        let review: SubjectAccessReview = self.post(ACCESS, &json!({"spec": spec})).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }
}
