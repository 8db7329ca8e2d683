//! A reverse proxy for HashiCorp Nomad's HTTP API that adds `ResolvedVolumes` to each allocation.
//!
//! The crate is a program. The library offers [`run`] and nothing else.

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod allocation;
mod body;
mod cache;
mod cli;
mod compression;
mod error;
mod headers;
mod limit;
mod lookup;
mod memory;
mod net;
mod nomad;
mod proxy;
mod resolve;
mod route;
mod server;
mod splice;
mod telemetry;
mod text;
mod ui;
mod upstream;
mod volumes;

#[cfg(any(test, feature = "internals"))]
#[doc(hidden)]
pub mod internals;

/// Runs the command that this process's arguments and environment ask for.
pub fn run() -> std::process::ExitCode {
    cli::run()
}
