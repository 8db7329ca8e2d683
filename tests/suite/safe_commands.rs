//! The printed commands are safe late, twice and alone, and a new volume is one that its job can
//! use.

use std::{fs, sync::Arc};

use lab::{
    Certificates, Cluster, Options, eventually,
    jobs::{self, merged, per_alloc, shared},
};
use serde_json::{Value, json};

use crate::{
    assert_holds, finish, items,
    recipes::shell,
    scene::{Scene, problem, summary},
    text,
};

/// As it is pasted: without `set -e`, into a shell whose variables point elsewhere.
pub async fn paste(cluster: &Cluster, command: &str) -> (i32, String) {
    let mut shell = shell(cluster, command);
    shell
        .env("NOMAD_ADDR", "http://127.0.0.1:1")
        .env("NOMAD_NAMESPACE", "other")
        .env("NOMAD_REGION", "other");
    let (status, output, errors) = finish(shell).await;
    eprintln!("{command}{output}{errors}");
    (status, output + &errors)
}

fn db(count: u64, volumes: Value) -> Value {
    jobs::job("default", "db", count, volumes)
}

/// The lines that are not comments.
fn live(script: &str) -> String {
    script
        .lines()
        .filter(|line| !line.starts_with('#'))
        .collect::<Vec<_>>()
        .join("\n")
}

/// Such as `pg[0]@main`.
async fn places(scene: &Scene) -> String {
    let map = scene.map("type=host").await;
    let existing = items(&map["Volumes"])
        .iter()
        .filter(|row| row["VolumeID"].is_string());
    existing
        .map(|row| format!("{}@{}", text(&row["VolumeName"]), text(&row["NodeName"])))
        .collect::<Vec<_>>()
        .join(" ")
}

#[tokio::test]
async fn a_delete_is_checked_when_it_runs() {
    let scene = Scene::around(Cluster::start().await).await;
    let cluster = &scene.cluster;
    let _neighbour = cluster.neighbour().await;
    cluster.host_volume("default", "pg[0]").await;
    let spare = cluster.host_volume("default", "pg[1]").await;
    let job = |count| db(count, json!({ "data": per_alloc("host", "pg") }));
    cluster.run(&job(1)).await;
    let script = scene.command("--job db --status unused --commands").await.1;
    let on_page = scene.map("volume=pg%5B1%5D").await["Volumes"][0]["Command"].take();
    assert_holds(
        &script,
        &[
            &format!("-address={} -namespace=default -region=global", cluster.url),
            "deletes its data",
        ],
    );
    assert_holds(
        text(&on_page),
        &[&format!(
            "-address={} -namespace=default -region=global",
            scene.proxy.url
        )],
    );
    assert_holds(
        &scene.command("--status unused").await.1,
        &["- (made ", " ago)"],
    );

    cluster.run(&job(2)).await;
    for command in [&script, text(&on_page)] {
        let (status, said) = paste(cluster, command).await;
        assert_eq!(status, 1);
        assert_holds(
            &said,
            &["pg[1] is in-use, not unused", "pg[1] was not removed"],
        );
    }
    cluster.run(&job(1)).await;
    let only_nomad = format!(
        "PATH={}\n{}",
        cluster.agent.nomad.parent().unwrap().display(),
        text(&on_page)
    );
    assert_holds(
        &paste(cluster, &only_nomad).await.1,
        &["nomad-enrich is not on the PATH"],
    );
    assert_eq!(places(&scene).await, "pg[0]@main pg[1]@main");

    let blind = cluster
        .token_with(
            "blind",
            r#"namespace "default" { capabilities = ["host-volume-read"] }"#,
        )
        .await;
    for (token, arguments, expected) in [
        (&cluster.token, "--volume pg[1] --expect unused", 0),
        (
            &cluster.token,
            "--job db --status unused --expect unused",
            0,
        ),
        (&cluster.token, "--job db --expect unused", 5),
        (
            &cluster.token,
            "--job db --status missing --expect missing",
            5,
        ),
        (&cluster.token, "--volume pg --exact --expect unused", 5),
        (
            &cluster.token,
            "--volume pg[1] --type csi --expect unused",
            5,
        ),
        (&cluster.token, "--job bd --expect unused", 5),
        (&cluster.token, "--expect unused,idle", 1),
        (&blind, "--volume pg[1] --expect unused", 1),
        (&blind, "--volume pg[1] --status unused --expect unused", 1),
    ] {
        assert_eq!(
            scene.command_as(token, arguments).await.0,
            expected,
            "{arguments}"
        );
    }
    assert_eq!(
        [
            paste(cluster, text(&on_page)).await.0,
            paste(cluster, &script).await.0
        ],
        [0, 1]
    );
    assert!(!fs::exists(text(&spare["HostPath"])).unwrap());

    let folder = cluster.directory.join("by-hand");
    fs::create_dir(&folder).unwrap();
    let volume = json!({ "Name": "by-hand", "Namespace": "default", "NodeID": cluster.node_id, "HostPath": folder });
    cluster
        .api(
            "PUT",
            "/v1/volume/host/register",
            json!({ "Volume": volume }),
        )
        .await;
    let command =
        scene.shows("volume=by-hand", "by-hand unused").await["Volumes"][0]["Command"].take();
    assert!(!text(&command).contains("deletes its data"));
    assert_eq!(
        (
            paste(cluster, text(&command)).await.0,
            folder.exists(),
            places(&scene).await
        ),
        (0, true, "pg[0]@main".into())
    );
}

#[tokio::test]
async fn a_volume_whose_folder_holds_another_is_not_deleted() {
    let scene = Scene::around(Cluster::start().await).await;
    let cluster = &scene.cluster;
    let outer = cluster.host_volume("default", "outer").await;
    let script = scene
        .command("--volume outer --status unused --commands")
        .await
        .1;
    let folder = format!("{}/pgdata", text(&outer["HostPath"]));
    fs::create_dir(&folder).unwrap();
    let volume = json!({ "Name": "inner", "Namespace": "default", "NodeID": cluster.node_id, "HostPath": folder });
    cluster
        .api(
            "PUT",
            "/v1/volume/host/register",
            json!({ "Volume": volume }),
        )
        .await;
    let map = scene
        .shows("", "inner unused, outer unused same-disk")
        .await;
    assert_holds(
        problem(&map, "same-disk"),
        &["Its folder holds host volume inner"],
    );
    assert_eq!(
        live(text(
            &scene.map("volume=outer").await["Volumes"][0]["Command"]
        )),
        ""
    );

    let rights = r#"namespace "*" { capabilities = ["list-jobs", "read-job", "host-volume-write", "host-volume-read"] }"#;
    let without_nodes = cluster.token_with("no-nodes", rights).await;
    for (token, why) in [
        (&cluster.token, "same-disk"),
        (&without_nodes, "lacks node read"),
    ] {
        assert_holds(
            &paste(cluster, &format!("NOMAD_TOKEN={token}\n{script}"))
                .await
                .1,
            &[why, "was not removed"],
        );
    }
    assert!(fs::exists(folder).unwrap());
}

#[tokio::test]
async fn a_shared_volume_is_made_only_where_its_whole_group_can_run() {
    let scene = Scene::with_nodes(1).await;
    let cluster = &scene.cluster;
    cluster.host_volume("default", "pg[0]").await;
    cluster
        .host_volume_on(&scene.nodes[0].id, "default", "pg[1]")
        .await;
    let with_conf = db(
        2,
        json!({ "data": per_alloc("host", "pg"), "conf": shared("host", "conf") }),
    );
    for (job, why) in [
        (
            jobs::spread_out(db(2, json!({ "conf": shared("host", "conf") }))),
            "distinct_hosts",
        ),
        (with_conf.clone(), "also needs pg[0] together with pg[1]"),
    ] {
        let script = scene
            .with_file(&job, "--status missing --commands --plugin mkdir")
            .await
            .1;
        assert_holds(
            &script,
            &["all 2 allocations would need the node", why, "exit 1"],
        );
        assert!(!live(&script).contains("volume create"), "{script}");
    }

    cluster.host_volume("default", "conf").await;
    cluster.register(&with_conf).await;
    let map = scene
        .shows("", "conf in-use, pg[0] in-use, pg[1] idle unplaced")
        .await;
    assert_holds(
        problem(&map, "unplaced"),
        &["No usable node has conf together with pg[1]"],
    );
}

#[tokio::test]
async fn a_script_carries_the_tls_flags_that_it_was_made_with() {
    let certificates = Arc::new(Certificates::new("CA"));
    let cluster = Cluster::with(Options {
        tls: Some(certificates.clone()),
        ..Options::default()
    })
    .await;
    cluster.host_volume("default", "spare").await;
    let [cert, key] = certificates.cli();
    let tls = format!(
        "--ca-cert {} --client-cert {cert} --client-key {key}",
        certificates.ca()
    );
    let script = finish(shell(
        &cluster,
        &format!("nomad-enrich volumes {tls} --volume spare --status unused --commands"),
    ))
    .await
    .1;
    assert_eq!(
        (
            paste(&cluster, &script).await.0,
            cluster.get("/v1/volumes?type=host").await
        ),
        (0, json!([]))
    );
}

#[tokio::test]
async fn a_new_host_volume_goes_where_its_allocation_can_run() {
    let mut scene = Scene::with_nodes(3).await;
    scene.nodes[0].agent.power_off();
    let cluster = &scene.cluster;
    cluster.node_becomes(&scene.nodes[0].id, "down").await;
    let [two, three] = [&scene.nodes[1].id, &scene.nodes[2].id];
    for (node, name) in [(three, "data[0]"), (three, "wal[0]"), (two, "data[1]")] {
        cluster.host_volume_on(node, "default", name).await;
    }
    let job = |count| {
        jobs::spread_out(db(
            count,
            json!({ "data": per_alloc("host", "data"), "wal": per_alloc("host", "wal") }),
        ))
    };
    let commands = "--status missing --commands";

    let (_, script, _) = scene.with_file(&job(4), commands).await;
    assert_holds(
        &script,
        &[
            "It goes to node node-2",
            "also needs data[1]",
            "It goes to node main",
            "the fewest indexes",
        ],
    );
    assert!(!live(&script).contains("name = \"data[3]\""));
    for _ in 0..2 {
        let (status, said) = paste(cluster, &script).await;
        assert_eq!(status, 1);
        assert_holds(
            &said,
            &["data[3]: It is not created", "\"distinct_hosts\" ruled out"],
        );
        assert_eq!(
            places(&scene).await,
            "data[0]@node-3 data[1]@node-2 data[2]@main wal[0]@node-3 wal[1]@node-2 wal[2]@main"
        );
    }
    cluster.run(&job(3)).await;

    let web = |constraints: Value, more: Value| {
        let job = jobs::job(
            "default",
            "web",
            2,
            json!({ "data": per_alloc("host", "web") }),
        );
        merged(merged(job, json!({ "Constraints": constraints })), more)
    };
    let on_three =
        json!([{ "LTarget": "${node.unique.name}", "Operand": "=", "RTarget": "node-3" }]);
    let one_a_datacenter =
        json!([{ "LTarget": "${node.datacenter}", "Operand": "distinct_property" }]);
    let day_one = format!("{commands} --plugin mkdir");
    for (job, on_node_3, in_all) in [
        (web(on_three.clone(), Value::Null), 2, 2),
        (web(one_a_datacenter, Value::Null), 0, 1),
        (
            web(json!([]), json!({ "Datacenters": ["elsewhere"] })),
            0,
            0,
        ),
    ] {
        let script = live(&scene.with_file(&job, &day_one).await.1);
        assert_eq!(
            (
                script.matches(three.as_str()).count(),
                script.matches("node_id").count()
            ),
            (on_node_3, in_all),
            "{script}"
        );
    }
    let reader = cluster
        .token_with("map", include_str!("../../config/map-policy.hcl"))
        .await;
    let (status, script, errors) = scene
        .with_file_as(&reader, &web(on_three, Value::Null), &day_one)
        .await;
    assert_holds(
        &(errors + &script),
        &["lacks plan-job", "# Not checked: whether that node suits"],
    );
    assert!(
        status == 0 && live(&script).matches("node_id").count() == 2 && !script.contains("exit 1"),
        "{script}"
    );

    // On the endpoint, only a request for a plan makes one.
    cluster.register(&job(4)).await;
    let command = async |query: &str| {
        text(&scene.map(&format!("volume=wal%5B3%5D{query}")).await["Volumes"][0]["Command"])
            .to_owned()
    };
    assert_holds(&command("").await, &["That takes plan=true", "\nnode_id"]);
    assert_eq!(live(&command("&plan=true").await), "");
}

#[tokio::test]
async fn a_lost_node_is_cleared_by_force_and_its_data_is_not_papered_over() {
    let mut scene = Scene::with_nodes(1).await;
    let node = scene.nodes[0].id.clone();
    scene.cluster.host_volume("default", "pg[0]").await;
    let lost = scene
        .cluster
        .host_volume_on(&node, "default", "pg[1]")
        .await;
    scene.nodes[0].agent.power_off();
    scene.cluster.node_becomes(&node, "down").await;
    let map = scene.map("volume=pg%5B1%5D").await;
    assert_holds(
        problem(&map, "node-down"),
        &["nomad volume delete -type host -force"],
    );
    let command = text(&map["Volumes"][0]["Command"]);
    assert!(
        command.contains("-type=host -force") && live(command).is_empty(),
        "{command}"
    );

    scene
        .cluster
        .api("PUT", &format!("/v1/node/{node}/purge"), Value::Null)
        .await;
    let script = scene
        .command("--volume pg[1] --status unused --commands")
        .await
        .1;
    assert_eq!(
        (paste(&scene.cluster, &script).await.0, places(&scene).await),
        (0, "pg[0]@main".into())
    );

    scene.nodes[0].agent.revive();
    for query in ["node=node-1", "drain=node-1"] {
        let map = scene.shows(query, "pg[1] unknown forgotten").await;
        assert_holds(
            problem(&map, "forgotten"),
            &[text(&lost["ID"]), text(&lost["HostPath"])],
        );
    }
    assert_eq!(scene.command("--node node-1 --check --strict").await.0, 0);
    let job = db(2, json!({ "data": per_alloc("host", "pg") }));
    let script = scene.with_file(&job, "--status missing --commands").await.1;
    assert_holds(&script, &["its data may still be on that node", "exit 1"]);
    assert!(!live(&script).contains("volume create"), "{script}");
}

#[tokio::test]
async fn csi_volumes_are_made_on_day_one_named_after_their_model_and_removed_once() {
    if !lab::has_root() {
        return;
    }
    let scene = Scene::around(Cluster::start().await).await;
    let cluster = &scene.cluster;
    cluster.start_csi().await;
    let both = db(
        1,
        json!({ "data": per_alloc("csi", "edge"), "wal": per_alloc("host", "wal") }),
    );
    let (status, script, errors) = scene
        .with_file(&both, "--status missing --commands --plugin mkdri")
        .await;
    assert_eq!((status, script.as_str()), (1, "exit 1\n"));
    assert_holds(&errors, &["no plugin \"mkdri\" was found"]);
    assert_eq!(
        scene
            .with_file(
                &both,
                "--status missing --commands --plugin lab-csi --capacity big"
            )
            .await
            .0,
        1
    );

    let script = scene
        .with_file(
            &both,
            "--status missing --commands --plugin lab-csi --capacity 2GiB",
        )
        .await
        .1;
    assert_holds(
        &paste(cluster, &script).await.1,
        &["wal[0]: It has no sibling"],
    );
    let first = cluster.get("/v1/volume/csi/edge%5B0%5D").await;
    assert_eq!(
        (&first["Name"], &first["RequestedCapacityMin"]),
        (&json!("default-edge-0"), &json!(2_u64 << 30))
    );
    let job = |count| db(count, json!({ "data": per_alloc("csi", "edge") }));
    cluster.run(&job(1)).await;

    cluster
        .csi_volume("default", "edge[1]", json!({ "Name": "edge-1" }))
        .await;
    cluster.register(&job(3)).await;
    cluster.running("default", "db", 2).await;
    let script = scene
        .command("--job db --status missing --commands --plugin mkdir")
        .await
        .1;
    assert!(
        script.lines().last().unwrap().starts_with("nomad job eval"),
        "{script}"
    );
    assert_eq!(
        [
            paste(cluster, &script).await.0,
            paste(cluster, &script).await.0
        ],
        [0, 0]
    );
    assert_eq!(
        cluster.get("/v1/volume/csi/edge%5B2%5D").await["Name"],
        "edge-2"
    );
    cluster.running("default", "db", 3).await;

    for id in ["logs", "logs-archive", "logs[0]"] {
        cluster.csi_volume("prod", id, Value::Null).await;
    }
    let command =
        scene.map("namespace=prod&volume=logs&exact=true").await["Volumes"][0]["Command"].take();
    assert_eq!(
        [
            paste(cluster, text(&command)).await.0,
            paste(cluster, text(&command)).await.0
        ],
        [0, 1]
    );
    assert_eq!(
        summary(&scene.map("namespace=prod").await),
        "logs[0] unused, logs-archive unused"
    );
}

#[tokio::test]
async fn what_a_job_leaves_by_changing_its_source_stays_in_sight() {
    let options = Options {
        extra_hcl: "server { job_tracked_versions = 2 }",
        ..Options::default()
    };
    let scene = Scene::around(Cluster::with(options).await).await;
    let cluster = &scene.cluster;
    for name in ["first[0]", "second", "third[0]", "stranger"] {
        cluster.host_volume("default", name).await;
    }
    cluster
        .run(&db(1, json!({ "data": per_alloc("host", "first") })))
        .await;
    let second = db(1, json!({ "data": shared("host", "second") }));
    let (status, _, errors) = scene.with_file(&second, "--check").await;
    assert_eq!(status, 0);
    assert_holds(
        &errors,
        &[
            "moves replicas",
            "db.app[0] from host volume first[0] to host volume second",
        ],
    );
    assert!(
        !scene
            .with_file(&second, "--status missing --commands --allow-replicas-move")
            .await
            .1
            .contains("exit 1")
    );
    assert!(
        !scene
            .with_file(&db(2, json!({ "other": per_alloc("host", "first") })), "")
            .await
            .2
            .contains("moves")
    );

    // Only an allocation remembers the first version, and only its version the second.
    cluster
        .run(&db(0, json!({ "data": shared("host", "second") })))
        .await;
    cluster
        .run(&db(1, json!({ "data": per_alloc("host", "third") })))
        .await;
    let map = scene.map("job=db&status=unused").await;
    assert_eq!(summary(&map), "first[0] unused, second unused");
    assert!(
        items(&map["Volumes"])
            .iter()
            .all(|row| row["LeftBy"]["JobID"] == "db"),
        "{map}"
    );
}

#[tokio::test]
async fn each_refusal_of_the_guard_ends_with_the_command_that_overrides_it() {
    let scene = Scene::with_nodes(1).await;
    let cluster = &scene.cluster;
    let used = cluster.host_volume("prod", "pg[0]").await;
    let stub = cluster
        .run(&jobs::job(
            "prod",
            "db",
            1,
            json!({ "data": per_alloc("host", "pg") }),
        ))
        .await
        .remove(0);
    let twin = cluster
        .host_volume_on(&scene.nodes[0].id, "prod", "pg[0]")
        .await;
    let map = scene.map("namespace=prod&node=node-1").await;
    let made = text(&map["Volumes"][0]["CreatedAt"]);
    let copies = [
        format!("{} on node main", text(&used["ID"])),
        format!("in use by db.app[0] ({})", text(&stub["ID"])),
        format!("made {made}, with no user"),
    ];
    assert_holds(
        problem(&map, "duplicate"),
        &copies.each_ref().map(String::as_str),
    );

    for volume in [twin, used] {
        let refusal = scene.delete(&volume).await;
        assert_eq!(refusal.status, 409);
        let mut shell = shell(cluster, refusal.text().split_once("run: ").unwrap().1);
        shell.env("NOMAD_ADDR", "http://127.0.0.1:1");
        assert_eq!(finish(shell).await.0, 0);
        eventually("its end", async || {
            (!fs::exists(text(&volume["HostPath"])).unwrap()).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn a_script_checks_its_volumes_together_and_no_line_deletes_alone() {
    let scene = Scene::around(Cluster::start().await).await;
    let cluster = &scene.cluster;
    let names: Vec<String> = (0..60).map(|index| format!("old[{index}]")).collect();
    futures_util::future::join_all(
        names
            .iter()
            .map(|name| cluster.host_volume("default", name)),
    )
    .await;
    let volumes = async || items(&scene.map("type=host&namespace=default").await["Volumes"]).len();
    let script = scene
        .command("--volume old --status unused --commands")
        .await
        .1;
    assert_eq!(script.matches("nomad-enrich volumes").count(), 2);
    assert_eq!(
        scene
            .command("--volume old[1] --volume old[2] --expect unused")
            .await
            .0,
        0
    );
    assert_eq!(
        scene
            .command("--volume old[1] --volume old[99] --expect unused")
            .await
            .0,
        5
    );

    cluster
        .run(&db(1, json!({ "data": shared("host", "old[7]") })))
        .await;
    let (status, said) = paste(cluster, &script).await;
    assert_eq!(status, 1);
    assert_holds(
        &said,
        &[
            "old[7] is in-use",
            "the batch that starts with old[0] was not removed",
        ],
    );
    for line in script.lines().filter(|line| line.contains("volume delete")) {
        paste(cluster, line).await;
    }
    assert_eq!(volumes().await, 60);

    cluster
        .api("DELETE", "/v1/job/db?purge=true", Value::Null)
        .await;
    scene.shows("volume=old%5B7%5D", "old[7] unused").await;
    assert_eq!(paste(cluster, &script).await.0, 0);
    assert_eq!(volumes().await, 0);
}
