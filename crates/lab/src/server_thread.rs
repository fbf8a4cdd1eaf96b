//! A server on a thread of this process, so that a test needs no second program.

use std::io;
use std::net::TcpListener;
use std::thread::{self, JoinHandle};

use anyhow::Result;
use tokio::sync::oneshot;

/// Dropping it stops the server, and waits for its thread to end.
pub struct ServerThread(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl ServerThread {
    /// `open` runs on the new thread, and spawns the server's tasks there. Returns once it has.
    pub(crate) fn start(open: impl FnOnce() -> Result<()> + Send + 'static) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop, stopped) = oneshot::channel();
        let (report, reported) = std::sync::mpsc::channel();
        let serve = async move {
            let _ = report.send(open());
            let _ = stopped.await;
        };
        let server = Self(Some((stop, thread::spawn(move || runtime.block_on(serve)))));
        reported.recv()?.map(|()| server)
    }
}

/// Hands a socket to the calling thread's runtime.
pub fn register(listener: TcpListener) -> io::Result<tokio::net::TcpListener> {
    listener.set_nonblocking(true)?;
    tokio::net::TcpListener::from_std(listener)
}

pub fn spawn_http(listener: TcpListener, router: axum::Router) -> Result<()> {
    tokio::spawn(axum::serve(register(listener)?, router).into_future());
    Ok(())
}

impl Drop for ServerThread {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
