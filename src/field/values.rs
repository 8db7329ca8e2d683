//! Where each allocation's field comes from: its own job, the cache, or a lookup.

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use super::{
    allocation,
    lookup::{NullCause, Session, Stub},
    resolve::UNKNOWN,
    splice::Object,
};
use crate::{base::telemetry::METRICS, limit::memory::Permit};

/// The task that looks up a batch. It gives their fields, and hands the session back.
type Batch = AbortOnDropHandle<Option<(Vec<Vec<u8>>, Box<Session>)>>;

pub struct Fields {
    region: Option<String>,
    /// `None` on a route without stubs, and while a batch has it.
    session: Option<Box<Session>>,
    /// The lookups under way, with their number of stubs. They are for the splicer's first gaps.
    batch: Option<(Batch, usize)>,
    /// One for each of the splicer's other gaps.
    waiting: Vec<Stub>,
    /// The size of the stubs in both.
    stub_bytes: usize,
    window: Permit,
    /// The window is larger than the memory budget has room for.
    pub is_short_of_memory: bool,
    /// The request's span. It is kept here because the body is read after the request's future has
    /// ended.
    span: Span,
}

impl Fields {
    pub fn new(region: Option<String>, session: Option<Box<Session>>, window: Permit) -> Self {
        Self {
            region,
            session,
            batch: None,
            waiting: Vec::new(),
            stub_bytes: 0,
            window,
            is_short_of_memory: false,
            span: Span::current(),
        }
    }

    pub fn are_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn are_being_looked_up(&self) -> bool {
        self.batch.is_some()
    }

    /// Counts the text that waits for lookups against the memory budget.
    pub fn update_window(&mut self, text: usize) {
        // Text that passes straight on is part of each answer's own cost.
        if self.session.is_none() && self.batch.is_none() {
            return;
        }
        let bytes = text + self.stub_bytes;
        if bytes != self.window.claim().amount {
            self.is_short_of_memory = !self.window.resize(bytes);
        }
    }

    pub fn stub_bytes(&self) -> usize {
        self.stub_bytes
    }

    /// Writes the allocation's field if that is known now. Otherwise it writes nothing, and the
    /// stub waits for a lookup.
    pub fn write_known(&mut self, object: &Object, now: Instant, field: &mut Vec<u8>) {
        let region = self.region.as_deref();
        if allocation::has_shape(object, &allocation::FULL) {
            return count_or_write_null(
                allocation::write_own_field(object, region, field).ok_or(NullCause::Malformed),
                field,
            );
        }
        let Some(stub) = Stub::scanned(object) else {
            return count_or_write_null(Err(NullCause::Malformed), field);
        };
        if let Some(groups) = self
            .session
            .as_ref()
            .and_then(|session| session.known(&stub, now))
        {
            let written = stub
                .group_in(&groups)
                .map(|group| stub.write_field(group, region, field));
            return count_or_write_null(written.ok_or(NullCause::Malformed), field);
        }
        let stub = stub.into_owned();
        self.stub_bytes += stub.weight();
        self.waiting.push(stub);
    }

    /// Starts to look up the stubs that wait. The last batch must have been finished.
    pub fn start_lookups(&mut self) {
        let stubs = std::mem::take(&mut self.waiting);
        let length = stubs.len();
        let lookups = look_up(self.session.take(), stubs, self.region.clone());
        // Nobody polls the body while its reader stalls, so lookups would keep their connections
        // if they had no task of their own.
        let task = tokio::spawn(lookups.instrument(self.span.clone()));
        self.batch = Some((AbortOnDropHandle::new(task), length));
    }

    /// The fields of the batch under way. If this future is dropped, the batch goes on.
    pub async fn finish_lookups(&mut self) -> Vec<Vec<u8>> {
        let Some((batch, length)) = &mut self.batch else {
            return Vec::new();
        };
        let fields = match batch.await {
            Ok(Some((fields, session))) => {
                self.session = Some(session);
                fields
            }
            _ => vec![UNKNOWN.into(); *length],
        };
        self.batch = None;
        self.stub_bytes = self.waiting.iter().map(Stub::weight).sum();
        fields
    }
}

async fn look_up(
    session: Option<Box<Session>>,
    stubs: Vec<Stub>,
    region: Option<String>,
) -> Option<(Vec<Vec<u8>>, Box<Session>)> {
    let mut session = session?;
    let groups = session.resolve(&stubs).await;
    let fields = stubs.iter().zip(groups).map(|(stub, group)| {
        let mut field = Vec::new();
        let written = group.map(|group| stub.write_field(&group, region.as_deref(), &mut field));
        if let Err(cause) = written {
            tracing::debug!(
                allocation = stub.id,
                cause = <&str>::from(cause),
                "the field is null"
            );
        }
        count_or_write_null(written, &mut field);
        field
    });
    Some((fields.collect(), session))
}

/// Counts a field, and writes `null` for one that is not known.
fn count_or_write_null(outcome: Result<(), NullCause>, field: &mut Vec<u8>) {
    match outcome {
        Ok(()) => _ = METRICS.enriched.inc(),
        Err(cause) => {
            METRICS.count_nulls(cause.into(), 1);
            field.extend_from_slice(UNKNOWN);
        }
    }
}
