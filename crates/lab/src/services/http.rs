//! The file server, and the part of the OCI distribution API that pulling an image needs.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use tokio::fs::{self, File};
use tokio::io::AsyncReadExt;

use crate::parts::oci;

const CHUNK: usize = 1024 * 1024;

pub struct Roots {
    pub files: PathBuf,
    pub images: PathBuf,
}

#[derive(Debug, PartialEq)]
enum Route<'a> {
    /// Clients ask for `/v2/` to learn that this is a registry.
    Registry,
    Manifest {
        name: &'a str,
        reference: &'a str,
    },
    Blob {
        digest: &'a str,
    },
    File {
        path: &'a str,
    },
}

fn route(target: &str) -> Option<Route<'_>> {
    let path = target.split('?').next()?.strip_prefix('/')?;
    if matches!(path, "v2" | "v2/") {
        return Some(Route::Registry);
    }
    if path.split('/').any(|part| matches!(part, "" | "." | "..")) {
        return None;
    }
    let Some(rest) = path.strip_prefix("v2/") else {
        return Some(Route::File { path });
    };
    let (rest, reference) = rest.rsplit_once('/')?;
    match rest.rsplit_once('/')? {
        (name, "manifests") => Some(Route::Manifest { name, reference }),
        (_, "blobs") => Some(Route::Blob { digest: reference }),
        _ => None,
    }
}

/// Answers GET and HEAD.
pub fn router(roots: Roots) -> Router {
    let roots = Arc::new(roots);
    let answer =
        move |uri: Uri| async move { find(uri.path(), &roots).await.ok_or(StatusCode::NOT_FOUND) };
    Router::new().fallback(axum::routing::get(answer))
}

async fn find(target: &str, roots: &Roots) -> Option<Response> {
    let bytes = "application/octet-stream";
    let (path, kind, digest) = match route(target)? {
        Route::Registry => return Some(Response::default()),
        Route::File { path } => (roots.files.join(path), bytes, None),
        Route::Blob { digest } => {
            (oci::blob(&roots.images, digest), bytes, Some(digest.to_owned()))
        }
        Route::Manifest { name, reference } => {
            let digest = if reference.starts_with("sha256:") {
                reference.to_owned()
            } else {
                let tag = oci::tag(&roots.images, name, reference);
                fs::read_to_string(tag).await.ok()?
            };
            (oci::blob(&roots.images, &digest), oci::MANIFEST, Some(digest))
        }
    };
    let file = File::open(path).await.ok()?;
    let size = file.metadata().await.ok().filter(|found| found.is_file())?.len();
    let mut found = Response::builder().header("Content-Type", kind).header("Content-Length", size);
    if let Some(digest) = digest {
        found = found.header("Docker-Content-Digest", digest);
    }
    let chunks = futures::stream::try_unfold(file, |mut file| async move {
        let mut chunk = Vec::with_capacity(CHUNK);
        let read = file.read_buf(&mut chunk).await?;
        io::Result::Ok((read > 0).then_some((chunk, file)))
    });
    found.header("Connection", "close").body(Body::from_stream(chunks)).ok()
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::net::{TcpListener, TcpStream};

    use super::*;
    use crate::step::write;

    #[test]
    fn registry_paths_are_told_from_files() {
        let manifest = |name, reference| Some(Route::Manifest { name, reference });
        assert_eq!(route("/v2/"), Some(Route::Registry));
        assert_eq!(route("/v2/pause/manifests/3.10?ns=x"), manifest("pause", "3.10"));
        assert_eq!(route("/v2/a/blobs/manifests/v1"), manifest("a/blobs", "v1"));
        let digest = "sha256:ab";
        assert_eq!(route("/v2/etcd/blobs/sha256:ab"), Some(Route::Blob { digest }));
        let path = "runc/runc.amd64";
        assert_eq!(route("/runc/runc.amd64"), Some(Route::File { path }));
    }

    #[test]
    fn no_path_leaves_the_served_folders() {
        for target in
            ["", "/", "a", "//etc/passwd", "/../a", "/v2/../manifests/a", "/v2/a/blobs/.."]
        {
            assert_eq!(route(target), None, "{target}");
        }
    }

    /// The answer as it was sent, but for its date.
    async fn ask(router: &Router, request: &str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        tokio::spawn(axum::serve(listener, router.clone()).into_future());
        let request = format!("{request} HTTP/1.1\r\nHost: lab\r\nConnection: close\r\n\r\n");
        client.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        client.read_to_string(&mut response).await.unwrap();
        response.split_inclusive('\n').filter(|line| !line.starts_with("date:")).collect()
    }

    #[tokio::test]
    async fn a_manifest_is_the_same_by_tag_and_by_digest() {
        let folder = tempfile::tempdir().unwrap();
        let roots =
            Roots { files: folder.path().join("files"), images: folder.path().join("images") };
        write(&oci::tag(&roots.images, "pause", "1"), "sha256:ab").unwrap();
        write(&oci::blob(&roots.images, "sha256:ab"), "{}").unwrap();
        write(&roots.files.join("runc/runc.amd64"), "runc").unwrap();

        let router = router(roots);
        let by_tag = ask(&router, "GET /v2/pause/manifests/1").await;
        assert!(by_tag.contains("docker-content-digest: sha256:ab\r\n"), "{by_tag}");
        assert!(by_tag.contains(oci::MANIFEST), "{by_tag}");
        assert_eq!(by_tag, ask(&router, "GET /v2/pause/manifests/sha256:ab").await);
        assert_eq!(by_tag, ask(&router, "HEAD /v2/pause/manifests/1").await + "{}");

        assert!(ask(&router, "GET /runc/runc.amd64").await.ends_with("\r\n\r\nrunc"));
        assert!(ask(&router, "GET /runc").await.starts_with("HTTP/1.1 404"));
        assert!(ask(&router, "PUT /runc/runc.amd64").await.starts_with("HTTP/1.1 405"));
    }
}
