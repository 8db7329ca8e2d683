//! On whose behalf, and where, a read is made.

use std::{hash::BuildHasher, net::IpAddr, sync::LazyLock};

use aws_lc_rs::digest;
use foldhash::quality::RandomState;
use http::{HeaderMap, HeaderName, Uri, header};

use crate::{
    limit::CallerId,
    wire::{
        headers::join_cookies,
        route::{Query, go_bool},
    },
};

pub const TOKEN: HeaderName = HeaderName::from_static("x-nomad-token");

/// The headers that our own reads repeat. A gateway between us and Nomad may want a cookie, and may
/// route by `Host`.
static KEPT: [HeaderName; 4] = [TOKEN, header::AUTHORIZATION, header::COOKIE, header::HOST];

/// No `Debug`: it holds credentials.
#[derive(Clone)]
pub struct Caller {
    /// Passed on as they came, so that Nomad decides which of them counts.
    pub(super) headers: HeaderMap,
    pub id: CallerId,
    pub region: Option<String>,
    pub stale: bool,
}

/// A hash of a set of credentials and a region, so that caches need not keep tokens.
pub type Scope = [u8; 32];

/// Tells callers apart, to share connections fairly: by their strongest credential, or else by
/// address.
pub fn caller_id(headers: &HeaderMap, extra: &[HeaderName], peer: IpAddr) -> CallerId {
    static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    let mut names = KEPT[..2].iter().chain(extra).chain([&header::COOKIE]);
    match names.find_map(|name| headers.get(name).filter(|value| !value.is_empty())) {
        Some(credential) => KEYS.hash_one(credential.as_bytes()),
        None => KEYS.hash_one(peer),
    }
}

impl Caller {
    /// A caller whose reads carry all of these headers.
    pub fn new(mut headers: HeaderMap, region: Option<String>) -> Self {
        join_cookies(&mut headers);
        Self {
            headers,
            id: 0,
            region,
            stale: false,
        }
    }

    /// With the request's credentials and region, but never its `index`, `wait` or `filter`.
    pub fn of(uri: &Uri, headers: &HeaderMap, extra: &[HeaderName], id: CallerId) -> Self {
        let kept = headers
            .iter()
            .filter(|(name, _)| KEPT.contains(name) || extra.contains(name))
            .map(|(name, value)| (name.clone(), value.clone()));
        Self {
            id,
            ..Self::new(kept.collect(), Query::of(uri).value("region"))
        }
    }

    pub fn take_staleness_of(&mut self, uri: &Uri) {
        self.stale = Query::of(uri)
            .get("stale")
            .is_some_and(|value| value.is_empty() || go_bool(&value) == Some(true));
    }

    pub fn has_token(&self) -> bool {
        KEPT[..2].iter().any(|name| self.headers.contains_key(name))
    }

    pub fn scope(&self) -> Scope {
        let mut headers: Vec<_> = self.headers.iter().collect();
        headers.sort_by_key(|(name, _)| name.as_str());
        let mut hash = digest::Context::new(&digest::SHA256);
        // Neither a name nor a value can hold a line break, so no two callers run together.
        for (name, value) in headers {
            [name.as_ref(), b"\n".as_slice(), value.as_bytes(), b"\n"]
                .into_iter()
                .for_each(|part| hash.update(part));
        }
        hash.update(b"\r");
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
            let request = headers
                .iter()
                .fold(http::Request::get(target), |request, (name, value)| {
                    request.header(*name, *value)
                });
            Caller::of(
                request.uri_ref().unwrap(),
                request.headers_ref().unwrap(),
                &[HeaderName::from_static("x-gateway")],
                0,
            )
            .scope()
        };
        let scopes = [
            scope("/", &[]),
            scope("/?region=a", &[]),
            scope("/", &[("host", "a")]),
            scope("/", &[("x-nomad-token", "a")]),
            scope("/", &[("authorization", "a")]),
            scope("/", &[("cookie", "a")]),
            scope("/", &[("x-gateway", "a")]),
            scope("/", &[("x-nomad-token", ""), ("x-nomad-token", "a")]),
            scope("/", &[("x-nomad-token", "a"), ("authorization", "b")]),
        ];
        assert_eq!(std::collections::HashSet::from(scopes).len(), scopes.len());
        assert_eq!(scope("/?index=4", &[("accept", "c")]), scopes[0]);
    }
}
