//! Where each allocation's field comes from: its own job, the cache, or a lookup.

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use crate::{
    allocation,
    lookup::{NullCause, Session, Stub},
    memory::{MEMORY, Share},
    resolve::UNKNOWN,
    splice::Object,
    telemetry::METRICS,
};

/// The more of a list we see at once, the fewer lookups it takes.
const WINDOW: usize = 8 << 20;

pub struct Fields {
    region: Option<String>,
    /// Full allocations need none.
    session: Option<Box<Session>>,
    /// One for each of the splicer's gaps.
    waiting: Vec<Stub>,
    waiting_bytes: usize,
    share: Share,
    /// The request's, which has been left by the time its body is read.
    span: Span,
}

impl Fields {
    pub fn new(region: Option<String>, session: Option<Box<Session>>) -> Self {
        Self { region, session, waiting: Vec::new(), waiting_bytes: 0, share: MEMORY.share(), span: Span::current() }
    }

    pub fn are_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Notes how much text is held for them. What passes straight on is part of each connection's own cost.
    pub fn note_held(&mut self, text: usize) {
        let Some(session) = &mut self.session else { return };
        if !self.share.may_grow() {
            session.forget();
        }
        self.share.set(text + self.waiting_bytes + session.learned_bytes());
    }

    pub fn is_window_full(&self, text: usize) -> bool {
        text + self.waiting_bytes >= WINDOW || !self.share.may_grow()
    }

    /// Writes nothing if it has to wait for a lookup.
    pub fn write_known(&mut self, object: &Object, now: Instant, field: &mut Vec<u8>) {
        let region = self.region.as_deref();
        if allocation::has_shape(object, &allocation::FULL) {
            return count(allocation::write_own_field(object, region, field).ok_or(NullCause::Malformed), field);
        }
        let Some(stub) = Stub::scanned(object) else { return count(Err(NullCause::Malformed), field) };
        if let Some(groups) = self.session.as_mut().and_then(|session| session.known(&stub, now)) {
            let written = stub.group_in(groups).map(|group| stub.write_field(group, region, field));
            return count(written.ok_or(NullCause::Malformed), field);
        }
        let stub = stub.into_owned();
        self.waiting_bytes += stub.weight();
        self.waiting.push(stub);
    }

    pub async fn look_up_waiting(&mut self) -> Vec<Vec<u8>> {
        let (waiting, region) = (std::mem::take(&mut self.waiting), self.region.clone());
        let (length, session) = (waiting.len(), self.session.take());
        // In a task of their own: nobody polls the body while its reader stalls, and they hold connections.
        let lookups = async move {
            let mut session = session?;
            let fields = waiting.iter().zip(session.resolve(&waiting).await).map(|(stub, group)| {
                let mut field = Vec::new();
                count(group.map(|group| stub.write_field(&group, region.as_deref(), &mut field)), &mut field);
                field
            });
            Some((fields.collect(), session))
        };
        let finished = AbortOnDropHandle::new(tokio::spawn(lookups.instrument(self.span.clone()))).await;
        self.waiting_bytes = 0;
        let Ok(Some((fields, session))) = finished else { return vec![UNKNOWN.into(); length] };
        self.session = Some(session);
        fields
    }
}

/// Counts a field, and writes `null` for one that is not known.
fn count(outcome: Result<(), NullCause>, field: &mut Vec<u8>) {
    match outcome {
        Ok(()) => _ = METRICS.enriched.inc(),
        Err(cause) => {
            METRICS.count_nulls(cause.name(), 1);
            field.extend_from_slice(UNKNOWN);
        }
    }
}
