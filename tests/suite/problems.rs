//! Each problem of the map, caused on real agents.

use lab::{
    Cluster,
    jobs::{self, merged, per_alloc, shared},
};
use serde_json::{Value, json};

use crate::{
    assert_holds,
    scene::{Scene, summary},
    text,
};

fn message(map: &Value, row: usize) -> &str {
    text(&map["Volumes"][row]["Problems"][0]["Message"])
}

fn job(namespace: &str, count: u64, request: Value) -> Value {
    jobs::job(namespace, "db", count, json!({ "data": request }))
}

#[tokio::test]
async fn a_node_drains_goes_down_and_gets_a_twin() {
    let mut scene = Scene::with_nodes(1).await;
    let node = scene.nodes[0].id.clone();
    let volume = scene
        .cluster
        .host_volume_on(&node, "default", "pg[0]")
        .await;
    let db = job("default", 1, per_alloc("host", "pg"));
    scene.cluster.run(&db).await;
    assert_eq!(scene.command("--check --strict").await.0, 0);

    // Otherwise the drain would be over before it is seen.
    scene.cluster.pause_scheduler(true).await;
    scene.cluster.drain(&node, Some(3600)).await;
    assert_holds(
        message(&scene.shows("", "pg[0] in-use node-draining").await, 0),
        &["node-1", "job db", "stop the drain"],
    );
    scene.nodes[0].agent.power_off();
    scene.cluster.node_becomes(&node, "down").await;
    scene.cluster.pause_scheduler(false).await;
    assert_holds(
        message(&scene.shows("", "pg[0] idle node-down").await, 0),
        &["node-1", "is down"],
    );

    let (status, table, errors) = scene.command("--check").await;
    assert_eq!(status, 0);
    assert_holds(
        &(table + &errors),
        &[
            "idle (node-down)",
            "warning: pg[0]: node-down: Its node node-1",
        ],
    );
    assert_eq!(
        (
            scene.command("--check --strict").await.0,
            scene.with_file(&db, "--check --strict").await.0
        ),
        (4, 4)
    );
    let blind = scene
        .cluster
        .token_with("blind", r#"namespace "default" { policy = "read" }"#)
        .await;
    let map = scene.proxy.get("/_enrich/v1/volumes", &blind).await.json();
    assert!(
        !summary(&map).contains("node-") && map["Warnings"][0]["Code"] == "nodes-unreadable",
        "{map}"
    );

    scene.cluster.host_volume("default", "pg[0]").await;
    scene.cluster.running("default", "db", 1).await;
    let mut rows: Vec<String> = summary(&scene.map("").await)
        .split(", ")
        .map(String::from)
        .collect();
    rows.sort();
    assert_eq!(
        rows,
        ["pg[0] idle node-down duplicate", "pg[0] in-use duplicate"]
    );

    scene
        .cluster
        .api("PUT", &format!("/v1/node/{node}/purge"), Value::Null)
        .await;
    assert_holds(
        message(&scene.map(&format!("node={node}")).await, 0),
        &["is gone"],
    );
    assert_eq!(scene.delete(&volume).await.status, 200);
    assert_eq!(summary(&scene.map("").await), "pg[0] in-use");
}

#[tokio::test]
async fn requests_that_cannot_be_served_say_why() {
    let scene = Scene::around(Cluster::start().await).await;
    let cluster = &scene.cluster;
    for namespace in ["copied", "modes", "large"] {
        cluster
            .host_volume(namespace, &format!("{namespace}[0]"))
            .await;
    }
    let original = job("copied", 1, per_alloc("host", "copied"));
    cluster.run(&original).await;
    let copy = merged(original, json!({ "ID": "db-staging" }));
    assert_eq!(scene.with_file(&copy, "--check --strict").await.0, 4);
    cluster.register(&copy).await;
    assert_holds(
        message(
            &scene
                .shows("namespace=copied", "copied[0] in-use shared")
                .await,
            0,
        ),
        &["job db ", "job db-staging"],
    );

    let reader = job(
        "modes",
        1,
        merged(per_alloc("host", "modes"), json!({ "ReadOnly": true })),
    );
    assert_holds(
        &scene.with_file(&reader, "--check").await.2,
        &["mode-mismatch"],
    );
    cluster.register(&reader).await;
    let map = scene
        .shows("namespace=modes", "modes[0] idle mode-mismatch")
        .await;
    assert_holds(
        message(&map, 0),
        &["asks for single-node-reader-only with file-system"],
    );

    let mut large = job("large", 1, per_alloc("host", "large"));
    large["TaskGroups"][0]["Tasks"][0]["Resources"]["MemoryMB"] = json!(1_000_000);
    cluster.register(&large).await;
    let map = scene
        .shows("namespace=large", "large[0] idle unplaced")
        .await;
    assert_holds(
        message(&map, 0),
        &["job db", "\"memory\" is exhausted on 1 node"],
    );
    assert_eq!(scene.with_file(&large, "--check --strict").await.0, 4);
    cluster
        .run(&job("large", 1, per_alloc("host", "large")))
        .await;
    assert_eq!(
        summary(&scene.map("namespace=large").await),
        "large[0] in-use"
    );

    let first = cluster.host_volume("sticky", "kept").await;
    let sticky = job(
        "sticky",
        1,
        merged(shared("host", "kept"), json!({ "Sticky": true })),
    );
    cluster.run(&sticky).await;
    assert_eq!(summary(&scene.map("namespace=sticky").await), "kept in-use");
    cluster.stop("sticky", "db").await;
    scene.delete_unguarded(&first).await;
    cluster.host_volume("sticky", "kept").await;
    let map = scene
        .shows("namespace=sticky", "kept idle stale-claim")
        .await;
    assert_holds(
        message(&map, 0),
        &[text(&first["ID"]), "nomad volume claim delete"],
    );
}

#[tokio::test]
async fn a_frozen_plugin_leaves_a_stale_claim_and_a_stopped_one_is_unhealthy() {
    if !lab::has_root() {
        return;
    }
    let scene = Scene::with_nodes(1).await;
    let cluster = &scene.cluster;
    let plugin = cluster.start_csi().await;
    cluster.csi_volume("prod", "pg[0]", Value::Null).await;
    let db = job("prod", 1, per_alloc("csi", "pg"));
    let stub = cluster.run(&db).await.remove(0);

    plugin.freeze(true);
    cluster
        .api(
            "DELETE",
            "/v1/job/db?namespace=prod&purge=true",
            Value::Null,
        )
        .await;
    assert_eq!(
        summary(&scene.map("namespace=prod").await),
        "pg[0] in-use",
        "so far this is a normal release"
    );
    cluster.register(&db).await;
    let map = scene
        .shows("namespace=prod", "pg[0] in-use stale-claim")
        .await;
    assert_holds(
        message(&map, 0),
        &[text(&stub["ID"]), "still holds a claim"],
    );

    plugin.freeze(false);
    cluster.stop("prod", "db").await;
    scene.shows("namespace=prod", "pg[0] idle").await;
    cluster.stop("default", lab::PLUGIN_ID).await;
    assert_holds(
        message(
            &scene
                .shows("namespace=prod", "pg[0] idle plugin-unhealthy")
                .await,
            0,
        ),
        &[lab::PLUGIN_ID],
    );
}
