//! What Nomad is asked when blocking queries are sliced or shortened.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use lab::{Mock, Seen, crowd, reply};

use crate::proxy_with;

/// With three connections, even the first watcher finds them scarce.
const SCARCE: [&str; 2] = ["--max-upstream-connections", "3"];

/// Waits as long as it is told, and then answers with the index in the path.
async fn patient_nomad() -> Mock {
    Mock::start(async |request: Seen| {
        let millis = request
            .parameter("wait")
            .and_then(|wait| wait.strip_suffix("ms")?.parse().ok());
        tokio::time::sleep(Duration::from_millis(millis.unwrap_or(0))).await;
        match request.path.strip_prefix("/v1/index/") {
            Some("none") => reply(500, &[], "No cluster leader"),
            index => reply(404, &[("x-nomad-index", index.unwrap_or("7"))], "not found"),
        }
    })
    .await
}

fn waits(nomad: &Mock) -> Vec<String> {
    nomad
        .take_seen()
        .iter()
        .map(|request| request.parameter("wait").unwrap_or("none").to_owned())
        .collect()
}

#[tokio::test]
async fn each_turn_repeats_the_query_and_the_last_ends_with_the_callers_wait() {
    let nomad = patient_nomad().await;
    let proxy = proxy_with(&nomad.url, &["--max-upstream-connections", "10"]).await;
    let url = format!("{}/v1/jobs/statuses?index=7&wait=20s&a=%20", proxy.url);
    assert_eq!(
        lab::send(lab::client().post(url).body("jobs")).await.status,
        404
    );
    let seen = nomad.take_seen();
    let is_repeated =
        |request: &Seen| request.body == "jobs" && request.query.starts_with("index=7&a=%20&wait=");
    assert!(seen.iter().all(is_repeated), "{seen:?}");
    let millis = |request: &Seen| {
        request
            .parameter("wait")
            .unwrap()
            .trim_end_matches("ms")
            .parse()
            .unwrap()
    };
    let mut waits: Vec<u64> = seen.iter().map(millis).collect();
    waits.dedup();
    // A new process polls, and makes no slice until those of its predecessor have ended.
    assert!(matches!(waits[..], [1, 26, 8000, 1..8000]), "{waits:?}");
}

#[tokio::test]
async fn a_higher_index_or_none_is_the_answer() {
    let nomad = patient_nomad().await;
    let proxy = proxy_with(&nomad.url, &SCARCE).await;
    for (target, status) in [
        ("/v1/index/8?index=7", 404),
        ("/v1/index/none?index=7", 500),
    ] {
        assert_eq!(proxy.get(target, "").await.status, status);
        assert_eq!(waits(&nomad), ["1ms"]);
    }
}

#[tokio::test]
async fn a_query_goes_as_sent_while_there_is_room() {
    let nomad = patient_nomad().await;
    let proxy = proxy_with(&nomad.url, &[]).await;
    proxy.get("/v1/jobs?wait=5m&index=7", "").await;
    assert_eq!(nomad.take_seen()[0].query, "wait=5m&index=7");
}

#[tokio::test]
async fn max_wait_shortens_blocking_queries_and_nothing_else() {
    let nomad = patient_nomad().await;
    let proxy = proxy_with(&nomad.url, &["--max-wait", "50ms"]).await;
    for query in [
        "jobs?index=7",
        "jobs?index=7&wait=5m",
        "jobs?index=7&wait=0.01s",
        "jobs?wait=5m",
        "jobs?index=7&wait=soon",
        "event/stream?index=7",
    ] {
        proxy.get(&format!("/v1/{query}"), "").await;
    }
    assert_eq!(
        waits(&nomad),
        ["50ms", "50ms", "0.01s", "5m", "soon", "none"]
    );
}

/// Lets the first turn run its time, and answers it without news and with half a body. Later ones
/// get news.
async fn half_a_turn(is_cut: bool) -> Mock {
    let is_first = AtomicBool::new(true);
    Mock::start(move |request: Seen| {
        let is_first_turn = request.path == "/v1/jobs" && is_first.swap(false, Relaxed);
        async move {
            if !is_first_turn {
                return reply(200, &[("x-nomad-index", "8")], "news");
            }
            tokio::time::sleep(Duration::from_secs(2)).await;
            let (chunks, body) = tokio::sync::mpsc::channel(1);
            tokio::spawn(async move {
                chunks.send(Ok("half".into())).await.unwrap();
                tokio::time::sleep(Duration::from_millis(100)).await;
                if is_cut {
                    chunks
                        .send(Err(std::io::ErrorKind::ConnectionReset.into()))
                        .await
                        .unwrap();
                }
                chunks.closed().await;
            });
            let mut turn = lab::streamed(body);
            turn.headers_mut().insert("x-nomad-index", 7.into());
            turn
        }
    })
    .await
}

#[tokio::test]
async fn a_turn_that_freezes_in_its_body_ends_with_the_callers_wait() {
    let nomad = half_a_turn(false).await;
    let proxy = proxy_with(&nomad.url, &SCARCE).await;
    assert_eq!(
        proxy.get("/v1/jobs?index=7&wait=4s", "").await.text(),
        "news"
    );
    assert_eq!(waits(&nomad), ["1ms", "1ms"]);
}

#[tokio::test]
async fn a_turn_that_is_cut_in_its_body_is_tried_again_where_there_is_another_upstream() {
    let nomad = half_a_turn(true).await;
    let other = patient_nomad().await;
    let proxy = proxy_with(
        &nomad.url,
        &[SCARCE[0], SCARCE[1], "--upstream", &other.url],
    )
    .await;
    assert_eq!(proxy.get("/v1/jobs?index=7", "").await.text(), "news");

    let lone = half_a_turn(true).await;
    assert_eq!(
        proxy_with(&lone.url, &SCARCE)
            .await
            .get("/v1/jobs?index=7", "")
            .await
            .status,
        502
    );
}

#[tokio::test]
async fn a_watcher_that_waits_for_a_long_connection_keeps_its_place_and_hears_of_a_stop() {
    let large = bytes::Bytes::from("x".repeat(30 << 20));
    let nomad = Mock::start(move |_| {
        std::future::ready(reply(200, &[("x-nomad-index", "8")], large.clone()))
    })
    .await;
    let proxy = proxy_with(&nomad.url, &SCARCE).await;
    let mut stalled = crowd::stalled_reader(&proxy.url, "/v1/jobs", "a").await;
    stalled.head().await;
    let (answer, ()) = tokio::join!(proxy.get("/v1/jobs?index=7", "b"), async {
        proxy.metric_reaches("watchers_waiting", 1.0).await;
        assert_eq!(proxy.metric("watchers").await, 1.0);
        proxy.terminate();
    });
    assert_eq!((answer.status, answer.body.len()), (200, 30 << 20));
}
