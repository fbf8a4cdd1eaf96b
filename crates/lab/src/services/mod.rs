//! What the lab serves to its hosts: images, files, and a load balancer for the Kubernetes API.

mod balancer;
mod http;
mod relay;

use std::convert::Infallible;
use std::fs::File;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::sched::{CloneFlags, setns};
use tokio::net::{TcpListener, TcpStream};

use crate::address::{API_PORT, GATEWAY, HTTP_PORT};
use crate::step::{output, wait_for};
use crate::{Lab, ServerThread};

/// Serves the lab from this process. Returns once all ports are open.
pub fn start_thread(lab: &Lab) -> Result<ServerThread> {
    let lab = Lab::open(lab.dir())?;
    let (report, reported) = std::sync::mpsc::channel();
    let thread = ServerThread::spawn(move |stopped| {
        let served = serve(lab, async {
            let _ = report.send(Ok(()));
            let _ = stopped.await;
        });
        let _ = report.send(served);
    });
    reported.recv()??;
    Ok(thread)
}

/// Starts `poolkeeper-lab serve`, which lasts as long as the lab.
pub fn start_process(lab: &Lab, lab_binary: &Path) -> Result<()> {
    let log = lab.folder.log("services");
    let mut command = lab.command("setsid");
    command.arg("--fork").arg(lab_binary).arg("serve").arg(lab.dir());
    log.run(command.current_dir("/").stdin(std::process::Stdio::null()))?;
    let connect = format!(": </dev/tcp/{GATEWAY}/{HTTP_PORT}");
    wait_for("the lab's services", Duration::from_secs(60), || {
        Ok(output(lab.record.init.tool("bash").args(["-c", &connect])).is_ok())
    })
    .map_err(|error| anyhow!("{error}; {}", log.ending()))
}

impl Lab {
    /// Serves the lab on the calling thread until the lab ends. [`Lab::up_detached`] starts this.
    pub fn serve(self) -> Result<()> {
        let init = self.record.init;
        serve(self, async {
            while init.is_alive() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        })
    }
}

/// Moves the calling thread into the lab's network for good. `until` is first polled once all ports are open.
fn serve(lab: Lab, until: impl Future<Output = ()>) -> Result<()> {
    let network = File::open(lab.record.init.network())?;
    setns(network, CloneFlags::CLONE_NEWNET).context("cannot enter the lab's network")?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let roots = Arc::new(http::Roots {
        files: lab.record.parts.files.clone(),
        images: lab.record.parts.images.clone(),
    });
    // Any host may become a control plane. One that is off has no cgroup, and is not worth waiting for.
    let backends = || -> Vec<SocketAddr> {
        let hosts = lab.hosts().into_iter();
        hosts
            .filter(|host| lab.cgroup_of(*host).exists())
            .map(|host| (host.address(), API_PORT).into())
            .collect()
    };
    runtime.block_on(async {
        let api = listen(API_PORT).await?;
        let web = listen(HTTP_PORT).await?;
        tokio::select! {
            () = until => {}
            _ = accept(api, |client| balancer::forward(client, backends())) => {}
            _ = accept(web, |client| http::answer(client, Arc::clone(&roots))) => {}
        }
        Ok(())
    })
}

async fn listen(port: u16) -> Result<TcpListener> {
    TcpListener::bind((GATEWAY, port))
        .await
        .with_context(|| format!("cannot listen on {GATEWAY}:{port}"))
}

/// A connection that fails is its client's to report.
async fn accept<F>(listener: TcpListener, handle: impl Fn(TcpStream) -> F) -> Infallible
where
    F: Future<Output = std::io::Result<()>> + Send + 'static,
{
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(handle(client))),
            // Out of file descriptors, which passes as connections end.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
