//! Gets Nomad's answer on the right kind of connection. An answer that a slow caller could hold up
//! must not stay on one of the connections that are kept for short requests.

use http::{Request, Response, StatusCode};
use http_body::Body as _;

use super::{
    Proxy, events,
    upload::{self, Upload},
    watch::Watcher,
};
use crate::{
    base::error::Error,
    limit::CallerId,
    upstream::{Answer, Delivery, Sending, Use},
    wire::{
        body::Body,
        route::{Download, Hold, Route},
    },
};

/// A blocking query's body is kept to be sent again. The UI's list of jobs to watch is a few kB.
const MAX_WATCHERS_BODY: usize = 64 << 10;

/// Whether Nomad has stopped counting the connection.
pub fn is_uncounted(response: &Response<Answer>, hold: Hold) -> bool {
    response.status() == StatusCode::SWITCHING_PROTOCOLS
        || (hold == Hold::Events && events::is_uncounted(response))
}

impl Proxy {
    pub(super) async fn send(
        &self,
        request: &mut Request<Body>,
        route: &Route,
        caller: CallerId,
    ) -> Result<Response<Answer>, Error> {
        let mut upload = None;
        if !request.body().is_end_stream() {
            upload = Some(Box::pin(upload::read(request, &self.upstreams.memory, caller)).await?);
        }
        let delivery = match (route.hold, &upload) {
            // A blocking query changes nothing, whatever its method.
            (Hold::Watch(_), Some(Upload::Whole(body))) if body.len() <= MAX_WATCHERS_BODY => {
                Delivery::Repeatable(body.clone())
            }
            (Hold::Watch(_), None) => Delivery::READ,
            _ if !route.is_read || upload.is_some() => Delivery::Once,
            (Hold::Events, _) => events::DELIVERY,
            (Hold::Download(download), _) => Delivery::Download(download),
            _ => Delivery::READ,
        };
        let usage = match (route.hold, upload) {
            (Hold::Watch(watch), _) => {
                return Watcher::new(self, request, watch, caller, delivery)
                    .run()
                    .await;
            }
            (Hold::Stream | Hold::Download(Download::Followed), _) => Use::Stream,
            (Hold::Transfer | Hold::Download(Download::Whole), _)
            | (_, Some(Upload::Streaming)) => Use::Transfer,
            // Only the answer shows whether Nomad goes on counting events or a tunnel.
            (Hold::Brief | Hold::Events | Hold::Tunnel, _) => Use::Short,
        };
        self.send_plainly(request, route.hold, Sending::new(usage, caller, delivery))
            .await
    }

    async fn send_plainly(
        &self,
        request: &mut Request<Body>,
        hold: Hold,
        sending: Sending<'_>,
    ) -> Result<Response<Answer>, Error> {
        let mut response = self.upstreams.send(request, sending.clone()).await?;
        if response.body().is_small() || is_uncounted(&response, hold) {
            return Ok(response);
        }

        let (usage, may_stay) = if hold == Hold::Events && response.status() == StatusCode::OK {
            (Use::Stream, response.body_mut().try_make_long(Use::Stream))
        } else {
            (
                Use::Transfer,
                response.body_mut().leave_short_connection().await,
            )
        };
        // A write is never sent twice, so its answer keeps the short connection.
        if may_stay || !sending.delivery.is_repeatable() {
            return Ok(response);
        }
        // The caller has seen nothing yet, so the request can be sent again once a long connection
        // is free.
        drop(response);
        self.upstreams
            .send(request, Sending { usage, ..sending })
            .await
    }
}
