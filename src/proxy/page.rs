//! Adds the script tag to the HTML page of Nomad's UI.

use http::{
    HeaderMap, HeaderValue, Response, StatusCode,
    header::{self, CONTENT_LENGTH},
};

use http_body_util::BodyExt;
use percent_encoding::percent_decode_str;

use crate::{
    base::error::{Error, with_causes},
    nomad::escape,
    ui,
    wire::{
        body::{self, Body},
        headers::list_header,
    },
};

/// Nomad's page has 2 kB. Anything larger is not that page.
const MAX_PAGE: u64 = 1 << 20;

/// Nomad's page has `Last-Modified` and no `ETag`. Our `ETag` is that date behind this prefix,
/// which shows that a browser's copy has our script.
const TAG_START: &str = "W/\"enrich-";

/// Asks for the whole page, plain: a range of Nomad's page is not a range of ours.
pub fn prepare(headers: &mut HeaderMap) {
    for name in [header::ACCEPT_ENCODING, header::RANGE, header::IF_RANGE] {
        headers.remove(name);
    }
    translate_conditions(headers);
}

pub async fn add_script(response: Response<Body>, is_head: bool) -> Result<Response<Body>, Error> {
    let (mut head, body) = response.into_parts();
    let text = |name| {
        head.headers
            .get(name)
            .and_then(|value: &HeaderValue| value.to_str().ok())
    };
    let length: Option<u64> = text(CONTENT_LENGTH).and_then(|length| length.parse().ok());
    let is_page = head.status == StatusCode::OK
        && text(header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with("text/html"))
        && text(header::CONTENT_ENCODING).is_none()
        && length.is_none_or(|length| length <= MAX_PAGE);
    if !is_page {
        return Ok(Response::from_parts(head, body));
    }

    let tag = text(header::LAST_MODIFIED)
        .and_then(|date| format!("{TAG_START}{}\"", escape(date)).parse().ok());
    head.headers.remove(header::ETAG);
    head.headers.extend(tag.map(|tag| (header::ETAG, tag)));
    head.headers.remove(header::ACCEPT_RANGES);
    if let Some(length) = length {
        head.headers.insert(
            CONTENT_LENGTH,
            (length + ui::SCRIPT_TAG.len() as u64).into(),
        );
    }
    if is_head {
        return Ok(Response::from_parts(head, body));
    }
    let page = http_body_util::Limited::new(body, MAX_PAGE as usize)
        .collect()
        .await;
    let page =
        page.map_err(|error| Error::Unreadable("the UI's page".into(), with_causes(&*error)))?;
    Ok(Response::from_parts(
        head,
        body::full(ui::with_script(&page.to_bytes())),
    ))
}

/// Lets Nomad answer 304 only to a browser whose copy has our script. Nomad compares dates, and the
/// page has the same date with and without the script.
fn translate_conditions(headers: &mut HeaderMap) {
    let date_in = |tag: HeaderValue| {
        let escaped = tag
            .to_str()
            .ok()?
            .strip_prefix(TAG_START)?
            .strip_suffix('"')?;
        HeaderValue::try_from(percent_decode_str(escaped).collect::<Vec<u8>>()).ok()
    };
    if let Some(date) = headers.remove(header::IF_NONE_MATCH).and_then(date_in) {
        headers.insert(header::IF_MODIFIED_SINCE, date);
    } else if list_header(headers, header::ACCEPT).any(|kind| kind == b"text/html") {
        // A browser with our page would have sent its `ETag`, so this one has the page without the
        // script.
        headers.remove(header::IF_MODIFIED_SINCE);
    }
}
