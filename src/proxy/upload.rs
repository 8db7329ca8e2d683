//! Reads a request's body before the request takes a connection, so that a slow sender holds none.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, header::CONTENT_LENGTH};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, StreamBody};

use crate::{
    base::error::{Error, cause},
    limit::{
        CallerId, Permit, PermitRequest,
        memory::{MEMORY, ORDINARY_UPLOAD, SMALL_UPLOAD},
    },
    wire::body::{self, Body},
};

pub enum Upload {
    /// All of the body is here, and in the request again.
    Whole(Bytes),
    /// The rest is still with the caller, so the request needs a long connection.
    Streaming,
}

pub async fn read(request: &mut Request<Body>, caller: CallerId) -> Result<Upload, Error> {
    let length = request
        .headers()
        .get(CONTENT_LENGTH)
        .and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    let mut body = std::mem::take(request.body_mut());
    // A few large uploads may stream from their first byte. Any others must fill the buffer first,
    // so that an announced length alone takes no connection.
    if length.is_none_or(|length| length > ORDINARY_UPLOAD)
        && let Some(permit) = MEMORY
            .streamed_uploads
            .try_acquire(PermitRequest::of(1, caller))
    {
        *request.body_mut() = body::holding(body, permit);
        return Ok(Upload::Streaming);
    }

    let mut buffer = Buffer::default();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| Error::BrokenRequest(cause(error)))?;
        if !frame
            .data_ref()
            .is_some_and(|data| buffer.try_append(data, caller))
        {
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
#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    permit: Option<Permit>,
}

impl Buffer {
    /// Memory is reserved for the bytes that have come. Announcing a length costs a caller nothing,
    /// so that reserves none.
    fn try_append(&mut self, data: &[u8], caller: CallerId) -> bool {
        let length = self.bytes.len() + data.len();
        if length > self.bytes.capacity() {
            let capacity = length.next_power_of_two();
            if capacity > ORDINARY_UPLOAD
                || (capacity > SMALL_UPLOAD
                    && !self.try_reserve(PermitRequest::of(capacity, caller)))
            {
                return false;
            }
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(data);
        true
    }

    fn try_reserve(&mut self, memory: PermitRequest) -> bool {
        match &mut self.permit {
            Some(permit) => permit.try_change(memory),
            None => {
                self.permit = MEMORY.uploads.try_acquire(memory);
                self.permit.is_some()
            }
        }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
