//! What connections from callers and connections to Nomad have in common.

pub mod pem;

use std::{
    io,
    task::{Context, Poll},
    time::Duration,
};

use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub type Transport = Box<dyn Io>;

/// Lets the other ready tasks run once before a write. Under load their writes then go out in a
/// burst, which wakes the peer once and not for each. Alone, it costs one more poll.
#[derive(Default)]
pub struct WriteDelay {
    has_waited: bool,
}

impl WriteDelay {
    pub fn poll(&mut self, cx: &mut Context) -> Poll<()> {
        self.has_waited = !self.has_waited;
        if !self.has_waited {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// For a write that was blocked, and so has had its wait.
    pub fn keep(&mut self) {
        self.has_waited = true;
    }
}

/// A quiet stream has no timeout, so only TCP's keep-alive notices a peer that has vanished.
pub fn tune(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let probes = TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
    SockRef::from(socket).set_tcp_keepalive(&probes.with_retries(3))
}
