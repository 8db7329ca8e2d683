//! Reaches Nomad through a forward proxy, as the `nomad` CLI does. Only the `volumes` command does
//! this.

use std::io;

use http::{HeaderValue, Request, Uri, header};
use hyper_util::client::proxy::matcher::Matcher;

use super::{
    address::Address,
    connection::{Connection, Spelling},
};
use crate::wire::{
    body::{self, Body},
    net::Transport,
};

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
    pub host: String,
    pub port: u16,
    authorization: Option<HeaderValue>,
}

impl ForwardProxy {
    /// As in Go, an address on this machine is never reached through a proxy.
    pub fn to(
        address: &Address,
        ForwardProxySettings([http, https, no]): &ForwardProxySettings,
    ) -> Result<Option<Self>, String> {
        if address.is_local() {
            return Ok(None);
        }
        let matcher = Matcher::builder().http(http).https(https).no(no).build();
        let target = address.to_string().parse::<Uri>().ok();
        let Some(proxy) = target.and_then(|target| matcher.intercept(&target)) else {
            return Ok(None);
        };
        if proxy.uri().scheme_str() != Some("http") {
            return Err(format!(
                "{} must be an http:// address",
                if address.uses_tls() {
                    "HTTPS_PROXY"
                } else {
                    "HTTP_PROXY"
                }
            ));
        }
        let host = proxy
            .uri()
            .host()
            .unwrap_or_default()
            .trim_matches(['[', ']'])
            .into();
        Ok(Some(Self {
            host,
            port: proxy.uri().port_u16().unwrap_or(80),
            authorization: proxy.basic_auth().cloned(),
        }))
    }

    /// For plain HTTP, where the proxy reads each request (RFC 9112, section 3.2.2).
    pub fn address(&self, request: &mut Request<Body>, address: &Address) {
        if let Ok(absolute) = format!("{address}{}", request.uri()).parse() {
            *request.uri_mut() = absolute;
        }
        request.headers_mut().extend(
            self.authorization
                .clone()
                .map(|value| (header::PROXY_AUTHORIZATION, value)),
        );
    }

    /// For TLS, which the proxy only relays (RFC 9110, section 9.3.6).
    pub async fn tunnel(&self, to_proxy: Transport, address: &Address) -> io::Result<Transport> {
        let authority = address.host_header();
        let mut request = Request::connect(authority.as_bytes())
            .header(header::HOST, &authority)
            .body(body::empty())
            .map_err(io::Error::other)?;
        request.headers_mut().extend(
            self.authorization
                .clone()
                .map(|value| (header::PROXY_AUTHORIZATION, value)),
        );
        let mut connection = Connection::over(to_proxy, Spelling::TitleCase).await?;
        let status = connection
            .exchange(request)
            .await
            .map_err(|failure| io::Error::other(failure.into_error()))?
            .status();
        match connection.into_transport() {
            Some((transport, _)) if status.is_success() => Ok(transport),
            _ => Err(io::Error::other(format!(
                "the proxy in HTTPS_PROXY answered {status}"
            ))),
        }
    }
}
