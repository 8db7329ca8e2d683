//! Starting, refusing to start, running out of descriptors, and stopping.

use std::process::Command;

use lab::{Proxy, Wire, WireServer, eventually};

use crate::{BINARY, assert_holds, command, finish, proxy, proxy_with};

#[tokio::test]
async fn the_first_line_says_where_it_listens_and_which_nomad_it_uses() {
    let proxy = Proxy::start(command(&[]).env("NOMAD_ADDR", " 127.0.0.1:1/ ")).await;
    assert_holds(
        &proxy.logged("listening").await,
        &[
            &format!("listen={}", proxy.url),
            "upstream=http://127.0.0.1:1",
        ],
    );
}

#[tokio::test]
async fn a_bad_start_exits_with_its_cause() {
    let taken = WireServer::start().await;
    for (arguments, cause) in [
        (
            &["--listen", &taken.url][..],
            &format!(
                "cannot listen on {}: Address already in use",
                &taken.url[7..]
            )[..],
        ),
        (&["--config", "/no/such.toml"], "cannot read /no/such.toml"),
        (
            &["--upstream", "http://me:hunter2@127.0.0.1:1"],
            "--upstream: a user or password",
        ),
        (
            &[
                "--upstream",
                "https://127.0.0.1:1",
                "--ca-cert",
                "Cargo.toml",
            ],
            "Cargo.toml holds no PEM certificate",
        ),
        (
            &["--max-upstream-connections", "2"],
            "--max-upstream-connections: \"2\"",
        ),
    ] {
        let (status, _, errors) = finish(command(arguments)).await;
        assert_eq!(status, 1);
        assert!(
            errors.starts_with(&format!("nomad-enrich: {cause}")) && !errors.contains("hunter2"),
            "{errors}"
        );
    }
}

#[tokio::test]
async fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert_holds(
            &finish(command(&["completions", shell])).await.1,
            &["guard-volume-delete", "job-file"],
        );
    }
}

#[tokio::test]
async fn sigterm_lets_requests_downloads_and_tunnels_finish() {
    let nomad = WireServer::start().await;
    let proxy = proxy_with(&nomad.url, &["--drain-timeout", "1h"]).await;
    let mut idle = Wire::get(&proxy.url, "/_enrich/health", "").await;
    idle.until("ok\n").await;
    let mut open = Vec::new();
    for (target, headers, answer) in [
        ("/v1/operator/snapshot", "", "HTTP/1.1 200 OK\r\n\r\n"),
        (
            "/v1/client/allocation/x/exec",
            "Connection: Upgrade\r\nUpgrade: websocket\r\n",
            "HTTP/1.1 101 OK\r\nUpgrade: websocket\r\n\r\n",
        ),
    ] {
        let mut caller = Wire::get(&proxy.url, target, headers).await;
        let (mut upstream, _) = nomad.request().await;
        upstream.send(answer).await;
        caller.head().await;
        open.push((caller, upstream));
    }
    let mut slow = Wire::get(&proxy.url, "/v1/jobs", "").await;
    let (mut upstream, _) = nomad.request().await;

    proxy.terminate();
    assert_eq!(idle.rest().await, "");
    assert!(std::net::TcpStream::connect(&proxy.url[7..]).is_err());
    upstream
        .send("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\ndone")
        .await;
    assert!(slow.rest().await.ends_with("done"));
    for (caller, upstream) in &mut open {
        upstream.send("still here").await;
        caller.until("still here").await;
    }
    assert_eq!(proxy.exit_status(), None);
    drop(open);
    assert!(
        eventually("the exit", async || proxy.exit_status())
            .await
            .success()
    );
}

#[tokio::test]
async fn what_is_left_at_the_drain_timeout_is_ended() {
    let nomad = WireServer::start().await;
    let proxy = proxy_with(&nomad.url, &["--drain-timeout", "1ms"]).await;
    let mut caller = Wire::get(&proxy.url, "/v1/agent/monitor", "").await;
    let _never_answered = nomad.request().await;
    proxy.terminate();
    assert_eq!(caller.rest().await, "");
    assert!(
        eventually("the exit", async || proxy.exit_status())
            .await
            .success()
    );
}

#[tokio::test]
async fn a_connection_that_was_accepted_before_sigterm_gets_its_first_answer() {
    let proxy = proxy_with("127.0.0.1:1", &["--drain-timeout", "1h"]).await;
    let mut callers =
        futures_util::future::join_all((0..200).map(|_| Wire::connect(&proxy.url))).await;
    let request = "GET /_enrich/health HTTP/1.1\r\nHost: lab\r\n\r\n";
    // Silent, in the middle of the first line, and in the middle of the head.
    let cuts = [0, 9, 35].into_iter().cycle();
    for (caller, cut) in callers.iter_mut().zip(cuts.clone()) {
        caller.send(&request[..cut]).await;
    }
    proxy.terminate();
    proxy.logged("draining").await;
    for (caller, cut) in callers.iter_mut().zip(cuts) {
        caller.send(&request[cut..]).await;
    }
    for mut caller in callers {
        assert!(caller.rest().await.ends_with("ok\n"));
    }
}

#[tokio::test]
async fn sigterm_does_not_wait_when_nothing_is_open() {
    let proxy = proxy_with("127.0.0.1:1", &["--drain-timeout", "1h"]).await;
    let _silent = Wire::connect(&proxy.url).await;
    proxy.terminate();
    assert!(
        eventually("the exit", async || proxy.exit_status())
            .await
            .success()
    );
}

#[tokio::test]
async fn running_out_of_descriptors_does_not_stop_the_accept_loop() {
    let mut limited = Command::new("/bin/sh");
    let proxy = Proxy::start(limited.env_clear().args([
        "-c",
        "ulimit -n 16; exec \"$0\" --upstream 127.0.0.1:1",
        BINARY,
    ]))
    .await;
    let crowd = futures_util::future::join_all((0..64).map(|_| Wire::connect(&proxy.url))).await;
    proxy.logged("cannot accept").await;
    drop(crowd);
    assert_eq!(proxy.get("/_enrich/health", "").await.status, 200);
}

#[tokio::test]
async fn idle_connections_to_nomad_are_closed_in_time() {
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    let mut caller = Wire::get(&proxy.url, "/v1/jobs", "").await;
    let (mut upstream, _) = nomad.request().await;
    let answered = std::time::Instant::now();
    upstream.send("HTTP/1.1 204 No Content\r\n\r\n").await;
    caller.head().await;
    assert_eq!(upstream.rest().await, "");
    assert!(
        answered.elapsed().as_secs() >= 8,
        "it was not kept for reuse"
    );
}

#[tokio::test]
async fn validate_checks_settings_and_certificates_without_listening() {
    let taken = WireServer::start().await;
    assert_eq!(
        finish(command(&["validate", "--listen", &taken.url]))
            .await
            .0,
        0
    );
    let files = [
        "--listen-cert=Cargo.toml",
        "--listen-key=Cargo.toml",
        "--upstream=https://127.0.0.1:1",
        "--ca-cert=/no/ca.pem",
    ];
    let (status, _, errors) = finish(command(&[&["validate"], &files[..]].concat())).await;
    assert_eq!(status, 1);
    assert_holds(&errors, &["Cargo.toml", "/no/ca.pem"]);
}

#[tokio::test]
async fn no_typo_in_a_variable_goes_unnoticed() {
    for (name, value, expected, complaint) in [
        ("RUST_LOG", "warning", 1, "\"warning\" is not a level"),
        (
            "RUST_LOG",
            "nomad_enrich=debug,verbose",
            1,
            "\"verbose\" is not a level",
        ),
        ("RUST_LOG", "nomad_enrich=loud", 1, "RUST_LOG"),
        (
            "NOMAD_ENRICH_GUARD_VOLUMES_DELETE",
            "true",
            0,
            "warning: NOMAD_ENRICH_GUARD_VOLUMES_DELETE is ignored",
        ),
    ] {
        let mut validate = command(&["validate"]);
        validate.env(name, value);
        let (status, _, errors) = finish(validate).await;
        assert_eq!(status, expected, "{value}");
        assert_holds(&errors, &[complaint]);
    }
    for (filter, says_listening) in [("another_program=debug", true), ("WARN", false)] {
        let proxy =
            Proxy::start(command(&["--upstream", "127.0.0.1:1"]).env("RUST_LOG", filter)).await;
        proxy.get("/v1/jobs", "").await;
        proxy.logged("status=502").await;
        assert_eq!(proxy.log().contains("listening"), says_listening);
    }
}

#[tokio::test]
async fn it_fits_into_its_tasks_memory_and_tells_its_version() {
    let usual = ("NOMAD_MEMORY_LIMIT", "64");
    for (variables, megabytes) in [
        ([usual, usual], 64),
        ([usual, ("NOMAD_MEMORY_MAX_LIMIT", "200")], 200),
    ] {
        let proxy = Proxy::start(command(&["--upstream", "127.0.0.1:1"]).envs(variables)).await;
        assert_holds(
            &proxy.logged("memory limit").await,
            &[&format!("megabytes={megabytes}")],
        );
        let series = format!("build_info{{version=\"{}\"}}", env!("CARGO_PKG_VERSION"));
        assert_eq!(proxy.metric(&series).await, 1.0);
    }
}

#[tokio::test]
async fn our_own_answers_have_a_date_and_a_refused_head_is_logged() {
    let proxy = proxy("127.0.0.1:1").await;
    for target in ["/_enrich/health", "/v1/jobs"] {
        assert!(
            proxy.get(target, "").await.header("date").is_some(),
            "{target}"
        );
    }
    for (target, headers, status) in [
        ("/".repeat(70_000), String::new(), 414),
        ("/".into(), "A: b\r\n".repeat(200), 431),
    ] {
        assert_holds(
            &Wire::get(&proxy.url, &target, &headers).await.head().await,
            &[&status.to_string()],
        );
        proxy.logged(&format!("status={status}")).await;
    }
    assert_eq!(
        proxy
            .metric("requests_total{kind=\"own\",status=\"4xx\"}")
            .await,
        2.0
    );
}
