//! Rules for header values that several modules need.

use http::{
    HeaderMap, HeaderName, HeaderValue, Request, Uri,
    header::{self, CONTENT_LENGTH, COOKIE, HOST},
    uri::Authority,
};

use super::compression::Codec;

const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// The elements of a comma-separated header, over all of its lines (RFC 9110, section 5.6.1).
pub fn list_header(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b','))
        .map(<[u8]>::trim_ascii)
}

pub fn set<const N: usize>(headers: &mut HeaderMap, pairs: [(HeaderName, &'static str); N]) {
    headers.extend(pairs.map(|(name, value)| (name, HeaderValue::from_static(value))));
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
pub fn public_address(headers: &HeaderMap, listens_with_tls: bool) -> Option<String> {
    let host: Authority = headers.get(HOST)?.to_str().ok()?.parse().ok()?;
    let is_tls = match list_header(headers, FORWARDED_PROTO).next() {
        Some(scheme) => scheme.eq_ignore_ascii_case(b"https"),
        None => listens_with_tls,
    };
    Some(format!(
        "{}://{host}",
        if is_tls { "https" } else { "http" }
    ))
}

/// Describes a body that we encode ourselves, and whose length is not known yet.
pub fn describe_encoding(headers: &mut HeaderMap, codec: Option<&Codec>) {
    headers.remove(CONTENT_LENGTH);
    let Some(codec) = codec else {
        headers.remove(header::CONTENT_ENCODING);
        return;
    };
    headers.insert(header::CONTENT_ENCODING, codec.name());
    if !list_header(headers, header::VARY).any(|name| name.eq_ignore_ascii_case(b"accept-encoding"))
    {
        headers.append(header::VARY, HeaderValue::from_static("Accept-Encoding"));
    }
}

/// Gives an HTTP/2 request the target and headers of HTTP/1 (RFC 9113, section 8.3.1).
pub fn downgrade<B>(request: &mut Request<B>) {
    if let Some(host) = request
        .uri()
        .authority()
        .and_then(|authority| HeaderValue::from_str(authority.as_str()).ok())
    {
        request.headers_mut().insert(HOST, host);
    }
    if let Some(target) = request.uri().path_and_query() {
        *request.uri_mut() = Uri::from(target.clone());
    }
    join_cookies(request.headers_mut());
}
