//! Sizes that no test cluster reaches, from a made-up upstream.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Instant,
};

use bytes::Bytes;
use http_body_util::BodyExt;
use lab::{Mock, reply, synthetic::Synthetic};

use crate::{Goal, Table, compare, start_ours, time_request};

/// Remembers its answers, so that making them up is not what gets timed. Every index moves once a
/// second.
pub async fn serve(cluster: Synthetic) -> Mock {
    let answers = Arc::new(Mutex::new(HashMap::<String, (u16, Bytes)>::new()));
    let start = Instant::now();
    Mock::start(move |request| {
        let answers = answers.clone();
        async move {
            let index = start.elapsed().as_secs().to_string();
            if request.parameter("per_page") == Some("1") {
                return reply(200, &[("x-nomad-index", &index)], "[]");
            }
            let key = format!("{}?{}", request.path, request.query);
            if !answers.lock().unwrap().contains_key(&key) {
                let (head, body) = cluster.answer(&request).into_parts();
                let body = body.collect().await.unwrap().to_bytes();
                answers
                    .lock()
                    .unwrap()
                    .insert(key.clone(), (head.status.as_u16(), body));
            }
            let (status, body) = answers.lock().unwrap()[&key].clone();
            reply(status, &[("x-nomad-index", &index)], body)
        }
    })
    .await
}

pub async fn measure(table: &mut Table) {
    let nomad = serve(Synthetic {
        jobs: 200,
        allocations: 10_000,
    })
    .await;
    let proxy = start_ours(&nomad.url).await;
    for (work, goal) in [
        (
            "Lookups for 10,000 stubs over 200 job versions, cold",
            1000.0,
        ),
        ("The same again", 0.0),
    ] {
        let list = proxy.get("/v1/allocations", "").await.text();
        assert_eq!(list.matches("\"VolumeName\"").count(), 10_000);
        table.add(
            work,
            nomad.take_lookups() as f64,
            "",
            Goal::AtMost(goal),
            format!("{} MB, in the worst order", list.len() / 1_000_000),
        );
    }
    table.add(
        "Memory, peak for that list",
        proxy.memory("VmHWM"),
        " MB",
        Goal::AtMost(64.0),
        String::new(),
    );

    let small = serve(Synthetic {
        jobs: 50,
        allocations: 1000,
    })
    .await;
    let large = serve(Synthetic {
        jobs: 500,
        allocations: 10_000,
    })
    .await;
    let cold_map = async |nomad: &Mock| {
        let proxy = start_ours(&nomad.url).await;
        time_request(&format!("{}/_enrich/v1/volumes", proxy.url), &[])
            .await
            .0
            * 1e3
    };
    let mut pairs = Vec::new();
    for _ in 0..12 {
        pairs.push((cold_map(&large).await, cold_map(&small).await));
    }
    // The first pair has made up the answers.
    let [ratio, long, short] = compare(&pairs[1..]);
    let detail = format!("{long:.0} ms and {short:.0} ms");
    table.add(
        "Time of a cold map of ten times the cluster",
        ratio,
        "×",
        Goal::AtMost(12.0),
        detail,
    );

    let mut peak: f64 = 0.0;
    for (encoding, plain) in lab::synthetic::absurd_allocations() {
        let body = if encoding == "gzip" {
            lab::gzip(&plain).into()
        } else {
            plain.clone()
        };
        let nomad = Mock::start(move |_| {
            std::future::ready(reply(200, &[("content-encoding", encoding)], body.clone()))
        })
        .await;
        let proxy = start_ours(&nomad.url).await;
        assert!(
            time_request(&format!("{}/v1/allocation/x", proxy.url), &[])
                .await
                .1
                > plain.len() as f64
        );
        peak = peak.max(proxy.memory("VmHWM"));
    }
    table.add(
        "Memory, peak for absurd bodies",
        peak,
        " MB",
        Goal::AtMost(150.0),
        "100,000 levels; 100 MB; gzip that inflates to 300 MB".into(),
    );
}
