//! `/_enrich/v1/volumes`. Maps are made within the memory budget, and off the threads that forward.

use std::{io, sync::Arc};

use bytes::Bytes;
use futures_util::stream;
use http::{
    HeaderMap, HeaderValue, Response, StatusCode, Uri,
    header::{CACHE_CONTROL, ETAG, IF_NONE_MATCH, VARY},
};
use http_body::Frame;
use http_body_util::StreamBody;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{
    Report, prometheus,
    query::{self, Format},
    version::{Tag, Version},
};
use crate::{
    base::error::Error,
    field::lookup::Lookups,
    limit::memory::Use,
    nomad::Client,
    wire::{
        body::{self, Body},
        compression::{Accepted, Codec, Encoder},
        headers::{describe_encoding, set},
    },
};

/// hyper takes the next piece only when it has room, so the request stays open while it is read.
const PIECE: usize = 64 << 10;

/// `address` is where the caller reaches the proxy.
pub async fn respond(
    mut client: Client,
    lookups: Arc<Lookups>,
    uri: &Uri,
    headers: &HeaderMap,
    address: Option<String>,
) -> Result<Response<Body>, Error> {
    let (asked, format) = query::parse(uri, address).map_err(Error::BadRequest)?;
    let if_none_match = headers
        .get(IF_NONE_MATCH)
        .map(|tag| tag.to_str().unwrap_or_default());
    if asked.asks_scheduler && (if_none_match.is_some() || format == Format::Prometheus) {
        return Err(Error::BadRequest(
            "plan=true runs Nomad's scheduler, so it is not for a poll or a scrape".into(),
        ));
    }
    // Making an `ETag` costs extra reads, so only a caller that sends `If-None-Match` gets one.
    let mut version = None;
    if if_none_match.is_some() {
        let query = uri.query().unwrap_or_default();
        version = Some(Version::read(&client, &asked.filter.namespace, query).await);
    }
    let callers_tag = if_none_match.and_then(Tag::parse);
    if version
        .zip(callers_tag)
        .is_some_and(|(version, tag)| version.confirms(tag))
    {
        return Ok(tagged(not_modified(), callers_tag));
    }

    let accepted = Accepted::of(headers);
    let memory = client.upstreams.memory.clone();
    let caller = client.caller.id;
    let turn = memory.limiter.take(Use::Mapper, caller, 1).await?;
    let permit = Arc::new(Mutex::new(memory.limiter.empty(Use::Map, caller)));
    client.map_memory = Some(permit.clone());
    on_own_thread(async move {
        let _turn = turn;
        let report = super::map(&client, &lookups, &asked).await?;
        let failed = |error| Error::BadAnswer(format!("the map was not written: {error}"));
        let (content_type, mut text) = write(&report, format).map_err(failed)?;
        let tag = version.map(|version| version.tag(&report, &text));
        drop(report);
        if tag
            .zip(callers_tag)
            .is_some_and(|(new, old)| new.has_content_of(old))
        {
            return Ok(tagged(not_modified(), tag));
        }
        let mut response = tagged(body::typed(content_type, Body::default()), tag);
        if let Some(codec) = Codec::choose(accepted, &memory, caller) {
            describe_encoding(response.headers_mut(), Some(&codec));
            text = compress(&text, codec).map_err(failed)?;
        }
        text.shrink_to_fit();
        permit.lock().resize(text.len());
        Ok(response.map(|_| body::holding(in_pieces(text.into()), permit)))
    })
    .await
}

/// With its content type.
fn write(report: &Report, format: Format) -> io::Result<(&'static str, Vec<u8>)> {
    Ok(match format {
        Format::Json => ("application/json", serde_json::to_vec(&report.map)?),
        Format::PrettyJson => ("application/json", serde_json::to_vec_pretty(&report.map)?),
        Format::Prometheus => (prometheus::CONTENT_TYPE, prometheus::encode(report).into()),
    })
}

fn in_pieces(text: Bytes) -> Body {
    let piece = |piece| Ok(Frame::data(text.slice_ref(piece)));
    let pieces: Vec<_> = text.chunks(PIECE).map(piece).collect();
    Body::new(StreamBody::new(stream::iter(pieces)))
}

fn compress(text: &[u8], codec: Codec) -> io::Result<Vec<u8>> {
    let mut encoder = Encoder::new(codec)?;
    encoder.input().write_all(text)?;
    encoder.finish()
}

/// The work ends when this future is dropped. Its connections are still driven by the runtime.
async fn on_own_thread<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    let cancellation = CancellationToken::new();
    let _cancel_on_drop = cancellation.clone().drop_guard();
    let runtime = Handle::current();
    let work = Box::pin(work);
    let thread = tokio::task::spawn_blocking(move || {
        let outcome = runtime.block_on(cancellation.run_until_cancelled(work));
        // The allocator reuses only part of what a map has freed, so the next one would raise the
        // peak by half.
        mimalloc::collect(true);
        outcome
    });
    thread
        .await
        .ok()
        .flatten()
        .unwrap_or_else(|| Err(Error::BadAnswer("the map was not finished".into())))
}

fn not_modified() -> Response<Body> {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NOT_MODIFIED;
    response
}

fn tagged(mut response: Response<Body>, tag: Option<Tag>) -> Response<Body> {
    let headers = response.headers_mut();
    let tag = tag.and_then(|tag| HeaderValue::try_from(tag.to_string()).ok());
    headers.extend(tag.map(|tag| (ETAG, tag)));
    set(
        headers,
        [(CACHE_CONTROL, "no-store"), (VARY, "Accept-Encoding")],
    );
    response
}
