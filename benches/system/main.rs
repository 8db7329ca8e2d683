//! Measures the release binary as a whole. `scripts/bench` and `scripts/soak` run this.

mod contenders;
mod cpu;
mod events;
mod failover;
mod instructions;
mod live;
mod map;
mod neighbours;
mod plain;
mod pressure;
mod race;
mod reads;
mod recording;
mod scale;
mod sidecar;
mod soak;
mod training;
mod watchers;

use std::process::Command;

use lab::Proxy;

/// Defaults, apart from one thread and a quiet log.
fn ours(upstream: &str) -> Command {
    build(
        &std::env::var("NOMAD_ENRICH_BINARY")
            .expect("run this through scripts/bench or scripts/soak"),
        upstream,
    )
}

fn build(binary: &str, upstream: &str) -> Command {
    let mut command = Command::new(binary);
    command
        .env_clear()
        .env("RUST_LOG", "warn")
        .args(["--threads", "1", "--upstream", upstream]);
    command
}

async fn start_ours(upstream: &str) -> Proxy {
    Proxy::start(&mut ours(upstream)).await
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    percentile(values, 50)
}

fn percentile(values: impl IntoIterator<Item = f64>, percent: usize) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() * percent / 100]
}

/// The medians of the pairs' ratios, of their first values and of their second.
fn compare(pairs: &[(f64, f64)]) -> [f64; 3] {
    let pairs = || pairs.iter().copied();
    [
        median(pairs().map(|(a, b)| a / b)),
        median(pairs().map(|(a, _)| a)),
        median(pairs().map(|(_, b)| b)),
    ]
}

/// The seconds to the last byte, and the bytes received.
async fn time_request(url: &str, headers: &[&str]) -> (f64, f64) {
    let mut curl = tokio::process::Command::new("curl");
    curl.args([
        "-sSfk",
        "--http1.1",
        "--noproxy",
        "*",
        "-o",
        "/dev/null",
        "-w",
        "%{time_total} %{size_download}",
        url,
    ]);
    let output = curl
        .args(headers.iter().flat_map(|header| ["-H", header]))
        .output()
        .await
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let (seconds, bytes) = str::from_utf8(&output.stdout)
        .unwrap()
        .split_once(' ')
        .unwrap();
    (seconds.parse().unwrap(), bytes.parse().unwrap())
}

enum Goal {
    AtLeast(f64),
    AtMost(f64),
    None,
}

#[derive(Default)]
struct Table(Vec<String>);

impl Table {
    fn add(&mut self, work: &str, value: f64, unit: &str, goal: Goal, detail: String) {
        let (goal, is_met) = match goal {
            Goal::AtLeast(bound) => (format!("≥ {bound}{unit}"), value >= bound),
            Goal::AtMost(bound) => (format!("≤ {bound}{unit}"), value <= bound),
            Goal::None => (String::new(), true),
        };
        let digits = if value.fract() == 0.0 {
            0
        } else if value < 10.0 && unit == "×" {
            2
        } else {
            1
        };
        let row = format!(
            "| {work} | {value:.digits$}{unit} | {goal}{} | {detail} |",
            if is_met { "" } else { " **missed**" }
        );
        eprintln!("{row}");
        self.0.push(row);
    }
}

#[tokio::main]
async fn main() {
    lab::crowd::allow_many_files();
    let arguments: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .collect();
    let (command, parts) = arguments
        .split_first()
        .expect("run this through scripts/bench or scripts/soak");
    if command == "soak" {
        return soak::run(parts[0].parse().expect("a number of seconds")).await;
    }
    if command == "train" {
        return training::run().await;
    }
    const PARTS: [&str; 13] = [
        "plain",
        "cpu",
        "instructions",
        "live",
        "events",
        "map",
        "scale",
        "reads",
        "watchers",
        "failover",
        "pressure",
        "neighbours",
        "sidecar",
    ];
    assert!(
        parts.iter().all(|part| PARTS.contains(&part.as_str())),
        "the parts are {PARTS:?}"
    );
    let is_wanted = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);

    let mut table = Table::default();
    let mut live_rows = Table::default();
    if ["plain", "cpu", "instructions", "live", "events"]
        .into_iter()
        .any(is_wanted)
    {
        let cluster = recording::cluster().await;
        let recording = recording::record(&cluster).await;
        if is_wanted("live") {
            live::measure(&cluster, recording.path(), &mut live_rows).await;
        }
        if is_wanted("events") {
            events::measure(&cluster, &mut live_rows).await;
        }
        // It would compete for the two cores.
        drop(cluster);
        if is_wanted("plain") {
            plain::measure(&recording, &mut table).await;
        }
        if is_wanted("cpu") {
            cpu::measure(&recording, &mut table).await;
        }
        if is_wanted("instructions") {
            instructions::measure(&recording, &mut table).await;
        }
    }
    table.0.extend(live_rows.0);
    for part in PARTS.into_iter().filter(|part| is_wanted(part)) {
        match part {
            "map" => map::measure(&mut table).await,
            "scale" => scale::measure(&mut table).await,
            "reads" => reads::measure(&mut table).await,
            "watchers" => watchers::measure(&mut table).await,
            "failover" => failover::measure(&mut table).await,
            "pressure" => pressure::measure(&mut table).await,
            "neighbours" => neighbours::measure(&mut table).await,
            "sidecar" => sidecar::measure(&mut table).await,
            _ => {}
        }
    }
    println!(
        "\n| Work | Result | Goal | Detail |\n|---|---|---|---|\n{}",
        table.0.join("\n")
    );
}
