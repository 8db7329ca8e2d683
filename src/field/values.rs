//! Where each allocation's field comes from: its own job, the cache, or a lookup.

use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use super::{
    allocation,
    lookup::{NullCause, Session, Stub},
    resolve::UNKNOWN,
    splice::{Framing, Object},
};
use crate::base::telemetry::METRICS;

pub struct Fields {
    session: Session,
    /// One for each of the splicer's gaps.
    waiting: Vec<Object>,
    /// Their size. It is zero only if none waits.
    pub waiting_bytes: usize,
    /// The request's span. It is kept here because the body is read after the request's future has
    /// ended.
    span: Span,
}

impl Fields {
    pub fn new(session: Session) -> Self {
        Self {
            session,
            waiting: Vec::new(),
            waiting_bytes: 0,
            span: Span::current(),
        }
    }

    /// Writes the allocation's field if that is known now. Otherwise it writes nothing, and the
    /// stub waits for a lookup.
    pub fn write_known(&mut self, object: &Object, field: &mut Vec<u8>) {
        let region = self.session.region();
        let written = if allocation::has_shape(object, &allocation::FULL) {
            allocation::write_own_field(object, region, field)
        } else if let Some(stub) = Stub::scanned(object) {
            let Some(job) = self.session.known(&stub) else {
                self.waiting_bytes += object.weight();
                return self.waiting.push(object.clone());
            };
            stub.write_field(&job, region, field)
        } else {
            None
        };
        count_or_write_null(written.ok_or(NullCause::Malformed), field);
    }

    /// The fields of the stubs that wait.
    pub async fn look_up(&mut self, framing: Framing) -> Vec<Vec<u8>> {
        let waiting = std::mem::take(&mut self.waiting);
        let length = waiting.len();
        self.waiting_bytes = 0;
        // Nobody polls the body while its reader stalls, so lookups would keep their connections
        // if they had no task of their own.
        let lookups = look_up(self.session.clone(), waiting, framing);
        let task = tokio::spawn(lookups.instrument(self.span.clone()));
        let Ok((fields, session)) = AbortOnDropHandle::new(task).await else {
            return vec![UNKNOWN.into(); length];
        };
        self.session = session;
        fields
    }
}

async fn look_up(
    mut session: Session,
    waiting: Vec<Object>,
    framing: Framing,
) -> (Vec<Vec<u8>>, Session) {
    let stubs: Vec<Stub> = waiting.iter().filter_map(Stub::scanned).collect();
    let jobs = match framing {
        Framing::Document => session.resolve(&stubs).await,
        Framing::Lines => session.resolve_line(&stubs).await,
    };
    let fields = stubs.iter().zip(jobs).map(|(stub, job)| {
        let mut field = Vec::new();
        let written = job.and_then(|job| {
            stub.write_field(&job, session.region(), &mut field)
                .ok_or(NullCause::Malformed)
        });
        if let Err(cause) = written {
            tracing::debug!(
                allocation = &*stub.id,
                cause = <&str>::from(cause),
                "the field is null"
            );
        }
        count_or_write_null(written, &mut field);
        field
    });
    (fields.collect(), session)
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
