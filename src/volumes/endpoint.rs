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
use tokio::{runtime::Handle, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    Mapper, Report, Request, prometheus,
    query::{self, Format},
    version::{Tag, Version},
};
use crate::{
    base::error::Error,
    limit::{
        Permit, PermitRequest,
        cache::Cache,
        memory::{MAPS, MEMORY, Scale},
    },
    nomad::{Client, Scope},
    wire::compression::{Accepted, Codec, Encoder},
};

/// No map reserves more than this, so that under the full budget two callers' maps fit at once.
const MAX_RESERVED: usize = MAPS / 2;
/// No map reserves less than this. Each takes a thread, so this limits those threads to 32.
const MIN_RESERVED: usize = MAPS / 32;
/// One map leaves this part of the budget to finished maps, so that a slow reader stops nobody.
const FOR_FINISHED_MAPS_ONE_IN: usize = 5;
const SIZE_CACHE_BYTES: u64 = 1 << 20;
/// hyper takes the next piece only when it has room, so the request stays open while it is read.
const PIECE: usize = 64 << 10;
const CACHING: [(HeaderName, &str); 2] = [(CACHE_CONTROL, "no-store"), (VARY, "Accept-Encoding")];

pub struct Maps {
    pub mapper: Mapper,
    /// By credentials, the memory that their last map took. Filters don't change that.
    sizes: Cache<Scope, usize>,
}

/// It counts against the budget until its reader has the last piece.
struct MapBody {
    text: Bytes,
    encoding: Option<HeaderValue>,
    _permit: Permit,
}

type Writer = fn(&Report) -> io::Result<Vec<u8>>;

impl Iterator for MapBody {
    type Item = Result<Bytes, Infallible>;

    fn next(&mut self) -> Option<Self::Item> {
        let length = self.text.len().min(PIECE);
        (length > 0).then(|| Ok(self.text.split_to(length)))
    }
}

impl Maps {
    pub fn new(mapper: Mapper) -> Self {
        Self {
            mapper,
            sizes: Cache::new(SIZE_CACHE_BYTES),
        }
    }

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
            // With a client of its own, these reads don't count towards the size of the map.
            let client = Client::new(client.upstreams.clone(), client.caller.clone());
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
        let scope = client.caller.scope();
        let largest = max_reserved();
        // A caller's first map may be of any size.
        let size = self.sizes.get(&scope, Instant::now()).unwrap_or(largest);
        let memory = PermitRequest::of(size.max(MIN_RESERVED).min(largest), client.caller.id);
        let mut permit = MEMORY.maps.acquire(memory).await?;
        let making = async move {
            let map = self.mapper.map(&client, &asked).await?;
            self.sizes.insert(scope, map.weight, 0);
            let failed = |error| Error::BadAnswer(format!("the map was not written: {error}"));
            let mut text = write(&map).map_err(failed)?;
            let tag = version.map(|version| version.tag(&map, &text));
            drop(map);
            let codec = Codec::choose(accepted, client.caller.id);
            let encoding = codec.as_ref().map(Codec::name);
            if let Some(codec) = codec {
                text = compress(&text, codec).map_err(failed)?;
            }
            permit.resize(text.len().min(largest));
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

fn max_reserved() -> usize {
    let budget = Scale::current().apply(MAPS);
    MAX_RESERVED.min(budget - budget / FOR_FINISHED_MAPS_ONE_IN)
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
