//! An answer's header names keep their spelling.

use lab::{Cluster, Options, Wire, jobs};
use serde_json::json;

use crate::{proxy_with, text};

/// The header names of the answer, but for those that frame its body.
async fn header_names(url: &str, request: &str) -> Vec<String> {
    let mut wire = Wire::connect(url).await;
    wire.send(request).await;
    let head = wire.head().await;
    let mut names: Vec<String> = head
        .lines()
        .filter_map(|line| Some(line.split_once(": ")?.0.into()))
        .collect();
    names.retain(|name| {
        !["Content-Length", "Transfer-Encoding", "X-Accel-Buffering"].contains(&name.as_str())
    });
    names.sort();
    names
}

#[tokio::test]
async fn every_header_of_a_real_agent_arrives_as_it_was_spelled() {
    let extra_hcl = r#"http_api_response_headers { "x-ODD-cAsE" = "1" }"#;
    let cluster = Cluster::with(Options {
        extra_hcl,
        ..Options::default()
    })
    .await;
    for id in ["one", "two"] {
        cluster
            .register(&jobs::scripted(
                jobs::job("default", id, 1, json!({})),
                "exec sleep 600",
            ))
            .await;
    }
    let allocation = cluster.running("default", "one", 1).await.remove(0);
    let id = text(&allocation["ID"]);
    let proxy = proxy_with(&cluster.url, &["--no-ui-links"]).await;
    let websocket = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                     Sec-WebSocket-Key: MDEyMzQ1Njc4OWFiY2RlZg==\r\n";
    let cors = "Origin: http://ui.example\r\n";
    let preflight = format!("{cors}Access-Control-Request-Method: GET\r\n");
    for (line, headers, expected) in [
        ("GET /v1/jobs?per_page=1".into(), "", "X-Nomad-Nexttoken"),
        (
            "GET /v1/allocations".into(),
            "Accept-Encoding: gzip\r\n",
            "X-Nomad-Knownleader",
        ),
        ("GET /v1/job/none".into(), "", "X-Odd-Case"),
        ("GET /v1//jobs".into(), "", "Location"),
        ("GET /ui/".into(), "", "Content-Security-Policy"),
        (
            "GET /v1/client/stats".into(),
            cors,
            "Access-Control-Allow-Origin",
        ),
        (
            "OPTIONS /v1/client/stats".into(),
            &preflight,
            "Access-Control-Allow-Methods",
        ),
        (format!("GET /v1/client/fs/ls/{id}"), "", "Content-Type"),
        (
            format!("GET /v1/client/allocation/{id}/exec?task=main&command=%5B%22true%22%5D"),
            websocket,
            "Sec-WebSocket-Accept",
        ),
    ] {
        let request = format!(
            "{line} HTTP/1.1\r\nHost: lab\r\nX-Nomad-Token: {}\r\n{headers}\r\n",
            cluster.token
        );
        let direct = header_names(&cluster.url, &request).await;
        assert!(
            direct.iter().any(|name| name == expected),
            "{line}: {direct:?}"
        );
        assert_eq!(header_names(&proxy.url, &request).await, direct, "{line}");
    }
}
