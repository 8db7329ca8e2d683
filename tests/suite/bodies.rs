//! Encodings, bodies that make no sense, and bodies of absurd size, on enriched routes.

use bytes::Bytes;
use lab::{Mock, Reply, cut, gzip, reply, synthetic::Synthetic};

use crate::{data_volume, proxy};

const CLUSTER: Synthetic = Synthetic { jobs: 1, allocations: 2 };

async fn serving(status: u16, encoding: &'static str, body: impl Into<Bytes>) -> Mock {
    let body = body.into();
    let headers = [("content-encoding", encoding)];
    Mock::start(move |_| std::future::ready(reply(status, &headers[..usize::from(!encoding.is_empty())], body.clone())))
        .await
}

async fn fetch(url: &str, accept: &str) -> Reply {
    let request = lab::client().get(format!("{url}/v1/allocation/x"));
    lab::send(if accept.is_empty() { request } else { request.header("accept-encoding", accept) }).await
}

#[tokio::test]
async fn the_caller_gets_gzip_if_it_accepts_gzip_and_else_plain() {
    let allocation = CLUSTER.full(1).to_string();
    let (first, second) = allocation.as_bytes().split_at(50);
    for (encoding, body) in [
        ("", allocation.clone().into_bytes()),
        ("gzip", gzip(allocation.as_bytes())),
        ("gzip", [gzip(first), gzip(second)].concat()),
    ] {
        let nomad = serving(200, encoding, body).await;
        let proxy = proxy(&nomad.url).await;
        for (accept, expected) in [("", None), ("deflate", None), ("gzip;q=0", None), ("deflate, gzip", Some("gzip"))] {
            let reply = fetch(&proxy.url, accept).await;
            assert_eq!(reply.header("content-encoding"), expected);
            assert_eq!(data_volume(&reply.json()), "vol-0[1]");
            assert_eq!(cut(&reply.text()).0, allocation);
        }
        assert!(
            nomad.take_seen().iter().all(|request| request.header("accept-encoding").is_none()),
            "a local Nomad is asked for plain"
        );
    }
}

#[tokio::test]
async fn a_remote_nomad_is_asked_for_gzip_and_its_errors_are_decoded() {
    let nomad = serving(403, "gzip", gzip(b"Permission denied")).await;
    // This name leads to loopback, but the proxy cannot know that.
    let proxy = proxy(&nomad.url.replace("127.0.0.1", "127.1")).await;
    let reply = fetch(&proxy.url, "").await;
    assert_eq!((reply.status, reply.body.as_slice()), (403, b"Permission denied".as_slice()));
    assert_eq!(nomad.take_seen()[0].header("accept-encoding"), Some("gzip"));
}

#[tokio::test]
async fn what_cannot_be_understood_passes_whole_with_a_warning() {
    let packed = gzip(CLUSTER.full(0).to_string().as_bytes());
    let cases: [(&str, &[u8]); 7] = [
        ("", b""),
        ("gzip", b""),
        ("gzip", b"not gzip"),
        ("gzip", &packed[..40]),
        ("br", b"?"),
        ("", b"{\"ID\":\"x\",oops}"),
        ("", b"{\"ID\":\"\xff"),
    ];
    for (encoding, body) in cases {
        let nomad = serving(200, encoding, body.to_vec()).await;
        let proxy = proxy(&nomad.url).await;
        let reply = fetch(&proxy.url, "").await;
        assert_eq!(
            (reply.status, reply.header("content-encoding").unwrap_or_default(), reply.body.as_slice()),
            (200, encoding, body)
        );
        assert!(proxy.logged("cannot understand").await.contains("WARN"));
    }
}

#[tokio::test]
async fn gzip_that_breaks_midway_fails_visibly() {
    let noise: String =
        (0..100_000_u64).map(|number| (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40).to_string()).collect();
    let packed = gzip(format!("{{\"Noise\":\"{noise}\"}}").as_bytes());
    let mut damaged = packed.clone();
    damaged[packed.len() / 2..][..64].fill(0xff);
    for body in [damaged, packed[..packed.len() / 2].to_vec()] {
        let nomad = serving(200, "gzip", body).await;
        let proxy = proxy(&nomad.url).await;
        for accept in ["identity", "gzip"] {
            let response = lab::client()
                .get(format!("{}/v1/allocation/x", proxy.url))
                .header("accept-encoding", accept)
                .send()
                .await
                .unwrap();
            assert!(response.bytes().await.is_err());
        }
    }
}

/// How much memory these take is in the benchmark.
#[tokio::test]
async fn absurd_bodies_arrive_whole_and_enriched() {
    for (encoding, plain) in lab::synthetic::absurd_allocations() {
        let body = if encoding == "gzip" { gzip(&plain).into() } else { plain.clone() };
        let nomad = serving(200, encoding, body).await;
        let body = fetch(&proxy(&nomad.url).await.url, "").await.body;
        let (kept, added) = body.split_at(plain.len() - 1);
        assert!(kept == &plain[..kept.len()]);
        assert!(added.starts_with(br#","ResolvedVolumes":{"data":{"VolumeName":"vol-0[1]""#));
    }
}

#[tokio::test]
async fn two_proxies_chain() {
    let nomad = Mock::start(async |request| CLUSTER.answer(&request)).await;
    let inner = proxy(&nomad.url).await;
    let outer = proxy(&inner.url).await;
    let (once, twice) = (inner.get("/v1/allocations", "").await, outer.get("/v1/allocations", "").await);
    assert_eq!((cut(&twice.text()).1.len(), twice.text()), (2, once.text()));
    assert_eq!(outer.metric("lookups_total").await, 0.0);
}
