//! Memory under slow readers, and lookups that are slow or many, from a made-up upstream.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use lab::{Mock, crowd, reply, synthetic::Synthetic};
use tokio::{io::AsyncReadExt, time::sleep};

use crate::{Goal, Table, start_ours, time_request};

/// `version` is what lookups show, where the list says 0.
async fn serve(cluster: Synthetic, lookup_time: Duration, version: u64) -> Mock {
    let list = Bytes::from(cluster.list(true));
    Mock::start(move |request| {
        let list = list.clone();
        async move {
            let Some(id) = request.lookup() else {
                return reply(200, &[], list);
            };
            sleep(lookup_time).await;
            let mut full = cluster.full(id.rsplit('-').next().unwrap().parse().unwrap());
            full["Job"]["Version"] = version.into();
            lab::json(&full)
        }
    })
    .await
}

pub async fn measure(table: &mut Table) {
    let slow = Duration::from_millis(20);
    let large = Synthetic {
        jobs: 1000,
        allocations: 10_000,
    };
    for (work, nomad) in [
        (
            "400 stubs whose job has changed, at 20 ms a lookup",
            serve(
                Synthetic {
                    jobs: 1,
                    allocations: 400,
                },
                slow,
                1,
            )
            .await,
        ),
        (
            "10,000 stubs of 1,000 jobs, cold, at 20 ms a lookup",
            serve(large, slow, 0).await,
        ),
    ] {
        let proxy = start_ours(&nomad.url).await;
        let (seconds, _) = time_request(&format!("{}/v1/allocations", proxy.url), &[]).await;
        table.add(
            work,
            seconds,
            " s",
            Goal::AtMost(2.0),
            format!("{} lookups", nomad.take_lookups()),
        );
    }

    let nomad = serve(large, Duration::ZERO, 0).await;
    let proxy = start_ours(&nomad.url).await;
    let mut lookups = 0;
    for _ in 0..2 {
        for token in 0..50 {
            time_request(
                &format!("{}/v1/allocations", proxy.url),
                &[&format!("X-Nomad-Token: {token}")],
            )
            .await;
        }
        lookups = nomad.take_lookups();
    }
    let detail = format!(
        "the cache holds {:.0} MB",
        proxy.metric("cache_bytes").await / 1e6
    );
    table.add(
        "Lookups for that list in the second round of 50 tokens",
        lookups as f64,
        "",
        Goal::AtMost(0.0),
        detail,
    );

    let mut peak = 0.0_f64;
    let mut after = 0.0_f64;
    for (allocations, tokens, lookup_time, is_reading) in [
        (2500, 500, Duration::ZERO, false),
        (2500, 1, 10 * slow, false),
        (8000, 500, Duration::ZERO, true),
    ] {
        let nomad = serve(
            Synthetic {
                jobs: 100,
                allocations,
            },
            lookup_time,
            0,
        )
        .await;
        let proxy = start_ours(&nomad.url).await;
        let read = async |number: usize| {
            let mut reader = crowd::stalled_reader(
                &proxy.url,
                "/v1/allocations",
                &(number % tokens).to_string(),
            )
            .await;
            for _ in 0..100 {
                sleep(Duration::from_millis(200)).await;
                if is_reading {
                    let _ = tokio::time::timeout(
                        Duration::from_millis(1),
                        reader.stream.read(&mut vec![0; 1 << 16]),
                    )
                    .await;
                }
            }
        };
        join_all((0..500).map(read)).await;
        sleep(Duration::from_secs(15)).await;
        assert_eq!(
            proxy.metric("nulls_total{cause=\"timed_out\"}").await
                + proxy.metric("nulls_total{cause=\"failed\"}").await,
            0.0
        );
        eprintln!(
            "{allocations} stubs, {tokens} tokens: {:.0} MB, then {:.0} MB",
            proxy.memory("VmHWM"),
            proxy.memory("VmRSS")
        );
        peak = peak.max(proxy.memory("VmHWM"));
        after = after.max(proxy.memory("VmRSS"));
    }
    let detail = "the worst of: stalled, with 500 tokens; stalled, with one token and slow lookups; slow, on 23 MB";
    table.add(
        "Memory, peak for 500 readers",
        peak,
        " MB",
        Goal::AtMost(128.0),
        detail.into(),
    );
    table.add(
        "Memory, 15 s after they left",
        after,
        " MB",
        Goal::AtMost(48.0),
        String::new(),
    );
}
