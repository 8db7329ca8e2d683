//! Everything under `/_enrich/`.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Extension, Router,
    body::Body,
    extract::State,
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use http::{header::CONTENT_TYPE, request::Parts};

use super::{map_route::Maps, openapi};
use crate::{
    error::Error,
    memory::MEMORY,
    nomad::{Client, caller_id},
    proxy::Proxy,
    telemetry::{Load, METRICS},
    ui,
    upstream::Upstreams,
    volumes::{Connection, Selection},
};

#[derive(Clone)]
pub struct Shared {
    pub proxy: Arc<Proxy>,
    pub upstreams: Arc<Upstreams>,
    pub maps: Arc<Maps>,
}

/// Each request needs its caller's `IpAddr` as an extension.
pub fn router(shared: Shared) -> Router {
    let routes = Router::new()
        .route("/_enrich/health", get(async || "ok\n"))
        .route("/_enrich/ready", get(ready))
        .route("/_enrich/metrics", get(metrics))
        .route("/_enrich/v1/volumes", get(volume_map))
        .route("/_enrich/v1/openapi.json", get(schema))
        .route("/_enrich", get(async || Redirect::temporary("/_enrich/")));
    ui::ASSETS
        .iter()
        .fold(routes, |routes, asset| {
            routes.route(
                asset.path,
                get(async |request: Parts| asset.respond(&request.headers)),
            )
        })
        .fallback(async || {
            Error::NotFound("no such route; /_enrich/v1/openapi.json lists the proxy's own".into())
        })
        .method_not_allowed_fallback(async || Error::MethodNotAllowed)
        .with_state(shared)
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        Error::into_response(self).map(Body::new)
    }
}

async fn metrics(State(shared): State<Shared>) -> impl IntoResponse {
    let load = Load {
        held_bytes: MEMORY.held(),
        upload_bytes: MEMORY.uploads.total(),
        map_bytes: MEMORY.maps.total(),
        encoder_bytes: MEMORY.encoders.total(),
        ..shared.proxy.load()
    };
    (
        [(
            CONTENT_TYPE,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        METRICS.encode(&load),
    )
}

async fn schema() -> impl IntoResponse {
    (
        [(CONTENT_TYPE, "application/json")],
        format!("{:#}\n", openapi::document()),
    )
}

async fn ready(State(shared): State<Shared>) -> Result<&'static str, Error> {
    shared
        .upstreams
        .ready()
        .await
        .map(|()| "ready\n")
        .map_err(Error::NotReady)
}

async fn volume_map(
    State(shared): State<Shared>,
    Extension(peer): Extension<IpAddr>,
    request: Parts,
) -> Result<Response, Error> {
    let connection = Connection::Proxy {
        address: shared.proxy.public_address(&request.uri, &request.headers),
    };
    let selection = Selection {
        connection,
        ..Selection::from_query(&request.uri)?
    };
    let caller = caller_id(&request.headers, &shared.upstreams.credential_headers, peer);
    let client = Client::of(&shared.upstreams, &request.uri, &request.headers, caller);
    shared.maps.respond(client, selection, &request).await
}
