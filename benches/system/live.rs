//! What is measured in front of the real Nomad: latency, watchers and the map's requests.

use std::path::Path;

use lab::{Cluster, Protocol::Http1, Proxy, crowd};

use crate::{Goal, Table, contenders, median, ours, recording::LIST, start_ours, time_request};

const ROUNDS: usize = 101;
const WATCHERS: usize = 5000;

#[derive(PartialEq)]
enum Cache {
    Warm,
    NewToken,
    NewProcess,
}

pub async fn measure(cluster: &Cluster, home: &Path, table: &mut Table) {
    let proxy = start_ours(&cluster.url).await;
    let token = format!("X-Nomad-Token: {}", cluster.token);
    assert!(
        lab::cut(&proxy.get(LIST, &cluster.token).await.text())
            .1
            .iter()
            .filter(|field| field["data"].is_object())
            .count()
            == 1000
    );

    let nginx = contenders::unpinned_nginx(&cluster.url, home).await;
    // Nomad has no zstd, so it answers the first of these with gzip.
    let zstd = "gzip, zstd";
    let mut random = fastrand::Rng::with_seed(1);
    for (work, encoding, cache, goal) in [
        (
            "Latency of 1,000 stubs with zstd, against Nomad with gzip",
            zstd,
            Cache::Warm,
            Goal::AtMost(0.7),
        ),
        ("The same, both with gzip", "gzip", Cache::Warm, Goal::None),
        (
            "The same, both uncompressed",
            "identity",
            Cache::Warm,
            Goal::AtMost(1.05),
        ),
        (
            "With gzip, for a new token",
            "gzip",
            Cache::NewToken,
            Goal::None,
        ),
        (
            "Uncompressed, for a new token",
            "identity",
            Cache::NewToken,
            Goal::None,
        ),
        (
            "Uncompressed, in a fresh process",
            "identity",
            Cache::NewProcess,
            Goal::AtMost(1.5),
        ),
    ] {
        let mut rounds = vec![[(0.0, 0.0); 3]; ROUNDS];
        for (number, round) in rounds.iter_mut().enumerate() {
            let fresh = if cache == Cache::NewProcess {
                Some(start_ours(&cluster.url).await)
            } else {
                None
            };
            let urls = [
                &cluster.url,
                &fresh.as_ref().unwrap_or(&proxy).url,
                &nginx.url,
            ];
            // Nomad ignores a bearer beside the token, but to the cache it is another caller.
            let bearer = match cache {
                Cache::NewToken => format!("Authorization: Bearer {encoding}-{number}"),
                _ => "Authorization:".into(),
            };
            let headers = [
                token.as_str(),
                &format!("Accept-Encoding: {encoding}"),
                &bearer,
            ];
            let mut order = if cache == Cache::Warm {
                vec![0, 1, 2]
            } else {
                vec![0, 1]
            };
            random.shuffle(&mut order);
            for way in order {
                round[way] = time_request(&format!("{}{LIST}", urls[way]), &headers).await;
            }
        }
        let milliseconds = |way: usize| median(rounds.iter().map(|round| round[way].0 * 1e3));
        let ratio = |way: usize| median(rounds.iter().map(|round| round[way].0 / round[0].0));
        let peer = if cache == Cache::Warm {
            format!("; plain nginx {:.2}×", ratio(2))
        } else {
            String::new()
        };
        let detail = format!(
            "{:.1} ms; straight to Nomad {:.1} ms{peer}",
            milliseconds(1),
            milliseconds(0)
        );
        table.add(work, ratio(1), "×", goal, detail);
        if encoding != "identity" && cache == Cache::Warm {
            let [(_, direct), (_, through), _] = rounds[0];
            let detail = format!("{:.0} kB; Nomad's {:.0} kB", through / 1e3, direct / 1e3);
            let goal = if encoding == zstd {
                Goal::AtMost(0.9)
            } else {
                Goal::None
            };
            table.add("The size of that body", through / direct, "×", goal, detail);
        }
    }
    watchers(cluster, table).await;
    map_requests(cluster, table).await;
}

async fn watchers(cluster: &Cluster, table: &mut Table) {
    let proxy = Proxy::start(ours(&cluster.url).args(["--max-upstream-connections", "0"])).await;
    let before = proxy.memory("VmRSS");
    let watchers = crowd::watchers(Http1, &proxy.url, cluster, WATCHERS).await;
    lab::eventually("all to be connected", async || {
        (proxy.open_files() > 2 * WATCHERS).then_some(())
    })
    .await;
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    let each = (proxy.memory("VmRSS") - before) * 1000.0 / WATCHERS as f64;
    crowd::wake(cluster, watchers).await;
    table.add(
        "Memory per watcher, of 5,000 with no cap on connections",
        each,
        " kB",
        Goal::AtMost(40.0),
        String::new(),
    );
}

async fn map_requests(cluster: &Cluster, table: &mut Table) {
    let tap = lab::Tap::start(&cluster.url).await;
    let proxy = start_ours(&tap.url).await;
    let mut totals = [0; 2];
    for total in &mut totals {
        let map = proxy
            .get("/_enrich/v1/volumes", &cluster.token)
            .await
            .json();
        assert_eq!(
            map["Volumes"]
                .as_array()
                .unwrap()
                .iter()
                .map(|row| row["Allocations"].as_array().unwrap().len())
                .sum::<usize>(),
            1000
        );
        *total = tap.bodies().len();
    }
    let detail = format!("{} when warm", totals[1] - totals[0]);
    table.add(
        "Requests for the map of 1,000 allocations, cold",
        totals[0] as f64,
        "",
        Goal::AtMost(150.0),
        detail,
    );
}
