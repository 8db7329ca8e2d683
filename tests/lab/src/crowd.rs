//! Callers in numbers: watchers that stay, and people who browse.

use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};

use crate::{Cluster, Pending, Protocol, Wire, eventually, get, jobs};

const PAGE_TIME: Duration = Duration::from_millis(1200);

pub fn allow_many_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )
    .unwrap();
}

/// Blocking queries that nothing wakes but [`wake`].
pub async fn watchers(
    protocol: Protocol,
    url: &str,
    cluster: &Cluster,
    count: usize,
) -> Vec<Pending> {
    let now = get(format!("{}/v1/namespaces", cluster.url), &cluster.token).await;
    let index = now.header("x-nomad-index").unwrap();
    protocol.get(
        count,
        &format!("{url}/v1/namespaces?index={index}"),
        &cluster.token,
    )
}

/// Makes a change, and checks that it is the one answer that each watcher gets.
pub async fn wake(cluster: &Cluster, watchers: Vec<Pending>) {
    let name = format!("woken-{}", fastrand::u32(..));
    cluster
        .api(
            "PUT",
            &format!("/v1/namespace/{name}"),
            json!({ "Name": name }),
        )
        .await;
    for watcher in watchers {
        let reply = watcher.reply().await;
        assert!(
            reply.status == 200 && reply.text().contains(&name),
            "{}",
            reply.text()
        );
    }
}

/// Opens a page every 1.2 seconds, each with a list and five watchers, and leaves the last page's
/// watchers behind. Returns the failures.
pub async fn browse(url: &str, token: &str, pages: usize) -> Vec<String> {
    let mut failures = Vec::new();
    for _ in 0..pages {
        let next_page = tokio::time::Instant::now() + PAGE_TIME;
        let mut watchers = Vec::new();
        for list in ["jobs", "allocations", "nodes", "evaluations", "deployments"] {
            watchers.push(
                Wire::get(
                    url,
                    &format!("/v1/{list}?index=99999999"),
                    &format!("X-Nomad-Token: {token}\r\n"),
                )
                .await,
            );
        }
        let list = get(format!("{url}/v1/allocations"), token).await;
        failures.extend((list.status != 200).then(|| list.text()));
        for watcher in &mut watchers {
            failures.extend(
                tokio::time::timeout_at(next_page, watcher.head())
                    .await
                    .ok(),
            );
        }
        tokio::time::sleep_until(next_page).await;
    }
    failures
}

/// Opens an exec session that waits for input, and returns it with the head of its answer.
pub async fn exec(url: &str, token: &str, allocation: &str) -> (Wire, String) {
    let target = format!(
        "/v1/client/allocation/{allocation}/exec?task=main&tty=false&command={}",
        crate::escape(r#"["/bin/cat"]"#)
    );
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: MDEyMzQ1Njc4OWFiY2RlZg==";
    let mut session = Wire::get(
        url,
        &target,
        &format!("X-Nomad-Token: {token}\r\n{upgrade}\r\n"),
    )
    .await;
    let head = session.head().await;
    (session, head)
}

/// Sends a GET over a connection that takes in next to nothing until it is read.
pub async fn stalled_reader(url: &str, target: &str, token: &str) -> Wire {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(64 << 10).unwrap();
    let mut wire = Wire::new(
        socket
            .connect(url.rsplit('/').next().unwrap().parse().unwrap())
            .await
            .unwrap(),
    );
    wire.send(format!(
        "GET {target} HTTP/1.1\r\nHost: lab\r\nX-Nomad-Token: {token}\r\nConnection: close\r\n\r\n"
    ))
    .await;
    wire
}

/// Announces a body, with a token of its own, and sends only its first byte.
pub async fn slow_upload(url: &str, token: usize, size: usize) -> Wire {
    let mut wire = Wire::connect(url).await;
    wire.send(format!(
        "POST /v1/jobs HTTP/1.1\r\nHost: lab\r\nX-Nomad-Token: {token}\r\nContent-Length: {size}\r\n\r\n{{"
    ))
    .await;
    wire
}

/// Runs an allocation with a file of this size. Returns what follows `client/fs/cat/` in its
/// target.
pub async fn large_file(cluster: &Cluster, size: u64) -> String {
    let script = format!("truncate -s {size} local/large; exec sleep 86400");
    let stub = cluster
        .run(&jobs::scripted(
            jobs::job("default", "files", 1, json!({})),
            &script,
        ))
        .await
        .remove(0);
    let file = format!("{}?path=main/local/large", stub["ID"].as_str().unwrap());
    let stat = format!("/v1/client/fs/stat/{file}");
    eventually("the file", async || {
        (cluster.try_api("GET", &stat, Value::Null).await.ok()?["Size"] == size).then_some(())
    })
    .await;
    file
}
