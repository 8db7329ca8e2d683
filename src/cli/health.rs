//! The `health` command.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use http::{Request, StatusCode, Uri};

use super::{Failure, flags, settings, sources::Sources};
use crate::{
    base::error::Error,
    limit::memory::Memory,
    upstream::{self, Address, Delivery, Sending, TlsSettings, Upstreams, Use},
    wire::body::Body,
};

const TIMEOUT: Duration = Duration::from_secs(5);

pub fn run(mut sources: Sources) -> Result<(), Failure> {
    let status = sources.parsed(&flags::STATUS_LISTEN, settings::socket_address);
    let mut address = status.unwrap_or(settings::listen_address(&mut sources));
    let uses_tls = status.is_none() && sources.is_set(&flags::LISTEN_CERT);
    let demands_certificate = status.is_none() && sources.is_set(&flags::LISTEN_CLIENT_CA);
    sources.finish(())?;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            IpAddr::from(Ipv4Addr::LOCALHOST)
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    let result = if demands_certificate {
        // This command has no client certificate, so it can only check that the port is open.
        std::net::TcpStream::connect_timeout(&address, TIMEOUT)
            .map(drop)
            .map_err(|error| error.to_string())
    } else {
        let asking = async { tokio::time::timeout(TIMEOUT, ask(address, uses_tls)).await };
        super::runtime(1)?
            .block_on(asking)
            .unwrap_or_else(|_| Err(format!("no answer within {TIMEOUT:?}")))
    };
    result.map_err(|cause| format!("the proxy at {address} is not healthy: {cause}").into())
}

async fn ask(address: SocketAddr, tls: bool) -> Result<(), String> {
    let settings = upstream::Settings {
        addresses: vec![Address::Tcp {
            host: address.ip().to_string(),
            port: address.port(),
            tls,
        }],
        // Nothing secret is sent, and the certificate rarely names the address that we dial.
        tls: TlsSettings {
            skip_verify: true,
            ..TlsSettings::default()
        },
        max_connections: Some(0),
        credential_headers: Vec::new(),
        forward_proxies: Default::default(),
    };
    let proxy = Upstreams::new(settings, Memory::unlimited())?;
    let mut request = Request::new(Body::default());
    *request.uri_mut() = Uri::from_static("/_enrich/health");
    match proxy
        .send(&mut request, Sending::new(Use::Short, 0, Delivery::Once))
        .await
    {
        Ok(response) if response.status() == StatusCode::OK => Ok(()),
        Ok(response) => Err(format!("it answered {}", response.status())),
        Err(Error::Unreachable(cause)) => Err(format!("cannot reach {cause}")),
        Err(error) => Err(error.to_string()),
    }
}
