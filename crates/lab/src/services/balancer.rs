//! A TCP load balancer that gives each connection to the first backend that takes it.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

/// The kernel answers for a backend however busy that is, so only one that is cut off takes longer.
const CONNECT_LIMIT: Duration = Duration::from_millis(500);

pub async fn forward(mut client: TcpStream, backends: Vec<SocketAddr>) -> io::Result<()> {
    for address in backends {
        if let Ok(Ok(mut backend)) = timeout(CONNECT_LIMIT, TcpStream::connect(address)).await {
            client.set_nodelay(true)?;
            backend.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut client, &mut backend).await?;
            break;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    #[tokio::test]
    async fn a_backend_that_refuses_is_passed_over() {
        // Bound, so that nobody else gets the port, but not listening.
        let dead = TcpSocket::new_v4().unwrap();
        dead.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let live = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let front = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let backends = vec![dead.local_addr().unwrap(), live.local_addr().unwrap()];

        let mut client = TcpStream::connect(front.local_addr().unwrap()).await.unwrap();
        tokio::spawn(forward(front.accept().await.unwrap().0, backends));
        let (mut backend, _) = live.accept().await.unwrap();
        client.write_u8(1).await.unwrap();
        assert_eq!(backend.read_u8().await.unwrap(), 1);
        backend.write_u8(2).await.unwrap();
        assert_eq!(client.read_u8().await.unwrap(), 2);
    }
}
