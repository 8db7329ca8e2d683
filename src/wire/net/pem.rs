//! Certificates and keys from PEM files, for both sides of the proxy.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    RootCertStore,
    client::ResolvesClientCert,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::ResolvesServerCert,
    sign::{CertifiedKey, SingleCertAndKey},
};

#[derive(Clone, Debug)]
pub struct KeyPair {
    pub cert: PathBuf,
    pub key: PathBuf,
}

/// Named outright, because rustls panics when it has to choose between two.
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// Templates and YAML leave PEM indented.
fn read(path: &Path) -> Result<Vec<u8>, String> {
    Ok(crate::base::text::read(path)?
        .lines()
        .map(str::trim)
        .collect::<Vec<_>>()
        .join("\n")
        .into_bytes())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        Ok(_) => Err(format!("{} holds no PEM certificate", path.display())),
        Err(error) => Err(format!("{} is not valid PEM: {error}", path.display())),
    }
}

pub fn add_roots(roots: &mut RootCertStore, path: &Path) -> Result<(), String> {
    certificates(path)?
        .into_iter()
        .try_for_each(|certificate| roots.add(certificate))
        .map_err(|error| format!("{} holds a bad CA certificate: {error}", path.display()))
}

impl KeyPair {
    pub fn load(
        &self,
    ) -> Result<Arc<impl ResolvesClientCert + ResolvesServerCert + use<>>, String> {
        let chain = certificates(&self.cert)?;
        // The parser's own message may quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(&read(&self.key)?).map_err(|_| {
            format!(
                "{} holds no unencrypted PEM private key",
                self.key.display()
            )
        })?;
        let pair = CertifiedKey::from_der(chain, key, &crypto()).map_err(|error| {
            format!(
                "cannot use {} with {}: {error}",
                self.cert.display(),
                self.key.display()
            )
        })?;
        Ok(Arc::new(SingleCertAndKey::from(pair)))
    }
}
