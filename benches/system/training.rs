//! The load from which a release learns its profile: short, mixed, and with no Nomad. Its bodies are
//! not those that the benchmarks use.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use lab::{Certificates, Mock, PROTOCOLS, Protocol, Proxy, Seen, reply, synthetic::Synthetic};
use serde_json::{Value, json};

const STUB: &str = include_str!("../samples/stub.json");
const FULL: &str = include_str!("../samples/allocation.json");
const CLUSTER: Synthetic = Synthetic {
    jobs: 30,
    allocations: 600,
};
const TIME_EACH: Duration = Duration::from_millis(500);

/// The target, the encoding to accept, and whether each request has a new token.
const WORK: [(&str, &str, bool); 11] = [
    ("/v1/status/leader", "identity", false),
    ("/v1/job/web/summary?namespace=prod", "gzip", false),
    ("/v1/allocation/sample", "identity", false),
    ("/v1/allocation/sample", "gzip, zstd", false),
    ("/v1/job/web/allocations", "identity", false),
    ("/v1/job/web/allocations", "zstd", false),
    ("/v1/job/web/allocations?index=1", "gzip", false),
    ("/v1/job/web/allocations", "identity", true),
    ("/v1/event/stream", "identity", false),
    ("/v1/client/fs/logs/x?follow=true", "identity", false),
    ("/_enrich/v1/volumes", "zstd", false),
];

async fn origin() -> Mock {
    let sample: Value = serde_json::from_str(STUB).unwrap();
    let stub = |number| {
        let own = lab::jobs::merged(
            CLUSTER.stub(number, false),
            json!({ "TaskStates": sample["TaskStates"] }),
        );
        lab::jobs::merged(sample.clone(), own)
    };
    let list = Bytes::from(Value::from_iter((0..CLUSTER.allocations).map(stub)).to_string());
    let event = |number| {
        json!({ "Index": 100 + number, "Events": [CLUSTER.event(number)] }).to_string() + "\n"
    };
    let events = Bytes::from_iter((0..100).map(event).flat_map(String::into_bytes));
    let log = Bytes::from("a line of a log\n".repeat(500_000));
    Mock::start(move |request: Seen| {
        let headers = [
            ("content-type", "application/json"),
            ("vary", "Accept-Encoding"),
            ("x-nomad-index", "7"),
        ];
        std::future::ready(match request.path.as_str() {
            "/v1/status/leader" | "/v1/job/web/summary" => reply(200, &headers, &STUB[..300]),
            "/v1/allocation/sample" => reply(200, &headers, FULL),
            "/v1/job/web/allocations" => reply(200, &headers, list.clone()),
            "/v1/event/stream" => reply(200, &headers, events.clone()),
            "/v1/client/fs/logs/x" => reply(200, &[], log.clone()),
            _ => CLUSTER.answer(&request),
        })
    })
    .await
}

async fn load(client: reqwest::Client, url: &str, origin: &Mock) {
    for (target, encoding, is_cold) in WORK {
        let end = Instant::now() + TIME_EACH;
        let caller = async |_| {
            while Instant::now() < end {
                let token = if is_cold { fastrand::u64(..) } else { 1 };
                let request = client
                    .get(format!("{url}{target}"))
                    .header("x-nomad-token", token);
                assert_eq!(
                    lab::send(request.header("accept-encoding", encoding))
                        .await
                        .status,
                    200,
                    "{target}"
                );
            }
        };
        join_all((0..8).map(caller)).await;
        origin.take_seen();
    }
}

pub async fn run() {
    let origin = origin().await;
    let certificates = Certificates::self_signed();
    let [cert, key] = certificates.server();
    let start = async |upstream: &str, flags: &[&str]| {
        Proxy::start(crate::ours(upstream).args(flags)).await
    };
    let plain = start(&origin.url, &[]).await;
    let with_tls = start(&origin.url, &["--listen-cert", &cert, "--listen-key", &key]).await;
    let in_front_of_tls = start(&with_tls.url, &["--ca-cert", &certificates.ca()]).await;
    // Most callers speak plain HTTP/1, so that comes twice.
    for protocol in PROTOCOLS.into_iter().chain([Protocol::Http1]) {
        load(protocol.client(), &plain.url, &origin).await;
    }
    load(
        certificates.trusting().build().unwrap(),
        &with_tls.url,
        &origin,
    )
    .await;
    load(Protocol::Http1.client(), &in_front_of_tls.url, &origin).await;
    // A profile is written at a clean exit.
    for proxy in [in_front_of_tls, with_tls, plain] {
        proxy.terminate();
        assert!(proxy.exit().await.success());
    }
}
