//! What a printed command carries, so that it reaches the same cluster, namespace and region from
//! any shell.

use crate::volumes::quote::shell_word;

/// How the map's reader reaches Nomad.
#[derive(Default)]
pub struct Connection {
    /// It runs `nomad-enrich volumes`, and reaches the upstream that the map was read from.
    pub is_direct: bool,
    /// Otherwise, the proxy's address as the request names it.
    pub address: Option<String>,
    /// Without their dashes. `nomad` and `nomad-enrich` have these flags under the same names.
    pub tls_flags: Vec<String>,
    /// `NOMAD_ADDR` holds a user and password.
    pub has_login: bool,
}

pub struct ClusterFlags<'a> {
    pub connection: &'a Connection,
    pub address: Option<String>,
    /// `None` for the agent's own, where its name could not be read.
    pub region: Option<String>,
}

impl ClusterFlags<'_> {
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
        if self.connection.has_login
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
        if !self.connection.has_login {
            flags.extend(
                self.address
                    .iter()
                    .map(|address| format!("{address_flag}={}", shell_word(address))),
            );
        }
        flags.extend(self.connection.tls_flags.iter().cloned());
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
