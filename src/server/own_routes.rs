//! Everything under `/_enrich/`.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use futures_util::future::select_ok;
use http::{Request, header::CACHE_CONTROL, header::CONTENT_TYPE, request::Parts};

use crate::{
    body,
    error::Error,
    nomad::{Caller, Client},
    telemetry::{Class, METRICS},
    ui,
    upstream::{Address, Delivery, Upstreams},
    volumes::{Mapper, Selection},
};

const READY_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
struct Shared {
    upstreams: Arc<Upstreams>,
    mapper: Arc<Mapper>,
}

pub fn router(upstreams: Arc<Upstreams>, mapper: Arc<Mapper>) -> Router {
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
        .with_state(Shared { upstreams, mapper })
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        Error::into_response(self).map(axum::body::Body::new)
    }
}

async fn metrics() -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], METRICS.encode())
}

async fn ready(State(shared): State<Shared>) -> Result<&'static str, Error> {
    let probes = shared.upstreams.each().map(|(address, upstream)| Box::pin(probe(address, upstream)));
    select_ok(probes).await.map(|_| "ready\n").map_err(Error::NotReady)
}

/// A refusal counts: the Task API socket wants a token even for this, and we have none.
async fn probe(address: &Address, upstream: Upstreams) -> Result<(), String> {
    let asking = async {
        let mut request = Request::new(body::empty());
        *request.uri_mut() = http::Uri::from_static("/v1/agent/health");
        let response = upstream.send(upstream.lease(Class::Lookup).await?, &mut request, Delivery::Repeatable).await?;
        let status = response.status();
        response.into_body().discard().await;
        Ok::<_, Error>(status.as_u16())
    };
    match tokio::time::timeout(READY_TIMEOUT, asking).await {
        Ok(Ok(200 | 401 | 403)) => Ok(()),
        Ok(Ok(status)) => Err(format!("{address} answers {status} to agent/health")),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err(format!("{address} did not answer within {READY_TIMEOUT:?}")),
    }
}

async fn volume_map(State(shared): State<Shared>, request: Parts) -> Result<impl IntoResponse, Error> {
    let selection = Selection::from_query(&request.uri)?;
    let client = Client { upstreams: shared.upstreams, caller: Caller::of(&request.uri, &request.headers) };
    let map = shared.mapper.map(&client, &selection, None).await?;
    Ok(([(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")], map.to_json()))
}
