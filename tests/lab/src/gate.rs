//! A relay that can stop accepting, as a host does behind a firewall that drops packets.

use std::{net::SocketAddr, sync::Arc};

use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    task::{JoinHandle, JoinSet},
};

pub struct Gate {
    pub url: String,
    listener: Arc<TcpListener>,
    relay: JoinHandle<()>,
    /// They fill the listener's queue, so that the kernel ignores every further attempt.
    queued: Vec<std::net::TcpStream>,
}

impl Gate {
    pub fn start(upstream: &str) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = Arc::new(socket.listen(16).unwrap());
        let upstream = upstream[7..].parse::<SocketAddr>().unwrap();
        let accepting = listener.clone();
        let relay = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut caller, _)) = accepting.accept().await {
                connections.spawn(async move {
                    tokio::io::copy_bidirectional(
                        &mut caller,
                        &mut TcpStream::connect(upstream).await?,
                    )
                    .await
                });
            }
        });
        Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            listener,
            relay,
            queued: Vec::new(),
        }
    }

    /// Ends the open connections, and lets new attempts hang.
    pub async fn shut(&mut self) {
        self.relay.abort();
        let _ = (&mut self.relay).await;
        let address = self.listener.local_addr().unwrap();
        let attempt = || {
            std::net::TcpStream::connect_timeout(&address, std::time::Duration::from_millis(100))
                .ok()
        };
        self.queued.extend(std::iter::from_fn(attempt));
    }
}
