//! Gets Nomad's answer on the right kind of connection. An answer that a slow caller could hold up
//! must not stay on one of the connections that are kept for short requests.

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body::Body as _;

use super::{
    Proxy, events,
    upload::{self, Upload},
    watch,
};
use crate::{
    base::error::Error,
    limit::CallerId,
    upstream::{Answer, Delivery, Purpose},
    wire::{
        body::Body,
        route::{Download, Hold, Route},
    },
};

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
        let has_body = !request.body().is_end_stream();
        let upload = if has_body {
            Box::pin(upload::read(request, caller)).await?
        } else {
            Upload::Whole(Bytes::new())
        };
        let delivery = match route.hold {
            Hold::Tunnel => Delivery::Upgrade,
            _ if !route.is_read || has_body => Delivery::Once,
            Hold::Events => events::DELIVERY,
            Hold::Download(download) => Delivery::Download(download),
            _ => Delivery::Repeatable,
        };
        let purpose = match (route.hold, upload) {
            (Hold::Watch(watch), upload) => {
                return Box::pin(watch::send(self, request, watch, upload, caller, delivery)).await;
            }
            (Hold::Stream | Hold::Download(Download::Followed), _) => Purpose::Stream,
            (Hold::Transfer | Hold::Download(Download::Whole), _) | (_, Upload::Streaming) => {
                Purpose::Transfer
            }
            // Only the answer shows whether Nomad goes on counting events or a tunnel.
            (Hold::Brief | Hold::Events | Hold::Tunnel, _) => Purpose::Short,
        };
        let mut response =
            Box::pin(self.upstreams.send(purpose, caller, request, delivery)).await?;
        if response.body().is_small() || is_uncounted(&response, route.hold) {
            return Ok(response);
        }

        let is_stream = route.hold == Hold::Events && response.status() == StatusCode::OK;
        let answer = response.body_mut();
        let may_stay = if is_stream {
            answer.try_make_long(Purpose::Stream)
        } else {
            answer.may_wait_for_its_reader().await
        };
        // A write is never sent twice, so its answer keeps the short connection.
        if may_stay || !delivery.is_repeatable() {
            return Ok(response);
        }
        // The caller has seen nothing yet, so the request can be sent again once a long connection
        // is free.
        drop(response);
        let purpose = if is_stream {
            Purpose::Stream
        } else {
            Purpose::Transfer
        };
        Box::pin(self.upstreams.send(purpose, caller, request, delivery)).await
    }
}
