//! A reverse proxy for HashiCorp Nomad's HTTP API that adds `ResolvedVolumes` to each allocation.
//!
//! The crate is a program. The library offers [`run`] and nothing else.

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod base;
mod cli;
mod field;
mod limit;
mod nomad;
mod proxy;
mod server;
mod ui;
mod upstream;
mod volumes;
mod wire;

#[cfg(any(test, feature = "internals"))]
#[doc(hidden)]
pub mod internals;

/// Runs the command that this process's arguments and environment ask for.
pub fn run() -> std::process::ExitCode {
    cli::run()
}
