//! Logs and metrics.

mod log;
mod metrics;

pub use self::{
    log::{LogFormat, start_logging},
    metrics::{GaugeGuard, Load, METRICS, RouteKind, label_value},
};
