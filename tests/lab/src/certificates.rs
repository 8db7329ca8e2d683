//! A CA and its certificates, made by `nomad tls`.

use std::process::Command;

use tempfile::TempDir;

pub struct Certificates(TempDir);

impl Certificates {
    pub fn new(issuer: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let ca: &[&str] = &[
            "ca",
            "create",
            "-common-name",
            issuer,
            "-country",
            "US",
            "-organization",
            "lab",
            "-organizational-unit",
            "lab",
        ];
        for arguments in [
            ca,
            &["cert", "create", "-server"],
            &["cert", "create", "-cli"],
        ] {
            let output = Command::new(crate::nomad(crate::CURRENT))
                .arg("tls")
                .args(arguments)
                .current_dir(&directory)
                .output()
                .unwrap();
            assert!(output.status.success(), "{output:?}");
        }
        Self(directory)
    }

    /// Only the CA and the server's certificate, made by `openssl` where there is no Nomad.
    pub fn self_signed() -> Self {
        let directory = TempDir::new().unwrap();
        let script = "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
            $new -subj /CN=lab -keyout ca-key.pem -out nomad-agent-ca.pem
            $new -subj /CN=server -CA nomad-agent-ca.pem -CAkey ca-key.pem -addext subjectAltName=IP:127.0.0.1 \\
              -addext basicConstraints=CA:FALSE -keyout global-server-nomad-key.pem -out global-server-nomad.pem";
        let output = Command::new("sh")
            .args(["-ec", script])
            .current_dir(&directory)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        Self(directory)
    }

    fn file(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    pub fn ca(&self) -> String {
        self.file("nomad-agent-ca.pem")
    }

    /// The certificate and key for `server.global.nomad`, `localhost` and 127.0.0.1.
    pub fn server(&self) -> [String; 2] {
        ["global-server-nomad.pem", "global-server-nomad-key.pem"].map(|name| self.file(name))
    }

    pub fn cli(&self) -> [String; 2] {
        ["global-cli-nomad.pem", "global-cli-nomad-key.pem"].map(|name| self.file(name))
    }

    /// A client that trusts this CA alone.
    pub fn trusting(&self) -> reqwest::ClientBuilder {
        let ca = reqwest::Certificate::from_pem(&std::fs::read(self.ca()).unwrap()).unwrap();
        reqwest::Client::builder().no_proxy().tls_certs_only([ca])
    }

    pub fn identity(&self) -> reqwest::Identity {
        reqwest::Identity::from_pem(&self.cli().map(|file| std::fs::read(file).unwrap()).concat())
            .unwrap()
    }
}
