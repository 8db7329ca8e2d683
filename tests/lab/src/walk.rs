//! Holds the volume map against Nomad's scheduler, on a seeded random walk.
//!
//! Each step is taken while the scheduler is paused. The map is read, the scheduler is let go, and
//! whatever it starts must be on a volume that the map did not call `unused`.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::{Cluster, Node, Proxy, eventually, jobs};

const VOLUMES: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Scale(u64),
    StopJob,
    StopAllocation,
    Crash,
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
}

/// The proxy must guard deletes. Returns how many allocations started, and how many steps ended
/// with an index at or above the count.
pub async fn run(cluster: &Cluster, nodes: &mut [Node], proxy: &Proxy, seed: u64, steps: usize) -> (usize, usize) {
    let random = fastrand::Rng::with_seed(seed);
    let mut walk = Walk { cluster, nodes, proxy, random, count: 0, seen: HashSet::new(), trail: Vec::new() };
    // Chance alone takes long to make a hole.
    let opening = [Step::Repair, Step::Scale(4), Step::Drain(0), Step::Scale(2), Step::Repair];
    let mut chooser = fastrand::Rng::with_seed(seed);
    let nodes = walk.nodes.len();
    let drawn = std::iter::repeat_with(|| match chooser.u8(..16) {
        0..4 => Step::Scale(chooser.u64(1..=VOLUMES)),
        4 => Step::StopJob,
        5..7 => Step::StopAllocation,
        7..9 => Step::Crash,
        9..11 => Step::Drain(chooser.usize(..nodes)),
        11 => Step::LoseNode(chooser.usize(..nodes)),
        12..14 => Step::Repair,
        _ => Step::Sweep,
    });
    let mut with_holes = 0;
    for step in opening.into_iter().chain(drawn.take(steps)) {
        with_holes += usize::from(walk.check(step).await);
    }
    println!("seed {seed}: {:?}", walk.trail);
    (walk.seen.len(), with_holes)
}

fn index_of(stub: &Value) -> u64 {
    stub["Name"].as_str().unwrap().trim_start_matches("k.app[").trim_end_matches(']').parse().unwrap()
}

fn with_status<'a>(map: &'a [Value], status: &'a str) -> impl Iterator<Item = &'a Value> {
    map.iter().filter(move |row| row["Status"] == status)
}

impl Walk<'_> {
    /// Whether the job then has a hole.
    async fn check(&mut self, step: Step) -> bool {
        self.trail.push(step);
        let before = self.map().await;
        let had_hole = self.has_hole().await;
        self.take(step, &before).await;
        let after = self.map().await;
        self.cluster.pause_scheduler(false).await;
        self.settle().await;
        self.cluster.pause_scheduler(true).await;

        let stubs = self.allocations().await;
        for stub in stubs.iter().filter(|stub| self.seen.insert(stub["ID"].to_string())) {
            let was_unused = |map| {
                with_status(map, "unused").any(|row| row["Index"] == index_of(stub) && row["NodeID"] == stub["NodeID"])
            };
            assert!(!was_unused(&after), "{} started on an unused volume after {:?}", stub["Name"], self.trail);
            // No map can know beforehand that an allocation above a hole is about to lose its place.
            let is_displaced = had_hole && matches!(step, Step::Drain(_) | Step::LoseNode(_) | Step::StopAllocation);
            let is_excused = is_displaced || matches!(step, Step::Scale(_));
            assert!(
                is_excused || !was_unused(&before),
                "{} was unused before the last of {:?}",
                stub["Name"],
                self.trail
            );
        }
        if self.running().await.len() as u64 == self.count {
            let map = self.map().await;
            assert_eq!(with_status(&map, "missing").next(), None, "at full strength after {:?}", self.trail);
        }
        self.has_hole().await
    }

    async fn take(&mut self, step: Step, map: &[Value]) {
        let cluster = self.cluster;
        let mut running = self.running().await;
        running.sort_by_key(index_of);
        let victim = self.random.choice(&running);
        match (step, victim) {
            (Step::Scale(count), _) => {
                self.count = count;
                let job = jobs::job("default", "k", count, json!({ "data": jobs::per_alloc("host", "k") }));
                cluster.register(&jobs::fragile(job, 5)).await;
            }
            (Step::StopJob, _) => _ = cluster.api("DELETE", "/v1/job/k", Value::Null).await,
            (Step::StopAllocation, Some(stub)) => {
                cluster.api("PUT", &format!("/v1/allocation/{}/stop", stub["ID"].as_str().unwrap()), Value::Null).await;
            }
            (Step::Crash, Some(stub)) => cluster.crash(stub).await,
            (Step::StopAllocation | Step::Crash, None) => {}
            (Step::Drain(node), _) => cluster.drain(&self.nodes[node].id, Some(-1)).await,
            (Step::LoseNode(node), _) => {
                self.nodes[node].agent.power_off();
                cluster.node_becomes(&self.nodes[node].id, "down").await;
            }
            (Step::Repair, _) => self.repair(map).await,
            (Step::Sweep, _) => {
                for row in with_status(map, "unused").filter(|row| row["Problems"] == json!([])) {
                    let url = format!("{}/v1/volume/host/{}", self.proxy.url, row["VolumeID"].as_str().unwrap());
                    let reply = crate::send(crate::client().delete(url).header("x-nomad-token", &cluster.token)).await;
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
        for index in
            (0..VOLUMES).filter(|&index| !map.iter().any(|row| row["Index"] == index && row["VolumeID"].is_string()))
        {
            let node = &self.nodes[index as usize % self.nodes.len()].id;
            self.cluster.host_volume_on(node, "default", &format!("k[{index}]")).await;
        }
    }

    /// Until Nomad has nothing to do but wait.
    async fn settle(&self) {
        eventually(&format!("calm after {:?}", self.trail), async || {
            let nodes = self.cluster.get("/v1/nodes").await;
            let is_draining = nodes.as_array()?.iter().any(|node| node["Drain"] == true);
            let evaluations = self.cluster.get("/v1/evaluations?status=pending").await;
            let is_moving = |stub: &Value| {
                stub["ClientStatus"] == "pending"
                    || (stub["ClientStatus"] == "running" && stub["DesiredStatus"] != "run")
            };
            // One that waits out a reschedule delay is left for a later step.
            let is_due = |evaluation: &Value| evaluation["WaitUntil"].is_null();
            (!is_draining
                && !evaluations.as_array()?.iter().any(is_due)
                && !self.allocations().await.iter().any(is_moving))
            .then_some(())
        })
        .await;
    }

    async fn map(&self) -> Vec<Value> {
        self.proxy.get("/_enrich/v1/volumes", &self.cluster.token).await.json()["Volumes"].as_array().unwrap().clone()
    }

    async fn allocations(&self) -> Vec<Value> {
        self.cluster.get("/v1/allocations").await.as_array().unwrap().clone()
    }

    async fn running(&self) -> Vec<Value> {
        self.allocations()
            .await
            .into_iter()
            .filter(|stub| stub["ClientStatus"] == "running" && stub["DesiredStatus"] == "run")
            .collect()
    }

    async fn has_hole(&self) -> bool {
        self.running().await.iter().any(|stub| index_of(stub) >= self.count)
    }
}
