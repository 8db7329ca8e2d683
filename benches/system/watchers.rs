//! Crowds of watchers, in front of a Nomad with its default limits.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lab::{Cluster, Options, Proxy, Reply, Tap, Wire, jobs};
use serde_json::json;
use tokio::time::sleep;

use crate::{Goal, Table, median, percentile, recording, start_ours, time_request};

/// Long enough for a new process to have begun its slices.
const SETTLING: Duration = Duration::from_secs(11);

async fn write(cluster: &Cluster, target: usize, value: &str) {
    cluster
        .api(
            "PUT",
            &format!("/v1/var/watched/{target}"),
            json!({ "Items": { "value": value } }),
        )
        .await;
}

/// Two watchers to a target.
async fn crowd(url: &str, cluster: &Cluster, count: usize) -> Vec<Wire> {
    let index = lab::get(format!("{}/v1/vars", cluster.url), &cluster.token)
        .await
        .header("x-nomad-index")
        .unwrap()
        .to_owned();
    let mut watchers = Vec::new();
    let token = format!("X-Nomad-Token: {}\r\n", cluster.token);
    for number in 0..count {
        watchers.push(
            Wire::get(
                url,
                &format!("/v1/var/watched/{}?index={index}", number / 2),
                &token,
            )
            .await,
        );
    }
    watchers
}

/// Changes up to 100 targets one by one while the rest stay quiet, and then the rest. Returns the
/// milliseconds from each early write's start to its watchers' answers.
async fn delays(cluster: &Cluster, mut watchers: Vec<Wire>) -> Vec<f64> {
    let targets = watchers.len() / 2;
    let sampled = (targets / 2).min(100);
    let change = async |target: usize, pair: &mut [Wire]| {
        let start = Instant::now();
        let value = format!("{start:?}");
        let hear = async |watcher: &mut Wire| {
            let head = watcher.head().await;
            assert!(head.starts_with("HTTP/1.1 200"), "{head}");
            start.elapsed().as_secs_f64() * 1e3
        };
        tokio::join!(
            write(cluster, target, &value),
            join_all(pair.iter_mut().map(hear))
        )
        .1
    };
    let mut pairs = watchers.chunks_mut(2).enumerate();
    let early = pairs.by_ref().take(sampled).map(async |(target, pair)| {
        sleep(Duration::from_millis(50) * target as u32).await;
        change(target, pair).await
    });
    let delays = join_all(early).await.concat();
    for target in sampled..targets {
        write(cluster, target, &format!("{:?}", Instant::now())).await;
    }
    for watcher in &mut watchers[2 * sampled..] {
        assert!(watcher.head().await.starts_with("HTTP/1.1 200"));
    }
    delays
}

async fn short_request(proxy: &Proxy, cluster: &Cluster) -> f64 {
    let mut times = Vec::new();
    for _ in 0..201 {
        times.push(
            time_request(
                &format!("{}/v1/jobs", proxy.url),
                &[&format!("X-Nomad-Token: {}", cluster.token)],
            )
            .await
            .0 * 1e3,
        );
    }
    median(times)
}

pub async fn measure(table: &mut Table) {
    let cluster = Cluster::start().await;
    for target in 0..2500 {
        write(&cluster, target, "old").await;
    }
    let watchers = crowd(&cluster.url, &cluster, 60).await;
    sleep(Duration::from_secs(1)).await;
    let direct = median(delays(&cluster, watchers).await);

    for (count, goal) in [
        (60, Goal::None),
        (200, Goal::AtMost(2.0)),
        (1000, Goal::AtMost(5.0)),
        (5000, Goal::None),
    ] {
        let proxy = start_ours(&cluster.url).await;
        let alone = short_request(&proxy, &cluster).await;
        let memory = proxy.memory("VmRSS");
        let watchers = crowd(&proxy.url, &cluster, count).await;
        sleep(SETTLING).await;
        if count == 1000 {
            let beside = short_request(&proxy, &cluster).await;
            table.add(
                "A short request beside 1,000 watchers",
                beside / alone,
                "×",
                Goal::AtMost(2.0),
                format!("{beside:.2} ms; alone {alone:.2} ms"),
            );
        } else if count == 5000 {
            let each = (proxy.memory("VmRSS") - memory) * 1000.0 / 5000.0;
            table.add(
                "Memory per waiting watcher, of 5,000",
                each,
                " kB",
                Goal::AtMost(20.0),
                String::new(),
            );
        }
        let delays = delays(&cluster, watchers).await;
        if count == 60 {
            table.add(
                "60 watchers: time to see a change",
                median(delays),
                " ms",
                goal,
                format!("straight to Nomad {direct:.1} ms"),
            );
        } else {
            let detail = format!(
                "median {:.1} s; all served, no 429",
                median(delays.clone()) / 1e3
            );
            table.add(
                &format!("{count} watchers: 99% see a change within"),
                percentile(delays, 99) / 1e3,
                " s",
                goal,
                detail,
            );
        }
    }
    assert!(!cluster.log().contains("Too many concurrent connections"));
    drop(cluster);
    cost(table).await;
    large_list(table).await;
}

async fn cost(table: &mut Table) {
    let mut large = jobs::job("default", "large", 0, json!({}));
    large["Meta"] = json!({ "padding": "x".repeat(400_000) });
    for (target, count, what) in [
        ("/v1/namespaces", 5000, "5,000 of a small list"),
        ("/v1/job/large", 300, "300 of a 400 kB job"),
    ] {
        // A cluster each, because Nomad goes on counting the queries that went as sent.
        let cluster = Cluster::start().await;
        cluster.register(&large).await;
        let tap = Tap::start(&cluster.url).await;
        let proxy = start_ours(&tap.url).await;
        let target = format!("{target}?index=99999999");
        let token = format!("X-Nomad-Token: {}\r\n", cluster.token);
        let watchers = join_all((0..count).map(|_| Wire::get(&proxy.url, &target, &token))).await;
        sleep(SETTLING).await;
        let requests = tap.bodies().len();
        let bytes = tap.bytes();
        let start = Instant::now();
        sleep(Duration::from_secs(17)).await;
        let seconds = start.elapsed().as_secs_f64();
        let bytes = tap.bytes() - bytes;
        let requests = (tap.bodies().len() - requests) as f64 / seconds;
        let megabytes = bytes as f64 / seconds / 1e6;
        match count {
            5000 => table.add(
                "Quiet watchers: requests to Nomad a second",
                requests,
                "",
                Goal::AtMost(300.0),
                format!("{what}; {megabytes:.1} MB"),
            ),
            _ => table.add(
                "Quiet watchers: bytes from Nomad a second",
                megabytes,
                " MB",
                Goal::AtMost(25.0),
                format!("{what}; {requests:.0} requests"),
            ),
        }
        drop(watchers);
    }
}

/// Asks again whenever its wait ends, until there is news. Returns when that came.
async fn watch(url: String, token: &str, index: &str) -> Instant {
    loop {
        let request = lab::client().get(&url).header("x-nomad-token", token);
        if lab::send(request).await.header("x-nomad-index") != Some(index) {
            return Instant::now();
        }
    }
}

async fn calm_list(cluster: &Cluster) -> Reply {
    let read = async |query: &str| {
        lab::get(
            format!("{}/v1/allocations?{query}", cluster.url),
            &cluster.token,
        )
        .await
    };
    lab::eventually("a list that stays as it is", async || {
        let index = read("").await.header("x-nomad-index")?.to_owned();
        let later = read(&format!("index={index}&wait=20s")).await;
        (later.header("x-nomad-index")? == index).then_some(later)
    })
    .await
}

/// Three hundred watchers of a list that a probe can stand in for.
async fn large_list(table: &mut Table) {
    for wait in ["5m", "5s"] {
        let cluster = Cluster::with(Options {
            host_volumes: vec!["large"],
            ..Options::default()
        })
        .await;
        let stubs = cluster
            .run(&recording::job("large", 200, jobs::shared("host", "large")))
            .await;
        let list = calm_list(&cluster).await;
        let index = list.header("x-nomad-index").unwrap();
        let tap = Tap::start(&cluster.url).await;
        let proxy = start_ours(&tap.url).await;
        let url = format!("{}/v1/allocations?index={index}&wait={wait}", proxy.url);
        let watchers = join_all((0..300).map(|_| watch(url.clone(), &cluster.token, index)));
        let (heard, (cpu, bytes, changed)) = tokio::join!(watchers, async {
            sleep(2 * SETTLING).await;
            let cpu = cluster.agent.cpu_seconds();
            let bytes = tap.bytes();
            sleep(Duration::from_secs(30)).await;
            let cpu = cluster.agent.cpu_seconds() - cpu;
            let bytes = tap.bytes() - bytes;
            let changed = Instant::now();
            cluster
                .api(
                    "PUT",
                    &format!("/v1/allocation/{}/stop", stubs[0]["ID"].as_str().unwrap()),
                    json!({}),
                )
                .await;
            (cpu, bytes, changed)
        });
        assert!(
            heard.iter().all(|&time| time > changed),
            "the list was not quiet"
        );
        let delays = || {
            heard
                .iter()
                .map(|time| time.duration_since(changed).as_secs_f64())
        };
        let megabytes = bytes as f64 / 30e6;
        let kilobytes = list.body.len() / 1000;
        let news = format!(
            "news after {:.1} s at the median, {:.1} s at 99%",
            median(delays()),
            percentile(delays(), 99)
        );
        let work = format!("300 quiet watchers of a {kilobytes} kB list, with `wait={wait}`");
        if wait == "5m" {
            let detail = format!("{megabytes:.1} MB a second; {news}");
            table.add(
                &format!("{work}: Nomad's CPU time in 30 s"),
                cpu,
                " s",
                Goal::AtMost(3.9),
                detail,
            );
        } else {
            let answers = 300.0 * list.body.len() as f64 / 5e6;
            let detail = format!("{megabytes:.1} MB in all; {cpu:.1} CPU-seconds; {news}");
            let work = format!("{work}: bytes a second beyond the callers' own answers");
            table.add(
                &work,
                (megabytes - answers).max(0.0),
                " MB",
                Goal::AtMost(answers.round()),
                detail,
            );
        }
    }
}
