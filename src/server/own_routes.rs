//! Everything under `/_enrich/`.

use std::sync::Arc;

use http::{HeaderMap, Method, Response, StatusCode, Uri, header::LOCATION};

use super::openapi;
use crate::{
    base::{
        error::Error,
        telemetry::{METRICS, gauge, gauges, labels},
    },
    field::lookup::Lookups,
    limit::memory::Use,
    nomad::Client,
    ui,
    upstream::Upstreams,
    volumes,
    wire::{
        body::{self, Body, PLAIN_TEXT, typed},
        headers::set,
    },
};

pub async fn answer(
    client: Client,
    lookups: &Arc<Lookups>,
    method: &Method,
    uri: &Uri,
    headers: &HeaderMap,
    address: Option<String>,
) -> Result<Response<Body>, Error> {
    if !matches!(*method, Method::GET | Method::HEAD) {
        return Err(Error::MethodNotAllowed);
    }
    let upstreams = &client.upstreams;
    Ok(match uri.path() {
        "/_enrich/health" => typed(PLAIN_TEXT, body::full("ok\n")),
        "/_enrich/ready" => {
            upstreams.ready().await.map_err(Error::NotReady)?;
            typed(PLAIN_TEXT, body::full("ready\n"))
        }
        "/_enrich/metrics" => typed(
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
            body::full(metrics(upstreams)),
        ),
        "/_enrich/v1/volumes" | "/_enrich/v1/volumes/metrics" => {
            volumes::respond(client, lookups.clone(), uri, headers, address).await?
        }
        "/_enrich/v1/openapi.json" => typed(
            "application/json",
            body::full(format!("{:#}\n", openapi::document())),
        ),
        "/_enrich" => {
            let mut response = Response::<Body>::default();
            *response.status_mut() = StatusCode::TEMPORARY_REDIRECT;
            set(response.headers_mut(), [(LOCATION, "/_enrich/")]);
            response
        }
        path => {
            let asset = ui::ASSETS.iter().find(|asset| asset.path == path);
            let unknown = "no such route; /_enrich/v1/openapi.json lists the proxy's own";
            asset
                .ok_or(Error::NotFound(unknown.into()))?
                .respond(headers)
        }
    })
}

fn metrics(upstreams: &Upstreams) -> String {
    let used = |usage| upstreams.memory.limiter.used(&[usage]);
    let version = labels([("version", env!("CARGO_PKG_VERSION"))]);
    let gauges = [
        gauges(
            "build_info",
            "1, with the version that runs",
            [(version, 1)],
        ),
        gauge(
            "upload_bytes",
            "Bodies of requests that are read ahead",
            used(Use::Upload),
        ),
        gauge(
            "map_bytes",
            "Memory claimed by maps that are being made or sent",
            used(Use::Map),
        ),
        gauge(
            "encoder_bytes",
            "Memory counted for zstd encoders",
            used(Use::Encoder),
        ),
        gauge(
            "held_bytes",
            "Text that waits for a lookup or for its reader",
            used(Use::Window),
        ),
        upstreams.gauges(),
    ];
    METRICS.encode(&gauges.concat())
}
