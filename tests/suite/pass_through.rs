//! Requests reach Nomad as sent, and answers come back the same way.

use lab::{Wire, WireServer};
use tokio::io::AsyncReadExt;

use crate::{assert_holds, proxy, proxy_with};

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

fn without_via(head: &str) -> String {
    head.split_inclusive("\r\n")
        .filter(|line| !line.starts_with("Via: 1.1 nomad-enrich-"))
        .collect()
}

#[tokio::test]
async fn methods_targets_and_headers_arrive_byte_for_byte() {
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    for line in [
        "GET /v1/job/a%2Fb/../%2e%2e//x[0]?q='a'&b=%zz+c;d&&",
        "PURGE /v1/var/é{}|^?é=[]{}",
        "OPTIONS *",
        "DELETE /_enriched/x?",
        "GET http://nomad.example/v1/jobs",
    ] {
        let head = format!(
            "{line} HTTP/1.1\r\nhOsT: ui.example:1\r\nOrigin: https://ui.example\r\nX-Twice: 1\r\nx-twice: 2\r\nX-Text: é \"q\"\r\n\r\n"
        );
        let mut caller = Wire::connect(&proxy.url).await;
        caller.send(&head).await;
        let (_upstream, seen) = nomad.request().await;
        assert_holds(&seen, &["\r\nVia: 1.1 nomad-enrich-"]);
        assert_eq!(without_via(&seen), head);
    }
}

#[tokio::test]
async fn answers_come_back_byte_for_byte_on_one_kept_connection() {
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    let mut caller = Wire::get(&proxy.url, "/", "").await;
    let (mut upstream, _) = nomad.request().await;
    upstream.send(OK).await;
    assert_eq!(caller.until("ok").await, OK);
    for (request, answer) in [
        (
            "GET /v1//jobs",
            "HTTP/1.1 307 Go Elsewhere\r\nLocation: /v1/jobs\r\nSet-Cookie: a\r\nSet-Cookie: b\r\nContent-Length: 0\r\n\r\n",
        ),
        (
            "HEAD /v1/jobs",
            "HTTP/1.1 200 OK\r\nContent-Length: 1234\r\n\r\n",
        ),
        (
            "HEAD /v1/allocations",
            "HTTP/1.1 405 Method Not Allowed\r\nX-Nomad-Index: 5\r\n\r\n",
        ),
        (
            "DELETE /v1/var/x",
            "HTTP/1.1 204 No Content\r\nDate: Thu, 01 Jan 1970 00:00:00 GMT\r\n\r\n",
        ),
        (
            "GET /ui/",
            "HTTP/1.1 304 Not Modified\r\nx-gateWAY: 1\r\nETag: \"x\"\r\n\r\n",
        ),
        (
            "GET /v1/allocation/x",
            "HTTP/1.1 404 Not Found\r\nContent-Length: 10\r\n\r\n{\"ID\":\"x\"}",
        ),
        (
            "GET /v1/jobs/statuses",
            "HTTP/1.1 200 OK\r\nContent-Length: 17\r\n\r\n[{\"Allocs\":[{}]}]",
        ),
    ] {
        caller
            .send(format!("{request} HTTP/1.1\r\nHost: lab\r\n\r\n"))
            .await;
        assert!(upstream.head().await.starts_with(request));
        upstream.send(answer).await;
        assert_eq!(caller.until(&answer[answer.len() - 12..]).await, answer);
    }
}

#[tokio::test]
async fn hop_by_hop_headers_stay_on_their_hop() {
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    let hops = "Connection: x-one\r\nConnection: keep-alive, X-Two, upgrade\r\nX-One: 1\r\nX-Two: 2\r\nKeep-Alive: 5\r\nUpgrade: h2c\r\n";
    let mut caller = Wire::get(&proxy.url, "/v1/jobs", &format!("{hops}TE: gzip\r\n")).await;
    let (mut upstream, seen) = nomad.request().await;
    assert_eq!(
        without_via(&seen),
        "GET /v1/jobs HTTP/1.1\r\nHost: lab\r\n\r\n"
    );
    upstream
        .send(format!(
            "HTTP/1.1 200 OK\r\n{hops}Content-Length: 2\r\n\r\nok"
        ))
        .await;
    assert_eq!(caller.until("ok").await, OK);
}

#[tokio::test]
async fn raw_quotes_are_escaped_in_a_first_request_only() {
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    let mut caller = Wire::connect(&proxy.url).await;
    for part in [
        "PUT /v1/x?filter=ID==\"<",
        ">\" HTTP/1.1\r\nHost: lab\r\nContent-Length: 4\r\n\r\n?\"<>",
    ] {
        caller.send(part).await;
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    let (mut upstream, seen) = nomad.request().await;
    assert!(
        seen.starts_with("PUT /v1/x?filter=ID==%22%3C%3E%22 HTTP/1.1\r\n"),
        "{seen}"
    );
    assert_eq!(upstream.until(">").await, "?\"<>");
    upstream.send(OK).await;
    caller.until("ok").await;
    caller.send("GET /?\" HTTP/1.1\r\n\r\n").await;
    assert!(caller.head().await.starts_with("HTTP/1.1 400"));
}

#[tokio::test]
async fn a_large_chunked_body_streams_up_even_on_a_get() {
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    let mut caller = Wire::get(
        &proxy.url,
        "/v1/x",
        "Transfer-Encoding: chunked\r\nExpect: 100-continue\r\n",
    )
    .await;
    assert_eq!(caller.head().await, "HTTP/1.1 100 Continue\r\n\r\n");
    caller
        .send(format!("100001\r\n{}!\r\n", "x".repeat(0x100000)))
        .await;
    let (mut upstream, seen) = nomad.request().await;
    upstream
        .stream
        .read_exact(&mut vec![0; 0x100000])
        .await
        .unwrap();
    upstream.until("!\r\n").await;
    assert_holds(
        &seen,
        &["Transfer-Encoding: chunked", "Expect: 100-continue"],
    );
    upstream.send("HTTP/1.1 100 Continue\r\n\r\n").await;
    for chunk in ["3\r\none\r\n", "3\r\ntwo\r\n", "0\r\n\r\n"] {
        caller.send(chunk).await;
        assert_eq!(upstream.until(chunk).await, chunk);
    }
    upstream.send(OK).await;
    assert_eq!(caller.until("ok").await, OK);
}

#[tokio::test]
async fn an_http_1_0_caller_without_a_host_is_served() {
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    let mut caller = Wire::connect(&proxy.url).await;
    caller.send("GET /v1/jobs HTTP/1.0\r\n\r\n").await;
    let (mut upstream, seen) = nomad.request().await;
    assert_holds(&seen, &[&format!("Host: {}", &nomad.url[7..])]);
    upstream
        .send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n")
        .await;
    assert_eq!(caller.rest().await, "HTTP/1.0 200 OK\r\n\r\nok");
}

#[tokio::test]
async fn conflicting_lengths_never_reach_nomad() {
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    let mut caller = Wire::get(
        &proxy.url,
        "/",
        "Content-Length: 1\r\nContent-Length: 2\r\n",
    )
    .await;
    assert!(caller.rest().await.starts_with("HTTP/1.1 400"));
    assert!(nomad.has_no_caller().await);
    for both in [
        "Content-Length: 4\r\nTransfer-Encoding: chunked\r\n",
        "Transfer-Encoding: chunked\r\nContent-Length: 4\r\n",
    ] {
        let mut caller = Wire::get(&proxy.url, "/", both).await;
        caller.send("2\r\nok\r\n0\r\n\r\n").await;
        assert!(!nomad.request().await.1.contains("Content-Length: 4"));
    }
}

#[tokio::test]
async fn twelve_kilobytes_of_headers_pass_and_two_megabytes_do_not() {
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    let cookie = format!("Cookie: {}\r\n", "x".repeat(12_000));
    let _caller = Wire::get(&proxy.url, "/", &cookie).await;
    assert_holds(&nomad.request().await.1, &[&cookie]);

    let mut caller = Wire::connect(&proxy.url).await;
    let huge = format!(
        "GET / HTTP/1.1\r\nCookie: {}\r\n\r\n",
        "x".repeat(2_000_000)
    );
    // The proxy may close before all of it is sent.
    let _ = tokio::io::AsyncWriteExt::write_all(&mut caller.stream, huge.as_bytes()).await;
    assert!(caller.rest().await.starts_with("HTTP/1.1 431"));
    assert!(nomad.has_no_caller().await);
}

#[tokio::test]
async fn an_answers_head_may_be_120_kilobytes_but_not_140() {
    for (size, status) in [(120_000, "HTTP/1.1 200"), (140_000, "HTTP/1.1 502")] {
        let nomad = WireServer::start().await;
        let proxy = proxy(&nomad.url).await;
        let mut caller = Wire::get(&proxy.url, "/", "").await;
        let (mut upstream, _) = nomad.request().await;
        let head = format!(
            "HTTP/1.1 200 OK\r\nContent-Length: 0\r\nX-Large: {}\r\n\r\n",
            "x".repeat(size)
        );
        // The proxy may close before all of it is sent.
        let _ = tokio::io::AsyncWriteExt::write_all(&mut upstream.stream, head.as_bytes()).await;
        assert!(caller.head().await.starts_with(status), "{size}");
    }
}

#[tokio::test]
async fn an_unreachable_nomad_is_a_502_that_names_it() {
    let nowhere = format!("http://127.0.0.1:{}", lab::free_port());
    let reply = proxy(&nowhere).await.get("/v1/jobs", "").await;
    assert_eq!(
        (reply.status, reply.header("content-type")),
        (502, Some("text/plain; charset=utf-8"))
    );
    assert!(
        reply.text().starts_with(&format!(
            "nomad-enrich: cannot reach Nomad at {nowhere}: Connection refused"
        )),
        "{}",
        reply.text()
    );
}

#[tokio::test]
async fn a_proxy_pointed_at_itself_says_how_to_fix_it() {
    let url = format!("http://127.0.0.1:{}", lab::free_port());
    let proxy = lab::Proxy::start_at(
        crate::command(&["--listen", &url]).env("NOMAD_ADDR", &url),
        url.clone(),
    )
    .await;
    for target in ["/v1/jobs", "/v1/allocations", "/ui/"] {
        let reply = proxy.get(target, "").await;
        assert_eq!(reply.status, 508);
        assert_holds(&reply.text(), &["NOMAD_ADDR", "--upstream"]);
    }
}

#[tokio::test]
async fn the_server_has_no_credentials_of_its_own() {
    let cluster = lab::synthetic::Synthetic {
        jobs: 1,
        allocations: 1,
    };
    let nomad = lab::Mock::start(move |request| async move { cluster.answer(&request) }).await;
    let variables = [
        ("NOMAD_TOKEN", "root"),
        ("NOMAD_HTTP_AUTH", "root"),
        ("NOMAD_NAMESPACE", "x"),
        ("NOMAD_REGION", "x"),
    ];
    let proxy =
        lab::Proxy::start(crate::command(&["--upstream", &nomad.url]).envs(variables)).await;
    for target in ["/v1/allocations", "/_enrich/v1/volumes", "/_enrich/ready"] {
        proxy.get(target, "").await;
    }
    assert!(proxy.metric("lookups_total").await > 0.0);
    for request in nomad.take_seen() {
        assert_eq!(
            (
                request.header("x-nomad-token"),
                request.header("authorization"),
                request.parameter("region")
            ),
            (None, None, None)
        );
    }
}

#[tokio::test]
async fn http2_callers_are_translated() {
    let nomad = WireServer::start().await;
    let proxy = proxy_with(&nomad.url, &[]).await;
    let client = reqwest::Client::builder()
        .no_proxy()
        .http2_prior_knowledge()
        .build()
        .unwrap();
    let reply = tokio::spawn(lab::send(
        client
            .get(format!("{}/v1/jobs?a=b", proxy.url))
            .header("cookie", "a=1")
            .header("cookie", "b=2"),
    ));
    let (mut upstream, seen) = nomad.request().await;
    assert_holds(
        &seen,
        &[
            "GET /v1/jobs?a=b HTTP/1.1\r\n",
            "Cookie: a=1; b=2\r\n",
            &format!("Host: {}\r\n", &proxy.url[7..]),
        ],
    );
    upstream.send(OK).await;
    assert_eq!(reply.await.unwrap().text(), "ok");
}
