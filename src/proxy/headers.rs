//! The few changes that a message undergoes between two connections.

use http::{
    HeaderMap, HeaderName, HeaderValue, Request, Version,
    header::{self, CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE, VIA},
    response,
};
use http_body::Body as _;

use crate::wire::{body::Body, headers::list_header};

/// RFC 9110, section 7.6.1. `Transfer-Encoding` is dealt with apart, as it frames the body.
fn is_hop_by_hop(name: &HeaderName) -> bool {
    [
        CONNECTION,
        header::TE,
        UPGRADE,
        header::PROXY_AUTHENTICATE,
        header::PROXY_AUTHORIZATION,
    ]
    .contains(name)
        || matches!(name.as_str(), "keep-alive" | "proxy-connection")
}

fn strip_hop_by_hop(headers: &mut HeaderMap, is_upgrade: bool) {
    let named =
        list_header(headers, CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok());
    let fixed = headers.keys().filter(|name| is_hop_by_hop(name)).cloned();
    let names: Vec<HeaderName> = fixed.chain(named).collect();
    for name in names
        .iter()
        .filter(|name| !(is_upgrade && *name == UPGRADE))
    {
        headers.remove(name);
    }
    if is_upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    }
}

/// This process's entry in `Via` (RFC 9110, section 7.6.3).
pub fn via() -> HeaderValue {
    let entry = format!("1.1 nomad-enrich-{:016x}", fastrand::u64(..));
    HeaderValue::try_from(entry).unwrap_or(HeaderValue::from_static("1.1 nomad-enrich"))
}

pub fn prepare_request(request: &mut Request<Body>, via: &HeaderValue, is_upgrade: bool) {
    *request.version_mut() = Version::HTTP_11;
    let has_body = !request.body().is_end_stream();
    let headers = request.headers_mut();
    strip_hop_by_hop(headers, is_upgrade);
    // Without this, hyper would drop the body of a GET.
    if has_body && !headers.contains_key(CONTENT_LENGTH) {
        headers
            .entry(TRANSFER_ENCODING)
            .or_insert(HeaderValue::from_static("chunked"));
    }
    headers.append(VIA, via.clone());
}

pub fn prepare_response(head: &mut response::Parts, is_upgrade: bool) {
    head.version = Version::HTTP_11;
    if head.headers.remove(TRANSFER_ENCODING).is_some() {
        head.headers.remove(CONTENT_LENGTH);
    }
    strip_hop_by_hop(&mut head.headers, is_upgrade);
}
