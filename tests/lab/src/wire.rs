//! Raw sockets, for tests in which every byte and every pause is scripted.

use std::time::Duration;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::{in_time, ports};

pub struct Wire {
    pub stream: TcpStream,
    unread: Vec<u8>,
}

impl Wire {
    pub(crate) fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        Self {
            stream,
            unread: Vec::new(),
        }
    }

    pub async fn connect(url: &str) -> Self {
        Self::new(
            TcpStream::connect(url.rsplit('/').next().unwrap())
                .await
                .unwrap(),
        )
    }

    /// Connects, and sends a GET with these extra header lines.
    pub async fn get(url: &str, target: &str, headers: &str) -> Self {
        let mut wire = Self::connect(url).await;
        wire.send(format!(
            "GET {target} HTTP/1.1\r\nHost: lab\r\n{headers}\r\n"
        ))
        .await;
        wire
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream.write_all(bytes.as_ref()).await.unwrap();
    }

    /// Reads up to and including `end`.
    pub async fn until(&mut self, end: &str) -> String {
        loop {
            if let Some(at) = self
                .unread
                .windows(end.len())
                .position(|window| window == end.as_bytes())
            {
                return String::from_utf8_lossy(self.unread.drain(..at + end.len()).as_slice())
                    .into_owned();
            }
            let read = in_time(self.stream.read_buf(&mut self.unread))
                .await
                .unwrap_or(0);
            assert!(
                read > 0,
                "closed before {end:?}, after {:?}",
                String::from_utf8_lossy(&self.unread)
            );
        }
    }

    pub async fn head(&mut self) -> String {
        self.until("\r\n\r\n").await
    }

    /// Breaks the connection, as a peer that crashes does.
    pub fn reset(self) {
        // Connecting to no address resets it at once, with all its copies.
        rustix::net::connect_unspec(&self.stream).unwrap();
    }

    /// Reads until the peer closes.
    pub async fn rest(&mut self) -> String {
        // A reset is a close too.
        let _ = in_time(self.stream.read_to_end(&mut self.unread)).await;
        String::from_utf8_lossy(&std::mem::take(&mut self.unread)).into_owned()
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        ports::end(&self.stream);
    }
}

pub struct WireServer {
    pub url: String,
    listener: TcpListener,
}

impl WireServer {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            listener,
        }
    }

    /// The next connection, and the head of its first request.
    pub async fn request(&self) -> (Wire, String) {
        let mut wire = Wire::new(in_time(self.listener.accept()).await.unwrap().0);
        let head = wire.head().await;
        (wire, head)
    }

    pub async fn has_no_caller(&self) -> bool {
        tokio::time::timeout(Duration::from_millis(300), self.listener.accept())
            .await
            .is_err()
    }
}
