//! Reads the rest of a download whose caller has left.
//!
//! Nomad 1.11.3 never gives back the connection of a file that is cut off before its end.

use std::time::Duration;

use bytes::Bytes;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout};

use crate::{
    base::telemetry::{GaugeGuard, METRICS},
    wire::route::Download,
};

/// How much is read after the caller has left.
const MAX_BYTES: u64 = 4 << 30;
pub const MAX_TIME: Duration = Duration::from_secs(600);

/// Within a file, Nomad sends as fast as it can. At its end, it sends what is new every 200 ms, and
/// a heartbeat every second. So pauses show that a followed file has reached its end.
const PAUSE: Duration = Duration::from_millis(150);
const QUIET_TIME: Duration = Duration::from_millis(1500);
/// One long pause is not enough, because a busy agent can pause in the middle of a file.
const QUIET_PAUSES: u32 = 2;
/// More than either of these between the pauses means that the file has not ended. Frames are
/// counted too, because a compressed file can come in many tiny ones.
const QUIET_BYTES: usize = 256 << 10;
const QUIET_FRAMES: u32 = 64;

pub async fn read_to_the_end(mut answer: impl Body<Data = Bytes> + Unpin, download: Download) {
    let _abandoned = GaugeGuard::new(&METRICS.abandoned);
    if timeout(MAX_TIME, discard(&mut answer, download)).await != Ok(true) {
        tracing::warn!(
            "a cancelled download had to be cut, and Nomad counts its connection until that agent restarts"
        );
    }
}

/// False if the end is too far.
async fn discard(answer: &mut (impl Body<Data = Bytes> + Unpin), download: Download) -> bool {
    let mut total = 0;
    let mut quiet = Quiet::default();
    while total < MAX_BYTES {
        let since = Instant::now();
        let Some(Ok(frame)) = answer.frame().await else {
            return true;
        };
        let bytes = frame.data_ref().map_or(0, |data| data.len());
        total += bytes as u64;
        if download == Download::Followed && quiet.has_come(since.elapsed(), bytes) {
            return true;
        }
    }
    false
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
    /// Call it for each frame, with the time that was waited for it.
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
            !becomes_quiet(&[(0, 100)])
                && !becomes_quiet(&[(300, 88_000)])
                && !becomes_quiet(&stalls_now_and_then)
        );
    }
}
