//! Work per CPU-second of several proxies, in turns.

use lab::Proxy;

use crate::contenders::LOAD_CORE;

pub const TOKEN: &str = "00000000-0000-0000-0000-000000000000";
/// Many short rounds cancel a noisy neighbour best.
pub const SHORT_ROUND: [&str; 2] = ["-c32", "-d1s"];

/// Returns the number of requests.
pub async fn wrk(proxy: &Proxy, path: &str, flags: [&str; 2]) -> f64 {
    let mut wrk = tokio::process::Command::new("taskset");
    wrk.args([
        "-c",
        LOAD_CORE,
        "wrk",
        "-t1",
        "--timeout=10s",
        "-H",
        &format!("X-Nomad-Token: {TOKEN}"),
    ])
    .args(flags);
    let report = String::from_utf8(
        wrk.arg(format!("{}{path}", proxy.url))
            .output()
            .await
            .unwrap()
            .stdout,
    )
    .unwrap();
    assert!(
        !report.contains("Non-2xx") && !report.contains("Socket errors"),
        "{report}"
    );
    report
        .lines()
        .find_map(|line| line.trim().split_once(" requests in")?.0.parse().ok())
        .expect(&report)
}

/// Each round runs all of them, starting one further on. `work` says how much it did. Returns the
/// rates by round.
pub async fn race(
    rounds: usize,
    all: &[&Proxy],
    work: impl AsyncFn(&Proxy) -> f64,
) -> Vec<Vec<f64>> {
    let mut rounds = vec![vec![0.0; all.len()]; rounds];
    for (round, rates) in rounds.iter_mut().enumerate() {
        for position in (0..all.len()).map(|turn| (turn + round) % all.len()) {
            let proxy = all[position];
            let before = all[position].cpu_seconds();
            // Read at once, so that requests which wrk has abandoned count against nobody.
            rates[position] = work(proxy).await / (proxy.cpu_seconds() - before);
            // Lets it finish what was abandoned, before the next one is timed on that core.
            crate::time_request(&format!("{}{}", proxy.url, crate::recording::SMALL), &[]).await;
        }
    }
    rounds
}
