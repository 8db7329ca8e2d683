//! TLS towards Nomad.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::wire::net::{
    Io,
    pem::{self, KeyPair},
};

#[derive(Clone, Debug, Default)]
pub struct TlsSettings {
    pub ca_cert: Option<PathBuf>,
    pub ca_path: Option<PathBuf>,
    pub identity: Option<KeyPair>,
    pub server_name: Option<ServerName<'static>>,
    pub skip_verify: bool,
}

pub struct Tls {
    settings: TlsSettings,
    config: Mutex<Arc<ClientConfig>>,
}

impl Tls {
    pub fn new(settings: TlsSettings) -> Result<Self, String> {
        Ok(Self {
            config: Mutex::new(Arc::new(load(&settings)?)),
            settings,
        })
    }

    /// Reads the files again, for new connections. On an error the old ones stay.
    pub fn reload(&self) -> Result<(), String> {
        *self.config.lock() = Arc::new(load(&self.settings)?);
        Ok(())
    }

    pub async fn connect<S: Io>(&self, host: &str, socket: S) -> io::Result<TlsStream<S>> {
        let name = match &self.settings.server_name {
            Some(name) => name.clone(),
            None => ServerName::try_from(host.to_owned()).map_err(io::Error::other)?,
        };
        let config = self.config.lock().clone();
        TlsConnector::from(config).connect(name, socket).await
    }
}

fn load(settings: &TlsSettings) -> Result<ClientConfig, String> {
    let provider = pem::crypto();
    let chain = if settings.skip_verify {
        None
    } else {
        let builder = WebPkiServerVerifier::builder_with_provider(
            Arc::new(roots(settings)?),
            provider.clone(),
        );
        Some(
            builder
                .build()
                .map_err(|_| "found no CA certificate to check Nomad's with; give --ca-cert")?,
        )
    };
    let verifier = Verifier {
        chain,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match &settings.identity {
        Some(identity) => builder.with_client_cert_resolver(identity.load()?),
        None => builder.with_no_client_auth(),
    })
}

/// As in the `nomad` CLI: the file, else the directory, else the system's.
fn roots(settings: &TlsSettings) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    match (&settings.ca_cert, &settings.ca_path) {
        (Some(file), _) => pem::add_roots(&mut roots, file)?,
        (None, Some(directory)) => add_directory(&mut roots, directory)?,
        (None, None) => {
            _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs)
        }
    }
    Ok(roots)
}

fn add_directory(roots: &mut RootCertStore, directory: &Path) -> Result<(), String> {
    let unreadable = |error: io::Error| format!("cannot read {}: {error}", directory.display());
    for entry in directory.read_dir().map_err(unreadable)? {
        let path = entry.map_err(unreadable)?.path();
        if path.is_dir() {
            add_directory(roots, &path)?;
        } else {
            pem::add_roots(roots, &path)?;
        }
    }
    Ok(())
}

/// The usual checks, with errors that name the issuer. Without `chain`, any certificate passes.
#[derive(Debug)]
struct Verifier {
    chain: Option<Arc<WebPkiServerVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(chain) = &self.chain else {
            return Ok(ServerCertVerified::assertion());
        };
        chain.verify_server_cert(leaf, intermediates, name, ocsp, now).map_err(|error| {
            let untrusted = matches!(
                error,
                rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature)
            );
            match issuer_name(leaf) {
                Some(issuer) if untrusted => rustls::Error::General(format!(
                    "the certificate's issuer {issuer:?} is not trusted; give its CA with --ca-cert"
                )),
                _ => error,
            }
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// The issuer's common name. In DER, its type is followed by a tag, a length and the text.
fn issuer_name(leaf: &CertificateDer) -> Option<String> {
    const COMMON_NAME: &[u8] = &[0x06, 0x03, 0x55, 0x04, 0x03];
    let certificate = webpki::EndEntityCert::try_from(leaf).ok()?;
    let issuer = certificate.issuer();
    let name = memchr::memmem::find(issuer, COMMON_NAME).and_then(|at| {
        match &issuer[at + COMMON_NAME.len()..] {
            [_, length, text @ ..] => text.get(..usize::from(*length)),
            _ => None,
        }
    });
    Some(name.map_or("(no name)".into(), |name| {
        String::from_utf8_lossy(name).into()
    }))
}
