//! A real cluster with 1,000 allocations over 50 jobs, and its answers as files.

use std::{fs, os::unix::fs::PermissionsExt};

use lab::{Cluster, Options, jobs};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const SMALL: &str = "/v1/job/job-0/summary";
pub const FULL: &str = "/v1/allocation/one";
pub const LIST: &str = "/v1/allocations";
pub const LONG_LIST: &str = "/v1/job/all/allocations";

/// Neither its task nor its log collector takes a process.
pub fn job(id: &str, count: u64, volume: Value) -> Value {
    let mut job = jobs::job("default", id, count, json!({ "data": volume }));
    job["TaskGroups"][0]["Tasks"][0] = jobs::task("mock_driver", &json!({}));
    job["TaskGroups"][0]["Tasks"][0]["LogConfig"]["Disabled"] = json!(true);
    job
}

pub async fn cluster() -> Cluster {
    eprintln!("Starting Nomad with 1,000 allocations ...");
    let host_volumes = (0..20)
        .map(|index| &*format!("data[{index}]").leak())
        .collect();
    let extra_hcl =
        "limits { http_max_conns_per_client = 0 }\ntelemetry { collection_interval = \"1h\" }";
    let cluster = Cluster::with(Options {
        host_volumes,
        extra_hcl,
        ..Options::default()
    })
    .await;
    for number in 0..50 {
        cluster
            .register(&job(
                &format!("job-{number}"),
                20,
                jobs::per_alloc("host", "data"),
            ))
            .await;
    }
    for number in 0..50 {
        cluster
            .running("default", &format!("job-{number}"), 20)
            .await;
    }
    cluster
}

pub async fn record(cluster: &Cluster) -> TempDir {
    let directory = TempDir::new().unwrap();
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
    let save = |path: &str, body: &str| {
        let file = directory.path().join(&path[1..]);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, body).unwrap();
    };
    let client = lab::client();
    let fetch = async |path: &str| {
        lab::send(
            client
                .get(format!("{}{path}", cluster.url))
                .header("x-nomad-token", &cluster.token),
        )
        .await
        .text()
    };
    let list = fetch(LIST).await;
    save(SMALL, &fetch(SMALL).await);
    save(LIST, &list);

    // The long list is ten copies of the cluster, each with IDs of its own.
    let mut long_list = Vec::new();
    let stubs: Vec<&serde_json::value::RawValue> = serde_json::from_str(&list).unwrap();
    for stub in stubs.iter().map(|stub| stub.get()) {
        let id = serde_json::from_str::<Value>(stub).unwrap()["ID"]
            .as_str()
            .unwrap()
            .to_owned();
        let full = fetch(&format!("/v1/allocation/{id}")).await;
        save(FULL, &full);
        save(&format!("/v1/allocation/{id}"), &full);
        for copy in 0..10 {
            let new_id = format!("{}{copy}{copy}", &id[..34]);
            save(
                &format!("/v1/allocation/{new_id}"),
                &full.replace(&id, &new_id),
            );
            long_list.push(stub.replace(&id, &new_id));
        }
    }
    save(LONG_LIST, &format!("[{}]", long_list.join(",")));
    directory
}
