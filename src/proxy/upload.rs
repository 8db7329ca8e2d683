//! Reads a request's body before the request takes a connection, so that a slow sender holds none.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Request;
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, StreamBody};

use crate::{
    base::error::Error,
    limit::{
        CallerId,
        memory::{Memory, Permit, Use},
    },
    wire::body::{self, Body},
};

/// A body up to this size is read whole before it is sent. Nomad warns about a job of half this size.
const ORDINARY_UPLOAD: usize = 1 << 20;
/// A body up to this size counts as part of its request, so small writes always fit.
const SMALL_UPLOAD: usize = 4 << 10;

pub enum Upload {
    /// All of the body is here, and in the request again.
    Whole(Bytes),
    /// The rest is still with the caller, so the request needs a long connection.
    Streaming,
}

pub async fn read(
    request: &mut Request<Body>,
    memory: &Memory,
    caller: CallerId,
) -> Result<Upload, Error> {
    let mut body = std::mem::take(request.body_mut());
    let mut buffer = Buffer {
        bytes: Vec::new(),
        permit: memory.limiter.empty(Use::Upload, caller),
    };
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| Error::broken_request(&error))?;
        if !frame.data_ref().is_some_and(|data| buffer.try_append(data)) {
            let start = [Frame::data(Bytes::from_owner(buffer)), frame];
            let frames = stream::iter(start.map(Ok)).chain(BodyStream::new(body));
            *request.body_mut() = Body::new(StreamBody::new(frames));
            return Ok(Upload::Streaming);
        }
    }
    let whole = Bytes::from_owner(buffer);
    *request.body_mut() = body::full(whole.clone());
    Ok(Upload::Whole(whole))
}

/// It counts against the budget until Nomad has its last byte.
struct Buffer {
    bytes: Vec<u8>,
    permit: Permit,
}

impl Buffer {
    /// Memory is reserved for the bytes that have come. Announcing a length costs a caller nothing,
    /// so that reserves none.
    fn try_append(&mut self, data: &[u8]) -> bool {
        let length = self.bytes.len() + data.len();
        if length > self.bytes.capacity() {
            let capacity = length.next_power_of_two();
            if capacity > ORDINARY_UPLOAD
                || (capacity > SMALL_UPLOAD && !self.permit.try_resize(capacity))
            {
                return false;
            }
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(data);
        true
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
