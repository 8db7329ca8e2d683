//! What a printed command carries, so that it reaches the same cluster, namespace and region from any shell.

use super::quote::shell_word;

/// How the map's reader reaches Nomad.
#[derive(Clone, Debug)]
pub enum Connection {
    /// At the upstream that the map was read from. The TLS flags lack their dashes, and both programs know them.
    Direct { tls_flags: Vec<String> },
    /// Through this proxy, at the address that the request names.
    Proxy { address: Option<String> },
}

impl Default for Connection {
    fn default() -> Self {
        Self::Direct { tls_flags: Vec::new() }
    }
}

pub struct Target<'a> {
    address: Option<String>,
    tls_flags: &'a [String],
    /// `None` for the agent's own, where its name could not be read.
    region: Option<String>,
}

impl<'a> Target<'a> {
    pub fn new(connection: &'a Connection, upstream: String, region: Option<String>) -> Self {
        match connection {
            Connection::Direct { tls_flags } => Self { address: Some(upstream), tls_flags, region },
            Connection::Proxy { address } => Self { address: address.clone(), tls_flags: &[], region },
        }
    }

    /// Such as `nomad volume delete`, with its flags.
    pub fn nomad(&self, subcommand: &str, namespace: &str) -> String {
        format!("{}nomad {subcommand} {}", self.variables(), self.flags("-", "address", namespace))
    }

    /// `nomad-enrich volumes`, with its flags.
    pub fn volumes(&self, namespace: &str) -> String {
        format!("{}nomad-enrich volumes {}", self.variables(), self.flags("--", "upstream", namespace))
    }

    /// An empty variable keeps the shell's own region out.
    fn variables(&self) -> &'static str {
        if self.region.is_some() { "" } else { "NOMAD_REGION='' NOMAD_ENRICH_REGION='' " }
    }

    fn flags(&self, dashes: &str, address_flag: &str, namespace: &str) -> String {
        let mut flags = Vec::new();
        flags.extend(self.address.iter().map(|address| format!("{address_flag}={}", shell_word(address))));
        flags.extend(self.tls_flags.iter().cloned());
        flags.push(format!("namespace={}", shell_word(namespace)));
        flags.extend(self.region.iter().map(|region| format!("region={}", shell_word(region))));
        flags.iter().map(|flag| format!("{dashes}{flag}")).collect::<Vec<_>>().join(" ")
    }
}
