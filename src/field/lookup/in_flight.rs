//! One lookup under way, which responses with the same credentials may share.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::AtomicBool},
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, WeakShared},
};
use parking_lot::Mutex;
use tracing::Instrument;

use super::{Revision, Stub};
use crate::{
    base::{error::Error, telemetry::METRICS},
    nomad::{Allocation, Client, ReadError, Scope, escape},
};

pub type Fetched = Result<Arc<Allocation>, ReadError>;
type Fetch = BoxFuture<'static, Fetched>;

/// A read of one allocation. It is cancelled when nobody waits for it any more.
pub struct PendingLookup {
    pub fetch: Shared<Fetch>,
    /// False while it waits in one of our queues.
    pub is_at_nomad: Arc<AtomicBool>,
    /// Another response started it.
    pub is_joined: bool,
}

/// The credentials, the allocation and its state, and whether the read is stale.
type Key = (Scope, String, Revision, bool);

type Joinable = (WeakShared<Fetch>, Arc<AtomicBool>);

#[derive(Default)]
pub struct InFlight(Mutex<HashMap<Key, Joinable>>);

impl InFlight {
    /// Joins the same lookup if it is under way, or else starts it for others to join.
    pub fn join_or_start(&self, client: &Client, scope: Scope, stub: &Stub) -> PendingLookup {
        let key = (
            scope,
            stub.id.to_string(),
            stub.revision,
            client.caller.stale,
        );
        let mut in_flight = self.0.lock();
        if let Some((fetch, is_at_nomad)) = in_flight.get(&key)
            && let Some(fetch) = fetch.upgrade().filter(|fetch| fetch.peek().is_none())
        {
            return PendingLookup {
                fetch,
                is_at_nomad: is_at_nomad.clone(),
                is_joined: true,
            };
        }
        if in_flight.len() == in_flight.capacity() {
            // Before the map grows, the lookups that nobody waits for are removed.
            in_flight.retain(|_, (_, is_at_nomad)| Arc::strong_count(is_at_nomad) > 1);
        }
        let is_at_nomad = Arc::<AtomicBool>::default();
        let fetch = fetch(client.clone(), stub, is_at_nomad.clone()).shared();
        in_flight.extend(
            fetch
                .downgrade()
                .map(|fetch| (key, (fetch, is_at_nomad.clone()))),
        );
        PendingLookup {
            fetch,
            is_at_nomad,
            is_joined: false,
        }
    }
}

fn fetch(client: Client, stub: &Stub, is_at_nomad: Arc<AtomicBool>) -> Fetch {
    let id = stub.id.to_string();
    let namespace = stub.info.namespace.to_string();
    let announced_at = stub.is_of_event().then_some(stub.create_index);
    let span = tracing::debug_span!("lookup", allocation = id);
    let fetching = async move {
        let path = format!("allocation/{}", escape(&id));
        METRICS.lookups.inc();
        let allocation = client
            .look_up::<Allocation>(&path, &namespace, announced_at, &is_at_nomad)
            .await
            .inspect_err(|error| {
                tracing::debug!(cause = error.cause("read-job"), "a lookup failed")
            })?;
        if allocation.id != id {
            return Err(
                Error::BadAnswer(format!("/v1/{path} answered with another allocation")).into(),
            );
        }
        tracing::debug!("looked up");
        Ok(Arc::new(allocation))
    };
    fetching.instrument(span).boxed()
}
