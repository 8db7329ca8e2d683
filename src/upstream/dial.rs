//! Opens a byte stream to an upstream: TCP, TLS or a unix socket.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use tokio::net::UnixStream;

use super::{address::Address, forward_proxy::ForwardProxy, host::Host, tls::Tls};
use crate::wire::net::{Transport, tune};

/// For the connection and the TLS handshake together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub enum Dialer {
    Unix(PathBuf),
    Tcp {
        /// Nomad's host, or else the forward proxy's.
        first_hop: Host,
        forward_proxy: Option<Box<ForwardProxy>>,
        /// With the name of Nomad's host.
        tls: Option<(Arc<Tls>, String)>,
    },
}

impl Dialer {
    pub fn new(
        address: &Address,
        tls: Option<Arc<Tls>>,
        forward_proxy: Option<ForwardProxy>,
    ) -> Self {
        match address {
            Address::Unix(path) => Self::Unix(path.clone()),
            Address::Tcp { host, port, .. } => Self::Tcp {
                first_hop: forward_proxy
                    .as_ref()
                    .map_or(Host::new(host, *port), ForwardProxy::host),
                forward_proxy: forward_proxy.map(Box::new),
                tls: tls
                    .filter(|_| address.uses_tls())
                    .map(|tls| (tls, host.clone())),
            },
        }
    }

    /// The forward proxy, where it reads each request.
    pub fn plain_forward_proxy(&self) -> Option<&ForwardProxy> {
        match self {
            Self::Tcp {
                forward_proxy,
                tls: None,
                ..
            } => forward_proxy.as_deref(),
            _ => None,
        }
    }

    pub async fn connect(&self) -> io::Result<Transport> {
        let (first_hop, forward_proxy, tls) = match self {
            Self::Unix(path) => return Ok(Box::new(in_time(UnixStream::connect(path)).await?)),
            Self::Tcp {
                first_hop,
                forward_proxy,
                tls,
            } => (first_hop, forward_proxy, tls),
        };
        let addresses = first_hop.addresses().await?;
        in_time(async {
            let mut socket =
                first_hop
                    .connect(addresses)
                    .await
                    .map_err(|error| match forward_proxy {
                        Some(_) => {
                            io::Error::other(format!("its proxy at {}: {error}", first_hop.name))
                        }
                        None => error,
                    })?;
            tune(&socket)?;
            let Some((tls, host)) = tls else {
                return Ok(Box::new(socket) as Transport);
            };
            if let Some(forward_proxy) = forward_proxy {
                socket = forward_proxy.tunnel(socket).await?;
            }
            Ok(Box::new(tls.connect(host, socket).await?))
        })
        .await
    }
}

async fn in_time<T>(connecting: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| {
        io::Error::new(
            io::ErrorKind::TimedOut,
            format!("no connection within {CONNECT_TIMEOUT:?}"),
        )
    };
    tokio::time::timeout(CONNECT_TIMEOUT, connecting)
        .await
        .map_err(late)?
}
