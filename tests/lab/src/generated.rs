//! A small random cluster, which hides from a token what Nomad would hide.
//!
//! A token spells out its rights: a digit of capability bits for each namespace, and one for node
//! read.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{Response, Seen, escape, json, reply};

pub const MANAGEMENT: &str = "management";

const NAMESPACES: [&str; 3] = ["default", "prod", "test"];
const NODES: [&str; 2] = ["n0", "n1"];
const SOURCES: [&str; 3] = ["a", "b", "c"];
const NAMES: [&str; 7] = ["a", "b", "c", "a[0]", "a[1]", "b[0]", "b[2]"];

const LIST_JOBS: u32 = 1;
const READ_JOB: u32 = 2;
const LIST_CSI: u32 = 4;
const READ_HOST: u32 = 8;

#[derive(Default)]
pub struct Generated {
    nodes: Vec<Value>,
    csi: Vec<Value>,
    dynamic: Vec<Value>,
    jobs: Vec<Value>,
    allocations: Vec<Value>,
}

fn pick(random: &mut Rng, all: &[&'static str]) -> &'static str {
    all[random.usize(..all.len())]
}

pub fn token(random: &mut Rng) -> String {
    let mut digit = || match random.u8(..3) {
        0 => 0,
        1 => random.u32(..16),
        _ => 15,
    };
    format!(
        "{:x}{:x}{:x}{}",
        digit(),
        digit(),
        digit(),
        u8::from(random.u8(..4) > 0)
    )
}

impl Generated {
    pub fn new(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let mut cluster = Self::default();
        NODES.iter().for_each(|node| cluster.add_node(node, random));
        for namespace in NAMESPACES {
            let names = NAMES.iter().filter(|_| random.u8(..3) == 0);
            cluster
                .csi
                .extend(names.map(|name| json!({ "ID": name, "Namespace": namespace })));
            (0..random.usize(..3))
                .for_each(|number| cluster.add_job(namespace, &format!("j{number}"), random));
        }
        cluster
    }

    fn add_node(&mut self, node: &str, random: &mut Rng) {
        let mut volumes = json!({});
        for name in NAMES {
            match random.u8(..3) {
                0 => volumes[name] = json!({ "ID": "", "Path": format!("/{name}") }),
                1 => {
                    let id = format!("v{}", self.dynamic.len());
                    let namespace = pick(random, &NAMESPACES);
                    volumes[name] = json!({ "ID": id, "Path": format!("/{id}") });
                    self.dynamic.push(
                        json!({ "ID": id, "Name": name, "Namespace": namespace, "NodeID": node, "State": "ready" }),
                    );
                }
                _ => {}
            }
        }
        self.nodes
            .push(json!({ "ID": node, "Name": node, "Status": "ready", "HostVolumes": volumes }));
    }

    /// Its allocations may be of an earlier version, with another volume.
    fn add_job(&mut self, namespace: &str, id: &str, random: &mut Rng) {
        let versions = [0, 1].map(|version| {
            let kind = pick(random, &["host", "host", "csi"]);
            let request = json!({ "Type": kind, "Source": pick(random, &SOURCES), "PerAlloc": random.bool() });
            let scaling = (random.u8(..4) == 0).then(|| json!({ "Enabled": true, "Max": 3 }));
            let group =
                json!({ "Name": "g", "Count": random.u8(..3), "Volumes": { "v": request }, "Scaling": scaling });
            json!({
                "ID": id, "Namespace": namespace, "Type": "service", "Status": "running", "Stop": random.u8(..5) == 0,
                "Version": version, "CreateIndex": 1, "JobModifyIndex": 1 + version, "TaskGroups": [group],
            })
        });
        for index in 0..random.usize(..4) {
            let job = &versions[random.usize(..2)];
            let allocation = json!({
                "ID": format!("x{:02}", self.allocations.len()), "Name": format!("{id}.g[{index}]"), "Namespace": namespace,
                "NodeID": pick(random, &NODES), "JobID": id, "JobVersion": job["Version"], "TaskGroup": "g", "CreateIndex": 2,
                "ClientStatus": pick(random, &["running", "running", "complete", "failed"]), "DesiredStatus": "run", "Job": job,
            });
            // Nomad shows nowhere that another namespace's allocation has a dynamic volume by its
            // index.
            let request = &job["TaskGroups"][0]["Volumes"]["v"];
            let name = format!("{}[{index}]", request["Source"].as_str().unwrap());
            let is_borrowed = |volume: &Value| {
                volume["Name"] == name
                    && volume["NodeID"] == allocation["NodeID"]
                    && volume["Namespace"] != namespace
            };
            if request["PerAlloc"] == false || !self.dynamic.iter().any(is_borrowed) {
                self.allocations.push(allocation);
            }
        }
        self.jobs.push(versions[1].clone());
    }

    /// A random query of the map.
    pub fn filters(&self, random: &mut Rng) -> String {
        let mut query = format!(
            "namespace={}",
            pick(random, &["default", "prod", "test", "*"])
        );
        let count = random.usize(..3);
        for filter in random.choose_multiple(0..6, count) {
            query += &match filter {
                0 => format!("&job=j{}", random.u8(..2)),
                1 => format!("&alloc=x{:02}", random.usize(..=self.allocations.len())),
                2 => format!("&node={}", pick(random, &NODES)),
                3 => format!("&volume={}", escape(pick(random, &NAMES))),
                4 => format!(
                    "&status={}",
                    pick(random, &["unused", "in-use,idle", "unknown,missing"])
                ),
                _ => format!("&drain={}", pick(random, &["n0", "*"])),
            };
        }
        query
    }

    pub fn answer(&self, request: &Seen) -> Response {
        let token = request.header("x-nomad-token").unwrap();
        let rights = if token == MANAGEMENT { "fff1" } else { token };
        let may = |namespace: &str, capabilities: u32| {
            let position = NAMESPACES
                .iter()
                .position(|name| *name == namespace)
                .unwrap();
            u32::from_str_radix(&rights[position..=position], 16).unwrap() & capabilities != 0
        };
        let namespace = request.parameter("namespace").unwrap_or("default");
        let list = |all: &[Value]| {
            all.iter()
                .filter(|each| each["Namespace"] == namespace)
                .cloned()
                .collect::<Value>()
        };
        let find = |all: &[Value], id: &str| {
            list(all)
                .as_array()
                .unwrap()
                .iter()
                .find(|each| each["ID"] == id)
                .cloned()
        };
        let path: Vec<&str> = request.path.split('/').skip(2).collect();
        let (is_allowed, document) = match path[..] {
            ["acl", "token", "self"] => (
                true,
                Some(
                    json!({ "AccessorID": token, "Type": if token == MANAGEMENT { token } else { "client" } }),
                ),
            ),
            ["namespaces"] => (
                true,
                Some(
                    NAMESPACES
                        .iter()
                        .filter(|name| may(name, !0))
                        .map(|name| json!({ "Name": name }))
                        .collect(),
                ),
            ),
            ["nodes"] => (rights.ends_with('1'), Some(self.nodes.clone().into())),
            ["jobs"] => (may(namespace, LIST_JOBS), Some(list(&self.jobs))),
            ["job", id] => (may(namespace, READ_JOB), find(&self.jobs, id)),
            ["job", _, "evaluations"] | ["evaluations"] => {
                (may(namespace, READ_JOB), Some(json!([])))
            }
            ["allocations"] => (may(namespace, READ_JOB), Some(list(&self.allocations))),
            ["allocation", id] => {
                let allocation = self
                    .allocations
                    .iter()
                    .find(|each| each["ID"] == id)
                    .unwrap();
                (
                    may(allocation["Namespace"].as_str().unwrap(), READ_JOB),
                    Some(allocation.clone()),
                )
            }
            ["volumes"] if request.parameter("type") == Some("csi") => {
                (may(namespace, LIST_CSI | LIST_JOBS), Some(list(&self.csi)))
            }
            ["volumes"] => (
                true,
                Some(if may(namespace, READ_HOST) {
                    list(&self.dynamic)
                } else {
                    json!([])
                }),
            ),
            ["volume", "csi", _] => (may(namespace, READ_JOB), Some(json!({}))),
            ["volume", "host", id] => (
                may(namespace, READ_HOST),
                find(&self.dynamic, id).map(|volume| self.users_of(&volume)),
            ),
            _ => (true, None),
        };
        match document {
            _ if !is_allowed => reply(403, &[], "Permission denied"),
            Some(document) => json(&document),
            None => reply(404, &[], "volume not found"),
        }
    }

    /// As Nomad finds them: in any namespace, and by the source as it is written.
    fn users_of(&self, volume: &Value) -> Value {
        let uses = |allocation: &&Value| {
            let request = &allocation["Job"]["TaskGroups"][0]["Volumes"]["v"];
            allocation["ClientStatus"] == "running"
                && allocation["NodeID"] == volume["NodeID"]
                && request["Type"] == "host"
                && request["Source"] == volume["Name"]
        };
        json!({ "Allocations": self.allocations.iter().filter(uses).collect::<Vec<_>>() })
    }
}
