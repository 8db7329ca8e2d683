//! What `scripts/package` writes: the image, the archive and the Debian package.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command, sync::Arc};

use lab::{
    Certificates, Cluster, Container, Image, Mock, Options, Wire, eventually,
    jobs::{self, per_alloc},
    release_file,
    synthetic::Synthetic,
};
use serde_json::json;
use tokio::net::UdpSocket;

use crate::{assert_holds, data_volume, finish, text};

/// Checks the field, the user, the health check and the drain.
async fn assert_serves(image: &Image, container: &Container, token: &str) {
    let list = lab::get(format!("{}/v1/job/web/allocations", container.url), token).await;
    assert_eq!(data_volume(&list.json()[0]), "data[0]");
    let status = fs::read_to_string(format!("/proc/{}/status", container.state()["Pid"])).unwrap();
    assert_holds(&status, &["Uid:\t65532\t65532"]);
    assert!(
        status
            .lines()
            .any(|line| line.starts_with("NSpid:") && line.ends_with("\t1")),
        "{status}"
    );
    let mut check = image.health_check();
    assert_eq!(container.exec(&check), 0);
    check.push("--listen=127.0.0.1:1".into());
    assert_eq!(container.exec(&check), 1);

    let header = format!("X-Nomad-Token: {token}\r\n");
    let mut watcher = Wire::get(&container.url, "/v1/allocations?index=99999999", &header).await;
    eventually("the watcher", async || {
        let metrics = lab::get(format!("{}/_enrich/metrics", container.url), "")
            .await
            .text();
        metrics.contains("nomad_enrich_watchers 1\n").then_some(())
    })
    .await;
    container.terminate();
    assert_holds(
        &watcher.rest().await,
        &["HTTP/1.1 200", r#""VolumeName":"data[0]""#],
    );
    assert_eq!(container.exit_code().await, 0);
}

#[tokio::test]
async fn the_image_serves_as_a_sidecar_and_in_front_of_tls() {
    if !lab::has_root() {
        return;
    }
    let certificates = Arc::new(Certificates::new("Our CA"));
    let cluster = Cluster::with(Options {
        tls: Some(certificates.clone()),
        ..Options::default()
    })
    .await;
    let stubs = cluster
        .run(&jobs::job(
            "default",
            "web",
            1,
            json!({ "data": per_alloc("host", "data") }),
        ))
        .await;
    let image = Image::load();

    let secrets = cluster
        .directory
        .join(format!("d/alloc/{}/main/secrets", text(&stubs[0]["ID"])));
    let mount = format!("--volume={}:/secrets", secrets.display());
    let sidecar = image
        .run(&[
            &mount,
            "--env=NOMAD_ENRICH_UPSTREAM=unix:///secrets/api.sock",
            "--memory=64m",
        ])
        .await;
    assert_holds(
        &sidecar.log(),
        &["fitting the budget to the memory limit", "megabytes=64"],
    );
    assert_serves(&image, &sidecar, &cluster.token).await;

    let [cert, key] = certificates.cli();
    let mut options = vec![format!(
        "--env=NOMAD_ADDR={}",
        cluster.url.replace("127.0.0.1", "localhost")
    )];
    // The CA replaces the image's own, to show that those are read.
    let mounts = [
        (certificates.ca(), "/etc/ssl/certs/ca-certificates.crt"),
        (cert, "/cert.pem"),
        (key, "/key.pem"),
    ];
    for (file, place) in mounts {
        fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
        options.push(format!("--volume={file}:{place}:ro"));
    }
    options.extend(
        [
            "--env=NOMAD_CLIENT_CERT=/cert.pem",
            "--env=NOMAD_CLIENT_KEY=/key.pem",
        ]
        .map(String::from),
    );
    let with_tls = image
        .run(&options.iter().map(String::as_str).collect::<Vec<_>>())
        .await;
    assert_serves(&image, &with_tls, &cluster.token).await;
}

async fn shell(folder: &Path, script: &str) -> String {
    let mut shell = Command::new("/bin/sh");
    shell.current_dir(folder).args(["-ec", script]);
    let (status, output, errors) = finish(shell).await;
    assert_eq!(status, 0, "{script}: {errors}");
    output
}

/// Says that every name is 127.0.0.1.
async fn answer_dns(socket: UdpSocket) {
    let mut query = [0; 512];
    while let Ok((length, peer)) = socket.recv_from(&mut query).await {
        let mut answer = query[..length].to_vec();
        answer[2..4].copy_from_slice(&[0x81, 0x80]);
        let asks_for_ipv4 = answer.ends_with(&[0, 1, 0, 1]);
        if asks_for_ipv4 {
            answer[7] = 1;
            answer.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 127, 0, 0, 1]);
        }
        socket.send_to(&answer, peer).await.unwrap();
    }
}

#[tokio::test]
async fn the_archives_binary_resolves_names_in_an_empty_root() {
    if !lab::has_root() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let unpack = format!(
        "tar -xzf {} --strip-components 1; find . -type f",
        release_file(".tar.gz").display()
    );
    let files = shell(folder.path(), &unpack).await;
    assert_holds(
        &files,
        &[
            "man/nomad-enrich-volumes.1",
            "completions/_nomad-enrich",
            "config/sidecar.nomad.hcl",
        ],
    );
    let licenses = fs::read_to_string(folder.path().join("THIRD-PARTY-LICENSES")).unwrap();
    assert_holds(
        &licenses,
        &["==== hyper v", "GNU LESSER GENERAL PUBLIC LICENSE"],
    );

    // A resolver's port is fixed, so each run takes a loopback address of its own.
    let process = std::process::id().to_be_bytes();
    let name_server = format!("127.53.{}.{}", process[2], process[3] | 1);
    let dns = tokio::spawn(answer_dns(
        UdpSocket::bind((name_server.as_str(), 53)).await.unwrap(),
    ));
    let root = folder.path().join("root");
    fs::create_dir_all(root.join("etc")).unwrap();
    fs::rename(
        folder.path().join("nomad-enrich"),
        root.join("nomad-enrich"),
    )
    .unwrap();
    let nomad = Mock::start(async |request| {
        Synthetic {
            jobs: 1,
            allocations: 1,
        }
        .answer(&request)
    })
    .await;
    for (file, content, host) in [
        (
            "resolv.conf",
            format!("nameserver {name_server}"),
            "in-dns.test",
        ),
        // As on a host whose modules a static binary must not try to load.
        (
            "nsswitch.conf",
            "hosts: mdns4 [UNAVAIL=return] resolve".into(),
            "in-dns.test",
        ),
        ("hosts", "127.0.0.1 in-hosts.test".into(), "in-hosts.test"),
    ] {
        if file == "hosts" {
            dns.abort();
        }
        fs::write(root.join("etc").join(file), content + "\n").unwrap();
        let address = nomad.url.replace("127.0.0.1", host);
        let table = shell(
            &root,
            &format!("env -i $(command -v chroot) . /nomad-enrich volumes -address {address}"),
        )
        .await;
        assert_holds(&table, &["vol-0[0]", "in-use"]);
    }
}

#[tokio::test]
async fn the_debian_package_has_what_its_unit_names_and_the_checksums_hold() {
    if !lab::has_root() {
        return;
    }
    let root = tempfile::tempdir().unwrap();
    shell(
        root.path(),
        &format!(
            "dpkg-deb --raw-extract {} .",
            release_file(".deb").display()
        ),
    )
    .await;
    let unit =
        fs::read_to_string(root.path().join("lib/systemd/system/nomad-enrich.service")).unwrap();
    let start = unit
        .lines()
        .find_map(|line| line.strip_prefix("ExecStart="))
        .unwrap();
    let words: Vec<String> = start
        .split(' ')
        .map(|word| word.replace("/usr", "./usr").replace("/etc", "./etc"))
        .collect();
    lab::Proxy::start(
        Command::new(root.path().join(&words[0]))
            .args(&words[1..])
            .current_dir(&root),
    )
    .await;

    let checked = shell(
        release_file("SHA256SUMS").parent().unwrap(),
        "sha256sum --check SHA256SUMS",
    )
    .await;
    assert_holds(&checked, &[".tar.gz: OK", ".deb: OK", ".image.tar: OK"]);
}
