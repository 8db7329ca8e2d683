//! The binary, over real sockets, arranged by promise. Tests that start a `Cluster` run a real
//! Nomad; scripted upstreams are for faults and for exact bytes.

mod blame;
mod bodies;
mod browser;
mod budget;
mod commands;
mod connecting;
mod crowds;
mod delete_guard;
mod deployment;
mod downloads;
mod events;
mod failover;
mod field;
mod gaps;
mod habits;
mod indexes;
mod layers;
mod lifecycle;
mod lookup_faults;
mod lookups;
mod neighbours;
mod new_volumes;
mod observability;
mod pass_through;
mod plans;
mod probes;
mod problems;
mod proof;
mod recipes;
mod release;
mod replicas;
mod restarts;
mod routes;
mod safe_commands;
mod scene;
mod schema;
mod slicing;
mod spelling;
mod streams;
mod tls;
mod ui_page;
mod verdicts;
mod volume_map;
mod volumes_command;

use std::process::Command;

use lab::Proxy;
use serde_json::Value;

const BINARY: &str = env!("CARGO_BIN_EXE_nomad-enrich");

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.env_clear().args(arguments);
    command
}

async fn proxy(upstream: &str) -> Proxy {
    proxy_with(upstream, &[]).await
}

async fn proxy_with(upstream: &str, flags: &[&str]) -> Proxy {
    Proxy::start(command(&["--upstream", upstream]).args(flags)).await
}

/// Runs a command to its end: the exit status, standard output and standard error.
async fn finish(command: impl Into<tokio::process::Command>) -> (i32, String, String) {
    let output = lab::in_time(command.into().kill_on_drop(true).output())
        .await
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is not a string"))
}

fn items(value: &Value) -> &[Value] {
    value
        .as_array()
        .unwrap_or_else(|| panic!("{value} is not an array"))
}

/// The name of the volume with the alias `data`, or `null`.
fn data_volume(allocation: &Value) -> &Value {
    &allocation
        .get("ResolvedVolumes")
        .unwrap_or_else(|| panic!("no field in {allocation}"))["data"]["VolumeName"]
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
