//! Forwards a request to Nomad and its answer back, doing what its [`Route`] asks on the way.

mod events;

mod headers;
mod occupancy;
mod page;

mod send;
mod tunnel;
mod upload;
mod watch;

use std::{sync::Arc, time::Duration};

use http::{Request, Response, StatusCode};
use hyper::upgrade::OnUpgrade;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{headers::Via, occupancy::Occupancy, page::PageEdit};
use crate::{
    base::{error::Error, telemetry::Load},
    field::{Enriched, Enrichment, lookup::Lookups},
    limit::{CallerId, Permit},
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
    occupancy: Occupancy,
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
        let max_files = rlimit::Resource::NOFILE
            .get_soft()
            .map_or(usize::MAX, |limit| limit.try_into().unwrap_or(usize::MAX));
        let occupancy = Occupancy::new(max_files, upstreams.are_capped());
        Self {
            settings,
            upstreams,
            lookups,
            tasks,
            draining,
            occupancy,
            via: Via::new(),
        }
    }

    pub fn load(&self) -> Load {
        Load {
            uncounted: self.occupancy.uncounted.taken(),
            ..self.upstreams.load()
        }
    }

    /// It may leave `request` empty. Passing the request by value would copy it into every nested
    /// future.
    pub async fn forward(
        &self,
        request: &mut Request<Body>,
        route: &Route,
        enriched: Option<&'static Enriched>,
        caller: CallerId,
    ) -> Result<Response<Body>, Error> {
        if self.via.is_in(request.headers()) {
            return Err(Error::Loop);
        }
        let upgrade = (route.hold == Hold::Tunnel).then(|| hyper::upgrade::on(&mut *request));
        headers::prepare_request(request, &self.via, upgrade.is_some());

        let may_be_uncounted = matches!(route.hold, Hold::Events | Hold::Tunnel);
        let permit = may_be_uncounted
            .then(|| self.occupancy.uncounted.enter(caller))
            .transpose()?;

        let edit = match (enriched, &route.treatment) {
            (Some(row), _) => {
                Edit::Enrich(Enrichment::prepare(row, request, &self.upstreams, caller))
            }
            (_, Treatment::UiPage) if self.settings.ui_links => {
                Edit::Page(PageEdit::prepare(request))
            }
            _ => Edit::None,
        };

        let response = match &edit {
            Edit::Enrich(enrichment)
                if enrichment.may_need_many_lookups() && route.hold == Hold::Brief =>
            {
                Box::pin(
                    enrichment.while_connecting(&self.lookups, self.send(request, route, caller)),
                )
                .await?
            }
            _ => self.send(request, route, caller).await?,
        };
        if matches!(edit, Edit::None) {
            response.body().allow_large_reads();
        }
        let response = self.relay(response, route.hold, upgrade, permit)?;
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
        permit: Option<Permit>,
    ) -> Result<Response<Body>, Error> {
        let permit = if send::is_uncounted(&response, hold) {
            permit
        } else {
            None
        };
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
            self.tasks.spawn(tunnel::run(caller, nomad, permit));
            body::empty()
        } else if let Some(permit) = permit {
            answer.leave_budget();
            body::holding(Body::new(answer), permit)
        } else {
            Body::new(answer)
        };
        Ok(Response::from_parts(head, body))
    }
}
