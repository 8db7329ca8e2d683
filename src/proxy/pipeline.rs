//! Feeds a plain body through the splicer, and decides when to stop reading and look stubs up.

use std::{io, time::Duration};

use bytes::{Buf, Bytes};
use futures_util::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::Instant;

use super::fields::Fields;
use crate::{body::Body, route::Enriched, splice::Splicer, telemetry::METRICS};

/// A slow list doesn't wait for a full window: not through a pause, and not for long.
const MAX_PAUSE: Duration = Duration::from_millis(100);
const MAX_WINDOW_AGE: Duration = Duration::from_secs(1);

pub fn enrich(source: Body, route: &'static Enriched, fields: Fields) -> Body {
    let pipeline = Box::new(Pipeline {
        source: Some(source),
        unread: Bytes::new(),
        failure: None,
        splicer: Splicer::new(route.root, route.framing),
        fields,
        window_closes: None,
    });
    Body::new(StreamBody::new(stream::unfold(pipeline, |mut pipeline| async {
        Some((pipeline.next().await?.map(Frame::data), pipeline))
    })))
}

pub fn warn_not_understood(why: &str) {
    METRICS.not_understood.inc();
    tracing::warn!(why, "cannot understand a body from Nomad, so it passes through as it is");
}

struct Pipeline {
    /// Dropped at its end, which frees its connection before the lookups start.
    source: Option<Body>,
    unread: Bytes,
    /// Reported after everything that came before it.
    failure: Option<io::Error>,
    splicer: Splicer,
    fields: Fields,
    window_closes: Option<Instant>,
}

impl Pipeline {
    async fn next(&mut self) -> Option<io::Result<Bytes>> {
        loop {
            let output = self.splicer.take();
            self.fields.note_held(self.splicer.held());
            if !output.is_empty() {
                return Some(Ok(output));
            }
            if self.is_window_complete() {
                self.look_up().await;
            } else if !self.unread.is_empty() {
                let now = Instant::now();
                let taken = self
                    .splicer
                    .push(&self.unread, |allocation, field| self.fields.write_known(allocation, now, field));
                self.unread.advance(taken);
            } else if self.source.is_some() {
                self.read().await;
            } else {
                return self.failure.take().map(Err);
            }
        }
    }

    fn is_window_complete(&self) -> bool {
        self.fields.are_waiting()
            && (self.source.is_none()
                || self.splicer.is_between_documents()
                || self.fields.is_window_full(self.splicer.held()))
    }

    async fn read(&mut self) {
        let Some(source) = &mut self.source else { return };
        let frame = if !self.fields.are_waiting() {
            source.frame().await
        } else {
            let now = Instant::now();
            let closes = *self.window_closes.get_or_insert(now + MAX_WINDOW_AGE);
            match Box::pin(tokio::time::timeout_at(closes.min(now + MAX_PAUSE), source.frame())).await {
                Ok(frame) => frame,
                Err(_) => return self.look_up().await,
            }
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

    async fn look_up(&mut self) {
        self.window_closes = None;
        self.splicer.fill(Box::pin(self.fields.look_up_waiting()).await);
    }
}
