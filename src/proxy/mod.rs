//! Forwards a request to Nomad and its answer back, doing what its [`Route`] asks on the way.

mod enrich;
mod gzip;
mod headers;
mod page;
mod pipeline;
mod slicing;
mod tunnel;

use std::{sync::Arc, time::Duration};

use http::{Request, Response, StatusCode};
use http_body::Body as _;
use hyper::upgrade::OnUpgrade;
use tokio_util::task::TaskTracker;

use self::{enrich::Enrichment, headers::Via, page::PageEdit};
use crate::{
    body::{self, Body},
    error::Error,
    lookup::Lookups,
    route::{Hold, Route, Treatment},
    telemetry::Class,
    upstream::{Answer, Delivery, Upstreams},
    volumes,
};

#[derive(Clone, Debug)]
pub struct Settings {
    pub max_wait: Option<Duration>,
    pub ui_links: bool,
    pub guard_volume_delete: bool,
}

pub struct Proxy {
    settings: Settings,
    upstreams: Arc<Upstreams>,
    lookups: Arc<Lookups>,
    /// Tunnels outlive their HTTP connection, so a drain waits for them here.
    tasks: TaskTracker,
    via: Via,
}

/// What the answer will undergo.
enum Edit {
    None,
    Enrich(Enrichment),
    Page(PageEdit),
}

impl Proxy {
    pub fn new(settings: Settings, upstreams: Arc<Upstreams>, lookups: Arc<Lookups>, tasks: TaskTracker) -> Self {
        Self { settings, upstreams, lookups, tasks, via: Via::new() }
    }

    /// Takes the request out of its place. Passing it by value would copy it into every future.
    pub async fn forward(&self, request: &mut Request<Body>, route: &Route) -> Result<Response<Body>, Error> {
        if self.via.is_in(request.headers()) {
            return Err(Error::Loop);
        }
        let upgrade = (route.hold == Hold::Tunnel).then(|| hyper::upgrade::on(&mut *request));
        headers::prepare_request(request, &self.via, upgrade.is_some());

        let edit = match &route.treatment {
            Treatment::Enrich(row) => Edit::Enrich(Enrichment::prepare(row, request, &self.upstreams)),
            Treatment::UiPage if self.settings.ui_links => Edit::Page(PageEdit::prepare(request)),
            Treatment::DeleteHostVolume { id } if self.settings.guard_volume_delete => {
                Box::pin(volumes::guard_delete(&self.upstreams, &self.lookups, request.uri(), request.headers(), id))
                    .await?;
                Edit::None
            }
            _ => Edit::None,
        };

        let response = self.send(request, route).await?;
        let response = self.relay(response, route.hold, upgrade)?;
        match edit {
            Edit::None => Ok(response),
            Edit::Enrich(enrichment) => Ok(Box::pin(enrichment.apply(response, &self.lookups)).await),
            Edit::Page(edit) => Box::pin(edit.apply(response)).await,
        }
    }

    async fn send(&self, request: &mut Request<Body>, route: &Route) -> Result<Response<Answer>, Error> {
        let delivery = match (route.hold, &route.treatment) {
            (Hold::Stream, Treatment::Enrich(_)) => Delivery::EventStream,
            _ if route.is_read && request.body().is_end_stream() => Delivery::Repeatable,
            _ => Delivery::Once,
        };
        let lease = self.upstreams.lease(if route.hold == Hold::Brief { Class::Short } else { Class::Long }).await?;
        if let Hold::Watch(mut watch) = route.hold {
            if let Some(max_wait) = self.settings.max_wait.filter(|&max_wait| max_wait < watch.wait) {
                watch.wait = max_wait;
                slicing::set_wait(request.uri_mut(), max_wait);
            }
            if slicing::applies(&lease, request, watch) {
                return Box::pin(slicing::send(&self.upstreams, lease, request, watch, delivery)).await;
            }
        }
        self.upstreams.send(lease, request, delivery).await
    }

    fn relay(
        &self,
        response: Response<Answer>,
        hold: Hold,
        upgrade: Option<OnUpgrade>,
    ) -> Result<Response<Body>, Error> {
        let (mut head, answer) = response.into_parts();
        let is_upgrade = head.status == StatusCode::SWITCHING_PROTOCOLS;
        headers::prepare_response(&mut head, is_upgrade);
        if hold == Hold::Stream && head.status == StatusCode::OK {
            headers::mark_as_stream(&mut head.headers);
        }
        if !is_upgrade {
            return Ok(Response::from_parts(head, Body::new(answer)));
        }
        let unasked = || Error::BadAnswer("Nomad switched protocols without being asked".into());
        let (caller, nomad) = upgrade.zip(answer.into_tunnel()).ok_or_else(unasked)?;
        self.tasks.spawn(tunnel::run(caller, nomad));
        Ok(Response::from_parts(head, body::empty()))
    }
}
