//! What every other folder uses: errors, logs and metrics, and text.

pub mod error;
pub mod telemetry;
pub mod text;
