//! Reads that fail when the preferred upstream falls sick, beside HAProxy's.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lab::{Cluster, Gate, Proxy};
use tokio::time::sleep;

use crate::{Goal, Table, contenders, ours, start_ours};

const READS: u32 = 100;

/// Five reads a second, by callers who give up after three seconds.
async fn failed_reads(proxy: &Proxy, token: &str) -> f64 {
    let read = async |number: u32| {
        sleep(Duration::from_millis(200) * number).await;
        let request = lab::client()
            .get(format!("{}/v1/jobs", proxy.url))
            .header("x-nomad-token", token);
        request
            .timeout(Duration::from_secs(3))
            .send()
            .await
            .is_ok_and(|response| response.status() == 200)
    };
    join_all((0..READS).map(read))
        .await
        .into_iter()
        .filter(|is_answered| !is_answered)
        .count() as f64
}

/// Both proxies meet the same fault at the same time.
async fn race(upstreams: [&str; 3], token: &str, fault: impl AsyncFnOnce()) -> (f64, f64) {
    let home = tempfile::TempDir::new().unwrap();
    let own = Proxy::start(ours(upstreams[0]).args([
        "--upstream",
        upstreams[1],
        "--upstream",
        upstreams[2],
    ]))
    .await;
    let haproxy = contenders::checking_haproxy(upstreams, home.path()).await;
    sleep(Duration::from_secs(8)).await;
    fault().await;
    tokio::join!(failed_reads(&own, token), failed_reads(&haproxy, token))
}

/// The seconds from the fault until a read is answered by the next upstream, and until a lone proxy
/// is not ready.
async fn cut_off_client(is_killed: bool) -> (f64, f64) {
    let ((mut cluster, nodes), other) = tokio::join!(Cluster::with_nodes(1), Cluster::start());
    let client = &nodes[0].agent.url;
    let pair = Proxy::start(ours(client).args(["--upstream", &other.url])).await;
    let lone = start_ours(client).await;
    sleep(Duration::from_secs(4)).await;
    if is_killed {
        cluster.agent.kill()
    } else {
        cluster.agent.freeze()
    }
    let start = Instant::now();
    let until = async |proxy: &Proxy, target: &str, status: u16| {
        lab::eventually(target, async || {
            (proxy.get(target, &other.token).await.status == status).then_some(())
        })
        .await;
        start.elapsed().as_secs_f64()
    };
    tokio::join!(
        until(&pair, "/v1/jobs", 200),
        until(&lone, "/_enrich/ready", 503)
    )
}

pub async fn measure(table: &mut Table) {
    for (fault, is_killed) in [("frozen", false), ("killed", true)] {
        let (failover, readiness) = cut_off_client(is_killed).await;
        let work = format!("Failover and readiness follow: a client agent's server is {fault}");
        let detail = format!("failover {failover:.1} s; readiness {readiness:.1} s");
        table.add(
            &work,
            failover.max(readiness),
            " s",
            Goal::AtMost(3.0),
            detail,
        );
    }

    let (mut cluster, mut others) = Cluster::of_servers(3).await;
    let token = cluster.token.clone();
    let leader = cluster.get("/v1/status/leader").await;
    let mut servers: Vec<_> = others.iter_mut().chain([&mut cluster.agent]).collect();
    servers.sort_by_key(|server| leader != format!("127.0.0.1:{}", server.ports.rpc));
    let urls: Vec<String> = servers.iter().map(|server| server.url.clone()).collect();
    let mut add = |fault: &str, (own, haproxy): (f64, f64), goal: Option<f64>| {
        let work = format!("Failed reads of {READS}: the preferred server {fault}");
        table.add(
            &work,
            own,
            "",
            Goal::AtMost(goal.unwrap_or(haproxy)),
            format!("HAProxy {haproxy}"),
        );
    };

    let alone = Cluster::leaderless_server().await;
    add(
        "has no leader",
        race([&alone.url, &urls[0], &urls[1]], &token, async || {}).await,
        Some(0.0),
    );
    let mut gate = Gate::start(&urls[2]);
    add(
        "drops connection attempts",
        race(
            [&gate.url.clone(), &urls[0], &urls[1]],
            &token,
            async || gate.shut().await,
        )
        .await,
        Some(5.0),
    );
    add(
        "is frozen",
        race([&urls[2], &urls[0], &urls[1]], &token, async || {
            servers[2].freeze()
        })
        .await,
        Some(15.0),
    );
    servers[2].thaw();
    add(
        "is killed, and led",
        race([&urls[0], &urls[1], &urls[2]], &token, async || {
            servers[0].kill()
        })
        .await,
        None,
    );
}
