//! What a printed command carries, so that it reaches the same cluster, namespace and region from
//! any shell.

use crate::volumes::quote::shell_word;

/// How the map's reader reaches Nomad.
#[derive(Clone, Debug)]
pub enum Connection {
    /// At the upstream that the map was read from.
    Direct {
        /// Without their dashes. `nomad` and `nomad-enrich` have these flags under the same names.
        tls_flags: Vec<String>,
        /// `NOMAD_ADDR` holds a user and password.
        has_login: bool,
    },
    /// Through this proxy, at the address that the request names.
    Proxy { address: Option<String> },
}

pub struct ClusterFlags<'a> {
    /// Its reader runs `nomad-enrich volumes`, and so can give that flags.
    pub is_for_the_command: bool,
    address: Option<String>,
    has_login: bool,
    tls_flags: &'a [String],
    /// `None` for the agent's own, where its name could not be read.
    region: Option<String>,
}

impl<'a> ClusterFlags<'a> {
    pub fn new(connection: &'a Connection, upstream: String, region: Option<String>) -> Self {
        match connection {
            Connection::Direct {
                tls_flags,
                has_login,
            } => Self {
                is_for_the_command: true,
                address: Some(upstream),
                has_login: *has_login,
                tls_flags,
                region,
            },
            Connection::Proxy { address } => Self {
                is_for_the_command: false,
                address: address.clone(),
                has_login: false,
                tls_flags: &[],
                region,
            },
        }
    }

    /// Such as `nomad volume delete`, with its flags.
    pub fn nomad(&self, subcommand: &str, namespace: &str) -> String {
        format!(
            "{}nomad {subcommand} {}",
            self.variables("NOMAD_ADDR"),
            self.flags("-", "address", namespace)
        )
    }

    /// `nomad-enrich volumes`, with its flags.
    pub fn volumes(&self, namespace: &str) -> String {
        format!(
            "{}nomad-enrich volumes {}",
            self.variables("NOMAD_ENRICH_UPSTREAM"),
            self.flags("--", "upstream", namespace)
        )
    }

    fn variables(&self, address_variable: &str) -> String {
        let mut variables = String::new();
        if self.has_login
            && let Some((_, host)) = self
                .address
                .as_deref()
                .and_then(|address| address.split_once("://"))
        {
            // The password comes from the shell's `NOMAD_ADDR` when the script runs. It goes into a
            // variable, because `ps` would show a flag.
            variables += &format!(
                "{address_variable}=\"${{NOMAD_ADDR%@*}}\"@{} ",
                shell_word(host)
            );
        }
        if self.region.is_none() {
            // An empty variable keeps the shell's own region out.
            variables += "NOMAD_REGION='' NOMAD_ENRICH_REGION='' ";
        }
        variables
    }

    fn flags(&self, dashes: &str, address_flag: &str, namespace: &str) -> String {
        let mut flags = Vec::new();
        if !self.has_login {
            flags.extend(
                self.address
                    .iter()
                    .map(|address| format!("{address_flag}={}", shell_word(address))),
            );
        }
        flags.extend(self.tls_flags.iter().cloned());
        flags.push(format!("namespace={}", shell_word(namespace)));
        flags.extend(
            self.region
                .iter()
                .map(|region| format!("region={}", shell_word(region))),
        );
        flags
            .iter()
            .map(|flag| format!("{dashes}{flag}"))
            .collect::<Vec<_>>()
            .join(" ")
    }
}
