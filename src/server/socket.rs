//! A caller's byte stream, as hyper gets to see it.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, Take};

use super::{activity::Activity, stall::StallTimer};
use crate::wire::net::Transport;

/// hyper refuses a longer target in any case.
const MAX_FIRST_LINE: usize = 65 << 10;

/// hyper doubles a connection's buffer whenever a read fills it, and keeps that size while the
/// connection is idle.
const MAX_READ: u64 = (16 << 10) - 1;
const SMALL_WRITE: usize = 8 << 10;

pub struct Socket {
    stream: Take<Transport>,
    /// What was read to see the first line, to be read again.
    start: Bytes,
    pub is_http2: bool,
    activity: Arc<Activity>,
    timer: StallTimer,
    has_yielded: bool,
}

impl Socket {
    /// Waits for the first line, which tells the protocol and may need mending.
    pub async fn open(mut stream: Transport, activity: Arc<Activity>) -> io::Result<Self> {
        let mut start = Vec::with_capacity(1024);
        let mut searched = 0;
        while start.len() < MAX_FIRST_LINE
            && !start[searched..].contains(&b'\n')
            && !is_tls_hello(&start)
        {
            searched = start.len();
            if stream.read_buf(&mut start).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let is_http2 = start.starts_with(b"PRI * HTTP/2.0");
        Ok(Self {
            stream: stream.take(0),
            start: escape_first_query(start).into(),
            is_http2,
            activity,
            timer: StallTimer::default(),
            has_yielded: false,
        })
    }

    fn watch_write<T>(
        &mut self,
        cx: &mut Context,
        written: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        // The reader of an exec session may pause for as long as it likes, and holds none of the
        // connections that Nomad counts.
        if self.activity.is_tunnel.load(Relaxed) {
            return written;
        }
        self.activity
            .is_writing
            .store(written.is_pending(), Relaxed);
        self.timer.watch(cx, written)?
    }
}

/// A TLS hello sent to a plain listener has no line end to wait for, and should fail at once.
fn is_tls_hello(start: &[u8]) -> bool {
    start.first() == Some(&0x16)
}

/// curl sends `"`, `<` and `>` unescaped, which Nomad accepts and hyper refuses. Only a
/// connection's first line is corrected, because any later line could be part of a body.
fn escape_first_query(start: Vec<u8>) -> Vec<u8> {
    let line = start
        .split(|&byte| byte == b'\n')
        .next()
        .unwrap_or_default();
    let Some(query) = line.iter().position(|&byte| byte == b'?') else {
        return start;
    };
    let mut escaped = line[..query].to_vec();
    for &byte in &line[query..] {
        match byte {
            b'"' | b'<' | b'>' => {
                escaped.extend(percent_encoding::percent_encode_byte(byte).bytes())
            }
            _ => escaped.push(byte),
        }
    }
    escaped.extend_from_slice(&start[line.len()..]);
    escaped
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.start.is_empty() {
            self.stream.set_limit(MAX_READ);
            ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        } else {
            let length = self.start.len().min(buffer.remaining());
            buffer.put_slice(&self.start.split_to(length));
        }
        if !self.is_http2 {
            self.activity.bytes_arrived();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        // The other ready tasks run first. Under load their writes then go out in a burst, which
        // wakes the peer once. That gives 14% more small responses per CPU-second on a virtual
        // Xeon, and nothing on an EPYC.
        let length: usize = slices.iter().map(|slice| slice.len()).sum();
        if length <= SMALL_WRITE && !std::mem::replace(&mut self.has_yielded, true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let written = Pin::new(self.stream.get_mut()).poll_write_vectored(cx, slices);
        self.has_yielded = written.is_pending();
        self.watch_write(cx, written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.get_ref().is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        match Pin::new(self.stream.get_mut()).poll_flush(cx) {
            // A flush of plain TCP always succeeds, so it must not reset the stall timer.
            Poll::Ready(Ok(())) => Poll::Ready(Ok(())),
            flushed => self.watch_write(cx, flushed),
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        let closed = Pin::new(self.stream.get_mut()).poll_shutdown(cx);
        self.watch_write(cx, closed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_lines_query_is_escaped() {
        let escaped =
            escape_first_query(b"PUT /a\"?f=\"<>\" HTTP/1.1\r\nA: ?\"\r\n\r\n?\"".to_vec());
        assert_eq!(
            escaped,
            b"PUT /a\"?f=%22%3C%3E%22 HTTP/1.1\r\nA: ?\"\r\n\r\n?\""
        );
    }
}
