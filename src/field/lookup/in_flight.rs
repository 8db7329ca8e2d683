//! One lookup under way, which responses with the same credentials may share.

use std::{collections::HashMap, sync::Arc};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, WeakShared},
};
use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::Instrument;

use super::stub::{Revision, Stub};
use crate::{
    base::{error::Error, telemetry::METRICS},
    nomad::{Allocation, Client, ReadError, Scope, escape},
};

pub type Fetched = Result<Arc<Allocation>, ReadError>;
type Fetch = BoxFuture<'static, Fetched>;

/// A read of one allocation. It is cancelled when nobody waits for it any more.
pub struct PendingLookup {
    fetch: Shared<Fetch>,
    /// True while it waits for Nomad, and false while it waits in one of our queues.
    progress: watch::Receiver<bool>,
    /// The last value of `progress` that [`Self::next_event`] reported.
    pub is_at_nomad: bool,
    /// Another response started it.
    pub is_joined: bool,
}

/// The credentials, the allocation and its state, and whether the read is stale.
type Key = (Scope, String, Revision, bool);

type Joinable = (WeakShared<Fetch>, watch::Receiver<bool>);

#[derive(Default)]
pub struct InFlight(Mutex<HashMap<Key, Joinable>>);

impl InFlight {
    /// Joins the same lookup if it is under way, or else starts it for others to join.
    pub fn join_or_start(&self, client: &Client, scope: Scope, stub: &Stub) -> PendingLookup {
        let key = (scope, stub.id.clone(), stub.revision, client.caller.stale);
        let mut in_flight = self.0.lock();
        if let Some((fetch, progress)) = in_flight.get(&key)
            && let Some(fetch) = fetch.upgrade().filter(|fetch| fetch.peek().is_none())
        {
            return PendingLookup {
                fetch,
                progress: progress.clone(),
                is_at_nomad: false,
                is_joined: true,
            };
        }
        if in_flight.len() == in_flight.capacity() {
            // Before the map grows, finished lookups are removed. Their progress channel is closed.
            in_flight.retain(|_, (_, progress)| progress.has_changed().is_ok());
        }
        let pending = PendingLookup::start(client, stub);
        in_flight.extend(
            pending
                .fetch
                .downgrade()
                .map(|fetch| (key, (fetch, pending.progress.clone()))),
        );
        pending
    }
}

impl PendingLookup {
    fn start(client: &Client, stub: &Stub) -> Self {
        let (report, progress) = watch::channel(false);
        let announced_at = match stub.revision {
            Revision::AllocModifyIndex(_) => Some(stub.create_index),
            Revision::JobVersion(_) => None,
        };
        let fetch = fetch(
            client.clone(),
            stub.id.clone(),
            stub.namespace.clone(),
            announced_at,
            report,
        );
        let fetch = fetch.instrument(tracing::debug_span!("lookup", allocation = stub.id));
        Self {
            fetch: fetch.boxed().shared(),
            progress,
            is_at_nomad: false,
            is_joined: false,
        }
    }

    /// Waits for its end, or until it starts or ceases to wait for Nomad.
    pub async fn next_event(&mut self) -> Option<Fetched> {
        let was_at_nomad = self.is_at_nomad;
        tokio::select! {
            biased;
            fetched = &mut self.fetch => Some(fetched),
            true = self.progress.wait_for(|now| *now != was_at_nomad).map(|changed| changed.is_ok()) => {
                self.is_at_nomad = !was_at_nomad;
                None
            }
        }
    }
}

async fn fetch(
    client: Client,
    id: String,
    namespace: String,
    announced_at: Option<u64>,
    progress: watch::Sender<bool>,
) -> Fetched {
    let path = format!("allocation/{}", escape(&id));
    METRICS.lookups.inc();
    let report = |is_at_nomad| _ = progress.send_replace(is_at_nomad);
    let read = client
        .look_up::<Allocation>(&path, &[("namespace", &namespace)], announced_at, &report)
        .await;
    let allocation = read
        .inspect_err(|error| tracing::debug!(cause = error.cause("read-job"), "a lookup failed"))?;
    if allocation.id != id {
        return Err(
            Error::BadAnswer(format!("/v1/{path} answered with another allocation")).into(),
        );
    }
    tracing::debug!("looked up");
    Ok(Arc::new(allocation))
}
