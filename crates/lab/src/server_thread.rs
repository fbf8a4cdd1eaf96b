//! A server on a thread of this process, so that a test needs no second program.

use std::thread::{self, JoinHandle};

use tokio::sync::oneshot;

/// Dropping it stops the server, and waits for its thread to end.
pub struct ServerThread(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl ServerThread {
    /// `serve` must return once the receiver that it is given resolves.
    pub(crate) fn spawn(serve: impl FnOnce(oneshot::Receiver<()>) + Send + 'static) -> Self {
        let (stop, stopped) = oneshot::channel();
        Self(Some((stop, thread::spawn(|| serve(stopped)))))
    }
}

impl Drop for ServerThread {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
