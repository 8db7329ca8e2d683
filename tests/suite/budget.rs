//! Nomad's limit of 100 connections per address, on a stock Nomad with default flags.

use futures_util::future::join_all;
use lab::{
    Cluster, Mock, Options, PROTOCOLS, Pending,
    Protocol::{self, Http1, Http2},
    Proxy, Wire, crowd, eventually,
    jobs::{self, per_alloc},
    reply,
};
use serde_json::{Value, json};

use crate::{assert_holds, data_volume, proxy, proxy_with, text};

const LONG: &str = "upstream_connections{class=\"long\"}";
const REFUSAL: &str = "Too many concurrent connections";

async fn with_a_job(options: Options) -> Cluster {
    let cluster = Cluster::with(options).await;
    cluster
        .run(&jobs::job(
            "default",
            "web",
            2,
            json!({ "data": per_alloc("host", "data") }),
        ))
        .await;
    cluster
}

fn assert_nomad_refused_nobody(cluster: &Cluster) {
    assert!(!cluster.log().contains(REFUSAL));
}

async fn burst(protocol: Protocol, proxy: &Proxy, token: &str) {
    crowd::allow_many_files();
    // A different bearer beside the token gives each request a cache of its own, and so a lookup.
    let requests = protocol.start(1000, |client, number| {
        client
            .get(format!("{}/v1/allocations", proxy.url))
            .header("x-nomad-token", token)
            .bearer_auth(number)
    });
    for reply in join_all(requests.into_iter().map(Pending::reply)).await {
        assert_eq!(reply.status, 200, "{}", reply.text());
        assert!(data_volume(&reply.json()[0]).is_string());
    }
}

async fn reader(cluster: &Cluster, name: &str) -> String {
    cluster
        .token_with(
            name,
            r#"namespace "default" { capabilities = ["list-jobs", "read-job", "read-fs"] }"#,
        )
        .await
}

#[tokio::test]
async fn a_thousand_watchers_take_turns_and_each_gets_nomads_own_answer() {
    a_thousand_watchers(Http1).await;
}

#[tokio::test]
async fn a_thousand_watchers_do_so_over_http2() {
    a_thousand_watchers(Http2).await;
}

async fn a_thousand_watchers(protocol: Protocol) {
    let cluster = with_a_job(Options::default()).await;
    let proxy = proxy_with(&cluster.url, &["--drain-timeout", "1h"]).await;
    burst(protocol, &proxy, &cluster.token).await;
    let watchers = crowd::watchers(protocol, &proxy.url, &cluster, 1000).await;
    proxy.metric_reaches("watchers", 1000.0).await;
    burst(protocol, &proxy, &cluster.token).await;

    let statuses = lab::client().post(format!(
        "{}/v1/jobs/statuses?index=999999&wait=5s",
        proxy.url
    ));
    let statuses = statuses
        .header("x-nomad-token", &cluster.token)
        .json(&json!({ "Jobs": [{ "ID": "web", "Namespace": "default" }] }));
    let start = std::time::Instant::now();
    let (statuses, behind, stranger, never_blocks, (missing, waited)) = tokio::join!(
        lab::send(statuses),
        proxy.get("/v1/allocations?index=1", &cluster.token),
        proxy.get("/v1/jobs?index=999999", ""),
        proxy.get(
            "/v1/operator/scheduler/configuration?index=999999",
            &cluster.token
        ),
        async {
            (
                proxy
                    .get("/v1/job/absent?index=999999&wait=5s", &cluster.token)
                    .await,
                start.elapsed(),
            )
        },
    );
    assert_eq!(
        (
            &statuses.json()[0]["ID"],
            data_volume(&behind.json()[0]).is_string()
        ),
        (&json!("web"), true)
    );
    assert_eq!(
        (stranger.status, never_blocks.status, missing.status),
        (403, 200, 404)
    );
    assert!(
        missing.header("x-nomad-index").is_some() && waited.as_secs() >= 5,
        "a wait never ends early"
    );

    // Until slices begin, a new caller's query goes to Nomad whole, and Nomad checks its token once.
    let has_slices = async || (proxy.metric(LONG).await > 30.0).then_some(());
    eventually("slices", has_slices).await;
    let token = reader(&cluster, "revoked").await;
    let mut revoked = Wire::get(
        &proxy.url,
        "/v1/jobs?index=999999",
        &format!("X-Nomad-Token: {token}\r\n"),
    )
    .await;
    proxy.metric_reaches("watchers", 1001.0).await;
    cluster
        .api("DELETE", "/v1/acl/policy/revoked", Value::Null)
        .await;
    assert_holds(&revoked.head().await, &["HTTP/1.1 403"]);
    assert!(
        proxy.metric("watchers_waiting").await > 0.0
            && proxy.metric("watcher_round_seconds_count").await > 0.0
    );
    crowd::wake(&cluster, watchers).await;

    let watchers = crowd::watchers(protocol, &proxy.url, &cluster, 300).await;
    proxy.metric_reaches("watchers", 300.0).await;
    proxy.terminate();
    for watcher in watchers {
        let reply = watcher.reply().await;
        assert!(reply.header("x-nomad-index").is_some() && reply.text().contains("woken-"));
    }
    assert!(
        eventually("the exit", async || proxy.exit_status())
            .await
            .success()
    );
    assert_nomad_refused_nobody(&cluster);
}

#[tokio::test]
async fn a_crowd_that_has_left_keeps_only_the_queries_that_went_as_sent() {
    let cluster = Cluster::start().await;
    let proxy = proxy(&cluster.url).await;
    let mut crowd = crowd::watchers(Http1, &proxy.url, &cluster, 4).await;
    proxy.metric_reaches(LONG, 4.0).await;
    crowd.extend(crowd::watchers(Http2, &proxy.url, &cluster, 200).await);
    proxy.metric_reaches(LONG, 64.0).await;
    proxy.metric_reaches("watchers", 204.0).await;
    drop(crowd);
    proxy.metric_reaches("watchers", 0.0).await;
    proxy.metric_reaches(LONG, 4.0).await;
    assert_eq!(proxy.metric("upstream_abandoned_connections").await, 4.0);
    crowd::wake(
        &cluster,
        crowd::watchers(Http1, &proxy.url, &cluster, 100).await,
    )
    .await;
    assert_nomad_refused_nobody(&cluster);

    let _direct = crowd::watchers(Http1, &cluster.url, &cluster, 101).await;
    eventually("the words that a refusal would have logged", async || {
        cluster.log().contains(REFUSAL).then_some(())
    })
    .await;
}

#[tokio::test]
async fn five_thousand_watchers_wake_with_both_limits_lifted() {
    crowd::allow_many_files();
    let cluster = Cluster::with(Options {
        extra_hcl: "limits { http_max_conns_per_client = 0 }",
        ..Options::default()
    })
    .await;
    let proxy = proxy_with(&cluster.url, &["--max-upstream-connections", "0"]).await;
    let watchers = crowd::watchers(Http1, &proxy.url, &cluster, 5000).await;
    proxy.metric_reaches(LONG, 5000.0).await;
    crowd::wake(&cluster, watchers).await;
    assert_eq!(proxy.metric("slices_total").await, 0.0);
}

#[tokio::test]
async fn only_the_streams_that_nomad_counts_are_limited() {
    crowd::allow_many_files();
    for (version, expected) in [(lab::CURRENT, 300), ("1.9.7", 77)] {
        let cluster = Cluster::of_version(version).await;
        let proxy = proxy(&cluster.url).await;
        let stub = cluster
            .run(&jobs::scripted(
                jobs::job("default", "shell", 1, json!({})),
                "exec sleep 86400",
            ))
            .await
            .remove(0);
        let mut open = Vec::new();
        let tokens =
            join_all(["a", "b", "c", "d", "e", "f"].map(|name| reader(&cluster, name))).await;
        for token in tokens.iter().cycle().take(300) {
            let mut stream = Wire::get(
                &proxy.url,
                "/v1/event/stream?topic=Job",
                &format!("X-Nomad-Token: {token}\r\n"),
            )
            .await;
            if stream.head().await.starts_with("HTTP/1.1 200") {
                open.push(stream);
            } else {
                stream
                    .until("nomad-enrich: the 78 connections for streams are taken")
                    .await;
            }
        }
        assert_eq!(open.len(), expected);
        let mut sessions = Vec::new();
        for _ in 0..130 {
            let (session, head) = crowd::exec(&proxy.url, &cluster.token, text(&stub["ID"])).await;
            assert_holds(&head, &["HTTP/1.1 101"]);
            sessions.push(session);
        }
        let counted = if expected == 77 { 77.0 } else { 0.0 };
        proxy.metric_reaches(LONG, counted).await;
        assert_eq!(
            proxy.metric("upstream_uncounted_connections").await,
            130.0 + expected as f64 - counted
        );

        let watchers = crowd::watchers(Http1, &proxy.url, &cluster, 30).await;
        eventually("second turns", async || {
            (proxy.metric("slices_total").await > 0.0).then_some(())
        })
        .await;
        crowd::wake(&cluster, watchers).await;
        cluster
            .register(&jobs::job("default", "news", 0, json!({})))
            .await;
        for stream in &mut open {
            stream.until("\"news\"").await;
        }
        assert_nomad_refused_nobody(&cluster);
    }
}

#[tokio::test]
async fn slow_downloads_leave_room_for_short_requests_and_for_other_callers() {
    let cluster = Cluster::start().await;
    let proxy = proxy(&cluster.url).await;
    let target = format!(
        "/v1/client/fs/cat/{}",
        crowd::large_file(&cluster, 1 << 30).await
    );

    let mut downloads =
        join_all((0..86).map(|_| crowd::stalled_reader(&proxy.url, &target, &cluster.token))).await;
    proxy.metric_reaches("queued_requests", 11.0).await;
    proxy.metric_reaches(LONG, 75.0).await;
    let mut other =
        crowd::stalled_reader(&proxy.url, &target, &reader(&cluster, "other").await).await;
    assert_holds(&other.head().await, &["HTTP/1.1 200"]);
    for number in 0..10 {
        downloads.push(
            crowd::stalled_reader(
                &proxy.url,
                &target,
                &reader(&cluster, &format!("r{number}")).await,
            )
            .await,
        );
    }
    proxy.metric_reaches(LONG, 80.0).await;
    for target in [
        "/v1/jobs",
        "/v1/allocations",
        "/v1/jobs?index=1",
        "/_enrich/ready",
    ] {
        assert_eq!(
            proxy.get(target, &cluster.token).await.status,
            200,
            "{target}"
        );
    }
    assert_eq!(proxy.metric("queue_timeouts_total").await, 0.0);
    assert_nomad_refused_nobody(&cluster);
}

#[tokio::test]
async fn a_large_answer_that_finds_no_long_connection_waits_for_one_and_arrives_whole() {
    let large = bytes::Bytes::from("x".repeat(30 << 20));
    let nomad = Mock::start(move |request| {
        std::future::ready(reply(
            200,
            &[],
            large.slice(..request.path[4..].parse::<usize>().unwrap()),
        ))
    })
    .await;
    let proxy = proxy_with(&nomad.url, &["--max-upstream-connections", "3"]).await;
    let mut first = crowd::stalled_reader(&proxy.url, "/v1/30000000", "a").await;
    first.head().await;
    let (second, ()) = tokio::join!(proxy.get("/v1/20000000", "b"), async {
        proxy.metric_reaches("queued_requests", 1.0).await;
        assert_eq!(proxy.get("/v1/200000", "c").await.body.len(), 200_000);
        drop(first);
    });
    assert_eq!(second.body.len(), 20_000_000);
}

#[tokio::test]
async fn near_the_limit_of_open_files_a_watcher_is_told_at_once() {
    let nomad = Mock::start(async |_| std::future::pending().await).await;
    for protocol in PROTOCOLS {
        let mut limited = std::process::Command::new("/bin/sh");
        let script = "ulimit -n 400; exec \"$0\" --upstream $1";
        let proxy =
            Proxy::start(
                limited
                    .env_clear()
                    .args(["-c", script, crate::BINARY, &nomad.url]),
            )
            .await;
        let _watchers = protocol.get(140, &format!("{}/v1/jobs?index=7", proxy.url), "a");
        proxy.metric_reaches("watchers", 140.0).await;
        let refused = proxy.get("/v1/jobs?index=7", "a").await;
        assert_eq!(
            (refused.status, refused.header("connection")),
            (503, Some("close"))
        );
        assert_holds(&refused.text(), &["no room", "open files"]);
    }
}
