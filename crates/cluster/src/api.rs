//! Plain requests, with a time limit and errors that say what was being done.

use std::time::Duration;

use futures::{Stream, TryStreamExt};
use http::Method;
use kube::core::ListMeta;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use crate::error::{if_found, root_cause};
use crate::watch::Kind;
use crate::{Cluster, Error};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// After this long without an answer, the server is asked whether it is still there.
const SLOW: Duration = Duration::from_millis(1500);
const PAGE: u32 = 2500;
/// For a request about each of many objects.
pub(crate) const ASKED_AT_ONCE: usize = 8;
/// How often a request that the server turned away unread (429) is sent again.
const THROTTLE_RETRIES: u32 = 5;
/// Enough for a Deployment, whose controller writes its status at every change of its pods.
const CONFLICT_RETRIES: u32 = 20;

impl Cluster {
    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.request(Method::GET, path, None).await
    }

    pub(crate) async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        if_found(self.get(path).await)
    }

    /// Every page. `selector` is a query such as `labelSelector=a%3Db`, or empty.
    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        selector: &str,
    ) -> Result<Vec<T>, Error> {
        self.pages(path, selector).try_concat().await
    }

    /// Every object of a kind, in all namespaces.
    pub(crate) async fn list_all<T: Kind>(&self) -> Result<Vec<T>, Error> {
        self.list(T::PATH, "").await
    }

    /// Like [`Self::list`], but a page at a time, for lists that are too large to hold whole.
    pub(crate) fn pages<'a, T: DeserializeOwned>(
        &'a self,
        path: &'a str,
        selector: &'a str,
    ) -> impl Stream<Item = Result<Vec<T>, Error>> + use<'a, T> {
        #[derive(Deserialize)]
        struct Page<T> {
            metadata: ListMeta,
            items: Option<Vec<T>>,
        }
        futures::stream::try_unfold(Some(String::new()), move |position| async move {
            let Some(position) = position else { return Ok(None) };
            let query = format!("{path}?limit={PAGE}&continue={position}&{selector}");
            let page: Page<T> = self.get(&query).await?;
            let next = page.metadata.continue_.filter(|next| !next.is_empty());
            Ok(Some((page.items.unwrap_or_default(), next)))
        })
    }

    pub(crate) async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &Value,
    ) -> Result<T, Error> {
        self.request(Method::POST, path, Some(body)).await
    }

    /// A JSON merge patch. With `metadata.resourceVersion` in it, it applies to that version only.
    pub(crate) async fn patch<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &Value,
    ) -> Result<T, Error> {
        self.request(Method::PATCH, path, Some(body)).await
    }

    /// Deletes the object at `path`, with the given DeleteOptions. One that is gone is a success.
    pub(crate) async fn delete(&self, path: &str, options: Value) -> Result<(), Error> {
        if_found(self.request::<IgnoredAny>(Method::DELETE, path, Some(&options)).await).map(drop)
    }

    /// Adds these entries to a ConfigMap in kube-system, which is made if need be.
    pub(crate) async fn merge_into_config_map(&self, name: &str, data: Value) -> Result<(), Error> {
        let all = format!("/api/v1/namespaces/{}/configmaps", crate::SYSTEM_NAMESPACE);
        let map = json!({"metadata": {"name": name}, "data": data});
        let write = |_| async {
            match if_found(self.patch::<IgnoredAny>(&format!("{all}/{name}"), &map).await)? {
                Some(patched) => Ok(patched),
                None => self.post(&all, &map).await,
            }
        };
        retry_on_conflict(write).await.map(drop)
    }

    /// Deletes one particular object, and never a later one of the same name.
    pub(crate) async fn delete_uid(&self, path: &str, uid: &str) -> Result<(), Error> {
        match self.delete(path, json!({"preconditions": {"uid": uid}})).await {
            Err(error) if error.is_conflict() => Ok(()),
            other => other,
        }
    }

    async fn request<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, Error> {
        parse(&method, path, &self.request_text(&method, path, body).await?)
    }

    /// Not generic, so that it is compiled once and not for each type of answer.
    async fn request_text(
        &self,
        method: &Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<String, Error> {
        let mut attempt = 0;
        loop {
            let slot = self.slots.acquire().await;
            let asked = self.servers.current().url;
            let result = self.send_text(method, path, body).await;
            drop(slot);
            attempt += 1;
            // A write may have gone through, so only its caller can tell whether to repeat it.
            let has_moved = result.is_err() && self.servers.current().url != asked;
            if has_moved && method == Method::GET && attempt <= THROTTLE_RETRIES {
                continue;
            }
            let is_throttled = result.as_ref().is_err_and(|error| error.code() == Some(429));
            if attempt > THROTTLE_RETRIES || !is_throttled {
                return result;
            }
            tokio::time::sleep(Duration::from_millis(100 << attempt)).await;
        }
    }

    /// One request, at once and never repeated: for the Lease, which must not queue, and evictions.
    pub(crate) async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, Error> {
        parse(&method, path, &self.send_text(&method, path, body).await?)
    }

    async fn send_text(
        &self,
        method: &Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<String, Error> {
        let doing = describe(method, path);
        let content_type = match *method {
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header(http::header::CONTENT_TYPE, content_type)
            .header(http::header::USER_AGENT, concat!("poolkeeper/", env!("CARGO_PKG_VERSION")))
            .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())
            .map_err(|error| Error::Unusable(format!("cannot {doing}: {error}")))?;
        let server = self.servers.current();
        let given_up = async {
            tokio::time::sleep(SLOW).await;
            self.servers.reconsider(&server).await;
            self.servers.clone().replaced(server.clone()).await;
        };
        let silent = |cause: String| Error::Unreachable { server: server.url.to_string(), cause };
        let result = tokio::select! {
            result = tokio::time::timeout(REQUEST_TIMEOUT, server.client.request_text(request)) => match result {
                Ok(result) => result.map_err(|error| self.explain(doing, error)),
                Err(_) => Err(silent(format!("no answer in {}s", REQUEST_TIMEOUT.as_secs()))),
            },
            () = given_up => Err(silent("it stopped answering".into())),
        };
        // A server that has only just started knows no roles yet, and so refuses everybody.
        let result = match result {
            Err(Error::Refused { status, .. })
                if status.code == 403
                    && status.message.contains("cannot")
                    && !server.is_ready().await =>
            {
                Err(silent(format!("it is not ready, and says: {}", status.message)))
            }
            other => other,
        };
        let is_down =
            |error: &Error| matches!(error, Error::Unreachable { .. }) || error.code() >= Some(500);
        if result.as_ref().is_err_and(is_down) {
            self.servers.reconsider(&server).await;
        }
        result
    }

    /// Asks a kubelet or a pod through the API server. A failure does not mark that server as down.
    pub(crate) async fn through_server(
        &self,
        path: &str,
        limit: Duration,
    ) -> Result<String, Error> {
        let doing = describe(&Method::GET, path);
        let unusable = |cause: String| Error::Unusable(format!("cannot {doing}: {cause}"));
        let request = http::Request::get(path).body(Vec::new());
        let request = request.map_err(|error| unusable(error.to_string()))?;
        match tokio::time::timeout(limit, self.servers.current().client.request_text(request)).await
        {
            Ok(answer) => answer.map_err(|error| self.explain(doing.clone(), error)),
            Err(_) => Err(unusable(format!("no answer in {}s", limit.as_secs()))),
        }
    }

    pub(crate) fn explain(&self, doing: String, error: kube::Error) -> Error {
        match error {
            kube::Error::Api(status) => Error::Refused { doing, status },
            kube::Error::SerdeError(error) => unexpected_answer(&doing, &error),
            kube::Error::Auth(error) => Error::Kubeconfig(format!(
                "the kubeconfig's credentials failed: {}; try: kubectl get nodes",
                // An exec plugin's error goes on to quote its output.
                error.to_string().split([':', '\'']).next().unwrap_or_default().trim()
            )),
            other => self.unreachable(root_cause(&other)),
        }
    }
}

/// Repeats a read-modify-write while it loses to another writer. `attempt` is told whether it is a
/// retry, and so has to read the object again.
pub(crate) async fn retry_on_conflict<T, F: Future<Output = Result<T, Error>>>(
    attempt: impl Fn(bool) -> F,
) -> Result<T, Error> {
    let mut retries = 0;
    loop {
        match attempt(retries > 0).await {
            Err(error) if error.is_conflict() && retries < CONFLICT_RETRIES => retries += 1,
            result => return result,
        }
    }
}

/// The query for a label selector such as `app=web,tier!=db`.
pub(crate) fn label_query(selector: &str) -> String {
    let escaped: String = selector.bytes().map(|byte| format!("%{byte:02X}")).collect();
    format!("labelSelector={escaped}")
}

fn parse<T: DeserializeOwned>(method: &Method, path: &str, answer: &str) -> Result<T, Error> {
    serde_json::from_str(answer).map_err(|error| unexpected_answer(&describe(method, path), &error))
}

fn unexpected_answer(doing: &str, error: &serde_json::Error) -> Error {
    Error::Unusable(format!("cannot {doing}: the answer is not as expected: {error}"))
}

/// "create namespaces/kube-system/pods", from a method and a path.
fn describe(method: &Method, path: &str) -> String {
    let verb = match *method {
        Method::GET => "read",
        Method::POST => "create",
        Method::DELETE => "delete",
        _ => "change",
    };
    let path = path.split('?').next().unwrap_or(path);
    let object = path.split_once("/v1/").map_or(path, |(_, object)| object);
    // A bootstrap token's name is half of the token.
    format!("{verb} {}", object.split("bootstrap-token-").next().unwrap_or(object))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn only_a_conflict_is_retried_and_not_for_ever() {
        let attempts_at = async |error: fn(String) -> Error| {
            let attempts = Cell::new(0);
            let result = retry_on_conflict(|is_retry| {
                assert_eq!(is_retry, attempts.replace(attempts.get() + 1) > 0);
                async { Err::<(), _>(error(String::new())) }
            });
            assert!(result.await.is_err());
            attempts.get()
        };
        assert_eq!(attempts_at(Error::Changed).await, 1 + CONFLICT_RETRIES);
        assert_eq!(attempts_at(Error::Unusable).await, 1);
    }
}
