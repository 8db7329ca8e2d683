//! The map of a real Nomad with 10,000 allocations, each with a CSI volume of its own.

use futures_util::{StreamExt, future::join_all, stream};
use lab::{Cluster, Node, Options, jobs};
use serde_json::{Value, json};

use crate::{Goal, Table, recording, start_ours, time_request};

const NODES: usize = 10;
const JOBS: usize = 500;
const COUNT: usize = 20;
const ROUNDS: usize = 40;
const LISTS: [&str; 6] = [
    "allocations?task_states=false",
    "jobs",
    "nodes",
    "namespaces",
    "volumes?type=csi",
    "volumes?type=host",
];

/// Two cores cannot run so many tasks. The nodes are frozen first, so their allocations stay
/// pending.
async fn cluster() -> (Cluster, Vec<Node>) {
    eprintln!("Starting Nomad with 10,000 allocations and volumes ...");
    let extra_hcl =
        "server { heartbeat_grace = \"1h\" }\ntelemetry { collection_interval = \"1h\" }";
    let cluster = Cluster::with(Options {
        host_volumes: Vec::new(),
        extra_hcl,
        ..Options::default()
    })
    .await;
    cluster.start_csi().await;
    let names: Vec<String> = (0..NODES).map(|number| format!("node-{number}")).collect();
    let nodes = join_all(names.iter().map(|name| cluster.add_node(name, &[]))).await;
    cluster.spread_csi(&nodes).await;

    let volumes =
        (0..JOBS * COUNT).map(|number| format!("data-{}[{}]", number / COUNT, number % COUNT));
    stream::iter(volumes)
        .for_each_concurrent(8, async |id| {
            cluster.csi_volume("default", &id, Value::Null).await
        })
        .await;
    nodes.iter().for_each(|node| node.agent.freeze());
    for number in 0..JOBS {
        let id = format!("job-{number}");
        let mut job = recording::job(
            &id,
            COUNT as u64,
            jobs::per_alloc("csi", &format!("data-{number}")),
        );
        job["Constraints"] = json!([{ "LTarget": "${node.unique.id}", "Operand": "=", "RTarget": nodes[number % NODES].id }]);
        cluster.register(&job).await;
        let path = format!("/v1/job/{id}/summary");
        lab::eventually(&id, async || {
            (cluster.get(&path).await["Summary"]["app"]["Starting"] == COUNT).then_some(())
        })
        .await;
    }
    (cluster, nodes)
}

pub async fn measure(table: &mut Table) {
    let (cluster, _nodes) = cluster().await;
    let proxy = start_ours(&cluster.url).await;
    let url = format!("{}/_enrich/v1/volumes", proxy.url);
    let token = format!("X-Nomad-Token: {}", cluster.token);
    let tagged = || {
        lab::client()
            .get(&url)
            .header("x-nomad-token", &cluster.token)
            .header("if-none-match", "none")
    };
    let rows = lab::send(tagged()).await.json()["Volumes"].take();
    assert_eq!(
        rows.as_array()
            .unwrap()
            .iter()
            .filter(|row| row["Status"] == "in-use")
            .count(),
        JOBS * COUNT
    );

    let mut totals = [0.0; 3];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..ROUNDS {
        let tag = format!(
            "If-None-Match: {}",
            lab::send(tagged()).await.headers["etag"].to_str().unwrap()
        );
        // In a fixed order, Nomad's garbage collector can keep falling on the same request.
        let mut requests: Vec<_> = LISTS
            .iter()
            .map(|list| (0, format!("{}/v1/{list}", cluster.url)))
            .collect();
        requests.extend([(1, url.clone()), (2, url.clone())]);
        random.shuffle(&mut requests);
        for (total, url) in requests {
            let (seconds, bytes) = time_request(
                &url,
                &[&token, if total == 2 { &tag } else { "If-None-Match:" }],
            )
            .await;
            assert_eq!(bytes == 0.0, total == 2);
            totals[total] += seconds * 1e3 / ROUNDS as f64;
        }
    }
    let [lists, map, poll] = totals;
    for (work, ours, other, goal) in [
        (
            "The map of 10,000 allocations and volumes, warm, against Nomad's own lists",
            map,
            lists,
            1.5,
        ),
        (
            "That map polled again, with nothing changed",
            poll,
            map,
            0.1,
        ),
    ] {
        table.add(
            work,
            ours / other,
            "×",
            Goal::AtMost(goal),
            format!("{ours:.1} ms and {other:.1} ms"),
        );
    }
    let kilobytes = async |encoding: &str| {
        time_request(&url, &[&token, &format!("Accept-Encoding: {encoding}")])
            .await
            .1
            / 1e3
    };
    let detail = format!(
        "with gzip {:.0} kB; uncompressed {:.0} kB",
        kilobytes("gzip").await,
        kilobytes("identity").await
    );
    table.add(
        "That map on the wire, with zstd",
        kilobytes("zstd").await.round(),
        " kB",
        Goal::AtMost(500.0),
        detail,
    );
    table.add(
        "Memory, peak for those maps",
        proxy.memory("VmHWM"),
        " MB",
        Goal::AtMost(100.0),
        String::new(),
    );
}
