//! A busy caller leaves room for the others.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use futures_util::future::join_all;
use lab::{Mock, Proxy, Reply, Seen, Wire, crowd, eventually, reply, synthetic::Synthetic};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::{assert_holds, data_volume, proxy, proxy_with};

const MAP: &str = "/_enrich/v1/volumes";

fn is_busy(request: &Seen) -> bool {
    request
        .header("x-nomad-token")
        .is_some_and(|token| token.starts_with("busy"))
}

/// Each request that `is_held` takes a permit before it is answered.
async fn gated(cluster: Synthetic, is_held: fn(&Seen) -> bool) -> (Mock, Arc<Semaphore>) {
    let gate = Arc::new(Semaphore::new(0));
    let permits = gate.clone();
    let nomad = Mock::start(move |request| {
        let permits = permits.clone();
        async move {
            if is_held(&request) {
                permits.acquire().await.unwrap().forget();
            }
            match request.path.as_str() {
                "/v1/evaluation/small/allocations" => reply(200, &[], format!("[{}]", cluster.stub(0, false))),
                "/v1/volume/host/spare" => lab::json(
                    &json!({ "ID": "spare", "Name": "spare", "Namespace": "default", "NodeID": "n", "State": "ready" }),
                ),
                _ => cluster.answer(&request),
            }
        }
    })
    .await;
    (nomad, gate)
}

#[tokio::test]
async fn slow_uploads_hold_no_connection_and_arrive_whole() {
    crowd::allow_many_files();
    let nomad =
        Mock::start(async |request: Seen| reply(200, &[], format!("got {}.", request.body.len())))
            .await;
    let proxy = proxy(&nomad.url).await;
    let mut jobs =
        join_all((0..200).map(|number| crowd::slow_upload(&proxy.url, number, 100_000))).await;
    let mut snapshots =
        join_all((200..400).map(|number| crowd::slow_upload(&proxy.url, number, 3_000_000))).await;

    for target in ["/v1/jobs", "/v1/jobs?index=7", "/_enrich/ready"] {
        assert_eq!(proxy.get(target, "").await.status, 200, "{target}");
    }
    for class in ["short", "long"] {
        let series = format!("upstream_connections{{class=\"{class}\"}}");
        assert_eq!(proxy.metric(&series).await, 0.0);
    }

    for (uploads, size) in [(&mut jobs, 100_000), (&mut snapshots, 3_000_000)] {
        for upload in uploads.iter_mut().step_by(20) {
            upload.send(vec![b' '; size - 1]).await;
            upload.until(&format!("got {size}.")).await;
        }
    }
    drop((jobs, snapshots));
    proxy.metric_reaches("upload_bytes", 0.0).await;
}

#[tokio::test]
async fn callers_take_turns_at_lookups_and_are_counted() {
    let cluster = Synthetic {
        jobs: 200,
        allocations: 200,
    };
    let (nomad, gate) = gated(cluster, |request| {
        request.lookup().is_some() && is_busy(request)
    })
    .await;
    let proxy = proxy(&nomad.url).await;
    let large = async |number| {
        Wire::get(
            &proxy.url,
            "/v1/allocations",
            &format!("X-Nomad-Token: busy-{number}\r\n"),
        )
        .await
    };
    let _lists = join_all((0..5).map(large)).await;
    eventually("a queue", async || {
        (proxy.metric("queued_requests").await > 100.0).then_some(())
    })
    .await;

    // Far fewer of the busy callers' lookups end than are ahead in the queue.
    let trickle = async {
        for _ in 0..20 {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            gate.add_permits(1);
        }
    };
    let (small, ()) = tokio::join!(
        proxy.get("/v1/evaluation/small/allocations", "other"),
        trickle
    );
    assert_eq!(data_volume(&small.json()[0]), "vol-0[0]");
    assert_eq!(proxy.metric("nulls_total{cause=\"timed_out\"}").await, 0.0);
}

#[tokio::test]
async fn maps_queue_for_memory_and_the_guard_does_not() {
    let cluster = Synthetic {
        jobs: 1,
        allocations: 2,
    };
    let (nomad, gate) = gated(cluster, |request| {
        request.path == "/v1/allocations" && is_busy(request)
    })
    .await;
    let proxy = proxy_with(&nomad.url, &["--guard-volume-delete"]).await;
    let maps =
        join_all((0..10).map(async |number| proxy.get(MAP, &format!("busy-{number}")).await));
    let (maps, ()) = tokio::join!(maps, async {
        proxy.metric_reaches("queued_requests", 7.0).await;
        let delete = lab::client().delete(format!("{}/v1/volume/host/spare", proxy.url));
        assert_eq!(lab::send(delete).await.status, 200);
        assert!(
            nomad
                .take_seen()
                .iter()
                .any(|request| request.path == "/v1/jobs" && !is_busy(request))
        );
        proxy.metric_reaches("queue_timeouts_total", 7.0).await;
        gate.add_permits(3);
    });
    let (made, refused): (Vec<Reply>, _) = maps.into_iter().partition(|map| map.status == 200);
    assert_eq!(made.len(), 3);
    for map in refused {
        assert_eq!((map.status, map.header("retry-after")), (503, Some("2")));
        assert_holds(&map.text(), &["in vain for memory"]);
    }
}

#[tokio::test]
async fn a_map_counts_until_its_reader_has_it() {
    let (nomad, _) = gated(
        Synthetic {
            jobs: 10,
            allocations: 20_000,
        },
        |_| false,
    )
    .await;
    let proxy = proxy(&nomad.url).await;
    let mut reader = crowd::stalled_reader(&proxy.url, MAP, "a").await;
    reader.head().await;
    let held = proxy.metric("map_bytes").await;
    assert!(held > 0.9 * reader.rest().await.len() as f64);
    proxy.metric_reaches("map_bytes", 0.0).await;
}

async fn poll(proxy: &Proxy, token: usize, tag: &str) -> Reply {
    let request = lab::client().get(format!("{}{MAP}", proxy.url));
    lab::send(
        request
            .header("x-nomad-token", token)
            .header("if-none-match", tag),
    )
    .await
}

#[tokio::test]
async fn on_a_busy_cluster_a_map_that_is_the_same_gets_304_and_reads_no_job() {
    let index = AtomicU64::new(1);
    let nomad = Mock::start(move |request| {
        let allocations = if request.header("x-nomad-token") == Some("50") {
            40
        } else {
            20
        };
        let mut answer = Synthetic {
            jobs: 20,
            allocations,
        }
        .answer(&request);
        answer
            .headers_mut()
            .insert("x-nomad-index", index.fetch_add(1, Relaxed).into());
        std::future::ready(answer)
    })
    .await;
    let proxy = proxy(&nomad.url).await;
    let job_reads = || {
        nomad
            .take_seen()
            .iter()
            .filter(|request| request.path.starts_with("/v1/job/") || request.lookup().is_some())
            .count()
    };
    let maps = join_all((0..50).map(|token| poll(&proxy, token, "none"))).await;
    assert_eq!(
        job_reads(),
        50 * 20,
        "each caller has to be shown each job, once"
    );

    let tag = |token: usize| maps[token].header("etag").unwrap();
    for token in 0..50 {
        assert_eq!(poll(&proxy, token, tag(token)).await.status, 304);
    }
    assert_eq!(job_reads(), 0);
    assert_eq!(poll(&proxy, 50, tag(0)).await.status, 200);
}

#[tokio::test]
async fn a_lookup_is_tried_again_only_if_nomad_is_behind_the_event() {
    let cluster = Synthetic {
        jobs: 2,
        allocations: 2,
    };
    let misses = AtomicU64::new(0);
    let nomad = Mock::start(move |request| {
        std::future::ready(match request.lookup().map(|id| id.ends_with('0')) {
            None => {
                let line =
                    |number| json!({ "Index": 100 + number, "Events": [cluster.event(number)] });
                reply(200, &[], format!("{}\n{}\n", line(0), line(1)))
            }
            Some(true) if misses.fetch_add(1, Relaxed) < 2 => {
                reply(404, &[("x-nomad-index", "99")], "alloc not found")
            }
            Some(true) => cluster.answer(&request),
            Some(false) => reply(404, &[("x-nomad-index", "500")], "alloc not found"),
        })
    })
    .await;
    let proxy = proxy(&nomad.url).await;
    let fields = lab::cut(&proxy.get("/v1/event/stream", "").await.text()).1;
    assert_eq!(
        (&fields[0]["data"]["VolumeName"], fields[1].is_null()),
        (&"vol-0[0]".into(), true)
    );
    assert_eq!(nomad.take_lookups(), 3 + 1);
    eventually("the count", async || {
        (proxy.metric("nulls_total{cause=\"gone\"}").await == 1.0).then_some(())
    })
    .await;
}
