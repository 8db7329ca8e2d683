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
    error::Error,
    nomad::{Allocation, Client, ReadError, Scope},
    resolve::escape,
    telemetry::METRICS,
};

pub type Fetched = Result<Arc<Allocation>, ReadError>;
type Fetch = BoxFuture<'static, Fetched>;

/// It is cancelled when nobody waits for it any more.
pub struct Flight {
    fetch: Shared<Fetch>,
    /// Whether it waits for Nomad, and not for us.
    progress: watch::Receiver<bool>,
    /// As last reported.
    pub is_at_nomad: bool,
    /// Another response started it.
    pub is_borrowed: bool,
}

/// The credentials, the allocation and its state, and whether the read is stale.
type Key = (Scope, String, Revision, bool);

type Joinable = (WeakShared<Fetch>, watch::Receiver<bool>);

#[derive(Default)]
pub struct Flights(Mutex<HashMap<Key, Joinable>>);

impl Flights {
    /// Joins the same lookup if it is under way, or else starts it for others to join.
    pub fn join_or_start(&self, client: &Client, scope: Scope, stub: &Stub) -> Flight {
        let key = (scope, stub.id.clone(), stub.revision, client.caller.stale);
        let mut flights = self.0.lock();
        if let Some((fetch, progress)) = flights.get(&key)
            && let Some(fetch) = fetch.upgrade().filter(|fetch| fetch.peek().is_none())
        {
            return Flight { fetch, progress: progress.clone(), is_at_nomad: false, is_borrowed: true };
        }
        if flights.len() == flights.capacity() {
            // A flight's sender ends with it.
            flights.retain(|_, (_, progress)| progress.has_changed().is_ok());
        }
        let flight = Flight::start(client, stub);
        flights.extend(flight.fetch.downgrade().map(|fetch| (key, (fetch, flight.progress.clone()))));
        flight
    }
}

impl Flight {
    pub fn start(client: &Client, stub: &Stub) -> Self {
        let (report, progress) = watch::channel(false);
        let announced_at = match stub.revision {
            Revision::AllocModifyIndex(_) => Some(stub.create_index),
            Revision::JobVersion(_) => None,
        };
        let fetch = fetch(client.clone(), stub.id.clone(), stub.namespace.clone(), announced_at, report);
        let fetch = fetch.instrument(tracing::debug_span!("lookup", allocation = stub.id));
        Self { fetch: fetch.boxed().shared(), progress, is_at_nomad: false, is_borrowed: false }
    }

    /// Waits for its end, or until it starts or ceases to wait for Nomad.
    pub async fn next_event(&mut self) -> Option<Fetched> {
        let was_at_nomad = self.is_at_nomad;
        tokio::select! {
            biased;
            fetched = &mut self.fetch => Some(fetched),
            true = self.progress.wait_for(|now| *now != was_at_nomad).map(|moved| moved.is_ok()) => {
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
    let read = client.look_up::<Allocation>(&path, &[("namespace", &namespace)], announced_at, &report).await;
    let allocation = read.inspect_err(|error| tracing::debug!(cause = error.cause("read-job"), "a lookup failed"))?;
    if allocation.id != id {
        return Err(Error::BadAnswer(format!("/v1/{path} answered with another allocation")).into());
    }
    tracing::debug!("looked up");
    Ok(Arc::new(allocation))
}
