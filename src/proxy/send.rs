//! Gets Nomad's answer on the right kind of connection: one that may be held for as long as the
//! caller takes, unless the answer is small.

use std::time::Duration;

use http::{Request, Response, StatusCode};
use http_body::Body as _;

use super::{Proxy, events, watch};
use crate::{
    body::Body,
    error::Error,
    route::{Hold, Route},
    upstream::{Answer, CallerId, Class, Delivery, Need},
};

/// An answer up to this size fits into the buffers towards its caller.
const SMALL: u64 = 64 << 10;
/// While the long share is full, an answer that ends within these needs no place in it.
const READ_AHEAD: usize = 256 << 10;
const READ_AHEAD_TIME: Duration = Duration::from_secs(1);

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
        let delivery = match route.hold {
            _ if !route.is_read || !request.body().is_end_stream() => Delivery::Once,
            Hold::Events => events::DELIVERY,
            _ => Delivery::Repeatable,
        };
        let takes_turns = matches!(route.hold, Hold::Watch(_)) && watch::can_take_turns(request);
        let mut response = match route.hold {
            Hold::Watch(mut watch) => {
                if let Some(max_wait) = self.settings.max_wait.filter(|&max_wait| max_wait < watch.wait) {
                    watch.wait = max_wait;
                    watch::set_wait(request.uri_mut(), max_wait);
                }
                let _place = self.occupancy.watchers.enter()?;
                match takes_turns {
                    true => {
                        Box::pin(watch::send(&self.upstreams, &self.draining, caller, request, watch, delivery)).await?
                    }
                    false => Box::pin(self.upstreams.send(Need::Transfer, caller, request, delivery)).await?,
                }
            }
            hold => {
                let need = match hold {
                    Hold::Stream => Need::Stream,
                    Hold::Transfer => Need::Transfer,
                    // Only the answer shows whether Nomad goes on counting events or a tunnel.
                    _ => Need::Short,
                };
                Box::pin(self.upstreams.send(need, caller, request, delivery)).await?
            }
        };

        if response.body().size_hint().upper().is_some_and(|size| size <= SMALL) || is_uncounted(&response, route.hold)
        {
            return Ok(response);
        }
        let is_stream = route.hold == Hold::Events && response.status() == StatusCode::OK;
        let (class, need) = if is_stream { (Class::Stream, Need::Stream) } else { (Class::Transfer, Need::Transfer) };
        let answer = response.body_mut();
        if answer.extend(class)
            || (!is_stream && Box::pin(ends_soon(answer)).await)
            || answer.extend(class)
            || !(delivery.is_repeatable() || takes_turns)
        {
            return Ok(response);
        }
        // The caller has seen nothing of it yet, so it can queue for a connection that it may keep.
        drop(response);
        loop {
            match Box::pin(self.upstreams.send(need, caller, request, delivery)).await {
                Err(Error::QueueTimeout(_)) if takes_turns => {}
                result => return result,
            }
        }
    }
}

async fn ends_soon(answer: &mut Answer) -> bool {
    tokio::time::timeout(READ_AHEAD_TIME, answer.read_ahead(READ_AHEAD)).await.unwrap_or(false)
}
