//! Feeds a plain body through the splicer, and decides when to look stubs up.
//!
//! The text behind a stub is held until its lookup ends. That held text is the window.

use std::{io, time::Duration};

use bytes::{Buf, Bytes};
use futures_util::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::Instant;

use super::{Enriched, splice::Splicer, values::Fields};
use crate::{base::telemetry::METRICS, limit::memory::Permit, wire::body::Body};

/// The more of a list we see at once, the fewer lookups it takes.
const WINDOW: usize = 8 << 20;
/// Lookups don't wait for a full window when the list pauses, or is slow to come.
const MAX_PAUSE: Duration = Duration::from_millis(100);
const MAX_WINDOW_AGE: Duration = Duration::from_secs(1);

pub fn enrich(source: Body, route: &'static Enriched, fields: Fields, window: Permit) -> Body {
    let pipeline = Box::new(Pipeline {
        source: Some(source),
        unread: Bytes::new(),
        failure: None,
        splicer: Splicer::new(route.root, route.framing),
        fields,
        window,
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
    /// Counts the window against the memory budget.
    window: Permit,
    /// The next lookups start at this time, if not before.
    batch_due: Option<Instant>,
}

impl Pipeline {
    async fn next(&mut self) -> Option<io::Result<Bytes>> {
        loop {
            let output = self.splicer.take();
            let is_full = !self.count_window();
            if !output.is_empty() {
                return Some(Ok(output));
            }
            // At the end of the body, or of a line of the event stream.
            let is_at_an_end = self.source.is_none() || self.splicer.is_between_documents();
            if self.fields.waiting_bytes > 0 && (is_full || is_at_an_end) {
                self.look_up().await;
            } else if !self.unread.is_empty() {
                let taken = self.splicer.push(&self.unread, |allocation, field| {
                    self.fields.write_known(allocation, field)
                });
                self.unread.advance(taken);
            } else if self.source.is_some() {
                self.read().await;
            } else {
                return self.failure.take().map(Err);
            }
        }
    }

    /// Returns whether the window may grow.
    fn count_window(&mut self) -> bool {
        let bytes = self.splicer.held() + self.fields.waiting_bytes;
        self.window.resize(bytes) && bytes < WINDOW
    }

    async fn look_up(&mut self) {
        self.batch_due = None;
        let fields = self.fields.look_up(self.splicer.framing).await;
        self.splicer.fill(fields);
    }

    /// Waits for more input. If that takes too long, it looks up the stubs that wait instead.
    async fn read(&mut self) {
        let Some(source) = &mut self.source else {
            return;
        };
        let frame = if self.fields.waiting_bytes > 0 {
            let now = Instant::now();
            let due = *self.batch_due.get_or_insert(now + MAX_WINDOW_AGE);
            match tokio::time::timeout_at(due.min(now + MAX_PAUSE), source.frame()).await {
                Ok(frame) => frame,
                Err(_) => return self.look_up().await,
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
