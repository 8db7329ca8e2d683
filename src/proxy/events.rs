//! What is peculiar to the connection of Nomad's event stream.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use http::{Response, StatusCode, header};
use tokio::io::{AsyncRead, ReadBuf};

use crate::{upstream::Delivery, wire::net::Transport};

/// The stream gets a new connection, because only a connection's first status line can be
/// corrected.
pub const DELIVERY: Delivery = Delivery::OnNewConnection(mend_version);

/// From 1.11.2, Nomad takes the connection over from its HTTP server and stops counting it. Its
/// answer then has no framing.
pub fn is_uncounted<B>(response: &Response<B>) -> bool {
    let is_framed = [header::CONTENT_LENGTH, header::TRANSFER_ENCODING]
        .iter()
        .any(|name| response.headers().contains_key(name));
    response.status() == StatusCode::OK && !is_framed
}

/// Nomad 1.11.2 labels its event stream `HTTP/0.0`, which hyper refuses. This makes it 1.0.
fn mend_version(transport: Transport) -> Transport {
    let (reader, writer) = tokio::io::split(transport);
    Box::new(tokio::io::join(
        MendVersion {
            reader,
            unmatched: b"HTTP/0",
        },
        writer,
    ))
}

struct MendVersion<R> {
    reader: R,
    /// The rest of the faulty label, while the answer still looks like it.
    unmatched: &'static [u8],
}

impl<R: AsyncRead + Unpin> AsyncRead for MendVersion<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.reader).poll_read(cx, buffer))?;
        for byte in &mut buffer.filled_mut()[start..] {
            let [expected, rest @ ..] = self.unmatched else {
                break;
            };
            self.unmatched = if byte == expected { rest } else { &[] };
            if byte == expected && rest.is_empty() {
                *byte = b'1';
            }
        }
        Poll::Ready(Ok(()))
    }
}
