//! The image, under a real memory limit.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use lab::{
    Container, Image, Mock, Pending,
    Protocol::{Http1, Http2},
    Wire, reply,
    synthetic::Synthetic,
};
use tokio::{
    io::AsyncWriteExt,
    net::TcpSocket,
    time::{sleep, timeout},
};

use crate::{Goal, Table, scale, time_request};

const LOAD_TIME: Duration = Duration::from_secs(40);

async fn serve() -> Mock {
    let large = Synthetic {
        jobs: 500,
        allocations: 5000,
    };
    let list = Bytes::from(large.list(true));
    let file = Bytes::from(vec![b'x'; 100 << 20]);
    Mock::start(move |request| {
        let list = list.clone();
        let file = file.clone();
        async move {
            if request.parameter("index").is_some() {
                sleep(Duration::from_secs(2)).await;
                return reply(200, &[("x-nomad-index", "7")], "[]");
            }
            match (request.path.as_str(), request.query.as_str()) {
                ("/v1/allocations", "large") => reply(200, &[], list),
                ("/v1/operator/snapshot", _) => reply(200, &[], file),
                _ if request.method == "POST" => reply(200, &[], "{}"),
                _ => Synthetic {
                    jobs: 500,
                    allocations: 1000,
                }
                .answer(&request),
            }
        }
    })
    .await
}

/// Sends this much, and then neither writes nor reads. A dead proxy is no error here.
async fn stall(url: &str, request: String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(64 << 10).unwrap();
    let Ok(mut stream) = socket
        .connect(url["http://".len()..].parse().unwrap())
        .await
    else {
        return;
    };
    let _ = timeout(LOAD_TIME / 2, stream.write_all(request.as_bytes())).await;
    sleep(LOAD_TIME / 2).await;
}

async fn load(url: &str, nomad: &Mock) {
    let head = |line: &str, token: usize| {
        format!("{line} HTTP/1.1\r\nHost: lab\r\nX-Nomad-Token: {token}\r\n")
    };
    let mut stalled = Vec::new();
    for token in 0..100 {
        stalled.push(head("GET /v1/allocations?large", token) + "\r\n");
        stalled.push(
            head("POST /v1/jobs", token) + "Content-Length: 1000000\r\n\r\n" + &" ".repeat(900_000),
        );
    }
    stalled.extend((0..5).map(|token| head("GET /v1/operator/snapshot", token) + "\r\n"));
    stalled.extend((0..250).map(|token| head("GET /v1/jobs?index=7", token) + "\r\n"));

    let end = Instant::now() + LOAD_TIME;
    let repeat = async |target: &str| {
        while Instant::now() < end {
            let request = lab::client()
                .get(format!("{url}{target}"))
                .header("x-nomad-token", fastrand::u32(..));
            if let Ok(response) = request.header("accept-encoding", "zstd, gzip").send().await {
                let _ = response.bytes().await;
            }
            nomad.take_seen();
            sleep(Duration::from_millis(50)).await;
        }
    };
    let busy = [
        "/v1/allocations?large",
        "/_enrich/v1/volumes",
        "/v1/operator/snapshot",
    ]
    .repeat(3);
    tokio::join!(
        join_all(busy.into_iter().map(repeat)),
        join_all(stalled.into_iter().map(|request| stall(url, request)))
    );
}

/// In MB. `None` once the kernel has killed it.
fn peak(container: &Container) -> Option<f64> {
    let state = container.state();
    (state["Running"] == true)
        .then(|| lab::memory_of(state["Pid"].as_u64().unwrap() as u32, "VmHWM"))
}

pub async fn measure(table: &mut Table) {
    let size = lab::release_file(".image.tar").metadata().unwrap().len();
    table.add(
        "The image, uncompressed",
        size as f64 / 1e6,
        " MB",
        Goal::AtMost(15.0),
        String::new(),
    );

    let image = Image::load();
    let nomad = serve().await;
    let upstream = format!("--env=NOMAD_ADDR={}", nomad.url);
    let options = [
        &upstream,
        "--memory=64m",
        "--memory-swap=64m",
        "--env=NOMAD_ENRICH_THREADS=1",
        "--env=RUST_LOG=error",
    ];
    let control = image
        .run(&[&options[..], &["--env=NOMAD_ENRICH_MEMORY_LIMIT=0"]].concat())
        .await;
    load(&control.url, &nomad).await;
    let fate = peak(&control).map_or("is killed".into(), |peak| format!("takes {peak:.0} MB"));
    drop(control);

    let container = image.run(&options).await;
    load(&container.url, &nomad).await;
    let megabytes = peak(&container).expect("the kernel killed the proxy");
    time_request(&format!("{}/_enrich/v1/volumes", container.url), &[]).await;
    let detail = format!("with `--memory-limit 0` it {fate}");
    table.add(
        "Memory, peak in a container of 64 MiB",
        megabytes,
        " MB",
        Goal::AtMost(64.0),
        detail,
    );
    drop(container);

    let unread_lists = async |url: &str| {
        let url = format!("{url}/v1/allocations?large");
        let lists: Vec<_> = (0..80)
            .flat_map(|token| Http2.get(3, &url, &token.to_string()))
            .collect();
        let _unread = join_all(lists.into_iter().map(Pending::head)).await;
        sleep(Duration::from_secs(5)).await;
        String::new()
    };
    within(
        &image,
        &nomad,
        64,
        "80 HTTP/2 connections with unread lists",
        unread_lists,
        table,
    )
    .await;

    let idle_posters = async |url: &str| {
        let request = "POST /v1/jobs HTTP/1.1\r\nHost: lab\r\nContent-Length: 400000\r\n\r\n"
            .to_owned()
            + &" ".repeat(400_000);
        let mut idle = Vec::new();
        for _ in 0..3000 {
            let mut caller = Wire::connect(url).await;
            caller.send(&request).await;
            caller.until("{}").await;
            nomad.take_seen();
            idle.push(caller);
        }
        String::new()
    };
    within(
        &image,
        &nomad,
        512,
        "3,000 idle connections that have posted 400 kB",
        idle_posters,
        table,
    )
    .await;

    let nomad = scale::serve(Synthetic {
        jobs: 1000,
        allocations: 100_000,
    })
    .await;
    let maps = async |url: &str| {
        let url = format!("{url}/_enrich/v1/volumes");
        let maps = ["a", "b", "c"].map(|token| Http1.get(1, &url, token).remove(0).reply());
        let statuses: Vec<String> = join_all(maps)
            .await
            .iter()
            .map(|map| map.status.to_string())
            .collect();
        format!("they got {}", statuses.join(", "))
    };
    within(
        &image,
        &nomad,
        512,
        "three maps of 100,000 allocations",
        maps,
        table,
    )
    .await;
}

/// `load` returns the row's detail.
async fn within(
    image: &Image,
    nomad: &Mock,
    mebibytes: u32,
    work: &str,
    load: impl AsyncFn(&str) -> String,
    table: &mut Table,
) {
    let options = [
        &format!("--env=NOMAD_ADDR={}", nomad.url),
        &format!("--memory={mebibytes}m"),
        &format!("--memory-swap={mebibytes}m"),
        "--ulimit=nofile=16384:16384",
        "--env=RUST_LOG=error",
    ];
    let container = image.run(&options).await;
    let detail = load(&container.url).await;
    let megabytes = peak(&container).expect("the kernel killed the proxy");
    let work = format!("Memory, peak in {mebibytes} MiB: {work}");
    table.add(
        &work,
        megabytes,
        " MB",
        Goal::AtMost(mebibytes.into()),
        detail,
    );
}
