//! What a job wants follows the indexes that Nomad really gives it, and nothing is left out.

use lab::{
    Cluster, Options,
    jobs::{self, per_alloc},
};
use serde_json::{Value, json};

use crate::{
    assert_holds, finish, items,
    scene::{Scene, summary},
    text,
    volumes_command::volumes,
};

#[tokio::test]
async fn a_job_with_a_hole_wants_the_indexes_that_it_runs_on() {
    let scene = Scene::with_nodes(2).await;
    let cluster = &scene.cluster;
    let first = &scene.nodes[0].id;
    let mut k = Vec::new();
    for (index, node) in [first, &scene.nodes[1].id, &cluster.node_id]
        .into_iter()
        .enumerate()
    {
        k.push(
            cluster
                .host_volume_on(node, "default", &format!("k[{index}]"))
                .await,
        );
    }
    let job = |count| {
        jobs::fragile(
            jobs::job(
                "default",
                "k",
                count,
                json!({ "data": per_alloc("host", "k") }),
            ),
            3600,
        )
    };
    let stubs = cluster.run(&job(3)).await;
    cluster.set_eligible(first, false).await;
    cluster
        .api(
            "PUT",
            &format!("/v1/allocation/{}/stop", text(&stubs[0]["ID"])),
            Value::Null,
        )
        .await;
    scene
        .shows("", "k[0] idle node-ineligible, k[1] in-use, k[2] in-use")
        .await;
    assert_holds(
        &scene.delete(&k[0]).await.text(),
        &["needed by job k (group app)"],
    );

    cluster.run(&job(2)).await;
    let map = scene.shows("", "k[0] idle, k[1] in-use, k[2] in-use").await;
    assert_holds(
        text(&map["Volumes"][0]["KeptBecause"]),
        &["Job k", "below its count"],
    );
    assert_eq!(scene.delete(&k[0]).await.status, 409);
    assert_eq!(scene.command("--check --strict").await.0, 0);

    scene.delete_unguarded(&k[0]).await;
    assert_eq!(summary(&scene.map("").await), "k[1] in-use, k[2] in-use");
    assert_eq!(
        (
            scene.command("--check --strict").await.0,
            scene.with_file(&job(2), "--check --strict").await.0
        ),
        (0, 0)
    );
    assert_eq!(scene.with_file(&job(3), "--check").await.0, 3);

    cluster.crash(&stubs[2]).await;
    assert_eq!(summary(&scene.map("").await), "k[1] in-use, k[2] idle");
    assert_eq!(scene.delete(&k[2]).await.status, 409);
    scene.delete_unguarded(&k[2]).await;
    assert_eq!(summary(&scene.map("").await), "k[1] in-use, k[2] missing");
    assert_eq!(scene.command("--check").await.0, 3);

    cluster.stop("default", "k").await;
    assert_eq!(summary(&scene.map("").await), "k[1] idle");
    assert_eq!(
        scene.delete(&k[1]).await.status,
        200,
        "a stopped job's volume may go"
    );
}

#[tokio::test]
async fn the_scheduler_never_starts_an_allocation_on_an_unused_volume() {
    let Scene {
        cluster,
        mut nodes,
        proxy,
        ..
    } = Scene::with_nodes(3).await;
    let tally = lab::walk::run(&cluster, &mut nodes, &proxy, 7, 20).await;
    assert!(
        tally.started > 8 && tally.with_holes > 0 && tally.on_earlier_versions > 0,
        "the walk showed too little: {tally:?}"
    );
}

#[tokio::test]
async fn static_leftovers_have_rows_and_other_namespaces_count() {
    for version in ["1.6.3", lab::CURRENT] {
        let host_volumes = vec![
            "data[0]",
            "data[1]",
            "data[2]",
            "data[3]",
            "other[0]",
            "unasked[0]",
        ];
        let options = Options {
            nomad: Some(lab::nomad(version)),
            host_volumes,
            ..Options::default()
        };
        let scene = Scene::around(Cluster::with(options).await).await;
        let job = |namespace, count, source| {
            jobs::job(
                namespace,
                "db",
                count,
                json!({ "data": per_alloc("host", source) }),
            )
        };
        scene.cluster.run(&job("prod", 2, "data")).await;
        let map = scene.map("namespace=prod").await;
        assert_eq!(
            summary(&map),
            "data[0] in-use, data[1] in-use, data[2] unused, data[3] unused"
        );
        assert_eq!(
            (&map["NamespacesMayBeHidden"], &map["Warnings"]),
            (&json!(false), &json!([]))
        );

        for (count, source, wanted) in [
            (1, "data", [1, 0, 0, 0].as_slice()),
            (1, "other", &[0, 0, 0, 0, 1]),
        ] {
            let (status, output, errors) = scene
                .with_file(
                    &job("prod", count, source),
                    "--check --strict --json --allow-replicas-move",
                )
                .await;
            let rows = serde_json::from_str::<Value>(&output).unwrap()["Volumes"].take();
            let wants: Vec<usize> = items(&rows)
                .iter()
                .map(|row| items(&row["WantedBy"]).len())
                .collect();
            assert_eq!((status, wants.as_slice()), (0, wanted), "{errors}");
            assert_holds(&errors, &["namespace \"prod\" of the agent's own region"]);
        }

        scene.cluster.run(&job("staging", 3, "data")).await;
        let map = scene.map("namespace=prod").await;
        assert_eq!(
            summary(&map),
            "data[0] in-use shared, data[1] in-use shared, data[2] in-use, data[3] unused"
        );
        for list in ["WantedBy", "Allocations"] {
            let mut namespaces: Vec<&str> = items(&map["Volumes"][0][list])
                .iter()
                .map(|each| text(&each["Namespace"]))
                .collect();
            namespaces.sort();
            assert_eq!(namespaces, ["prod", "staging"]);
        }
        scene.cluster.stop("staging", "db").await;
        assert_eq!(
            scene.map("namespace=prod").await["Volumes"][2]["Status"],
            "idle"
        );

        let all = r#"namespace "*" { policy = "read" }"#;
        let node = r#"node { policy = "read" }"#;
        for (name, rules, may_hide) in [
            ("all", format!("{all}\n{node}"), false),
            (
                "denied",
                format!("{all}\n{node}\nnamespace \"staging\" {{ policy = \"deny\" }}"),
                true,
            ),
            ("one", format!("{}\n{node}", all.replace('*', "prod")), true),
        ] {
            let token = scene.cluster.token_with(name, &rules).await;
            let map = scene
                .proxy
                .get("/_enrich/v1/volumes?namespace=prod", &token)
                .await
                .json();
            assert_eq!(map["NamespacesMayBeHidden"], may_hide, "{version} {name}");
            let mut command = volumes(&scene.cluster, &["--namespace", "prod"]);
            command.env("NOMAD_TOKEN", token);
            let table = finish(command).await.1;
            assert_eq!(
                [table.contains("unknown *"), table.contains("may be hidden")],
                [may_hide; 2],
                "{table}"
            );
        }
    }
}

#[tokio::test]
async fn a_job_file_is_judged_whole_though_the_map_is_cut_short() {
    let huge = json!({ "ID": "job-0", "TaskGroups": [jobs::group("app", 100_000, json!({ "data": per_alloc("csi", "absent") }))] });
    let nomad = lab::Mock::start(move |request| {
        let is_job = request.path == "/v1/job/job-0";
        std::future::ready(if is_job {
            lab::json(&huge)
        } else if request.parameter("type") == Some("csi") {
            lab::json(&json!([{ "ID": "vol-0[0]", "Namespace": "default" }]))
        } else if request.path.ends_with("/evaluations") {
            lab::json(&json!([]))
        } else {
            lab::synthetic::Synthetic {
                jobs: 1,
                allocations: 0,
            }
            .answer(&request)
        })
    })
    .await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        jobs::job(
            "default",
            "new",
            1,
            json!({ "data": per_alloc("csi", "vol-0") }),
        )
        .to_string(),
    )
    .unwrap();
    let arguments = [
        "volumes",
        "--upstream",
        &nomad.url,
        "--check",
        "--job-file",
        file.path().to_str().unwrap(),
    ];
    let (status, _, errors) = finish(crate::command(&arguments)).await;
    assert_eq!(status, 0);
    assert_holds(&errors, &["Jobs want 100000 or more"]);
    let job = jobs::job(
        "default",
        "new",
        1,
        json!({ "data": per_alloc("csi", "absent") }),
    );
    std::fs::write(&file, job.to_string()).unwrap();
    assert_eq!(finish(crate::command(&arguments)).await.0, 3);
}

#[tokio::test]
async fn a_rollout_keeps_the_volumes_that_nomad_may_go_back_to() {
    let scene = Scene::around(Cluster::start().await).await;
    let cluster = &scene.cluster;
    let mut pg = Vec::new();
    for index in 0..2 {
        pg.push(
            cluster
                .host_volume_on(&cluster.node_id, "default", &format!("pg[{index}]"))
                .await,
        );
    }
    let submit = async |count, min_healthy_seconds: u64| {
        let mut job = jobs::scripted(
            jobs::job(
                "default",
                "db",
                count,
                json!({ "data": per_alloc("host", "pg") }),
            ),
            "exec sleep 86400",
        );
        job["Meta"] = json!({ "healthy_after": min_healthy_seconds.to_string() });
        job["TaskGroups"][0]["Update"] = json!({ "MaxParallel": 2, "AutoRevert": true, "HealthCheck": "task_states", "MinHealthyTime": min_healthy_seconds * 1_000_000_000 });
        cluster.api("PUT", "/v1/jobs", json!({ "Job": job })).await;
    };
    let becomes_stable = || {
        lab::eventually("a stable version", async || {
            (cluster.get("/v1/job/db").await["Stable"] == true).then_some(())
        })
    };
    submit(2, 0).await;
    becomes_stable().await;

    submit(1, 200).await;
    scene.shows("", "pg[0] in-use, pg[1] idle").await;
    assert_holds(&scene.delete(&pg[1]).await.text(), &["needed by job db"]);
    let deployment = cluster.get("/v1/job/db/deployment").await;
    cluster
        .api(
            "PUT",
            &format!("/v1/deployment/fail/{}", text(&deployment["ID"])),
            json!({}),
        )
        .await;
    scene.shows("", "pg[0] in-use, pg[1] in-use").await;

    submit(1, 0).await;
    becomes_stable().await;
    scene.shows("", "pg[0] in-use, pg[1] unused").await;
}

#[tokio::test]
async fn a_bad_version_keeps_its_volume_until_the_revert_has_rolled_out() {
    let scene = Scene::around(Cluster::start().await).await;
    let cluster = &scene.cluster;
    cluster.host_volume("default", "good").await;
    let bad = cluster.host_volume("default", "bad").await;
    let job = |source, canaries: u64, min_healthy_seconds: u64| {
        let mut job = jobs::fragile(
            jobs::job(
                "default",
                "db",
                1,
                json!({ "data": jobs::shared("host", source) }),
            ),
            3600,
        );
        job["TaskGroups"][0]["Update"] = json!({ "MaxParallel": 1, "Canary": canaries, "AutoRevert": true,
            "HealthCheck": "task_states", "MinHealthyTime": min_healthy_seconds * 1_000_000_000 });
        job
    };
    let deployment = async || cluster.get("/v1/job/db/deployment").await;
    cluster.run(&job("good", 1, 0)).await;
    lab::eventually("a stable version", async || {
        (deployment().await["Status"] == "successful").then_some(())
    })
    .await;
    let of_bad = cluster.run(&job("bad", 0, 200)).await.remove(0);
    cluster
        .api(
            "PUT",
            &format!("/v1/deployment/fail/{}", text(&deployment().await["ID"])),
            json!({}),
        )
        .await;
    scene.shows("", "bad in-use, good in-use").await;
    assert_eq!(cluster.get("/v1/job/db").await["Stable"], true);

    cluster.crash(&of_bad).await;
    let map = scene.map("").await;
    assert_eq!(summary(&map), "bad idle, good in-use");
    assert_holds(text(&map["Volumes"][0]["KeptBecause"]), &["version 1"]);
    assert_eq!(scene.delete(&bad).await.status, 409);
    let reschedule = json!({ "JobID": "db", "EvalOptions": { "ForceReschedule": true } });
    cluster.api("PUT", "/v1/job/db/evaluate", reschedule).await;
    scene.shows("", "bad in-use, good in-use").await;

    let id = deployment().await["ID"].take();
    let promotion = json!({ "DeploymentID": id, "All": true });
    let promote = async || {
        cluster
            .try_api(
                "PUT",
                &format!("/v1/deployment/promote/{}", text(&id)),
                promotion.clone(),
            )
            .await
    };
    lab::eventually("a healthy canary", async || promote().await.ok()).await;
    scene.shows("", "bad unused, good in-use").await;
}

#[tokio::test]
async fn an_autoscaler_keeps_every_index_below_its_maximum() {
    let scene = Scene::around(Cluster::start().await).await;
    let cluster = &scene.cluster;
    let mut pg = Vec::new();
    for index in [0, 2, 4] {
        pg.push(
            cluster
                .host_volume("default", &format!("pg[{index}]"))
                .await,
        );
    }
    let job = |count, is_enabled: bool| {
        let mut job = jobs::job(
            "default",
            "db",
            count,
            json!({ "data": per_alloc("host", "pg") }),
        );
        job["TaskGroups"][0]["Scaling"] = json!({ "Min": 0, "Max": 4, "Enabled": is_enabled });
        job
    };
    cluster.run(&job(1, true)).await;
    assert_eq!(
        summary(&scene.map("").await),
        "pg[0] in-use, pg[2] idle, pg[4] unused"
    );
    let (status, table, _) = scene.command("--check --strict").await;
    assert_eq!(status, 0);
    assert_holds(
        &table,
        &["kept: pg[2]: Job db (group app) has autoscaling enabled, up to 4."],
    );
    assert!(
        !scene
            .command("--job db --status unused --commands")
            .await
            .1
            .contains(text(&pg[1]["ID"]))
    );
    assert_eq!(scene.delete(&pg[1]).await.status, 409);
    assert_holds(
        &scene.with_file(&job(1, true), "").await.1,
        &["kept: pg[2]"],
    );

    cluster.run(&job(0, true)).await;
    assert_eq!(scene.delete(&pg[1]).await.status, 409);
    cluster.run(&job(1, true)).await;
    // Nomad disables the scaling of a job that is stopped.
    cluster.stop("default", "db").await;
    assert_eq!(
        summary(&scene.map("").await),
        "pg[0] idle, pg[2] idle, pg[4] unused"
    );
    cluster.run(&job(1, false)).await;
    assert_eq!(
        summary(&scene.map("").await),
        "pg[0] in-use, pg[2] unused, pg[4] unused"
    );
}
