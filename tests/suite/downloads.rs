//! Nomad never gives back the connection of a download that is cut, so the proxy reads on.

use bytes::Bytes;
use lab::{Cluster, Mock, Options, Seen, crowd, reply};

use crate::{assert_holds, proxy_with};

const LOST: &str = "upstream_lost_connections";

#[tokio::test]
async fn cancelled_downloads_cost_nomad_no_connection() {
    let extra_hcl = "limits { http_max_conns_per_client = 20 }";
    let cluster = Cluster::with(Options {
        extra_hcl,
        ..Options::default()
    })
    .await;
    let proxy = proxy_with(&cluster.url, &["--max-upstream-connections", "10"]).await;
    let file = crowd::large_file(&cluster, 30_000_000).await;
    for route in ["cat", "stream", "readat"] {
        let target = format!("/v1/client/fs/{route}/{file}&offset=0&limit=30000000");
        for _ in 0..25 {
            let head = crowd::stalled_reader(&proxy.url, &target, &cluster.token)
                .await
                .head()
                .await;
            assert_holds(&head, &["HTTP/1.1 200"]);
            // A stream that finds its share taken is refused, and doesn't queue.
            lab::eventually("room", async || {
                (proxy.metric("upstream_connections{class=\"long\"}").await < 6.0).then_some(())
            })
            .await;
        }
        proxy
            .metric_reaches("upstream_connections{class=\"long\"}", 0.0)
            .await;
    }
    assert_eq!(
        (
            proxy.get("/v1/jobs", &cluster.token).await.status,
            proxy.metric(LOST).await
        ),
        (200, 0.0)
    );
    assert!(!cluster.log().contains("Too many concurrent connections"));
}

#[tokio::test]
async fn a_download_without_an_end_is_cut_and_logged() {
    let answer = async |request: Seen| {
        if request.path != "/v1/client/fs/cat/endless" {
            return reply(200, &[], "small");
        }
        let (chunks, body) = tokio::sync::mpsc::channel(1);
        let chunk = Bytes::from(vec![0; 4 << 20]);
        tokio::spawn(async move { while chunks.send(Ok(chunk.clone())).await.is_ok() {} });
        lab::streamed(body)
    };
    let nomad = Mock::start(answer).await;
    let proxy = proxy_with(&nomad.url, &["--max-upstream-connections", "6"]).await;
    crowd::stalled_reader(&proxy.url, "/v1/client/fs/cat/endless", "")
        .await
        .head()
        .await;
    assert_holds(&proxy.logged("had to be cut").await, &["WARN", "restart"]);
    assert_eq!(proxy.get("/v1/client/fs/cat/small", "").await.status, 200);
}
