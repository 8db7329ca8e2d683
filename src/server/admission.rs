//! What a request pays from the memory budget, from its head until its caller has the last byte.

use std::{io, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Response, Version};
use http_body::Body as _;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{connection::STREAM_WINDOW, handler::Call};
use crate::{
    base::error::Error,
    limit::{
        CallerId,
        memory::{LARGE_ANSWER, Memory, Permit, Use},
    },
    wire::{body::Body, route::Hold},
};

/// An answer up to this size is part of the request's own price.
const SMALL_ANSWER: u64 = 4 << 10;

pub struct Admission<'a> {
    memory: &'a Memory,
    caller: CallerId,
    is_read: bool,
    pub request: Option<Permit>,
    _inflow: Option<Permit>,
    /// A stream pays for its answer at once.
    stream: Option<Permit>,
}

/// The permits of a request and of its answer.
type Held = Arc<(Option<Permit>, Mutex<Permit>)>;

/// A piece of an answer. hyper can hold it long after the body has ended.
struct Piece {
    data: Bytes,
    _held: Held,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

/// It lasts as long as the body. After that, an answer costs no more than its own bytes.
struct Meter {
    held: Held,
    bytes: usize,
}

impl Meter {
    fn piece(&mut self, data: Bytes) -> Bytes {
        self.bytes = self.bytes.saturating_add(data.len());
        Bytes::from_owner(Piece {
            data,
            _held: self.held.clone(),
        })
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.held.1.lock().resize(self.bytes.min(LARGE_ANSWER));
    }
}

impl<'a> Admission<'a> {
    /// Nothing queues here, because a request that waits would hold the very memory that it lacks.
    pub fn new(
        memory: &'a Memory,
        Call { request, route, .. }: &Call,
        caller: CallerId,
    ) -> Result<Self, Error> {
        let take_if = |is_due: bool, usage, amount| {
            is_due
                .then(|| {
                    memory
                        .limiter
                        .try_take(usage, caller, amount)
                        .or(Err(Error::Full))
                })
                .transpose()
        };
        let size = request.body().size_hint().upper().unwrap_or(u64::MAX);
        let inflow = size.min(STREAM_WINDOW.into()) as usize;
        // Answering this costs no more than refusing it.
        let is_free = request.uri().path() == "/_enrich/health";
        Ok(Self {
            memory,
            caller,
            is_read: request.method().is_safe() || matches!(route.hold, Hold::Watch(_)),
            request: take_if(!is_free, Use::Request, memory.per_request)?,
            _inflow: take_if(
                request.version() == Version::HTTP_2 && inflow > 0,
                Use::Inflow,
                inflow,
            )?,
            stream: take_if(route.hold.is_endless(), Use::Stream, LARGE_ANSWER)?,
        })
    }

    /// Pays for a large answer, and ends a stream when the proxy drains.
    pub async fn cover(
        self,
        response: Response<Body>,
        draining: &CancellationToken,
    ) -> Result<Response<Body>, Error> {
        let size = response.body().size_hint().upper().unwrap_or(u64::MAX);
        if size <= SMALL_ANSWER {
            return Ok(response);
        }
        let price = size.min(LARGE_ANSWER as u64) as usize;
        let (response, answer) = match self.stream {
            Some(permit) => (
                response.map(|body| until_drain(body, draining.clone())),
                permit,
            ),
            None if self.is_read => (
                response,
                self.memory
                    .limiter
                    .take(Use::Answer, self.caller, price)
                    .await?,
            ),
            // The write has happened, so its answer must not be lost.
            None => {
                let mut permit = self.memory.limiter.empty(Use::Answer, self.caller);
                permit.resize(price);
                (response, permit)
            }
        };
        let mut meter = Meter {
            held: Arc::new((self.request, Mutex::new(answer))),
            bytes: 0,
        };
        Ok(response.map(|body| {
            Body::new(body.map_frame(move |frame| frame.map_data(|data| meter.piece(data))))
        }))
    }
}

/// The stream is cut, not ended, so that its caller knows to connect again.
fn until_drain(body: Body, draining: CancellationToken) -> Body {
    let frames = BodyStream::new(body).take_until(draining.clone().cancelled_owned());
    let cut = async move {
        draining
            .is_cancelled()
            .then(|| Err(io::Error::other("the proxy is stopping")))
    };
    Body::new(StreamBody::new(
        frames.chain(stream::once(cut).filter_map(std::future::ready)),
    ))
}
