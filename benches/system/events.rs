//! How much later an allocation's event comes through the proxy, while a large job deploys.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use lab::{Cluster, Options};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::{Goal, Table, median, percentile, recording, start_ours};

const ALLOCATIONS: usize = 500;

/// When each line ended, by its index. They are parsed afterwards, so that parsing delays none.
async fn follow(
    url: &str,
    job: &str,
    token: &str,
    end: &CancellationToken,
) -> HashMap<u64, (Instant, Value)> {
    let request = lab::client()
        .get(format!("{url}/v1/event/stream?topic=Allocation:{job}"))
        .header("x-nomad-token", token);
    let mut chunks = Vec::new();
    end.run_until_cancelled(async {
        let mut stream = request.send().await.unwrap();
        while let Some(chunk) = stream.chunk().await.unwrap() {
            chunks.push((Instant::now(), chunk));
        }
    })
    .await;
    let mut lines = HashMap::new();
    let mut text = Vec::new();
    for (time, chunk) in chunks {
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            text.extend(piece);
            if piece.ends_with(b"\n") {
                let line: Value = serde_json::from_slice(&std::mem::take(&mut text)).unwrap();
                lines.extend(line["Index"].as_u64().map(|index| (index, (time, line))));
            }
        }
    }
    lines
}

pub async fn measure(cluster: &Cluster, table: &mut Table) {
    // As in production, the tasks start in another process than the server's.
    let _node = cluster.add_node("large", &["large"]).await;
    let proxy = start_ours(&cluster.url).await;
    let end = CancellationToken::new();
    let deploy = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        cluster
            .register(&recording::job(
                "large",
                ALLOCATIONS as u64,
                lab::jobs::shared("host", "large"),
            ))
            .await;
        cluster.running("default", "large", ALLOCATIONS).await;
        tokio::time::sleep(Duration::from_secs(3)).await;
        end.cancel();
    };
    let (direct, through, ()) = tokio::join!(
        follow(&cluster.url, "large", &cluster.token, &end),
        follow(&proxy.url, "large", &cluster.token, &end),
        deploy
    );
    let events = through
        .values()
        .flat_map(|(_, line)| line["Events"].as_array().unwrap());
    let nulls = events
        .clone()
        .filter(|event| event["Payload"]["Allocation"]["ResolvedVolumes"].is_null())
        .count();
    let delays: Vec<f64> = direct
        .iter()
        .map(|(index, (time, _))| through[index].0.duration_since(*time).as_secs_f64() * 1e3)
        .collect();
    let detail = format!(
        "median {:.0} ms; {} lines with {} events, {nulls} null",
        median(delays.clone()),
        delays.len(),
        events.count()
    );
    table.add(
        "Added delay of 99% of event lines, while 500 allocations deploy",
        percentile(delays, 99),
        " ms",
        Goal::AtMost(50.0),
        detail,
    );
}

/// Jobs are started and stopped all the time, so that events race their allocations into Nomad's
/// state.
pub async fn first_events(table: &mut Table) {
    let cluster = Cluster::with(Options {
        host_volumes: vec!["large"],
        ..Options::default()
    })
    .await;
    let proxy = start_ours(&cluster.url).await;
    let end = CancellationToken::new();
    let churn = async |worker: usize| {
        for round in 0..75 {
            let id = format!("churn-{worker}-{round}");
            cluster
                .register(&recording::job(&id, 4, lab::jobs::shared("host", "large")))
                .await;
            tokio::time::sleep(Duration::from_millis(300)).await;
            cluster
                .api("DELETE", &format!("/v1/job/{id}"), Value::Null)
                .await;
        }
    };
    let work = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        join_all((0..4).map(churn)).await;
        end.cancel();
    };
    let (lines, ()) = tokio::join!(follow(&proxy.url, "*", &cluster.token, &end), work);
    let events = lines.iter().flat_map(|(index, (_, line))| {
        line["Events"]
            .as_array()
            .unwrap()
            .iter()
            .map(move |event| (index, event))
    });
    let allocations = events.map(|(index, event)| (index, &event["Payload"]["Allocation"]));
    let first: Vec<_> = allocations
        .filter(|(index, allocation)| allocation["CreateIndex"] == **index)
        .collect();
    let nulls = first
        .iter()
        .filter(|(_, allocation)| allocation["ResolvedVolumes"].is_null())
        .count();
    let detail = format!("of {} placements", first.len());
    table.add(
        "First events with a null field, under churn",
        nulls as f64,
        "",
        Goal::AtMost(0.0),
        detail,
    );
}
