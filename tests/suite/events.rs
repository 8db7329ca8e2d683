//! The event stream's order, framing and endings.

use bytes::Bytes;
use lab::{
    Cluster, Mock, Wire, WireServer, cut,
    synthetic::{Synthetic, id},
};
use serde_json::json;
use tokio::sync::{Mutex, mpsc};

use crate::{assert_holds, proxy};

#[tokio::test]
async fn lines_keep_their_order_and_a_hung_lookup_spoils_only_its_own() {
    let cluster = Synthetic { jobs: 1, allocations: 3 };
    let (sender, receiver) = mpsc::channel(16);
    let stream = std::sync::Arc::new(Mutex::new(Some(receiver)));
    let nomad = Mock::start(move |request| {
        let stream = stream.clone();
        async move {
            match request.lookup() {
                None => lab::streamed(stream.lock().await.take().unwrap()),
                Some(wanted) if wanted == id(1) => std::future::pending().await,
                Some(_) => cluster.answer(&request),
            }
        }
    })
    .await;
    let proxy = proxy(&nomad.url).await;
    let mut response = lab::client().get(format!("{}/v1/event/stream", proxy.url)).send().await.unwrap();

    let line = |number| json!({ "Events": [cluster.event(number)], "Index": number }).to_string();
    let (mut sent, mut received) = (String::new(), String::new());
    for chunk in [
        "{}\n",
        &line(0),
        "\n",
        &format!("{}\n{{}}\n{}\n", line(1), line(2)),
        &line(0),
        "\nsubscription closed by server",
    ] {
        sender.send(Ok(Bytes::from(chunk.to_owned()))).await.unwrap();
        sent += chunk;
        while !received.ends_with(&chunk[chunk.len().saturating_sub(12)..]) {
            received += str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap();
        }
    }
    drop(sender);
    assert_eq!(response.chunk().await.unwrap(), None);
    let (rest, fields) = cut(&received);
    assert_eq!(rest, sent);
    let names: Vec<_> = fields.iter().map(|field| field["data"]["VolumeName"].as_str()).collect();
    assert_eq!(names, [Some("vol-0[0]"), None, Some("vol-0[2]"), Some("vol-0[0]")]);
    assert_eq!(nomad.take_lookups(), 3);
}

#[tokio::test]
async fn a_stream_that_ends_by_closing_ends_cleanly_whatever_its_label() {
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    for version in ["HTTP/1.1", "HTTP/0.0"] {
        let mut caller = Wire::get(&proxy.url, "/v1/event/stream", "").await;
        nomad.request().await.0.send(format!("{version} 200 OK\r\nConnection: close\r\n\r\n{{}}\n")).await;
        assert_holds(&caller.head().await, &["HTTP/1.1 200 OK", "chunked"]);
        assert_eq!(caller.until("0\r\n\r\n").await, "3\r\n{}\n\r\n0\r\n\r\n");
    }
}

#[tokio::test]
async fn heartbeats_and_refusals_are_each_versions_own() {
    for (version, refusal) in [("1.3.14", 500), ("1.6.3", 500), ("1.9.7", 403), ("1.11.2", 200), (lab::CURRENT, 200)] {
        let cluster = Cluster::of_version(version).await;
        let proxy = proxy(&cluster.url).await;
        let open = async |token: &str| {
            lab::client()
                .get(format!("{}/v1/event/stream?topic=Allocation", proxy.url))
                .header("x-nomad-token", token)
                .send()
                .await
                .unwrap()
        };
        assert!(open(&cluster.token).await.chunk().await.unwrap().unwrap().starts_with(b"{}"), "{version}");
        let refused = open("").await;
        assert_eq!(refused.status(), refusal, "{version}");
        if refusal != 200 {
            assert_eq!(
                refused.text().await.unwrap(),
                lab::get(format!("{}/v1/event/stream?topic=Allocation", cluster.url), "").await.text()
            );
        }
    }
}
