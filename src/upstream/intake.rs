//! Limits how much one read takes from Nomad, and so how large hyper lets its buffer grow.
//!
//! Larger reads save up to a quarter of a download's CPU time. Every connection cannot have them, because a
//! slow caller pins a few buffers.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, Take},
    sync::SemaphorePermit,
};

use crate::{memory::MEMORY, net::Transport};

/// hyper doubles its buffer whenever a read fills it, so this is one short of the size.
const USUAL_READ: u64 = (128 << 10) - 1;
/// Chunks go on one by one, so reading further ahead only pushes them out of the CPU's cache.
const CHUNKED_READ: u64 = (256 << 10) - 1;
pub const LARGEST_READ: usize = 1 << 20;
/// An answer beyond this size is taken for a download. Lists of 10,000 stubs stay below it.
const DOWNLOAD: u64 = 32 << 20;

pub struct Intake {
    stream: Take<Transport>,
    /// Since the last request.
    received: u64,
    large_reads: Option<SemaphorePermit<'static>>,
    /// Whether the answer in hand is one piece of known length. Its connection says so.
    has_length: Arc<AtomicBool>,
}

impl Intake {
    pub fn new(stream: Transport, has_length: Arc<AtomicBool>) -> Self {
        Self { stream: stream.take(0), received: 0, large_reads: None, has_length }
    }

    pub fn into_inner(self) -> Transport {
        self.stream.into_inner()
    }
}

impl AsyncRead for Intake {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.received > DOWNLOAD && self.large_reads.is_none() {
            self.large_reads = MEMORY.for_download();
        }
        let limit = match self.large_reads {
            None => USUAL_READ,
            Some(_) if self.has_length.load(Relaxed) => LARGEST_READ as u64,
            Some(_) => CHUNKED_READ,
        };
        self.stream.set_limit(limit);
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        self.received += limit - self.stream.limit();
        read
    }
}

impl AsyncWrite for Intake {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        (self.received, self.large_reads) = (0, None);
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
        let mut all: Vec<Intake> = [true, true, true, false, true]
            .map(|has_length| Intake::new(Box::new(join(repeat(1), sink())), Arc::new(has_length.into())))
            .into();
        let mut sizes = Vec::new();
        for intake in &mut all {
            while intake.received <= DOWNLOAD {
                assert_eq!(intake.read(&mut buffer).await.unwrap() as u64, USUAL_READ);
            }
            sizes.push(intake.read(&mut buffer).await.unwrap());
        }
        assert_eq!(sizes, [LARGEST_READ, LARGEST_READ, LARGEST_READ, CHUNKED_READ as usize, USUAL_READ as usize]);

        all[0].write_all(b"GET").await.unwrap();
        assert_eq!(all[0].read(&mut buffer).await.unwrap() as u64, USUAL_READ);
        assert_eq!(all[4].read(&mut buffer).await.unwrap(), LARGEST_READ);
    }
}
