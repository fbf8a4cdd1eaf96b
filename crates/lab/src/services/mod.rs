//! What the lab serves to its hosts: images, files, and a load balancer for the Kubernetes API.

mod balancer;
mod http;
mod relay;

use std::convert::Infallible;
use std::fs::File;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::sched::{CloneFlags, setns};
use tokio::net::TcpStream;

use crate::address::{API_PORT, GATEWAY, HTTP_PORT};
use crate::server_thread::{register, spawn_http};
use crate::step::{output, wait_for};
use crate::{Lab, ServerThread};

/// Serves the lab from this process. Returns once all ports are open.
pub fn start_thread(lab: &Lab) -> Result<ServerThread> {
    let lab = Lab::open(lab.dir())?;
    ServerThread::start(move || {
        lab.enter_network()?;
        let (api, web) = (register(listen(API_PORT)?)?, listen(HTTP_PORT)?);
        let parts = &lab.record.parts;
        let roots = http::Roots { files: parts.files.clone(), images: parts.images.clone() };
        tokio::spawn(accept(api, move |client| balancer::forward(client, backends(&lab))));
        spawn_http(web, http::router(roots))
    })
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
    /// Serves the lab until it ends. [`Lab::up_detached`] starts this.
    pub fn serve(self) -> Result<()> {
        let _server = start_thread(&self)?;
        while self.record.init.is_alive() {
            std::thread::sleep(Duration::from_secs(1));
        }
        Ok(())
    }

    /// Moves the calling thread into the lab's network for good.
    fn enter_network(&self) -> Result<()> {
        let network = File::open(self.record.init.network())?;
        setns(network, CloneFlags::CLONE_NEWNET).context("cannot enter the lab's network")
    }
}

/// Any host may become a control plane. One that is off has no cgroup, and is not worth waiting for.
fn backends(lab: &Lab) -> Vec<SocketAddr> {
    let hosts = lab.hosts().into_iter().filter(|host| lab.cgroup_of(*host).exists());
    hosts.map(|host| (host.address(), API_PORT).into()).collect()
}

fn listen(port: u16) -> Result<TcpListener> {
    TcpListener::bind((GATEWAY, port)).with_context(|| format!("cannot listen on {GATEWAY}:{port}"))
}

/// A connection that fails is its client's to report.
async fn accept<F>(listener: tokio::net::TcpListener, handle: impl Fn(TcpStream) -> F) -> Infallible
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
