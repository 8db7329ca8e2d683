//! `volumes --commands`, run by a shell against a real Nomad, and job files as people have them.

use std::{fs, sync::Arc};

use lab::{
    Certificates, Cluster, Mock, Options, WireServer,
    jobs::{self, per_alloc},
    synthetic::Synthetic,
};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::{
    assert_holds, command, finish, items,
    recipes::shell,
    scene::{Scene, summary},
    text,
    volumes_command::volumes,
};

const AWKWARD: &str = "-it's \"$(touch ran)\" `touch ran` ${x \\ \nEOF\n\u{1b}[2J";

/// The script, and the status that it ends with when it is piped into a shell.
async fn run_commands(scene: &Scene, arguments: &str) -> (String, i32) {
    let (status, script, errors) = scene.command(&format!("{arguments} --commands")).await;
    assert_eq!(status, 0, "{errors}");
    assert!(!script.contains('\u{1b}') && !script.contains("hunter2"));
    fs::write(scene.cluster.directory.join("script"), &script).unwrap();
    let (status, output, errors) = finish(shell(&scene.cluster, "cat script | sh")).await;
    eprintln!("{script}{output}{errors}");
    assert!(!scene.cluster.directory.join("ran").exists());
    (script, status)
}

#[tokio::test]
async fn scripts_create_and_remove_volumes_of_any_name_and_guess_nothing() {
    if !lab::has_root() {
        return;
    }
    let scene = Scene::around(Cluster::start().await).await;
    let cluster = &scene.cluster;
    cluster.start_csi().await;
    // The CLI cannot send a control character in a CSI volume's ID.
    let one_line = AWKWARD.lines().next().unwrap();
    let first = format!("{one_line}[0]");
    let settings = json!({ "Parameters": { "odd key": AWKWARD }, "RequestedCapacityMin": 1000, "RequestedCapacityMax": 2000, "MountOptions": { "FSType": "xfs" },
        "RequestedTopologies": { "Required": [{ "Segments": { "zone/x": "a" } }], "Preferred": null } });
    cluster
        .csi_volume(
            "prod",
            &first,
            jobs::merged(
                settings.clone(),
                json!({ "SnapshotID": "snap", "ExternalID": "disk-0" }),
            ),
        )
        .await;
    // A parameter is copied only where a second sibling has it too.
    cluster
        .csi_volume("prod", &format!("{one_line}[1]"), settings.clone())
        .await;
    let constraints =
        json!([{ "LTarget": "${attr.kernel.name}", "Operand": "=", "RTarget": "linux" }]);
    let model = json!({ "Name": format!("{AWKWARD}[0]"), "Namespace": "prod", "PluginID": "mkdir", "Constraints": constraints, "Parameters": { "mode": "0750" } });
    cluster
        .api(
            "PUT",
            "/v1/volume/host/create?namespace=prod",
            json!({ "Volume": model }),
        )
        .await;
    let job = |count| {
        let job = jobs::job(
            "prod",
            "db",
            count,
            json!({ "c": per_alloc("csi", one_line), "h": per_alloc("host", AWKWARD) }),
        );
        // Nomad never tries to place it.
        jobs::batch(job, json!({ "ParameterizedJob": {} }))
    };
    cluster.register(&job(3)).await;
    let is_settled = async || {
        items(&scene.map("namespace=prod").await["Warnings"])
            .is_empty()
            .then_some(())
    };
    lab::eventually("the model to be ready", is_settled).await;

    let (script, status) = run_commands(&scene, "--namespace prod --job db --status missing").await;
    assert_eq!(status, 0);
    assert_holds(
        &script,
        &[
            "-namespace=prod -region=global",
            &format!("node_id = \"{}\"", cluster.node_id),
        ],
    );
    let rows = scene.map("namespace=prod&job=db").await["Volumes"].take();
    assert!(
        items(&rows).len() == 6 && items(&rows).iter().all(|row| row["VolumeID"].is_string()),
        "{rows}"
    );
    let csi = cluster
        .get(&format!(
            "/v1/volume/csi/{}?namespace=prod",
            lab::escape(text(&rows[2]["VolumeID"]))
        ))
        .await;
    for key in [
        "Parameters",
        "RequestedCapacityMin",
        "RequestedCapacityMax",
        "RequestedTopologies",
    ] {
        assert_eq!(csi[key], settings[key]);
    }
    assert_eq!(
        (
            &csi["SnapshotID"],
            &csi["MountOptions"]["FSType"],
            text(&csi["ExternalID"]).starts_with("made-")
        ),
        (&json!(""), &json!("xfs"), true)
    );
    let host = cluster
        .get(&format!(
            "/v1/volume/host/{}?namespace=prod",
            text(&rows[5]["VolumeID"])
        ))
        .await;
    assert_eq!(
        (&host["Constraints"], &host["Parameters"]),
        (&constraints, &model["Parameters"])
    );
    assert_eq!(
        scene.map("namespace=prod&volume=disk-0").await["Volumes"][0]["Name"],
        first
    );

    cluster.register(&job(1)).await;
    let on_page =
        scene.map("namespace=prod&job=db&status=unused").await["Volumes"][0]["Command"].take();
    let (script, status) = run_commands(&scene, "--namespace prod --job db --status unused").await;
    assert_holds(
        &script,
        &[
            &text(&on_page)
                .rsplit_once("\nif ")
                .unwrap()
                .0
                .replace(&scene.proxy.url, &cluster.url),
            "; then nomad volume delete -type=csi",
        ],
    );
    assert_eq!(
        (
            status,
            items(&scene.map("namespace=prod").await["Volumes"]).len()
        ),
        (0, 2)
    );

    // A second run must not take `log` for the start of `log2`.
    for id in ["log", "log2"] {
        cluster.csi_volume("default", id, Value::Null).await;
    }
    assert_eq!(
        run_commands(&scene, "--volume log --status unused").await.1,
        0
    );
    assert_eq!(
        (
            finish(shell(cluster, "sh script")).await.0,
            summary(&scene.map("").await)
        ),
        (1, "log2 unused".into())
    );

    cluster
        .csi_volume(
            "default",
            "secret[0]",
            json!({ "Secrets": { "key": "hunter2" } }),
        )
        .await;
    cluster
        .csi_volume(
            "default",
            "flags[0]",
            json!({ "MountOptions": { "MountFlags": ["hunter2"] } }),
        )
        .await;
    for (kind, source, count, what) in [
        ("csi", "secret", 2, "# secrets {"),
        ("csi", "flags", 2, "#   mount_flags = [\"FILL IN\"]"),
        ("host", "data", 4, "#   host_volume \"data[3]\" {"),
        ("csi", "what?", 1, "cannot create a CSI volume with this ID"),
        ("csi", "alone", 1, "# plugin_id = \"FILL IN\""),
    ] {
        let file = cluster.directory.join("new.json");
        fs::write(
            &file,
            jobs::job(
                "default",
                "new",
                count,
                json!({ "v": per_alloc(kind, source) }),
            )
            .to_string(),
        )
        .unwrap();
        let (script, status) = run_commands(
            &scene,
            &format!("--job-file {} --status missing", file.display()),
        )
        .await;
        assert_holds(&script, &[what]);
        assert!(status == 1 && !script.contains("\ncase "));
    }
}

#[tokio::test]
async fn no_delete_is_printed_by_accident() {
    let cluster = Synthetic {
        jobs: 2,
        allocations: 2,
    };
    let nomad = Mock::start(move |request| async move {
        match (request.path.as_str(), request.header("x-nomad-token"), request.parameter("type")) {
            ("/v1/volume/csi/spare", Some("broken"), _) => lab::reply(500, &[], "rpc error"),
            ("/v1/volume/csi/spare", ..) => lab::json(&json!({})),
            (_, token, Some("csi")) => {
                lab::json(&json!([{ "ID": "spare", "Namespace": "default", "Schedulable": token != Some("sick") }]))
            }
            _ => cluster.answer(&request),
        }
    })
    .await;
    for (arguments, token, expected, removes) in [
        ("--status unused --volume spare", "well", 0, true),
        ("--status unused --volume spare", "broken", 0, false),
        ("--status unused --volume spare", "sick", 0, false),
        ("--status unused --volume typo", "well", 1, false),
        ("--status unused", "well", 1, false),
        ("--status unused,missing --volume spare", "well", 1, false),
        ("--status unusde --volume spare", "well", 1, false),
    ] {
        let mut command = command(&["volumes", "--upstream", &nomad.url, "--commands"]);
        command.args(arguments.split(' ')).env("NOMAD_TOKEN", token);
        let (status, script, _) = finish(command).await;
        assert_eq!(
            (
                status,
                script.contains("\nif "),
                script.ends_with("exit 1\n")
            ),
            (expected, removes, !removes),
            "{arguments} {token}: {script}"
        );
        assert!(
            !removes
                || script.contains(&format!(
                    "NOMAD_REGION='' NOMAD_ENRICH_REGION='' nomad volume deregister -address={} ",
                    nomad.url
                )),
            "{script}"
        );
    }
    let (status, script, _) = finish(command(&["volumes", "--commands"])).await;
    assert_eq!((status, script.as_str()), (2, "exit 2\n"));
}

#[tokio::test]
async fn hcl_gets_its_variables_in_the_order_of_nomads_cli() {
    let cluster = Cluster::start().await;
    let write = |name: &str, text: &str| fs::write(cluster.directory.join(name), text).unwrap();
    let job = |meta: &str| {
        let group = "count = var.count\nvolume \"v\" {\ntype = \"host\"\nsource = var.source\nper_alloc = true\n}\ntask \"t\" {\ndriver = \"exec\"\n}";
        format!("\u{feff}variable \"count\" {{ default = 1 }}\nvariable \"source\" {{ default = \"pg\" }}\njob \"db\" {{\n{meta}\ngroup \"g\" {{\n{group}\n}}\n}}").replace('\n', "\r\n")
    };
    write("db.hcl", &job(""));
    write("reads.hcl", &job("meta { a = file(\"db.hcl\") }"));
    write(
        "a.vars",
        "\u{feff}# Staging\r\n  count = 3\r\nsource = \"a\"",
    );
    write("b.json", r#"{"count": 4}"#);
    let run = async |line: &str| {
        finish(shell(
            &cluster,
            &line.replace("CHECK", "nomad-enrich volumes --json --job-file"),
        ))
        .await
    };
    for (line, last) in [
        ("CHECK db.hcl", "pg[0]"),
        (
            "NOMAD_VAR_count=2 NOMAD_VAR_other=1 CHECK - < db.hcl",
            "pg[1]",
        ),
        ("NOMAD_VAR_count=2 CHECK db.hcl --var-file a.vars", "a[2]"),
        ("CHECK db.hcl --var-file a.vars --var-file b.json", "a[3]"),
        (
            "CHECK db.hcl --var count=5 --var 'source=${x}\"' --var-file a.vars --var-file b.json",
            "${x}\"[4]",
        ),
    ] {
        let (_, output, errors) = run(line).await;
        assert_eq!(
            items(&serde_json::from_str::<Value>(&output).expect(&errors)["Volumes"])
                .last()
                .unwrap()["VolumeName"],
            last,
            "{line}"
        );
    }
    // As in the `nomad` CLI, the variable's type says whether a value is text.
    let typed =
        "variable \"list\" { default = [\"x\", \"y\"] }\nvariable \"map\" { type = map(string) }\n";
    let job = job("").replace('\u{feff}', "").replace(
        "= var.source",
        "= \"${var.source}${var.list[1]}${var.map.k}\"",
    );
    write("typed.hcl", &(typed.to_owned() + &job));
    let variables = r#"-var 'source={"a": [1' -var 'list=["p","q"]' -var 'map={k="r"}'"#;
    let of_nomad = run(&format!("nomad job run -output {variables} typed.hcl")).await;
    let ours = run(&format!(
        "CHECK typed.hcl {}",
        variables.replace("-var", "--var")
    ))
    .await;
    for (_, output, errors) in [of_nomad, ours] {
        assert_holds(&(output + &errors), &[r#""{\"a\": [1qr""#]);
    }
    let reader = cluster
        .token_with(
            "reader",
            r#"namespace "default" { capabilities = ["read-job"] }"#,
        )
        .await;
    for (line, cause) in [
        (
            "CHECK reads.hcl --var-file a.vars",
            "nomad job run -output -var-file a.vars reads.hcl | nomad-enrich",
        ),
        (
            &format!("NOMAD_TOKEN={reader} CHECK db.hcl"),
            "lacks parse-job in namespace \"default\"; --namespace names another",
        ),
        ("CHECK db.hcl --var cuont=2", "has no variable \"cuont\""),
    ] {
        let (status, _, errors) = run(line).await;
        assert_eq!(status, 1);
        assert_holds(&errors, &[cause]);
    }
}

#[tokio::test]
async fn the_command_honours_the_proxy_and_colour_variables() {
    let relay = Mock::start(async |request| {
        Synthetic {
            jobs: 1,
            allocations: 1,
        }
        .answer(&request)
    })
    .await;
    let run = async |address: &str, variables: &[(&str, &str)]| {
        let mut command = command(&["volumes"]);
        command
            .env("NOMAD_ADDR", address)
            .env("http_proxy", relay.url.replace("//", "//me:secret@"))
            .envs(variables.iter().copied());
        finish(command).await
    };
    // This name leads to loopback, but the command cannot know that.
    let (status, table, errors) =
        run("http://127.1:1/nomad/", &[("NOMAD_CLI_FORCE_COLOR", "1")]).await;
    assert_eq!((status, table.contains('\u{1b}')), (0, true));
    assert_holds(&errors, &["path in Nomad's address was dropped"]);
    assert!(relay.take_seen().iter().all(|seen| (
        seen.header("host"),
        seen.header("proxy-authorization")
    ) == (
        Some("127.1:1"),
        Some("Basic bWU6c2VjcmV0")
    )));
    assert!(
        !run(
            "127.1:1",
            &[("NOMAD_CLI_FORCE_COLOR", "1"), ("NOMAD_CLI_NO_COLOR", "1")]
        )
        .await
        .1
        .contains('\u{1b}')
    );
    assert_eq!(
        (
            run("127.1:1", &[("NO_PROXY", "a.invalid, 127.1")]).await.0,
            run("127.0.0.1:1", &[]).await.0
        ),
        (1, 1)
    );

    let certificates = Arc::new(Certificates::new("CA"));
    let cluster = Cluster::with(Options {
        tls: Some(certificates.clone()),
        ..Options::default()
    })
    .await;
    let tunnels = WireServer::start().await;
    let [cert, key] = certificates.cli();
    let mut command = volumes(
        &cluster,
        &[
            "--ca-cert",
            &certificates.ca(),
            "--client-cert",
            &cert,
            "--client-key",
            &key,
        ],
    );
    command
        .env("NOMAD_ADDR", "https://127.1:1")
        .env("NOMAD_TLS_SERVER_NAME", "localhost")
        .env("HTTPS_PROXY", &tunnels.url);
    let relaying = async {
        loop {
            let (mut caller, head) = tunnels.request().await;
            assert!(head.starts_with("CONNECT 127.1:1 HTTP/1.1"), "{head}");
            caller.send("HTTP/1.1 200 OK\r\n\r\n").await;
            let mut nomad = TcpStream::connect(("127.0.0.1", cluster.agent.ports.http))
                .await
                .unwrap();
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut { caller }.stream, &mut nomad).await
            });
        }
    };
    tokio::select! {
        (status, _, errors) = finish(command) => assert_eq!(status, 0, "{errors}"),
        () = relaying => {}
    }
}

#[tokio::test]
async fn region_global_in_a_file_is_the_agents_own_whatever_the_flag_says() {
    let cluster = Cluster::start().await;
    let neighbour = cluster.neighbour().await;
    cluster.host_volume("default", "pg").await;
    let job = jobs::job(
        "default",
        "db",
        1,
        json!({ "data": jobs::shared("host", "pg") }),
    );
    let job = json!({ "Job": jobs::merged(job, json!({ "Region": "global" })) });
    fs::write(cluster.directory.join("db.json"), job.to_string()).unwrap();
    let both = "nomad-enrich volumes --check --strict --region us --job-file db.json && nomad job run -detach -region us -json db.json";
    assert_eq!(finish(shell(&cluster, both)).await.0, 0);
    assert_eq!(
        (
            items(&cluster.get("/v1/jobs").await).len(),
            items(&neighbour.get("/v1/jobs").await).len()
        ),
        (1, 0)
    );
}

#[tokio::test]
async fn variables_are_refused_where_nomad_would_ignore_them() {
    let cluster = Cluster::of_version("1.3.14").await;
    let job =
        "variable \"size\" { default = 1 }\njob \"db\" {\ngroup \"g\" {\ncount = var.size\n}\n}";
    fs::write(cluster.directory.join("db.hcl"), job).unwrap();
    for (before, after, expected) in [
        ("", "", 0),
        ("", "--var size=3", 1),
        ("NOMAD_VAR_size=3", "", 1),
    ] {
        let line = format!("{before} nomad-enrich volumes --check --job-file db.hcl {after}");
        let (status, _, errors) = finish(shell(&cluster, &line)).await;
        assert_eq!(status, expected, "{line}: {errors}");
        assert_eq!(errors.contains("nomad job run -output"), expected == 1);
    }
}
