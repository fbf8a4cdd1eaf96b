//! Plain requests, with a time limit and errors that say what was being done.

use std::time::Duration;

use futures::{Stream, TryStreamExt};
use http::Method;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use crate::error::{if_found, root_cause};
use crate::{Cluster, Error};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// After this long without an answer, the server is asked whether it is still there.
const SLOW: Duration = Duration::from_millis(1500);
const PAGE: u32 = 2500;
/// How often a request that the server turned away unread (429) is sent again.
const THROTTLE_RETRIES: u32 = 5;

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

    /// The same, a page at a time, for lists that are too large to hold as they come.
    pub(crate) fn pages<'a, T: DeserializeOwned>(
        &'a self,
        path: &'a str,
        selector: &'a str,
    ) -> impl Stream<Item = Result<Vec<T>, Error>> + use<'a, T> {
        #[derive(Deserialize)]
        struct Page<T> {
            metadata: Position,
            items: Option<Vec<T>>,
        }
        #[derive(Deserialize)]
        struct Position {
            #[serde(default)]
            r#continue: String,
        }
        futures::stream::try_unfold(Some(String::new()), move |position| async move {
            let Some(position) = position else { return Ok(None) };
            let query = format!("{path}?limit={PAGE}&continue={position}&{selector}");
            let page: Page<T> = self.get(&query).await?;
            let next = Some(page.metadata.r#continue).filter(|next| !next.is_empty());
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

    /// Deletes one particular object, and never a later one of the same name.
    pub(crate) async fn delete_uid(&self, path: &str, uid: &str) -> Result<(), Error> {
        match self.delete(path, json!({"preconditions": {"uid": uid}})).await {
            Err(error) if error.is_conflict() => Ok(()),
            other => other,
        }
    }

    pub(crate) async fn request<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, Error> {
        let mut attempt = 0;
        loop {
            let slot = self.slots.acquire().await;
            let asked = self.servers.current().url;
            let result = self.send(method.clone(), path, body).await;
            drop(slot);
            attempt += 1;
            // A write may have gone through, so only its caller can tell whether to repeat it.
            let has_moved = result.is_err() && self.servers.current().url != asked;
            if has_moved && method == Method::GET && attempt <= THROTTLE_RETRIES {
                continue;
            }
            if attempt > THROTTLE_RETRIES
                || result.as_ref().err().and_then(Error::code) != Some(429)
            {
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
        let doing = describe(&method, path);
        let content_type = match method {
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
            result = tokio::time::timeout(REQUEST_TIMEOUT, server.client.request(request)) => match result {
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

    /// What a kubelet or a pod answers. That it does not is no fault of the API server's.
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
            kube::Error::SerdeError(error) => {
                Error::Unusable(format!("cannot {doing}: the answer is not as expected: {error}"))
            }
            kube::Error::Auth(error) => Error::Kubeconfig(format!(
                "the kubeconfig's credentials failed: {}; try: kubectl get nodes",
                // An exec plugin's error goes on to quote its output.
                error.to_string().split([':', '\'']).next().unwrap_or_default().trim()
            )),
            other => self.unreachable(root_cause(&other)),
        }
    }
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
