//! Notices a connection that only takes up room: one that is idle, or slow with a request's head.
//!
//! hyper's own timeout cannot tell those two apart, doesn't cover HTTP/2, and sets a timer for
//! every request. This looks at three counters every few seconds instead.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::limit::memory::Permit;

/// From the first byte of a request's head to its last, and for a new connection's first line.
pub const HEAD_TIMEOUT: Duration = Duration::from_secs(20);
/// Longer than the 60 seconds of most load balancers, so that they close first.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
/// The limit on both while new connections wait for room.
const CROWDED_TIMEOUT: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Activity {
    /// Counts the connection against the memory limit.
    _permit: Option<Permit>,
    /// Tells idle connections that another needs their room.
    crowding: Arc<Notify>,
    begun: AtomicUsize,
    served: AtomicUsize,
    head_begun: AtomicBool,

    /// The end of an answer waits for its reader.
    pub is_writing: AtomicBool,
    /// HTTP has ended, so a socket that is still in use is a tunnel.
    pub is_tunnel: AtomicBool,
}

/// One request, from its head to the end of its answer.
pub struct OpenRequest(Arc<Activity>);

#[derive(Debug, PartialEq)]
pub enum Overdue {
    /// It is closed at once.
    Head,
    /// It is asked to close.
    Idle,
}

impl Activity {
    pub fn new(permit: Option<Permit>, crowding: Arc<Notify>) -> Self {
        Self {
            _permit: permit,
            crowding,
            ..Self::default()
        }
    }

    /// Returns when another connection needs the room, and this one has had no request for a moment.
    pub async fn crowded_out(&self) {
        loop {
            self.crowding.notified().await;
            let served = self.served.load(Relaxed);
            sleep(CROWDED_TIMEOUT).await;
            let is_busy = self.begun.load(Relaxed) != served || self.is_writing.load(Relaxed);
            if !is_busy {
                return;
            }
        }
    }

    pub fn open_request(self: &Arc<Self>) -> OpenRequest {
        self.begun.fetch_add(1, Relaxed);
        self.head_begun.store(false, Relaxed);
        OpenRequest(self.clone())
    }

    /// Returns once the connection has brought a request.
    pub async fn first_request(&self) {
        while self.begun.load(Relaxed) == 0 {
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// For HTTP/1, where bytes between requests can only be the start of the next.
    pub fn bytes_arrived(&self) {
        if self.begun.load(Relaxed) == self.served.load(Relaxed) {
            self.head_begun.store(true, Relaxed);
        }
    }

    /// Never returns while a request is open, however quiet it is.
    pub async fn overdue(&self) -> Overdue {
        let mut idle = Duration::ZERO;
        let mut in_head = Duration::ZERO;
        loop {
            let served = self.served.load(Relaxed);
            if timeout(TICK, self.crowded_out()).await.is_ok() {
                return Overdue::Head;
            }
            if self.begun.load(Relaxed) != served {
                idle = Duration::ZERO;
                in_head = Duration::ZERO;
            } else if self.head_begun.load(Relaxed) {
                in_head += TICK;
            } else {
                idle += TICK;
            }
            if in_head > HEAD_TIMEOUT {
                return Overdue::Head;
            } else if idle >= IDLE_TIMEOUT {
                return Overdue::Idle;
            }
        }
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.0.served.fetch_add(1, Relaxed);
    }
}
