//! On whose behalf, and where, a read is made.

use aws_lc_rs::digest;
use http::{HeaderMap, HeaderName, HeaderValue, Uri, header};

use crate::route::{Query, go_bool};

pub const TOKEN: HeaderName = HeaderName::from_static("x-nomad-token");

/// `Host` is no credential, but a gateway in front of Nomad may route by it.
const KEPT: [HeaderName; 3] = [TOKEN, header::AUTHORIZATION, header::HOST];

/// No `Debug`: it holds credentials.
#[derive(Clone)]
pub struct Caller {
    /// Passed on as they came, so that Nomad decides which of them counts.
    headers: Vec<(HeaderName, HeaderValue)>,
    pub region: Option<String>,
    pub stale: bool,
}

/// Stands for a set of credentials in a region, so that caches need not keep tokens.
pub type Scope = [u8; 32];

impl Caller {
    pub fn new(headers: &HeaderMap, region: Option<String>) -> Self {
        let kept = headers.iter().filter(|(name, _)| KEPT.contains(name));
        Self { headers: kept.map(|(name, value)| (name.clone(), value.clone())).collect(), region, stale: false }
    }

    /// With the request's region, but never its `index`, `wait` or `filter`.
    pub fn of(uri: &Uri, headers: &HeaderMap) -> Self {
        Self::new(headers, Query::of(uri).value("region").map(Into::into))
    }

    pub fn with_staleness_of(self, uri: &Uri) -> Self {
        let stale = Query::of(uri).get("stale");
        Self { stale: stale.is_some_and(|value| value.is_empty() || go_bool(&value) == Some(true)), ..self }
    }

    pub fn has_token(&self) -> bool {
        self.headers.iter().any(|(name, _)| name != header::HOST)
    }

    pub fn headers(&self) -> HeaderMap {
        self.headers.iter().cloned().collect()
    }

    pub fn scope(&self) -> Scope {
        let mut hash = digest::Context::new(&digest::SHA256);
        for wanted in KEPT {
            // A header's value cannot hold a line break, so no two callers run together.
            for (_, value) in self.headers.iter().filter(|(name, _)| name == wanted) {
                hash.update(value.as_bytes());
                hash.update(b"\n");
            }
            hash.update(b"\r");
        }
        hash.update(self.region.as_deref().unwrap_or_default().as_bytes());
        let mut scope = Scope::default();
        scope.copy_from_slice(hash.finish().as_ref());
        scope
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scopes_differ_by_credentials_host_and_region_alone() {
        let scope = |target: &str, headers: &[(&str, &str)]| {
            let request =
                headers.iter().fold(http::Request::get(target), |request, (name, value)| request.header(*name, *value));
            Caller::of(request.uri_ref().unwrap(), request.headers_ref().unwrap()).scope()
        };
        let scopes = [
            scope("/", &[]),
            scope("/?region=a", &[]),
            scope("/", &[("host", "a")]),
            scope("/", &[("x-nomad-token", "a")]),
            scope("/", &[("authorization", "a")]),
            scope("/", &[("x-nomad-token", ""), ("x-nomad-token", "a")]),
            scope("/", &[("x-nomad-token", "a"), ("authorization", "b")]),
        ];
        assert_eq!(std::collections::HashSet::from(scopes).len(), scopes.len());
        assert_eq!(scope("/?index=4", &[("cookie", "c")]), scopes[0]);
    }
}
