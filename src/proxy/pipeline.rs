//! Feeds a plain body through the splicer, and decides when to stop reading and look stubs up.

use std::{io, sync::Arc, time::Duration};

use bytes::{Buf, Bytes};
use futures_util::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use crate::{
    body::Body,
    lookup::{Lookups, NullCause, Patience, Session, Stub},
    memory::{MEMORY, Share},
    nomad::Client,
    resolve::Field,
    route::Enriched,
    splice::{Allocation, Framing, Shape, Splicer},
    telemetry::METRICS,
};

/// The more of a list we see at once, the fewer lookups it takes.
const WINDOW: usize = 8 << 20;
/// A slow list doesn't wait for a full window: not through a pause, and not for long.
const MAX_PAUSE: Duration = Duration::from_millis(100);
const MAX_WINDOW_AGE: Duration = Duration::from_secs(1);

pub fn enrich(source: Body, route: &'static Enriched, client: Client, lookups: Arc<Lookups>) -> Body {
    let pipeline = Box::new(Pipeline {
        source: Some(source),
        unread: Bytes::new(),
        failure: None,
        splicer: Splicer::new(route.root, route.framing),
        fields: Fields {
            route,
            client,
            lookups,
            session: None,
            waiting: Vec::new(),
            waiting_bytes: 0,
            span: Span::current(),
        },
        window_closes: None,
        share: MEMORY.share(),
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
    share: Share,
}

impl Pipeline {
    async fn next(&mut self) -> Option<io::Result<Bytes>> {
        loop {
            let output = self.splicer.take();
            self.note_memory();
            if !output.is_empty() {
                return Some(Ok(output));
            }
            if self.is_window_complete() {
                self.look_up().await;
            } else if !self.unread.is_empty() {
                let now = Instant::now();
                let taken = self.splicer.push(&self.unread, |allocation| self.fields.known(allocation, now));
                self.unread.advance(taken);
            } else if self.source.is_some() {
                self.read().await;
            } else {
                return self.failure.take().map(Err);
            }
        }
    }

    /// Text that passes straight on is part of each connection's own cost.
    fn note_memory(&mut self) {
        let Some(session) = &mut self.fields.session else { return };
        if !self.share.may_grow() {
            session.forget();
        }
        self.share.set(self.splicer.held() + self.fields.waiting_bytes + session.learned_bytes());
    }

    fn is_window_complete(&self) -> bool {
        let line_ended = self.fields.route.framing == Framing::Lines && self.splicer.is_between_documents();
        let is_full = self.splicer.held() + self.fields.waiting_bytes >= WINDOW || !self.share.may_grow();
        !self.fields.waiting.is_empty() && (self.source.is_none() || line_ended || is_full)
    }

    async fn read(&mut self) {
        let Some(source) = &mut self.source else { return };
        let frame = if self.fields.waiting.is_empty() {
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

/// Where each allocation's field comes from: its own job, the cache, or a lookup.
struct Fields {
    route: &'static Enriched,
    client: Client,
    lookups: Arc<Lookups>,
    /// Made for the first stub, as full allocations need none.
    session: Option<Session>,
    /// One for each of the splicer's gaps.
    waiting: Vec<Stub>,
    waiting_bytes: usize,
    /// The request's, which has been left by the time its body is read.
    span: Span,
}

impl Fields {
    fn new_session(&self) -> Session {
        let patience = if self.route.framing == Framing::Lines { Patience::EventLine } else { Patience::List };
        Session::new(self.lookups.clone(), self.client.clone(), patience, self.route.proves_read_job)
    }

    /// `None` if it has to wait for a lookup.
    fn known(&mut self, allocation: &Allocation, now: Instant) -> Option<Field> {
        if allocation.shape == Shape::Full {
            return Some(counted(allocation.field(self.client.caller.region.as_deref()).ok_or(NullCause::Malformed)));
        }
        let Some(stub) = Stub::scanned(allocation) else { return Some(counted(Err(NullCause::Malformed))) };
        if self.session.is_none() {
            self.session = Some(self.new_session());
        }
        if let Some(groups) = self.session.as_ref().and_then(|session| session.known(&stub, now)) {
            let field = stub.group_in(&groups).map(|group| stub.field(group, self.client.caller.region.as_deref()));
            return Some(counted(field.ok_or(NullCause::Malformed)));
        }
        let stub = stub.into_owned();
        self.waiting_bytes += stub.weight();
        self.waiting.push(stub);
        None
    }

    async fn look_up_waiting(&mut self) -> Vec<Field> {
        let (waiting, region) = (std::mem::take(&mut self.waiting), self.client.caller.region.clone());
        let (count, mut session) = (waiting.len(), self.session.take().unwrap_or_else(|| self.new_session()));
        // In a task of their own: nobody polls this body while its reader stalls, and they hold connections.
        let lookups = async move {
            let outcomes = waiting.iter().zip(session.resolve(&waiting).await);
            let fields =
                outcomes.map(|(stub, group)| counted(group.map(|group| stub.field(&group, region.as_deref()))));
            (fields.collect(), session)
        };
        let finished = AbortOnDropHandle::new(tokio::spawn(lookups.instrument(self.span.clone()))).await;
        self.waiting_bytes = 0;
        let Ok((fields, session)) = finished else { return vec![Field::NULL; count] };
        self.session = Some(session);
        fields
    }
}

fn counted(outcome: Result<Field, NullCause>) -> Field {
    match outcome {
        Ok(_) => _ = METRICS.enriched.inc(),
        Err(cause) => METRICS.count_nulls(cause.name(), 1),
    }
    outcome.unwrap_or(Field::NULL)
}
