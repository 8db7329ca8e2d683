//! The manual's recipes, run as they are written.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use lab::{
    Cluster,
    Protocol::Http1,
    Proxy, crowd, eventually, free_port,
    jobs::{self, per_alloc},
};
use serde_json::{Value, json};

use crate::{
    BINARY, assert_holds, data_volume, finish,
    scene::{Scene, problem},
    text,
};

const JOB: &str = r#"
variable "count" { default = 1 }
job "db" {
  group "app" {
    count = var.count
    constraint { distinct_hosts = true }
    update { max_parallel = 0 }
    volume "data" {
      type      = "host"
      source    = "pg"
      per_alloc = true
    }
    task "main" {
      driver = "mock_driver"
      config { run_for = "24h" }
    }
  }
}
"#;

/// A shell without `set -e` in the cluster's directory, with both programs on its PATH.
pub fn shell(cluster: &Cluster, script: &str) -> Command {
    let folders = [Path::new(BINARY), &cluster.agent.nomad]
        .map(|program| program.parent().unwrap().display().to_string());
    let mut shell = Command::new("sh");
    let path = format!(
        "{}/bin:{}:{}",
        cluster.directory.display(),
        folders.join(":"),
        std::env::var("PATH").unwrap()
    );
    shell
        .env_clear()
        .env("PATH", path)
        .env("HOME", cluster.directory.join("home"));
    shell
        .env("NOMAD_ADDR", &cluster.url)
        .env("NOMAD_TOKEN", &cluster.token)
        .env("REPLICA_FOLDER", cluster.directory.join("it's kept"))
        .env("CHECKPOINT_DISABLE", "1");
    shell.current_dir(&cluster.directory).args(["-c", script]);
    shell
}

/// The shell blocks under a heading.
pub fn recipe(heading: &str) -> Vec<&'static str> {
    let section = [
        include_str!("../../docs/recipes.md"),
        include_str!("../../docs/install.md"),
    ]
    .into_iter()
    .flat_map(|page| page.split("\n## "))
    .find(|section| section.starts_with(heading))
    .unwrap();
    let blocks: Vec<_> = section
        .split("```sh\n")
        .skip(1)
        .map(|rest| rest.split_once("```").unwrap().0)
        .collect();
    assert!(!blocks.is_empty(), "{heading}");
    blocks
}

/// Runs each block in a shell of its own, after `names`. Returns their statuses, and all that they
/// said.
async fn run(cluster: &Cluster, names: &str, blocks: &[&str]) -> (Vec<i32>, String) {
    let mut statuses = Vec::new();
    let mut said = String::new();
    for block in blocks {
        let (status, output, errors) = finish(shell(cluster, &format!("{names}\n{block}"))).await;
        statuses.push(status);
        said += &(output + &errors);
    }
    eprintln!("{statuses:?} from {blocks:?}: {said}");
    (statuses, said)
}

async fn statuses(cluster: &Cluster, heading: &str) -> (Vec<i32>, String) {
    run(cluster, "", &recipe(heading)).await
}

/// All nodes share this machine, so `ssh` runs its command here. It fails while the file
/// `unreachable` exists.
pub fn install_replica_script(cluster: &Cluster) {
    install(
        cluster,
        "bin/ssh",
        "#!/bin/sh\nshift 2\ntest ! -e unreachable && exec sh -c \"$*\"\n",
    );
    install(
        cluster,
        "config/replica.sh",
        include_str!("../../config/replica.sh"),
    );
}

pub fn install(cluster: &Cluster, name: &str, script: &str) {
    let path = cluster.directory.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, script).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// Waits until a volume is in use on a node, and returns its folder.
pub async fn runs_on(scene: &Scene, volume: &str, node: &str) -> PathBuf {
    let query = format!("volume={}&node={node}&status=in-use", lab::escape(volume));
    eventually(&query, async || {
        Some(
            scene.map(&query).await["Volumes"][0]["HostPath"]
                .as_str()?
                .into(),
        )
    })
    .await
}

#[tokio::test]
async fn a_database_from_an_empty_cluster_to_its_clean_up() {
    let mut scene = Scene::with_nodes(4).await;
    let file = |name: &str| scene.cluster.directory.join(name);
    let backup = file("monday");
    fs::write(file("db.nomad.hcl"), JOB).unwrap();
    let cluster = &scene.cluster;
    install_replica_script(cluster);
    let eligible = async |ids: &[&String], is_eligible| {
        for id in ids {
            cluster.set_eligible(id, is_eligible).await;
        }
    };
    let ids: Vec<&String> = scene.nodes.iter().map(|node| &node.id).collect();
    eligible(&[&cluster.node_id], false).await;

    eligible(&ids, false).await;
    let (status, said) = statuses(cluster, "Start on").await;
    assert_eq!(
        (status, cluster.get("/v1/jobs").await),
        (vec![1], json!([]))
    );
    assert_holds(
        &said,
        &["pg[0]: It is not created, because no node is ready and eligible"],
    );
    eligible(&ids[..1], true).await;
    assert_eq!(statuses(cluster, "Start on").await.0, [0]);
    let first = runs_on(&scene, "pg[0]", "node-1").await;
    fs::write(first.join("rows"), "of the first").unwrap();

    assert_eq!(statuses(cluster, "Gate a deploy").await.0, [3, 3]);
    assert_eq!(
        (
            statuses(cluster, "Scale up").await.0,
            &cluster.get("/v1/job/db").await["Version"]
        ),
        (vec![1], &json!(0))
    );
    eligible(&ids, true).await;
    assert_eq!(statuses(cluster, "Scale up").await.0, [0]);
    let stubs = cluster.running("default", "db", 3).await;
    let second = runs_on(&scene, "pg[1]", "node-2").await;
    fs::write(second.join("rows"), "of the second").unwrap();
    assert_eq!(statuses(cluster, "Gate a deploy").await.0, [0, 0]);

    let mistyped = recipe("Back up")[0].replace("backup db", "backup bd");
    assert_eq!(
        (run(cluster, "", &[&mistyped]).await.0, backup.exists()),
        (vec![1], false)
    );
    assert_eq!(statuses(cluster, "Back up").await.0, [0]);
    assert_eq!(
        statuses(cluster, "Back up").await.0,
        [1],
        "it is not overwritten"
    );
    let (status, said) = statuses(cluster, "Drain").await;
    assert_eq!(status, [4]);
    assert_holds(
        &said,
        &[&format!(
            "would strand db.app[0] ({})",
            text(&stubs[0]["ID"])
        )],
    );

    let moving = recipe("Move a")[0].replace(" 'wal[0]'", "");
    assert_eq!(run(cluster, "", &[&moving]).await.0, [0]);
    let moved = runs_on(&scene, "pg[0]", "node-4").await;
    assert_eq!(
        fs::read_to_string(moved.join("rows")).unwrap(),
        "of the first"
    );

    scene.nodes[1].agent.power_off();
    let cluster = &scene.cluster;
    let map = scene.shows("node=node-2", "pg[1] idle node-down").await;
    assert_holds(problem(&map, "node-down"), &["Restore a replica"]);
    let restoring = recipe("Restore a")[0].replace(" 'wal[1]'", "");
    assert_eq!(run(cluster, "", &[&restoring]).await.0, [0]);
    let restored = runs_on(&scene, "pg[1]", "node-1").await;
    for folder in [restored, second] {
        assert_eq!(
            fs::read_to_string(folder.join("rows")).unwrap(),
            "of the second"
        );
    }
    scene
        .shows("", "pg[0] in-use, pg[1] in-use, pg[2] in-use")
        .await;

    assert_eq!(
        finish(shell(cluster, "nomad job run -detach db.nomad.hcl"))
            .await
            .0,
        0
    );
    cluster.running("default", "db", 1).await;
    let left = scene.map("status=UNUSED,+idle").await["Volumes"][1].take();
    assert_eq!(
        (&left["LastUser"]["ID"], &left["LeftBy"]["JobID"]),
        (&stubs[2]["ID"], &json!("db"))
    );
    assert_eq!(
        scene.map(&format!("alloc={}", text(&stubs[2]["ID"]))).await["Volumes"][0]["VolumeID"],
        left["VolumeID"]
    );
    assert_eq!(
        scene.map("node=node-4&status=in-use").await["Volumes"][0]["Allocations"][0]["NodeName"],
        "node-4"
    );
    assert_eq!(
        run(
            cluster,
            "",
            &[&recipe("Clean up")[0].replace("--job db", "--job bd")]
        )
        .await
        .0,
        [1]
    );
    let (status, said) = statuses(cluster, "Clean up").await;
    assert_eq!(status, [0, 0]);
    assert_holds(
        &said,
        &["(last: db.app[2], until 20", " ago)", "(left by db)"],
    );
    scene.shows("", "pg[0] in-use").await;

    let one_namespace = cluster
        .token_with(
            "one",
            "namespace \"default\" { policy = \"read\" }\nnode { policy = \"read\" }",
        )
        .await;
    assert_eq!(
        scene.command_as(&one_namespace, "--drain node-1").await.0,
        1
    );
    assert_eq!(statuses(cluster, "Drain").await.0, [0]);
    assert_eq!(
        cluster
            .get(&format!("/v1/node/{}", scene.nodes[0].id))
            .await["SchedulingEligibility"],
        "ineligible"
    );
}

#[tokio::test]
async fn a_proxy_without_docker_feeds_prometheus_and_works_behind_nginx() {
    let cluster = Cluster::start().await;
    let port = free_port();
    let front = free_port();
    let config = cluster.directory.join("config");
    fs::create_dir(&config).unwrap();
    // Only the addresses change.
    for file in fs::read_dir("config").unwrap().flatten() {
        let text = fs::read_to_string(file.path())
            .unwrap()
            .replace("4645", &port.to_string())
            .replace(":8080", &format!(":{front}"));
        fs::write(
            config.join(file.file_name()),
            text.replace("http://127.0.0.1:4646", &cluster.url),
        )
        .unwrap();
    }
    assert_eq!(
        run(&cluster, "NOMAD_TOKEN=''", &recipe("Run without Docker"))
            .await
            .0,
        [1]
    );
    assert_eq!(statuses(&cluster, "Run without Docker").await.0, [0]);
    let job = |id, source| {
        jobs::scripted(
            jobs::job(
                "default",
                id,
                1,
                json!({ "data": per_alloc("host", source) }),
            ),
            "exec sleep 86400",
        )
    };
    let stub = cluster.run(&job("a//b", "data")).await.remove(0);
    cluster.register(&job("broken", "quo\"te\\")).await;
    eventually("the proxy", async || {
        std::net::TcpStream::connect(("127.0.0.1", port)).ok()
    })
    .await;

    assert_eq!(statuses(&cluster, "Alert").await.0, [0, 0]);
    let token_file = cluster.directory.join("home/nomad-monitoring/nomad-token");
    let token = fs::read(&token_file).unwrap();
    assert_eq!(
        run(&cluster, "NOMAD_TOKEN=''", &recipe("Alert")).await.0,
        [1, 1]
    );
    assert_eq!(
        (
            fs::read(&token_file).unwrap(),
            fs::metadata(&token_file).unwrap().permissions().mode() & 0o777
        ),
        (token, 0o600)
    );
    let metrics = fs::read_to_string(cluster.directory.join("volumes.prom")).unwrap();
    assert_holds(
        &metrics,
        &[
            r#"nomad_enrich_volumes{namespace="default",type="host",status="missing"} 1"#,
            "volume_warnings 0\n",
        ],
    );
    assert_eq!(
        finish(shell(&cluster, "promtool check metrics < volumes.prom"))
            .await
            .0,
        0
    );

    let address = format!("127.0.0.1:{}", free_port());
    // At once, and not within the minute.
    let start = format!("cd home/nomad-monitoring; sed -i '/scrape_timeout/d; s/interval: 1m/interval: 1s/; 1i global: {{evaluation_interval: 1s}}' prometheus.yml
        exec prometheus --config.file=prometheus.yml --web.listen-address={address}");
    let prometheus =
        Proxy::start_at(&mut shell(&cluster, &start), format!("http://{address}")).await;
    let alerts = eventually("an alert", async || {
        let alerts =
            serde_json::from_slice::<Value>(&prometheus.get("/api/v1/alerts", "").await.body)
                .ok()?["data"]["alerts"]
                .take();
        alerts.get(0).is_some().then_some(alerts)
    });
    let alerts = alerts.await;
    assert_eq!(
        [
            &alerts[0]["labels"]["alertname"],
            &alerts[0]["labels"]["volume"]
        ],
        ["NomadVolumeMissing", "quo\"te\\[0]"]
    );

    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path temp;"))
        .concat();
    let main = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}} http {{ access_log off; {temporary} include config/nginx.conf; }}"
    );
    fs::write(cluster.directory.join("nginx.conf"), main).unwrap();
    let nginx = Proxy::start_at(
        &mut shell(&cluster, "exec nginx -p \"$PWD\" -c nginx.conf"),
        format!("http://127.0.0.1:{front}"),
    )
    .await;
    assert_eq!(
        data_volume(
            &nginx
                .get("/v1/job/a%2F%2Fb/allocations", &cluster.token)
                .await
                .json()[0]
        ),
        "data[0]"
    );
    assert_holds(
        &crowd::exec(&nginx.url, &cluster.token, text(&stub["ID"]))
            .await
            .1,
        &["HTTP/1.1 101"],
    );
    lab::Wire::get(
        &nginx.url,
        "/v1/event/stream?topic=Node",
        &format!("X-Nomad-Token: {}\r\n", cluster.token),
    )
    .await
    .until("{}")
    .await;
    crowd::wake(
        &cluster,
        crowd::watchers(Http1, &nginx.url, &cluster, 3).await,
    )
    .await;
}
