//! Several upstreams and stale connections: a write is never sent twice.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lab::{Cluster, Gate, Mock, Protocol::Http1, Proxy, Wire, WireServer, crowd, free_port, reply};

use crate::{assert_holds, proxy, proxy_with};

#[tokio::test]
async fn a_dead_upstream_is_skipped_and_comes_back_by_itself() {
    let port = free_port();
    let spare = Mock::start(async |_| reply(200, &[], "second")).await;
    let first_url = format!("http://127.0.0.1:{port}");
    let proxy = proxy_with(&first_url, &["--upstream", &spare.url]).await;
    let write = lab::send(
        lab::client()
            .put(format!("{}/v1/jobs", proxy.url))
            .body("job"),
    )
    .await;
    let bodies: Vec<_> = spare
        .take_seen()
        .into_iter()
        .filter(|seen| seen.method == "PUT")
        .map(|seen| seen.body)
        .collect();
    assert_eq!(
        (write.text(), bodies),
        ("second".into(), vec!["job".into()])
    );
    assert_eq!(proxy.metric("upstreams_down").await, 1.0);
    assert_eq!(proxy.get("/_enrich/ready", "").await.status, 200);

    let first = Mock::on_port(port, async |_| reply(200, &[], "first")).await;
    proxy.logged("upstream is back").await;
    assert_eq!(proxy.get("/v1/jobs", "").await.text(), "first");
    drop(first);
    assert_eq!(proxy.get("/v1/jobs", "").await.text(), "second");
    let second_url = spare.url.clone();
    drop(spare);
    assert_holds(
        &proxy.get("/v1/jobs", "").await.text(),
        &[&first_url, &second_url],
    );
}

#[tokio::test]
async fn only_a_plain_read_is_repeated_after_a_stale_connection() {
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    for (request, is_repeated) in [
        ("GET /v1/jobs HTTP/1.1\r\nhOsT: lab\r\n\r\n", true),
        ("HEAD /v1/jobs HTTP/1.1\r\n\r\n", true),
        ("GET /v1/jobs HTTP/1.1\r\nContent-Length: 1\r\n\r\nx", false),
        ("PUT /v1/system/gc HTTP/1.1\r\n\r\n", false),
        ("DELETE /v1/job/x HTTP/1.1\r\n\r\n", false),
        (
            "GET /v1/client/allocation/x/restart HTTP/1.1\r\n\r\n",
            false,
        ),
        ("GET /v1/client/gc HTTP/1.1\r\n\r\n", false),
    ] {
        let mut caller = Wire::get(&proxy.url, "/", "").await;
        let (mut upstream, _) = nomad.request().await;
        upstream.send("HTTP/1.1 204 No Content\r\n\r\n").await;
        caller.head().await;

        caller.send(request).await;
        let first = upstream.head().await;
        drop(upstream);
        if is_repeated {
            // It fails again, on a new connection, and that is final.
            assert_eq!(nomad.request().await.1, first);
        }
        assert!(caller.head().await.starts_with("HTTP/1.1 502"), "{request}");
        assert!(nomad.has_no_caller().await, "{request}");
    }
}

#[tokio::test]
async fn a_connection_that_closed_while_idle_is_not_used_for_a_write() {
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    let mut caller = Wire::connect(&proxy.url).await;
    for _ in 0..2 {
        caller
            .send("PUT /v1/jobs HTTP/1.1\r\nContent-Length: 0\r\n\r\n")
            .await;
        let (mut upstream, _) = nomad.request().await;
        upstream.send("HTTP/1.1 204 No Content\r\n\r\n").await;
        assert!(caller.head().await.starts_with("HTTP/1.1 204"));
        drop(upstream);
        assert!(nomad.has_no_caller().await);
    }
}

async fn health_becomes(proxy: &Proxy, url: &str, value: f64) {
    proxy
        .metric_reaches(&format!("upstream_healthy{{upstream=\"{url}\"}}"), value)
        .await;
}

async fn answering_server(proxy: &Proxy, token: &str) -> String {
    crate::text(&proxy.get("/v1/agent/members", token).await.json()["ServerName"]).into()
}

#[tokio::test]
async fn reads_and_watchers_leave_a_frozen_server_and_return() {
    let (cluster, others) = Cluster::of_servers(3).await;
    // A follower, so that the others need no election.
    let position = usize::from(
        cluster.get("/v1/status/leader").await == format!("127.0.0.1:{}", others[0].ports.rpc),
    );
    let sick = &others[position];
    let name = format!("server-{}", position + 1);
    let proxy = proxy_with(&sick.url, &["--upstream", &cluster.url]).await;
    lab::eventually("the first upstream", async || {
        (answering_server(&proxy, &cluster.token).await == name).then_some(())
    })
    .await;
    let watchers = crowd::watchers(Http1, &proxy.url, &cluster, 100).await;
    proxy.metric_reaches("watchers", 100.0).await;

    let count = |text: &str| {
        proxy
            .log()
            .lines()
            .filter(|line| line.contains(text) && line.contains(&sick.url))
            .count()
    };
    let before = (count("upstream is down"), count("upstream is back"));
    sick.freeze();
    assert_eq!(answering_server(&proxy, &cluster.token).await, "server-0");
    assert_holds(&proxy.logged("no answer to agent/health").await, &["WARN"]);
    assert_eq!(proxy.get("/_enrich/ready", "").await.status, 200);
    crowd::wake(&cluster, watchers).await;

    sick.thaw();
    health_becomes(&proxy, &sick.url, 1.0).await;
    assert_eq!(answering_server(&proxy, &cluster.token).await, name);
    assert_eq!(
        (count("upstream is down"), count("upstream is back")),
        (before.0 + 1, before.1 + 1)
    );
}

#[tokio::test]
async fn a_client_that_is_cut_off_from_its_servers_is_passed_over_and_is_not_ready() {
    let ((mut cluster, nodes), other) = tokio::join!(Cluster::with_nodes(1), Cluster::start());
    let client = &nodes[0].agent.url;
    let pair = proxy_with(client, &["--upstream", &other.url]).await;
    let lone = proxy_with(client, &[]).await;
    for is_killed in [false, true] {
        for proxy in [&pair, &lone] {
            health_becomes(proxy, client, 1.0).await;
            lab::eventually("readiness", async || {
                (proxy.get("/_enrich/ready", "").await.status == 200).then_some(())
            })
            .await;
        }
        if is_killed {
            cluster.agent.kill()
        } else {
            cluster.agent.freeze()
        }
        assert_eq!(lone.get("/_enrich/ready", "").await.status, 503);
        for proxy in [&pair, &lone] {
            health_becomes(proxy, client, 0.0).await;
            assert_holds(&proxy.logged("status/leader").await, &["WARN", client]);
        }
        assert_eq!(pair.get("/v1/jobs", &other.token).await.status, 200);
        assert_eq!(pair.get("/_enrich/ready", "").await.status, 200);
        if !is_killed {
            cluster.agent.thaw();
        }
    }
}

#[tokio::test]
async fn a_server_without_a_leader_is_used_only_when_none_is_well() {
    let (mut cluster, alone) = tokio::join!(Cluster::start(), Cluster::leaderless_server());
    let proxy = proxy_with(&alone.url, &["--upstream", &cluster.url]).await;
    assert_eq!(proxy.get("/v1/jobs", &cluster.token).await.status, 200);
    health_becomes(&proxy, &alone.url, 0.0).await;
    assert_eq!(proxy.get("/_enrich/ready", "").await.status, 200);

    cluster.agent.kill();
    assert_eq!(
        proxy.get("/v1/status/leader?stale", "").await.text(),
        "\"\""
    );
    assert_eq!(proxy.get("/_enrich/ready", "").await.status, 503);
}

#[tokio::test]
async fn a_write_leaves_an_upstream_that_drops_connection_attempts_but_not_one_that_has_it() {
    let (first, second) = tokio::join!(
        Mock::start(async |_| reply(200, &[], "first")),
        Mock::start(async |_| reply(200, &[], "second"))
    );
    let mut gate = Gate::start(&first.url);
    let proxy = proxy_with(&gate.url, &["--upstream", &second.url]).await;
    let write = async |proxy: &Proxy| {
        lab::send(lab::client().put(format!("{}/v1/jobs", proxy.url)))
            .await
            .text()
    };
    assert_eq!(write(&proxy).await, "first");
    gate.shut().await;
    assert_eq!(
        (proxy.get("/v1/jobs", "").await.text(), write(&proxy).await),
        ("second".into(), "second".into())
    );

    let (release, released) = tokio::sync::watch::channel(false);
    let has_write = AtomicBool::new(false);
    // It passes its health checks until it has the write, and from then on answers nothing.
    let slow = Mock::start(move |request| {
        let is_slow =
            has_write.fetch_or(request.method == "PUT", Relaxed) || request.method == "PUT";
        let mut released = released.clone();
        async move {
            released
                .wait_for(|is_released| *is_released || !is_slow)
                .await
                .unwrap();
            reply(200, &[], "slow")
        }
    })
    .await;
    let proxy = proxy_with(&slow.url, &["--upstream", &second.url]).await;
    second.take_seen();
    let (answer, ()) = tokio::join!(write(&proxy), async {
        health_becomes(&proxy, &slow.url, 0.0).await;
        assert_eq!(proxy.get("/v1/jobs", "").await.text(), "second");
        release.send(true).unwrap();
    });
    let writes = |mock: &Mock| {
        mock.take_seen()
            .iter()
            .filter(|seen| seen.method == "PUT")
            .count()
    };
    assert_eq!(answer, "slow");
    assert_eq!([writes(&slow), writes(&second)], [1, 0]);
}

#[tokio::test]
async fn a_watcher_survives_a_rolling_restart() {
    let start = |port| {
        Mock::on_port(port, async |seen| match seen.parameter("index") {
            Some(_) => std::future::pending().await,
            None => reply(200, &[], ""),
        })
    };
    let ports = [free_port(), free_port()];
    let (first, second) = tokio::join!(start(ports[0]), start(ports[1]));
    let first_url = first.url.clone();
    let proxy = proxy_with(&first_url, &["--upstream", &second.url]).await;
    let restarts = async {
        proxy
            .metric_reaches("upstream_connections{class=\"long\"}", 1.0)
            .await;
        drop(first);
        health_becomes(&proxy, &first_url, 0.0).await;
        let first = Mock::on_port(ports[0], async |_| {
            reply(200, &[("x-nomad-index", "8")], "news")
        })
        .await;
        health_becomes(&proxy, &first_url, 1.0).await;
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        drop(second);
        first
    };
    assert_eq!(
        tokio::join!(proxy.get("/v1/jobs?index=7", ""), restarts)
            .0
            .text(),
        "news"
    );
}
