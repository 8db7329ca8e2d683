//! The jobs in `config/`, on a real Nomad with ACLs and mutual TLS. Its docker driver runs on podman.

use std::{fs, sync::Arc};

use lab::{
    Certificates, Cluster, Image, Pending, eventually, free_port,
    jobs::{self, per_alloc},
};
use serde_json::{Value, json};

use crate::{
    BINARY, assert_holds, data_volume, finish, items,
    recipes::{recipe, shell},
    text,
};

struct Production {
    cluster: Cluster,
    certificates: Arc<Certificates>,
}

impl Production {
    async fn start(extra_hcl: &'static str) -> Self {
        let certificates = Arc::new(Certificates::new("Our CA"));
        let options = lab::Options {
            hide_node: true,
            tls: Some(certificates.clone()),
            extra_hcl,
            ..lab::Options::default()
        };
        let cluster = Cluster::with(options).await;
        let web = jobs::job(
            "default",
            "web",
            1,
            json!({ "data": per_alloc("host", "data") }),
        );
        cluster.run(&jobs::scripted(web, "exec sleep 86400")).await;
        std::os::unix::fs::symlink(
            fs::canonicalize("config").unwrap(),
            cluster.directory.join("config"),
        )
        .unwrap();
        let production = Self {
            cluster,
            certificates,
        };
        let [cert, key] = production.certificates.cli();
        production.place([
            (production.certificates.ca(), "nomad-agent-ca.pem"),
            (cert, "global-cli-nomad.pem"),
            (key, "global-cli-nomad-key.pem"),
        ]);
        production
    }

    fn place<const N: usize>(&self, files: [(String, &str); N]) {
        for (file, name) in files {
            fs::copy(file, self.cluster.directory.join(name)).unwrap();
        }
    }

    async fn run(&self, script: &str) -> String {
        let mut shell = shell(&self.cluster, script);
        shell.env("NOMAD_CACERT", "nomad-agent-ca.pem");
        shell.env("NOMAD_CLIENT_CERT", "global-cli-nomad.pem");
        shell.env("NOMAD_CLIENT_KEY", "global-cli-nomad-key.pem");
        let (status, output, errors) = finish(shell).await;
        assert_eq!(status, 0, "{script}: {output}{errors}");
        output
    }

    /// Returns the allocation of this version, once its check has that status.
    async fn check_becomes(&self, version: u64, status: &str) -> Value {
        eventually(&format!("a check's {status}"), async || {
            let all = self.cluster.get("/v1/job/nomad-enrich/allocations").await;
            let stub = items(&all)
                .iter()
                .find(|stub| stub["JobVersion"] == version && stub["ClientStatus"] == "running")?;
            let checks = self
                .cluster
                .get(&format!(
                    "/v1/client/allocation/{}/checks",
                    text(&stub["ID"])
                ))
                .await;
            let is_answered =
                |check: &Value| check["Status"] == status && check["StatusCode"].as_u64() > Some(0);
            checks
                .as_object()?
                .values()
                .any(is_answered)
                .then(|| stub.clone())
        })
        .await
    }

    /// Runs a job file unedited. The two `releases` are variables that name its binary or image.
    async fn assert_works(&self, file: &str, releases: [&str; 2]) {
        let cluster = &self.cluster;
        let port = free_port();
        let deploy = async |release: &str| {
            let variables = format!("-var port={port} -var upstream={} {release}", cluster.url);
            self.run(&format!("nomad job run -detach {variables} config/{file}"))
                .await;
        };
        deploy(releases[0]).await;
        self.check_becomes(0, "failure").await;
        assert_eq!(
            cluster.get("/v1/job/nomad-enrich/deployment").await["Status"],
            "running"
        );
        assert_holds(
            &lab::get(format!("http://127.0.0.1:{port}/v1/jobs"), "")
                .await
                .text(),
            &["certificate"],
        );

        let serve_with = async |issuer: &Certificates| {
            let [cert, key] = issuer.server();
            self.place([(cert, "proxy.pem"), (key, "proxy-key.pem")]);
            self.run(recipe("Mutual TLS")[0]).await;
            let caller = issuer
                .trusting()
                .identity(self.certificates.identity())
                .build()
                .unwrap();
            let ready = async || {
                caller
                    .get(format!("https://127.0.0.1:{port}/_enrich/ready"))
                    .send()
                    .await
                    .ok()
            };
            eventually("the certificate", ready).await;
            caller
        };
        serve_with(&self.certificates).await;
        let restarts = |stub: Value| stub["TaskStates"]["proxy"]["Restarts"].clone();
        let before = restarts(self.check_becomes(0, "success").await);
        let url = format!("https://127.0.0.1:{port}/v1/job/web/allocations");
        assert!(
            self.certificates
                .trusting()
                .build()
                .unwrap()
                .get(&url)
                .send()
                .await
                .is_err()
        );
        let service = cluster.get("/v1/service/nomad-enrich-status").await;
        for (target, status) in [
            ("/_enrich/metrics", 200),
            ("/v1/jobs", 404),
            ("/_enrich/v1/volumes", 404),
            ("/ui/", 404),
        ] {
            let reply = lab::get(
                format!("http://127.0.0.1:{}{target}", service[0]["Port"]),
                &cluster.token,
            )
            .await;
            assert_eq!(reply.status, status, "{target}");
        }

        let caller = serve_with(&Certificates::new("Next CA")).await;
        assert_eq!(restarts(self.check_becomes(0, "success").await), before);
        let ask = |query: &str| {
            Pending::start(
                caller
                    .get(format!("{url}{query}"))
                    .header("x-nomad-token", &cluster.token),
            )
        };
        let watchers: Vec<_> = (0..150).map(|_| ask("?index=99999999")).collect();
        ask("").reply().await;
        deploy(releases[1]).await;
        for watcher in watchers {
            assert_eq!(data_volume(&watcher.reply().await.json()[0]), "data[0]");
        }
        self.check_becomes(1, "success").await;
        assert_eq!(data_volume(&ask("").reply().await.json()[0]), "data[0]");
    }
}

#[tokio::test]
async fn the_system_job_takes_its_certificates_from_a_variable_and_upgrades_under_watchers() {
    if !lab::has_root() {
        return;
    }
    let engine = Image::load().engine(&["old", "new"]).await;
    let production = Production::start(engine.agent_hcl).await;
    production
        .assert_works(
            "system.nomad.hcl",
            ["-var image=nomad-enrich:old", "-var image=nomad-enrich:new"],
        )
        .await;
}

#[tokio::test]
async fn so_does_the_job_without_docker_and_it_need_not_be_root() {
    if !lab::has_root() {
        return;
    }
    let production = Production::start("").await;
    production.place([(BINARY.into(), "old"), (BINARY.into(), "new")]);
    let release = |name| {
        format!(
            "-var user=nobody -var binary={}/{name}",
            production.cluster.directory.display()
        )
    };
    production
        .assert_works("raw-exec.nomad.hcl", [&release("old"), &release("new")])
        .await;
    let users = production
        .run("stat -c %U $(grep -lx \"$PWD/new.\" /proc/[0-9]*/cmdline -a)")
        .await;
    assert_eq!(users, "nobody\n");
}

/// Bridge mode and the example's image need a network, so those two are swapped.
#[tokio::test]
async fn the_sidecar_reaches_nomad_through_the_task_api_socket() {
    if !lab::has_root() {
        return;
    }
    let engine = Image::load().engine(&["new"]).await;
    let production = Production::start(engine.agent_hcl).await;
    let cluster = &production.cluster;
    production.run("nomad acl policy apply -namespace default -job app app-reads-volumes config/sidecar-policy.hcl").await;
    let address = format!("127.0.0.1:{}", free_port());
    let job = production
        .run("nomad job run -output -var image=nomad-enrich:new config/sidecar.nomad.hcl")
        .await;
    let mut job = serde_json::from_str::<Value>(&job.replace("127.0.0.1:4645", &address)).unwrap()
        ["Job"]
        .take();
    job["Namespace"] = json!("default");
    let group = &mut job["TaskGroups"][0];
    group["Networks"] = Value::Null;
    group["Tasks"][0]["Config"]["network_mode"] = json!("host");
    group["Tasks"][1]["Driver"] = json!("raw_exec");
    group["Tasks"][1]["Config"]
        .as_object_mut()
        .unwrap()
        .remove("image");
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
        &["upstream_connection_limit 15\n"],
    );
}

#[tokio::test]
async fn the_readmes_examples_work_for_any_job_beside_exported_tls_variables() {
    let production = Production::start("").await;
    let cluster = &production.cluster;
    let volumes = json!({ "a": per_alloc("host", "data"), "b": jobs::shared("host", "shared") });
    cluster.run(&jobs::job("prod", "db", 1, volumes)).await;
    let ca = production.certificates.ca();
    let [cert, key] = production.certificates.cli();
    let proxy = crate::proxy_with(
        &cluster.url,
        &[
            "--ca-cert",
            &ca,
            "--client-cert",
            &cert,
            "--client-key",
            &key,
        ],
    )
    .await;
    let example = async |start: &str, end: &str| {
        let readme = include_str!("../../README.md");
        let rest = &readme[readme.find(start).unwrap()..];
        production
            .run(&rest[..rest.find(end).unwrap()].replace("localhost:4645", &proxy.url[7..]))
            .await
    };
    assert_holds(
        &example("curl -s", "\nweb.app").await,
        &["web.app[0] data[0]\n", "db.app[0] data[0] shared\n"],
    );
    assert_holds(
        &example("env -i PATH", "```").await,
        &[r#""VolumeName": "data[0]""#],
    );
}
