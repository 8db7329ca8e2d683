//! Everything under `/_enrich/`.

use std::sync::Arc;

use axum::{
    Extension, Router,
    body::Body,
    extract::State,
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use http::{header::CONTENT_TYPE, request::Parts};

use super::{handler::Shared, openapi};
use crate::{
    base::{
        error::Error,
        telemetry::{Load, METRICS},
    },
    limit::{CallerId, memory::Use},
    nomad::Client,
    ui,
    wire::headers::public_address,
};

/// Each request needs its `CallerId` as an extension.
pub fn router(shared: Arc<Shared>) -> Router {
    let routes = Router::new()
        .route("/_enrich/health", get(async || "ok\n"))
        .route("/_enrich/ready", get(ready))
        .route("/_enrich/metrics", get(metrics))
        .route("/_enrich/v1/volumes", get(volume_map))
        .route("/_enrich/v1/volumes/metrics", get(volume_map))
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

async fn metrics(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let memory = &shared.upstreams.memory.limiter;
    let load = Load {
        held_bytes: memory.used(&[Use::Window]),
        upload_bytes: memory.used(&[Use::Upload]),
        map_bytes: memory.used(&[Use::Map]),
        encoder_bytes: memory.used(&[Use::Encoder]),
        ..shared.upstreams.load()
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

async fn ready(State(shared): State<Arc<Shared>>) -> Result<&'static str, Error> {
    shared
        .upstreams
        .ready()
        .await
        .map(|()| "ready\n")
        .map_err(Error::NotReady)
}

async fn volume_map(
    State(shared): State<Arc<Shared>>,
    Extension(caller): Extension<CallerId>,
    request: Parts,
) -> Result<Response, Error> {
    let address = public_address(&request.headers, shared.settings.tls.is_some());
    let client = Client::of(&shared.upstreams, &request.uri, &request.headers, caller);
    shared
        .mapper
        .clone()
        .respond(client, &request, address)
        .await
}
