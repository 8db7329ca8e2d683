//! Hands each request to its owner: our own routes, or the delete guard and then the proxy.

use std::{net::SocketAddr, sync::Arc, time::SystemTime};

use http::{
    Method, Request, Response, Version,
    header::{CONTENT_LENGTH, DATE},
};
use http_body::Body as _;

use super::{Settings, admission::Admission, own_routes};
use crate::{
    base::error::Error,
    field::Enriched,
    nomad::{Client, caller_id},
    proxy::Proxy,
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
    /// Boxed, because each future that it passes through keeps room for it while a watcher waits.
    pub request: Box<Request<Body>>,
    pub route: Route,
    pub enriched: Option<&'static Enriched>,
    pub peer: SocketAddr,
}

pub struct Handler {
    pub settings: Settings,
    pub proxy: Proxy,
}

impl Call {
    pub fn new(mut request: Request<Body>, peer: SocketAddr) -> Self {
        if request.version() == Version::HTTP_2 {
            downgrade(&mut request);
        }
        Self {
            route: Route::of(&request),
            enriched: Enriched::of(&request),
            request: Box::new(request),
            peer,
        }
    }
}

impl Handler {
    pub async fn handle(self: Arc<Self>, call: Call, is_status_port: bool) -> Response<Body> {
        let is_head = call.request.method() == Method::HEAD;
        let is_own = matches!(call.route.treatment, Treatment::Own);
        match self.answer(call, is_status_port).await {
            Ok(response) if !is_own => response,
            own => as_our_own(own.unwrap_or_else(Error::into_response), is_head),
        }
    }

    /// Thousands of watchers can wait in this future, so what they never reach is boxed.
    async fn answer(&self, call: Call, is_status_port: bool) -> Result<Response<Body>, Error> {
        let Self { settings, proxy } = self;
        let upstreams = &proxy.upstreams;
        let (uri, headers) = (call.request.uri(), call.request.headers());
        if is_status_port && !STATUS_ROUTES.contains(&uri.path()) {
            let routes = STATUS_ROUTES.join(", ");
            return Err(Error::NotFound(format!("this port serves only {routes}")));
        }
        let caller = caller_id(headers, &upstreams.credential_headers, call.peer.ip());
        let mut admission = Admission::new(&upstreams.memory, &call, caller)?;
        let client = || Client::of(upstreams, uri, headers, caller);
        let address = || public_address(headers, settings.tls.is_some());
        if let Treatment::DeleteHostVolume { id } = &call.route.treatment
            && settings.guard_volume_delete
        {
            Box::pin(volumes::guard_delete(
                client(),
                &proxy.lookups,
                uri,
                headers,
                id,
                address(),
            ))
            .await?;
        }
        let response = if matches!(call.route.treatment, Treatment::Own) {
            let method = call.request.method();
            Box::pin(own_routes::answer(
                client(),
                &proxy.lookups,
                method,
                uri,
                headers,
                address(),
            ))
            .await?
        } else {
            proxy
                .forward(
                    call.request,
                    &call.route,
                    call.enriched,
                    caller,
                    &mut admission.request,
                )
                .await?
        };
        admission.cover(response, &proxy.draining).await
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
