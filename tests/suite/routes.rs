//! Every enriched route, on every tested Nomad: the right field, and Nomad's bytes around it.

use std::collections::HashMap;

use lab::{
    Cluster, Proxy, Tap, cut, escape,
    jobs::{self, per_alloc, shared},
};
use serde_json::{Value, json};

use crate::{items, proxy, schema::Schema, text};

struct Checker<'a> {
    cluster: &'a Cluster,
    tap: Tap,
    proxy: Proxy,
    schema: Schema,
}

/// Every object that looks like an allocation, wherever it is.
fn allocations_in<'a>(value: &'a Value, found: &mut Vec<&'a Value>) {
    match value {
        Value::Object(members)
            if members.contains_key("TaskGroup") && members.contains_key("ClientStatus") =>
        {
            found.push(value)
        }
        Value::Object(members) => members
            .values()
            .for_each(|member| allocations_in(member, found)),
        Value::Array(values) => values.iter().for_each(|value| allocations_in(value, found)),
        _ => {}
    }
}

impl Checker<'_> {
    /// Returns how many allocations the answer holds.
    async fn verify(&self, what: &str, answer: &str, is_whole: bool) -> usize {
        let (rest, fields) = cut(answer);
        let fits = |sent: &Vec<u8>| {
            sent.strip_prefix(rest.as_bytes())
                .is_some_and(|more| more.is_empty() || !is_whole)
        };
        assert!(
            self.tap.bodies().iter().any(fits),
            "{what}: not Nomad's bytes"
        );
        let documents: Vec<Value> = serde_json::Deserializer::from_str(answer)
            .into_iter()
            .map(Result::unwrap)
            .collect();
        let mut allocations = Vec::new();
        documents
            .iter()
            .for_each(|document| allocations_in(document, &mut allocations));
        assert_eq!(fields.len(), allocations.len(), "{what}");

        let mut expected = HashMap::new();
        for allocation in &allocations {
            let id = text(&allocation["ID"]);
            if !expected.contains_key(id) {
                expected.insert(
                    id,
                    expected_names(&self.cluster.get(&format!("/v1/allocation/{id}")).await),
                );
            }
            let field = allocation["ResolvedVolumes"]
                .as_object()
                .unwrap_or_else(|| panic!("{what}: null for {id}"));
            let names: Value = field
                .iter()
                .map(|(alias, volume)| (alias, volume["VolumeName"].clone()))
                .collect();
            assert_eq!(names, expected[id], "{what}");
        }
        allocations.len()
    }

    /// Cold and warm, compact and pretty, plain and compressed.
    async fn check(&self, method: &str, target: &str, body: Value, at_least: usize) {
        for (pretty, encoding) in [("", "identity"), ("", "gzip"), ("&pretty", "deflate")] {
            let url = format!(
                "{}/v1/{target}{}{pretty}",
                self.proxy.url,
                if target.contains('?') { "" } else { "?" }
            );
            let request = lab::client()
                .request(method.parse().unwrap(), url)
                .header("x-nomad-token", &self.cluster.token);
            let request = if body.is_null() {
                request
            } else {
                request.json(&body)
            };
            let reply = lab::send(request.header("accept-encoding", encoding)).await;
            assert_eq!(reply.status, 200, "{target}: {}", reply.text());
            assert!(reply.header("x-nomad-index").is_some(), "{target}");
            let path = target.split('?').next().unwrap().replace("%2F", "/");
            self.schema
                .assert_fits(&format!("/v1/{path}"), &reply.json());
            let count = self.verify(target, &reply.text(), true).await;
            assert!(count >= at_least, "{target} holds {count} allocations");
        }
    }

    async fn get(&self, target: &str, at_least: usize) {
        self.check("GET", target, Value::Null, at_least).await;
    }

    /// Replays a topic from its start, up to the line that holds `until`.
    async fn events(&self, topic: &str, until: &str) {
        let url = format!(
            "{}/v1/event/stream?index=1&namespace=*&topic={topic}",
            self.proxy.url
        );
        let mut response = lab::client()
            .get(url)
            .header("x-nomad-token", &self.cluster.token)
            .send()
            .await
            .unwrap();
        let mut stream = Vec::new();
        while !(stream.ends_with(b"\n") && String::from_utf8_lossy(&stream).contains(until)) {
            stream.extend(response.chunk().await.unwrap().unwrap());
        }
        let stream = str::from_utf8(&stream).unwrap();
        for line in stream.lines().filter(|line| !line.is_empty()) {
            self.schema
                .assert_fits("/v1/event/stream", &serde_json::from_str(line).unwrap());
        }
        assert!(self.verify(topic, stream, false).await > 0);
    }
}

/// The jobs below are named so that the answer is known without the naming rule.
fn expected_names(allocation: &Value) -> Value {
    match text(&allocation["Name"]) {
        "web.app[0]" => json!({ "data": "webdata[0]", "shared": "shared" }),
        "web.app[1]" => json!({ "data": "webdata[1]", "shared": "shared" }),
        "a/b.app[0]" => json!({ "data": "data[1]" }),
        "allocations.app[0]" | "victim.app[0]" => json!({ "data": "data[2]" }),
        "dynamic.app[0]" => json!({ "data": "dyn" }),
        _ => json!({}),
    }
}

async fn every_route(version: &str) {
    if !lab::has_root() {
        return;
    }
    let cluster = Cluster::of_version(version).await;
    cluster.start_csi().await;
    for id in ["webdata[0]", "webdata[1]"] {
        cluster.csi_volume("prod", id, Value::Null).await;
    }
    let mut web = jobs::job(
        "prod",
        "web",
        2,
        json!({ "data": per_alloc("csi", "webdata"), "shared": shared("host", "shared") }),
    );
    web["TaskGroups"][0]["Update"] = json!({ "MaxParallel": 2 });
    let stub = cluster.run(&web).await.remove(0);
    cluster
        .run(&jobs::job(
            "default",
            "a/b",
            1,
            json!({ "data": shared("host", "data[1]") }),
        ))
        .await;
    cluster
        .run(&jobs::job(
            "default",
            "allocations",
            1,
            json!({ "data": shared("host", "data[2]") }),
        ))
        .await;
    let tap = Tap::start(&cluster.url).await;
    let proxy = proxy(&tap.url).await;
    let checker = Checker {
        cluster: &cluster,
        schema: Schema::of(&proxy).await,
        proxy,
        tap,
    };

    let deployment = cluster.get("/v1/job/web/deployment?namespace=prod").await;
    for (target, count) in [
        (format!("allocation/{}", text(&stub["ID"])), 1),
        (format!("node/{}/allocations", cluster.node_id), 5),
        ("allocations?namespace=*".into(), 5),
        (
            "allocations?namespace=*&resources=true&reverse=true&stale&region=global&index=1"
                .into(),
            5,
        ),
        (
            format!(
                "allocations?namespace=prod&task_states=false&filter={}",
                escape("Name == \"web.app[1]\"")
            ),
            1,
        ),
        ("job/web/allocations?namespace=prod".into(), 2),
        ("job/a/b/allocations".into(), 1),
        ("job/a%2Fb%2Fallocations".into(), 1),
        ("job/allocations/allocations".into(), 1),
        (
            format!(
                "evaluation/{}/allocations?namespace=prod",
                text(&stub["EvalID"])
            ),
            2,
        ),
        (
            format!(
                "deployment/allocations/{}?namespace=prod",
                text(&deployment["ID"])
            ),
            2,
        ),
        (format!("plugin/csi/{}", lab::PLUGIN_ID), 1),
        ("volume/csi/webdata%5B1%5D?namespace=prod".into(), 1),
    ] {
        checker.get(&target, count).await;
    }
    let job = checker
        .proxy
        .get("/v1/job/allocations", &cluster.token)
        .await;
    assert_eq!(
        (
            checker
                .verify("a job named allocations", &job.text(), true)
                .await,
            &job.json()["ID"]
        ),
        (0, &json!("allocations"))
    );
    let first = checker
        .proxy
        .get("/v1/allocations?namespace=prod&per_page=1", &cluster.token)
        .await;
    checker
        .get(
            &format!(
                "allocations?namespace=prod&per_page=1&next_token={}",
                first.header("x-nomad-nexttoken").unwrap()
            ),
            1,
        )
        .await;
    checker.events("Allocation", "allocations.app[0]").await;
    if cluster.is_at_least(1, 10) {
        let volume = cluster.host_volume("default", "dyn").await;
        cluster
            .run(&jobs::job(
                "default",
                "dynamic",
                1,
                json!({ "data": shared("host", "dyn") }),
            ))
            .await;
        checker
            .get(&format!("volume/host/{}", text(&volume["ID"])), 1)
            .await;
    }
    preemption(&checker).await;
}

async fn preemption(checker: &Checker<'_>) {
    let cluster = checker.cluster;
    let preempt = json!({ "PreemptionConfig": { "ServiceSchedulerEnabled": true } });
    cluster
        .api("PUT", "/v1/operator/scheduler/configuration", preempt)
        .await;
    let greedy = |namespace, id, priority: u32, volumes| {
        let mut job = jobs::merged(
            jobs::job(namespace, id, 1, volumes),
            json!({ "Priority": priority }),
        );
        job["TaskGroups"][0]["Tasks"][0]["Resources"]["MemoryMB"] = json!(60_000);
        job
    };
    cluster
        .run(&greedy(
            "prod",
            "victim",
            10,
            json!({ "data": shared("host", "data[2]") }),
        ))
        .await;
    let bully = greedy("default", "bully", 55, json!({}));
    for method in ["PUT", "POST"] {
        checker
            .check(method, "job/bully/plan", json!({ "Job": bully }), 1)
            .await;
    }
    if cluster.is_at_least(1, 11) {
        let stub = cluster.run(&bully).await.remove(0);
        for target in [
            &format!("evaluation/{}", text(&stub["EvalID"])),
            "evaluations",
            "job/bully/evaluations",
        ] {
            checker.get(target, 1).await;
        }
        checker.events("Evaluation", "victim.app[0]").await;
    }
}

#[tokio::test]
async fn on_nomad_1_3() {
    every_route("1.3.14").await;
}

#[tokio::test]
async fn on_nomad_1_6() {
    every_route("1.6.3").await;
}

#[tokio::test]
async fn on_nomad_1_9() {
    every_route("1.9.7").await;
}

#[tokio::test]
async fn on_nomad_1_11() {
    every_route(lab::CURRENT).await;
}

#[tokio::test]
async fn a_blocking_list_wakes_with_the_field() {
    let cluster = Cluster::start().await;
    let proxy = proxy(&cluster.url).await;
    let (reply, ()) = tokio::join!(
        proxy.get("/v1/allocations?index=1", &cluster.token),
        async {
            proxy
                .metric_reaches("upstream_connections{class=\"long\"}", 1.0)
                .await;
            cluster
                .register(&jobs::job(
                    "default",
                    "web",
                    1,
                    json!({ "data": per_alloc("host", "data") }),
                ))
                .await;
        }
    );
    assert_eq!(crate::data_volume(&items(&reply.json())[0]), "data[0]");
}
