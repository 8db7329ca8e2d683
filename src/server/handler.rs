//! Hands each request to its owner: our own routes, or the delete guard and then the proxy.

use std::{io, net::SocketAddr, sync::Arc};

use http::{Request, Response, Version};
use http_body_util::BodyExt;
use tower::ServiceExt;

use super::{Settings, own_routes, stall};
use crate::{
    base::error::Error,
    field::{Enriched, lookup::Lookups},
    limit::CallerId,
    nomad::{Client, caller_id},
    proxy::Proxy,
    upstream::Upstreams,
    volumes::{self, Maps},
    wire::{
        body::Body,
        headers::{downgrade, public_address},
        route::{Route, Treatment},
    },
};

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
    pub maps: Arc<Maps>,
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

    pub async fn handle(self: Arc<Self>, mut call: Call) -> Response<Body> {
        let is_http2 = call.request.version() == Version::HTTP_2;
        match self.answer(&mut call).await {
            Ok(response) if is_http2 => response.map(stall::limit_http2_download),
            Ok(response) => response,
            Err(error) => error.into_response(),
        }
    }

    async fn answer(&self, call: &mut Call) -> Result<Response<Body>, Error> {
        let Shared {
            settings,
            proxy,
            upstreams,
            lookups,
            ..
        } = &*self.shared;
        let request = &mut call.request;
        let caller = caller_id(
            request.headers(),
            &upstreams.credential_headers,
            call.peer.ip(),
        );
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
            .forward(request, &call.route, call.enriched, caller)
            .await
    }

    async fn answer_ourselves(
        &self,
        request: &mut Request<Body>,
        caller: CallerId,
    ) -> Response<Body> {
        request.extensions_mut().insert(caller);
        let Ok(response) = self
            .own_routes
            .clone()
            .oneshot(std::mem::take(request))
            .await;
        response.map(|body| Body::new(body.map_err(io::Error::other)))
    }
}
