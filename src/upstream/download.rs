//! Downloads of an allocation's files, which are never cut by choice.
//!
//! Nomad 1.11.3 never gives back the connection of a file that is cut off before its end. So when
//! the caller leaves, we read on and discard.

use std::{pin::pin, sync::Arc, time::Duration};

use http::{Request, Response};
use http_body_util::BodyExt;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

use super::{
    Answer, Delivery,
    budget::Slot,
    lease::{Failure, Lease, copy_head, unless_outranked},
    pool::Pool,
};
use crate::{
    body::Body,
    route::Download,
    telemetry::{METRICS, Raised},
};

/// How much is read after the caller has left.
const MAX_BYTES: u64 = 4 << 30;
const MAX_TIME: Duration = Duration::from_secs(600);

/// Within a file, Nomad sends as fast as it can. At its end, it sends what is new every 200 ms, and a heartbeat every second.
const PAUSE: Duration = Duration::from_millis(150);
const QUIET_TIME: Duration = Duration::from_millis(1500);
/// One long pause can be a busy agent's.
const QUIET_PAUSES: u32 = 2;
/// More than either of these between the pauses is the body of the file. Compressed, it can be many tiny frames.
const QUIET_BYTES: usize = 256 << 10;
const QUIET_FRAMES: u32 = 64;

/// Sends in a task of its own, which outlives the caller. An answer that nobody takes reads itself to its end.
pub async fn send(
    mut lease: Lease,
    request: &mut Request<Body>,
    download: Download,
    tried: &[usize],
) -> Result<Response<Answer>, Failure> {
    let (mut answer, answered) = oneshot::channel();
    let mut request = copy_head(request);
    let pool = lease.pool.clone();
    lease.download = Some(download);
    pool.tasks.spawn(async move {
        let given_up = async {
            answer.closed().await;
            sleep(MAX_TIME).await;
        };
        tokio::select! {
            result = lease.send(&mut request, Delivery::Repeatable, None) => drop(answer.send(result)),
            () = given_up => {}
        }
    });
    let answered = unless_outranked(&pool, Some(tried), pin!(answered)).await.map_err(Failure::Unanswered)?;
    answered.unwrap_or_else(|gone| Err(Failure::Unanswered(std::io::Error::other(gone))))
}

/// Reads an answer whose caller has left, to the point where it may be closed.
pub async fn finish(mut answer: Answer, download: Download) {
    let _abandoned = Raised::new(&METRICS.abandoned);
    let is_safe = timeout(MAX_TIME, read_to_the_end(&mut answer, download)).await.unwrap_or(false);
    if !is_safe && let Some((pool, slot)) = answer.cut() {
        lose(&pool, slot);
    }
}

/// False if the end is too far.
async fn read_to_the_end(answer: &mut Answer, download: Download) -> bool {
    let mut total = 0;
    let mut quiet = Quiet::default();
    while total < MAX_BYTES {
        let since = Instant::now();
        let Some(Ok(frame)) = answer.frame().await else { return true };
        let bytes = frame.data_ref().map_or(0, |data| data.len());
        total += bytes as u64;
        if download == Download::Followed && quiet.has_come(since.elapsed(), bytes) {
            return true;
        }
    }
    false
}

fn lose(pool: &Arc<Pool>, slot: Slot) {
    let lost = pool.budget.lose(slot);
    tracing::warn!(
        upstream = %pool.address,
        lost,
        "a cancelled download had to be cut, and Nomad keeps counting its connection; only a restart of that agent, \
         or a higher limits.http_max_conns_per_client, makes up for it"
    );
}

/// Tells when a followed file has been read to its present end.
#[derive(Default)]
struct Quiet {
    paused: Duration,
    pauses: u32,
    bytes: usize,
    frames: u32,
}

impl Quiet {
    /// Hears of each frame, and how long it was waited for.
    fn has_come(&mut self, waited: Duration, bytes: usize) -> bool {
        self.bytes += bytes;
        self.frames += 1;
        if waited >= PAUSE {
            self.paused += waited;
            self.pauses += 1;
        }
        if self.bytes > QUIET_BYTES || self.frames > QUIET_FRAMES {
            *self = Self::default();
        }
        self.pauses >= QUIET_PAUSES && self.paused >= QUIET_TIME
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_followed_file_is_quiet_only_at_its_end() {
        let becomes_quiet = |pattern: &[(u64, usize)]| {
            let mut quiet = Quiet::default();
            let mut frames = pattern.iter().cycle().take(1000);
            frames.any(|&(millis, bytes)| quiet.has_come(Duration::from_millis(millis), bytes))
        };
        let stalls_now_and_then = [[(2000, 100)].as_slice(), &[(0, 100); 200]].concat();
        assert!(becomes_quiet(&[(1000, 2)]) && becomes_quiet(&[(200, 2000), (0, 500)]));
        assert!(
            !becomes_quiet(&[(0, 100)]) && !becomes_quiet(&[(300, 88_000)]) && !becomes_quiet(&stalls_now_and_then)
        );
    }
}
