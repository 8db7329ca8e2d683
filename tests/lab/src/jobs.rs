//! Job definitions in the API's format.

use serde_json::{Value, json};

pub fn merged(mut base: Value, extra: Value) -> Value {
    base.as_object_mut()
        .unwrap()
        .extend(extra.as_object().cloned().unwrap_or_default());
    base
}

/// A request for a volume that all allocations share. `kind` is `csi` or `host`.
pub fn shared(kind: &str, source: &str) -> Value {
    let modes = json!({ "AccessMode": "multi-node-multi-writer", "AttachmentMode": "file-system" });
    merged(
        json!({ "Type": kind, "Source": source }),
        if kind == "csi" { modes } else { Value::Null },
    )
}

pub fn per_alloc(kind: &str, source: &str) -> Value {
    let mode = if kind == "csi" {
        "single-node-writer"
    } else {
        ""
    };
    merged(
        shared(kind, source),
        json!({ "PerAlloc": true, "AccessMode": mode }),
    )
}

pub(crate) fn sleep_binary() -> String {
    let sleep = crate::install::on_path("sleep").expect("no sleep on PATH");
    // Only the directory is resolved: in multi-call builds the file's own name picks the program.
    std::fs::canonicalize(sleep.parent().unwrap())
        .unwrap()
        .join("sleep")
        .display()
        .to_string()
}

/// A task, `main`, that sleeps. Under the exec driver it mounts each volume at `/mnt/<alias>`.
pub fn task(driver: &str, volumes: &Value) -> Value {
    let aliases = if driver == "exec" {
        volumes.as_object().unwrap().keys().collect()
    } else {
        Vec::new()
    };
    let mounts: Vec<Value> = aliases
        .into_iter()
        .map(|alias| json!({ "Volume": alias, "Destination": format!("/mnt/{alias}") }))
        .collect();
    let config = if driver == "mock_driver" {
        json!({ "run_for": "24h" })
    } else {
        json!({ "command": sleep_binary(), "args": ["86400"] })
    };
    json!({
        "Name": "main", "Driver": driver, "Config": config, "VolumeMounts": mounts, "KillTimeout": 100_000_000,
        "Resources": { "CPU": 20, "MemoryMB": 32 }, "LogConfig": { "MaxFiles": 1, "MaxFileSizeMB": 1 },
    })
}

/// Without root nothing can be mounted, so the volumes are only requested.
pub fn group(name: &str, count: u64, mut volumes: Value) -> Value {
    let driver = if rustix::process::geteuid().is_root() {
        "exec"
    } else {
        "raw_exec"
    };
    for (alias, request) in volumes.as_object_mut().unwrap() {
        request
            .as_object_mut()
            .unwrap()
            .entry("Name")
            .or_insert(alias.as_str().into());
    }
    json!({
        "Name": name, "Count": count, "Tasks": [task(driver, &volumes)], "Volumes": volumes,
        "EphemeralDisk": { "SizeMB": 10 }, "Update": { "MaxParallel": 0 },
    })
}

/// A service with one group, `app`.
pub fn job(namespace: &str, id: &str, count: u64, volumes: Value) -> Value {
    json!({
        "ID": id, "Name": id, "Namespace": namespace, "Type": "service", "Datacenters": ["dc1"],
        "TaskGroups": [group("app", count, volumes)],
    })
}

/// The same job as a batch job, with `extra` merged in.
pub fn batch(mut job: Value, extra: Value) -> Value {
    job["Type"] = json!("batch");
    job["TaskGroups"][0]["Update"] = Value::Null;
    merged(job, extra)
}

/// The same job with its task replaced by a shell script that runs on the host.
pub fn scripted(mut job: Value, script: &str) -> Value {
    let config = json!({ "Config": { "command": "/bin/sh", "args": ["-c", script] } });
    job["TaskGroups"][0]["Tasks"] = json!([merged(task("raw_exec", &json!({})), config)]);
    job
}

/// The same job with a task that is never restarted, and is rescheduled after so many seconds.
pub fn fragile(job: Value, delay: u64) -> Value {
    let mut job = scripted(job, "exec sleep 86400");
    let group = &mut job["TaskGroups"][0];
    group["RestartPolicy"] = json!({ "Attempts": 0, "Mode": "fail" });
    group["ReschedulePolicy"] =
        json!({ "Unlimited": true, "DelayFunction": "constant", "Delay": delay * 1_000_000_000 });
    job
}

/// A request for a host volume that has one writer at a time.
pub fn exclusive(source: &str) -> Value {
    merged(
        shared("host", source),
        json!({ "AccessMode": "single-node-single-writer", "AttachmentMode": "file-system" }),
    )
}

/// The same job with at most one allocation on a node.
pub fn spread_out(job: Value) -> Value {
    merged(
        job,
        json!({ "Constraints": [{ "Operand": "distinct_hosts" }] }),
    )
}

/// The same job with one canary for each update. Another `release` replaces its allocations.
pub fn with_canary(mut job: Value, release: &str) -> Value {
    let group = &mut job["TaskGroups"][0];
    group["Update"] =
        json!({ "MaxParallel": 1, "Canary": 1, "HealthCheck": "task_states", "MinHealthyTime": 0 });
    group["Tasks"][0]["Env"] = json!({ "RELEASE": release });
    job
}
