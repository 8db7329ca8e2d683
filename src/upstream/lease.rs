//! A permit and its connection, from the request's first byte to the answer's last.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{budget::Permit, connection::Connection, pool::Pool};
use crate::{
    base::telemetry::{GaugeGuard, METRICS},
    wire::{net::Transport, route::Download},
};

/// How long an abandoned request may keep its permit. The long time is past Nomad's longest wait,
/// with its jitter.
const LONG_LINGER: Duration = Duration::from_secs(330);
const SHORT_LINGER: Duration = Duration::from_secs(10);

pub struct Lease {
    pub pool: Arc<Pool>,
    /// `None` for a connection that Nomad doesn't count, and for the health check.
    pub permit: Option<Permit>,
    pub connection: Option<Box<Connection>>,
    /// Set for a download, whose answer must be read to its end before the connection is closed.
    pub download: Option<Download>,
    pub awaits_answer: bool,
    pub since: Instant,
}

impl Lease {
    pub fn new(pool: &Arc<Pool>, permit: Option<Permit>) -> Self {
        Self {
            pool: pool.clone(),
            permit,
            connection: None,
            download: None,
            awaits_answer: false,
            since: Instant::now(),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take() else {
            return;
        };
        if !self.awaits_answer {
            if connection.is_reusable() {
                self.pool.put_idle(connection);
            }
        } else if self.pool.budget.cap > 0
            && let Some(permit) = self.permit.take()
            && let Some((transport, _)) = connection.into_transport()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(linger(transport, permit));
        }
    }
}

/// Nomad goes on counting an abandoned request until it has answered, so we do too. Closing our
/// half tells it that the caller has left, and the open half tells us when it is done.
async fn linger(mut transport: Transport, permit: Permit) {
    let limit = if permit.claim().usage.is_long() {
        LONG_LINGER
    } else {
        SHORT_LINGER
    };
    let _abandoned = GaugeGuard::new(&METRICS.abandoned);
    let answered = async {
        transport.shutdown().await?;
        transport.read_u8().await
    };
    let _ = tokio::time::timeout(limit, answered).await;
    drop(transport);
}
