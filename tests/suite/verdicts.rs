//! A verdict claims only what was checked, and a reason is true now.

use lab::{
    Cluster, Mock, eventually,
    jobs::{self, exclusive, merged, per_alloc, shared},
    synthetic::Synthetic,
};
use serde_json::{Value, json};

use crate::{
    assert_holds, command, finish, items,
    safe_commands::paste,
    scene::{Scene, problem},
    text,
    volumes_command::volumes,
};

const MAP_POLICY: &str = include_str!("../../config/map-policy.hcl");

const READS_ALL: &str = r#"namespace "*" { policy = "read" }"#;

fn job(id: &str, count: u64, volume: Value) -> Value {
    jobs::job("default", id, count, json!({ "data": volume }))
}

#[tokio::test]
async fn a_drain_strands_batch_work_and_a_job_at_count_zero() {
    let scene = Scene::with_nodes(1).await;
    let cluster = &scene.cluster;
    let [main, one] = [&cluster.node_id, &scene.nodes[0].id];
    for name in ["paused[0]", "own[0]", "both"] {
        cluster.host_volume_on(one, "default", name).await;
    }
    let report = cluster
        .run(&jobs::batch(
            job("report", 1, shared("host", "both")),
            Value::Null,
        ))
        .await;
    cluster.host_volume_on(main, "default", "both").await;
    let (status, _, errors) = scene.command("--drain node-1 --strict").await;
    assert_eq!(status, 4, "{errors}");
    assert_holds(&errors, &[text(&report[0]["ID"]), "nothing replaces it"]);
    cluster.stop("default", "report").await;

    cluster
        .register(&job("paused", 0, per_alloc("host", "paused")))
        .await;
    let (status, _, errors) = scene.command("--drain node-1 --strict").await;
    assert_eq!(status, 4, "{errors}");
    assert_holds(
        &errors,
        &["job paused", "no other usable node has paused[0]"],
    );
    cluster.stop("default", "paused").await;
    let (status, _, errors) = scene.command("--drain node-1 --strict").await;
    assert_eq!(status, 0, "{errors}");
    assert_holds(&errors, &["judged alone"]);

    cluster.run(&job("own", 1, per_alloc("host", "own"))).await;
    let rules = r#"namespace "*" { capabilities = ["list-jobs", "read-job"] }
        node { policy = "read" }"#;
    let weak = cluster.token_with("weak", rules).await;
    let (status, _, errors) = scene.command_as(&weak, "--drain node-1").await;
    assert_eq!(status, 4);
    assert_holds(&errors, &["A drain of node node-1 (", "own.app[0]"]);
    assert!(!errors.contains("of node  would"), "{errors}");
}

#[tokio::test]
async fn region_global_is_never_planned_in_another_region() {
    let global = Cluster::start().await;
    global.run(&job("db", 1, shared("host", "shared"))).await;
    let other = global.neighbour().await;
    let through = async |url: &str| {
        let mut command = command(&[
            "volumes",
            "--upstream",
            url,
            "--region",
            "global",
            "--drain",
            "main",
            "--json",
        ]);
        command.env("NOMAD_TOKEN", &global.token);
        let map: Value = serde_json::from_str(&finish(command).await.1).unwrap();
        (map["Drain"]["Planned"].clone(), map["Warnings"].to_string())
    };
    assert_eq!(through(&global.url).await, (json!(true), "[]".into()));
    let (planned, warnings) = through(&other.url).await;
    assert_eq!(planned, false);
    assert_holds(
        &warnings,
        &["problems-unreadable", "ask an agent of global"],
    );
}

#[tokio::test]
async fn preserved_counts_are_the_live_ones() {
    let scene = Scene::with_nodes(0).await;
    let cluster = &scene.cluster;
    for name in ["pg[0]", "pg[1]", "pg[2]", "wal[0]"] {
        cluster.host_volume("default", name).await;
    }
    cluster.run(&job("db", 3, per_alloc("host", "pg"))).await;
    let file = jobs::job(
        "default",
        "db",
        1,
        json!({ "data": per_alloc("host", "pg"), "wal": per_alloc("host", "wal") }),
    );
    assert_eq!(scene.with_file(&file, "--check --strict").await.0, 0);
    let wrapped = json!({ "Job": file, "preservecounts": true });
    for (file, flags) in [
        (&file, "--check --strict --preserve-counts"),
        (&wrapped, "--check --strict"),
    ] {
        let (status, table, _) = scene.with_file(file, flags).await;
        assert_eq!(status, 3);
        assert_holds(&table, &["wal[1]", "wal[2]"]);
    }
    let spread = jobs::spread_out(job("db", 1, per_alloc("host", "pg")));
    assert_eq!(scene.with_file(&spread, "--check --strict").await.0, 0);
    assert_eq!(
        scene
            .with_file(&spread, "--check --strict --preserve-counts")
            .await
            .0,
        4
    );
    let new = job("new", 1, per_alloc("host", "wal"));
    assert_eq!(
        scene
            .with_file(&new, "--check --strict --preserve-counts")
            .await
            .0,
        0
    );
}

#[tokio::test]
async fn two_writers_of_a_single_writer_csi_volume_fail_the_gate() {
    if !lab::has_root() {
        return;
    }
    let scene = Scene::with_nodes(0).await;
    scene.cluster.start_csi().await;
    scene.cluster.csi_volume("default", "pg", Value::Null).await;
    for (groups, mode, expected) in [
        (1, "single-node-writer", 0),
        (2, "multi-node-multi-writer", 0),
        (2, "single-node-writer", 4),
    ] {
        let volumes = json!({ "data": merged(shared("csi", "pg"), json!({ "AccessMode": mode })) });
        let mut file = jobs::job("default", "db", 1, json!({}));
        file["TaskGroups"] = ["a", "b"][..groups]
            .iter()
            .map(|name| jobs::group(name, 1, volumes.clone()))
            .collect();
        let (status, _, errors) = scene.with_file(&file, "--check --strict").await;
        assert_eq!(status, expected, "{errors}");
        assert_eq!(
            errors.contains("2 allocations would write to pg"),
            expected == 4,
            "{errors}"
        );
    }
    let missing = job("other", 1, shared("csi", "absent"));
    scene.cluster.register(&missing).await;
    let (_, script, _) = scene
        .command("--job other --status missing --commands")
        .await;
    assert_holds(
        &script,
        &["remove the \"# \"", "\n# nomad job eval", "--plugin"],
    );
    assert!(
        !scene
            .map("job=other")
            .await
            .to_string()
            .contains("--plugin")
    );
}

#[tokio::test]
async fn a_running_system_job_passes_on_an_old_nomad() {
    let scene = Scene::around(Cluster::of_version("1.6.3").await).await;
    let _bare = scene.cluster.add_node("bare", &[]).await;
    let system = |source| {
        merged(
            job("agent", 1, shared("host", source)),
            json!({ "Type": "system" }),
        )
    };
    scene.cluster.run(&system("shared")).await;
    let (status, _, errors) = scene.with_file(&system("shared"), "--check --strict").await;
    assert_eq!(status, 0, "{errors}");
    let nowhere = json!({ "Constraints": [{ "LTarget": "${node.unique.name}", "Operand": "=", "RTarget": "bare" }] });
    assert_eq!(
        scene
            .with_file(&merged(system("shared"), nowhere), "--check --strict")
            .await
            .0,
        4
    );
}

#[tokio::test]
async fn a_trial_leaves_out_the_mounts_of_a_sidecar() {
    let scene = Scene::with_nodes(0).await;
    let mut file = job("mesh", 1, per_alloc("host", "certs"));
    let sidecar = json!({ "VolumeMounts": [{ "Volume": "data", "Destination": "/certs" }] });
    let service = json!({ "Name": "mesh", "PortLabel": "80", "Connect": { "SidecarService": {}, "SidecarTask": sidecar } });
    file["TaskGroups"][0]["Services"] = json!([service]);
    file["TaskGroups"][0]["EphemeralDisk"] = json!({ "SizeMB": 300 });
    file["TaskGroups"][0]["Networks"] = json!([{ "Mode": "bridge" }]);
    let (_, script, _) = scene
        .with_file(&file, "--status missing --commands --plugin mkdir")
        .await;
    // The trial is valid, and so the scheduler gets as far as this cluster's lack of Consul.
    assert_holds(&script, &["Nomad's plan accepts", "ruled out 1 node"]);
}

async fn identity_of_a_task(cluster: &Cluster) -> String {
    let script = "printf '\"%s\"' \"$NOMAD_TOKEN\" > local/token; exec sleep 86400";
    let mut job = jobs::scripted(jobs::job("default", "holder", 1, json!({})), script);
    job["TaskGroups"][0]["Tasks"][0]["Identity"] = json!({ "Env": true });
    let stub = cluster.run(&job).await.remove(0);
    let path = format!(
        "/v1/client/fs/cat/{}?path=main/local/token",
        text(&stub["ID"])
    );
    eventually("the token", async || {
        Some(
            cluster
                .try_api("GET", &path, Value::Null)
                .await
                .ok()?
                .as_str()?
                .into(),
        )
    })
    .await
}

#[tokio::test]
async fn every_kind_of_token_that_sees_all_namespaces_is_known_to() {
    for version in [lab::CURRENT, "1.6.3"] {
        let scene = Scene::around(Cluster::of_version(version).await).await;
        let cluster = &scene.cluster;
        let token = async |links: Value| {
            let made = cluster
                .api(
                    "PUT",
                    "/v1/acl/token",
                    merged(json!({ "Type": "client" }), links),
                )
                .await;
            text(&made["SecretID"]).to_owned()
        };
        let mut many = vec!["map".to_owned()];
        many.extend((0..20).map(|number| format!("extra-{number}")));
        for name in &many {
            cluster.set_policy(name, READS_ALL).await;
        }
        cluster.set_policy("anonymous", READS_ALL).await;
        cluster
            .set_policy("deny", r#"namespace "secret" { policy = "deny" }"#)
            .await;
        for name in ["map", "deny"] {
            cluster
                .api(
                    "PUT",
                    "/v1/acl/role",
                    json!({ "Name": name, "Policies": [{ "Name": name }] }),
                )
                .await;
        }
        for (token, may_be_hidden) in [
            (
                token(json!({ "Policies": ["map", "deleted"] })).await,
                false,
            ),
            (token(json!({ "Policies": many })).await, false),
            (token(json!({ "Roles": [{ "Name": "map" }] })).await, false),
            (
                token(json!({ "Policies": ["map"], "Roles": [{ "Name": "deny" }] })).await,
                true,
            ),
            (String::new(), false),
        ] {
            let map = scene.map_as(&token, "").await;
            assert_eq!(
                map["NamespacesMayBeHidden"], may_be_hidden,
                "{version} {token}"
            );
        }
    }
}

#[tokio::test]
async fn a_workload_identity_sees_all_namespaces_and_its_plan_is_no_verdict() {
    let scene = Scene::with_nodes(0).await;
    let cluster = &scene.cluster;
    let identity = identity_of_a_task(cluster).await;
    cluster.host_volume("default", "shared").await;

    let rules = [MAP_POLICY, include_str!("../../config/plan-policy.hcl")];
    for (name, rules) in ["map", "plan"].into_iter().zip(rules) {
        let policy = json!({ "Name": name, "Rules": rules, "JobACL": { "Namespace": "default", "JobID": "holder" } });
        cluster
            .api("PUT", &format!("/v1/acl/policy/{name}"), policy)
            .await;
    }
    assert_eq!(
        scene.map_as(&identity, "").await["NamespacesMayBeHidden"],
        false
    );
    let file = job("db", 1, shared("host", "shared"));
    let (status, _, errors) = scene
        .with_file_as(&identity, &file, "--check --strict")
        .await;
    assert_eq!(status, 1, "{errors}");
    assert_holds(
        &errors,
        &["made no plan", "Nomad answered 500", "cannot tell"],
    );
}

#[tokio::test]
async fn after_a_failed_deployment_the_printed_command_places_the_job() {
    let scene = Scene::with_nodes(0).await;
    let cluster = &scene.cluster;
    cluster.host_volume("default", "pg[0]").await;
    let mut db = job("db", 2, per_alloc("host", "pg"));
    db["TaskGroups"][0]["Update"] = json!({ "MaxParallel": 1 });
    cluster.register(&db).await;
    cluster.running("default", "db", 1).await;
    let deployment = cluster.get("/v1/job/db/deployment").await;
    cluster
        .api(
            "PUT",
            &format!("/v1/deployment/fail/{}", text(&deployment["ID"])),
            json!({}),
        )
        .await;
    let map = scene
        .shows("job=db", "pg[0] in-use, pg[1] missing deployment-failed")
        .await;
    assert_holds(text(&map["Volumes"][1]["Command"]), &["nomad job scale"]);

    cluster.host_volume("default", "pg[1]").await;
    let map = scene
        .shows("", "pg[0] in-use, pg[1] idle deployment-failed")
        .await;
    assert!(!map.to_string().contains("missing compatible"), "{map}");
    let (_, command) = problem(&map, "deployment-failed")
        .split_once("run: ")
        .unwrap();
    let command = command.replacen(
        "scale",
        &format!("scale -detach -region=global -address={}", cluster.url),
        1,
    );
    assert_eq!(paste(cluster, &command).await.0, 0);
    scene.shows("job=db", "pg[0] in-use, pg[1] in-use").await;
}

#[tokio::test]
async fn no_reason_is_older_than_its_volume_and_wrong_modes_are_named() {
    let scene = Scene::with_nodes(0).await;
    let cluster = &scene.cluster;
    let mut huge = job("huge", 1, shared("host", "late"));
    huge["TaskGroups"][0]["Tasks"][0]["Resources"]["MemoryMB"] = json!(9_000_000);
    cluster.register(&huge).await;
    eventually("a blocked evaluation", async || {
        items(&cluster.get("/v1/job/huge/evaluations").await)
            .iter()
            .any(|each| each["Status"] == "blocked")
            .then_some(())
    })
    .await;
    cluster.host_volume("default", "late").await;
    let map = scene.shows("job=huge", "late idle unplaced").await;
    assert!(!map.to_string().contains("missing compatible"), "{map}");

    cluster
        .host_volume_with(
            &cluster.node_id,
            "default",
            "only",
            "single-node-multi-writer",
        )
        .await;
    let multi = merged(
        shared("host", "only"),
        json!({ "AccessMode": "single-node-multi-writer" }),
    );
    cluster.run(&job("holder", 1, multi)).await;
    cluster.register(&job("rival", 1, exclusive("only"))).await;
    scene.shows("job=rival", "only in-use mode-mismatch").await;

    cluster.host_volume("default", "docs").await;
    let read_only = json!({ "ReadOnly": true, "AccessMode": "single-node-writer" });
    cluster
        .register(&job("reader", 1, merged(shared("host", "docs"), read_only)))
        .await;
    let map = scene.shows("job=reader", "docs idle mode-mismatch").await;
    assert_holds(
        problem(&map, "mode-mismatch"),
        &["single-node-writer with read_only"],
    );
}

#[tokio::test]
async fn a_volume_that_a_missing_one_points_to_is_not_deleted() {
    let scene = Scene::with_nodes(0).await;
    scene.cluster.host_volume("default", "kafka-0").await;
    scene
        .cluster
        .register(&job("kafka", 1, per_alloc("host", "kafka")))
        .await;
    let map = scene
        .shows("volume=kafka-0&exact=true", "kafka-0 unused")
        .await;
    let command = text(&map["Volumes"][0]["Command"]);
    assert!(
        command.lines().all(|line| line.starts_with('#')),
        "{command}"
    );
    assert_holds(command, &["left alone", "kafka[0]"]);
    let (_, script, _) = finish(volumes(
        &scene.cluster,
        &["--volume=kafka-0", "--status=unused", "--commands"],
    ))
    .await;
    assert!(!script.contains("volume delete"), "{script}");
}

#[tokio::test]
async fn a_needed_volume_that_is_not_ready_is_a_problem() {
    let nomad = Mock::start(async |request| {
        let volume = json!({ "ID": "v", "Name": "pg", "Namespace": "default", "NodeID": "n", "State": "unavailable" });
        let db = json!({ "ID": "db", "Type": "service", "Status": "pending", "Stop": false, "JobModifyIndex": 1 });
        match (request.path.as_str(), request.parameter("type")) {
            ("/v1/volumes", Some("host")) => lab::json(&json!([volume])),
            ("/v1/volume/host/v", _) => lab::json(&volume),
            ("/v1/jobs", _) => lab::json(&json!([db])),
            ("/v1/job/db", _) => lab::json(&job("db", 1, shared("host", "pg"))),
            ("/v1/job/db/evaluations", _) => lab::json(&json!([])),
            ("/v1/job/db/deployment", _) => lab::json(&Value::Null),
            _ => Synthetic { jobs: 0, allocations: 0 }.answer(&request),
        }
    })
    .await;
    let (status, _, errors) = finish(command(&[
        "volumes",
        "--upstream",
        &nomad.url,
        "--check",
        "--strict",
    ]))
    .await;
    assert_eq!(status, 4, "{errors}");
    assert_holds(
        &errors,
        &["not-ready: It is unavailable", "restart that client"],
    );
}
