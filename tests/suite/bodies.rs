//! Encodings, bodies that make no sense, and bodies of absurd size, on enriched routes.

use std::io::Write;

use bytes::Bytes;
use lab::{Mock, Reply, Wire, WireServer, cut, gzip, reply, synthetic::Synthetic};

use crate::{data_volume, proxy};

const CLUSTER: Synthetic = Synthetic {
    jobs: 1,
    allocations: 2,
};

async fn serving(status: u16, encoding: &'static str, body: impl Into<Bytes>) -> Mock {
    let body = body.into();
    let headers = [("content-encoding", encoding)];
    Mock::start(move |_| {
        std::future::ready(reply(
            status,
            &headers[..usize::from(!encoding.is_empty())],
            body.clone(),
        ))
    })
    .await
}

async fn fetch(url: &str, accept: &str) -> Reply {
    let request = lab::client().get(format!("{url}/v1/allocation/x"));
    lab::send(if accept.is_empty() {
        request
    } else {
        request.header("accept-encoding", accept)
    })
    .await
}

#[tokio::test]
async fn the_caller_gets_the_best_encoding_that_it_accepts() {
    let allocation = CLUSTER.full(1).to_string();
    let (first, second) = allocation.as_bytes().split_at(50);
    for (encoding, body) in [
        ("", allocation.clone().into_bytes()),
        ("gzip", gzip(allocation.as_bytes())),
        ("gzip", [gzip(first), gzip(second)].concat()),
    ] {
        let nomad = serving(200, encoding, body).await;
        let proxy = proxy(&nomad.url).await;
        for (accept, expected) in [
            ("", None),
            ("deflate", None),
            ("gzip;q=0", None),
            ("deflate, gzip", Some("gzip")),
            ("*", Some("gzip")),
            ("gzip, zstd;q=0.9", Some("gzip")),
            ("gzip, deflate, br, zstd", Some("zstd")),
            ("zstd", Some("zstd")),
        ] {
            let reply = fetch(&proxy.url, accept).await;
            assert_eq!(reply.header("content-encoding"), expected);
            assert_eq!(reply.header("vary"), expected.and(Some("Accept-Encoding")));
            assert_eq!(data_volume(&reply.json()), "vol-0[1]");
            assert_eq!(cut(&reply.text()).0, allocation);
        }
        assert!(
            nomad
                .take_seen()
                .iter()
                .all(|request| request.header("accept-encoding").is_none()),
            "a local Nomad is asked for plain"
        );
    }
}

#[tokio::test]
async fn the_map_is_compressed_and_keeps_one_tag_in_every_encoding() {
    let nomad = Mock::start(async |request| {
        Synthetic {
            jobs: 5,
            allocations: 100,
        }
        .answer(&request)
    })
    .await;
    let proxy = proxy(&nomad.url).await;
    let get = async |accept: &str, tag: &str| {
        let request = lab::client().get(format!("{}/_enrich/v1/volumes", proxy.url));
        lab::send(
            request
                .header("accept-encoding", accept)
                .header("if-none-match", tag),
        )
        .await
    };
    let plain = get("identity", "none").await;
    assert_eq!(plain.header("content-encoding"), None);
    for encoding in ["gzip", "zstd"] {
        let packed = get(encoding, "none").await;
        assert_eq!(packed.header("content-encoding"), Some(encoding));
        assert_eq!(packed.text(), plain.text());
        assert!(packed.body.len() < plain.body.len() / 10);
        let unchanged = get(encoding, plain.header("etag").unwrap()).await;
        assert_eq!(unchanged.status, 304);
        for reply in [&plain, &packed, &unchanged] {
            assert_eq!(reply.header("vary"), Some("Accept-Encoding"));
        }
    }
}

#[tokio::test]
async fn zstd_holds_nothing_back_and_the_event_stream_is_left_plain() {
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    for (path, encoding) in [("node/x/allocations", Some("zstd")), ("event/stream", None)] {
        let request = lab::client()
            .get(format!("{}/v1/{path}", proxy.url))
            .header("accept-encoding", "gzip, zstd");
        let answer = async {
            let (mut upstream, _) = nomad.request().await;
            upstream
                .send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n[\n\r\n")
                .await;
            upstream
        };
        let (response, _upstream) = tokio::join!(request.send(), answer);
        let mut response = response.unwrap();
        assert_eq!(
            response
                .headers()
                .get("content-encoding")
                .map(|name| name.to_str().unwrap()),
            encoding
        );
        let mut text = response.chunk().await.unwrap().unwrap().to_vec();
        if encoding.is_some() {
            let mut decoder = zstd::stream::write::Decoder::new(Vec::new()).unwrap();
            decoder.write_all(&text).unwrap();
            decoder.flush().unwrap();
            text = decoder.into_inner();
        }
        assert_eq!(text, b"[\n");
    }
}

#[tokio::test]
async fn beyond_the_budget_for_encoders_callers_get_their_second_choice() {
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    let mut open = Vec::new();
    let mut encodings = Vec::new();
    for (token, accept) in [["zstd, gzip"; 17].as_slice(), &["zstd"]]
        .concat()
        .into_iter()
        .enumerate()
    {
        let headers = format!("Accept-Encoding: {accept}\r\nX-Nomad-Token: {token}\r\n");
        let mut caller = Wire::get(&proxy.url, "/v1/allocation/x", &headers).await;
        let (mut upstream, _) = nomad.request().await;
        upstream
            .send("HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n{")
            .await;
        let head = caller.head().await;
        encodings.push(
            ["zstd", "gzip"]
                .into_iter()
                .find(|name| head.contains(name))
                .unwrap_or("plain"),
        );
        open.push((caller, upstream));
    }
    assert_eq!(
        encodings,
        [["zstd"; 16].as_slice(), &["gzip", "plain"]].concat()
    );
    assert_eq!(proxy.metric("encoder_bytes").await, f64::from(18 << 20));
    drop(open);
    proxy.metric_reaches("encoder_bytes", 0.0).await;
}

#[tokio::test]
async fn a_remote_nomad_is_asked_for_gzip_and_its_errors_are_decoded() {
    let nomad = serving(403, "gzip", gzip(b"Permission denied")).await;
    // This name leads to loopback, but the proxy cannot know that.
    let proxy = proxy(&nomad.url.replace("127.0.0.1", "127.1")).await;
    let reply = fetch(&proxy.url, "").await;
    assert_eq!(
        (reply.status, reply.body.as_slice()),
        (403, b"Permission denied".as_slice())
    );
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
            (
                reply.status,
                reply.header("content-encoding").unwrap_or_default(),
                reply.body.as_slice()
            ),
            (200, encoding, body)
        );
        assert!(proxy.logged("cannot understand").await.contains("WARN"));
    }
}

#[tokio::test]
async fn gzip_that_breaks_midway_fails_visibly() {
    let noise: String = (0..100_000_u64)
        .map(|number| (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40).to_string())
        .collect();
    let packed = gzip(format!("{{\"Noise\":\"{noise}\"}}").as_bytes());
    let mut damaged = packed.clone();
    damaged[packed.len() / 2..][..64].fill(0xff);
    for body in [damaged, packed[..packed.len() / 2].to_vec()] {
        let nomad = serving(200, "gzip", body).await;
        let proxy = proxy(&nomad.url).await;
        for accept in ["identity", "gzip", "zstd"] {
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
        let body = if encoding == "gzip" {
            gzip(&plain).into()
        } else {
            plain.clone()
        };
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
    let once = inner.get("/v1/allocations", "").await;
    let twice = outer.get("/v1/allocations", "").await;
    assert_eq!((cut(&twice.text()).1.len(), twice.text()), (2, once.text()));
    assert_eq!(outer.metric("lookups_total").await, 0.0);
}
