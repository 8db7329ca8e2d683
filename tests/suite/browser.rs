//! Nomad's UI and the map's page in headless Chromium. The clicking is in `tests/browser`.

use std::process::Command;

use lab::{
    Cluster, Options,
    jobs::{self, per_alloc, shared},
};
use serde_json::{Value, json};

use crate::{finish, proxy, proxy_with, text};

const MARKUP: &str = "<img src=x onerror=alert(1)>";

/// Builds a cluster with every case, and returns what the scripts need to know about it.
async fn populate(cluster: &Cluster) -> (Value, [lab::Node; 2]) {
    cluster.start_csi().await;
    for id in [
        "webdata[0]",
        "webdata[1]",
        "webdata[3]",
        "before[0]",
        "after[0]",
        "paused[0]",
    ] {
        cluster
            .csi_volume(
                "prod",
                id,
                json!({ "Context": { "node_attach_driver": "smb" } }),
            )
            .await;
    }
    for decoy in ["webdata[1]", "before[0]", "paused[0]", MARKUP] {
        cluster
            .csi_volume(
                "default",
                decoy,
                json!({ "ExternalID": format!("decoy-{}", decoy.len()) }),
            )
            .await;
    }
    let mut volumes = json!({ "csi": per_alloc("csi", "webdata"), "static": per_alloc("host", "data"), "shared": shared("host", "shared") });
    let mut dynamic = Vec::new();
    if cluster.is_at_least(1, 10) {
        cluster.host_volume("default", "decoy[1]").await;
        for name in ["scratch[0]", "scratch[1]"] {
            dynamic.push(cluster.host_volume("prod", name).await["ID"].take());
        }
        volumes["dynamic"] = per_alloc("host", "scratch");
    }
    let run = async |job: Value| {
        cluster
            .run(&job)
            .await
            .iter()
            .map(|stub| text(&stub["ID"]).to_owned())
            .collect::<Vec<_>>()
    };
    let with_csi =
        |id, source| jobs::job("prod", id, 1, json!({ "csi": per_alloc("csi", source) }));
    let web = run(jobs::job("prod", "web", 2, volumes)).await;
    let old = run(with_csi("changed", "before")).await;
    run(with_csi("changed", "after")).await;
    let stopped = run(with_csi("paused", "paused")).await;
    cluster.stop("prod", "paused").await;
    let markup = run(jobs::job(
        "default",
        "<b>job",
        1,
        json!({ "csi": shared("csi", MARKUP) }),
    ))
    .await;
    let talker = run(jobs::scripted(
        jobs::job("prod", "talker", 1, json!({})),
        "echo hello from the task; exec sleep 86400",
    ))
    .await;
    cluster
        .register(&jobs::job(
            "prod",
            "db",
            4,
            json!({ "data": per_alloc("host", "data"), "logs": shared("host", "shared") }),
        ))
        .await;
    cluster.running("prod", "db", 3).await;
    // A second node, whose volumes nothing else has, and which takes no more work.
    let edge = cluster.add_node("edge", &["logs[0]", "logs[1]"]).await;
    run(jobs::job(
        "ops",
        "shipper",
        1,
        json!({ "logs": per_alloc("host", "logs") }),
    ))
    .await;
    cluster.set_eligible(&edge.id, false).await;
    let bare = cluster.add_node("bare", &[]).await;
    cluster.set_eligible(&bare.id, false).await;
    cluster
        .register(&jobs::job(
            "prod",
            "dump",
            0,
            json!({ "direct": shared("csi", "webdata[3]") }),
        ))
        .await;
    cluster
        .csi_volume(
            "ops",
            "big",
            json!({ "Name": "the big one", "ExternalID": "disk-77" }),
        )
        .await;
    for index in 0..150 {
        cluster
            .csi_volume("ops", &format!("big[{index}]"), Value::Null)
            .await;
    }
    let mut removed = Value::Null;
    if cluster.is_at_least(1, 10) {
        let volume = cluster.host_volume("ops", "once[0]").await;
        removed = json!(
            run(jobs::job(
                "ops",
                "once",
                1,
                json!({ "data": per_alloc("host", "once") })
            ))
            .await[0]
        );
        cluster.stop("ops", "once").await;
        cluster
            .api(
                "DELETE",
                &format!("/v1/volume/host/{}?namespace=ops", text(&volume["ID"])),
                Value::Null,
            )
            .await;
    }
    let narrow = cluster
        .token_with(
            "narrow",
            r#"namespace "prod" { capabilities = ["list-jobs", "read-job"] }"#,
        )
        .await;
    let jobless = cluster
        .token_with(
            "jobless",
            r#"namespace "prod" { capabilities = ["csi-list-volume"] }"#,
        )
        .await;
    let partial = cluster
        .token_with("partial", r#"namespace "prod" { policy = "read" }"#)
        .await;
    let known = json!({
        "narrowToken": narrow, "joblessToken": jobless, "removed": removed, "edge": edge.id, "bare": bare.id,
        "taskConfig": jobs::task("exec", &json!({}))["Config"],
        "nomad": cluster.url, "token": cluster.token, "partialToken": partial, "node": cluster.node_id, "dynamic": dynamic,
        "web": web, "old": old[0], "stopped": stopped[0], "markup": markup[0], "markupName": MARKUP, "talker": talker[0],
    });
    (known, [edge, bare])
}

async fn in_browser(version: &str, arguments: &[&str]) {
    if !lab::has_root() {
        return;
    }
    let cluster = Cluster::with(Options {
        nomad: Some(lab::nomad(version)),
        hide_node: true,
        ..Options::default()
    })
    .await;
    // Both share one address at Nomad, so the second must not leave long queries behind.
    let stock = proxy_with(&cluster.url, &["--no-ui-links", "--max-wait", "5s"]).await;
    let proxy = proxy(&cluster.url).await;
    let neighbour = cluster.neighbour().await;
    let remote = crate::proxy(&neighbour.url).await;
    // Two in a row, so that the page has the tag twice.
    let remote = (crate::proxy(&remote.url).await, remote);
    let (known, _nodes) = populate(&cluster).await;
    let certificates = lab::Certificates::new("browser");
    let lab = jobs::merged(
        known,
        json!({
            "proxy": proxy.url, "stock": stock.url, "remote": remote.0.url,
            "binary": crate::BINARY, "certificate": certificates.server(), "freePort": lab::free_port(),
        }),
    );
    let mut node = Command::new("node");
    node.current_dir("tests/browser")
        .args(arguments)
        .env("LAB", lab.to_string());
    let status = tokio::process::Command::from(node)
        .kill_on_drop(true)
        .status()
        .await
        .expect("scripts/test installs Node.js");
    assert!(status.success());
}

#[tokio::test]
async fn on_nomad_1_6() {
    in_browser(
        "1.6.3",
        &["--test", "--test-reporter=spec", "links.test.js"],
    )
    .await;
}

#[tokio::test]
async fn on_nomad_1_11() {
    in_browser(
        lab::CURRENT,
        &[
            "--test",
            "--test-reporter=spec",
            "--test-concurrency=1",
            "links.test.js",
            "tabs.test.js",
            "firefox.test.js",
            "map.test.js",
        ],
    )
    .await;
}

#[tokio::test]
async fn while_the_cluster_changes() {
    let files = ["live-links.test.js", "live-map.test.js", "outage.test.js"];
    in_browser(
        lab::CURRENT,
        &[
            &["--test", "--test-reporter=spec", "--test-concurrency=1"],
            &files[..],
        ]
        .concat(),
    )
    .await;
}

/// The modules are linted one by one, which cannot show a name that two declare, or one that is
/// left out.
#[tokio::test]
async fn the_joined_scripts_pass_the_linter() {
    let proxy = proxy("http://127.0.0.1:1").await;
    let folder = tempfile::tempdir().unwrap();
    for name in ["ui.js", "map.js"] {
        let script = proxy.get(&format!("/_enrich/{name}"), "").await.text();
        let twice = script.replacen(
            "function element(",
            "function address() {}\nfunction element(",
            1,
        );
        for (script, expected) in [(script, 0), (twice, 1)] {
            let file = folder.path().join(name);
            std::fs::write(&file, script).unwrap();
            let mut eslint = Command::new("tests/browser/node_modules/.bin/eslint");
            eslint.args([
                "--config",
                "tests/browser/eslint.config.js",
                "--rule",
                "no-unused-vars: off",
                "--stdin",
            ]);
            eslint
                .args(["--stdin-filename", "src/ui/joined.js"])
                .stdin(std::fs::File::open(file).unwrap());
            let (status, output, errors) = finish(eslint).await;
            assert_eq!(status, expected, "{name}: {output}{errors}");
        }
    }
}

#[tokio::test]
#[ignore = "scripts/screenshots runs it, to redraw the pictures in docs/images"]
async fn screenshots() {
    in_browser(lab::CURRENT, &["screenshots.js"]).await;
}
