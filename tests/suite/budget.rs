//! Nomad's limit of 100 connections per address, on a stock Nomad with default flags.

use futures_util::future::join_all;
use lab::{
    Cluster, Options, Proxy, Wire, crowd,
    jobs::{self, per_alloc},
};
use serde_json::json;

use crate::{assert_holds, data_volume, proxy, proxy_with};

const LONG: &str = "upstream_connections{class=\"long\"}";

async fn with_a_job(options: Options) -> Cluster {
    let cluster = Cluster::with(options).await;
    cluster.run(&jobs::job("default", "web", 2, json!({ "data": per_alloc("host", "data") }))).await;
    cluster
}

fn assert_nomad_refused_nobody(cluster: &Cluster) {
    assert!(!cluster.log().contains("Too many concurrent connections"));
}

async fn burst(proxy: &Proxy, token: &str) {
    crowd::allow_many_files();
    let client = lab::client();
    // A different bearer beside the token gives each request a cache of its own, and so a lookup.
    let request = |number: usize| {
        client.get(format!("{}/v1/allocations", proxy.url)).header("x-nomad-token", token).bearer_auth(number)
    };
    for reply in join_all((0..1000).map(|number| lab::send(request(number)))).await {
        assert_eq!(reply.status, 200, "{}", reply.text());
        assert!(data_volume(&reply.json()[0]).is_string());
    }
}

#[tokio::test]
async fn watchers_take_eighty_and_a_burst_still_succeeds() {
    let cluster = with_a_job(Options::default()).await;
    let proxy = proxy(&cluster.url).await;
    burst(&proxy, &cluster.token).await;

    let watchers = crowd::watchers(&proxy.url, &cluster, 79).await;
    let mut stream = Wire::get(&proxy.url, "/v1/event/stream", &format!("X-Nomad-Token: {}\r\n", cluster.token)).await;
    stream.until("{}").await;
    proxy.metric_reaches(LONG, 80.0).await;
    for target in ["/v1/jobs?index=999999", "/v1/event/stream"] {
        let refused = proxy.get(target, &cluster.token).await;
        assert_eq!(refused.status, 429);
        assert_holds(&refused.text(), &["nomad-enrich: ", "http_max_conns_per_client", "--max-upstream-connections"]);
    }
    burst(&proxy, &cluster.token).await;
    crowd::wake(&cluster, watchers).await;
    assert_nomad_refused_nobody(&cluster);
}

#[tokio::test]
async fn a_crowd_that_has_left_frees_sixty_slots() {
    let cluster = Cluster::start().await;
    let proxy = proxy(&cluster.url).await;
    // Apart, so that none of the first twenty finds a later one's slot taken.
    let mut crowd = crowd::watchers(&proxy.url, &cluster, 20).await;
    proxy.metric_reaches(LONG, 20.0).await;
    crowd.extend(crowd::watchers(&proxy.url, &cluster, 60).await);
    // By their third slice they wait the longest.
    lab::eventually("the third slice", async || (proxy.metric("slices_total").await >= 120.0).then_some(())).await;
    drop(crowd);
    proxy.metric_reaches("upstream_abandoned_connections", 80.0).await;
    assert_eq!(proxy.get("/v1/jobs?index=999999", &cluster.token).await.status, 429, "abandoned queries count");

    // How long a slice lasts is tested apart. Unsliced, these would be held for five minutes.
    proxy.metric_reaches(LONG, 20.0).await;
    let newcomers = crowd::watchers(&proxy.url, &cluster, 60).await;
    proxy.metric_reaches(LONG, 80.0).await;
    crowd::wake(&cluster, newcomers).await;
    assert_nomad_refused_nobody(&cluster);
}

/// Twenty pages each are enough to break a plain proxy twice over. The soak runs for ten minutes.
#[tokio::test]
async fn two_people_browse_beside_thirty_watchers() {
    let cluster = with_a_job(Options::default()).await;
    let proxy = proxy(&cluster.url).await;
    let watchers = crowd::watchers(&proxy.url, &cluster, 30).await;
    let person = async || crowd::browse(&proxy.url, &cluster.token, 20).await;
    assert_eq!(tokio::join!(person(), person()), (Vec::new(), Vec::new()));
    crowd::wake(&cluster, watchers).await;
    assert_nomad_refused_nobody(&cluster);
}

#[tokio::test]
async fn five_thousand_watchers_wake_with_both_limits_lifted() {
    crowd::allow_many_files();
    let cluster =
        Cluster::with(Options { extra_hcl: "limits { http_max_conns_per_client = 0 }", ..Options::default() }).await;
    let proxy = proxy_with(&cluster.url, &["--max-upstream-connections", "0"]).await;
    let watchers = crowd::watchers(&proxy.url, &cluster, 5000).await;
    proxy.metric_reaches(LONG, 5000.0).await;
    crowd::wake(&cluster, watchers).await;
}

#[tokio::test]
async fn sliced_watchers_of_missing_jobs_and_the_job_list_wait_their_time() {
    let cluster = with_a_job(Options::default()).await;
    let proxy = proxy(&cluster.url).await;
    let _crowd = crowd::watchers(&proxy.url, &cluster, 20).await;
    proxy.metric_reaches(LONG, 20.0).await;
    let statuses = lab::client().post(format!("{}/v1/jobs/statuses?index=999999&wait=5s", proxy.url));
    let statuses = statuses
        .header("x-nomad-token", &cluster.token)
        .json(&json!({ "Jobs": [{ "ID": "web", "Namespace": "default" }] }));
    let (missing, statuses, never_blocks) = tokio::join!(
        proxy.get("/v1/job/absent?index=999999&wait=5s", &cluster.token),
        lab::send(statuses),
        proxy.get("/v1/acl/token/self?index=999999", &cluster.token),
    );
    assert_eq!((missing.status, never_blocks.status, &statuses.json()[0]["ID"]), (404, 200, &json!("web")));
    assert_eq!(proxy.metric("slices_total").await, 2.0);
}
