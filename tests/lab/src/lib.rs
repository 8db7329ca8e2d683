//! Throwaway Nomad clusters and scripted upstreams, all on loopback. Failures panic.

mod agent;
mod callers;
mod certificates;
mod cluster;
mod container;
pub mod crowd;
mod csi;
mod gate;
pub mod generated;
mod http;
mod install;
mod janitor;
pub mod jobs;
mod members;
mod mock;
mod ports;
mod proxy;
mod reaper;
pub mod synthetic;
mod tap;
pub mod walk;
mod wire;

use std::time::{Duration, Instant};

pub use self::{
    agent::Agent,
    callers::{PROTOCOLS, Pending, Protocol},
    certificates::Certificates,
    cluster::{Cluster, Options, has_root},
    container::{Container, Engine, Image, release_file},
    csi::{PLUGIN_ID, Plugin},
    gate::Gate,
    http::{Reply, client, cut, escape, get, gunzip, gzip, send},
    install::{CURRENT, any_nomad, nomad},
    members::Node,
    mock::{Mock, Response, Seen, json, reply, streamed},
    ports::{free_port, is_free},
    proxy::{Proxy, memory_of},
    reaper::terminate,
    tap::Tap,
    wire::{Wire, WireServer},
};

/// Far longer than anything takes. It turns a hang into a failure, and measures nothing.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `check` yields something.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

pub async fn in_time<T>(work: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work)
        .await
        .expect("it hangs")
}
