//! Opens a byte stream to an upstream: TCP, TLS or a unix socket.

use std::{io, time::Duration};

use socket2::SockRef;
use tokio::net::{TcpStream, UnixStream};

use super::{address::Address, forward_proxy::ForwardProxy, tls::Tls};
use crate::wire::net::{Transport, tune};

/// For the name lookup, the connection and the TLS handshake together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn connect(
    address: &Address,
    tls: Option<&Tls>,
    forward_proxy: Option<&ForwardProxy>,
) -> io::Result<Transport> {
    let connecting = async {
        Ok(match address {
            Address::Unix(path) => Box::new(UnixStream::connect(path).await?) as Transport,
            Address::Tcp { host, port, .. } => {
                let socket = match forward_proxy {
                    None => TcpStream::connect((host.as_str(), *port)).await?,
                    Some(ForwardProxy { host, port, .. }) => {
                        TcpStream::connect((host.as_str(), *port))
                            .await
                            .map_err(|error| {
                                io::Error::new(
                                    error.kind(),
                                    format!("its proxy at {host}:{port}: {error}"),
                                )
                            })?
                    }
                };
                tune(&socket)?;
                // TCP keep-alive doesn't run while data is unacknowledged, so without this a dead
                // peer could take 15 minutes to notice.
                #[cfg(target_os = "linux")]
                SockRef::from(&socket).set_tcp_user_timeout(Some(Duration::from_secs(60)))?;
                let tls = if address.uses_tls() { tls } else { None };
                match (tls, forward_proxy) {
                    (Some(tls), Some(forward_proxy)) => {
                        let tunnel =
                            Box::pin(forward_proxy.tunnel(Box::new(socket), address)).await?;
                        Box::new(Box::pin(tls.connect(host, tunnel)).await?) as Transport
                    }
                    (Some(tls), None) => Box::new(Box::pin(tls.connect(host, socket)).await?),
                    (None, _) => Box::new(socket),
                }
            }
        })
    };
    tokio::time::timeout(CONNECT_TIMEOUT, connecting)
        .await
        .unwrap_or_else(|_| {
            Err(io::Error::new(
                io::ErrorKind::TimedOut,
                format!("no connection within {CONNECT_TIMEOUT:?}"),
            ))
        })
}
