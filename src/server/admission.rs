//! What a request pays from the memory budget, from its head until its caller has the last byte.

use std::{io, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Response, Version};
use http_body::Body as _;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use tokio_util::sync::CancellationToken;

use super::{connection::STREAM_WINDOW, handler::Call};
use crate::{
    base::error::Error,
    limit::{
        CallerId,
        memory::{LARGE_ANSWER, Memory, Permit, Use},
    },
    wire::body::Body,
};

/// An answer up to this size is part of the request's own price.
const SMALL_ANSWER: u64 = 4 << 10;

pub struct Admission<'a> {
    memory: &'a Memory,
    caller: CallerId,
    is_read: bool,
    pub request: Option<Permit>,
    /// A stream pays for its answer at once.
    stream: Option<Permit>,
}

/// A piece of an answer. hyper can hold it long after the body has ended.
struct Piece {
    data: Bytes,
    _permits: Arc<(Option<Permit>, Permit)>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl<'a> Admission<'a> {
    /// Nothing queues here, because a request that waits would hold the very memory that it lacks.
    pub fn new(
        memory: &'a Memory,
        Call { request, route, .. }: &Call,
        caller: CallerId,
    ) -> Result<Self, Error> {
        let take = |usage, amount| memory.try_take(usage, caller, amount).ok_or(Error::Full);
        let may_fill_its_window =
            request.version() == Version::HTTP_2 && !request.body().is_end_stream();
        let price = memory.per_request
            + if may_fill_its_window {
                STREAM_WINDOW as usize
            } else {
                0
            };
        // Answering this costs no more than refusing it.
        let is_free = request.uri().path() == "/_enrich/health";
        Ok(Self {
            memory,
            caller,
            is_read: request.method().is_safe(),
            request: (!is_free).then(|| take(Use::Request, price)).transpose()?,
            stream: route
                .hold
                .is_endless()
                .then(|| take(Use::Answer, LARGE_ANSWER))
                .transpose()?,
        })
    }

    /// Pays for a large answer, and ends a stream when the proxy drains.
    pub async fn cover(
        self,
        response: Response<Body>,
        draining: &CancellationToken,
    ) -> Result<Response<Body>, Error> {
        if response
            .body()
            .size_hint()
            .upper()
            .is_some_and(|size| size <= SMALL_ANSWER)
        {
            return Ok(response);
        }
        let (response, answer) = match self.stream {
            Some(permit) => (
                response.map(|body| until_drain(body, draining.clone())),
                permit,
            ),
            None if self.is_read => (
                response,
                self.memory
                    .take(Use::Answer, self.caller, LARGE_ANSWER)
                    .await?,
            ),
            // The write has happened, so its answer must not be lost.
            None => {
                let mut permit = self.memory.limiter.empty(Use::Answer, self.caller);
                permit.resize(LARGE_ANSWER);
                (response, permit)
            }
        };
        let permits = Arc::new((self.request, answer));
        let paid_for = move |data| {
            Bytes::from_owner(Piece {
                data,
                _permits: permits.clone(),
            })
        };
        Ok(response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&paid_for)))))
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
