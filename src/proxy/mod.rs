//! Forwards a request to Nomad and its answer back, doing what its [`Route`] asks on the way.

mod events;
mod headers;
mod page;
mod send;
mod tunnel;
mod upload;
mod watch;

use std::{
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode, header::VIA};
use hyper::upgrade::OnUpgrade;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    base::{
        error::Error,
        telemetry::{GaugeGuard, METRICS},
    },
    field::{Enriched, Enrichment, lookup::Lookups},
    limit::{CallerId, memory::Permit},
    upstream::{Answer, Upstreams},
    wire::{
        body::{self, Body},
        headers::{list_header, set},
        route::{Hold, Route, Treatment},
    },
};

#[derive(Clone, Debug)]
pub struct Settings {
    pub max_wait: Option<Duration>,
    pub ui_links: bool,
}

pub struct Proxy {
    settings: Settings,
    pub upstreams: Arc<Upstreams>,
    pub lookups: Arc<Lookups>,
    pub draining: CancellationToken,
    started: Instant,
    /// How many polls have brought no news.
    polls: AtomicU64,
    via: HeaderValue,
}

impl Proxy {
    pub fn new(settings: Settings, upstreams: Arc<Upstreams>) -> Self {
        Self {
            settings,
            lookups: Lookups::new(&upstreams.memory),
            upstreams,
            draining: CancellationToken::new(),
            started: Instant::now(),
            polls: AtomicU64::new(0),
            via: headers::via(),
        }
    }

    /// A tunnel takes the `admission` along, because it outlives its answer.
    pub async fn forward(
        &self,
        mut request: Box<Request<Body>>,
        route: &Route,
        enriched: Option<&'static Enriched>,
        caller: CallerId,
        admission: &mut Option<Permit>,
    ) -> Result<Response<Body>, Error> {
        if list_header(request.headers(), VIA).any(|entry| entry == self.via.as_bytes()) {
            return Err(Error::Loop);
        }
        let upgrade = (route.hold == Hold::Tunnel).then(|| hyper::upgrade::on(&mut *request));
        headers::prepare_request(&mut request, &self.via, upgrade.is_some());

        let enrichment = enriched.map(|row| {
            Box::new(Enrichment::prepare(
                row,
                &mut request,
                &self.upstreams,
                caller,
            ))
        });
        let is_page = matches!(route.treatment, Treatment::UiPage) && self.settings.ui_links;
        let is_head = request.method() == Method::HEAD;
        if is_page {
            page::prepare(request.headers_mut());
        }

        let response = self.send(&mut request, route, caller).await?;
        let response = self.relay(response, route.hold, upgrade, admission)?;
        match enrichment {
            Some(enrichment) => Ok(Box::pin(enrichment.apply(response, &self.lookups)).await),
            None if is_page => Box::pin(page::add_script(response, is_head)).await,
            None => Ok(response),
        }
    }

    fn relay(
        &self,
        response: Response<Answer>,
        hold: Hold,
        upgrade: Option<OnUpgrade>,
        admission: &mut Option<Permit>,
    ) -> Result<Response<Body>, Error> {
        let uncounted =
            send::is_uncounted(&response, hold).then(|| GaugeGuard::new(&METRICS.uncounted));
        let (mut head, mut answer) = response.into_parts();
        let is_upgrade = head.status == StatusCode::SWITCHING_PROTOCOLS;
        headers::prepare_response(&mut head, is_upgrade);
        if hold.is_endless() && head.status == StatusCode::OK {
            // An outer nginx would hold back logs and events.
            set(
                &mut head.headers,
                [(HeaderName::from_static("x-accel-buffering"), "no")],
            );
        }
        let body = if is_upgrade {
            let unasked =
                || Error::BadAnswer("Nomad switched protocols without being asked".into());
            let (caller, nomad) = upgrade.zip(answer.into_tunnel()).ok_or_else(unasked)?;
            self.upstreams
                .tasks
                .spawn(tunnel::run(caller, nomad, (admission.take(), uncounted)));
            Body::default()
        } else if let Some(uncounted) = uncounted {
            drop(answer.take_permit());
            body::holding(Body::new(answer), uncounted)
        } else {
            Body::new(answer)
        };
        Ok(Response::from_parts(head, body))
    }
}
