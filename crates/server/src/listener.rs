//! Taking connections.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use poolkeeper_ops::service::Service;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::auth::Peer;
use crate::router::router;
use crate::state::State;
use crate::{Settings, Tls};

/// Leaves half of the usual limit on open files to the engine.
const MOST_CONNECTIONS: usize = 512;
const MOST_FROM_ONE_ADDRESS: usize = 128;
/// For a handshake, and for each request's headers. It also ends an idle connection.
const GREETING_TIME: Duration = Duration::from_secs(15);
const LAST_ANSWERS: Duration = Duration::from_secs(5);

pub struct Server {
    listener: TcpListener,
    settings: Settings,
}

impl Server {
    pub async fn bind(address: SocketAddr, settings: Settings) -> std::io::Result<Self> {
        Ok(Self { listener: TcpListener::bind(address).await?, settings })
    }

    pub fn url(&self) -> std::io::Result<String> {
        Ok(format!("{}://{}", self.settings.scheme(), self.listener.local_addr()?))
    }

    pub async fn run(mut self, service: Arc<Service>, stop: CancellationToken) {
        let scheme = self.settings.scheme();
        let mut tls = self.settings.tls.take();
        let router = router(State::new(service, self.settings, scheme).into());
        let (slots, open) = (Arc::new(Semaphore::new(MOST_CONNECTIONS)), GracefulShutdown::new());
        // Each connection holds a clone of its address's entry.
        let mut peers: HashMap<IpAddr, Arc<()>> = HashMap::new();
        while let Some(slot) = stop.run_until_cancelled(slots.clone().acquire_owned()).await
            && let Some(accepted) = stop.run_until_cancelled(self.listener.accept()).await
        {
            let Ok((stream, peer)) = accepted else {
                // Most likely the process is out of file descriptors, which is transient.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            peers.retain(|_, shares| Arc::strong_count(shares) > 1);
            let share = peers.entry(peer.ip()).or_default().clone();
            if Arc::strong_count(&share) > MOST_FROM_ONE_ADDRESS + 1 {
                continue;
            }
            _ = stream.set_nodelay(true);
            let router = router.clone().layer(Extension(Peer(peer.ip().to_canonical())));
            let (acceptor, watcher) = (tls.as_mut().map(Tls::current), open.watcher());
            tokio::spawn(async move {
                match acceptor {
                    None => converse(stream, router, watcher).await,
                    Some(acceptor) => {
                        let handshake = timeout(GREETING_TIME, acceptor.accept(stream));
                        if let Ok(Ok(stream)) = handshake.await {
                            converse(stream, router, watcher).await;
                        }
                    }
                }
                drop((slot, share));
            });
        }
        drop(self.listener);
        _ = timeout(LAST_ANSWERS, open.shutdown()).await;
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    router: Router,
    watcher: Watcher,
) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(GREETING_TIME)
        .max_buf_size(64 << 10)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    _ = watcher.watch(connection).await;
}
