//! Logs and metrics.

mod gauges;
mod log;
mod metrics;

pub use self::{
    gauges::{gauge, gauges, labels},
    log::start_logging,
    metrics::{GaugeGuard, METRICS, RouteKind},
};
