//! Limits how much one read takes from Nomad, and so how large hyper lets its buffer grow.
//!
//! With the usual reads alone, a download of 1 GB moves 13% less per CPU-second. Not every
//! connection can have large reads, because a slow caller pins a few buffers.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, Take};

use crate::{
    limit::{Permit, PermitRequest, memory::MEMORY},
    wire::net::Transport,
};

/// hyper doubles its buffer whenever a read fills it, so this is one short of the size.
const USUAL_READ: u64 = (128 << 10) - 1;
/// Chunks go on one by one, so reading further ahead only pushes them out of the CPU's cache.
const CHUNKED_READ: u64 = (256 << 10) - 1;
pub const LARGEST_READ: usize = 1 << 20;
/// Smaller answers would save little.
const DOWNLOAD: u64 = 32 << 20;

/// The largest read that the answer in hand may get, or 0. It is shared, because hyper owns the
/// [`Intake`].
#[derive(Clone, Default)]
pub struct Allowance(Arc<AtomicU64>);

impl Allowance {
    /// Lasts until the next request.
    pub fn grant(&self, has_length: bool) {
        self.0.store(
            if has_length {
                LARGEST_READ as u64
            } else {
                CHUNKED_READ
            },
            Relaxed,
        );
    }
}

pub struct Intake {
    stream: Take<Transport>,
    /// Since the last request.
    received: u64,
    large_reads: Option<Permit>,
    allowance: Allowance,
}

impl Intake {
    pub fn new(stream: Transport, allowance: Allowance) -> Self {
        Self {
            stream: stream.take(0),
            received: 0,
            large_reads: None,
            allowance,
        }
    }

    pub fn into_inner(self) -> Transport {
        self.stream.into_inner()
    }
}

impl AsyncRead for Intake {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let allowed = self.allowance.0.load(Relaxed);
        if allowed > 0 && self.received > DOWNLOAD && self.large_reads.is_none() {
            self.large_reads = MEMORY.fast_downloads.try_acquire(PermitRequest::of(1, 0));
        }
        let limit = if self.large_reads.is_some() {
            allowed
        } else {
            USUAL_READ
        };
        self.stream.set_limit(limit);
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        self.received += limit - self.stream.limit();
        read
    }
}

impl AsyncWrite for Intake {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.received = 0;
        self.large_reads = None;
        self.allowance.0.store(0, Relaxed);
        Pin::new(self.stream.get_mut()).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(self.stream.get_mut()).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(self.stream.get_mut()).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, join, repeat, sink};

    use super::*;

    #[tokio::test]
    async fn only_a_few_downloads_get_large_reads_and_each_only_until_its_next_request() {
        let mut buffer = vec![0; 2 << 20];
        let mut all = [
            None,
            Some(true),
            Some(true),
            Some(true),
            Some(false),
            Some(true),
        ]
        .map(|has_length| {
            let allowance = Allowance::default();
            has_length.inspect(|&has_length| allowance.grant(has_length));
            Intake::new(Box::new(join(repeat(1), sink())), allowance)
        });
        let mut sizes = Vec::new();
        for intake in &mut all {
            while intake.received <= DOWNLOAD {
                assert_eq!(intake.read(&mut buffer).await.unwrap() as u64, USUAL_READ);
            }
            sizes.push(intake.read(&mut buffer).await.unwrap());
        }
        let usual = USUAL_READ as usize;
        assert_eq!(
            sizes,
            [
                usual,
                LARGEST_READ,
                LARGEST_READ,
                LARGEST_READ,
                CHUNKED_READ as usize,
                usual
            ]
        );

        all[1].write_all(b"GET").await.unwrap();
        while all[1].received <= 2 * DOWNLOAD {
            assert_eq!(all[1].read(&mut buffer).await.unwrap(), usual);
        }
        assert_eq!(all[5].read(&mut buffer).await.unwrap(), LARGEST_READ);
    }
}
