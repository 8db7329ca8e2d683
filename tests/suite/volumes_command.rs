//! `nomad-enrich volumes`, straight against Nomad.

use std::{
    fs,
    process::{Command, Stdio},
};

use lab::{
    Cluster, Mock,
    jobs::{self, per_alloc},
    synthetic::Synthetic,
};
use serde_json::{Value, json};

use crate::{BINARY, assert_holds, command, finish, text, volume_map::statuses};

pub fn volumes(cluster: &Cluster, arguments: &[&str]) -> Command {
    let mut command = command(&["volumes"]);
    command
        .args(arguments)
        .env("NOMAD_ADDR", &cluster.url)
        .env("NOMAD_TOKEN", &cluster.token);
    command
}

#[tokio::test]
async fn a_volume_goes_from_missing_to_unused_to_idle() {
    let cluster = Cluster::start().await;
    let check = async || {
        let (status, output, _) = finish(volumes(&cluster, &["--check", "--json"])).await;
        (
            status,
            statuses(&serde_json::from_str(&output).unwrap()).join(", "),
        )
    };
    let job = |count| {
        jobs::job(
            "default",
            "db",
            count,
            json!({ "data": per_alloc("host", "pg") }),
        )
    };
    for name in ["pg[0]", "pg[1]"] {
        cluster.host_volume("default", name).await;
    }
    cluster.register(&job(3)).await;
    cluster.running("default", "db", 2).await;
    assert_eq!(
        check().await,
        (3, "pg[0] in-use, pg[1] in-use, pg[2] missing".into())
    );
    assert_eq!(
        finish(volumes(&cluster, &[])).await.0,
        0,
        "only --check fails on it"
    );

    cluster.host_volume("default", "pg[2]").await;
    cluster.run(&job(1)).await;
    assert_eq!(
        check().await,
        (0, "pg[0] in-use, pg[1] unused, pg[2] unused".into())
    );
    cluster.stop("default", "db").await;
    assert_eq!(
        check().await,
        (0, "pg[0] idle, pg[1] unused, pg[2] unused".into())
    );
    cluster.run(&job(0)).await;
    assert_eq!(
        check().await,
        (0, "pg[0] idle, pg[1] idle, pg[2] idle".into())
    );
}

#[tokio::test]
async fn details_show_the_context_and_the_user_but_never_the_password() {
    if !lab::has_root() {
        return;
    }
    let cluster = Cluster::start().await;
    cluster.start_csi().await;
    let secrets = json!({ "MountOptions": { "MountFlags": ["password=hunter2"] } });
    let extra =
        json!({ "Context": { "node_attach_driver": "smb" }, "Secrets": { "key": "hunter2" } });
    cluster
        .csi_volume(
            "c3-monitoring",
            "loki-data[0]",
            jobs::merged(extra, secrets.clone()),
        )
        .await;
    let job = jobs::job(
        "c3-monitoring",
        "loki",
        1,
        json!({ "data": jobs::merged(per_alloc("csi", "loki-data"), secrets) }),
    );
    let stub = cluster.run(&job).await.remove(0);

    for filter in [
        ["--volume", "loki-data[0]"],
        ["--alloc", &text(&stub["ID"])[..8]],
    ] {
        let arguments = [&["--namespace", "c3-monitoring"], &filter[..]].concat();
        let (status, table, errors) = finish(volumes(&cluster, &arguments)).await;
        let (_, json, _) = finish(volumes(&cluster, &[&arguments[..], &["--json"]].concat())).await;
        assert_eq!((status, errors.as_str()), (0, ""));
        assert_holds(
            &table,
            &[
                "node_attach_driver = smb",
                "loki.app[0]",
                "/mnt/data in task main",
                lab::PLUGIN_ID,
                "External ID  loki-data[0]",
            ],
        );
        assert_holds(
            &json,
            &[
                r#""CSI":{"PluginID":"lab-csi","ExternalID":"loki-data[0]","Schedulable":true,"Context":{"node_attach_driver":"smb"}}"#,
            ],
        );
        assert!(!(table + &json).contains("hunter2"));
    }
}

#[tokio::test]
async fn a_typo_never_passes_for_a_clean_result() {
    let cluster = Cluster::start().await;
    let stub = cluster
        .run(&jobs::job("default", "plain", 1, json!({})))
        .await
        .remove(0);
    let blind = cluster
        .token_with(
            "blind",
            r#"namespace "default" { capabilities = ["list-jobs"] }"#,
        )
        .await;
    for (arguments, variable, cause) in [
        ("--job plian", ("", ""), "no job matches \"plian\""),
        (
            "--namespace pord",
            ("", ""),
            "namespace \"pord\" does not exist",
        ),
        (
            "",
            ("NOMAD_NAMESPACE", "pord"),
            "namespace \"pord\" does not exist",
        ),
        ("--volume pg", ("", ""), "no volume matches \"pg\""),
        ("--alloc zz", ("", ""), "no allocation matches \"zz\""),
        ("--node zz", ("", ""), "no node matches \"zz\""),
        ("", ("NOMAD_REGION", "mars"), "No path to region"),
        ("", ("NOMAD_TOKEN", ""), "set NOMAD_TOKEN"),
        ("", ("NOMAD_TOKEN", &blind), "lacks read-job"),
        (
            "",
            ("NOMAD_ADDR", "127.0.0.1:1"),
            "cannot reach Nomad at http://127.0.0.1:1",
        ),
    ] {
        let mut command = volumes(&cluster, &["--check"]);
        command
            .args(arguments.split_whitespace())
            .envs((!variable.0.is_empty()).then_some(variable));
        let (status, _, errors) = finish(command).await;
        assert_eq!(status, 1, "{cause}");
        assert_holds(&errors, &[cause]);
    }
    // Nomad doesn't tell a team's token whether another namespace exists.
    let team = cluster
        .token_with(
            "team",
            "namespace \"default\" { policy = \"read\" }\nnode { policy = \"read\" }",
        )
        .await;
    for (namespace, expected) in [("pord", 1), ("default", 0)] {
        let mut command = volumes(&cluster, &["--namespace", namespace]);
        command.env("NOMAD_TOKEN", &team);
        let (status, _, errors) = finish(command).await;
        assert_eq!(
            (status, errors.contains("does not exist, or")),
            (expected, expected == 1),
            "{errors}"
        );
    }
    for filter in [
        ["--job", "plain"],
        ["--alloc", text(&stub["ID"])],
        ["--node", &cluster.node_id],
    ] {
        assert_eq!(
            finish(volumes(&cluster, &[&["--check"], &filter[..]].concat()))
                .await
                .0,
            0,
            "{filter:?} exists"
        );
    }
}

#[tokio::test]
async fn a_job_file_is_checked_in_its_own_namespace_and_not_submitted() {
    let cluster = Cluster::start().await;
    cluster.host_volume("prod", "pg[0]").await;
    cluster
        .register(&jobs::job(
            "prod",
            "unrelated",
            1,
            json!({ "data": per_alloc("host", "absent") }),
        ))
        .await;
    let hcl = cluster.directory.join("db.hcl");
    let file = cluster.directory.join("db.json");
    let check = |name: &std::path::Path| {
        volumes(&cluster, &["--check", "--job-file", name.to_str().unwrap()])
    };
    for (count, expected) in [("", 0), ("count = 2", 3)] {
        let volume = "volume \"data\" {\ntype = \"host\"\nsource = \"pg\"\nper_alloc = true\n}";
        let task = "task \"main\" {\ndriver = \"raw_exec\"\nconfig {\ncommand = \"true\"\n}\n}";
        fs::write(
            &hcl,
            format!("job \"db\" {{\nnamespace = \"prod\"\ngroup \"app\" {{\n{count}\n{volume}\n{task}\n}}\n}}"),
        )
        .unwrap();
        let mut convert = cluster.cli(&cluster.url);
        convert.args(["job", "run", "-output"]).arg(&hcl);
        let wrapped = finish(convert).await.1;
        let bare = serde_json::from_str::<Value>(&wrapped).unwrap()["Job"].to_string();
        for json in [format!("\u{feff}{}", wrapped.replace('\n', "\r\n")), bare] {
            fs::write(&file, json).unwrap();
            let mut piped = check("-".as_ref());
            piped.stdin(fs::File::open(&file).unwrap());
            assert_eq!(
                (finish(check(&file)).await.0, finish(piped).await.0),
                (expected, expected)
            );
        }
    }
    assert_eq!(finish(check(&hcl)).await.0, 3);
    assert!(
        cluster
            .try_api("GET", "/v1/job/db?namespace=prod", Value::Null)
            .await
            .is_err()
    );
}

#[tokio::test]
async fn a_terminal_gets_colour_and_progress_but_no_names_control_characters() {
    let nomad = Mock::start(async |request| match request.parameter("type") {
        Some("csi") => {
            tokio::time::sleep(std::time::Duration::from_millis(400)).await;
            lab::json(&json!([{ "ID": "evil\u{1b}]0;\u{9b}\n", "Namespace": "default" }]))
        }
        _ => Synthetic {
            jobs: 1,
            allocations: 1,
        }
        .answer(&request),
    })
    .await;
    let on_terminal = async |arguments: &str, no_color: &str| {
        let mut script = Command::new("script");
        script
            .args([
                "-qec",
                &format!("{BINARY} volumes --upstream {} {arguments}", nomad.url),
                "/dev/null",
            ])
            .stdin(Stdio::null());
        script.env("NO_COLOR", no_color).env("TERM", "xterm");
        let output = finish(script).await.1;
        assert!(
            output.contains("evil") && !output.contains("\u{1b}]") && !output.contains('\u{9b}'),
            "{output:?}"
        );
        output
    };
    assert_holds(
        &on_terminal("", "").await,
        &["\u{1b}[33munused", "Reading jobs"],
    );
    assert!(!on_terminal("", "1").await.contains("\u{1b}[33m"));
    on_terminal("--json", "").await;
    let (_, piped, errors) = finish(command(&["volumes", "--upstream", &nomad.url])).await;
    assert!(
        !piped.contains('\u{1b}') && errors.is_empty(),
        "{piped}{errors}"
    );

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut closed = tokio::process::Command::from(command(&["volumes", "--upstream", &nomad.url]));
    assert!(closed.stdout(writer).status().await.unwrap().success());
}
