//! Streams and tunnels: nothing is held back, and an end on one side reaches the other.

use std::{io::Write, process::Stdio};

use flate2::{
    Compression,
    write::{GzDecoder, GzEncoder},
};
use lab::{Cluster, Options, Wire, WireServer, jobs};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::{assert_holds, finish, proxy, text};

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n";
const STREAMS: [&str; 3] = [
    "/v1/client/fs/logs/x?follow=true",
    "/v1/agent/monitor",
    "/v1/event/stream",
];

fn chunk(data: &[u8]) -> Vec<u8> {
    [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat()
}

#[tokio::test]
async fn the_head_and_each_chunk_arrive_before_the_next_is_sent() {
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    for (target, is_gzip) in STREAMS
        .into_iter()
        .flat_map(|target| [(target, false), (target, true)])
    {
        let request = lab::client()
            .get(format!("{}{target}", proxy.url))
            .header("accept-encoding", "gzip");
        let response = tokio::spawn(request.send());
        let (mut upstream, _) = nomad.request().await;
        upstream
            .send(format!(
                "{CHUNKED}{}\r\n",
                if is_gzip {
                    "Content-Encoding: gzip\r\n"
                } else {
                    ""
                }
            ))
            .await;
        let mut response = response.await.unwrap().unwrap();
        assert_eq!(response.headers()["x-accel-buffering"], "no");

        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        let mut decoder = GzDecoder::new(Vec::new());
        for frame in ["{}", "\n", "{\"Data\":\"x\"}"] {
            encoder
                .write_all(frame.as_bytes())
                .and_then(|()| encoder.flush())
                .unwrap();
            upstream
                .send(chunk(if is_gzip {
                    encoder.get_ref()
                } else {
                    frame.as_bytes()
                }))
                .await;
            encoder.get_mut().clear();
            while decoder.get_ref() != frame.as_bytes() {
                let data = response.chunk().await.unwrap().unwrap();
                if is_gzip {
                    decoder
                        .write_all(&data)
                        .and_then(|()| decoder.flush())
                        .unwrap()
                } else {
                    decoder.get_mut().extend(data)
                }
            }
            decoder.get_mut().clear();
        }
        drop(response);
        assert_eq!(
            upstream.rest().await,
            "",
            "a caller who leaves closes the stream"
        );
    }
}

#[tokio::test]
async fn a_caller_who_leaves_before_the_head_is_noticed() {
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    let caller = Wire::get(&proxy.url, STREAMS[0], "").await;
    let (mut upstream, _) = nomad.request().await;
    drop(caller);
    assert_eq!(upstream.rest().await, "");
    proxy.logged("status=499").await;
}

#[tokio::test]
async fn a_body_cut_short_is_visibly_cut_short() {
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    for target in ["/v1/jobs", "/v1/allocations"] {
        for answer in [
            format!("{CHUNKED}\r\n5\r\n[1234\r\n"),
            "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n[1234".into(),
        ] {
            let response = tokio::spawn(lab::client().get(format!("{}{target}", proxy.url)).send());
            nomad.request().await.0.send(answer).await;
            let mut response = response.await.unwrap().unwrap();
            assert_eq!(response.chunk().await.unwrap().unwrap(), "[1234");
            assert!(response.chunk().await.is_err());
        }
    }
    proxy.logged("cut short").await;
}

/// Sends until the proxy, though it answers others, takes no more. Without back-pressure, that
/// never happens.
async fn fill(proxy: &lab::Proxy, wire: &Wire) -> usize {
    let mut sent = 0;
    let mut refusals = 0;
    while refusals < 20 {
        match wire.stream.try_write(&[b' '; 1 << 16]) {
            Ok(length) => (sent, refusals) = (sent + length, 0),
            Err(_) => refusals += usize::from(proxy.get("/_enrich/health", "").await.status == 200),
        }
        assert!(sent < 100 << 20, "the proxy takes whatever it is sent");
    }
    sent
}

#[tokio::test]
async fn a_stalled_reader_holds_up_the_sender_in_both_directions() {
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    for target in ["/v1/operator/snapshot", "/v1/allocations"] {
        let mut caller = Wire::get(&proxy.url, target, "Content-Length: 1000000000\r\n").await;
        caller.send(vec![b' '; (1 << 20) + 1]).await;
        let (mut upstream, _) = nomad.request().await;
        upstream.send("HTTP/1.1 200 OK\r\n\r\n").await;
        caller.head().await;
        for _ in 0..2 {
            let sent = fill(&proxy, &caller).await;
            lab::in_time(upstream.stream.read_exact(&mut vec![0; sent / 2]))
                .await
                .unwrap();
            std::mem::swap(&mut caller, &mut upstream);
        }
    }
}

#[tokio::test]
async fn a_browsers_upgrade_becomes_a_tunnel() {
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    let upgrade = "Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\nOrigin: http://lab\r\n";
    let mut caller = Wire::get(&proxy.url, "/v1/client/allocation/x/exec", upgrade).await;
    let (mut upstream, seen) = nomad.request().await;
    assert_holds(
        &seen,
        &[
            "Host: lab\r\n",
            "Origin: http://lab\r\n",
            "Connection: Upgrade\r\n",
            "Upgrade: websocket\r\n",
        ],
    );
    upstream.send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: k\r\n\r\nearly").await;
    assert_holds(
        &caller.head().await,
        &[
            "HTTP/1.1 101",
            "Connection: Upgrade\r\n",
            "Upgrade: websocket\r\n",
            "Sec-WebSocket-Accept: k",
        ],
    );
    assert_eq!(caller.until("early").await, "early");
    caller.send("up?\"").await;
    assert_eq!(upstream.until("\"").await, "up?\"");
    assert_eq!(proxy.metric("upstream_uncounted_connections").await, 1.0);

    caller.stream.shutdown().await.unwrap();
    assert_eq!(upstream.rest().await, "");
    upstream.send("last words").await;
    drop(upstream);
    assert_eq!(caller.rest().await, "last words");
    proxy
        .metric_reaches("upstream_uncounted_connections", 0.0)
        .await;

    let mut caller = Wire::get(&proxy.url, "/v1/client/allocation/x/exec", upgrade).await;
    let refusal = "HTTP/1.1 403 Forbidden\r\nContent-Length: 6\r\n\r\norigin";
    nomad.request().await.0.send(refusal).await;
    assert_eq!(caller.until("origin").await, refusal);
}

#[tokio::test]
async fn the_nomad_cli_runs_a_job_follows_logs_and_execs() {
    let cluster = Cluster::with(Options {
        hide_node: true,
        ..Options::default()
    })
    .await;
    let proxy = proxy(&cluster.url).await;
    let cli = |arguments: &[&str]| {
        let mut command = cluster.cli(&proxy.url);
        command.args(arguments);
        command
    };
    let file = cluster.directory.join("job.json");
    let fifo = cluster.directory.join("lines");
    let job = jobs::scripted(
        jobs::job("default", "talker", 1, json!({})),
        &format!("touch {0}; exec tail -f {0}", fifo.display()),
    );
    std::fs::write(&file, json!({ "Job": job }).to_string()).unwrap();
    assert_eq!(
        finish(cli(&[
            "job",
            "run",
            "-detach",
            "-json",
            file.to_str().unwrap()
        ]))
        .await
        .0,
        0
    );
    let allocation = cluster.running("default", "talker", 1).await.remove(0);
    let id = text(&allocation["ID"]);
    assert_holds(
        &finish(cli(&["alloc", "status", id])).await.1,
        &["talker.app[0]"],
    );

    let mut logs = cli(&["alloc", "logs", "-f", "-stdout", id])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(logs.stdout.take().unwrap()).lines();
    for line in ["first", "second"] {
        writeln!(
            std::fs::File::options()
                .append(true)
                .create(true)
                .open(&fifo)
                .unwrap(),
            "{line}"
        )
        .unwrap();
        assert_eq!(
            lab::in_time(lines.next_line()).await.unwrap().unwrap(),
            line
        );
    }
    logs.kill().await.unwrap();
    assert_holds(
        &proxy.logged("/v1/client/fs/logs/").await,
        &["status=200", "kind=stream"],
    );

    let mut exec = cli(&[
        "alloc",
        "exec",
        "-t=false",
        id,
        "/bin/sh",
        "-c",
        "read line; echo got $line; exit 7",
    ]);
    let mut exec = exec
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    exec.stdin
        .as_mut()
        .unwrap()
        .write_all(b"hello\n")
        .await
        .unwrap();
    let output = lab::in_time(exec.wait_with_output()).await.unwrap();
    assert_eq!(
        (output.status.code(), output.stdout.as_slice()),
        (Some(7), b"got hello\n".as_slice())
    );
    assert_holds(&proxy.logged("/exec").await, &["status=101"]);

    let token = format!("X-Nomad-Token: {}\r\nConnection: close\r\n", cluster.token);
    let filtered = Wire::get(
        &proxy.url,
        "/v1/allocations?filter=JobID==\"talker\"",
        &token,
    )
    .await
    .rest()
    .await;
    assert_holds(&filtered, &["HTTP/1.1 200", id, "\"ResolvedVolumes\":{}"]);
}
