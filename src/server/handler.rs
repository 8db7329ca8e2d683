//! Hands each request to its owner: our own routes, or the delete guard and then the proxy.

use std::{net::SocketAddr, sync::Arc, time::SystemTime};

use http::{
    Method, Request, Response, Version,
    header::{CONTENT_LENGTH, DATE},
};
use http_body::Body as _;
use tokio_util::sync::CancellationToken;

use super::{Settings, admission::Admission, own_routes};
use crate::{
    base::error::Error,
    field::{Enriched, lookup::Lookups},
    limit::{CallerId, memory::Permit},
    nomad::{Client, caller_id},
    proxy::Proxy,
    upstream::Upstreams,
    volumes,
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

pub struct Handler {
    pub settings: Settings,
    pub proxy: Proxy,
    pub upstreams: Arc<Upstreams>,
    pub lookups: Arc<Lookups>,

    pub draining: CancellationToken,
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
    pub async fn handle(self: Arc<Self>, call: Call, is_status_port: bool) -> Response<Body> {
        let credential_headers = &self.upstreams.credential_headers;
        let caller = caller_id(call.request.headers(), credential_headers, call.peer.ip());
        let is_head = call.request.method() == Method::HEAD;
        let answering = async {
            if is_status_port && !STATUS_ROUTES.contains(&call.request.uri().path()) {
                return Err(Error::NotFound(format!(
                    "this port serves only {}",
                    STATUS_ROUTES.join(", ")
                )));
            }
            let mut admission = Admission::new(&self.upstreams.memory, &call, caller)?;
            let response = self.answer(call, caller, &mut admission.request).await?;
            admission.cover(response, &self.draining).await
        };
        answering
            .await
            .unwrap_or_else(|error| as_our_own(error.into_response(), is_head))
    }

    async fn answer(
        &self,
        call: Call,
        caller: CallerId,
        admission: &mut Option<Permit>,
    ) -> Result<Response<Body>, Error> {
        let Self {
            settings,
            proxy,
            upstreams,
            lookups,
            ..
        } = self;
        let request = call.request;
        match &call.route.treatment {
            Treatment::Own => {
                let is_head = request.method() == Method::HEAD;
                let answering = Box::pin(own_routes::answer(self, request.into_parts().0, caller));
                return Ok(as_our_own(answering.await?, is_head));
            }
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
}

/// hyper would add the date to Nomad's answers too, where they have none. And in HTTP/2, it sends
/// the body in answer to HEAD.
fn as_our_own(response: Response<Body>, is_head: bool) -> Response<Body> {
    let (mut head, mut body) = response.into_parts();
    let now = httpdate::fmt_http_date(SystemTime::now()).parse();
    head.headers.extend(now.map(|now| (DATE, now)));
    if is_head {
        let length = std::mem::take(&mut body).size_hint().exact();
        head.headers
            .extend(length.map(|length| (CONTENT_LENGTH, length.into())));
    }
    Response::from_parts(head, body)
}
