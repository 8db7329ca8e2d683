//! Instructions per request, as callgrind counts them. Unlike time, the count hardly varies between
//! runs.

use std::process::Command;

use lab::Proxy;
use tempfile::TempDir;

use crate::{
    Goal, Table, contenders,
    race::TOKEN,
    recording::{FULL, LIST, SMALL},
};

/// For a whole run of the proxy with so many requests, one after the other on one connection.
async fn count(origin: &str, path: &str, requests: usize) -> f64 {
    let ours = crate::ours(origin);
    let mut valgrind = Command::new("valgrind");
    valgrind
        .env("RUST_LOG", "warn")
        .args(["--tool=callgrind", "--callgrind-out-file=/dev/null"]);
    let proxy = Proxy::start(valgrind.arg(ours.get_program()).args(ours.get_args())).await;
    let client = lab::client();
    for _ in 0..requests {
        let request = client
            .get(format!("{}{path}", proxy.url))
            .header("x-nomad-token", TOKEN);
        assert_eq!(lab::send(request).await.status, 200);
    }
    proxy.terminate();
    proxy
        .logged("Collected")
        .await
        .rsplit(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

pub async fn measure(recording: &TempDir, table: &mut Table) {
    let origin = contenders::origin(recording.path()).await;
    for (work, path, requests) in [
        ("Instructions for a small response", SMALL, 1000),
        ("Instructions for one allocation", FULL, 1000),
        ("Instructions for 1,000 stubs, warm", LIST, 20),
    ] {
        // The difference leaves out the start, the first lookups and the end.
        let once = count(&origin.url, path, requests).await;
        let twice = count(&origin.url, path, 2 * requests).await;
        let thousands = (twice - once) / requests as f64 / 1000.0;
        table.add(work, thousands, " thousand", Goal::None, String::new());
    }
}
