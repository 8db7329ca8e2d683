//! What `scripts/demo` runs. Its arguments are the proxy's binary and, perhaps, `--once`.

use std::{path::Path, process::Command};

use lab::{Cluster, Options, Proxy, jobs};
use serde_json::{Value, json};

#[tokio::main]
async fn main() {
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("demo: {}", panic.payload_as_str().unwrap_or("it failed"))
    }));
    let binary = std::env::args()
        .nth(1)
        .expect("run this through scripts/demo");
    let nomad = Some(lab::any_nomad());
    println!("Starting a throwaway Nomad on 127.0.0.1 ...");
    let host_volumes = vec!["webdata[0]", "webdata[1]", "webdata[2]", "pg[0]", "pg[1]"];
    let cluster = Cluster::with(Options {
        nomad,
        host_volumes,
        ..Options::default()
    })
    .await;
    // So that curl and the UI work without a token.
    let rules = r#"namespace "*" { policy = "write" }  node { policy = "read" }  plugin { policy = "read" }  agent { policy = "read" }"#;
    cluster
        .set_policy("anonymous", &rules.replace("  ", "\n"))
        .await;

    let mut volumes = json!({ "data": jobs::per_alloc("host", "webdata") });
    if rustix::process::geteuid().is_root() {
        cluster.start_csi().await;
        for name in ["uploads[0]", "uploads[1]", "uploads[2]"] {
            cluster.csi_volume("default", name, Value::Null).await;
        }
        volumes["uploads"] = jobs::per_alloc("csi", "uploads");
    }
    let web = cluster.run(&jobs::job("default", "web", 2, volumes)).await;
    cluster
        .register(&jobs::job(
            "default",
            "db",
            3,
            json!({ "data": jobs::per_alloc("host", "pg") }),
        ))
        .await;
    cluster.running("default", "db", 2).await;
    cluster
        .run(&jobs::job(
            "default",
            "db-staging",
            1,
            json!({ "data": jobs::per_alloc("host", "pg") }),
        ))
        .await;

    let usual_port = if lab::is_free(4645) {
        4645
    } else {
        lab::free_port()
    };
    let url = format!("http://127.0.0.1:{usual_port}");
    let mut serve = Command::new(&binary);
    let proxy = Proxy::start_at(
        serve
            .env_clear()
            .args(["--upstream", &cluster.url, "--listen", &url]),
        url.clone(),
    )
    .await;

    println!("\nJob web asks for source = \"webdata\" with per_alloc = true. Through the proxy:");
    for stub in &web {
        let allocation = proxy
            .get(
                &format!("/v1/allocation/{}", stub["ID"].as_str().unwrap()),
                "",
            )
            .await
            .json();
        println!(
            "\n{} \"ResolvedVolumes\": {:#}",
            allocation["Name"].as_str().unwrap(),
            allocation["ResolvedVolumes"]
        );
    }

    println!(
        "\nJob db misses a volume, job web has one left over, and db-staging was copied from db with its source:"
    );
    println!("\n$ nomad-enrich volumes --check");
    let check = Command::new(&binary)
        .env_clear()
        .env("NOMAD_ADDR", &cluster.url)
        .args(["volumes", "--check"])
        .status()
        .unwrap();
    println!("(exit status {})", check.code().unwrap_or_default());

    println!(
        "\nTry:\n  curl -s {url}/v1/job/web/allocations | jq '.[] | {{Name, ResolvedVolumes}}'"
    );
    println!("  export NOMAD_ADDR={url}");
    for flags in [
        "--job web",
        "--job db --status missing --commands",
        "--job web --status unused --commands",
        "--drain main",
        "--check --strict",
        "--prometheus",
    ] {
        println!("  {} volumes {flags}", Path::new(&binary).display());
    }
    println!("Nomad's UI:      {url}/ui/jobs/web@default\nThe volume map:  {url}/_enrich/");
    if std::env::args().any(|argument| argument == "--once") {
        return;
    }
    println!("\nCtrl-C stops it and removes everything.");
    std::future::pending::<()>().await;
}
