//! The manual's recipes, run as they are written.

use std::{fs, path::Path, process::Command};

use lab::{
    Cluster, Proxy, crowd, eventually, free_port,
    jobs::{self, per_alloc},
};
use serde_json::{Value, json};

use crate::{BINARY, assert_holds, data_volume, finish, scene::Scene, text};

const JOB: &str = r#"
variable "count" { default = 1 }
job "db" {
  group "app" {
    count = var.count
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

/// A shell in the cluster's directory, with both programs on its PATH.
pub fn shell(cluster: &Cluster, script: &str) -> Command {
    let folders =
        [Path::new(BINARY), &cluster.agent.nomad].map(|program| program.parent().unwrap().display().to_string());
    let mut shell = Command::new("sh");
    shell.env_clear().env("PATH", format!("{}:{}", folders.join(":"), std::env::var("PATH").unwrap()));
    shell.env("NOMAD_ADDR", &cluster.url).env("NOMAD_TOKEN", &cluster.token).env("CHECKPOINT_DISABLE", "1");
    shell.current_dir(&cluster.directory).args(["-ec", script]);
    shell
}

/// The shell blocks under a heading.
fn recipe(heading: &str) -> Vec<&'static str> {
    let section =
        include_str!("../../docs/recipes.md").split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let blocks: Vec<_> = section.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    assert!(!blocks.is_empty(), "{heading}");
    blocks
}

async fn statuses(cluster: &Cluster, heading: &str) -> (Vec<i32>, String) {
    let (mut statuses, mut said) = (Vec::new(), String::new());
    for block in recipe(heading) {
        let (status, output, errors) = finish(shell(cluster, block)).await;
        statuses.push(status);
        said += &(output + &errors);
    }
    eprintln!("{heading}: {said}");
    (statuses, said)
}

#[tokio::test]
async fn an_operators_day() {
    let scene = Scene::with_nodes(2).await;
    let cluster = &scene.cluster;
    fs::write(cluster.directory.join("db.nomad.hcl"), JOB).unwrap();
    assert_eq!(statuses(cluster, "Back up").await.0, [1], "there is no such job yet");
    let first = cluster.host_volume_on(&scene.nodes[0].id, "default", "pg[0]").await;
    assert_eq!(statuses(cluster, "Gate a deploy").await.0, [3, 3]);
    assert_eq!(statuses(cluster, "Scale up").await.0, [0]);
    let stubs = cluster.running("default", "db", 3).await;
    assert_eq!(statuses(cluster, "Gate a deploy").await.0, [0, 0]);
    let (status, said) = statuses(cluster, "Back up").await;
    assert_eq!((status, said.lines().count()), (vec![0], 3));
    assert_holds(&said, &[&format!("pg[0]\tnode-1\t{}\n", text(&first["HostPath"]))]);

    let (status, said) = statuses(cluster, "Drain").await;
    assert_eq!(status, [4]);
    assert_holds(&said, &[&format!("would strand db.app[0] ({})", text(&stubs[0]["ID"]))]);

    assert_eq!(finish(shell(cluster, "nomad job run -detach db.nomad.hcl")).await.0, 0);
    cluster.running("default", "db", 1).await;
    let left = scene.map("status=UNUSED,+idle").await["Volumes"][1].take();
    assert_eq!((&left["LastUser"]["ID"], &left["LeftBy"]["JobID"]), (&stubs[2]["ID"], &json!("db")));
    assert_eq!(
        scene.map(&format!("alloc={}", text(&stubs[2]["ID"]))).await["Volumes"][0]["VolumeID"],
        left["VolumeID"]
    );
    assert_eq!(scene.map("node=node-1&status=in-use").await["Volumes"][0]["Allocations"][0]["NodeName"], "node-1");
    let (status, said) = statuses(cluster, "Clean up").await;
    assert_eq!(status, [0, 0]);
    assert_holds(&said, &["(last: db.app[2], until 20", "(left by db)"]);
    scene.shows("", "pg[0] in-use").await;

    cluster.stop("default", "db").await;
    let one_namespace =
        cluster.token_with("one", "namespace \"default\" { policy = \"read\" }\nnode { policy = \"read\" }").await;
    let mut blind = shell(cluster, "nomad-enrich volumes --drain node-1");
    blind.env("NOMAD_TOKEN", one_namespace);
    assert_eq!(finish(blind).await.0, 1);
    assert_eq!(statuses(cluster, "Drain").await.0, [0]);
    assert_eq!(cluster.get(&format!("/v1/node/{}", scene.nodes[0].id)).await["SchedulingEligibility"], "ineligible");
}

#[tokio::test]
async fn a_proxy_without_docker_feeds_prometheus_and_works_behind_nginx() {
    let cluster = Cluster::start().await;
    let (port, front) = (free_port(), free_port());
    let config = cluster.directory.join("config");
    fs::create_dir(&config).unwrap();
    // Only the addresses change.
    for file in fs::read_dir("config").unwrap().flatten() {
        let text = fs::read_to_string(file.path())
            .unwrap()
            .replace("4645", &port.to_string())
            .replace(":8080", &format!(":{front}"));
        fs::write(config.join(file.file_name()), text.replace("http://127.0.0.1:4646", &cluster.url)).unwrap();
    }
    assert_eq!(statuses(&cluster, "Run without Docker").await.0, [0]);
    let job = |id, source| {
        jobs::scripted(jobs::job("default", id, 1, json!({ "data": per_alloc("host", source) })), "exec sleep 86400")
    };
    let stub = cluster.run(&job("a//b", "data")).await.remove(0);
    cluster.register(&job("broken", "quo\"te\\")).await;
    eventually("the proxy", async || std::net::TcpStream::connect(("127.0.0.1", port)).ok()).await;

    assert_eq!(statuses(&cluster, "Alert").await.0, [0, 0]);
    let metrics = fs::read_to_string(cluster.directory.join("volumes.prom")).unwrap();
    assert_holds(
        &metrics,
        &[r#"nomad_enrich_volumes{namespace="default",type="host",status="missing"} 1"#, "volume_warnings 0\n"],
    );
    assert_eq!(finish(shell(&cluster, "promtool check metrics < volumes.prom")).await.0, 0);

    let address = format!("127.0.0.1:{}", free_port());
    // At once, and not within the minute.
    let start = format!("sed -i '/scrape_timeout/d; s/interval: 1m/interval: 1s/; 1i global: {{evaluation_interval: 1s}}' config/prometheus.yml
        exec prometheus --config.file=config/prometheus.yml --web.listen-address={address}");
    let prometheus = Proxy::start_at(&mut shell(&cluster, &start), format!("http://{address}")).await;
    let alerts = eventually("an alert", async || {
        let alerts =
            serde_json::from_slice::<Value>(&prometheus.get("/api/v1/alerts", "").await.body).ok()?["data"]["alerts"]
                .take();
        alerts.get(0).is_some().then_some(alerts)
    });
    let alerts = alerts.await;
    assert_eq!(
        [&alerts[0]["labels"]["alertname"], &alerts[0]["labels"]["volume"]],
        ["NomadVolumeMissing", "quo\"te\\[0]"]
    );

    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path temp;")).concat();
    let main = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}} http {{ access_log off; {temporary} include config/nginx.conf; }}"
    );
    fs::write(cluster.directory.join("nginx.conf"), main).unwrap();
    let nginx = Proxy::start_at(
        &mut shell(&cluster, "exec nginx -p \"$PWD\" -c nginx.conf"),
        format!("http://127.0.0.1:{front}"),
    )
    .await;
    assert_eq!(data_volume(&nginx.get("/v1/job/a%2F%2Fb/allocations", &cluster.token).await.json()[0]), "data[0]");
    assert_holds(&crowd::exec(&nginx.url, &cluster.token, text(&stub["ID"])).await.1, &["HTTP/1.1 101"]);
    lab::Wire::get(&nginx.url, "/v1/event/stream?topic=Node", &format!("X-Nomad-Token: {}\r\n", cluster.token))
        .await
        .until("{}")
        .await;
    crowd::wake(&cluster, crowd::watchers(&nginx.url, &cluster, 3).await).await;
}
