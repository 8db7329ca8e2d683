//! Rules for header values that several modules need.

use http::{
    HeaderMap, HeaderName, HeaderValue, Uri,
    header::{COOKIE, HOST},
    uri::Authority,
};

const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// The elements of a comma-separated header, over all of its lines (RFC 9110, section 5.6.1).
pub fn list_header(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b','))
        .map(<[u8]>::trim_ascii)
}

/// HTTP/2 may split the cookies over several lines, and HTTP/1 may not (RFC 9113, section 8.2.3).
pub fn join_cookies(headers: &mut HeaderMap) {
    let cookies: Vec<&[u8]> = headers
        .get_all(COOKIE)
        .iter()
        .map(HeaderValue::as_bytes)
        .collect();
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(b"; ".as_slice()))
    {
        headers.insert(COOKIE, joined);
    }
}

/// Where a request's sender reaches this proxy, for commands that are printed for them.
pub fn public_address(uri: &Uri, headers: &HeaderMap, listens_with_tls: bool) -> Option<String> {
    let host: Authority = match headers.get(HOST) {
        Some(host) => host.to_str().ok()?.parse().ok()?,
        None => uri.authority()?.clone(),
    };
    let is_tls = match list_header(headers, FORWARDED_PROTO).next() {
        Some(scheme) => scheme.eq_ignore_ascii_case(b"https"),
        None => listens_with_tls,
    };
    Some(format!(
        "{}://{host}",
        if is_tls { "https" } else { "http" }
    ))
}
