//! Work per CPU-second against peers that pass the same bytes on without reading them.

use std::path::Path;

use bytes::Bytes;
use lab::{Certificates, Mock, Proxy, reply};
use tempfile::TempDir;

use crate::{
    Goal, Table,
    contenders::{self, LOAD_CORE, NGINX},
    cpu, median,
    race::{SHORT_ROUND, race, wrk},
    recording::{FULL, LIST, SMALL},
};

const DOWNLOAD: &str = "/v1/client/fs/cat/one";
const LOG: &str = "/v1/client/fs/logs/one?follow=true";
const GIGABYTE: u64 = 1_000_000_000;
/// Nomad sends a busy log in frames of 64 kB, as Base64.
const FRAME: usize = 87_500;
const FRAMES: usize = 4000;
/// For the download and the log, whose single rounds vary the most.
const ROUNDS: usize = 41;

/// Our proxy first, then its peers, then any rival builds.
struct Contest {
    names: Vec<String>,
    proxies: Vec<Proxy>,
    peers: usize,
}

impl Contest {
    async fn start(origin: &str, peers: &[&str], home: &Path) -> Self {
        let mut names = vec!["ours".to_owned()];
        let mut proxies = vec![contenders::ours(origin, "warn").await];
        for name in peers {
            names.push(name.to_string());
            proxies.push(contenders::peer(name, origin, home).await);
        }
        for (name, rival) in contenders::rivals(origin).await {
            names.push(name);
            proxies.push(rival);
        }
        Self {
            names,
            proxies,
            peers: peers.len(),
        }
    }

    /// The ratio to the fastest peer, and the text that gives everyone's rate.
    async fn race(
        &self,
        rounds: usize,
        unit: &str,
        work: impl AsyncFn(&Proxy) -> f64,
    ) -> (f64, String) {
        let rounds = race(rounds, &self.proxies.iter().collect::<Vec<_>>(), work).await;
        let rate = |position: usize| median(rounds.iter().map(|rates| rates[position]));
        let ratio =
            |one: usize, other: usize| median(rounds.iter().map(|rates| rates[one] / rates[other]));
        let fastest = (1..=self.peers)
            .max_by(|&one, &other| rate(one).total_cmp(&rate(other)))
            .unwrap();
        let mut detail = format!("{unit} per CPU-second: {:.0}", rate(0));
        for (position, name) in self.names.iter().enumerate().skip(1) {
            detail += &format!(", {name} {:.0}", rate(position));
            if position > self.peers {
                detail += &format!(" ({:.2}× ours)", ratio(position, 0));
            }
        }
        (ratio(0, fastest), detail)
    }
}

fn add(table: &mut Table, work: &str, goal: f64, (ratio, detail): (f64, String)) {
    table.add(work, ratio, "×", Goal::AtLeast(goal), detail);
}

/// Returns the megabytes. curl is pinned, because a rate can double with the core that it lands on.
async fn download(proxy: &Proxy, path: &str, size: u64) -> f64 {
    let mut curl = tokio::process::Command::new("taskset");
    curl.args(["-c", LOAD_CORE, "curl", "-sSf", "--noproxy", "*"])
        .args(["-o", "/dev/null", "-w", "%{size_download}"])
        .arg(format!("{}{path}", proxy.url));
    let output = curl.output().await.unwrap();
    assert_eq!(output.stdout, size.to_string().as_bytes(), "{output:?}");
    size as f64 / 1e6
}

pub async fn measure(recording: &TempDir, table: &mut Table) {
    let home = recording.path();
    let origin = contenders::origin(home).await;
    for (work, path, flags, goal, peers) in [
        (
            "A small response passed through",
            SMALL,
            SHORT_ROUND,
            1.0,
            &[NGINX[0], NGINX[1], "HAProxy"][..],
        ),
        (
            "One allocation, enriched, against plain nginx",
            FULL,
            SHORT_ROUND,
            0.9,
            &NGINX,
        ),
        (
            "1,000 stubs, enriched and warm, against plain nginx",
            LIST,
            ["-c4", "-d1s"],
            0.7,
            &NGINX,
        ),
    ] {
        let contest = Contest::start(&origin.url, peers, home).await;
        // This also fills the cache of each of our builds.
        let rivals = &contest.proxies[1 + contest.peers..];
        for ours in contest.proxies[..1].iter().chain(rivals) {
            cpu::check(&origin, ours, path, true).await;
        }
        add(
            table,
            work,
            goal,
            contest
                .race(11, "requests", async |proxy| wrk(proxy, path, flags).await)
                .await,
        );
    }

    let certificates = Certificates::new("Benchmark CA");
    let [_origin, proxies @ ..] = contenders::with_tls(&certificates, home).await;
    let names = ["ours", NGINX[0], NGINX[1]].map(String::from).into();
    let contest = Contest {
        names,
        proxies: proxies.into(),
        peers: NGINX.len(),
    };
    let result = contest
        .race(11, "requests", async |proxy| {
            wrk(proxy, SMALL, SHORT_ROUND).await
        })
        .await;
    add(
        table,
        "A small response with TLS on both sides",
        1.0,
        result,
    );

    let file = home.join(&DOWNLOAD[1..]);
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::File::create(file)
        .unwrap()
        .set_len(GIGABYTE)
        .unwrap();
    let contest = Contest::start(&origin.url, &NGINX, home).await;
    let result = contest
        .race(ROUNDS, "MB", async |proxy| {
            download(proxy, DOWNLOAD, GIGABYTE).await
        })
        .await;
    add(table, "A download of 1 GB", 0.9, result);

    let log = Mock::start(async |seen| {
        if seen.path == SMALL {
            return reply(200, &[], "");
        }
        let (sender, frames) = tokio::sync::mpsc::channel(FRAMES);
        let frame = Bytes::from(vec![b'x'; FRAME]);
        (0..FRAMES).for_each(|_| sender.try_send(Ok(frame.clone())).unwrap());
        lab::streamed(frames)
    })
    .await;
    let contest = Contest::start(&log.url, &NGINX, home).await;
    let result = contest
        .race(ROUNDS, "MB", async |proxy| {
            download(proxy, LOG, (FRAME * FRAMES) as u64).await
        })
        .await;
    add(table, "A busy followed log", 1.0, result);
}
