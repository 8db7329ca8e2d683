//! What is measured in front of the real Nomad: latency, watchers and the map's requests.

use std::path::Path;

use lab::{Cluster, Proxy, crowd};

use crate::{Goal, Table, contenders, median, ours, recording::LIST, start_ours, time_request};

const ROUNDS: usize = 101;
const WATCHERS: usize = 5000;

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
    let mut random = fastrand::Rng::with_seed(1);
    for (work, encoding, is_cold, goal) in [
        ("Latency of 1,000 stubs, warm, gzip", "gzip", false, 0.8),
        ("The same, uncompressed", "identity", false, 1.05),
        ("The same, cold cache, gzip", "gzip", true, 4.0),
        ("The same, cold cache, uncompressed", "identity", true, 4.0),
    ] {
        let urls = &[&cluster.url, &proxy.url, &nginx.url][..if is_cold { 2 } else { 3 }];
        let mut rounds = vec![[(0.0, 0.0); 3]; ROUNDS];
        for (number, round) in rounds.iter_mut().enumerate() {
            // Nomad ignores a bearer beside the token, but to the cache it is another caller.
            let bearer =
                if is_cold { format!("Authorization: Bearer {encoding}-{number}") } else { "Authorization:".into() };
            let headers = [token.as_str(), &format!("Accept-Encoding: {encoding}"), &bearer];
            let mut order: Vec<usize> = (0..urls.len()).collect();
            random.shuffle(&mut order);
            for way in order {
                round[way] = time_request(&format!("{}{LIST}", urls[way]), &headers).await;
            }
        }
        let milliseconds = |way: usize| median(rounds.iter().map(|round| round[way].0 * 1e3));
        let ratio = |way: usize| median(rounds.iter().map(|round| round[way].0 / round[0].0));
        let peer = if is_cold { String::new() } else { format!("; plain nginx {:.2}×", ratio(2)) };
        let detail = format!("{:.1} ms; straight to Nomad {:.1} ms{peer}", milliseconds(1), milliseconds(0));
        table.add(work, ratio(1), "×", Goal::AtMost(goal), detail);
        if encoding == "gzip" && !is_cold {
            let [(_, direct), (_, through), _] = rounds[0];
            let detail = format!("{:.0} kB; Nomad's {:.0} kB", through / 1e3, direct / 1e3);
            table.add("The size of that body", through / direct, "×", Goal::AtMost(1.3), detail);
        }
    }
    watchers(cluster, table).await;
    map_requests(cluster, table).await;
}

async fn watchers(cluster: &Cluster, table: &mut Table) {
    let proxy = Proxy::start(ours(&cluster.url).args(["--max-upstream-connections", "0"])).await;
    let before = proxy.memory("VmRSS");
    let watchers = crowd::watchers(&proxy.url, cluster, WATCHERS).await;
    lab::eventually("all to be connected", async || (proxy.open_files() > 2 * WATCHERS).then_some(())).await;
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
        let map = proxy.get("/_enrich/v1/volumes", &cluster.token).await.json();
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
    table.add("Requests for the map of 1,000 allocations, cold", totals[0] as f64, "", Goal::AtMost(150.0), detail);
}
