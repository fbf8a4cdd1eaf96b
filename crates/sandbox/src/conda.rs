//! Pinned packages from conda-forge, downloaded once into a cache.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bzip2::read::BzDecoder;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::{StatusCode, Url};
use sha2::{Digest, Sha256};
use zip::ZipArchive;

use crate::error::{Error, with_causes};

const DEFAULT_CHANNEL_ALIAS: &str = "https://conda.anaconda.org";
const CHANNEL: &str = "conda-forge";
const ATTEMPTS: u32 = 4;

/// kube-apiserver, kube-controller-manager and kube-scheduler.
pub const KUBERNETES_SERVER: Package = Package {
    name: "kubernetes-server",
    version: "1.34.3",
    build: "h6950dcc_0",
    subdir: "linux-64",
    sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
    format: Format::Conda,
};

/// kubectl.
pub const KUBERNETES_CLIENT: Package = Package {
    name: "kubernetes-client",
    version: "1.34.3",
    build: "h6950dcc_0",
    subdir: "linux-64",
    sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
    format: Format::Conda,
};

pub const ETCD: Package = Package {
    name: "etcd",
    version: "3.4.16",
    build: "ha8f183a_0",
    subdir: "linux-64",
    sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
    format: Format::TarBz2,
};

/// One build of a package. Its dependencies are not fetched with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Package {
    pub name: &'static str,
    pub version: &'static str,
    pub build: &'static str,
    /// The platform, such as `linux-64`.
    pub subdir: &'static str,
    pub sha256: &'static str,
    pub format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Conda,
    TarBz2,
}

impl Package {
    fn stem(&self) -> String {
        format!("{}-{}-{}", self.name, self.version, self.build)
    }

    fn file_name(&self) -> String {
        match self.format {
            Format::Conda => format!("{}.conda", self.stem()),
            Format::TarBz2 => format!("{}.tar.bz2", self.stem()),
        }
    }

    fn title(&self) -> String {
        format!("{} {}", self.name, self.version)
    }

    /// A `.conda` file is a zip, whose member `pkg-*.tar.zst` holds the files to install.
    fn unpack(&self, archive: &Path, destination: &Path) -> io::Result<()> {
        let file = File::open(archive)?;
        match self.format {
            Format::TarBz2 => tar::Archive::new(BzDecoder::new(file)).unpack(destination),
            Format::Conda => {
                let mut zip = ZipArchive::new(file)?;
                let files = zip.by_name(&format!("pkg-{}.tar.zst", self.stem()))?;
                tar::Archive::new(zstd::Decoder::new(files)?).unpack(destination)
            }
        }
    }

    fn undownloadable(&self, cause: String) -> Error {
        Error::Download { package: self.title(), cause }
    }
}

/// Where downloads are kept: `$POOLKEEPER_CACHE`, or `poolkeeper` in the user's XDG cache.
pub fn cache_dir() -> PathBuf {
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("POOLKEEPER_CACHE").unwrap_or_else(|| {
        variable("XDG_CACHE_HOME")
            .filter(|path| path.is_absolute())
            .unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".cache"))
            .join("poolkeeper")
    })
}

/// Returns the folder that holds the package's `bin`, downloading it first if the cache lacks it.
pub async fn fetch(package: &Package, cache: &Path) -> Result<PathBuf, Error> {
    let alias = std::env::var("CONDA_CHANNEL_ALIAS").ok().filter(|alias| !alias.is_empty());
    fetch_from(alias.as_deref().unwrap_or(DEFAULT_CHANNEL_ALIAS), package, cache).await
}

async fn fetch_from(channels: &str, package: &Package, cache: &Path) -> Result<PathBuf, Error> {
    let cache = std::path::absolute(cache).map_err(Error::file("find", cache))?;
    let folder = cache.join("conda").join(package.subdir);
    let prefix = folder.join(package.stem());
    if prefix.is_dir() {
        return Ok(prefix);
    }

    fs::create_dir_all(&folder).map_err(Error::file("create", &folder))?;
    let lock_path = folder.join(format!("{}.lock", package.stem()));
    let lock = File::create(&lock_path).map_err(Error::file("create", &lock_path))?;
    crate::lock::acquire(&lock).await.map_err(Error::file("lock", &lock_path))?;
    if prefix.is_dir() {
        return Ok(prefix);
    }

    // Whatever an interrupted attempt left is of no use.
    let _ = fs::remove_dir_all(folder.join(format!("{}.partial", package.stem())));
    let work = tempfile::Builder::new()
        .prefix(&format!("{}.partial", package.stem()))
        .rand_bytes(0)
        .tempdir_in(&folder)
        .map_err(Error::file("write in", &folder))?;
    let archive = work.path().join(package.file_name());
    let bar = progress_bar(package);
    download(channels, package, &archive, &bar).await?;
    bar.set_prefix("Unpacking");

    let unpacked = work.path().join("prefix");
    let (pinned, destination) = (*package, unpacked.clone());
    let failed = |cause| Error::Unpack { package: package.title(), cache: cache.clone(), cause };
    tokio::task::spawn_blocking(move || pinned.unpack(&archive, &destination))
        .await
        .map_err(|error| failed(error.to_string()))?
        .map_err(|error| failed(with_causes(&error)))?;
    fs::rename(&unpacked, &prefix).map_err(Error::file("create", &prefix))?;
    bar.set_prefix("Downloaded");
    bar.finish();
    Ok(prefix)
}

/// How one attempt at a download failed.
enum DownloadError {
    Transient(Error),
    Permanent(Error),
}

async fn download(
    channels: &str,
    package: &Package,
    archive: &Path,
    bar: &ProgressBar,
) -> Result<(), Error> {
    let base = channels.trim_end_matches('/');
    let url = format!("{base}/{CHANNEL}/{}/{}", package.subdir, package.file_name());
    let url = Url::parse(&url)
        .map_err(|error| package.undownloadable(format!("the channel is not a URL ({error})")))?;
    crate::install_tls();
    let client = reqwest::Client::builder()
        .user_agent(concat!("poolkeeper/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(10))
        .read_timeout(Duration::from_secs(60))
        .build()
        .map_err(|error| package.undownloadable(with_causes(&error)))?;

    let mut attempt = 1;
    loop {
        match download_once(&client, &url, package, archive, bar).await {
            Ok(()) => break Ok(()),
            Err(DownloadError::Transient(_)) if attempt < ATTEMPTS => {
                tokio::time::sleep(Duration::from_millis(250 << attempt)).await;
                attempt += 1;
            }
            Err(DownloadError::Transient(error) | DownloadError::Permanent(error)) => {
                break Err(error);
            }
        }
    }
}

async fn download_once(
    client: &reqwest::Client,
    url: &Url,
    package: &Package,
    archive: &Path,
    bar: &ProgressBar,
) -> Result<(), DownloadError> {
    // A mirror's URL may hold a token, so messages name only its host.
    let host = url.host_str().unwrap_or("the channel");
    let network = |error: reqwest::Error| {
        let hopeless = error.is_builder()
            || error.status().is_some_and(|status| {
                status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS
            });
        let cause = with_causes(&error.without_url());
        let error = package.undownloadable(format!("{host}: {cause}"));
        if hopeless { DownloadError::Permanent(error) } else { DownloadError::Transient(error) }
    };
    let disk = |cause| DownloadError::Permanent(Error::file("write", archive)(cause));

    let response = client.get(url.clone()).send().await;
    let mut response = response.and_then(reqwest::Response::error_for_status).map_err(network)?;
    bar.reset();
    if let Some(length) = response.content_length() {
        bar.set_length(length);
    }
    let mut file = File::create(archive).map_err(disk)?;
    let mut hash = Sha256::new();
    while let Some(chunk) = response.chunk().await.map_err(network)? {
        hash.update(&chunk);
        file.write_all(&chunk).map_err(disk)?;
        bar.inc(chunk.len() as u64);
    }

    let found = hex::encode(hash.finalize());
    if found != package.sha256 {
        let error = Error::Checksum { package: package.title(), expected: package.sha256, found };
        return Err(DownloadError::Permanent(error));
    }
    Ok(())
}

fn progress_bar(package: &Package) -> ProgressBar {
    let mut stderr = io::stderr();
    if !stderr.is_terminal() {
        let _ = writeln!(stderr, "Downloading {} from {CHANNEL}", package.title());
        return ProgressBar::hidden();
    }
    let style =
        ProgressStyle::with_template("{prefix:11} {msg:24} [{bar:20}] {bytes}/{total_bytes}")
            .unwrap_or_else(|_| ProgressStyle::default_bar())
            .progress_chars("=> ");
    ProgressBar::no_length()
        .with_style(style)
        .with_prefix("Downloading")
        .with_message(package.title())
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    /// A channel that answers with each status in turn, and then goes away.
    async fn channel(statuses: &'static [u16]) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            for status in statuses {
                let (mut stream, _) = listener.accept().await.unwrap();
                assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
                let reply =
                    format!("HTTP/1.1 {status} -\r\nconnection: close\r\n\r\nsomething else");
                stream.write_all(reply.as_bytes()).await.unwrap();
            }
        });
        format!("http://{address}/secret-token")
    }

    #[tokio::test]
    async fn retries_a_busy_channel_and_keeps_nothing_of_a_wrong_download() {
        let cache = tempfile::tempdir().unwrap();
        let error = fetch_from(&channel(&[503, 200]).await, &ETCD, cache.path()).await.unwrap_err();
        assert!(matches!(error, Error::Checksum { .. }), "{error}");
        let kept = fs::read_dir(cache.path().join("conda/linux-64")).unwrap();
        assert_eq!(kept.filter(|entry| entry.as_ref().unwrap().path().is_dir()).count(), 0);
    }

    #[tokio::test]
    async fn names_a_missing_package_but_not_the_channels_token() {
        let cache = tempfile::tempdir().unwrap();
        let error = fetch_from(&channel(&[404]).await, &ETCD, cache.path()).await.unwrap_err();
        let message = error.to_string();
        assert!(message.contains("etcd 3.4.16") && message.contains("404"), "{message}");
        assert!(!message.contains("secret-token"), "{message}");
    }
}
