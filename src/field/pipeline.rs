//! Feeds a plain body through the splicer, and decides when to look stubs up.
//!
//! The text behind a stub is held until its lookup ends. That held text is the window.

use std::{io, time::Duration};

use bytes::{Buf, Bytes};
use futures_util::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::Instant;

use super::{
    Enriched,
    splice::{Framing, Splicer},
    values::Fields,
};
use crate::{base::telemetry::METRICS, wire::body::Body};

/// The more of a list we see at once, the fewer lookups it takes.
const WINDOW: usize = 8 << 20;
/// A list's first lookups start at this size, so that they run while the rest downloads. A later
/// stub needs another lookup only if it is younger than those before it, or of another job.
const FIRST_BATCH: usize = 256 << 10;
/// Lookups don't wait for a full window when the list pauses, or is slow to come.
const MAX_PAUSE: Duration = Duration::from_millis(100);
const MAX_WINDOW_AGE: Duration = Duration::from_secs(1);

pub fn enrich(source: Body, route: &'static Enriched, fields: Fields) -> Body {
    let pipeline = Box::new(Pipeline {
        source: Some(source),
        unread: Bytes::new(),
        failure: None,
        splicer: Splicer::new(route.root, route.framing),
        fields,
        batch_bytes: if route.framing == Framing::Document {
            FIRST_BATCH
        } else {
            WINDOW
        },
        batch_due: None,
    });
    Body::new(StreamBody::new(stream::unfold(
        pipeline,
        |mut pipeline| async { Some((pipeline.next().await?.map(Frame::data), pipeline)) },
    )))
}

pub fn warn_not_understood(why: &str) {
    METRICS.not_understood.inc();
    tracing::warn!(
        why,
        "cannot understand a body from Nomad, so it passes through as it is"
    );
}

struct Pipeline {
    /// Dropped at its end, which frees its connection before the lookups start.
    source: Option<Body>,
    unread: Bytes,
    /// Reported after everything that came before it.
    failure: Option<io::Error>,
    splicer: Splicer,
    fields: Fields,
    /// The next lookups start when the window has this size, or at this time.
    batch_bytes: usize,
    batch_due: Option<Instant>,
}

impl Pipeline {
    async fn next(&mut self) -> Option<io::Result<Bytes>> {
        loop {
            let output = self.splicer.take();
            self.fields.update_window(self.splicer.held());
            if !output.is_empty() {
                return Some(Ok(output));
            }
            if self.should_start_lookups() {
                self.start_lookups();
            }
            if self.must_wait_for_lookups() {
                self.splicer.fill(self.fields.finish_lookups().await);
            } else if !self.unread.is_empty() {
                let now = Instant::now();
                let taken = self.splicer.push(&self.unread, |allocation, field| {
                    self.fields.write_known(allocation, now, field)
                });
                self.unread.advance(taken);
            } else if self.source.is_some() {
                self.read().await;
            } else {
                return self.failure.take().map(Err);
            }
        }
    }

    fn should_start_lookups(&self) -> bool {
        let is_ready = self.fields.are_waiting() && !self.fields.are_being_looked_up();
        is_ready && (self.is_at_an_end() || self.window_reaches(self.batch_bytes))
    }

    fn must_wait_for_lookups(&self) -> bool {
        self.fields.are_being_looked_up() && (self.is_at_an_end() || self.window_reaches(WINDOW))
    }

    /// At the end of the body, or of a line of the event stream.
    fn is_at_an_end(&self) -> bool {
        self.source.is_none() || self.splicer.is_between_documents()
    }

    /// It is also true when the response has used up its share of memory.
    fn window_reaches(&self, bytes: usize) -> bool {
        self.splicer.held() + self.fields.stub_bytes() >= bytes || self.fields.is_short_of_memory
    }

    fn start_lookups(&mut self) {
        self.batch_bytes = WINDOW;
        self.batch_due = None;
        self.fields.start_lookups();
    }

    /// Waits for more input. It returns without any when lookups end, or have to start.
    async fn read(&mut self) {
        let Some(source) = &mut self.source else {
            return;
        };
        let frame = if self.fields.are_being_looked_up() {
            tokio::select! {
                biased;
                fields = self.fields.finish_lookups() => return self.splicer.fill(fields),
                frame = source.frame() => frame,
            }
        } else if self.fields.are_waiting() {
            let now = Instant::now();
            let due = *self.batch_due.get_or_insert(now + MAX_WINDOW_AGE);
            match tokio::time::timeout_at(due.min(now + MAX_PAUSE), source.frame()).await {
                Ok(frame) => frame,
                Err(_) => return self.start_lookups(),
            }
        } else {
            source.frame().await
        };
        match frame {
            Some(Ok(frame)) => self.unread = frame.into_data().unwrap_or_default(),
            end => {
                self.source = None;
                self.failure = end.and_then(Result::err);
                if !self.splicer.end() && self.failure.is_none() {
                    warn_not_understood("it is not valid JSON");
                }
            }
        }
    }
}
