//! Joins two connections after an upgrade. A tunnel has no timeout, whether it is quiet or
//! one side reads nothing for a while.

use std::{io, time::Duration};

use bytes::Bytes;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::wire::net::Transport;

/// How long Nomad may go on after the caller has closed, so that no tunnel keeps its permit for
/// ever.
const HALF_CLOSED_LIMIT: Duration = Duration::from_secs(30);

/// `early` is what Nomad sent right behind its 101. The guard is held until the tunnel ends.
pub async fn run(caller: OnUpgrade, (nomad, early): (Transport, Bytes), _guard: impl Send) {
    let Ok(caller) = caller.await else { return };
    let (mut from_caller, mut to_caller) = tokio::io::split(TokioIo::new(caller));
    let (from_nomad, mut to_nomad) = tokio::io::split(nomad);
    let mut from_nomad = early.as_ref().chain(from_nomad);

    let mut up = std::pin::pin!(async {
        tokio::io::copy(&mut from_caller, &mut to_nomad).await?;
        to_nomad.shutdown().await
    });
    let mut down = std::pin::pin!(async {
        tokio::io::copy(&mut from_nomad, &mut to_caller).await?;
        to_caller.shutdown().await
    });
    let finished: io::Result<_> = tokio::select! {
        // When the caller's side ends, what Nomad still sends is relayed.
        sent = &mut up => {
            let received = tokio::time::timeout(HALF_CLOSED_LIMIT, down).await;
            sent.and(received.unwrap_or(Ok(())))
        }
        result = &mut down => result,
    };
    if let Err(error) = finished {
        tracing::warn!(%error, "a tunnel broke");
    }
}
