//! Reaches Nomad through a forward proxy, as the `nomad` CLI does. Only the `volumes` command does
//! this.

use std::{future::ready, io, net::IpAddr};

use http::{Request, Uri, header};
use hyper_util::{
    client::{
        legacy::connect::proxy::Tunnel,
        proxy::matcher::{Intercept, Matcher},
    },
    rt::TokioIo,
};
use ipnet::IpNet;
use tokio::net::TcpStream;
use tower::ServiceExt;

use super::{address::Address, host::Host};
use crate::wire::body::Body;

/// The values of `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`. No `Debug` of them: they may hold a
/// password.
#[derive(Clone, Default)]
pub struct ForwardProxySettings(pub [String; 3]);

impl std::fmt::Debug for ForwardProxySettings {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("ForwardProxySettings")
    }
}

pub struct ForwardProxy {
    proxy: Intercept,
    nomad: Uri,
}

impl ForwardProxy {
    /// As in Go, an address on this machine is never reached through a proxy.
    pub fn to(
        address: &Address,
        ForwardProxySettings([http, https, no_proxy]): &ForwardProxySettings,
    ) -> Result<Option<Self>, String> {
        let (Address::Tcp { host, port, tls }, Ok(nomad)) = (address, address.to_string().parse())
        else {
            return Ok(None);
        };
        if address.is_local() || no_proxy.split(',').any(|entry| exempts(entry, host, *port)) {
            return Ok(None);
        }
        match Matcher::builder()
            .http(http)
            .https(https)
            .build()
            .intercept(&nomad)
        {
            Some(proxy) if proxy.uri().scheme_str() != Some("http") => {
                let variable = if *tls { "HTTPS_PROXY" } else { "HTTP_PROXY" };
                Err(format!("{variable} must be an http:// address"))
            }
            proxy => Ok(proxy.map(|proxy| Self { proxy, nomad })),
        }
    }

    pub fn host(&self) -> Host {
        let uri = self.proxy.uri();
        let name = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        Host::new(name, uri.port_u16().unwrap_or(80))
    }

    /// For plain HTTP, where the proxy reads each request (RFC 9112, section 3.2.2).
    pub fn address(&self, request: &mut Request<Body>) {
        let mut target = self.nomad.clone().into_parts();
        target.path_and_query = request.uri().path_and_query().cloned();
        if let Ok(target) = Uri::from_parts(target) {
            *request.uri_mut() = target;
        }
        if let Some(login) = self.proxy.basic_auth() {
            request
                .headers_mut()
                .insert(header::PROXY_AUTHORIZATION, login.clone());
        }
    }

    /// For TLS, which the proxy only relays (RFC 9110, section 9.3.6).
    pub async fn tunnel(&self, to_proxy: TcpStream) -> io::Result<TcpStream> {
        let mut socket = Some(TokioIo::new(to_proxy));
        let connector = tower::service_fn(move |_| {
            ready(socket.take().ok_or(io::Error::other("it is in use")))
        });
        let mut tunnel = Tunnel::new(self.proxy.uri().clone(), connector);
        if let Some(login) = self.proxy.basic_auth() {
            tunnel = tunnel.with_auth(login.clone());
        }
        match tunnel.oneshot(self.nomad.clone()).await {
            Ok(socket) => Ok(socket.into_inner()),
            Err(error) => Err(io::Error::other(format!(
                "the proxy in HTTPS_PROXY: {error}"
            ))),
        }
    }
}

/// Whether an entry of `NO_PROXY` covers this host, by Go's rules. hyper-util's own rules know no
/// ports and no `*`, and would send the token to the proxy where the `nomad` CLI doesn't.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    let entry = entry.trim().to_lowercase();
    let as_address = |text: &str| Some(text.parse::<IpAddr>().ok()?.to_canonical());
    let address = as_address(host);
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let name = match entry.rsplit_once(':') {
        Some((name, given)) if as_address(&entry).is_none() => {
            if !given.is_empty() && given != port.to_string() {
                return false;
            }
            name.trim_matches(['[', ']'])
        }
        _ => &entry,
    };
    match (name.strip_prefix("*.").or(name.strip_prefix('.')), address) {
        _ if entry == "*" => true,
        (_, Some(_)) => as_address(name) == address,
        (Some(domain), None) => host.ends_with(&format!(".{domain}")),
        (None, None) => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (host, exempting, others) in [
            (
                "nomad.corp.test",
                "*|*.corp.test|.corp.test|corp.test| NOMAD.corp.test |nomad.corp.test:4646|*.corp.test:4646",
                "|.nomad.corp.test|*.nomad.corp.test|orp.test|corp.test:80|:4646|*corp.test|10.0.0.0/8",
            ),
            (
                "10.1.2.3",
                "*|10.1.2.3|10.1.2.3:4646|10.9.9.9/8|::ffff:10.1.2.3",
                "10.1.2.3:80|.2.3|2.3|11.0.0.0/8",
            ),
            (
                "fd00::1",
                "*|fd00:0::1|[fd00::1]:4646|fd00::/8",
                "[fd00::1]:80|fd00::2|10.0.0.0/8",
            ),
        ] {
            for (entries, expected) in [(exempting, true), (others, false)] {
                for entry in entries.split('|') {
                    assert_eq!(exempts(entry, host, 4646), expected, "{entry} for {host}");
                }
            }
        }
    }
}
