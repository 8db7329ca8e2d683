//! Gets Nomad's answer on the right kind of connection: a short one only where the caller cannot hold it up.

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body::Body as _;

use super::{
    Proxy, events,
    upload::{self, Upload},
    watch,
};
use crate::{
    body::Body,
    error::Error,
    limit::CallerId,
    route::{Download, Hold, Route},
    upstream::{Answer, Delivery, Need},
};

/// Whether Nomad has stopped counting the connection.
pub fn is_uncounted(response: &Response<Answer>, hold: Hold) -> bool {
    response.status() == StatusCode::SWITCHING_PROTOCOLS || (hold == Hold::Events && events::is_uncounted(response))
}

impl Proxy {
    pub(super) async fn send(
        &self,
        request: &mut Request<Body>,
        route: &Route,
        caller: CallerId,
    ) -> Result<Response<Answer>, Error> {
        let has_body = !request.body().is_end_stream();
        let upload =
            if has_body { Box::pin(upload::read(request, caller)).await? } else { Upload::Whole(Bytes::new()) };
        let delivery = match route.hold {
            Hold::Tunnel => Delivery::Upgrade,
            _ if !route.is_read || has_body => Delivery::Once,
            Hold::Events => events::DELIVERY,
            Hold::Download(download) => Delivery::Download(download),
            _ => Delivery::Repeatable,
        };
        let need = match (route.hold, upload) {
            (Hold::Watch(watch), upload) => {
                return Box::pin(watch::send(self, request, watch, upload, caller, delivery)).await;
            }
            (Hold::Stream | Hold::Download(Download::Followed), _) => Need::Stream,
            (Hold::Transfer | Hold::Download(Download::Whole), _) | (_, Upload::Streaming) => Need::Transfer,
            // Only the answer shows whether Nomad goes on counting events or a tunnel.
            (Hold::Brief | Hold::Events | Hold::Tunnel, _) => Need::Short,
        };
        let mut response = Box::pin(self.upstreams.send(need, caller, request, delivery)).await?;
        if response.body().is_small() || is_uncounted(&response, route.hold) {
            return Ok(response);
        }

        let is_stream = route.hold == Hold::Events && response.status() == StatusCode::OK;
        let answer = response.body_mut();
        let may_stay =
            if is_stream { answer.try_lengthen(Need::Stream) } else { answer.may_wait_for_its_reader().await };
        // A write is never sent twice, so its answer keeps the short connection.
        if may_stay || !delivery.is_repeatable() {
            return Ok(response);
        }
        // The caller has seen nothing of it yet, so it can queue for a connection that it may keep.
        drop(response);
        let need = if is_stream { Need::Stream } else { Need::Transfer };
        Box::pin(self.upstreams.send(need, caller, request, delivery)).await
    }
}
