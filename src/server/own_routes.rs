//! Everything under `/_enrich/`.

use std::{convert::Infallible, net::IpAddr, sync::Arc};

use axum::{
    Extension, Router,
    body::Body,
    extract::State,
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use futures_util::stream;
use http::{
    StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH},
    request::Parts,
};

use crate::{
    error::Error,
    memory::MEMORY,
    nomad::{Client, caller_id},
    proxy::Proxy,
    route::Query,
    telemetry::{Load, METRICS},
    ui,
    upstream::Upstreams,
    volumes::{Connection, Mapper, Selection, Version, VolumeMap, prometheus},
};

#[derive(Clone)]
pub struct Shared {
    pub proxy: Arc<Proxy>,
    pub upstreams: Arc<Upstreams>,
    pub mapper: Arc<Mapper>,
}

/// Each request needs its caller's `IpAddr` as an extension.
pub fn router(shared: Shared) -> Router {
    let routes = Router::new()
        .route("/_enrich/health", get(async || "ok\n"))
        .route("/_enrich/ready", get(ready))
        .route("/_enrich/metrics", get(metrics))
        .route("/_enrich/v1/volumes", get(volume_map))
        .route("/_enrich", get(async || Redirect::temporary("/_enrich/")));
    ui::ASSETS
        .iter()
        .fold(routes, |routes, asset| {
            routes.route(asset.path, get(async |request: Parts| asset.respond(&request.headers)))
        })
        .fallback(async || Error::NotFound("no such route; the proxy's own are listed in its manual".into()))
        .method_not_allowed_fallback(async || Error::MethodNotAllowed)
        .with_state(shared)
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        Error::into_response(self).map(Body::new)
    }
}

async fn metrics(State(shared): State<Shared>) -> impl IntoResponse {
    let load = Load { held_bytes: MEMORY.held(), ..shared.proxy.load() };
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], METRICS.encode(&load))
}

async fn ready(State(shared): State<Shared>) -> Result<&'static str, Error> {
    shared.upstreams.ready().await.map(|()| "ready\n").map_err(Error::NotReady)
}

async fn volume_map(
    State(shared): State<Shared>,
    Extension(peer): Extension<IpAddr>,
    request: Parts,
) -> Result<Response, Error> {
    let connection = Connection::Proxy { address: shared.proxy.public_address(&request.uri, &request.headers) };
    let selection = Selection { connection, ..Selection::from_query(&request.uri)? };
    let caller = caller_id(&request.headers, &shared.upstreams.credential_headers, peer);
    let client = Client::of(&shared.upstreams, &request.uri, &request.headers, caller);
    let format = Query::of(&request.uri).value("format");
    if selection.asks_scheduler
        && (request.headers.contains_key(IF_NONE_MATCH) || format.as_deref() == Some("prometheus"))
    {
        return Err(Error::BadRequest("plan=true runs Nomad's scheduler, so it is not for a poll or a scrape".into()));
    }
    let (content_type, encode): (_, fn(VolumeMap) -> Body) = match format.as_deref() {
        None | Some("json") => {
            ("application/json", |map| Body::from_stream(stream::iter(map.into_json_pieces().map(Ok::<_, Infallible>))))
        }
        Some("prometheus") => (prometheus::CONTENT_TYPE, |map| prometheus::encode(&map).into()),
        Some(other) => return Err(Error::BadRequest(format!("format is json or prometheus, not {other:?}"))),
    };
    // A tag costs reads of its own, so only those who show one get one.
    let (shown, mut version) = (request.headers.get(IF_NONE_MATCH).and_then(|tag| tag.to_str().ok()), None);
    if let Some(shown) = shown {
        version = Version::read(&client, &selection.namespace, request.uri.query().unwrap_or_default()).await;
        if version.as_ref().is_some_and(|version| version.matches(shown)) {
            return Ok((StatusCode::NOT_MODIFIED, [(ETAG, shown), (CACHE_CONTROL, "no-store")]).into_response());
        }
    }
    let map = shared.mapper.map(&client, &selection, None).await?;
    let tag = version.map(|version| [(ETAG, version.tag(&map))]);
    Ok((tag, [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-store")], encode(map)).into_response())
}
