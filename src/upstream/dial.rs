//! Opens a byte stream to an upstream: TCP, TLS or a unix socket.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use socket2::SockRef;
use tokio::{
    io::{AsyncRead, ReadBuf},
    net::{TcpStream, UnixStream},
};

use super::{address::Address, detour::Detour, tls::Tls};
use crate::net::{Transport, tune};

/// For the name lookup, the connection and the TLS handshake together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn connect(address: &Address, tls: Option<&Tls>, detour: Option<&Detour>) -> io::Result<Transport> {
    let connecting = async {
        Ok(match address {
            Address::Unix(path) => Box::new(UnixStream::connect(path).await?) as Transport,
            Address::Tcp { host, port, .. } => {
                let socket = match detour {
                    None => TcpStream::connect((host.as_str(), *port)).await?,
                    Some(Detour { host, port, .. }) => {
                        TcpStream::connect((host.as_str(), *port)).await.map_err(|error| {
                            io::Error::new(error.kind(), format!("its proxy at {host}:{port}: {error}"))
                        })?
                    }
                };
                tune(&socket)?;
                // Keep-alive is silent while a request is unacknowledged, which can last 15 minutes.
                #[cfg(target_os = "linux")]
                SockRef::from(&socket).set_tcp_user_timeout(Some(Duration::from_secs(60)))?;
                match (tls.filter(|_| address.uses_tls()), detour) {
                    (Some(tls), Some(detour)) => {
                        let tunnel = Box::pin(detour.tunnel(Box::new(socket), address)).await?;
                        Box::new(Box::pin(tls.connect(host, tunnel)).await?) as Transport
                    }
                    (Some(tls), None) => Box::new(Box::pin(tls.connect(host, socket)).await?),
                    (None, _) => Box::new(socket),
                }
            }
        })
    };
    tokio::time::timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or_else(|_| {
        Err(io::Error::new(io::ErrorKind::TimedOut, format!("no connection within {CONNECT_TIMEOUT:?}")))
    })
}

/// Nomad 1.11.2 labels its event stream `HTTP/0.0`, which hyper refuses. This makes it 1.0.
pub fn mend_version(transport: Transport) -> Transport {
    let (reader, writer) = tokio::io::split(transport);
    Box::new(tokio::io::join(MendVersion { reader, unmatched: b"HTTP/0" }, writer))
}

struct MendVersion<R> {
    reader: R,
    /// The rest of the faulty label, while the answer still looks like it.
    unmatched: &'static [u8],
}

impl<R: AsyncRead + Unpin> AsyncRead for MendVersion<R> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.reader).poll_read(cx, buffer))?;
        for byte in &mut buffer.filled_mut()[start..] {
            let [expected, rest @ ..] = self.unmatched else { break };
            self.unmatched = if byte == expected { rest } else { &[] };
            if byte == expected && rest.is_empty() {
                *byte = b'1';
            }
        }
        Poll::Ready(Ok(()))
    }
}
