//! A new volume never takes another's data, or its place.

use std::{fs, path::Path};

use lab::jobs::{self, per_alloc};
use serde_json::{Value, json};

use crate::{assert_holds, finish, recipes::shell, scene::Scene, text};

fn job(namespace: &str, kind: &str, source: &str, count: u64) -> Value {
    jobs::job(
        namespace,
        "db",
        count,
        json!({ "data": per_alloc(kind, source) }),
    )
}

#[tokio::test]
async fn a_mistyped_source_creates_nothing_and_fails_the_gate() {
    let scene = Scene::with_nodes(0).await;
    let cluster = &scene.cluster;
    cluster.host_volume("default", "ink[0]").await;
    cluster.run(&job("default", "host", "ink", 1)).await;
    let mistyped = job("default", "host", "inc", 1);
    let run = async |flags: &str| {
        let (_, script, _) = scene
            .with_file(
                &mistyped,
                &format!("--status missing --commands --plugin mkdir {flags}"),
            )
            .await;
        let (status, _, said) = finish(shell(cluster, &script)).await;
        (
            status,
            said,
            cluster
                .get("/v1/volumes?type=host")
                .await
                .as_array()
                .unwrap()
                .len(),
        )
    };
    let (status, said, volumes) = run("").await;
    assert_eq!((status, volumes), (1, 1));
    assert_holds(
        &said,
        &[
            "from host volume ink[0] to host volume inc[0]",
            "--allow-replicas-move",
        ],
    );
    assert_eq!(scene.with_file(&mistyped, "--check --strict").await.0, 4);

    assert_eq!(run("--allow-replicas-move").await.2, 2);
    for is_stopped in [false, true] {
        if is_stopped {
            cluster.stop("default", "db").await;
        }
        for (flags, expected) in [
            ("--strict", 4),
            ("", 0),
            ("--strict --allow-replicas-move", 0),
        ] {
            assert_eq!(
                scene
                    .with_file(&mistyped, &format!("--check {flags}"))
                    .await
                    .0,
                expected,
                "{flags} {is_stopped}"
            );
        }
        assert_eq!(run("").await.0, 1);
    }
}

#[tokio::test]
async fn a_parameter_is_copied_only_where_two_siblings_agree() {
    if !lab::has_root() {
        return;
    }
    let scene = Scene::with_nodes(0).await;
    let cluster = &scene.cluster;
    cluster.start_csi().await;
    let script_after = async |source: &str, exports: &[&str]| {
        for (index, export) in exports.iter().enumerate() {
            let parameters = json!({ "Parameters": { "export": export } });
            cluster
                .csi_volume("default", &format!("{source}[{index}]"), parameters)
                .await;
        }
        scene
            .with_file(
                &job("default", "csi", source, 4),
                "--status missing --commands",
            )
            .await
            .1
    };
    for (source, exports) in [
        ("one", &["/a"][..]),
        ("two", &["/a", "/b"]),
        ("three", &["/a", "/b", "/b"]),
    ] {
        let script = script_after(source, exports).await;
        assert_holds(&script, &["#   \"export\" = \"FILL IN\"", "exit 1"]);
        assert!(!script.contains("\"/"), "{script}");
    }
    assert_holds(
        &script_after("same", &["/all", "/all"]).await,
        &["\n  \"export\" = \"/all\""],
    );

    let create = json!({ "Name": "pg[0]", "PluginID": "mkdir", "NodeID": cluster.node_id, "Parameters": { "mode": "0750" } });
    cluster
        .api("PUT", "/v1/volume/host/create", json!({ "Volume": create }))
        .await;
    // The model is the highest index that has a plugin.
    let folder = cluster.directory.join("moved");
    fs::create_dir(&folder).unwrap();
    for (name, plugin) in [("pg[1]", ""), ("left", "mkdir")] {
        let register = json!({ "Name": name, "NodeID": cluster.node_id, "HostPath": folder.join(name), "PluginID": plugin });
        fs::create_dir(folder.join(name)).unwrap();
        cluster
            .api(
                "PUT",
                "/v1/volume/host/register",
                json!({ "Volume": register }),
            )
            .await;
    }
    let script = scene
        .with_file(
            &job("default", "host", "pg", 3),
            "--status missing --commands",
        )
        .await
        .1;
    assert_holds(&script, &["modelled on pg[0]", "\n  \"mode\" = \"0750\""]);

    let map = scene.shows("volume=left", "left unused").await;
    let command = text(&map["Volumes"][0]["Command"]);
    assert_holds(command, &["only registered"]);
    assert_eq!(finish(shell(cluster, command)).await.0, 0);
    assert!(Path::exists(&folder.join("left")));
}

#[tokio::test]
async fn a_csi_name_follows_its_model_only_where_no_clash_is_possible() {
    if !lab::has_root() {
        return;
    }
    let scene = Scene::with_nodes(0).await;
    let cluster = &scene.cluster;
    cluster.start_csi().await;
    cluster
        .csi_volume("prod", "pg[0]", json!({ "Name": "pg-0" }))
        .await;
    let team = cluster
        .token_with("team", "namespace \"prod\" { policy = \"write\" }")
        .await;
    let name_for = async |token: &str| {
        let script = scene
            .with_file_as(
                token,
                &job("prod", "csi", "pg", 2),
                "--status missing --commands",
            )
            .await
            .1;
        script
            .lines()
            .find_map(|line| line.strip_prefix("name = "))
            .unwrap()
            .to_owned()
    };
    assert_eq!(
        [name_for(&cluster.token).await, name_for(&team).await],
        ["\"pg-1\"", "\"prod-pg-1\""]
    );
    cluster
        .csi_volume("test", "pg[7]", json!({ "Name": "pg-7" }))
        .await;
    assert_eq!(name_for(&cluster.token).await, "\"prod-pg-1\"");
}
