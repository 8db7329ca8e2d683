//! A group that finds no place blames the right volume, and always one.

use lab::{
    Cluster, Mock,
    jobs::{self, exclusive, merged, per_alloc, shared},
    synthetic::Synthetic,
};
use serde_json::{Value, json};

use crate::{
    assert_holds, items,
    scene::{Scene, problem, summary},
    text,
    volumes_command::volumes,
};

async fn is_blocked(cluster: &Cluster, id: &str) {
    let has_failure = |all: Value| {
        items(&all)
            .iter()
            .any(|each| each["FailedTGAllocs"].is_object())
            .then_some(())
    };
    lab::eventually("a failed placement", async || {
        has_failure(cluster.get(&format!("/v1/job/{id}/evaluations")).await)
    })
    .await;
}

#[tokio::test]
async fn healthy_host_volumes_are_not_blamed_and_a_held_one_names_its_writer() {
    let scene = Scene::with_nodes(1).await;
    let cluster = &scene.cluster;
    let node = &scene.nodes[0].id;
    for (node, name) in [
        (node, "copy"),
        (&cluster.node_id, "copy"),
        (&cluster.node_id, "only"),
        (node, "pg[1]"),
    ] {
        cluster
            .host_volume_with(node, "default", name, "single-node-single-writer")
            .await;
    }
    cluster
        .register(&jobs::job(
            "default",
            "gap",
            2,
            json!({ "data": per_alloc("host", "pg") }),
        ))
        .await;
    is_blocked(cluster, "gap").await;
    assert_eq!(
        summary(&scene.map("job=gap").await),
        "pg[0] missing, pg[1] idle"
    );
    assert_eq!(summary(&scene.map("volume=pg%5B1%5D").await), "pg[1] idle");

    cluster
        .run(&jobs::job(
            "default",
            "pair",
            2,
            json!({ "data": exclusive("copy") }),
        ))
        .await;
    cluster.drain(node, Some(-1)).await;
    let map = scene
        .shows("volume=copy&node=node-1", "copy idle node-ineligible")
        .await;
    assert_holds(
        problem(&map, "node-ineligible"),
        &["node-1", "Nomad cannot place job pair"],
    );
    assert_eq!(
        summary(&scene.map("volume=copy&node=main").await),
        "copy in-use"
    );

    // Under two aliases, it is still one user.
    let web = |release| {
        jobs::with_canary(
            jobs::job(
                "default",
                "web",
                1,
                json!({ "a": exclusive("only"), "b": exclusive("only") }),
            ),
            release,
        )
    };
    let writer = cluster.run(&web("1")).await.remove(0);
    let table = crate::finish(volumes(cluster, &["--job", "web"])).await.1;
    assert_eq!(table.matches("web.app[0]").count(), 1, "{table}");
    cluster
        .register(&jobs::job(
            "default",
            "rival",
            1,
            json!({ "data": exclusive("only") }),
        ))
        .await;
    assert_holds(
        problem(
            &scene.shows("volume=only", "only in-use held").await,
            "held",
        ),
        &[text(&writer["ID"]), "job rival"],
    );
    cluster.stop("default", "rival").await;
    scene.shows("volume=only", "only in-use").await;
    cluster.register(&web("2")).await;
    let map = scene.shows("volume=only", "only in-use held").await;
    assert_holds(
        problem(&map, "held"),
        &[text(&writer["ID"]), "canary", "Nomad cannot place job web"],
    );

    // An update that finds no room leaves the old allocation running.
    let mut large = jobs::job("default", "web", 1, json!({ "a": exclusive("only") }));
    large["TaskGroups"][0]["Tasks"][0]["Resources"]["MemoryMB"] = json!(1_000_000);
    cluster.register(&large).await;
    assert_holds(
        problem(
            &scene.shows("volume=only", "only in-use unplaced").await,
            "unplaced",
        ),
        &["\"memory\" is exhausted"],
    );

    // A system job has no blocked evaluation, and queues nothing.
    cluster.stop("default", "web").await;
    let nowhere =
        json!([{ "LTarget": "${node.unique.name}", "Operand": "=", "RTarget": "nowhere" }]);
    let agent = jobs::job(
        "default",
        "agent",
        1,
        json!({ "data": shared("host", "only") }),
    );
    cluster
        .register(&merged(
            agent,
            json!({ "Type": "system", "Constraints": nowhere }),
        ))
        .await;
    assert_holds(
        problem(
            &scene.shows("volume=only", "only idle unplaced").await,
            "unplaced",
        ),
        &["job agent", "nowhere"],
    );
}

#[tokio::test]
async fn csi_volumes_get_only_their_own_problems() {
    if !lab::has_root() {
        return;
    }
    let scene = Scene::around(Cluster::start().await).await;
    let cluster = &scene.cluster;
    let plugin = cluster.start_csi().await;
    let only = |mode: &str| json!({ "RequestedCapabilities": [{ "AccessMode": mode, "AttachmentMode": "file-system" }] });
    cluster.csi_volume("default", "common", Value::Null).await;
    cluster
        .csi_volume("default", "orders", only("single-node-writer"))
        .await;
    cluster
        .csi_volume("default", "archive", only("multi-node-reader-only"))
        .await;
    let job = |id, volumes| jobs::job("default", id, 1, volumes);

    cluster
        .register(&job(
            "half",
            json!({ "c": shared("csi", "common"), "h": shared("host", "absent") }),
        ))
        .await;
    is_blocked(cluster, "half").await;
    let weak = cluster
        .token_with(
            "weak",
            r#"namespace "default" { capabilities = ["list-jobs", "read-job"] }"#,
        )
        .await;
    assert_eq!(
        summary(&scene.map_as(&weak, "job=half").await),
        "absent unknown, common idle"
    );
    assert_eq!(
        summary(&scene.map("job=half").await),
        "absent missing, common idle"
    );

    // It asks for another mode than the volume has, and Nomad runs it.
    let other_mode = job("other-mode", json!({ "c": shared("csi", "orders") }));
    assert_eq!(scene.with_file(&other_mode, "--check --strict").await.0, 0);
    cluster.run(&other_mode).await;
    cluster.stop("default", "other-mode").await;
    scene.shows("volume=orders", "orders idle").await;
    cluster
        .register(&job("no-mode", json!({ "c": shared("csi", "archive") })))
        .await;
    is_blocked(cluster, "no-mode").await;
    assert_eq!(
        summary(&scene.map("volume=archive").await),
        "archive idle mode-mismatch"
    );

    let alone = json!({ "c": merged(shared("csi", "orders"), json!({ "AccessMode": "single-node-writer" })) });
    let writer = cluster.run(&job("first", alone.clone())).await.remove(0);
    cluster.register(&job("second", alone)).await;
    assert_holds(
        problem(
            &scene.shows("volume=orders", "orders in-use held").await,
            "held",
        ),
        &[text(&writer["ID"]), "job second"],
    );

    cluster
        .csi_volume("old", "orders-old", json!({ "ExternalID": "orders" }))
        .await;
    let map = scene
        .shows("namespace=old", "orders-old unused same-disk")
        .await;
    assert_holds(
        problem(&map, "same-disk"),
        &["CSI volume orders in namespace default"],
    );
    let script = scene
        .command("--namespace old --volume orders-old --status unused --commands")
        .await
        .1;
    assert!(!script.contains("nomad volume de"), "{script}");

    // No list that this token may read has an index that a plugin's health moves.
    let poll = async |tag: &str| {
        let request = lab::client().get(format!(
            "{}/_enrich/v1/volumes?volume=common",
            scene.proxy.url
        ));
        lab::send(
            request
                .header("x-nomad-token", &weak)
                .header("if-none-match", tag),
        )
        .await
    };
    for id in ["half", "no-mode", "first", "second", "other-mode"] {
        cluster
            .api("DELETE", &format!("/v1/job/{id}?purge=true"), Value::Null)
            .await;
    }
    scene
        .shows("", "archive unused, common unused, orders unused same-disk")
        .await;
    let tag = lab::eventually("a calm cluster", async || {
        let tag = poll("none").await.header("etag")?.to_owned();
        (poll(&tag).await.status == 304).then_some(tag)
    })
    .await;
    plugin.set_healthy(false);
    scene
        .shows("volume=common", "common unused plugin-unhealthy")
        .await;
    assert_eq!(
        summary(&poll(&tag).await.json()),
        "common unused plugin-unhealthy"
    );
}

#[tokio::test]
async fn an_evaluation_that_failed_is_a_reason_too() {
    let cluster = Synthetic {
        jobs: 1,
        allocations: 1,
    };
    let nomad = Mock::start(move |request| async move {
        match request.path.as_str() {
            "/v1/allocations" => lab::json(&json!([])),
            "/v1/job/job-0/evaluations" => lab::json(&json!([
                { "Status": "pending", "ModifyIndex": 3 },
                { "Status": "failed", "ModifyIndex": 2, "StatusDescription": "evaluation reached delivery limit (3)" },
                { "Status": "complete", "ModifyIndex": 1 },
            ])),
            _ => cluster.answer(&request),
        }
    })
    .await;
    let map = crate::proxy(&nomad.url)
        .await
        .get("/_enrich/v1/volumes", "")
        .await
        .json();
    assert_holds(problem(&map, "unplaced"), &["reached delivery limit"]);
}
