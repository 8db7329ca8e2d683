//! The event stream's order, framing and endings.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use lab::{
    Cluster, Mock, Wire, WireServer, cut, jobs,
    synthetic::{Synthetic, id},
};
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc};

use crate::{assert_holds, items, proxy};

#[tokio::test]
async fn lines_keep_their_order_and_a_hung_lookup_spoils_only_its_own() {
    let cluster = Synthetic {
        jobs: 1,
        allocations: 3,
    };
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
    let mut response = lab::client()
        .get(format!("{}/v1/event/stream", proxy.url))
        .send()
        .await
        .unwrap();

    let line = |number| json!({ "Events": [cluster.event(number)], "Index": number }).to_string();
    let mut sent = String::new();
    let mut received = String::new();
    for chunk in [
        "{}\n",
        &line(0),
        "\n",
        &format!("{}\n{{}}\n{}\n", line(1), line(2)),
        &line(0),
        "\nsubscription closed by server",
    ] {
        sender
            .send(Ok(Bytes::from(chunk.to_owned())))
            .await
            .unwrap();
        sent += chunk;
        while !received.ends_with(&chunk[chunk.len().saturating_sub(12)..]) {
            received += str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap();
        }
    }
    drop(sender);
    assert_eq!(response.chunk().await.unwrap(), None);
    let (rest, fields) = cut(&received);
    assert_eq!(rest, sent);
    let names: Vec<_> = fields
        .iter()
        .map(|field| field["data"]["VolumeName"].as_str())
        .collect();
    assert_eq!(
        names,
        [Some("vol-0[0]"), None, Some("vol-0[2]"), Some("vol-0[0]")]
    );
    assert_eq!(nomad.take_lookups(), 3);
}

#[tokio::test]
async fn a_stream_that_ends_by_closing_ends_cleanly_whatever_its_label() {
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    for version in ["HTTP/1.1", "HTTP/0.0"] {
        let mut caller = Wire::get(&proxy.url, "/v1/event/stream", "").await;
        nomad
            .request()
            .await
            .0
            .send(format!(
                "{version} 200 OK\r\nConnection: close\r\n\r\n{{}}\n"
            ))
            .await;
        assert_holds(&caller.head().await, &["HTTP/1.1 200 OK", "chunked"]);
        assert_eq!(caller.until("0\r\n\r\n").await, "3\r\n{}\n\r\n0\r\n\r\n");
    }
}

#[tokio::test]
async fn heartbeats_and_refusals_are_each_versions_own() {
    for (version, refusal) in [
        ("1.3.14", 500),
        ("1.6.3", 500),
        ("1.9.7", 403),
        ("1.11.2", 200),
        (lab::CURRENT, 200),
    ] {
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
        assert!(
            open(&cluster.token)
                .await
                .chunk()
                .await
                .unwrap()
                .unwrap()
                .starts_with(b"{}"),
            "{version}"
        );
        let refused = open("").await;
        assert_eq!(refused.status(), refusal, "{version}");
        if refusal != 200 {
            assert_eq!(
                refused.text().await.unwrap(),
                lab::get(
                    format!("{}/v1/event/stream?topic=Allocation", cluster.url),
                    ""
                )
                .await
                .text()
            );
        }
    }
}

/// Reads on until so many allocations have come, and returns each one's ID and volume.
async fn next_allocations(stream: &mut reqwest::Response, count: usize) -> Vec<(Value, Value)> {
    let mut text = Vec::new();
    let mut found = Vec::new();
    while found.len() < count {
        let Some(end) = text.iter().position(|&byte| byte == b'\n') else {
            text.extend(lab::in_time(stream.chunk()).await.unwrap().unwrap());
            continue;
        };
        let line: Value = serde_json::from_slice(text.drain(..=end).as_slice()).unwrap();
        let allocations = line["Events"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|event| &event["Payload"]["Allocation"]);
        found.extend(allocations.map(|each| {
            (
                each["ID"].clone(),
                each["ResolvedVolumes"]["data"]["VolumeName"].clone(),
            )
        }));
    }
    found
}

#[tokio::test]
async fn a_large_plan_takes_a_few_lookups_even_where_it_places_two_versions() {
    let cluster = Cluster::start().await;
    let job = |source| {
        let mut job = jobs::job(
            "default",
            "large",
            70,
            json!({ "data": jobs::shared("host", source) }),
        );
        let group = &mut job["TaskGroups"][0];
        group["Tasks"][0] = jobs::task("mock_driver", &json!({}));
        group["Tasks"][0]["LogConfig"]["Disabled"] = json!(true);
        group["Update"] = json!({ "MaxParallel": 1, "Canary": 2, "MinHealthyTime": 1_000_000 });
        job
    };
    let first = cluster.run(&job("shared")).await;
    let is_stable = async || (cluster.get("/v1/job/large").await["Stable"] == true).then_some(());
    lab::eventually("a stable version", is_stable).await;
    let proxy = proxy(&cluster.url).await;

    // One plan places two canaries of the new version, and replaces 68 allocations with the old.
    cluster.pause_scheduler(true).await;
    cluster.register(&job("data[0]")).await;
    for stub in &first[2..] {
        cluster
            .api(
                "PUT",
                &format!("/v1/allocation/{}/stop", stub["ID"].as_str().unwrap()),
                Value::Null,
            )
            .await;
    }
    cluster.pause_scheduler(false).await;
    let stubs = lab::eventually("the plan", async || {
        Some(cluster.get("/v1/job/large/allocations").await)
            .filter(|stubs| items(stubs).len() >= 140)
    });
    let stubs = stubs.await;
    let placed = items(&stubs)
        .iter()
        .filter_map(|stub| stub["CreateIndex"].as_u64())
        .max()
        .unwrap();
    let url = format!(
        "{}/v1/event/stream?topic=Allocation&index={placed}",
        proxy.url
    );
    let mut stream = lab::client()
        .get(url)
        .header("x-nomad-token", &cluster.token)
        .send()
        .await
        .unwrap();
    // The plan's line has 138. The rest are the client's reports.
    let events = next_allocations(&mut stream, 200).await;

    for (id, volume) in &events {
        let stub = items(&stubs).iter().find(|stub| stub["ID"] == *id).unwrap();
        assert_eq!(
            volume,
            if stub["JobVersion"] == 0 {
                "shared"
            } else {
                "data[0]"
            },
            "{stub}"
        );
    }
    assert!(
        ["shared", "data[0]"]
            .iter()
            .all(|name| events.iter().any(|(_, volume)| volume == name))
    );
    let lookups = proxy.metric("lookups_total").await;
    assert!(lookups <= 6.0, "{lookups}");
}

#[tokio::test]
async fn a_large_plan_is_looked_up_one_by_one_where_its_list_cannot_serve() {
    let cluster = Synthetic {
        jobs: 1,
        allocations: 70,
    };
    for (list, query, lookups) in [
        ("whole", "", 1),
        ("short", "", 11),
        ("refused", "", 70),
        ("hung", "", 70),
        ("whole", "?stale", 70),
    ] {
        let nomad = Mock::start(move |request| async move {
            let in_one_plan = |allocation| {
                jobs::merged(allocation, json!({ "EvalID": "plan", "CreateIndex": 100 }))
            };
            let event = |number| {
                let mut event = cluster.event(number);
                event["Payload"]["Allocation"]["ModifyIndex"] = json!(100 + number);
                event["Payload"]["Allocation"] = in_one_plan(event["Payload"]["Allocation"].take());
                event
            };
            let stubs = |from| {
                lab::json(
                    &(from..70)
                        .map(|number| cluster.stub(number, false))
                        .collect(),
                )
            };
            match (request.path.as_str(), list) {
                ("/v1/event/stream", _) => lab::reply(
                    200,
                    &[],
                    format!(
                        "{}\n",
                        json!({ "Events": (0..70).map(event).collect::<Value>() })
                    ),
                ),
                ("/v1/evaluation/plan/allocations", "whole") => stubs(0),
                ("/v1/evaluation/plan/allocations", "short") => stubs(10),
                ("/v1/evaluation/plan/allocations", "hung") => std::future::pending().await,
                _ => match request.lookup().and_then(|id| id.rsplit('-').next()) {
                    Some(number) => lab::json(&in_one_plan(cluster.full(number.parse().unwrap()))),
                    None => cluster.answer(&request),
                },
            }
        })
        .await;
        let (_, fields) = cut(&proxy(&nomad.url)
            .await
            .get(&format!("/v1/event/stream{query}"), "")
            .await
            .text());
        let names: Vec<_> = fields
            .iter()
            .map(|field| field["data"]["VolumeName"].clone())
            .collect();
        assert_eq!(
            names,
            (0..70)
                .map(|number| cluster.volume_name(number))
                .collect::<Vec<_>>(),
            "{list}{query}"
        );
        assert_eq!(nomad.take_lookups(), lookups, "{list}{query}");
    }
}

#[tokio::test]
async fn an_evaluations_stubs_are_null_from_the_line_at_which_read_job_is_lost() {
    let cluster = Synthetic {
        jobs: 1,
        allocations: 1,
    };
    let annotations = json!({ "PreemptedAllocs": [cluster.stub(0, false)] });
    let payload = json!({ "Evaluation": { "PlanAnnotations": annotations } });
    let line = format!("{}\n", json!({ "Events": [{ "Payload": payload }] }));
    let may_read = AtomicBool::new(true);
    let nomad = Mock::start(move |request| {
        std::future::ready(match request.lookup() {
            None => lab::reply(200, &[], line.repeat(2)),
            Some(_) if may_read.swap(false, Relaxed) => cluster.answer(&request),
            Some(_) => lab::reply(403, &[], "Permission denied"),
        })
    })
    .await;
    let answer = proxy(&nomad.url).await.get("/v1/event/stream", "").await;
    let (_, fields) = cut(&answer.text());
    assert_eq!(fields[0]["data"]["VolumeName"], "vol-0[0]");
    assert_eq!(fields[1..], [Value::Null]);
}
