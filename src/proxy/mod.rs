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

use http::{Request, Response, StatusCode};
use hyper::upgrade::OnUpgrade;
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{headers::Via, page::PageEdit};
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
    upstreams: Arc<Upstreams>,
    lookups: Arc<Lookups>,
    /// Tunnels outlive their HTTP connection, so a drain waits for them here.
    tasks: TaskTracker,
    draining: CancellationToken,
    started: Instant,
    /// How many polls have brought no news.
    polls: AtomicU64,
    via: Via,
}

/// What the answer will undergo.
enum Edit {
    None,
    Enrich(Enrichment),
    Page(PageEdit),
}

impl Proxy {
    pub fn new(
        settings: Settings,
        upstreams: Arc<Upstreams>,
        lookups: Arc<Lookups>,
        tasks: TaskTracker,
        draining: CancellationToken,
    ) -> Self {
        Self {
            settings,
            upstreams,
            lookups,
            tasks,
            draining,
            started: Instant::now(),
            polls: AtomicU64::new(0),
            via: Via::new(),
        }
    }

    /// A tunnel takes the `admission` along, because it outlives its answer.
    pub async fn forward(
        &self,
        mut request: Request<Body>,
        route: &Route,
        enriched: Option<&'static Enriched>,
        caller: CallerId,
        admission: &mut Option<Permit>,
    ) -> Result<Response<Body>, Error> {
        if self.via.is_in(request.headers()) {
            return Err(Error::Loop);
        }
        let upgrade = (route.hold == Hold::Tunnel).then(|| hyper::upgrade::on(&mut request));
        headers::prepare_request(&mut request, &self.via, upgrade.is_some());

        let edit = match (enriched, &route.treatment) {
            (Some(row), _) => Edit::Enrich(Enrichment::prepare(
                row,
                &mut request,
                &self.upstreams,
                caller,
            )),
            (_, Treatment::UiPage) if self.settings.ui_links => {
                Edit::Page(PageEdit::prepare(&mut request))
            }
            _ => Edit::None,
        };

        let response = self.send(request, route, caller).await?;
        let response = self.relay(response, route.hold, upgrade, admission)?;
        match edit {
            Edit::None => Ok(response),
            Edit::Enrich(enrichment) => {
                Ok(Box::pin(enrichment.apply(response, &self.lookups)).await)
            }
            Edit::Page(edit) => Box::pin(edit.apply(response)).await,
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
            headers::mark_as_stream(&mut head.headers);
        }
        let body = if is_upgrade {
            let unasked =
                || Error::BadAnswer("Nomad switched protocols without being asked".into());
            let (caller, nomad) = upgrade.zip(answer.into_tunnel()).ok_or_else(unasked)?;
            self.tasks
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
