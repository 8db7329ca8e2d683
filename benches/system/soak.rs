//! A bounded soak. Four proxies run side by side:
//!
//! - one carries lists, watchers, streams and execs across a restart of Nomad;
//! - one carries two people who browse, beside 30 watchers that stay;
//! - one holds a 319-second blocking query and a silent tunnel;
//! - one holds its volume map against the scheduler, on a random walk.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use lab::{Cluster, Options, Proxy, Wire, WireServer, crowd, cut, jobs};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{median, ours, start_ours};

pub async fn run(seconds: u64) {
    let duration = Duration::from_secs(seconds);
    tokio::join!(
        mixed(duration),
        browsing(duration),
        quiet(duration.min(Duration::from_secs(319))),
        walk(seconds)
    );
    println!("The soak passed.");
}

struct Load {
    url: String,
    nomad: String,
    token: String,
    allocation: String,
    end: Instant,
    is_restarting: Cell<bool>,
}

impl Load {
    /// Repeats `step`. A wrong answer panics; a failure is allowed only around the restart.
    async fn repeat(&self, name: &str, step: impl AsyncFn() -> Option<()>) {
        let mut right = 0;
        let mut failed = 0;
        while Instant::now() < self.end {
            let was_restarting = self.is_restarting.get();
            match step().await {
                Some(()) => right += 1,
                None if was_restarting || self.is_restarting.get() => failed += 1,
                None => panic!("{name}: a failure while Nomad was up"),
            }
            sleep(Duration::from_millis(50)).await;
        }
        assert!(right > 0, "{name}");
        println!("{name}: {right} right, {failed} failed during the restart");
    }

    async fn open(&self, base: &str, target: &str, encoding: &str) -> Option<reqwest::Response> {
        let request = lab::client()
            .get(format!("{base}{target}"))
            .header("x-nomad-token", &self.token)
            .header("accept-encoding", encoding);
        request
            .send()
            .await
            .ok()
            .filter(|response| response.status() == 200)
    }

    async fn fetch(&self, base: &str, target: &str, encoding: &str) -> Option<(String, String)> {
        let response = self.open(base, target, encoding).await?;
        let index = response.headers()["x-nomad-index"]
            .to_str()
            .unwrap()
            .to_owned();
        let body = response.bytes().await.ok()?;
        Some((
            index,
            String::from_utf8(if encoding == "gzip" {
                lab::gunzip(&body)
            } else {
                body.into()
            })
            .unwrap(),
        ))
    }

    /// Without task states a list holds no maps, so Nomad writes it the same way each time.
    async fn list(&self, encoding: &str) -> Option<()> {
        let target = "/v1/allocations?task_states=false";
        loop {
            let through = self.fetch(&self.url, target, encoding).await?;
            let direct = self.fetch(&self.nomad, target, "identity").await?;
            if through.0 == direct.0 {
                assert_eq!(cut(&through.1).0, direct.1);
                return serde_json::from_str::<Vec<Value>>(&through.1)
                    .unwrap()
                    .iter()
                    .try_for_each(check_field);
            }
        }
    }

    /// Reads a stream for a second and leaves. Returns its complete lines.
    async fn lines(&self, target: &str) -> Option<Vec<String>> {
        let mut response = self.open(&self.url, target, "identity").await?;
        let mut text = Vec::new();
        let leave = tokio::time::Instant::now() + Duration::from_secs(1);
        while let Ok(chunk) = tokio::time::timeout_at(leave, response.chunk()).await {
            text.extend(chunk.ok()??);
        }
        let text = String::from_utf8(text).unwrap();
        Some(
            text.split_inclusive('\n')
                .filter_map(|line| line.strip_suffix('\n'))
                .map(String::from)
                .collect(),
        )
    }

    async fn events(&self) -> Option<()> {
        let lines: Vec<Value> = self
            .lines("/v1/event/stream?topic=Allocation&index=1")
            .await?
            .iter()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        let mut events = lines
            .iter()
            .filter_map(|line| line["Events"].as_array())
            .flatten();
        events.try_for_each(|event| check_field(&event["Payload"]["Allocation"]))
    }

    async fn log(&self) -> Option<()> {
        let lines = self
            .lines(&format!(
                "/v1/client/fs/logs/{}?task=main&type=stdout&plain=true&follow=true",
                self.allocation
            ))
            .await?;
        lines
            .iter()
            .enumerate()
            .for_each(|(number, line)| assert_eq!(*line, number.to_string()));
        Some(())
    }
}

/// `None` for `null`.
fn check_field(allocation: &Value) -> Option<()> {
    let field = allocation.get("ResolvedVolumes").unwrap().as_object()?;
    assert_eq!(
        field["data"]["VolumeName"],
        allocation["Name"]
            .as_str()
            .unwrap()
            .replace("web.app", "data")
    );
    Some(())
}

async fn cluster_with_a_job() -> (Cluster, String) {
    let cluster = Cluster::with(Options {
        hide_node: true,
        ..Options::default()
    })
    .await;
    let job = jobs::job(
        "default",
        "web",
        3,
        json!({ "data": jobs::per_alloc("host", "data") }),
    );
    let stubs = cluster
        .run(&jobs::scripted(
            job,
            "n=0; while sleep 0.5; do echo $n; n=$((n + 1)); done",
        ))
        .await;
    (cluster, stubs[0]["ID"].as_str().unwrap().into())
}

async fn mixed(duration: Duration) {
    let (mut cluster, allocation) = cluster_with_a_job().await;
    let proxy = start_ours(&cluster.url).await;
    proxy.get("/_enrich/health", "").await;
    sleep(Duration::from_secs(1)).await;
    let files = proxy.open_files();
    let url = proxy.url.clone();
    let nomad = cluster.url.clone();
    let token = cluster.token.clone();
    let load = Load {
        url,
        nomad,
        token,
        allocation,
        end: Instant::now() + duration,
        is_restarting: Cell::new(false),
    };
    let mut exec = cluster.cli(&proxy.url);
    exec.args([
        "alloc",
        "exec",
        "-t=false",
        "-i=false",
        &load.allocation,
        "/usr/bin/seq",
        "20000",
    ]);
    let exec = tokio::sync::Mutex::new(exec);
    let counted = (1..=20_000)
        .map(|number| format!("{number}\n"))
        .collect::<String>();

    let watch = async || {
        let watchers =
            (0..30).map(|_| load.open(&load.url, "/v1/jobs?index=99999999&wait=5s", "gzip"));
        join_all(watchers)
            .await
            .into_iter()
            .try_for_each(|answer| answer.map(drop))
    };
    let run_exec = async || {
        sleep(Duration::from_secs(1)).await;
        let output = lab::in_time(exec.lock().await.output()).await.unwrap();
        output
            .status
            .success()
            .then(|| assert!(output.stdout == counted.as_bytes()))
    };
    let restart = async {
        sleep(duration / 2).await;
        load.is_restarting.set(true);
        cluster.restart(Duration::from_secs(3)).await;
        // The client half of the agent takes longer to come back than its API.
        sleep(Duration::from_secs(45).min(duration / 4)).await;
        load.is_restarting.set(false);
    };
    let (memory, ..) = tokio::join!(
        sample_memory(&proxy, duration),
        load.repeat("lists", async || load
            .list("identity")
            .await
            .and(load.list("gzip").await)),
        load.repeat("rounds of 30 watchers", watch),
        load.repeat("event streams", async || load.events().await),
        load.repeat("followed logs", async || load.log().await),
        load.repeat("execs", run_exec),
        restart,
    );

    let [_, early, _, late] =
        [0, 1, 2, 3].map(|quarter| median(memory[quarter * 10..][..10].iter().copied()));
    println!("memory: {early:.1} MB in the second quarter, {late:.1} MB in the last");
    assert!(late < early * 1.15);
    lab::eventually("descriptors to be back at their start", async || {
        (proxy.open_files() == files).then_some(())
    })
    .await;
    println!("descriptors: back at {files}");
}

async fn sample_memory(proxy: &Proxy, duration: Duration) -> Vec<f64> {
    let mut samples = Vec::new();
    for _ in 0..40 {
        sleep(duration / 40).await;
        samples.push(proxy.memory("VmRSS"));
    }
    samples
}

async fn browsing(duration: Duration) {
    let (cluster, _) = cluster_with_a_job().await;
    let proxy = start_ours(&cluster.url).await;
    let pages = (duration.as_secs_f64() / 1.2) as usize;
    let end = Instant::now() + duration;
    let person = async || crowd::browse(&proxy.url, &cluster.token, pages).await;
    let stay = async || {
        let patient = reqwest::Client::builder().no_proxy().build().unwrap();
        let watch = || {
            patient
                .get(format!("{}/v1/jobs?index=99999999", proxy.url))
                .header("x-nomad-token", &cluster.token)
                .send()
        };
        while let Ok(answer) = timeout(end.saturating_duration_since(Instant::now()), watch()).await
        {
            assert_eq!(answer.unwrap().status(), 200);
        }
    };
    let (first, second, _) = tokio::join!(person(), person(), join_all((0..30).map(|_| stay())));
    assert_eq!((first, second), (Vec::new(), Vec::new()));
    println!("browsing: two people, {pages} pages each, beside 30 watchers, no failure");
}

async fn quiet(silence: Duration) {
    let nomad = WireServer::start().await;
    let proxy = start_ours(&nomad.url).await;
    let mut watcher = Wire::get(&proxy.url, "/v1/allocations?index=7", "").await;
    let (mut query, _) = nomad.request().await;
    let mut session = Wire::get(
        &proxy.url,
        "/v1/client/allocation/x/exec",
        "Connection: Upgrade\r\nUpgrade: websocket\r\n",
    )
    .await;
    let (mut tunnel, _) = nomad.request().await;
    tunnel
        .send("HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n")
        .await;

    sleep(silence).await;
    query
        .send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n[]")
        .await;
    tunnel.send("awake").await;
    watcher.until("[]").await;
    session.until("awake").await;
    println!("quiet: a blocking query and a tunnel outlasted {silence:?} of silence");
}

async fn walk(seconds: u64) {
    let (cluster, mut nodes) = Cluster::with_nodes(3).await;
    let proxy = Proxy::start(ours(&cluster.url).arg("--guard-volume-delete")).await;
    let seed =
        std::env::var("WALK_SEED").map_or(1, |seed| seed.parse().expect("WALK_SEED is a number"));
    let steps = seconds as usize / 3;
    let tally = lab::walk::run(&cluster, &mut nodes, &proxy, seed, steps).await;
    println!("walk: {steps} steps, {tally:?}; no allocation started on an unused volume");
}
