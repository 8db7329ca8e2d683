//! Sends a blocking query, in slices when connections are scarce.
//!
//! Nomad holds an abandoned query's connection until its wait ends. A short wait frees it soon.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, Uri, uri::PathAndQuery};
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::time::Instant;

use crate::{
    body::{self, Body},
    error::{Error, with_causes},
    route::{Query, Watch},
    telemetry::METRICS,
    upstream::{Answer, Delivery, Lease, Upstreams},
};

/// Most watchers that leave do so early. Those that stay should not cost Nomad too many answers.
const FIRST_SLICE: Duration = Duration::from_secs(2);
const LONGEST_SLICE: Duration = Duration::from_secs(8);
/// A body has to be kept to be sent again. The UI's list of jobs to watch is a few kB.
const MAX_BODY: u64 = 1 << 20;

pub fn set_wait(uri: &mut Uri, wait: Duration) {
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = PathAndQuery::try_from(format!("{}?{}", uri.path(), Query::of(uri).with_wait(wait))).ok();
    // It fails only if the longer target no longer fits, and then the caller's own wait stands.
    if let Some(changed) = parts.path_and_query.is_some().then(|| Uri::from_parts(parts).ok()).flatten() {
        *uri = changed;
    }
}

pub fn applies(lease: &Lease, request: &Request<Body>, watch: Watch) -> bool {
    lease.is_scarce()
        && watch.wait > FIRST_SLICE
        && request.body().size_hint().exact().is_some_and(|size| size <= MAX_BODY)
}

/// Keeps its slot throughout, and returns one answer: the first change, or the last slice's.
pub async fn send(
    upstreams: &Upstreams,
    mut lease: Lease,
    request: &mut Request<Body>,
    watch: Watch,
    delivery: Delivery,
) -> Result<Response<Answer>, Error> {
    let deadline = Instant::now() + watch.wait;
    let (head, body) = std::mem::take(request).into_parts();
    let body: Bytes = body.collect().await.map_err(|error| Error::BadRequest(with_causes(&error)))?.to_bytes();
    let mut slice = FIRST_SLICE;
    loop {
        let start = Instant::now();
        let remaining = deadline.saturating_duration_since(start);
        let mut request = Request::from_parts(head.clone(), body::full(body.clone()));
        set_wait(request.uri_mut(), slice.min(remaining));
        let response = upstreams.send(lease, &mut request, delivery).await?;

        // The status says nothing: a watched job that doesn't exist answers 404 after its wait.
        let index = response.headers().get("x-nomad-index").and_then(|index| index.to_str().ok()?.parse::<u64>().ok());
        let nothing_changed = start.elapsed() >= slice && index.is_some_and(|index| index <= watch.index);
        if !nothing_changed || Instant::now() >= deadline {
            return Ok(response);
        }
        METRICS.slices.inc();
        lease = response.into_body().discard().await;
        slice = (slice * 2).min(LONGEST_SLICE);
    }
}
