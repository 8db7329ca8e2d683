//! `/_enrich/v1/volumes`. Maps are made within the memory budget, and off the threads that forward.

use std::{
    convert::Infallible,
    io::{self, Write},
    sync::Arc,
};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::stream;
use http::{
    HeaderName, HeaderValue, StatusCode,
    header::{CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, ETAG, IF_NONE_MATCH, VARY},
    request::Parts,
};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{
    Mapper, Report, Request, prometheus,
    query::{self, Format},
    version::{Tag, Version},
};
use crate::{
    base::error::Error,
    limit::memory::{Permit, Use},
    nomad::Client,
    wire::compression::{Accepted, Codec, Encoder},
};

/// hyper takes the next piece only when it has room, so the request stays open while it is read.
const PIECE: usize = 64 << 10;
const CACHING: [(HeaderName, &str); 2] = [(CACHE_CONTROL, "no-store"), (VARY, "Accept-Encoding")];

/// It counts against the budget until its reader has the last piece.
struct MapBody {
    text: Bytes,
    encoding: Option<HeaderValue>,
    _permit: Arc<Mutex<Permit>>,
}

type Writer = fn(&Report) -> io::Result<Vec<u8>>;

impl Iterator for MapBody {
    type Item = Result<Bytes, Infallible>;

    fn next(&mut self) -> Option<Self::Item> {
        let length = self.text.len().min(PIECE);
        (length > 0).then(|| Ok(self.text.split_to(length)))
    }
}

impl Mapper {
    /// `address` is where the caller reaches the proxy.
    pub async fn respond(
        self: Arc<Self>,
        client: Client,
        request: &Parts,
        address: Option<String>,
    ) -> Result<Response, Error> {
        let (asked, format) = query::parse(&request.uri, address).map_err(Error::BadRequest)?;
        let (content_type, write): (_, Writer) = match format {
            Format::Json => ("application/json", |report| {
                Ok(serde_json::to_vec(&report.map)?)
            }),
            Format::PrettyJson => ("application/json", |report| {
                Ok(serde_json::to_vec_pretty(&report.map)?)
            }),
            Format::Prometheus => (prometheus::CONTENT_TYPE, |report| {
                Ok(prometheus::encode(report).into())
            }),
        };
        let if_none_match = request
            .headers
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
            let query = request.uri.query().unwrap_or_default();
            version = Some(Version::read(&client, &asked.filter.namespace, query).await);
        }
        let callers_tag = if_none_match.and_then(Tag::parse);
        if let Some((version, callers_tag)) = version.zip(callers_tag)
            && version.confirms(callers_tag)
        {
            return Ok(not_modified(callers_tag));
        }

        let (text, tag) = self
            .make(
                client,
                asked,
                write,
                Accepted::of(&request.headers),
                version,
            )
            .await?;
        if let Some((tag, callers_tag)) = tag.zip(callers_tag)
            && tag.has_content_of(callers_tag)
        {
            return Ok(not_modified(tag));
        }
        let tag = tag.map(|tag| [(ETAG, tag.to_string())]);
        let encoding = text.encoding.clone().map(|name| [(CONTENT_ENCODING, name)]);
        let body = Body::from_stream(stream::iter(text));
        Ok((tag, [(CONTENT_TYPE, content_type)], encoding, CACHING, body).into_response())
    }

    async fn make(
        self: Arc<Self>,
        client: Client,
        asked: Request,
        write: Writer,
        accepted: Accepted,
        version: Option<Version>,
    ) -> Result<(MapBody, Option<Tag>), Error> {
        let memory = client.upstreams.memory.clone();
        let turn = memory.take(Use::Mapper, client.caller.id, 1).await?;
        let permit = Arc::new(Mutex::new(memory.limiter.empty(Use::Map, client.caller.id)));
        let client = Client {
            map_memory: Some(permit.clone()),
            ..client
        };
        let making = async move {
            let _turn = turn;
            let map = self.map(&client, &asked).await?;
            let failed = |error| Error::BadAnswer(format!("the map was not written: {error}"));
            let mut text = write(&map).map_err(failed)?;
            let tag = version.map(|version| version.tag(&map, &text));
            drop(map);
            let codec = Codec::choose(accepted, &memory, client.caller.id);
            let encoding = codec.as_ref().map(Codec::name);
            if let Some(codec) = codec {
                text = compress(&text, codec).map_err(failed)?;
            }
            text.shrink_to_fit();
            permit.lock().resize(text.len());
            let body = MapBody {
                text: text.into(),
                encoding,
                _permit: permit,
            };
            Ok((body, tag))
        };
        on_own_thread(making).await
    }
}

fn compress(text: &[u8], codec: Codec) -> io::Result<Vec<u8>> {
    let mut encoder = Encoder::new(codec)?;
    encoder.write_all(text)?;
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

fn not_modified(tag: Tag) -> Response {
    (StatusCode::NOT_MODIFIED, [(ETAG, tag.to_string())], CACHING).into_response()
}
