//! Hands each request to its owner: our own routes, or the delete guard and then the proxy.

use std::{io, net::SocketAddr, sync::Arc, time::SystemTime};

use http::{Request, Response, Version, header::DATE};
use http_body_util::BodyExt;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{Settings, admission::Admission, own_routes};
use crate::{
    base::error::Error,
    field::{Enriched, lookup::Lookups},
    limit::{CallerId, memory::Permit},
    nomad::{Client, caller_id},
    proxy::Proxy,
    upstream::Upstreams,
    volumes::{self, Mapper},
    wire::{
        body::Body,
        headers::{downgrade, public_address},
        route::{Route, Treatment},
    },
};

/// They need no token, and tell nothing about jobs or callers.
const STATUS_ROUTES: [&str; 3] = ["/_enrich/health", "/_enrich/ready", "/_enrich/metrics"];

/// A request, and what it is.
pub struct Call {
    pub request: Request<Body>,
    pub route: Route,
    pub enriched: Option<&'static Enriched>,
    pub peer: SocketAddr,
}

pub struct Shared {
    pub settings: Settings,
    pub proxy: Proxy,
    pub upstreams: Arc<Upstreams>,
    pub lookups: Arc<Lookups>,
    pub mapper: Arc<Mapper>,
    pub draining: CancellationToken,
}

pub struct Handler {
    shared: Arc<Shared>,
    own_routes: axum::Router,
}

impl Call {
    pub fn new(mut request: Request<Body>, peer: SocketAddr) -> Self {
        if request.version() == Version::HTTP_2 {
            downgrade(&mut request);
        }
        Self {
            route: Route::of(&request),
            enriched: Enriched::of(&request),
            request,
            peer,
        }
    }
}

impl Handler {
    pub fn new(shared: Shared) -> Arc<Self> {
        let shared = Arc::new(shared);
        let own_routes = own_routes::router(shared.clone());
        Arc::new(Self { shared, own_routes })
    }

    pub async fn handle(self: Arc<Self>, call: Call, is_status_port: bool) -> Response<Body> {
        let credential_headers = &self.shared.upstreams.credential_headers;
        let caller = caller_id(call.request.headers(), credential_headers, call.peer.ip());
        let answering = async {
            if is_status_port && !STATUS_ROUTES.contains(&call.request.uri().path()) {
                return Err(Error::NotFound(format!(
                    "this port serves only {}",
                    STATUS_ROUTES.join(", ")
                )));
            }
            let mut admission = Admission::new(&self.shared.upstreams.memory, &call, caller)?;
            let response = self.answer(call, caller, &mut admission.request).await?;
            admission.cover(response, &self.shared.draining).await
        };
        answering
            .await
            .unwrap_or_else(|error| dated(error.into_response()))
    }

    async fn answer(
        &self,
        call: Call,
        caller: CallerId,
        admission: &mut Option<Permit>,
    ) -> Result<Response<Body>, Error> {
        let Shared {
            settings,
            proxy,
            upstreams,
            lookups,
            ..
        } = &*self.shared;
        let request = call.request;
        match &call.route.treatment {
            Treatment::Own => return Ok(Box::pin(self.answer_ourselves(request, caller)).await),
            Treatment::DeleteHostVolume { id } if settings.guard_volume_delete => {
                let (uri, headers) = (request.uri(), request.headers());
                let client = Client::of(upstreams, uri, headers, caller);
                let address = public_address(headers, settings.tls.is_some());
                Box::pin(volumes::guard_delete(
                    client, lookups, uri, headers, id, address,
                ))
                .await?;
            }
            _ => {}
        }
        proxy
            .forward(request, &call.route, call.enriched, caller, admission)
            .await
    }

    async fn answer_ourselves(
        &self,
        mut request: Request<Body>,
        caller: CallerId,
    ) -> Response<Body> {
        request.extensions_mut().insert(caller);
        let Ok(response) = self.own_routes.clone().oneshot(request).await;
        dated(response.map(|body| Body::new(body.map_err(io::Error::other))))
    }
}

/// hyper would add the date to Nomad's answers too, where they have none.
fn dated(mut response: Response<Body>) -> Response<Body> {
    let now = httpdate::fmt_http_date(SystemTime::now()).parse();
    response.headers_mut().extend(now.map(|now| (DATE, now)));
    response
}
