//! Turns the sources into one validated value, with a part for each module.

use std::{
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    time::Duration,
};

use bytesize::ByteSize;
use http::HeaderName;
use rustls::pki_types::ServerName;
use tracing_subscriber::filter::{LevelFilter, Targets};

use super::{
    flags::{self, Flag},
    sources::Sources,
};
use crate::{
    limit::memory::MIN_LIMIT,
    proxy,
    server::{self, ListenerTls},
    upstream::{self, Address, ForwardProxySettings, MAX_CAP, MIN_CAP, TlsSettings},
    wire::net::pem::KeyPair,
};

const MAX_THREADS: usize = 1024;

#[derive(Debug)]
pub struct Settings {
    pub server: server::Settings,
    pub proxy: proxy::Settings,
    pub upstream: upstream::Settings,

    pub threads: usize,
    pub logs_json: bool,
    pub log_filter: Targets,
}

impl Settings {
    pub fn read(mut sources: Sources) -> Result<Self, Vec<String>> {
        let listen = listen_address(&mut sources);
        let upstream = upstream_settings(&mut sources, str::to_owned);
        let client_ca = sources.value(&flags::LISTEN_CLIENT_CA);
        if client_ca.is_some() && !sources.is_set(&flags::LISTEN_CERT) {
            sources.complain("--listen-client-ca needs --listen-cert and --listen-key");
        }
        let may_lend = sources.switch(&flags::LEND_CLIENT_CERT)
            || client_ca.is_some()
            || listen.ip().to_canonical().is_loopback();
        if upstream.tls.identity.is_some() && !may_lend {
            sources.complain(format!(
                "everyone who can reach {listen} would pass Nomad's certificate check with --client-cert; \
                 check callers with --listen-client-ca, or accept that with --lend-client-cert"
            ));
        }
        let tls = key_pair(&mut sources, &flags::LISTEN_CERT, &flags::LISTEN_KEY).map(|identity| {
            ListenerTls {
                identity,
                client_ca,
            }
        });
        let log_filter = log_filter(sources.variable("RUST_LOG").unwrap_or("info"))
            .map_err(|problem| sources.complain(format!("RUST_LOG: {problem}")));
        let settings = Self {
            server: server::Settings {
                listen,
                status_listen: sources.parsed(&flags::STATUS_LISTEN, socket_address),
                tls,
                guard_volume_delete: sources.switch(&flags::GUARD_VOLUME_DELETE),
                memory_limit: sources
                    .parsed(&flags::MEMORY_LIMIT, memory_limit)
                    .or_else(|| limit_of_the_task(&sources)),
                drain_timeout: sources
                    .parsed(&flags::DRAIN_TIMEOUT, duration)
                    .unwrap_or(Duration::from_secs(10)),
            },
            proxy: proxy::Settings {
                max_wait: sources
                    .parsed(&flags::MAX_WAIT, duration)
                    .filter(|wait| !wait.is_zero()),
                ui_links: !sources.switch(&flags::NO_UI_LINKS),
            },
            upstream,

            threads: sources
                .parsed(&flags::THREADS, threads)
                .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from)),
            logs_json: sources.parsed(&flags::LOG_FORMAT, is_json) == Some(true),
            log_filter: log_filter.unwrap_or_default(),
        };
        sources.finish(settings)
    }
}

pub fn listen_address(sources: &mut Sources) -> SocketAddr {
    sources
        .parsed(&flags::LISTEN, socket_address)
        .unwrap_or((Ipv4Addr::LOCALHOST, 4645).into())
}

/// `prepare` is applied to each address first. The `volumes` command uses it to remove a password.
pub fn upstream_settings(sources: &mut Sources, prepare: fn(&str) -> String) -> upstream::Settings {
    let parse = |text: &str| {
        let text = prepare(text);
        Ok((text.parse::<Address>()?, Address::has_path(&text)))
    };
    let mut addresses: Vec<Address> = Vec::new();
    // Twice the same upstream would get twice the connections that Nomad allows.
    for (address, has_path) in sources.all(&flags::UPSTREAM, parse) {
        if has_path {
            super::report(&format!(
                "warning: the path in Nomad's address was dropped, as the nomad CLI drops it; using {address}"
            ));
        }
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    if addresses.is_empty() {
        addresses.push(Address::Tcp {
            host: "127.0.0.1".into(),
            port: 4646,
            tls: false,
        });
    }
    let server_name = |name: &str| {
        ServerName::try_from(name.to_owned()).map_err(|_| format!("{name:?} is not a host name"))
    };
    upstream::Settings {
        addresses,
        tls: TlsSettings {
            ca_cert: sources.value(&flags::CA_CERT),
            ca_path: sources.value(&flags::CA_PATH),
            identity: key_pair(sources, &flags::CLIENT_CERT, &flags::CLIENT_KEY),
            server_name: sources.parsed(&flags::TLS_SERVER_NAME, server_name),
            skip_verify: sources.switch(&flags::TLS_SKIP_VERIFY),
        },
        max_connections: sources.parsed(&flags::MAX_UPSTREAM_CONNECTIONS, connections),
        credential_headers: sources.all(&flags::CREDENTIAL_HEADER, credential_header),
        forward_proxies: ForwardProxySettings::default(),
    }
}

/// A header that shapes the message would make our reads fail, or their answers unreadable.
pub fn credential_header(text: &str) -> Result<HeaderName, String> {
    const NOT_CREDENTIALS: [&str; 8] = [
        "accept-encoding",
        "connection",
        "content-length",
        "expect",
        "range",
        "te",
        "transfer-encoding",
        "upgrade",
    ];
    // The text is not repeated, in case it has the value too.
    let name: HeaderName = text
        .parse()
        .map_err(|_| "that is not a header's name; write it like X-Auth-Request-Token")?;
    if NOT_CREDENTIALS.contains(&name.as_str()) {
        Err(format!(
            "{name} describes the message, and is no credential"
        ))
    } else {
        Ok(name)
    }
}

fn key_pair(sources: &mut Sources, cert: &Flag, key: &Flag) -> Option<KeyPair> {
    if sources.is_set(cert) != sources.is_set(key) {
        sources.complain(format!(
            "--{} and --{} go together: give both or neither",
            cert.name, key.name
        ));
    }
    Some(KeyPair {
        cert: sources.value(cert)?,
        key: sources.value(key)?,
    })
}

/// A bare port is on loopback and, as in Go, `:port` is on every interface.
pub fn socket_address(text: &str) -> Result<SocketAddr, String> {
    let bare = text
        .strip_prefix("http://")
        .unwrap_or(text)
        .trim_end_matches('/');
    let full = match bare.rsplit_once(':') {
        None => format!("127.0.0.1:{bare}"),
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(_) => bare.to_owned(),
    };
    let found = full
        .to_socket_addrs()
        .ok()
        .and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| {
        format!("{text:?} is not an address to listen on; write it like 127.0.0.1:4645")
    })
}

fn duration(text: &str) -> Result<Duration, String> {
    let parsed = humantime::parse_duration(text)
        .ok()
        .filter(|duration| duration.as_secs() <= 86_400);
    parsed.ok_or_else(|| {
        format!(
            "{text:?} is not a duration with a unit, such as 500ms, 30s or 5m, of at most a day"
        )
    })
}

fn memory_limit(text: &str) -> Result<usize, String> {
    let bytes = text
        .parse::<ByteSize>()
        .map(|size| usize::try_from(size.as_u64()).unwrap_or(usize::MAX));
    match bytes {
        Ok(0) => Ok(usize::MAX),
        Ok(bytes) if bytes >= MIN_LIMIT => Ok(bytes),
        _ => Err(format!(
            "{text:?} is neither 0 nor a size of at least {}MiB, with its unit",
            MIN_LIMIT >> 20
        )),
    }
}

/// Under the `exec` driver, a task cannot see its control group.
fn limit_of_the_task(sources: &Sources) -> Option<usize> {
    let text = sources
        .variable("NOMAD_MEMORY_MAX_LIMIT")
        .or(sources.variable("NOMAD_MEMORY_LIMIT"))?;
    text.parse::<usize>()
        .ok()?
        .checked_mul(1 << 20)
        .filter(|&bytes| bytes > 0)
}

/// The library takes any word that is no level for a module's name, which would silence the log.
fn log_filter(text: &str) -> Result<Targets, String> {
    let is_module = |word: &str| word.contains('=') || word.starts_with(env!("CARGO_CRATE_NAME"));
    if let Some(word) = text
        .split(',')
        .find(|word| !is_module(word) && word.parse::<LevelFilter>().is_err())
    {
        return Err(format!(
            "{word:?} is not a level; there are off, error, warn, info, debug and trace"
        ));
    }
    format!("info,{text}")
        .parse()
        .map_err(|error| format!("{error}"))
}

fn threads(text: &str) -> Result<usize, String> {
    let count = text
        .parse()
        .ok()
        .filter(|count| (1..=MAX_THREADS).contains(count));
    count.ok_or_else(|| format!("{text:?} is not a number from 1 to {MAX_THREADS}"))
}

fn connections(text: &str) -> Result<usize, String> {
    let count = text
        .parse()
        .ok()
        .filter(|count| *count == 0 || (MIN_CAP..=MAX_CAP).contains(count));
    count.ok_or_else(|| {
        format!("{text:?} is neither 0 nor from {MIN_CAP} (a watcher, a short request and a lookup) to {MAX_CAP}")
    })
}

fn is_json(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "text" => Ok(false),
        "json" => Ok(true),
        _ => Err(format!("{text:?} is neither text nor json")),
    }
}
