//! A made-up cluster of any size, answered from formulas.
//!
//! Allocation `n` belongs to job `n % jobs`, so that jobs are spread over the whole list, and each
//! is younger than the one before. That is the order which takes the most lookups.

use serde_json::{Value, json};

use crate::{Response, Seen, json, reply};

const NODE: &str = "11111111-1111-1111-1111-111111111111";

#[derive(Clone, Copy)]
pub struct Synthetic {
    pub jobs: usize,
    pub allocations: usize,
}

pub fn id(number: usize) -> String {
    format!("00000000-0000-0000-0000-{number:012}")
}

impl Synthetic {
    pub fn volume_name(&self, number: usize) -> String {
        format!("vol-{}[{}]", number % self.jobs, number / self.jobs)
    }

    fn common(&self, number: usize) -> Value {
        let job = format!("job-{}", number % self.jobs);
        json!({
            "ID": id(number), "Name": format!("{job}.app[{}]", number / self.jobs), "Namespace": "default", "NodeID": NODE,
            "JobID": job, "TaskGroup": "app", "ClientStatus": "running", "CreateIndex": 100 + number,
        })
    }

    /// With task states, it is as large as a real one.
    pub fn stub(&self, number: usize, task_states: bool) -> Value {
        let event = json!({ "Type": "Started", "Time": 1_798_206_902_098_454_123_u64, "DisplayMessage": "x".repeat(550) });
        let states = task_states.then(|| json!({ "main": { "Events": vec![event; 4] } }));
        crate::jobs::merged(
            self.common(number),
            json!({ "JobVersion": 0, "TaskStates": states }),
        )
    }

    pub fn event(&self, number: usize) -> Value {
        let allocation = crate::jobs::merged(
            self.common(number),
            json!({ "AllocModifyIndex": 100 + number }),
        );
        json!({ "Topic": "Allocation", "Payload": { "Allocation": allocation } })
    }

    pub fn full(&self, number: usize) -> Value {
        crate::jobs::merged(
            self.common(number),
            json!({ "AllocModifyIndex": 100 + number, "Job": self.job(number % self.jobs) }),
        )
    }

    fn job(&self, job: usize) -> Value {
        let volumes =
            json!({ "data": { "Type": "csi", "Source": format!("vol-{job}"), "PerAlloc": true } });
        json!({
            "ID": format!("job-{job}"), "Type": "service", "Status": "running", "Stop": false, "Version": 0, "CreateIndex": 10,
            "JobModifyIndex": 10, "TaskGroups": [{ "Name": "app", "Count": self.allocations / self.jobs, "Volumes": volumes }],
        })
    }

    pub fn list(&self, task_states: bool) -> String {
        let stubs: Vec<String> = (0..self.allocations)
            .map(|number| self.stub(number, task_states).to_string())
            .collect();
        format!("[{}]", stubs.join(","))
    }

    pub fn answer(&self, request: &Seen) -> Response {
        let number = |text: &str| text.rsplit('-').next().unwrap().parse().unwrap();
        let volume = |number| json!({ "ID": self.volume_name(number), "Namespace": "default" });
        match request.path.trim_start_matches("/v1/") {
            "allocations" => reply(
                200,
                &[("x-nomad-index", "7")],
                self.list(request.parameter("task_states") != Some("false")),
            ),
            "namespaces" => json(&json!([{ "Name": "default" }])),
            "nodes" => json(&json!([{ "ID": NODE }])),
            "jobs" => json(&(0..self.jobs).map(|job| self.job(job)).collect()),
            "volumes" if request.parameter("type") == Some("csi") => {
                json(&(0..self.allocations).map(volume).collect())
            }
            "volumes" => json(&json!([])),
            path if path.starts_with("allocation/") => json(&self.full(number(path))),
            path if path.ends_with("/deployment") => json(&Value::Null),
            path if path.starts_with("job/") => json(&self.job(number(path))),
            _ => reply(404, &[], "volume not found"),
        }
    }
}

/// Allocation `vol-0[1]` with 100,000 levels of nesting, with 100 MB, and with 300 MB for gzip,
/// each with the encoding to send it in.
pub fn absurd_allocations() -> impl Iterator<Item = (&'static str, bytes::Bytes)> {
    let rest = Synthetic {
        jobs: 1,
        allocations: 2,
    }
    .full(1)
    .to_string()
    .replacen('{', ",", 1);
    [("identity", 0), ("identity", 100), ("gzip", 300)]
        .into_iter()
        .map(move |(encoding, megabytes)| {
            let padding = match megabytes {
                0 => "[".repeat(100_000) + &"]".repeat(100_000),
                _ => format!("\"{}\"", "x".repeat(megabytes * 1_000_000)),
            };
            (encoding, format!("{{\"Padding\":{padding}{rest}").into())
        })
}
