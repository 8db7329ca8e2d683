//! The jobs in `config/`, on a real Nomad. There is no Docker, so their driver is swapped.

use lab::{
    Cluster, eventually, free_port,
    jobs::{self, per_alloc},
};
use serde_json::{Value, json};

use crate::{BINARY, assert_holds, data_volume, finish, text};

async fn cluster_with_a_volume() -> Cluster {
    let cluster = Cluster::with(lab::Options {
        hide_node: true,
        ..lab::Options::default()
    })
    .await;
    cluster
        .run(&jobs::scripted(
            jobs::job(
                "default",
                "web",
                1,
                json!({ "data": per_alloc("host", "data") }),
            ),
            "exec sleep 86400",
        ))
        .await;
    cluster
}

async fn on_raw_exec(cluster: &Cluster, file: &str, variables: &[String]) -> Value {
    let mut command = cluster.cli(&cluster.url);
    command
        .args(["job", "run", "-output", "-var=image=unused"])
        .args(variables)
        .arg(format!("config/{file}"));
    let (_, output, errors) = finish(command).await;
    let mut job = serde_json::from_str::<Value>(&output).expect(&errors)["Job"].take();
    cluster
        .api("PUT", "/v1/validate/job", json!({ "Job": job }))
        .await["Error"]
        .as_str()
        .inspect(|error| assert_eq!(*error, ""));
    job["Namespace"] = json!("default");
    job["TaskGroups"][0]["Networks"][0]["Mode"] = json!("host");
    for task in job["TaskGroups"][0]["Tasks"].as_array_mut().unwrap() {
        let config = task["Config"].take();
        task["Config"] = json!({ "command": config["command"].as_str().unwrap_or(BINARY), "args": config["args"].as_array().unwrap_or(&Vec::new()) });
        task["Driver"] = json!("raw_exec");
    }
    job
}

#[tokio::test]
async fn the_sidecar_reaches_nomad_through_the_task_api_socket() {
    let cluster = cluster_with_a_volume().await;
    let mut apply = cluster.cli(&cluster.url);
    apply.args(
        "acl policy apply -namespace default -job app app-reads-volumes config/sidecar-policy.hcl"
            .split(' '),
    );
    assert_eq!(finish(apply).await.0, 0);
    let address = format!("127.0.0.1:{}", free_port());
    let job = on_raw_exec(&cluster, "sidecar.nomad.hcl", &[])
        .await
        .to_string()
        .replace("127.0.0.1:4645", &address);
    let mut job: Value = serde_json::from_str(&job).unwrap();
    // A memory limit would set a cap of its own, where raw_exec has the rights to enforce one.
    job["TaskGroups"][0]["Tasks"][0]["Env"]["NOMAD_ENRICH_MEMORY_LIMIT"] = json!("0");
    cluster.register(&job).await;
    let id = cluster.running("default", "app", 1).await[0]["ID"].take();
    let id = text(&id);
    let url = format!("http://{address}");

    let printed = cluster
        .directory
        .join(format!("d/alloc/{id}/alloc/logs/app.stdout.0"));
    let has_field = |output: &String| output.contains(r#""VolumeName":"data[0]""#);
    eventually("the application's own request", async || {
        std::fs::read_to_string(&printed).ok().filter(has_field)
    })
    .await;
    for (target, status) in [
        ("/_enrich/ready", 200),
        ("/v1/allocations", 401),
        ("/ui/", 401),
    ] {
        assert_eq!(
            lab::get(format!("{url}{target}"), "").await.status,
            status,
            "{target}"
        );
    }

    // A tunnel through the socket, which asks for the map with the task's own identity.
    let mut exec = cluster.cli(&url);
    exec.args([
        "alloc",
        "exec",
        "-t=false",
        "-i=false",
        "-task=app",
        id,
        "/bin/sh",
        "-c",
    ]);
    exec.arg("curl -sS -H \"X-Nomad-Token: $NOMAD_TOKEN\" $NOMAD_ADDR/_enrich/v1/volumes");
    assert_holds(
        &finish(exec).await.1,
        &[r#""Status":"in-use""#, r#""Warnings":[]"#],
    );
    let mut logs = lab::Wire::get(
        &url,
        &format!("/v1/client/fs/logs/{id}?task=app&type=stdout&plain=true&follow=true"),
        &format!("X-Nomad-Token: {}\r\n", cluster.token),
    )
    .await;
    logs.until("ResolvedVolumes").await;
    assert_holds(
        &lab::get(format!("{url}/_enrich/metrics"), "").await.text(),
        &["upstream_connection_limit 0\n"],
    );
}

#[tokio::test]
async fn the_system_job_serves_browsers_and_passes_its_check() {
    let cluster = cluster_with_a_volume().await;
    let port = free_port();
    cluster
        .register(
            &on_raw_exec(
                &cluster,
                "system.nomad.hcl",
                &[
                    format!("-var=port={port}"),
                    format!("-var=upstream={}", cluster.url),
                ],
            )
            .await,
        )
        .await;
    let id = cluster.running("default", "nomad-enrich", 1).await[0]["ID"].take();
    let checks = format!("/v1/client/allocation/{}/checks", text(&id));
    eventually("a passing check", async || {
        cluster
            .get(&checks)
            .await
            .to_string()
            .contains("\"success\"")
            .then_some(())
    })
    .await;
    let url = format!("http://127.0.0.1:{port}");
    assert_eq!(
        data_volume(
            &lab::get(format!("{url}/v1/job/web/allocations"), &cluster.token)
                .await
                .json()[0]
        ),
        "data[0]"
    );
    assert_holds(
        &lab::get(format!("{url}/ui/"), "").await.text(),
        &["/_enrich/ui.js"],
    );
}
