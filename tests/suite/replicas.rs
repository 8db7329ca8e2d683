//! `config/replica.sh`: interrupted, repeated and run side by side, it loses nothing.

use std::{fs, path::Path};

use lab::{
    eventually,
    jobs::{self, per_alloc},
};
use serde_json::{Value, json};

use crate::{
    assert_holds, finish, items,
    recipes::{install, install_replica_script, runs_on, shell},
    scene::{Scene, problem},
    text,
};

/// Runs its arguments. While the file `steps` exists, it kills the script after each step that is
/// not in there yet.
const STEP: &str = r#"#!/bin/sh
"$@"
status=$?
step=$(echo "$*" | tr -d '\n' | sed -E 's/\.[A-Za-z0-9]{6}\b//g')
if [ -e steps ] && ! grep -qxF -- "$step" steps; then
  printf '%s\n' "$step" >>steps
  kill -KILL 0
fi
exit $status
"#;

async fn replica(scene: &Scene, arguments: &str) -> (i32, String) {
    let line = format!("set -f; setsid -w config/replica.sh {arguments}; exit $?");
    let (status, _, said) = finish(shell(&scene.cluster, &line)).await;
    eprintln!("{arguments}: {status} {said}");
    (status, said)
}

/// A job `db` whose replicas have `pg` and `wal` on the first node, each with its name in `rows`.
async fn database(nodes: usize, count: u64) -> Scene {
    let scene = Scene::with_nodes(nodes).await;
    let cluster = &scene.cluster;
    install_replica_script(cluster);
    for name in
        (0..count).flat_map(|index| ["pg", "wal"].map(|source| format!("{source}[{index}]")))
    {
        let volume = cluster
            .host_volume_on(&scene.nodes[0].id, "default", &name)
            .await;
        fs::write(Path::new(text(&volume["HostPath"])).join("rows"), name).unwrap();
    }
    let volumes = json!({ "data": per_alloc("host", "pg"), "wal": per_alloc("host", "wal") });
    cluster
        .run(&jobs::job("default", "db", count, volumes))
        .await;
    scene
}

fn rows(folder: impl AsRef<Path>) -> String {
    fs::read_to_string(folder.as_ref().join("rows")).unwrap()
}

async fn eligibility(scene: &Scene) -> Vec<Value> {
    let nodes = scene.cluster.get("/v1/nodes").await;
    items(&nodes)
        .iter()
        .map(|node| node["SchedulingEligibility"].clone())
        .collect()
}

/// No name stands twice, or without its data. Returns how many there are.
async fn assert_names_have_data(scene: &Scene) -> usize {
    let mut names = Vec::new();
    for stub in items(&scene.cluster.get("/v1/volumes?type=host").await) {
        let volume = scene
            .cluster
            .get(&format!("/v1/volume/host/{}", text(&stub["ID"])))
            .await;
        assert!(rows(text(&volume["HostPath"])).starts_with(text(&stub["Name"])));
        assert!(!names.contains(&stub["Name"]));
        names.push(stub["Name"].clone());
    }
    names.len()
}

/// Returns how often it was interrupted.
async fn run_through_interruptions(scene: &Scene, arguments: &str) -> usize {
    let mut interruptions = 0;
    while replica(scene, arguments).await.0 != 0 {
        interruptions += 1;
        assert!(interruptions < 60);
        assert_names_have_data(scene).await;
    }
    assert_eq!(assert_names_have_data(scene).await, 2);
    interruptions
}

#[tokio::test]
async fn a_move_and_a_restore_survive_an_interruption_after_every_step() {
    let scene = database(2, 1).await;
    let cluster = &scene.cluster;
    assert_eq!(replica(&scene, "backup db monday").await.0, 0);
    let first = runs_on(&scene, "pg[0]", "node-1").await;
    fs::write(first.join("rows"), "pg[0] on Tuesday").unwrap();
    let (status, said) = replica(&scene, "move node-2 pg[0]").await;
    assert!(status == 1 && said.contains("also needs wal[0]"));

    let before = eligibility(&scene).await;
    let nomad = cluster.agent.nomad.display();
    let reads = "*status*|'var get'*";
    install(cluster, "bin/step", STEP);
    install(
        cluster,
        "bin/ssh",
        "#!/bin/sh\nshift 2\nexec step sh -c \"$*\"\n",
    );
    install(
        cluster,
        "bin/nomad",
        &format!(
            "#!/bin/sh\ncase $* in {reads}) exec {nomad} \"$@\" ;; esac\nexec step {nomad} \"$@\"\n"
        ),
    );
    let steps = cluster.directory.join("steps");
    fs::write(&steps, "").unwrap();
    assert!(run_through_interruptions(&scene, "move node-2 pg[0] wal[0]").await > 15);
    let moved = runs_on(&scene, "pg[0]", "node-2").await;
    assert_eq!(
        (rows(&moved), eligibility(&scene).await),
        ("pg[0] on Tuesday".into(), before.clone())
    );
    let kept = fs::read_dir(moved.parent().unwrap()).unwrap().flatten();
    let mut kept = kept.filter(|entry| {
        entry
            .file_name()
            .to_string_lossy()
            .starts_with("pg[0].kept")
    });
    assert!(kept.any(|entry| {
        fs::read(entry.path().join("rows")).is_ok_and(|rows| rows == b"pg[0] on Tuesday")
    }));

    fs::write(&steps, "").unwrap();
    let restore = "restore monday node-2 pg[0] wal[0]";
    assert!(run_through_interruptions(&scene, restore).await > 10);
    let restored = runs_on(&scene, "pg[0]", "node-2").await;
    assert_eq!(
        [rows(&restored), rows(moved)],
        ["pg[0]", "pg[0] on Tuesday"]
    );
    fs::write(restored.join("rows"), "pg[0] on Wednesday").unwrap();
    assert_eq!(replica(&scene, restore).await.0, 0);
    assert_eq!(
        rows(runs_on(&scene, "pg[0]", "node-2").await),
        "pg[0] on Wednesday"
    );
    assert_eq!(
        (eligibility(&scene).await, cluster.get("/v1/vars").await),
        (before, json!([]))
    );
}

#[tokio::test]
async fn two_run_at_once_and_leave_each_node_as_it_was() {
    let mut scene = database(2, 2).await;
    let cluster = &scene.cluster;
    assert_eq!(replica(&scene, "backup db monday").await.0, 0);
    let before = eligibility(&scene).await;
    let unreachable = cluster.directory.join("unreachable");
    fs::write(&unreachable, "").unwrap();
    assert_eq!(replica(&scene, "move node-2 pg[0] wal[0]").await.0, 1);
    fs::remove_file(unreachable).unwrap();
    let (one, other) = tokio::join!(
        replica(&scene, "move node-2 pg[0] wal[0]"),
        replica(&scene, "move node-2 pg[1] wal[1]")
    );
    assert_eq!((one.0, other.0, eligibility(&scene).await), (0, 0, before));
    for name in ["pg[0]", "wal[0]", "pg[1]", "wal[1]"] {
        assert_eq!(rows(runs_on(&scene, name, "node-2").await), name);
    }

    scene.nodes[1].agent.power_off();
    let cluster = &scene.cluster;
    let lost = &scene.nodes[1].id;
    cluster.node_becomes(lost, "down").await;
    cluster
        .api("PUT", &format!("/v1/node/{lost}/purge"), Value::Null)
        .await;
    cluster.set_eligible(&cluster.node_id, false).await;
    let before = eligibility(&scene).await;
    eventually("lost replicas", async || {
        scene.map("status=in-use").await["Volumes"]
            .get(0)
            .is_none()
            .then_some(())
    })
    .await;
    let archive = cluster.directory.join("monday/wal[1].tar");
    let sound = fs::read(&archive).unwrap();
    fs::write(&archive, [&sound[..], b"x"].concat()).unwrap();
    assert_holds(
        &replica(&scene, "restore monday main pg[1] wal[1]").await.1,
        &["no sound archive of wal[1]"],
    );
    fs::write(&archive, sound).unwrap();
    let (one, other) = tokio::join!(
        replica(&scene, "restore monday main pg[0] wal[0]"),
        replica(&scene, "restore monday main pg[1] wal[1]")
    );
    assert_eq!((one.0, other.0, eligibility(&scene).await), (0, 0, before));
    assert_holds(&one.1, &["main is ineligible"]);
    assert_eq!(assert_names_have_data(&scene).await, 4);

    // No sibling has a plugin now, so it has to be named.
    cluster.set_eligible(&cluster.node_id, true).await;
    cluster.running("default", "db", 2).await;
    let scale_up = "nomad job scale -detach db 3 && nomad-enrich volumes --job db --status missing --commands --plugin mkdir | sh";
    assert_eq!(finish(shell(cluster, scale_up)).await.0, 0);
    cluster.running("default", "db", 3).await;
}

#[tokio::test]
async fn a_copy_is_retired_only_where_its_data_can_be_kept() {
    let scene = database(1, 1).await;
    let cluster = &scene.cluster;
    let live = runs_on(&scene, "pg[0]", "node-1").await;
    assert_holds(
        &replica(&scene, "retire node-1 pg[0]").await.1,
        &["the only copy"],
    );
    let spare = cluster.host_volume("default", "pg[0]").await;
    assert_holds(
        &replica(&scene, "retire node-1 pg[0]").await.1,
        &["is in use"],
    );
    assert_holds(
        &replica(&scene, "move main pg[0] wal[0]").await.1,
        &["several copies"],
    );
    for _ in 0..2 {
        let (status, said) = replica(&scene, "retire main pg[0]").await;
        assert_eq!(
            (status, Path::new(text(&spare["HostPath"])).exists()),
            (0, false)
        );
        if let Some((_, rest)) = said.split_once("is kept on main in ") {
            assert!(
                Path::new(rest.lines().next().unwrap())
                    .join("volume-id")
                    .exists()
            );
        }
    }

    // As a plugin does that keeps one folder for each name on shared storage.
    let twin = json!({ "Name": "pg[0]", "NodeID": cluster.node_id, "HostPath": live, "PluginID": "mkdir" });
    cluster
        .api("PUT", "/v1/volume/host/register", json!({ "Volume": twin }))
        .await;
    eventually("its path", async || {
        let map = scene.map("").await;
        problem(&map, "duplicate")
            .contains(&format!("the same path, {}", live.display()))
            .then_some(())
    })
    .await;
    assert_holds(
        &replica(&scene, "retire main pg[0]").await.1,
        &["has the same path"],
    );
    assert_eq!(rows(live), "pg[0]");
}
