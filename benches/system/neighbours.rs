//! What a small request meets beside busy callers.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use lab::{Cluster, Mock, Proxy, Wire, crowd, reply, synthetic::Synthetic};
use tokio::time::{sleep, timeout};

use crate::{Goal, Table, events, median, percentile, scale, start_ours, time_request};

pub async fn measure(table: &mut Table) {
    events::first_events(table).await;
    map_pages(table).await;
    cold_lists(table).await;
    let cluster = Cluster::start().await;
    slow_uploads(&cluster, table).await;
    cancelled_downloads(&cluster, table).await;
}

/// In milliseconds.
async fn small_requests(proxy: &Proxy, token: &str, count: usize, pause: Duration) -> Vec<f64> {
    let url = format!("{}/v1/namespaces", proxy.url);
    let header = format!("X-Nomad-Token: {token}");
    let mut times = Vec::new();
    for _ in 0..count {
        times.push(time_request(&url, &[&header]).await.0 * 1e3);
        sleep(pause).await;
    }
    times
}

/// Each asks every two seconds, as an older page or a script would, whatever a map costs.
async fn map_pages(table: &mut Table) {
    let nomad = scale::serve(Synthetic {
        jobs: 500,
        allocations: 10_000,
    })
    .await;
    let proxy = start_ours(&nomad.url).await;
    let url = format!("{}/_enrich/v1/volumes", proxy.url);
    time_request(&url, &[]).await;
    let end = Instant::now() + Duration::from_secs(60);
    let client = lab::client();
    let page = async |token: usize| {
        let mut tag = "none".to_owned();
        let mut statuses = Vec::new();
        while Instant::now() < end {
            let map = lab::send(
                client
                    .get(&url)
                    .header("x-nomad-token", token)
                    .header("if-none-match", &tag),
            )
            .await;
            tag = map.header("etag").map_or(tag, String::from);
            statuses.push(map.status);
            nomad.take_seen();
            sleep(Duration::from_secs(2)).await;
        }
        statuses
    };
    let (statuses, times) = tokio::join!(
        join_all((0..100).map(page)),
        small_requests(&proxy, "", 1000, Duration::from_millis(50))
    );
    let count = |wanted: u16| {
        statuses
            .iter()
            .flatten()
            .filter(|&&status| status == wanted)
            .count()
    };
    let detail = format!(
        "{} got 200, {} got 304 and {} got 503",
        count(200),
        count(304),
        count(503)
    );
    let work = "100 callers poll a map of 10,000 volumes";
    table.add(
        &format!("{work}: memory, peak"),
        proxy.memory("VmHWM"),
        " MB",
        Goal::AtMost(256.0),
        detail,
    );
    let detail = format!("median {:.1} ms", median(times.clone()));
    table.add(
        "The same: 99% of small requests within",
        percentile(times, 99),
        " ms",
        Goal::AtMost(100.0),
        detail,
    );
}

async fn cold_lists(table: &mut Table) {
    let cluster = Synthetic {
        jobs: 1000,
        allocations: 1000,
    };
    let large = Bytes::from(cluster.list(false));
    let small = Synthetic {
        jobs: 1000,
        allocations: 3,
    }
    .list(false);
    let small = Bytes::from(small);
    let nomad = Mock::start(move |request| {
        let list = if request.query == "small" {
            small.clone()
        } else {
            large.clone()
        };
        async move {
            sleep(Duration::from_millis(200)).await;
            if request.lookup().is_some() {
                cluster.answer(&request)
            } else {
                reply(200, &[], list)
            }
        }
    })
    .await;
    let proxy = start_ours(&nomad.url).await;
    let url = format!("{}/v1/allocations?small", proxy.url);
    let time = async |round: &str| {
        let mut times = Vec::new();
        for number in 0..9 {
            times.push(
                time_request(&url, &[&format!("X-Nomad-Token: {round}-{number}")])
                    .await
                    .0,
            );
        }
        median(times)
    };
    let alone = time("alone").await;
    let large = async |token| {
        Wire::get(
            &proxy.url,
            "/v1/allocations",
            &format!("X-Nomad-Token: {token}\r\n"),
        )
        .await
    };
    let _lists = join_all((0..30).map(large)).await;
    sleep(Duration::from_secs(1)).await;
    let beside = time("beside").await;
    let queued = proxy.metric("queued_requests").await;
    let detail = format!("{beside:.1} s; alone {alone:.1} s; {queued} queued");
    table.add(
        "A small cold list beside 30 large ones, at 200 ms a read",
        beside / alone,
        "×",
        Goal::AtMost(3.0),
        detail,
    );
}

async fn slow_uploads(cluster: &Cluster, table: &mut Table) {
    let proxy = start_ours(&cluster.url).await;
    let time = async || {
        let mut delays = Vec::new();
        for _ in 0..21 {
            let watcher = crowd::watchers(lab::Protocol::Http1, &proxy.url, cluster, 1).await;
            let start = Instant::now();
            crowd::wake(cluster, watcher).await;
            delays.push(start.elapsed().as_secs_f64() * 1e3);
        }
        [
            median(small_requests(&proxy, &cluster.token, 201, Duration::ZERO).await),
            median(delays),
        ]
    };
    let alone = time().await;
    let mut uploads =
        join_all((0..1000).map(|token| crowd::slow_upload(&proxy.url, token, 100_000))).await;
    let trickle = async {
        for _ in 0..300 {
            for upload in &mut uploads {
                upload.send("   ").await;
            }
            sleep(Duration::from_secs(1)).await;
        }
    };
    let beside = tokio::select! {
        times = time() => times,
        () = trickle => [f64::INFINITY; 2],
    };
    for (what, (beside, alone)) in ["A small request", "A new watcher's news"]
        .into_iter()
        .zip(beside.into_iter().zip(alone))
    {
        let detail = format!("{beside:.2} ms; alone {alone:.2} ms");
        table.add(
            &format!("{what} beside 1,000 slow uploads"),
            beside / alone,
            "×",
            Goal::AtMost(1.5),
            detail,
        );
    }
}

async fn cancelled_downloads(cluster: &Cluster, table: &mut Table) {
    let proxy = start_ours(&cluster.url).await;
    let file = crowd::large_file(cluster, 100_000_000).await;
    for route in ["cat", "stream"] {
        let target = format!("/v1/client/fs/{route}/{file}");
        let start = Instant::now();
        for _ in 0..300 {
            let mut download = crowd::stalled_reader(&proxy.url, &target, &cluster.token).await;
            let is_served = download.head().await.starts_with("HTTP/1.1 200");
            drop(download);
            while is_served && proxy.metric("upstream_abandoned_connections").await >= 20.0 {
                sleep(Duration::from_millis(50)).await;
            }
        }
        proxy
            .metric_reaches("upstream_abandoned_connections", 0.0)
            .await;
        let seconds = start.elapsed().as_secs_f64();
        // They are held at once, so that they need nearly every connection.
        let held = "/v1/namespaces?index=99999999&wait=1s";
        let answers = join_all(
            (0..70).map(|_| timeout(Duration::from_secs(5), proxy.get(held, &cluster.token))),
        )
        .await;
        let served = answers
            .iter()
            .flatten()
            .filter(|answer| answer.status == 200)
            .count();
        let work = format!(
            "Failed requests of 70 at once, after 300 cancelled downloads of 100 MB by `{route}`"
        );
        table.add(
            &work,
            (70 - served) as f64,
            "",
            Goal::AtMost(0.0),
            format!("reading on took {seconds:.0} s"),
        );
    }
}
