//! The traps in finding a stub's volumes, on real clusters, with a cold cache and a warm one.

use lab::{
    Cluster, Mock, Proxy,
    jobs::{self, shared},
    reply,
};
use serde_json::{Value, json};

use crate::{data_volume, items, proxy, text};

fn job(namespace: &str, id: &str, count: u64, source: &str) -> Value {
    jobs::job(
        namespace,
        id,
        count,
        json!({ "data": shared("host", source) }),
    )
}

/// `expected` pairs stubs with their volume. Checks a new proxy, twice, and the one given.
async fn assert_volumes(cluster: &Cluster, warm: &Proxy, expected: &[(&Value, &str)]) {
    let cold = proxy(&cluster.url).await;
    for proxy in [&cold, &cold, warm] {
        let list = proxy
            .get("/v1/allocations?namespace=*", &cluster.token)
            .await
            .json();
        for (stub, name) in expected {
            assert_eq!(
                data_volume(
                    items(&list)
                        .iter()
                        .find(|listed| listed["ID"] == stub["ID"])
                        .unwrap()
                ),
                name
            );
        }
    }
    assert!(cold.metric("cache_hits_total").await >= expected.len() as f64);
}

async fn versions_and_namespaces(version: &str) {
    let cluster = Cluster::of_version(version).await;
    let warm = proxy(&cluster.url).await;
    let old = cluster
        .run(&job("default", "web", 1, "data[0]"))
        .await
        .remove(0);
    let twin = cluster
        .run(&job("prod", "web", 1, "data[2]"))
        .await
        .remove(0);
    assert_volumes(&cluster, &warm, &[(&old, "data[0]"), (&twin, "data[2]")]).await;

    let mut changed = job("default", "web", 1, "data[1]");
    let new = cluster.run(&changed).await.remove(0);
    assert_volumes(&cluster, &warm, &[(&old, "data[0]"), (&new, "data[1]")]).await;
    for priority in 51..58 {
        changed["Priority"] = json!(priority);
        assert_eq!(
            cluster.run(&changed).await[0]["ID"],
            new["ID"],
            "it is updated in place"
        );
    }
    let history = cluster.get("/v1/job/web/versions").await;
    assert!(
        items(&history["Versions"])
            .iter()
            .all(|job| job["Version"] != 0)
    );
    assert_volumes(
        &cluster,
        &warm,
        &[(&old, "data[0]"), (&new, "data[1]"), (&twin, "data[2]")],
    )
    .await;

    if !cluster.is_at_least(1, 7) {
        cluster
            .api(
                "DELETE",
                "/v1/job/web?namespace=prod&purge=true",
                Value::Null,
            )
            .await;
        lab::eventually("the purged job to stop", async || {
            (cluster
                .get(&format!("/v1/allocation/{}", text(&twin["ID"])))
                .await["ClientStatus"]
                == "complete")
                .then_some(())
        })
        .await;
        let reborn = cluster
            .run(&job("prod", "web", 1, "shared"))
            .await
            .remove(0);
        assert_eq!(reborn["JobVersion"], twin["JobVersion"]);
        assert_volumes(&cluster, &warm, &[(&twin, "data[2]"), (&reborn, "shared")]).await;
    }
}

#[tokio::test]
async fn old_versions_twins_and_purged_jobs_on_nomad_1_3() {
    versions_and_namespaces("1.3.14").await;
}

#[tokio::test]
async fn old_versions_twins_and_purged_jobs_on_nomad_1_6() {
    versions_and_namespaces("1.6.3").await;
}

#[tokio::test]
async fn old_versions_and_twins_on_nomad_1_9() {
    versions_and_namespaces("1.9.7").await;
}

#[tokio::test]
async fn old_versions_and_twins_on_nomad_1_11() {
    versions_and_namespaces(lab::CURRENT).await;
}

#[tokio::test]
async fn lookups_go_to_the_region_that_was_named() {
    let cluster = Cluster::start().await;
    cluster.run(&job("default", "web", 1, "shared")).await;
    let neighbour = cluster.neighbour().await;
    let list = proxy(&neighbour.url)
        .await
        .get("/v1/allocations?region=global", &cluster.token)
        .await
        .json();
    assert_eq!(
        list[0]["ResolvedVolumes"]["data"]["UIPath"],
        format!("/ui/clients/{}?region=global", cluster.node_id)
    );
}

#[tokio::test]
async fn allocations_may_change_or_vanish_between_the_list_and_the_lookup() {
    let cluster = Cluster::start().await;
    let mut updated = job("default", "updated", 2, "data[0]");
    cluster.run(&updated).await;
    cluster
        .run(&job("default", "collected", 1, "data[1]"))
        .await;
    // The relay serves the list as it was, and lets lookups see the cluster as it is.
    let list = cluster.get("/v1/allocations").await;
    let url = cluster.url.clone();
    let token = cluster.token.clone();
    let relay = Mock::start(move |request| {
        let list = list.clone();
        let url = url.clone();
        let token = token.clone();
        async move {
            let Some(id) = request.lookup() else {
                return lab::json(&list);
            };
            let answer = lab::get(format!("{url}/v1/allocation/{id}"), &token).await;
            reply(answer.status, &[], answer.body)
        }
    })
    .await;
    updated["Priority"] = json!(60);
    cluster.run(&updated).await;
    cluster.stop("default", "collected").await;
    cluster
        .api("DELETE", "/v1/job/collected?purge=true", Value::Null)
        .await;

    let proxy = proxy(&relay.url).await;
    for _ in 0..2 {
        for stub in items(&proxy.get("/v1/allocations", "").await.json()) {
            assert_eq!(
                *data_volume(stub),
                if stub["JobID"] == "updated" {
                    json!("data[0]")
                } else {
                    Value::Null
                }
            );
        }
        assert_eq!(
            relay.take_lookups(),
            3,
            "an answer for another job version is not cached"
        );
    }
    assert_eq!(proxy.metric("nulls_total{cause=\"gone\"}").await, 2.0);
}

#[tokio::test]
async fn a_token_that_may_not_read_the_job_gets_null() {
    let cluster = Cluster::start().await;
    let proxy = proxy(&cluster.url).await;
    let volume = cluster.host_volume("default", "dyn").await;
    cluster.run(&job("default", "web", 1, "dyn")).await;
    let rules =
        |more| format!(r#"namespace "default" {{ capabilities = ["host-volume-read"{more}] }}"#);
    let token = cluster.token_with("reader", &rules("")).await;
    let target = format!("/v1/volume/host/{}", text(&volume["ID"]));
    let field = async |token: &str| {
        proxy.get(&target, token).await.json()["Allocations"][0]
            .get("ResolvedVolumes")
            .unwrap()
            .clone()
    };

    assert_eq!(
        data_volume(&proxy.get("/v1/allocations", &cluster.token).await.json()[0]),
        "dyn"
    );
    assert_eq!(field(&token).await, Value::Null);
    assert_eq!(field(&cluster.token).await["data"]["VolumeName"], "dyn");

    cluster.set_policy("reader", &rules(", \"read-job\"")).await;
    let as_bearer = lab::client()
        .get(format!("{}/v1/allocations", proxy.url))
        .bearer_auth(&token);
    assert_eq!(data_volume(&lab::send(as_bearer).await.json()[0]), "dyn");
    assert_eq!(
        data_volume(&proxy.get("/v1/allocations", &token).await.json()[0]),
        "dyn"
    );
    assert_eq!(field(&token).await["data"]["VolumeName"], "dyn");

    cluster.set_policy("reader", &rules("")).await;
    assert_eq!(field(&token).await, Value::Null);
    assert_eq!(proxy.get("/v1/allocations", &token).await.status, 403);
    assert_eq!(proxy.metric("nulls_total{cause=\"denied\"}").await, 2.0);
}
