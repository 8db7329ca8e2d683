//! Requests per CPU-second of each proxy, in front of the recording.

use lab::Proxy;
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    Goal, Table, compare,
    contenders::{self, LOAD_CORE},
    median,
    recording::{FULL, LIST, LONG_LIST, SMALL},
    time_request,
};

const TOKEN: &str = "00000000-0000-0000-0000-000000000000";

/// Rounds, and wrk's flags. Many short rounds cancel a noisy neighbour best, but a script needs
/// seconds to finish enough lists.
fn schedule(path: &str) -> (usize, [&'static str; 2]) {
    if path == LIST { (5, ["-c4", "-d5s"]) } else { (21, ["-c32", "-d1s"]) }
}

async fn rate(proxy: &Proxy, path: &str) -> f64 {
    let before = proxy.cpu_seconds();

    let mut wrk = tokio::process::Command::new("taskset");
    wrk.args(["-c", LOAD_CORE, "wrk", "-t1", "--timeout=10s", "-H", &format!("X-Nomad-Token: {TOKEN}")]);
    let report = String::from_utf8(
        wrk.args(schedule(path).1).arg(format!("{}{path}", proxy.url)).output().await.unwrap().stdout,
    )
    .unwrap();
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    // Read at once, so that requests which wrk has abandoned count against nobody.
    let seconds = proxy.cpu_seconds() - before;
    let requests = report.lines().find_map(|line| line.trim().split_once(" requests in")?.0.parse::<f64>().ok());
    requests.expect(&report) / seconds
}

/// The names, which a script gets right too. Ours must also keep every byte.
async fn check(origin: &Proxy, proxy: &Proxy, path: &str, is_ours: bool) {
    let (original, answer) = (origin.get(path, "").await, proxy.get(path, TOKEN).await);
    assert!(!is_ours && path != SMALL || lab::cut(&answer.text()).0 == original.text(), "{path} is changed");
    if path == SMALL {
        return;
    }
    let as_list = |value: Value| if let Value::Array(list) = value { list } else { vec![value] };
    let (original, answer) = (as_list(original.json()), as_list(answer.json()));
    assert_eq!(original.len(), answer.len());
    for (original, enriched) in original.iter().zip(&answer) {
        let index = original["Name"].as_str().unwrap().split_once(".app").unwrap().1;
        assert_eq!(enriched["ResolvedVolumes"]["data"]["VolumeName"], format!("data{index}"));
    }
}

/// Each round runs all of them, starting one further on. Returns the rates by round.
async fn race(origin: &Proxy, path: &str, ours: &Proxy, others: &[&Proxy]) -> Vec<Vec<f64>> {
    let all = [&[ours], others].concat();
    for (position, proxy) in all.iter().enumerate() {
        check(origin, proxy, path, position == 0).await;
    }
    let mut rounds = vec![vec![0.0; all.len()]; schedule(path).0];
    for (round, rates) in rounds.iter_mut().enumerate() {
        for position in (0..all.len()).map(|turn| (turn + round) % all.len()) {
            rates[position] = rate(all[position], path).await;
            // Lets it finish what was abandoned, before the next one is timed on that core.
            all[position].get(SMALL, "").await;
        }
    }
    rounds
}

pub async fn measure(recording: &TempDir, table: &mut Table) {
    let origin = contenders::origin(recording.path()).await;
    let ours = contenders::ours(&origin, "warn").await;
    let idle = ours.memory("VmRSS");

    for (work, path, names, goal) in [
        ("A small response passed through", SMALL, ["nginx", "HAProxy"], 1.0),
        ("One full allocation, enriched", FULL, ["njs", "Lua"], 4.0),
        ("1,000 stubs, enriched, warm", LIST, ["njs", "Lua"], 15.0),
    ] {
        let first = contenders::peer(names[0], &origin, recording.path()).await;
        let second = contenders::peer(names[1], &origin, recording.path()).await;
        let rounds = race(&origin, path, &ours, &[&first, &second]).await;
        let [own, a, b] = [0, 1, 2].map(|position| median(rounds.iter().map(|rates| rates[position])));
        let kilobytes = origin.get(path, "").await.body.len() as f64 / 1000.0;
        let detail = format!("{kilobytes:.1} kB; per CPU-second {own:.0}, {} {a:.0}, {} {b:.0}", names[0], names[1]);
        table.add(
            work,
            median(rounds.iter().map(|rates| rates[0] / rates[1].max(rates[2]))),
            "×",
            Goal::AtLeast(goal),
            detail,
        );
    }

    let rounds = race(&origin, SMALL, &ours, &[&contenders::ours(&origin, "info").await]).await;
    let cost = median(rounds.iter().map(|rates| 1e6 / rates[1] - 1e6 / rates[0]));
    let ratio = median(rounds.iter().map(|rates| rates[1] / rates[0]));
    table.add(
        "CPU time of the request log",
        cost,
        " µs",
        Goal::None,
        format!("per request; the first row's rate falls to {ratio:.2}×"),
    );

    check(&origin, &ours, LONG_LIST, true).await;
    let time =
        async |path| time_request(&format!("{}{path}", ours.url), &[&format!("X-Nomad-Token: {TOKEN}")]).await.0 * 1e3;
    let mut pairs = Vec::new();
    for _ in 0..41 {
        pairs.push((time(LONG_LIST).await, time(LIST).await));
    }
    let [ratio, long, short] = compare(&pairs);
    table.add(
        "Time of 10,000 stubs against 1,000",
        ratio,
        "×",
        Goal::AtMost(11.0),
        format!("{long:.1} ms and {short:.1} ms"),
    );
    table.add("Memory, idle", idle, " MB", Goal::AtMost(10.0), String::new());
    table.add("Memory, peak in the rows above", ours.memory("VmHWM"), " MB", Goal::AtMost(32.0), String::new());
}
