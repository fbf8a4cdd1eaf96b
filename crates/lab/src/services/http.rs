//! The file server, and the part of the OCI distribution API that pulling an image needs.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::fs::{self, File};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::parts::oci;

const MAX_REQUEST: u64 = 64 * 1024;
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

struct Found {
    headers: String,
    body: Option<File>,
}

async fn find(target: &str, roots: &Roots) -> Option<Found> {
    let bytes = "application/octet-stream";
    let (path, kind, digest) = match route(target)? {
        Route::Registry => {
            let headers = "Content-Length: 0\r\n".to_owned();
            return Some(Found { headers, body: None });
        }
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
    let mut headers = format!("Content-Type: {kind}\r\nContent-Length: {size}\r\n");
    if let Some(digest) = digest {
        headers.push_str(&format!("Docker-Content-Digest: {digest}\r\n"));
    }
    Some(Found { headers, body: Some(file) })
}

/// Answers one request, and closes the connection.
pub async fn answer(mut client: TcpStream, roots: Arc<Roots>) -> io::Result<()> {
    let mut lines = BufReader::new((&mut client).take(MAX_REQUEST)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}

    let mut words = request.split(' ');
    let (method, target) = (words.next().unwrap_or(""), words.next().unwrap_or(""));
    let found = match method {
        "GET" | "HEAD" => find(target, &roots).await.ok_or("404 Not Found"),
        _ => Err("405 Method Not Allowed"),
    };
    let (status, headers) = match &found {
        Ok(found) => ("200 OK", found.headers.as_str()),
        Err(status) => (*status, "Content-Length: 0\r\n"),
    };
    let head = format!("HTTP/1.1 {status}\r\n{headers}Connection: close\r\n\r\n");
    client.write_all(head.as_bytes()).await?;
    if let ("GET", Ok(Found { body: Some(file), .. })) = (method, found) {
        tokio::io::copy_buf(&mut BufReader::with_capacity(CHUNK, file), &mut client).await?;
    }
    client.shutdown().await
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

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

    async fn ask(roots: &Arc<Roots>, request: &str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        tokio::spawn(answer(listener.accept().await.unwrap().0, Arc::clone(roots)));
        let request = format!("{request} HTTP/1.1\r\nHost: lab\r\n\r\n");
        client.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        client.read_to_string(&mut response).await.unwrap();
        response
    }

    #[tokio::test]
    async fn a_manifest_is_the_same_by_tag_and_by_digest() {
        let folder = tempfile::tempdir().unwrap();
        let roots = Arc::new(Roots {
            files: folder.path().join("files"),
            images: folder.path().join("images"),
        });
        write(&oci::tag(&roots.images, "pause", "1"), "sha256:ab").unwrap();
        write(&oci::blob(&roots.images, "sha256:ab"), "{}").unwrap();
        write(&roots.files.join("runc/runc.amd64"), "runc").unwrap();

        let by_tag = ask(&roots, "GET /v2/pause/manifests/1").await;
        assert!(by_tag.contains("Docker-Content-Digest: sha256:ab\r\n"), "{by_tag}");
        assert!(by_tag.contains(oci::MANIFEST), "{by_tag}");
        assert_eq!(by_tag, ask(&roots, "GET /v2/pause/manifests/sha256:ab").await);
        assert_eq!(by_tag, ask(&roots, "HEAD /v2/pause/manifests/1").await + "{}");

        assert!(ask(&roots, "GET /runc/runc.amd64").await.ends_with("\r\n\r\nrunc"));
        assert!(ask(&roots, "GET /runc").await.starts_with("HTTP/1.1 404"));
        assert!(ask(&roots, "PUT /runc/runc.amd64").await.starts_with("HTTP/1.1 405"));
    }
}
