//! Everything under `/_enrich/`.

use http::{HeaderValue, Method, Response, StatusCode, header::LOCATION, request::Parts};

use super::{handler::Handler, openapi};
use crate::{
    base::{
        error::Error,
        telemetry::{METRICS, gauge, gauges, labels},
    },
    limit::{CallerId, memory::Use},
    nomad::Client,
    ui,
    upstream::Upstreams,
    volumes,
    wire::{
        body::{self, Body, PLAIN_TEXT, typed},
        headers::public_address,
    },
};

pub async fn answer(
    handler: &Handler,
    request: Parts,
    caller: CallerId,
) -> Result<Response<Body>, Error> {
    if !matches!(request.method, Method::GET | Method::HEAD) {
        return Err(Error::MethodNotAllowed);
    }
    let upstreams = &handler.upstreams;
    Ok(match request.uri.path() {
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
            let address = public_address(&request.headers, handler.settings.tls.is_some());
            let client = Client::of(upstreams, &request.uri, &request.headers, caller);
            volumes::respond(client, handler.lookups.clone(), &request, address).await?
        }
        "/_enrich/v1/openapi.json" => typed(
            "application/json",
            body::full(format!("{:#}\n", openapi::document())),
        ),
        "/_enrich" => {
            let mut response = Response::<Body>::default();
            *response.status_mut() = StatusCode::TEMPORARY_REDIRECT;
            response
                .headers_mut()
                .insert(LOCATION, HeaderValue::from_static("/_enrich/"));
            response
        }
        path => {
            let asset = ui::ASSETS.iter().find(|asset| asset.path == path);
            let unknown = "no such route; /_enrich/v1/openapi.json lists the proxy's own";
            asset
                .ok_or(Error::NotFound(unknown.into()))?
                .respond(&request.headers)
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
