//! Nomad can count connections that this process knows nothing of. No caller notices.

use futures_util::future::join_all;
use lab::{
    Cluster, PROTOCOLS, Pending,
    Protocol::{self, Http1, Http2},
    Proxy, crowd,
};

use crate::{assert_holds, proxy, proxy_with};

const LONG: &str = "upstream_connections{class=\"long\"}";

/// Beside 250 watchers, 300 short requests at once. Nobody may fail. All of it passes through the
/// proxy, because Nomad would refuse the test's own connections.
async fn serves_a_crowd(protocol: Protocol, proxy: &Proxy, cluster: &Cluster) {
    let get = |count, target: &str| {
        protocol.get(count, &format!("{}/v1/{target}", proxy.url), &cluster.token)
    };
    let now = get(1, "namespaces").remove(0).reply().await;
    let index = now.header("x-nomad-index").unwrap();
    let watchers = get(250, &format!("namespaces?index={index}"));
    for reply in join_all(get(300, "jobs").into_iter().map(Pending::reply)).await {
        assert_eq!(reply.status, 200, "{}", reply.text());
    }
    let name = format!("after-{index}");
    let write = lab::client().put(format!("{}/v1/namespace/{name}", proxy.url));
    let write = write
        .header("x-nomad-token", &cluster.token)
        .json(&serde_json::json!({ "Name": name }));
    assert_eq!(lab::send(write).await.status, 200);
    for watcher in watchers {
        assert_holds(&watcher.reply().await.text(), &[&name]);
    }
}

#[tokio::test]
async fn restarts_under_250_watchers_fail_nobody() {
    crowd::allow_many_files();
    let cluster = Cluster::start().await;
    // Nothing wakes these, so Nomad goes on counting what each process leaves behind.
    let quiet = |protocol: Protocol, proxy: &Proxy| {
        protocol.get(
            250,
            &format!("{}/v1/nodes?index=999999", proxy.url),
            &cluster.token,
        )
    };
    let mut current = proxy(&cluster.url).await;
    for (protocol, stop) in [
        (Http1, Proxy::terminate as fn(&Proxy)),
        (Http2, Proxy::kill),
        (Http1, Proxy::kill),
    ] {
        let _watchers = quiet(protocol, &current);
        lab::eventually("all holds to be taken", async || {
            (current.metric(LONG).await >= 64.0).then_some(())
        })
        .await;
        stop(&current);
        current.exit().await;
        current = proxy(&cluster.url).await;
        serves_a_crowd(protocol, &current, &cluster).await;
    }
}

#[tokio::test]
async fn connections_that_nomad_has_lost_are_left_unused_and_the_log_says_so() {
    crowd::allow_many_files();
    let cluster = Cluster::start().await;
    let target = format!(
        "/v1/client/fs/cat/{}",
        crowd::large_file(&cluster, 1 << 30).await
    );
    let first = proxy(&cluster.url).await;
    let mut downloads =
        join_all((0..30).map(|_| crowd::stalled_reader(&first.url, &target, &cluster.token))).await;
    join_all(downloads.iter_mut().map(|download| download.head())).await;
    first.kill();
    first.exit().await;

    let second = proxy(&cluster.url).await;
    for protocol in PROTOCOLS {
        serves_a_crowd(protocol, &second, &cluster).await;
    }
    let warning = second.logged("Nomad counts more connections").await;
    assert_holds(
        &warning,
        &["WARN", "restart that agent", "http_max_conns_per_client"],
    );
    second
        .metric_reaches("upstream_lost_connections", 0.0)
        .await;
}

#[tokio::test]
async fn sigterm_ends_event_streams_at_once() {
    let cluster = Cluster::start().await;
    let proxy = proxy_with(&cluster.url, &["--drain-timeout", "1h"]).await;
    let mut streams = Vec::new();
    for protocol in PROTOCOLS {
        let stream = protocol
            .get(1, &format!("{}/v1/event/stream", proxy.url), &cluster.token)
            .remove(0);
        streams.push(stream.head().await);
    }
    proxy.terminate();
    for stream in streams {
        assert!(
            lab::in_time(stream.bytes()).await.is_err(),
            "its caller must see that it was cut"
        );
    }
    assert!(proxy.exit().await.success());
}
