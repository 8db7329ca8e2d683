//! Logs and metrics.

mod log;
mod metrics;

pub use self::{
    log::{LogFormat, start_logging},
    metrics::{Load, METRICS, Raised, RouteKind, label_value},
};
