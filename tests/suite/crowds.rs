//! One caller that leaks, cancels or stalls is not noticed by the next, at any memory limit and over
//! either version of HTTP.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use lab::{
    Mock, PROTOCOLS, Pending,
    Protocol::{self, Http2},
    Proxy, Seen, Wire, crowd, eventually, reply,
    synthetic::Synthetic,
};

use crate::{data_volume, proxy, proxy_with};

const SMALL: [&str; 2] = ["--memory-limit", "64MiB"];
const LARGE: [&str; 2] = ["--memory-limit", "512MiB"];

/// Its streams and files never end, and a watcher at index 7 never hears of a change.
async fn nomad(allocations: usize) -> Mock {
    Mock::start(move |request: Seen| async move {
        if request.path == "/v1/event/stream" || request.path.starts_with("/v1/client/fs/") {
            let (chunks, body) = tokio::sync::mpsc::channel(1);
            let pause = Duration::from_millis(if request.path.contains("/fs/") {
                20
            } else {
                10_000
            });
            tokio::spawn(async move {
                while chunks.send(Ok(Bytes::from("{}\n"))).await.is_ok() {
                    tokio::time::sleep(pause).await;
                }
            });
            lab::streamed(body)
        } else if request.parameter("index") == Some("7") {
            let millis = request
                .parameter("wait")
                .and_then(|wait| wait.strip_suffix("ms")?.parse().ok());
            tokio::time::sleep(Duration::from_millis(millis.unwrap_or(300_000))).await;
            reply(200, &[("x-nomad-index", "7")], "[]")
        } else if request.method == "POST" {
            reply(200, &[], format!("got {}", request.body.len()))
        } else {
            Synthetic {
                jobs: 10,
                allocations,
            }
            .answer(&request)
        }
    })
    .await
}

async fn another_caller_is_served_in_every_way(protocol: Protocol, proxy: &Proxy) {
    let get = |target: &str| {
        protocol
            .get(1, &format!("{}{target}", proxy.url), "other")
            .remove(0)
    };
    for target in [
        "/_enrich/health",
        "/v1/jobs",
        "/v1/jobs?index=7&wait=100ms",
        "/_enrich/v1/volumes",
    ] {
        let reply = get(target).reply().await;
        assert_eq!(reply.status, 200, "{protocol:?} {target}: {}", reply.text());
    }
    assert!(data_volume(&get("/v1/allocations").reply().await.json()[0]).is_string());
    for target in ["/v1/event/stream", "/v1/client/fs/logs/x?follow=true"] {
        assert_eq!(
            get(target).head().await.status(),
            200,
            "{protocol:?} {target}"
        );
    }
    let upload = protocol
        .post(1, &format!("{}/v1/jobs", proxy.url), "other", 200_000)
        .remove(0);
    assert_eq!(upload.reply().await.text(), "got 200000");
}

#[tokio::test]
async fn a_token_that_leaks_event_streams_leaves_room() {
    crowd::allow_many_files();
    let cluster = lab::Cluster::start().await;
    let leaky = cluster
        .token_with("leaky", r#"namespace "default" { policy = "read" }"#)
        .await;
    for (flags, count) in [(LARGE, 4000), (SMALL, 50)] {
        for protocol in PROTOCOLS {
            let proxy = proxy_with(&cluster.url, &flags).await;
            let get = |count, target: &str, token: &str| {
                protocol.get(count, &format!("{}{target}", proxy.url), token)
            };
            let events = "/v1/event/stream?topic=Job";
            let leaked = join_all(get(count, events, &leaky).into_iter().map(Pending::head)).await;
            assert!(leaked.iter().any(|head| head.status() == 200));
            for target in [
                "/_enrich/health",
                events,
                "/v1/jobs",
                "/v1/jobs?index=999&wait=100ms",
                "/_enrich/v1/volumes",
            ] {
                let head = get(1, target, &cluster.token).remove(0).head().await;
                assert_eq!(head.status(), 200, "{protocol:?} {target}");
            }
        }
    }
}

#[tokio::test]
async fn a_token_that_leaks_watchers_leaves_room() {
    crowd::allow_many_files();
    let nomad = nomad(20).await;
    for protocol in PROTOCOLS {
        let proxy = proxy_with(&nomad.url, &SMALL).await;
        let _leaked = protocol.get(2000, &format!("{}/v1/jobs?index=7", proxy.url), "leaky");
        eventually("refusals", async || {
            proxy.log().contains("status=503").then_some(())
        })
        .await;
        another_caller_is_served_in_every_way(protocol, &proxy).await;
    }
}

#[tokio::test]
async fn sockets_that_say_nothing_give_way() {
    crowd::allow_many_files();
    let nomad = nomad(20).await;
    let proxy = proxy_with(&nomad.url, &SMALL).await;
    let mut silent = join_all((0..800).map(|_| Wire::connect(&proxy.url))).await;
    let start = std::time::Instant::now();
    assert_eq!(silent[0].rest().await, "");
    assert!(
        start.elapsed().as_secs() < 19,
        "only its usual timeout closed it"
    );
    for protocol in PROTOCOLS {
        another_caller_is_served_in_every_way(protocol, &proxy).await;
    }
}

#[tokio::test]
async fn cancelled_streams_of_a_growing_file_leave_room() {
    let nomad = nomad(20).await;
    for protocol in PROTOCOLS {
        let proxy = proxy_with(&nomad.url, &SMALL).await;
        for _ in 0..12 {
            let url = format!("{}/v1/client/fs/stream/x", proxy.url);
            protocol.get(1, &url, "hasty").remove(0).head().await;
        }
        // The last was past its caller's share.
        proxy
            .metric_reaches("upstream_abandoned_connections", 11.0)
            .await;
        another_caller_is_served_in_every_way(protocol, &proxy).await;
    }
}

#[tokio::test]
async fn uploads_on_one_http2_connection_all_arrive() {
    let nomad = nomad(0).await;
    for (flags, count, size) in [(LARGE, 95, 1_300_000), (SMALL, 25, 500_000)] {
        let proxy = proxy_with(&nomad.url, &flags).await;
        let mut node = std::process::Command::new("node");
        node.args([
            "tests/browser/uploads.js",
            &proxy.url,
            &count.to_string(),
            &size.to_string(),
        ]);
        assert_eq!(
            crate::finish(node).await.1,
            format!("got {size}\n").repeat(count)
        );
        assert_eq!(proxy.metric("queue_timeouts_total").await, 0.0);
        nomad.take_seen();
    }
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

#[tokio::test]
async fn requests_that_are_cancelled_together_do_not_end_their_http2_connection() {
    let nomad = Mock::start(async |_| reply(200, &[], "still here")).await;
    let proxy = proxy(&nomad.url).await;
    // GET, http, the path and the authority, in HPACK.
    let request = |stream| frame(1, 5, stream, b"\x82\x86\x04\x08/v1/jobs\x01\x03lab");
    let cancel = |stream| frame(3, 0, stream, &8u32.to_be_bytes());
    let mut bytes = [
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
        frame(4, 0, 0, &[]),
    ]
    .concat();
    for stream in (1..).step_by(2).take(199) {
        bytes.extend([request(stream), cancel(stream)].concat());
    }
    bytes.extend(request(401));
    let mut caller = Wire::connect(&proxy.url).await;
    caller.send(bytes).await;
    caller.until("still here").await;
}

#[tokio::test]
async fn a_map_that_an_http2_caller_never_reads_is_let_go() {
    let nomad = nomad(5000).await;
    let proxy = proxy(&nomad.url).await;
    let map = Http2
        .get(1, &format!("{}/_enrich/v1/volumes", proxy.url), "a")
        .remove(0)
        .head()
        .await;
    assert!(proxy.metric("map_bytes").await > 0.0);
    proxy.metric_reaches("map_bytes", 0.0).await;
    assert!(map.bytes().await.is_err());
}

#[tokio::test]
async fn streams_of_many_callers_and_unread_answers_to_writes_leave_room() {
    let nomad = Mock::start(async |request: Seen| {
        let (chunks, body) = tokio::sync::mpsc::channel(1);
        chunks
            .try_send(Ok(Bytes::from(vec![b'\n'; 70_000])))
            .unwrap();
        if request.path == "/v1/event/stream" {
            tokio::spawn(async move { chunks.closed().await });
        }
        lab::streamed(body)
    })
    .await;
    let proxy = proxy_with(
        &nomad.url,
        &[SMALL[0], SMALL[1], "--max-upstream-connections", "0"],
    )
    .await;
    let url = |target: &str| format!("{}{target}", proxy.url);
    let streams = Protocol::Http1.start(40, |client, token| {
        client
            .get(url("/v1/event/stream"))
            .header("x-nomad-token", token)
    });
    let _streams = join_all(streams.into_iter().map(Pending::head)).await;
    let mut unread = Vec::new();

    for _ in 0..40 {
        unread.push(
            Pending::start(
                Http2
                    .client()
                    .post(url("/v1/jobs"))
                    .header("x-nomad-token", "writer"),
            )
            .head()
            .await,
        );
    }
    assert!(unread.iter().all(|head| head.status() == 200));
    assert_eq!(proxy.get("/v1/jobs", "other").await.body.len(), 70_000);
}

#[tokio::test]
async fn without_a_cap_a_refused_read_is_tried_again_at_a_gentle_pace() {
    let refusal =
        "Your IP is issuing too many concurrent connections, please rate limit your calls\n";
    let start = std::time::Instant::now();
    let nomad = Mock::start(move |_| {
        let is_over = start.elapsed().as_secs() >= 2;
        std::future::ready(if is_over {
            reply(200, &[], "[]")
        } else {
            reply(429, &[], refusal)
        })
    })
    .await;
    let proxy = proxy_with(&nomad.url, &["--max-upstream-connections", "0"]).await;
    assert_eq!(proxy.get("/v1/jobs", "").await.status, 200);
    assert!(nomad.take_seen().len() <= 12);
}
