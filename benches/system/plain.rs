//! Work per CPU-second against peers that pass the same bytes on without reading them.

use bytes::Bytes;
use lab::{Certificates, Mock, Proxy, reply};
use tempfile::TempDir;

use crate::{
    Goal, Table, contenders, cpu, median,
    race::{SHORT_ROUND, race, wrk},
    recording::{FULL, LIST, SMALL},
    time_request,
};

const DOWNLOAD: &str = "/v1/client/fs/cat/one";
const LOG: &str = "/v1/client/fs/logs/one?follow=true";
const GIGABYTE: u64 = 1_000_000_000;
/// Nomad sends a busy log in frames of 64 kB, as Base64.
const FRAME: usize = 87_500;
const FRAMES: usize = 4000;
/// For the download and the log, whose single rounds vary the most.
const ROUNDS: usize = 41;

fn add(table: &mut Table, work: &str, goal: f64, unit: &str, peers: &[&str], rounds: &[Vec<f64>]) {
    let rate = |position: usize| median(rounds.iter().map(|rates| rates[position]));
    let peers: String = peers.iter().zip(1..).map(|(name, at)| format!(", {name} {:.0}", rate(at))).collect();
    let ratio = median(rounds.iter().map(|rates| rates[0] / rates[1..].iter().copied().fold(0.0, f64::max)));
    table.add(work, ratio, "×", Goal::AtLeast(goal), format!("{unit} per CPU-second: {:.0}{peers}", rate(0)));
}

/// Returns the megabytes.
async fn download(proxy: &Proxy, path: &str, size: u64) -> f64 {
    let bytes = time_request(&format!("{}{path}", proxy.url), &[]).await.1;
    assert_eq!(bytes, size as f64);
    bytes / 1e6
}

pub async fn measure(recording: &TempDir, table: &mut Table) {
    let home = recording.path();
    let origin = contenders::origin(home).await;
    let ours = contenders::ours(&origin.url, "warn").await;
    let (nginx, haproxy) =
        (contenders::peer("nginx", &origin.url, home).await, contenders::peer("HAProxy", &origin.url, home).await);
    for (work, path, flags, goal, peers) in [
        ("A small response passed through", SMALL, SHORT_ROUND, 1.0, &["nginx", "HAProxy"][..]),
        ("One allocation, enriched, against plain nginx", FULL, SHORT_ROUND, 0.9, &["nginx"]),
        ("1,000 stubs, enriched and warm, against plain nginx", LIST, ["-c4", "-d1s"], 0.7, &["nginx"]),
    ] {
        cpu::check(&origin, &ours, path, true).await;
        let all = &[&ours, &nginx, &haproxy][..=peers.len()];
        add(table, work, goal, "requests", peers, &race(11, all, async |proxy| wrk(proxy, path, flags).await).await);
    }

    let certificates = Certificates::new("Benchmark CA");
    let [_origin, ours_tls, nginx_tls] = &contenders::with_tls(&certificates, home).await;
    let rounds = race(11, &[ours_tls, nginx_tls], async |proxy| wrk(proxy, SMALL, SHORT_ROUND).await).await;
    add(table, "A small response with TLS on both sides", 1.0, "requests", &["nginx"], &rounds);

    let file = home.join(&DOWNLOAD[1..]);
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::File::create(file).unwrap().set_len(GIGABYTE).unwrap();
    let rounds = race(ROUNDS, &[&ours, &nginx], async |proxy| download(proxy, DOWNLOAD, GIGABYTE).await).await;
    add(table, "A download of 1 GB", 1.0, "MB", &["nginx"], &rounds);

    let log = Mock::start(async |seen| {
        if seen.path == SMALL {
            return reply(200, &[], "");
        }
        let ((sender, frames), frame) = (tokio::sync::mpsc::channel(FRAMES), Bytes::from(vec![b'x'; FRAME]));
        (0..FRAMES).for_each(|_| sender.try_send(Ok(frame.clone())).unwrap());
        lab::streamed(frames)
    })
    .await;
    let (ours, nginx) = (contenders::ours(&log.url, "warn").await, contenders::peer("nginx", &log.url, home).await);
    let rounds =
        race(ROUNDS, &[&ours, &nginx], async |proxy| download(proxy, LOG, (FRAME * FRAMES) as u64).await).await;
    add(table, "A busy followed log", 1.0, "MB", &["nginx"], &rounds);
}
