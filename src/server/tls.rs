//! TLS towards callers.

use std::{path::PathBuf, sync::Arc};

use rustls::{
    RootCertStore, ServerConfig,
    server::{NoServerSessionStorage, WebPkiClientVerifier},
};
use tokio_rustls::TlsAcceptor;

use crate::wire::net::pem::{self, KeyPair};

#[derive(Clone, Debug)]
pub struct ListenerTls {
    pub identity: KeyPair,
    /// With it, every caller must show a certificate from this CA.
    pub client_ca: Option<PathBuf>,
}

impl ListenerTls {
    pub fn load(&self) -> Result<TlsAcceptor, String> {
        let verifier = match &self.client_ca {
            Some(file) => {
                let mut roots = RootCertStore::empty();
                pem::add_roots(&mut roots, file)?;
                let builder =
                    WebPkiClientVerifier::builder_with_provider(Arc::new(roots), pem::crypto());
                builder
                    .build()
                    .map_err(|error| format!("cannot use {}: {error}", file.display()))?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = ServerConfig::builder_with_provider(pem::crypto())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(self.identity.load()?);
        if self.client_ca.is_some() {
            // A resumed session is not checked again, so it would outlive its certificate.
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
        }
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(TlsAcceptor::from(Arc::new(config)))
    }
}
