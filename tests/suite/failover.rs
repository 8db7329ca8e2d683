//! Several upstreams and stale connections: a write is never sent twice.

use lab::{Mock, Wire, WireServer, free_port, reply};

use crate::{assert_holds, proxy, proxy_with};

#[tokio::test]
async fn a_dead_upstream_is_skipped_and_comes_back_by_itself() {
    let (port, spare) = (free_port(), Mock::start(async |_| reply(200, &[], "second")).await);
    let first_url = format!("http://127.0.0.1:{port}");
    let proxy = proxy_with(&first_url, &["--upstream", &spare.url]).await;
    let write = lab::send(lab::client().put(format!("{}/v1/jobs", proxy.url)).body("job")).await;
    assert_eq!((write.text().as_str(), &spare.take_seen()[0].body[..]), ("second", b"job".as_slice()));
    assert_eq!(proxy.metric("upstreams_down").await, 1.0);
    assert_eq!(proxy.get("/_enrich/ready", "").await.status, 200);

    let first = Mock::on_port(port, async |_| reply(200, &[], "first")).await;
    proxy.logged("upstream is back").await;
    assert_eq!(proxy.get("/v1/jobs", "").await.text(), "first");
    drop(first);
    assert_eq!(proxy.get("/v1/jobs", "").await.text(), "second");
    let second_url = spare.url.clone();
    drop(spare);
    assert_holds(&proxy.get("/v1/jobs", "").await.text(), &[&first_url, &second_url]);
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
        ("GET /v1/client/allocation/x/restart HTTP/1.1\r\n\r\n", false),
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
        caller.send("PUT /v1/jobs HTTP/1.1\r\nContent-Length: 0\r\n\r\n").await;
        let (mut upstream, _) = nomad.request().await;
        upstream.send("HTTP/1.1 204 No Content\r\n\r\n").await;
        assert!(caller.head().await.starts_with("HTTP/1.1 204"));
        drop(upstream);
        assert!(nomad.has_no_caller().await);
    }
}
