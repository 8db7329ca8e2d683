//! Log lines on standard error, written by a thread of their own.

use std::{sync::mpsc, thread, time::Duration};

use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{
    filter::{Targets, filter_fn},
    fmt,
    prelude::*,
};

/// Lines beyond these are dropped, so that a slow reader never stalls traffic.
const QUEUED_LINES: usize = 8192;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Writes out the queued lines when it is dropped.
pub struct Log(Option<WorkerGuard>);

impl Drop for Log {
    fn drop(&mut self) {
        // With a full queue the guard complains on standard output, which may be the same stalled
        // pipe.
        let guard = self.0.take();
        let (running, ended) = mpsc::channel::<()>();
        let _ = thread::Builder::new().spawn(move || drop((guard, running)));
        let _ = ended.recv_timeout(FLUSH_TIMEOUT);
    }
}

pub fn start_logging(as_json: bool, filter: Targets) -> Log {
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(QUEUED_LINES)
        .finish(std::io::stderr());
    super::METRICS.watch_dropped_lines(writer.error_counter());
    let layer = fmt::layer().with_writer(writer).with_target(false);
    let layer = if as_json {
        layer.json().flatten_event(true).boxed()
    } else {
        layer.boxed()
    };
    tracing_subscriber::registry()
        .with(layer)
        // Our libraries' traces may quote headers, so no filter can turn them on.
        .with(filter_fn(|event| {
            event.target().starts_with(env!("CARGO_CRATE_NAME"))
        }))
        .with(filter)
        .init();
    Log(Some(guard))
}
