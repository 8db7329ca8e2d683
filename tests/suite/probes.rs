//! A turn that asks for one entry of a list hears of every change to it, and its answer reaches no
//! caller.

use std::ops::Range;

use futures_util::future::join_all;
use lab::{Cluster, Tap, eventually, jobs};
use serde_json::json;

use crate::{items, proxy_with};

#[tokio::test]
async fn nomad_gives_the_first_entry_of_these_lists_the_index_of_the_whole() {
    let (cluster, nodes) = Cluster::with_nodes(1).await;
    let job = |id: &str| jobs::with_canary(jobs::job("default", id, 1, json!({})), "1");
    cluster.run(&job("a")).await;
    let index = async |target: String| -> u64 {
        let answer = lab::get(format!("{}/v1/{target}", cluster.url), &cluster.token).await;
        answer.header("x-nomad-index").unwrap().parse().unwrap()
    };
    // Nodes sort by ID, so this is not the first entry.
    let last_node = [&cluster.node_id, &nodes[0].id].into_iter().max().unwrap();
    for list in ["allocations", "evaluations", "deployments", "jobs", "nodes"] {
        let before = index(list.into()).await;
        // A list of jobs may sleep through a change, so its probes are brief.
        let wait = if list == "jobs" { "500ms" } else { "5m" };
        let probe = eventually(list, async || {
            (index(format!("{list}?per_page=1&index={before}&wait={wait}")).await > before)
                .then_some(())
        });
        let change = async {
            match list {
                "nodes" => cluster.set_eligible(last_node, false).await,
                _ => drop(cluster.run(&job(&format!("b-{list}"))).await),
            }
        };
        tokio::join!(probe, change);
        eventually("one index for both", async || {
            (index(list.into()).await == index(format!("{list}?per_page=1")).await).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn a_quiet_watcher_of_a_large_list_costs_one_entry_a_turn_and_gets_the_whole_list() {
    let cluster = Cluster::start().await;
    cluster.pause_scheduler(true).await;
    let job = |id: &str| {
        jobs::merged(
            jobs::job("default", id, 0, json!({})),
            json!({ "Name": "x".repeat(1000) }),
        )
    };
    for number in 0..100 {
        cluster.register(&job(&format!("job-{number}"))).await;
    }
    let tap = Tap::start(&cluster.url).await;
    let proxy = proxy_with(&tap.url, &["--max-upstream-connections", "3"]).await;
    let now = lab::get(format!("{}/v1/jobs", cluster.url), &cluster.token).await;
    let target = format!("/v1/jobs?index={}", now.header("x-nomad-index").unwrap());
    let watchers = join_all((0..5).map(|_| proxy.get(&target, &cluster.token)));
    let (answers, ()) = tokio::join!(watchers, async {
        let count = |sizes: Range<usize>| {
            tap.bodies()
                .iter()
                .filter(|body| sizes.contains(&body.len()))
                .count()
        };
        eventually("probes", async || (count(1000..5000) >= 10).then_some(())).await;
        assert!(
            count(5000..usize::MAX) <= 5,
            "each needs at most one whole answer to learn its size"
        );
        cluster.register(&job("z")).await;
    });
    for answer in answers {
        assert_eq!(
            (
                items(&answer.json()).len(),
                answer.header("x-nomad-nexttoken")
            ),
            (101, None)
        );
    }
}
