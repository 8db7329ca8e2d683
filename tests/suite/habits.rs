//! What users of the `nomad` CLI type, and what a gateway in front of Nomad does to it.

use std::{path::Path, process::Command};

use lab::{
    Cluster, Mock,
    jobs::{self, per_alloc},
    reply,
    synthetic::Synthetic,
};
use serde_json::{Value, json};

use crate::{BINARY, assert_holds, command, data_volume, finish, proxy, scene::summary, text};

fn typed(line: &str) -> Command {
    command(&line.split(' ').collect::<Vec<_>>())
}

#[tokio::test]
async fn flags_names_and_operator_api_work_as_nomads_users_expect() {
    let cluster = Cluster::start().await;
    let job = |source| {
        jobs::job(
            "prod",
            "db",
            2,
            json!({ "data": per_alloc("host", source) }),
        )
    };
    for name in ["old[0]", "old[1]", "new[0]", "new[1]"] {
        cluster.host_volume("prod", name).await;
    }
    cluster.run(&job("old")).await;
    cluster.run(&job("new")).await;
    let ask = async |filter: &str| {
        let line = format!(
            "volumes -address {} -token {} -namespace=prod -json {filter}",
            cluster.url, cluster.token
        );
        let mut command = typed(&line);
        command.env("NOMAD_TOKEN", "the flag wins");
        let (status, output, errors) = finish(command).await;
        assert_eq!(status, 0, "{errors}");
        summary(&serde_json::from_str(&output).unwrap())
    };
    assert_eq!(
        ask("-job db -status in-use").await,
        "new[0] in-use, new[1] in-use"
    );
    assert_eq!(ask("-alloc db.app[1]").await, "new[1] in-use");

    let proxy = proxy(&cluster.url).await;
    let mut api = cluster.cli(&proxy.url);
    api.args(["operator", "api", "/v1/job/db/allocations?namespace=prod"]);
    api.stdin(std::process::Stdio::null());
    let stubs: Value = serde_json::from_str(&finish(api).await.1).unwrap();
    assert_holds(text(data_volume(&stubs[0])), &["["]);

    cluster.stop("prod", "db").await;
    assert_eq!(
        ask("-alloc db.app[1]").await,
        "new[1] idle",
        "none is live, so the youngest counts"
    );

    for line in ["version", "-version", "--version"] {
        assert_eq!(
            finish(typed(line)).await.1,
            format!("nomad-enrich {}\n", env!("CARGO_PKG_VERSION"))
        );
    }
}

/// It lets only ann through, whose password is `hunter@2`.
async fn gateway(nomad: &str) -> Mock {
    let nomad = nomad.to_owned();
    Mock::start(move |request| {
        let url = format!("{nomad}{}?{}", request.path, request.query);
        async move {
            if request.header("authorization") != Some("Basic YW5uOmh1bnRlckAy") {
                return reply(401, &[], "Who are you?");
            }
            let forwarded = lab::client().request(request.method.parse().unwrap(), url);
            let answer = lab::send(forwarded.headers(request.headers).body(request.body)).await;
            let mut response = reply(answer.status, &[], answer.body);
            *response.headers_mut() = answer.headers;
            response
        }
    })
    .await
}

#[tokio::test]
async fn a_password_in_the_address_is_used_and_never_shown() {
    let cluster = Cluster::start().await;
    cluster.host_volume("default", "spare").await;
    let gateway = gateway(&cluster.url).await;
    let address = |password: &str| gateway.url.replace("//", &format!("//ann:{password}@"));
    let run = async |mut command: Command, address: String| {
        command
            .env("NOMAD_ADDR", address)
            .env("NOMAD_TOKEN", &cluster.token);
        let (status, output, errors) = finish(command).await;
        assert!(
            !format!("{output}{errors}").contains("hunter"),
            "{output}{errors}"
        );
        (status, output + &errors)
    };

    let (status, said) = run(typed("volumes"), address("hunter3")).await;
    assert_eq!(status, 1);
    assert_holds(&said, &["something in front of Nomad refused", "401"]);
    assert_eq!(
        run(typed("volumes"), "http://ann:hunter2@127.0.0.1:1".into())
            .await
            .0,
        1
    );
    assert_eq!(
        run(typed("volumes"), "ftp://ann:hunter2@127.0.0.1:1".into())
            .await
            .0,
        1
    );
    let (status, said) = run(typed("serve"), address("hunter%402")).await;
    assert_eq!(status, 1);
    assert_holds(&said, &["no credentials of its own"]);

    let (status, script) = run(
        typed("volumes -volume spare -status unused -commands"),
        address("hunter%402"),
    )
    .await;
    assert_eq!(status, 0, "{script}");
    let folders = [Path::new(BINARY), &cluster.agent.nomad]
        .map(|program| program.parent().unwrap().display());
    let mut shell = Command::new("/bin/sh");
    shell
        .env_clear()
        .env(
            "PATH",
            format!("{}:{}:/usr/bin:/bin", folders[0], folders[1]),
        )
        .args(["-c", &script]);
    let (status, said) = run(shell, address("hunter%402")).await;
    assert_eq!(status, 0, "{said}");
    assert_eq!(cluster.get("/v1/volumes?type=host").await, json!([]));
}

#[tokio::test]
async fn a_gateway_that_refuses_our_own_reads_is_named() {
    let gateway = Mock::start(async |request| match request.header("x-gateway") {
        Some(_) => Synthetic {
            jobs: 3,
            allocations: 3,
        }
        .answer(&request),
        None => reply(401, &[], "Who are you?"),
    })
    .await;
    let proxy = proxy(&gateway.url).await;
    let get = async |path| {
        lab::send(
            lab::client()
                .get(format!("{}{path}", proxy.url))
                .header("x-gateway", "1"),
        )
        .await
    };
    let advice = ["something in front of Nomad refused", "--credential-header"];

    assert_eq!(
        get("/v1/allocations").await.json()[0].get("ResolvedVolumes"),
        Some(&Value::Null)
    );
    assert_holds(&proxy.logged("WARN").await, &advice);
    let map = get("/_enrich/v1/volumes").await;
    assert_eq!(map.status, 403);
    assert_holds(&map.text(), &advice);
}
