//! What is measured in front of the real Nomad: latency, watchers and the map's requests.

use lab::{Cluster, Proxy, crowd};

use crate::{Goal, Table, median, ours, recording::LIST, start_ours, time_request};

const PAIRS: usize = 61;
const WATCHERS: usize = 5000;

pub async fn measure(cluster: &Cluster, table: &mut Table) {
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

    for (work, encoding, is_cold, goal) in [
        ("Latency of 1,000 stubs, warm, gzip", "gzip", false, 0.8),
        ("The same, uncompressed", "identity", false, 1.05),
        ("The same, cold cache, gzip", "gzip", true, 4.0),
        ("The same, cold cache, uncompressed", "identity", true, 4.0),
    ] {
        let mut pairs = Vec::new();
        for number in 0..PAIRS {
            // Nomad ignores a bearer beside the token, but to the cache it is another caller.
            let bearer =
                if is_cold { format!("Authorization: Bearer {encoding}-{number}") } else { "Authorization:".into() };
            let headers = [token.as_str(), &format!("Accept-Encoding: {encoding}"), &bearer];
            let mut urls = [&proxy.url, &cluster.url];
            urls.rotate_left(number % 2);
            let mut pair = [
                time_request(&format!("{}{LIST}", urls[0]), &headers).await,
                time_request(&format!("{}{LIST}", urls[1]), &headers).await,
            ];
            pair.rotate_left(number % 2);
            pairs.push(pair);
        }
        let [through, direct] = [0, 1].map(|side| median(pairs.iter().map(|pair| pair[side].0 * 1e3)));
        let ratio = median(pairs.iter().map(|[through, direct]| through.0 / direct.0));
        table.add(work, ratio, "×", Goal::AtMost(goal), format!("{through:.1} ms; straight to Nomad {direct:.1} ms"));
        if encoding == "gzip" && !is_cold {
            let [(_, through), (_, direct)] = pairs[0];
            let detail = format!("{:.0} kB; Nomad's {:.0} kB", through / 1e3, direct / 1e3);
            table.add("The size of that body", through / direct, "×", Goal::AtMost(1.3), detail);
        }
    }
    watchers(cluster, table).await;
    map_requests(cluster, table).await;
    map_time(cluster, &proxy, table).await;
}

async fn map_time(cluster: &Cluster, proxy: &Proxy, table: &mut Table) {
    const LISTS: [&str; 6] =
        ["allocations?task_states=false", "jobs", "nodes", "namespaces", "volumes?type=csi", "volumes?type=host"];
    let (url, token) = (format!("{}/_enrich/v1/volumes", proxy.url), format!("X-Nomad-Token: {}", cluster.token));
    let (mut maps, mut polls) = (Vec::new(), Vec::new());
    for _ in 0..21 {
        let tagged =
            lab::send(lab::client().get(&url).header("x-nomad-token", &cluster.token).header("if-none-match", "none"))
                .await;
        let tag = format!("If-None-Match: {}", tagged.headers["etag"].to_str().unwrap());
        let mut lists = 0.0;
        for list in LISTS {
            lists += time_request(&format!("{}/v1/{list}", cluster.url), &[&token]).await.0 * 1e3;
        }
        let map = time_request(&url, &[&token]).await.0 * 1e3;
        maps.push((map, lists));
        polls.push((time_request(&url, &[&token, &tag]).await.0 * 1e3, map));
    }
    for (work, pairs, goal) in [
        ("The map of 1,000 allocations, warm, against Nomad's own lists", maps, 1.5),
        ("That map polled again, with nothing changed", polls, 0.1),
    ] {
        let [ratio, ours, other] = crate::compare(&pairs);
        table.add(work, ratio, "×", Goal::AtMost(goal), format!("{ours:.1} ms and {other:.1} ms"));
    }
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
