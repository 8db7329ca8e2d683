//! Holds the volume map against Nomad's scheduler, on a seeded random walk.
//!
//! Each step is taken while the scheduler is paused. The map is read, the scheduler is let go, and
//! whatever it starts must be on a volume that the map did not call `unused`.
//!
//! Job `k` has per_alloc volumes. Those rule out canaries, so the rollouts are those of job `r`.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::{Cluster, Node, Proxy, eventually, jobs};

const VOLUMES: u64 = 5;
const SOURCES: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Scale(u64),
    StopJob,
    StopAllocation,
    Crash,
    /// Starts a rollout of `r` on the source of this number, with so many canaries.
    Deploy(u64, u64),
    /// Calls the rollout's allocations healthy, and promotes its canaries.
    Approve,
    /// Fails the rollout, so that Nomad reverts it.
    Reject,
    /// Crashes an allocation of the oldest version of `r` that runs.
    CrashOldest,
    /// Lets Nomad wait out its reschedule delays.
    Wait,
    Drain(usize),
    LoseNode(usize),
    /// Brings every node and volume back.
    Repair,
    /// Deletes what the map calls `unused`, through the guard.
    Sweep,
}

struct Walk<'a> {
    cluster: &'a Cluster,
    nodes: &'a mut [Node],
    proxy: &'a Proxy,
    random: fastrand::Rng,
    count: u64,
    seen: HashSet<String>,
    trail: Vec<Step>,
    tally: Tally,
}

/// What a walk came across.
#[derive(Debug, Default)]
pub struct Tally {
    pub started: usize,
    /// Steps that ended with an index at or above the count.
    pub with_holes: usize,
    /// Allocations that Nomad started on a version that was no longer the job's.
    pub on_earlier_versions: usize,
}

/// The proxy must guard deletes.
pub async fn run(
    cluster: &Cluster,
    nodes: &mut [Node],
    proxy: &Proxy,
    seed: u64,
    steps: usize,
) -> Tally {
    let random = fastrand::Rng::with_seed(seed);
    let mut walk = Walk {
        cluster,
        nodes,
        proxy,
        random,
        count: 0,
        seen: HashSet::new(),
        trail: Vec::new(),
        tally: Tally::default(),
    };
    // Chance alone takes long to make a hole, or a revert with a canary.
    let revert = [
        Step::Repair,
        Step::Deploy(0, 1),
        Step::Approve,
        Step::Deploy(1, 0),
        Step::Reject,
        Step::CrashOldest,
        Step::Wait,
    ];
    // Nomad moves a deployment on in its own time, so a step can come too early to have an effect.
    for _ in 0..3 {
        for step in revert {
            walk.check(step).await;
        }
        if walk.tally.on_earlier_versions > 0 {
            break;
        }
    }
    let hole = [Step::Scale(4), Step::Drain(2), Step::Scale(2), Step::Repair];
    let mut chooser = fastrand::Rng::with_seed(seed);
    let nodes = walk.nodes.len();
    let drawn = std::iter::repeat_with(|| match chooser.u8(..22) {
        0..4 => Step::Scale(chooser.u64(1..=VOLUMES)),
        4 => Step::StopJob,
        5..7 => Step::StopAllocation,
        7..9 => Step::Crash,
        9..11 => Step::Drain(chooser.usize(..nodes)),
        11 => Step::LoseNode(chooser.usize(..nodes)),
        12..14 => Step::Repair,
        14..16 => Step::Deploy(chooser.u64(..SOURCES), chooser.u64(..2)),
        16 => Step::Approve,
        17..19 => Step::Reject,
        19 => Step::CrashOldest,
        _ => Step::Sweep,
    });
    for step in hole.into_iter().chain(drawn.take(steps)) {
        walk.check(step).await;
    }
    println!("seed {seed}: {:?}", walk.trail);
    walk.tally
}

/// Its allocations become healthy only when they are called so.
fn rollout(source: u64, canaries: u64) -> Value {
    let job = jobs::job(
        "default",
        "r",
        1,
        json!({ "data": jobs::shared("host", &format!("r-{source}")) }),
    );
    let mut job = jobs::fragile(job, 5);
    job["TaskGroups"][0]["Update"] = json!({ "MaxParallel": 1, "Canary": canaries, "AutoRevert": true, "HealthCheck": "manual" });
    job
}

fn index_of(stub: &Value) -> u64 {
    stub["Name"]
        .as_str()
        .unwrap()
        .trim_start_matches("k.app[")
        .trim_end_matches(']')
        .parse()
        .unwrap()
}

fn with_status<'a>(map: &'a [Value], status: &'a str) -> impl Iterator<Item = &'a Value> {
    map.iter().filter(move |row| row["Status"] == status)
}

impl Walk<'_> {
    async fn check(&mut self, step: Step) {
        self.trail.push(step);
        let before = self.map().await;
        self.take(step, &before).await;
        let after = self.map().await;
        self.cluster.pause_scheduler(false).await;
        self.settle(step).await;
        self.cluster.pause_scheduler(true).await;

        let stubs = self.allocations().await;
        for stub in stubs
            .iter()
            .filter(|stub| self.seen.insert(stub["ID"].to_string()))
        {
            let volume = &stub["ResolvedVolumes"]["data"]["VolumeName"];
            assert!(volume.is_string(), "{stub}");
            let was_unused = |map| {
                with_status(map, "unused")
                    .any(|row| row["VolumeName"] == *volume && row["NodeID"] == stub["NodeID"])
            };
            assert!(
                !was_unused(&after),
                "{} started on the unused {volume} after {:?}",
                stub["Name"],
                self.trail
            );
            let is_changed_by_a_person = matches!(step, Step::Scale(_) | Step::Deploy(..));
            assert!(
                is_changed_by_a_person || !was_unused(&before),
                "{volume} was unused before the last of {:?}",
                self.trail
            );
            let job = self
                .cluster
                .get(&format!("/v1/job/{}", stub["JobID"].as_str().unwrap()))
                .await;
            self.tally.started += 1;
            self.tally.on_earlier_versions += usize::from(stub["JobVersion"] != job["Version"]);
        }
        let running = self.running("k").await;
        if running.len() as u64 == self.count {
            let map = self.map().await;
            let missing = with_status(&map, "missing").find(|row| row["Source"] == "k");
            assert_eq!(missing, None, "at full strength after {:?}", self.trail);
        }
        self.tally.with_holes +=
            usize::from(running.iter().any(|stub| index_of(stub) >= self.count));
    }

    async fn take(&mut self, step: Step, map: &[Value]) {
        let cluster = self.cluster;
        let mut running = self.running("k").await;
        running.sort_by_key(index_of);
        let victim = self.random.choice(&running);
        match (step, victim) {
            (Step::Scale(count), _) => {
                self.count = count;
                let job = jobs::job(
                    "default",
                    "k",
                    count,
                    json!({ "data": jobs::per_alloc("host", "k") }),
                );
                cluster.register(&jobs::fragile(job, 5)).await;
            }
            (Step::StopJob, _) => _ = cluster.api("DELETE", "/v1/job/k", Value::Null).await,
            (Step::StopAllocation, Some(stub)) => {
                cluster
                    .api(
                        "PUT",
                        &format!("/v1/allocation/{}/stop", stub["ID"].as_str().unwrap()),
                        Value::Null,
                    )
                    .await;
            }
            (Step::Crash, Some(stub)) => cluster.crash(stub).await,
            (Step::StopAllocation | Step::Crash, None) | (Step::Wait, _) => {}
            (Step::Deploy(source, canaries), _) => {
                cluster.register(&rollout(source, canaries)).await
            }
            (Step::Approve, _) => self.approve().await,
            (Step::Reject, _) => {
                if let Some(id) = self.active_deployment().await {
                    cluster
                        .api("PUT", &format!("/v1/deployment/fail/{id}"), json!({}))
                        .await;
                }
            }
            (Step::CrashOldest, _) => {
                if let Some(stub) = self
                    .running("r")
                    .await
                    .iter()
                    .min_by_key(|stub| stub["JobVersion"].as_u64())
                {
                    cluster.crash(stub).await;
                }
            }
            (Step::Drain(node), _) => cluster.drain(&self.nodes[node].id, Some(-1)).await,
            (Step::LoseNode(node), _) => {
                self.nodes[node].agent.power_off();
                cluster.node_becomes(&self.nodes[node].id, "down").await;
            }
            (Step::Repair, _) => self.repair(map).await,
            (Step::Sweep, _) => {
                for row in with_status(map, "unused").filter(|row| row["Problems"] == json!([])) {
                    let url = format!(
                        "{}/v1/volume/host/{}",
                        self.proxy.url,
                        row["VolumeID"].as_str().unwrap()
                    );
                    let reply = crate::send(
                        crate::client()
                            .delete(url)
                            .header("x-nomad-token", &cluster.token),
                    )
                    .await;
                    assert_eq!(reply.status, 200, "{} after {:?}", reply.text(), self.trail);
                }
            }
        }
    }

    async fn repair(&mut self, map: &[Value]) {
        for node in self.nodes.iter_mut() {
            if !node.agent.is_running() {
                node.agent.revive();
            }
            self.cluster.node_becomes(&node.id, "ready").await;
            self.cluster.drain(&node.id, None).await;
        }
        let indexes = (0..VOLUMES).map(|index| (format!("k[{index}]"), index + 2));
        for (name, turn) in
            indexes.chain((0..SOURCES).map(|source| (format!("r-{source}"), source)))
        {
            if !map
                .iter()
                .any(|row| row["VolumeName"] == name && row["VolumeID"].is_string())
            {
                self.cluster
                    .host_volume_on(
                        &self.nodes[turn as usize % self.nodes.len()].id,
                        "default",
                        &name,
                    )
                    .await;
            }
        }
    }

    async fn active_deployment(&self) -> Option<String> {
        let latest = self.cluster.get("/v1/job/r/deployment").await;
        (latest["Status"] == "running").then(|| latest["ID"].as_str().unwrap().into())
    }

    async fn approve(&self) {
        let Some(id) = self.active_deployment().await else {
            return;
        };
        let stubs = self
            .cluster
            .get(&format!("/v1/deployment/allocations/{id}"))
            .await;
        let running = stubs
            .as_array()
            .unwrap()
            .iter()
            .filter(|stub| stub["ClientStatus"] == "running");
        let healthy: Vec<&Value> = running.map(|stub| &stub["ID"]).collect();
        // Either is refused where it doesn't apply, such as a promotion without a canary.
        for (verb, body) in [
            (
                "allocation-health",
                json!({ "HealthyAllocationIDs": healthy }),
            ),
            ("promote", json!({ "All": true })),
        ] {
            let body = jobs::merged(body, json!({ "DeploymentID": id }));
            _ = self
                .cluster
                .try_api("PUT", &format!("/v1/deployment/{verb}/{id}"), body)
                .await;
        }
    }

    /// Until Nomad has nothing to do but wait.
    async fn settle(&self, step: Step) {
        eventually(&format!("calm after {:?}", self.trail), async || {
            let nodes = self.cluster.get("/v1/nodes").await;
            let is_draining = nodes.as_array()?.iter().any(|node| node["Drain"] == true);
            let evaluations = self.cluster.get("/v1/evaluations?status=pending").await;
            let is_moving = |stub: &Value| {
                stub["ClientStatus"] == "pending"
                    || (stub["ClientStatus"] == "running" && stub["DesiredStatus"] != "run")
            };
            // One that waits out a reschedule delay is left for a later step.
            let is_due =
                |evaluation: &Value| step == Step::Wait || evaluation["WaitUntil"].is_null();
            (!is_draining
                && !evaluations.as_array()?.iter().any(is_due)
                && !self.allocations().await.iter().any(is_moving))
            .then_some(())
        })
        .await;
    }

    async fn map(&self) -> Vec<Value> {
        self.proxy
            .get("/_enrich/v1/volumes", &self.cluster.token)
            .await
            .json()["Volumes"]
            .as_array()
            .unwrap()
            .clone()
    }

    async fn allocations(&self) -> Vec<Value> {
        self.proxy
            .get("/v1/allocations", &self.cluster.token)
            .await
            .json()
            .as_array()
            .unwrap()
            .clone()
    }

    async fn running(&self, job: &str) -> Vec<Value> {
        let mut stubs = self.allocations().await;
        stubs.retain(|stub| {
            stub["JobID"] == job
                && stub["ClientStatus"] == "running"
                && stub["DesiredStatus"] == "run"
        });
        stubs
    }
}
