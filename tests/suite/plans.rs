//! Drains and job files are judged by Nomad's scheduler, and it then does as it said.

use lab::{
    Mock,
    jobs::{self, exclusive, merged, per_alloc, shared},
    synthetic::Synthetic,
};
use serde_json::{Value, json};

use crate::{
    assert_holds, command, finish, items,
    scene::{Scene, problem, summary},
    text,
};

const SINGLE_WRITER: &str = "single-node-single-writer";

async fn reader(scene: &Scene) -> String {
    scene
        .cluster
        .token_with("map", include_str!("../../config/map-policy.hcl"))
        .await
}

async fn planner(scene: &Scene) -> String {
    reader(scene).await;
    scene
        .cluster
        .set_policy("plan", include_str!("../../config/plan-policy.hcl"))
        .await;
    let token = scene
        .cluster
        .api(
            "PUT",
            "/v1/acl/token",
            json!({ "Type": "client", "Policies": ["map", "plan"] }),
        )
        .await;
    text(&token["SecretID"]).into()
}

fn db(count: u64, volumes: Value) -> Value {
    jobs::job("default", "db", count, volumes)
}

async fn purge(scene: &Scene, id: &str) {
    scene
        .cluster
        .api(
            "DELETE",
            &format!("/v1/job/{}?purge=true", lab::escape(id)),
            Value::Null,
        )
        .await;
}

#[tokio::test]
async fn a_drain_is_safe_only_if_the_scheduler_finds_a_place() {
    let scene = Scene::with_nodes(2).await;
    let cluster = &scene.cluster;
    let [main, one, two] = [&cluster.node_id, &scene.nodes[0].id, &scene.nodes[1].id];
    for (node, name) in [
        (one, "a"),
        (one, "b"),
        (two, "a"),
        (main, "b"),
        (one, "own[0]"),
    ] {
        cluster
            .host_volume_with(node, "default", name, SINGLE_WRITER)
            .await;
    }
    let reader = reader(&scene).await;
    let planner = planner(&scene).await;
    let on_a = |count| db(count, json!({ "a": shared("host", "a") }));
    let not_on_two = json!({ "Constraints": [{ "LTarget": "${node.unique.name}", "Operand": "!=", "RTarget": "node-2" }] });
    for (job, reason, is_known_without_plan) in [
        (
            db(
                1,
                json!({ "a": shared("host", "a"), "b": shared("host", "b") }),
            ),
            "no other usable node has a together with b",
            true,
        ),
        (
            jobs::spread_out(on_a(2)),
            "\"distinct_hosts\" ruled out 1 node",
            false,
        ),
        (
            merged(on_a(1), not_on_two),
            "!= node-2\" ruled out 1 node",
            false,
        ),
        (
            db(2, json!({ "a": exclusive("a") })),
            "\"missing compatible host volumes\" ruled out 2 nodes",
            false,
        ),
    ] {
        let stubs = cluster.run(&job).await;
        let victim = text(&stubs.iter().find(|stub| stub["NodeID"] == **one).unwrap()["ID"]);
        let evaluations = cluster.get("/v1/evaluations").await;
        let (status, _, errors) = scene.command_as(&planner, "--drain node-1 --strict").await;
        assert_eq!(status, 4, "{errors}");
        assert_holds(&errors, &["would strand db.app[", victim, reason]);
        let planned = scene.map_as(&planner, "drain=node-1&plan=true").await;
        assert_eq!(
            (
                &planned["Drain"]["Planned"],
                &planned["Volumes"][0]["DrainStrands"]
            ),
            (&json!(true), &json!(true))
        );
        assert_eq!(
            planned["Drain"]["Stranded"][0]["AllocationIDs"],
            json!([victim])
        );
        assert_eq!(
            items(&cluster.get("/v1/evaluations").await).len(),
            items(&evaluations).len(),
            "a plan stores nothing"
        );

        let unplanned = scene.map("drain=node-1").await;
        assert_eq!(
            unplanned["Volumes"][0]["DrainStrands"],
            json!(is_known_without_plan.then_some(true))
        );
        let (status, _, errors) = scene.command_as(&reader, "--drain node-1").await;
        let strict = scene.command_as(&reader, "--drain node-1 --strict").await.0;
        assert_eq!(
            [status, strict],
            if is_known_without_plan {
                [4, 4]
            } else {
                [0, 1]
            }
        );
        assert_holds(&errors, &["lacks plan-job"]);
        purge(&scene, "db").await;
    }

    cluster
        .run(&db(1, json!({ "own": per_alloc("host", "own") })))
        .await;
    cluster.host_volume_on(two, "default", "own[0]").await;
    let (status, _, errors) = scene.command("--drain node-1").await;
    assert_eq!(status, 4);
    assert_holds(
        &errors,
        &[
            "its data is in this node's own[0]",
            "would start on other data",
        ],
    );
    purge(&scene, "db").await;

    // A dispatched job is batch work, with a slash in its ID.
    cluster.set_eligible(two, false).await;
    cluster
        .register(&jobs::batch(
            merged(on_a(1), json!({ "ID": "task" })),
            json!({ "ParameterizedJob": {} }),
        ))
        .await;
    let run = cluster
        .api("PUT", "/v1/job/task/dispatch", json!({ "Payload": "aGk=" }))
        .await["DispatchedJobID"]
        .take();
    cluster.running("default", text(&run), 1).await;
    cluster.run(&on_a(1)).await;
    cluster.set_eligible(two, true).await;
    assert_eq!(
        scene
            .command_as(&planner, "--drain node-1 --strict")
            .await
            .0,
        4
    );
    cluster.stop("default", text(&run)).await;
    let (status, _, errors) = scene.command_as(&planner, "--drain node-1 --strict").await;
    assert_eq!((status, errors.lines().count()), (0, 1), "{errors}");
    let planned = scene.map("drain=node-1&plan=true").await;
    assert!(
        items(&planned["Volumes"])
            .iter()
            .all(|row| row["DrainStrands"] == false),
        "{planned}"
    );
    cluster.drain(one, Some(-1)).await;
    lab::eventually("the move", async || {
        (cluster.running("default", "db", 1).await[0]["NodeID"] == **two).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_drain_in_the_middle_of_a_rollout_counts_what_still_runs() {
    let scene = Scene::with_nodes(1).await;
    let cluster = &scene.cluster;
    let [main, one] = [&cluster.node_id, &scene.nodes[0].id];
    for (node, name) in [
        (one, "old"),
        (main, "new"),
        (one, "a[0]"),
        (one, "a[1]"),
        (main, "b[0]"),
        (main, "b[1]"),
    ] {
        cluster.host_volume_on(node, "default", name).await;
    }
    let rolling = |source| {
        let mut job = db(2, json!({ "data": per_alloc("host", source) }));
        job["TaskGroups"][0]["Update"] =
            json!({ "MaxParallel": 1, "MinHealthyTime": 200_000_000_000_u64 });
        job
    };
    cluster.run(&rolling("a")).await;
    cluster.register(&rolling("b")).await;
    scene
        .shows("job=db&status=in-use", "a[1] in-use, b[0] in-use")
        .await;
    let (status, _, errors) = scene.command("--drain node-1 --strict").await;
    assert_eq!(status, 4, "{errors}");
    assert_holds(&errors, &["db.app[1]", "no other usable node has a[1]"]);
    purge(&scene, "db").await;

    let on = |source| jobs::with_canary(db(3, json!({ "data": shared("host", source) })), source);
    cluster.run(&on("old")).await;
    cluster.register(&on("new")).await;
    scene
        .shows("job=db&status=in-use", "new in-use, old in-use")
        .await;
    let (status, _, errors) = scene.command("--drain node-1 --strict").await;
    assert_eq!(status, 4, "{errors}");
    assert_holds(
        &errors,
        &["no other usable node has old", "unfinished rollout"],
    );
    for volume in items(&scene.map("volume=a&node=node-1").await["Volumes"]) {
        scene
            .delete_unguarded(&json!({ "ID": volume["VolumeID"], "Namespace": "default" }))
            .await;
    }
    scene.shows("drain=node-1", "old in-use").await;
    assert_eq!(scene.command("--drain node-1 --expect in-use").await.0, 4);
    cluster.drain(one, Some(-1)).await;
    scene.shows("volume=new", "new in-use unplaced").await;
}

#[tokio::test]
async fn a_drain_counts_csi_users_and_a_canary_cannot_share_a_csi_claim() {
    if !lab::has_root() {
        return;
    }
    let scene = Scene::with_nodes(1).await;
    let cluster = &scene.cluster;
    cluster.start_csi().await;
    cluster.csi_volume("default", "pg", Value::Null).await;
    let job = db(
        1,
        json!({ "data": merged(shared("csi", "pg"), json!({ "AccessMode": "single-node-writer" })) }),
    );
    let first = cluster
        .run(&jobs::with_canary(job.clone(), "1"))
        .await
        .remove(0);
    let (status, table, errors) = scene.command("--drain main").await;
    assert_eq!(status, 4);
    assert_holds(
        &(table + &errors),
        &[
            "pg      csi",
            text(&first["ID"]),
            "CSI plugin lab-csi is missing from client",
        ],
    );
    assert_eq!(summary(&scene.map("drain=main").await), "");
    cluster.spread_csi(&scene.nodes).await;
    assert_eq!(scene.command("--drain main --strict").await.0, 0);

    let update = jobs::with_canary(job, "2");
    let (status, _, errors) = scene.with_file(&update, "--check --strict").await;
    assert_eq!(status, 4);
    assert_holds(
        &errors,
        &["unplaced", "its canary cannot claim pg", text(&first["ID"])],
    );
    cluster.register(&update).await;
    assert_holds(
        problem(&scene.shows("", "pg in-use held").await, "held"),
        &[text(&first["ID"])],
    );
}

#[tokio::test]
async fn a_job_file_passes_only_if_the_scheduler_places_all_of_it() {
    let scene = Scene::with_nodes(1).await;
    let cluster = &scene.cluster;
    let [main, one] = [&cluster.node_id, &scene.nodes[0].id];
    for (node, name) in [
        (one, "data[0]"),
        (one, "data[1]"),
        (one, "wal[0]"),
        (main, "wal[1]"),
        (one, "only"),
    ] {
        cluster
            .host_volume_with(node, "default", name, SINGLE_WRITER)
            .await;
    }
    let reader = reader(&scene).await;
    let planner = planner(&scene).await;
    let canary = |release| {
        jobs::with_canary(
            merged(
                db(1, json!({ "v": exclusive("only") })),
                json!({ "ID": "web" }),
            ),
            release,
        )
    };
    cluster.run(&canary("1")).await;
    let data = || per_alloc("host", "data");

    let invalid = jobs::with_canary(db(1, json!({ "data": data() })), "1");
    for (job, reason, without_plan) in [
        (
            jobs::spread_out(db(2, json!({ "data": data() }))),
            "\"distinct_hosts\" ruled out 1 node",
            0,
        ),
        (
            db(
                2,
                json!({ "data": data(), "wal": per_alloc("host", "wal") }),
            ),
            "missing compatible host volumes",
            4,
        ),
        (canary("2"), "missing compatible host volumes", 0),
    ] {
        let (status, _, errors) = scene.with_file_as(&planner, &job, "--check --strict").await;
        assert_eq!(status, 4, "{errors}");
        assert_holds(&errors, &["unplaced: Nomad cannot place job", reason]);
        let (status, _, errors) = scene.with_file_as(&reader, &job, "--check --strict").await;
        assert_eq!(status, without_plan, "{errors}");
        assert_holds(&errors, &["lacks plan-job"]);
        assert_eq!(scene.with_file(&job, "--check").await.0, 0);
    }

    for token in [&planner, &reader] {
        let (status, _, errors) = scene
            .with_file_as(token, &invalid, "--check --strict")
            .await;
        assert_eq!(status, 4, "{errors}");
        assert_holds(
            &errors,
            &["invalid", "cannot be per_alloc when canaries are in use"],
        );
    }

    // The first step of this rollout replaces only one allocation, and the second has no room.
    let rolling = |megabytes: u64| {
        let mut job = db(2, json!({ "data": data() }));
        job["TaskGroups"][0]["Update"] = json!({ "MaxParallel": 1 });
        job["TaskGroups"][0]["Tasks"][0]["Resources"]["MemoryMB"] = json!(megabytes);
        job
    };
    assert_eq!(scene.with_file(&rolling(32), "--check --strict").await.0, 0);
    cluster.run(&rolling(32)).await;
    assert_holds(
        &scene
            .with_file(&rolling(60_000), "--check --strict")
            .await
            .2,
        &["\"memory\" is exhausted"],
    );
    let batch = jobs::batch(
        merged(
            db(1, json!({ "wal": per_alloc("host", "wal") })),
            json!({ "ID": "once" }),
        ),
        Value::Null,
    );
    assert_eq!(scene.with_file(&batch, "--check --strict").await.0, 0);
    assert_eq!(cluster.get("/v1/job/db").await["Version"], 0);
}

#[tokio::test]
async fn no_poll_or_scrape_plans_and_an_outage_is_no_verdict() {
    let cluster = Synthetic {
        jobs: 1,
        allocations: 1,
    };
    let nomad = Mock::start(move |request| async move {
        match (request.path.as_str(), request.header("x-nomad-token")) {
            ("/v1/job/job-0/plan", Some("leaderless")) => lab::reply(500, &[], "No cluster leader"),
            ("/v1/job/job-0/plan", Some("refused")) => {
                lab::reply(500, &[], "admission control says no")
            }
            ("/v1/job/job-0/plan", Some("gateway")) => lab::reply(502, &[], "Bad Gateway"),
            ("/v1/job/job-0/plan", Some("stranger")) => lab::json(&json!({})),
            ("/v1/job/job-0/plan", _) => lab::json(&json!({ "FailedTGAllocs": null })),
            (path, _) if path.starts_with("/v1/volume/csi/") => lab::json(&json!({})),
            ("/v1/acl/token/self", _) => {
                lab::json(&json!({ "AccessorID": "a", "Type": "management" }))
            }
            _ => cluster.answer(&request),
        }
    })
    .await;
    let plans = || {
        nomad
            .take_seen()
            .iter()
            .filter(|request| request.method != "GET")
            .count()
    };
    let proxy = crate::proxy(&nomad.url).await;
    for (query, is_poll, expected) in [
        ("drain=1111&plan=true", false, (200, 1)),
        ("drain=1111", true, (200, 0)),
        ("drain=1111&plan=true", true, (400, 0)),
        ("drain=1111&plan=true&format=prometheus", false, (400, 0)),
        ("drain=*&plan=true", false, (400, 0)),
        ("plan=true", false, (400, 0)),
    ] {
        let request = lab::client().get(format!("{}/_enrich/v1/volumes?{query}", proxy.url));
        let request = if is_poll {
            request.header("if-none-match", "none")
        } else {
            request
        };
        assert_eq!(
            (lab::send(request).await.status, plans()),
            expected,
            "{query}"
        );
    }
    for (token, flag, expected) in [
        ("well", "--json", (0, 1)),
        ("well", "--prometheus", (0, 0)),
        ("leaderless", "--json", (1, 1)),
        ("refused", "--json", (1, 1)),
        ("gateway", "--json", (1, 1)),
        ("stranger", "--json", (1, 1)),
    ] {
        let mut command = command(&["volumes", "--upstream", &nomad.url, "--drain", "1111", flag]);
        command.env("NOMAD_TOKEN", token);
        assert_eq!(
            (finish(command).await.0, plans()),
            expected,
            "{token} {flag}"
        );
    }
}
