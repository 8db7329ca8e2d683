//! No token and no filter makes a volume look unused.

use std::{collections::BTreeMap, sync::Arc};

use lab::{
    Cluster, Mock, Proxy,
    generated::{self, Generated},
    jobs::{self, shared},
};
use serde_json::{Value, json};

use crate::{
    assert_holds, items,
    scene::{Scene, summary},
    text,
};

#[tokio::test]
async fn a_static_volume_is_unused_only_for_a_token_that_sees_every_namespace() {
    let mut scene = Scene::with_nodes(0).await;
    scene
        .nodes
        .push(scene.cluster.add_node("edge", &["logs", "spare"]).await);
    let cluster: &Cluster = &scene.cluster;
    let job = |namespace| {
        jobs::job(
            namespace,
            "shipper",
            1,
            json!({ "data": shared("host", "logs") }),
        )
    };
    let ended = cluster.run(&job("prod")).await.remove(0);
    cluster
        .run(&jobs::job("prod", "shipper", 1, json!({})))
        .await;
    cluster.run(&job("default")).await;

    assert_eq!(
        summary(
            &scene
                .map(&format!("namespace=prod&alloc={}", text(&ended["ID"])))
                .await
        ),
        "logs in-use"
    );
    for (query, expected) in [
        ("drain=*", "logs in-use, spare unused"),
        ("volume=spare", "spare unused"),
        ("namespace=prod&node=edge", "logs in-use, spare unused"),
        ("namespace=*&status=unused", "spare unused"),
        ("namespace=prod", ""),
    ] {
        assert_eq!(summary(&scene.map(query).await), expected, "{query}");
    }

    let node = r#"node { policy = "read" }"#;
    let nowhere = cluster.token_with("nowhere", node).await;
    let prod = cluster
        .token_with(
            "prod",
            &format!("{node}\nnamespace \"prod\" {{ policy = \"read\" }}"),
        )
        .await;
    for token in [&nowhere, &prod] {
        assert_eq!(
            summary(&scene.map_as(token, "drain=*").await),
            "logs unknown, spare unknown"
        );
    }
    for filter in ["--namespace *", "--namespace prod --node edge"] {
        let (status, table, errors) = scene
            .command_as(&prod, &format!("--check --strict {filter}"))
            .await;
        assert_eq!((status, errors.as_str()), (0, ""));
        assert_holds(&table, &["unknown *", "Namespaces may be hidden"]);
    }
}

/// Each row's status, by what identifies the row.
async fn statuses(proxy: &Proxy, token: &str, query: &str) -> BTreeMap<String, String> {
    let reply = proxy
        .get(&format!("/_enrich/v1/volumes?{query}"), token)
        .await;
    if reply.status == 403 {
        return BTreeMap::new();
    }
    let key = |row: &Value| {
        json!([
            row["Type"],
            row["Namespace"],
            row["NodeID"],
            row["VolumeName"]
        ])
        .to_string()
    };
    items(&reply.json()["Volumes"])
        .iter()
        .map(|row| (key(row), text(&row["Status"]).into()))
        .collect()
}

#[tokio::test]
async fn a_filter_changes_no_status_and_a_weaker_token_makes_none_unused() {
    let clusters: Arc<Vec<Generated>> = Arc::new((0..24).map(Generated::new).collect());
    let served = clusters.clone();
    // Each cluster is a region.
    let nomad = Mock::start(move |request| {
        std::future::ready(
            served[request
                .parameter("region")
                .unwrap()
                .parse::<usize>()
                .unwrap()]
            .answer(&request),
        )
    })
    .await;
    let proxy = crate::proxy(&nomad.url).await;
    let mut random = fastrand::Rng::with_seed(1);
    let mut tally: BTreeMap<(String, String), usize> = BTreeMap::new();
    for (number, cluster) in clusters.iter().enumerate() {
        let everything = format!("region={number}&namespace=*");
        let truth = statuses(&proxy, generated::MANAGEMENT, &everything).await;
        let tokens: Vec<String> = (0..3).map(|_| generated::token(&mut random)).collect();
        for token in tokens
            .iter()
            .map(String::as_str)
            .chain([generated::MANAGEMENT])
        {
            let whole = statuses(&proxy, token, &everything).await;
            for (row, status) in &whole {
                let true_status = truth.get(row).cloned().unwrap_or_default();
                assert!(
                    status != "unused" || true_status == "unused",
                    "cluster {number}, token {token}: {row} is {true_status}"
                );
                *tally.entry((true_status, status.clone())).or_default() += 1;
            }
            for _ in 0..4 {
                let query = format!("region={number}&{}", cluster.filters(&mut random));
                for (row, status) in statuses(&proxy, token, &query).await {
                    assert_eq!(
                        Some(&status),
                        whole.get(&row),
                        "{row} for token {token} under {query}"
                    );
                }
            }
        }
    }
    for (truth, seen) in [
        ("unused", "unused"),
        ("in-use", "unknown"),
        ("idle", "unknown"),
        ("missing", "missing"),
    ] {
        assert!(
            tally.get(&(truth.into(), seen.into())) > Some(&10),
            "too few cases of {truth} as {seen}: {tally:?}"
        );
    }
}
