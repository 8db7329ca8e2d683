//! `--guard-volume-delete`.

use lab::{
    Cluster, Mock, Wire,
    jobs::{self, per_alloc, shared},
    reply,
    synthetic::Synthetic,
};
use serde_json::json;

use crate::{assert_holds, finish, proxy_with, text};

async fn delete(url: &str, target: &str, headers: &str) -> String {
    let mut wire = Wire::connect(url).await;
    wire.send(format!(
        "DELETE {target} HTTP/1.1\r\nHost: lab\r\nConnection: close\r\n{headers}\r\n"
    ))
    .await;
    wire.rest().await
}

#[tokio::test]
async fn a_mounted_volume_keeps_its_data_however_the_delete_is_spelled() {
    let cluster = Cluster::start().await;
    let proxy = proxy_with(&cluster.url, &["--guard-volume-delete"]).await;
    let used = cluster.host_volume("prod", "pg[0]").await;
    let spare = cluster.host_volume("prod", "pg[1]").await;
    let stub = cluster
        .run(&jobs::job(
            "prod",
            "db",
            1,
            json!({ "data": per_alloc("host", "pg") }),
        ))
        .await
        .remove(0);
    let id = text(&used["ID"]);
    let token = format!("X-Nomad-Token: {}\r\n", cluster.token);
    let has_data = |volume: &serde_json::Value| {
        std::path::Path::new(text(&volume["HostPath"]))
            .join("volume-id")
            .exists()
    };

    for target in [
        format!("/v1/volume/host/{id}?namespace=prod"),
        format!("/v1/volume/host/{id}?namespace=prod&force=true&stale"),
        format!(
            "/v1/volume/host/{}/anything?namespace=prod&namespace=default",
            id.to_uppercase()
        ),
        format!("/v1/volume/%68ost/%2F{id}%2F?namespace=a;b&n%61mespace=pro%64"),
        format!("http://lab/v1/volume/host/{id}?namespace=prod"),
    ] {
        for extra in [
            "",
            "Connection: Upgrade\r\nUpgrade: websocket\r\n",
            "X-Nomad-Enrich-Skip-Guard: 0\r\n",
        ] {
            assert_holds(
                &delete(&proxy.url, &target, &format!("{token}{extra}")).await,
                &["HTTP/1.1 409", text(&stub["ID"]), "db.app[0]"],
            );
        }
    }
    let mut cli = cluster.cli(&proxy.url);
    cli.args([
        "volume",
        "delete",
        "-type",
        "host",
        "-namespace",
        "prod",
        id,
    ]);
    assert_holds(&finish(cli).await.2, &["409", "db.app[0]"]);

    let target = format!("/v1/volume/host/{id}?namespace=prod");
    let blind = cluster
        .token_with(
            "blind",
            r#"namespace "prod" { capabilities = ["host-volume-write"] }
        namespace "default" { policy = "read" }"#,
        )
        .await;
    assert_holds(
        &delete(&proxy.url, &target, &format!("X-Nomad-Token: {blind}\r\n")).await,
        &["HTTP/1.1 403", "needs read-job"],
    );
    assert_holds(
        &delete(&proxy.url, &target, "").await,
        &["HTTP/1.1 403", "needs host-volume-read"],
    );
    assert!(has_data(&used));

    let spare_target = format!("/v1/volume/host/{}?namespace=prod", text(&spare["ID"]));
    assert_holds(
        &delete(&proxy.url, &spare_target, &token).await,
        &["HTTP/1.1 200"],
    );
    assert_holds(
        &delete(&proxy.url, &spare_target, &token).await,
        &["no such volume"],
    );
    assert_holds(
        &delete(
            &proxy.url,
            &target,
            &format!("{token}X-Nomad-Enrich-Skip-Guard: 1\r\n"),
        )
        .await,
        &["HTTP/1.1 200"],
    );
    assert!(
        !has_data(&spare) && !has_data(&used),
        "Nomad alone would have deleted it"
    );
}

#[tokio::test]
async fn a_user_in_another_namespace_counts() {
    let cluster = Cluster::start().await;
    let proxy = proxy_with(&cluster.url, &["--guard-volume-delete"]).await;
    let volume = cluster.host_volume("default", "borrowed").await;
    cluster.host_volume("prod", "own").await;
    // Nomad checks no further once a sticky volume fits, and takes the volumes in random order.
    let sticky = jobs::merged(shared("host", "own"), json!({ "Sticky": true }));
    cluster
        .register(&jobs::job(
            "prod",
            "borrower",
            1,
            json!({ "own": sticky, "data": shared("host", "borrowed") }),
        ))
        .await;
    lab::eventually("a placement", async || {
        cluster
            .api(
                "PUT",
                "/v1/job/borrower/evaluate?namespace=prod",
                json!({ "JobID": "borrower" }),
            )
            .await;
        cluster
            .get("/v1/allocations?namespace=prod")
            .await
            .get(0)
            .map(drop)
    })
    .await;
    cluster.running("prod", "borrower", 1).await;
    let answer = delete(
        &proxy.url,
        &format!("/v1/volume/host/{}", text(&volume["ID"])),
        &format!("X-Nomad-Token: {}\r\n", cluster.token),
    )
    .await;
    assert_holds(&answer, &["HTTP/1.1 409", "borrower.app[0]"]);
    for namespace in ["default", "prod", "*"] {
        let map = proxy
            .get(
                &format!("/_enrich/v1/volumes?namespace={namespace}"),
                &cluster.token,
            )
            .await
            .json();
        let borrowed = crate::volume_map::statuses(&map)
            .into_iter()
            .filter(|row| row.starts_with("borrowed"));
        assert_eq!(
            borrowed.collect::<Vec<_>>(),
            ["borrowed in-use"],
            "{namespace}"
        );
    }
    let team = cluster
        .token_with("team", r#"namespace "default" { policy = "read" }"#)
        .await;
    let map = proxy.get("/_enrich/v1/volumes", &team).await.json();
    assert_eq!(crate::volume_map::statuses(&map), ["borrowed unknown"]);
    assert!(!map.to_string().contains("borrower"));
}

#[tokio::test]
async fn the_guard_reads_fresh_and_refuses_when_a_read_fails() {
    // The job that runs is read through its allocation.
    let cluster = Synthetic {
        jobs: 2,
        allocations: 1,
    };
    let reads = [
        "/v1/allocations",
        "/v1/allocation/",
        "/v1/jobs",
        "/v1/job/",
        "/v1/nodes",
    ];
    let faults = reads
        .into_iter()
        .flat_map(|path| [(path, 500, 502), (path, 404, 502)]);
    let others = [
        ("/v1/volume/", 500, 502),
        ("/v1/jobs", 401, 403),
        ("/v1/job/", 401, 403),
        ("none", 0, 200),
    ];
    for (broken, fault, status) in faults.chain(others) {
        let nomad = Mock::start(move |request| async move {
            let node = cluster.stub(0, false)["NodeID"].take();
            match request.path.as_str() {
                path if path.starts_with(broken) => reply(fault, &[], "rpc error"),
                "/v1/volume/host/x" => lab::json(
                    &json!({ "ID": "x", "Name": "x", "Namespace": "default", "NodeID": node, "State": "ready" }),
                ),
                _ => cluster.answer(&request),
            }
        })
        .await;
        let proxy = proxy_with(&nomad.url, &["--guard-volume-delete"]).await;
        // With the delete's `Host`, which is part of the cache's key.
        Wire::get(&proxy.url, "/v1/allocations", "Connection: close\r\n")
            .await
            .rest()
            .await;
        nomad.take_seen();
        assert_holds(
            &delete(&proxy.url, "/v1/volume/host/x?stale", "").await,
            &[&format!("HTTP/1.1 {status}")],
        );
        let (deletes, reads): (Vec<_>, Vec<_>) = nomad
            .take_seen()
            .into_iter()
            .partition(|request| request.method == "DELETE");
        assert_eq!(deletes.len(), usize::from(status == 200));
        assert!(reads.iter().all(|read| !read.query.contains("stale")));
        assert!(
            status != 200 || reads.iter().any(|read| read.lookup().is_some()),
            "it did not use the warm cache"
        );
    }
}
