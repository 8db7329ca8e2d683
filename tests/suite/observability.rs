//! Health, readiness, metrics and the log.

use std::io::Write;

use lab::{Mock, Proxy, Wire, free_port, reply, synthetic::Synthetic};
use serde_json::Value;

use crate::{assert_holds, command, finish, proxy};

#[tokio::test]
async fn health_is_about_the_process_and_ready_about_nomad() {
    for (status, expected) in [(200, 200), (401, 200), (403, 200), (500, 503), (429, 503)] {
        let nomad = Mock::start(move |_| async move { reply(status, &[], "") }).await;
        let proxy = proxy(&nomad.url).await;
        assert_eq!(proxy.get("/_enrich/ready", "secret").await.status, expected);
        let probe = nomad.take_seen().remove(0);
        assert_eq!(
            (probe.path.as_str(), probe.header("x-nomad-token")),
            ("/v1/agent/health", None)
        );
    }
    let proxy = proxy("127.0.0.1:1").await;
    for (target, status) in [("health", 200), ("ready", 503), ("absent", 404)] {
        assert_eq!(
            proxy.get(&format!("/_enrich/{target}"), "").await.status,
            status
        );
    }
    let port = proxy.url.rsplit(':').next().unwrap();
    assert_eq!(
        finish(command(&["health", "--listen", &format!("0.0.0.0:{port}")]))
            .await
            .0,
        0
    );
    let (status, _, errors) =
        finish(command(&["health", "--listen", &free_port().to_string()])).await;
    assert_eq!(status, 1);
    assert_holds(&errors, &["not healthy", "Connection refused"]);
}

#[tokio::test]
async fn logs_and_metrics_count_requests_and_hold_no_secrets() {
    let cluster = Synthetic {
        jobs: 1,
        allocations: 3,
    };
    let nomad = Mock::start(move |request| async move { cluster.answer(&request) }).await;
    for format in ["text", "json"] {
        let proxy = Proxy::start(
            command(&["--upstream", &nomad.url, "--log-format", format]).env("RUST_LOG", "trace"),
        )
        .await;
        let secrets = "X-Nomad-Token: hunter2\r\nCookie: hunter2\r\nAuthorization: hunter2\r\nConnection: close\r\n";
        for target in [
            "/v1/allocations?a=hunter2",
            "/v1/allocations",
            "/_enrich/v1/volumes?hunter2",
            "/v1/last\u{9b}?hunter2",
        ] {
            Wire::get(&proxy.url, target, secrets).await.rest().await;
        }
        proxy.logged("/v1/last").await;
        let log = proxy.log();
        assert!(!log.contains("hunter2") && !log.contains('\u{9b}'), "{log}");
        let requests: Vec<&str> = log
            .lines()
            .filter(|line| line.contains("status") && line.contains("peer"))
            .collect();
        assert_eq!(requests.len(), 4);
        if format == "json" {
            let line: Value = serde_json::from_str(requests[0]).unwrap();
            assert_eq!(
                [&line["method"], &line["path"], &line["kind"]],
                ["GET", "/v1/allocations", "enriched"]
            );
            assert_eq!(line["status"], 200);
        }

        for (series, value) in [
            ("requests_total{kind=\"enriched\",status=\"2xx\"}", 2.0),
            ("requests_total{kind=\"passthrough\",status=\"4xx\"}", 1.0),
            ("request_duration_seconds_count{kind=\"enriched\"}", 2.0),
            ("allocations_enriched_total", 6.0),
            ("lookups_total", 2.0),
            ("cache_hits_total", 3.0),
            ("upstream_connection_limit", 90.0),
            ("upstream_failures_total", 0.0),
        ] {
            assert_eq!(proxy.metric(series).await, value, "{series}");
        }
        let metrics = proxy.get("/_enrich/metrics", "").await.text();
        assert!(!metrics.contains("hunter2") && !metrics.contains("/v1/"));
        for name in metrics
            .lines()
            .filter_map(|line| line.strip_prefix("# TYPE nomad_enrich_")?.split(' ').next())
        {
            assert_holds(
                include_str!("../../docs/operations.md"),
                &[&format!("`{name}")],
            );
        }
    }
}

#[tokio::test]
async fn rust_log_filters_requests_but_not_failures() {
    let proxy = Proxy::start(command(&["--upstream", "127.0.0.1:1"]).env("RUST_LOG", "warn")).await;
    proxy.get("/_enrich/health", "").await;
    proxy.get("/v1/jobs", "").await;
    assert_holds(
        &proxy.logged("status=502").await,
        &["method=GET", "path=/v1/jobs", "peer=127.0.0.1:"],
    );
    assert!(!proxy.log().contains("INFO"));
}

#[tokio::test]
async fn a_log_that_nobody_reads_stalls_neither_traffic_nor_the_exit() {
    let url = format!("http://127.0.0.1:{}", free_port());
    let mut unread =
        tokio::process::Command::from(command(&["--listen", &url, "--upstream", "127.0.0.1:1"]));
    let (_reader, pipe) = std::io::pipe().unwrap();
    let mut proxy = unread
        .stdout(pipe.try_clone().unwrap())
        .stderr(pipe.try_clone().unwrap())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    lab::eventually("the proxy", async || {
        std::net::TcpStream::connect(&url[7..]).ok()
    })
    .await;
    let mut caller = Wire::connect(&url).await;
    for _ in 0..12_000 {
        caller.send("GET /_enrich/health HTTP/1.1\r\n\r\n").await;
        caller.until("ok\n").await;
    }
    assert!(
        !lab::get(format!("{url}/_enrich/metrics"), "")
            .await
            .text()
            .contains("log_lines_dropped_total 0\n")
    );

    // Takes the room that was too small for a line. It ends when the reader is dropped.
    std::thread::spawn(move || while (&pipe).write_all(b" ").is_ok() {});
    lab::terminate(proxy.id().unwrap());
    assert!(lab::in_time(proxy.wait()).await.unwrap().success());
}

#[tokio::test]
async fn at_debug_level_a_lookup_and_a_turn_name_their_request() {
    let nomad = Mock::start(async |request| {
        tokio::time::sleep(std::time::Duration::from_millis(
            request.parameter("wait").map_or(0, |_| 2000),
        ))
        .await;
        Synthetic {
            jobs: 1,
            allocations: 1,
        }
        .answer(&request)
    })
    .await;
    let proxy = Proxy::start(
        command(&["--upstream", &nomad.url, "--max-upstream-connections", "3"])
            .env("RUST_LOG", "debug"),
    )
    .await;
    proxy.get("/v1/allocations?index=7&wait=3s", "").await;
    let line = proxy.logged("status=200").await;
    let span = line
        .split_once("request{")
        .unwrap()
        .1
        .split_once('}')
        .unwrap()
        .0;
    for text in ["looked up", "a turn brought no news"] {
        assert_holds(&proxy.logged(text).await, &[span]);
    }
}
