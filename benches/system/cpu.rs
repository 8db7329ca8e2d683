//! Requests per CPU-second against scripts that enrich too, and the memory that they take.

use lab::Proxy;
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    Goal, Table, compare, contenders, median,
    race::{SHORT_ROUND, TOKEN, race, wrk},
    recording::{FULL, LIST, LONG_LIST, SMALL},
    time_request,
};

/// The names, which a script gets right too. Ours must also keep every byte.
pub async fn check(origin: &Proxy, proxy: &Proxy, path: &str, is_ours: bool) {
    let original = origin.get(path, "").await;
    let answer = proxy.get(path, TOKEN).await;
    assert!(
        !is_ours && path != SMALL || lab::cut(&answer.text()).0 == original.text(),
        "{path} is changed"
    );
    if path == SMALL {
        return;
    }
    let as_list = |value: Value| {
        if let Value::Array(list) = value {
            list
        } else {
            vec![value]
        }
    };
    let original = as_list(original.json());
    let answer = as_list(answer.json());
    assert_eq!(original.len(), answer.len());
    for (original, enriched) in original.iter().zip(&answer) {
        let index = original["Name"]
            .as_str()
            .unwrap()
            .split_once(".app")
            .unwrap()
            .1;
        assert_eq!(
            enriched["ResolvedVolumes"]["data"]["VolumeName"],
            format!("data{index}")
        );
    }
}

async fn checked_race(origin: &Proxy, path: &str, all: &[&Proxy]) -> Vec<Vec<f64>> {
    for (position, proxy) in all.iter().enumerate() {
        check(origin, proxy, path, position == 0).await;
    }
    // A script needs seconds to finish enough lists.
    let (rounds, flags) = if path == LIST {
        (3, ["-c4", "-d5s"])
    } else {
        (11, SHORT_ROUND)
    };
    race(rounds, all, async |proxy| wrk(proxy, path, flags).await).await
}

pub async fn measure(recording: &TempDir, table: &mut Table) {
    let origin = contenders::origin(recording.path()).await;
    let ours = contenders::ours(&origin.url, "warn").await;
    let idle = ours.memory("VmRSS");

    for (work, path, names, goal) in [
        (
            "One allocation, enriched, against a script",
            FULL,
            ["njs", "Lua"],
            4.0,
        ),
        (
            "1,000 stubs, enriched and warm, against a script",
            LIST,
            ["njs", "Lua"],
            15.0,
        ),
    ] {
        let first = contenders::peer(names[0], &origin.url, recording.path()).await;
        let second = contenders::peer(names[1], &origin.url, recording.path()).await;
        let rounds = checked_race(&origin, path, &[&ours, &first, &second]).await;
        let [own, a, b] =
            [0, 1, 2].map(|position| median(rounds.iter().map(|rates| rates[position])));
        let kilobytes = origin.get(path, "").await.body.len() as f64 / 1000.0;
        let detail = format!(
            "{kilobytes:.1} kB; per CPU-second {own:.0}, {} {a:.0}, {} {b:.0}",
            names[0], names[1]
        );
        table.add(
            work,
            median(rounds.iter().map(|rates| rates[0] / rates[1].max(rates[2]))),
            "×",
            Goal::AtLeast(goal),
            detail,
        );
    }

    let rounds = checked_race(
        &origin,
        SMALL,
        &[&ours, &contenders::ours(&origin.url, "info").await],
    )
    .await;
    let cost = median(rounds.iter().map(|rates| 1e6 / rates[1] - 1e6 / rates[0]));
    let ratio = median(rounds.iter().map(|rates| rates[1] / rates[0]));
    table.add(
        "CPU time of the request log",
        cost,
        " µs",
        Goal::None,
        format!("per request; a small response's rate falls to {ratio:.2}×"),
    );

    check(&origin, &ours, LONG_LIST, true).await;
    let time = async |path| {
        time_request(
            &format!("{}{path}", ours.url),
            &[&format!("X-Nomad-Token: {TOKEN}")],
        )
        .await
        .0 * 1e3
    };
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
    table.add(
        "Memory, idle",
        idle,
        " MB",
        Goal::AtMost(10.0),
        String::new(),
    );
    table.add(
        "Memory, peak in the rows above",
        ours.memory("VmHWM"),
        " MB",
        Goal::AtMost(32.0),
        String::new(),
    );
}
