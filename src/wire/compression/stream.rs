//! Compresses a body as it streams.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame};

use super::encoder::{Codec, Encoder};
use crate::wire::body::Body;

/// After this much input, the output so far goes to the caller.
const STEP: usize = 128 << 10;

struct Compressing {
    source: Body,
    /// `None` once the source has ended or failed, which frees its memory.
    encoder: Option<Encoder>,
    is_flushed: bool,
    /// Reported after everything that came before it.
    failure: Option<io::Error>,
}

/// Flushes whenever the source pauses, so that compression never holds anything back.
pub fn compress(source: Body, codec: Codec) -> Body {
    let mut body = Compressing {
        source,
        encoder: None,
        is_flushed: true,
        failure: None,
    };
    match Encoder::new(codec) {
        Ok(encoder) => body.encoder = Some(encoder),
        Err(error) => body.failure = Some(error),
    }
    Body::new(body)
}

impl Compressing {
    /// The next output. It takes the encoder, and puts it back unless the body is over.
    fn step(&mut self, mut encoder: Encoder, cx: &mut Context) -> io::Result<Vec<u8>> {
        let mut taken = 0;
        while taken < STEP || encoder.output().is_empty() {
            match Pin::new(&mut self.source).poll_frame(cx) {
                Poll::Ready(Some(Ok(frame))) => {
                    let data = frame.into_data().unwrap_or_default();
                    encoder.input().write_all(&data)?;
                    taken += data.len();
                    self.is_flushed = false;
                }
                Poll::Ready(None) => return encoder.finish(),
                // The format's end is left out, so that the caller sees that the body was cut.
                Poll::Ready(Some(Err(error))) => {
                    self.failure = Some(error);
                    encoder.input().flush()?;
                    return Ok(std::mem::take(encoder.output()));
                }
                Poll::Pending => {
                    if !self.is_flushed {
                        encoder.input().flush()?;
                        self.is_flushed = true;
                    }
                    break;
                }
            }
        }
        let output = std::mem::take(encoder.output());
        self.encoder = Some(encoder);
        Ok(output)
    }
}

impl HttpBody for Compressing {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(encoder) = self.encoder.take() else {
            return Poll::Ready(self.failure.take().map(Err));
        };
        let output = self.step(encoder, cx)?;
        if output.is_empty() && self.encoder.is_some() {
            return Poll::Pending;
        }
        Poll::Ready(Some(Ok(Frame::data(output.into()))))
    }
}
