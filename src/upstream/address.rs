//! Where an upstream is, as people write it.

use std::{fmt, net::IpAddr, path::PathBuf, str::FromStr};

use http::{HeaderValue, uri::Authority};

const NOMAD_PORT: u16 = 4646;

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Tcp { host: String, port: u16, tls: bool },
    Unix(PathBuf),
}

impl Address {
    pub fn uses_tls(&self) -> bool {
        matches!(self, Self::Tcp { tls: true, .. })
    }

    /// Whether no network lies between us, so that compression would only cost time.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Tcp { host, .. } => {
                host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
            }
            Self::Unix(_) => true,
        }
    }

    /// Whether the text has a path, query or fragment, which parsing drops.
    pub fn has_path(text: &str) -> bool {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("", text.trim()));
        !scheme.eq_ignore_ascii_case("unix") && rest.trim_end_matches('/').contains(['/', '?', '#'])
    }

    /// Takes `user:password@` out of an address, and gives both parts.
    pub fn split_login(text: &str) -> (Option<&str>, String) {
        let text = text.trim();
        let start = text
            .find("://")
            .map_or(0, |position| position + "://".len());
        let (scheme, rest) = text.split_at(start);
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        match authority.rfind('@') {
            Some(at) if !scheme.eq_ignore_ascii_case("unix://") => {
                (Some(&rest[..at]), [scheme, &rest[at + 1..]].concat())
            }
            _ => (None, text.into()),
        }
    }

    fn authority(&self) -> String {
        match self {
            Self::Tcp { host, port, .. } if host.contains(':') => format!("[{host}]:{port}"),
            Self::Tcp { host, port, .. } => format!("{host}:{port}"),
            Self::Unix(_) => "localhost".into(),
        }
    }

    /// For requests that bring no `Host` of their own.
    pub fn host_header(&self) -> HeaderValue {
        HeaderValue::try_from(self.authority()).unwrap_or(HeaderValue::from_static("localhost"))
    }
}

impl FromStr for Address {
    type Err = String;

    /// As in the `nomad` CLI, a path is dropped unless it names a socket.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let scheme = scheme.to_ascii_lowercase();
        if scheme == "unix" && !rest.is_empty() {
            return Ok(Self::Unix(rest.trim_end_matches('/').into()));
        }
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        let parsed = authority
            .parse::<Authority>()
            .ok()
            .filter(|parsed| !parsed.host().is_empty());
        let port = parsed
            .as_ref()
            .and_then(Authority::port_u16)
            .filter(|&port| port != 0);
        // These two checks come first, because the later errors quote the text and so its password.
        if authority.contains('@') {
            return Err("a user or password in the address is refused: the proxy has no credentials of its own".into());
        }
        if rest.contains('@') && port.is_none() {
            return Err("the address seems to hold a password with /, ? or #, which must be percent-encoded".into());
        }
        let (tls, default_port) = match scheme.as_str() {
            "" => (false, NOMAD_PORT),
            "http" => (false, 80),
            "https" => (true, 443),
            _ => {
                return Err(format!(
                    "{text:?} is not an http://, https:// or unix:// address"
                ));
            }
        };
        match parsed {
            Some(parsed) if port.is_some() || parsed.host() == authority => Ok(Self::Tcp {
                host: parsed.host().trim_matches(['[', ']']).to_ascii_lowercase(),
                port: port.unwrap_or(default_port),
                tls,
            }),
            _ => Err(format!(
                "{text:?} has no valid host and port; write it like http://127.0.0.1:4646"
            )),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp { tls, .. } => write!(
                f,
                "{}://{}",
                if *tls { "https" } else { "http" },
                self.authority()
            ),
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_write_them() {
        for (text, expected) in [
            (" 10.0.0.1:4646/ \r\n", "http://10.0.0.1:4646"),
            ("nomad.internal", "http://nomad.internal:4646"),
            ("HTTPS://Nomad.internal", "https://nomad.internal:443"),
            ("http://[::1]:4646/ui/jobs/web@prod", "http://[::1]:4646"),
            ("unix:///secrets/api.sock", "unix:///secrets/api.sock"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), expected);
        }
        for text in [
            "", "ftp://x", "http://", "x:port", "x:99999", "x:0", "a b:1", "unix://", ":4646",
        ] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_login_is_split_off_as_go_does_it() {
        assert_eq!(
            Address::split_login(" http://ann:p@w@nomad:1/ "),
            (Some("ann:p@w"), "http://nomad:1/".into())
        );
        assert_eq!(
            Address::split_login("ann@nomad"),
            (Some("ann"), "nomad".into())
        );
        for text in [
            "http://nomad:1/ui/jobs/web@prod",
            "unix://a@b.sock",
            "nomad",
        ] {
            assert_eq!(Address::split_login(text), (None, text.into()));
        }
    }

    #[test]
    fn a_password_is_refused_without_being_repeated() {
        for text in [
            "http://me:hunter2@nomad:4646",
            "ftp://me:hunter2@nomad",
            "http://me:hunter2/x@nomad",
        ] {
            let error = text.parse::<Address>().unwrap_err();
            assert!(
                error.contains("password") && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}
