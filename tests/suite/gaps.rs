//! A read that fails is a gap: it makes no volume `unused` or `missing`, and fails only the checks
//! that it bears on.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use lab::{
    Cluster, Mock, Seen,
    jobs::{self, per_alloc, shared},
    reply,
};
use serde_json::{Value, json};

use crate::{
    assert_holds, finish, items, proxy,
    scene::{Scene, problem, summary},
    text,
    volumes_command::volumes,
};

/// Gives the status with which a read fails, or 0 to cut its answer short.
type Fault = Box<dyn FnMut(&Seen) -> Option<u16> + Send>;

struct Gateway {
    mock: Mock,
    fault: Arc<Mutex<Fault>>,
}

fn target(request: &Seen) -> String {
    format!("{}?{}", request.path, request.query)
}

impl Gateway {
    async fn before(cluster: &Cluster) -> Self {
        let fault: Arc<Mutex<Fault>> = Arc::new(Mutex::new(Box::new(|_| None)));
        let (url, faults, client) = (cluster.url.clone(), fault.clone(), lab::client());
        let mock = Mock::start(move |request| {
            let fault = faults.lock().unwrap()(&request);
            let forwarded = client
                .get(format!("{url}{}", target(&request)))
                .headers(request.headers);
            async move {
                match fault {
                    Some(0) => {
                        let (chunks, body) = tokio::sync::mpsc::channel(2);
                        chunks.try_send(Ok("[".into())).unwrap();
                        chunks.try_send(Err(std::io::Error::other("cut"))).unwrap();
                        lab::streamed(body)
                    }
                    Some(status) => reply(status, &[], "no"),
                    None => {
                        let answer = lab::send(forwarded).await;
                        reply(answer.status, &[], answer.body)
                    }
                }
            }
        });
        Self {
            mock: mock.await,
            fault,
        }
    }

    fn fail(&self, fault: impl FnMut(&Seen) -> Option<u16> + Send + 'static) {
        *self.fault.lock().unwrap() = Box::new(fault);
    }

    /// A new process each time, so that no cache hides a read.
    async fn command(&self, cluster: &Cluster, arguments: &str) -> (i32, String, String) {
        let mut command = volumes(cluster, &arguments.split(' ').collect::<Vec<_>>());
        command.env("NOMAD_ADDR", &self.mock.url);
        finish(command).await
    }
}

fn host(namespace: &str, id: &str, source: &str) -> Value {
    jobs::job(namespace, id, 1, json!({ "data": shared("host", source) }))
}

#[tokio::test]
async fn no_failed_read_makes_a_volume_unused_or_missing() {
    let cluster = Cluster::start().await;
    for name in ["mounted", "stopped", "spare", "old", "new"] {
        cluster.host_volume("default", name).await;
    }
    cluster.run(&host("prod", "far", "shared")).await;
    cluster.stop("prod", "far").await;
    cluster.run(&host("default", "running", "mounted")).await;
    cluster.run(&host("default", "a/b", "stopped")).await;
    cluster.stop("default", "a/b").await;
    cluster
        .run(&jobs::with_canary(host("default", "rolling", "old"), "1"))
        .await;
    let mut stuck = jobs::with_canary(host("default", "rolling", "new"), "2");
    stuck["Constraints"] =
        json!([{ "LTarget": "${node.datacenter}", "Operand": "=", "RTarget": "none" }]);
    cluster.register(&stuck).await;
    let gateway = Gateway::before(&cluster).await;

    for filter in ["--namespace *", "--node main"] {
        let arguments = format!("--json {filter}");
        gateway.fail(|_| None);
        let truth: Value =
            serde_json::from_str(&gateway.command(&cluster, &arguments).await.1).unwrap();
        let reads: BTreeSet<String> = gateway.mock.take_seen().iter().map(target).collect();
        let unused = |map: &Value| -> BTreeSet<String> {
            let rows = items(&map["Volumes"])
                .iter()
                .filter(|row| row["Status"] == "unused" || row["Status"] == "missing");
            rows.map(|row| format!("{} {}", text(&row["VolumeName"]), text(&row["Status"])))
                .collect()
        };
        assert!(
            reads.len() > 15
                && unused(&truth).contains("spare unused")
                && unused(&truth).len() == 4
        );
        for (read, status) in reads
            .iter()
            .flat_map(|read| [403, 404, 500, 0].map(|status| (read, status)))
        {
            let failing = read.clone();
            gateway.fail(move |request| (target(request) == failing).then_some(status));
            let (exit, output, _) = gateway.command(&cluster, &arguments).await;
            let Ok(map) = serde_json::from_str::<Value>(&output) else {
                assert_eq!(exit, 1, "{status} for {read}");
                continue;
            };
            assert!(
                unused(&map).is_subset(&unused(&truth)),
                "{status} for {read}: {}",
                summary(&map)
            );
            for row in items(&map["Volumes"])
                .iter()
                .filter(|row| row["Status"] == "unknown")
            {
                let is_warned = items(&map["Warnings"])
                    .iter()
                    .any(|warning| warning["Message"] == row["Doubt"]);
                assert!(
                    is_warned || text(&row["Doubt"]).contains("map-policy.hcl"),
                    "{status} for {read}: {row}"
                );
            }
        }
        gateway.mock.take_seen();
    }

    // Each row has a read, and the exits of --check, of that with --strict, and of --expect.
    for (read, exits) in [
        ("/v1/job/far?", [0, 0, 0]),
        ("/v1/namespaces", [0, 0, 0]),
        ("/v1/job/a%2Fb/", [0, 1, 1]),
        ("/v1/nodes", [0, 1, 1]),
        ("/v1/volumes?type=csi", [0, 0, 0]),
        ("/v1/volumes?type=host", [1, 1, 1]),
        ("/v1/allocation/", [1, 1, 1]),
    ] {
        gateway.fail(move |request| target(request).starts_with(read).then_some(404));
        for (check, exit) in ["--check", "--check --strict", "--expect in-use"]
            .into_iter()
            .zip(exits)
        {
            let (status, _, errors) = gateway
                .command(&cluster, &format!("--job running --type host {check}"))
                .await;
            assert_eq!(status, exit, "{check} without {read}: {errors}");
        }
    }
    // Only a plan may be refused for its method.
    gateway.fail(|request| (request.path == "/v1/nodes").then_some(405));
    assert_eq!(gateway.command(&cluster, "--json").await.0, 1);
}

#[tokio::test]
async fn a_new_node_is_not_gone_and_an_unread_user_is_not_none() {
    let scene = Scene::with_nodes(1).await;
    let cluster = &scene.cluster;
    let late = scene.nodes[0].id.clone();
    cluster.host_volume_on(&late, "default", "spare").await;
    let nodes = cluster.get("/v1/nodes").await;
    let early: Value = items(&nodes)
        .iter()
        .filter(|node| node["ID"] != late)
        .cloned()
        .collect();
    let real = Gateway::before(cluster).await;
    let (url, is_first) = (real.mock.url.clone(), Arc::new(Mutex::new(true)));
    let gateway = Mock::start(move |request| {
        let is_first =
            request.path == "/v1/nodes" && std::mem::take(&mut *is_first.lock().unwrap());
        let (early, url) = (early.clone(), format!("{url}{}", target(&request)));
        async move {
            if request.path == "/v1/nodes" {
                return if is_first {
                    lab::json(&early)
                } else {
                    reply(403, &[], "no")
                };
            }
            let answer = lab::get(url, request.header("x-nomad-token").unwrap()).await;
            reply(answer.status, &[], answer.body)
        }
    })
    .await;
    let map = proxy(&gateway.url)
        .await
        .get("/_enrich/v1/volumes?volume=spare", &cluster.token)
        .await
        .json();
    assert_eq!(summary(&map), "spare unused");
    assert!(
        text(&map["Volumes"][0]["Command"])
            .lines()
            .all(|line| line.starts_with('#'))
    );
    assert_eq!(map["Warnings"][0]["Code"], "nodes-unreadable");

    cluster.host_volume("default", "pg[0]").await;
    let job = |count| {
        jobs::job(
            "default",
            "db",
            count,
            json!({ "data": per_alloc("host", "pg") }),
        )
    };
    cluster.run(&job(1)).await;
    cluster.run(&job(0)).await;
    cluster.host_volume_on(&late, "default", "pg[0]").await;
    assert_holds(
        problem(&scene.map("").await, "duplicate"),
        &["last used by db.app[0]", "no user that Nomad remembers"],
    );
    real.fail(|request| request.lookup().map(|_| 500));
    let map: Value = serde_json::from_str(&real.command(cluster, "--json").await.1).unwrap();
    assert!(
        !problem(&map, "duplicate").contains("no user")
            && map["Warnings"][0]["Code"] == "problems-unreadable"
    );
}

#[tokio::test]
async fn jobs_that_are_purged_meanwhile_fail_no_check() {
    let cluster = Arc::new(Cluster::start().await);
    cluster.run(&host("default", "db", "shared")).await;
    for read in ["/v1/job/brief", "/v1/allocation/"] {
        let id = cluster.run(&host("default", "brief", "shared")).await[0]["ID"].clone();
        // A job that runs is read through its allocation.
        if read.contains("job") {
            cluster.stop("default", "brief").await;
        }
        let upstream = cluster.clone();
        let gateway = Mock::start(move |request| {
            let (cluster, id) = (upstream.clone(), id.clone());
            async move {
                if request.path.starts_with(read)
                    && request.lookup().is_none_or(|asked| id == asked)
                {
                    cluster
                        .api("DELETE", "/v1/job/brief?purge=true", Value::Null)
                        .await;
                }
                let answer = lab::get(
                    format!("{}{}", cluster.url, target(&request)),
                    &cluster.token,
                )
                .await;
                reply(answer.status, &[], answer.body)
            }
        })
        .await;
        let mut command = volumes(&cluster, &["--check", "--strict"]);
        command.env("NOMAD_ADDR", &gateway.url);
        let (status, _, errors) = finish(command).await;
        assert_eq!((status, errors.as_str()), (0, ""), "{read}");
        assert!(
            cluster
                .try_api("GET", "/v1/job/brief", Value::Null)
                .await
                .is_err()
        );
    }
}

#[tokio::test]
async fn a_volume_that_another_namespace_may_borrow_is_never_unused() {
    let scene = Scene::with_nodes(0).await;
    let cluster = &scene.cluster;
    let volume = cluster.host_volume("default", "data[0]").await;
    cluster.host_volume("prod", "own").await;
    let rules = "namespace \"default\" { policy = \"write\" }\nnode { policy = \"read\" }";
    let team = cluster.token_with("team", rules).await;
    scene.shows("", "data[0] unused").await;
    let (status, table, errors) = scene.command_as(&team, "--check --strict").await;
    assert_eq!((status, errors.as_str()), (0, ""));
    assert_holds(&table, &["unknown *", "map-policy.hcl"]);
    let (_, script, _) = scene
        .command_as(&team, "--volume data --status unused --commands")
        .await;
    assert!(
        !script.contains("volume delete")
            && script.contains("map-policy.hcl")
            && script.ends_with("exit 1\n")
    );

    cluster.set_eligible(&cluster.node_id, false).await;
    let sticky = jobs::merged(shared("host", "own"), json!({ "Sticky": true }));
    cluster
        .register(&jobs::job(
            "prod",
            "borrower",
            1,
            json!({ "own": sticky, "data": per_alloc("host", "data") }),
        ))
        .await;
    let map = scene.shows("", "data[0] idle").await;
    assert_holds(
        text(&map["Volumes"][0]["KeptBecause"]),
        &["borrower", "namespace prod", "sticky"],
    );
    let refusal = scene.delete(&volume).await;
    assert_eq!(refusal.status, 409);
    assert_holds(&refusal.text(), &["needed by job borrower"]);
}
