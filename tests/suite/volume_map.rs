//! `/_enrich/v1/volumes`.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, UNIX_EPOCH},
};

use lab::{
    Cluster, Mock, Proxy,
    jobs::{self, per_alloc, shared},
    reply,
    synthetic::Synthetic,
};
use serde_json::{Value, json};

use crate::{assert_holds, items, proxy, text};

async fn map(proxy: &Proxy, query: &str, token: &str) -> Value {
    proxy
        .get(&format!("/_enrich/v1/volumes?{query}"), token)
        .await
        .json()
}

pub fn statuses(map: &Value) -> Vec<String> {
    items(&map["Volumes"])
        .iter()
        .map(|row| format!("{} {}", text(&row["VolumeName"]), text(&row["Status"])))
        .collect()
}

#[tokio::test]
async fn each_status_is_true_or_unknown_for_every_subset_of_capabilities() {
    if !lab::has_root() {
        return;
    }
    let cluster = Cluster::start().await;
    cluster.start_csi().await;
    for name in ["used", "wanted", "left"] {
        cluster
            .csi_volume("prod", &format!("csi-{name}"), Value::Null)
            .await;
        cluster.host_volume("prod", &format!("host-{name}")).await;
    }
    let volumes = |name: &str, fixed| json!({ "c": shared("csi", &format!("csi-{name}")), "h": shared("host", &format!("host-{name}")), "s": shared("host", fixed) });
    cluster
        .run(&jobs::job("prod", "running", 1, volumes("used", "shared")))
        .await;
    cluster
        .register(&jobs::job(
            "prod",
            "paused",
            0,
            volumes("wanted", "data[0]"),
        ))
        .await;
    cluster
        .register(&jobs::job(
            "prod",
            "blocked",
            1,
            volumes("absent", "static-absent"),
        ))
        .await;
    let proxy = proxy(&cluster.url).await;
    let truth = statuses(&map(&proxy, "namespace=prod", &cluster.token).await);
    let expected = "csi-absent missing, csi-left unused, csi-used in-use, csi-wanted idle, host-absent missing, host-left unused, \
                    host-used in-use, host-wanted idle, static-absent missing, data[0] idle, shared in-use";
    assert_eq!(truth.join(", "), expected);
    // None of these tokens sees whether another namespace has borrowed it.
    let truth: Vec<String> = truth
        .iter()
        .map(|row| row.replace("host-left unused", "host-left unknown"))
        .collect();

    let capabilities = [
        "list-jobs",
        "read-job",
        "csi-list-volume",
        "host-volume-read",
        "node read",
    ];
    let token = cluster
        .token_with("subset", "plugin { policy = \"read\" }")
        .await;
    // From most to fewest, so that the caches always know more than the token may.
    for subset in (0..32).rev() {
        let held: Vec<&str> = (0..5)
            .filter(|bit| subset >> bit & 1 == 1)
            .map(|bit| capabilities[bit])
            .collect();
        let in_namespace: Vec<&&str> = held
            .iter()
            .filter(|capability| **capability != "node read")
            .collect();
        let node = if held.contains(&"node read") {
            "read"
        } else {
            "deny"
        };
        cluster
            .set_policy(
                "subset",
                &format!("namespace \"prod\" {{ capabilities = {in_namespace:?} }}\nnode {{ policy = \"{node}\" }}"),
            )
            .await;
        for query in ["namespace=prod", "namespace=*"] {
            if subset == 0 {
                assert_eq!(
                    proxy
                        .get(&format!("/_enrich/v1/volumes?{query}"), &token)
                        .await
                        .status,
                    403
                );
                continue;
            }
            let map = map(&proxy, query, &token).await;
            let seen = statuses(&map);
            let warnings = map["Warnings"].to_string();
            assert!(
                seen.iter()
                    .all(|row| truth.contains(row) || row.ends_with(" unknown")),
                "{held:?}: {seen:?}"
            );
            // Nothing that this token can see asks for these.
            let seen: Vec<String> = seen
                .into_iter()
                .filter(|row| !["data[1] unknown", "data[2] unknown"].contains(&row.as_str()))
                .collect();
            let names_a_lack = capabilities
                .iter()
                .any(|capability| !held.contains(capability) && warnings.contains(capability));
            assert!(
                if seen == truth {
                    warnings == "[]"
                } else {
                    names_a_lack
                },
                "{held:?}: {seen:?} {warnings}"
            );
            assert!(
                held.contains(&"read-job") || !map.to_string().contains("running"),
                "{held:?} saw a job"
            );
            if held.starts_with(&["list-jobs", "read-job"]) {
                assert_eq!(seen[..4], truth[..4], "CSI rows need no more");
            }
        }
    }
    assert_eq!(proxy.get("/_enrich/v1/volumes", "").await.status, 403);
    assert_eq!(
        proxy
            .get(
                "/_enrich/v1/volumes",
                "00000000-0000-0000-0000-000000000001"
            )
            .await
            .status,
        403
    );
}

#[tokio::test]
async fn rows_filters_and_hints_are_as_documented() {
    let cluster = Cluster::start().await;
    let proxy = proxy(&cluster.url).await;
    let used = cluster.host_volume("default", "pg[0]").await;
    for (namespace, name) in [
        ("default", "pg[10]"),
        ("default", "pg[2]"),
        ("default", "plain"),
        ("prod", "away"),
    ] {
        cluster.host_volume(namespace, name).await;
    }
    let stub = cluster
        .run(&jobs::job(
            "default",
            "db/summary",
            1,
            json!({ "data": per_alloc("host", "pg") }),
        ))
        .await
        .remove(0);
    let mistakes = json!({ "a": per_alloc("host", "plain"), "b": shared("host", "away"), "c": shared("host", "pg") });
    cluster
        .register(&jobs::job("default", "..", 1, mistakes))
        .await;

    let id = text(&used["ID"]);
    let node = cluster.node_id.as_str();
    let whole = map(&proxy, "region=global", &cluster.token).await;
    assert_eq!(
        statuses(&whole),
        [
            "away missing",
            "pg missing",
            "pg[0] in-use",
            "pg[2] unused",
            "pg[10] unused",
            "plain unused",
            "plain[0] missing"
        ]
    );
    for (row, hint) in [
        (0, "exists in namespace prod"),
        (1, "may lack per_alloc"),
        (6, "exists without an index"),
    ] {
        assert_holds(text(&whole["Volumes"][row]["Hint"]), &[hint]);
    }
    let is_mounted = cluster
        .get(&format!("/v1/allocation/{}", text(&stub["ID"])))
        .await["Job"]["TaskGroups"][0]["Tasks"][0]["Driver"]
        == "exec";
    let mounts = if is_mounted {
        json!([{ "Task": "main", "Destination": "/mnt/data", "ReadOnly": false }])
    } else {
        json!([])
    };
    let row = json!({
        "Type": "host", "VolumeName": "pg[0]", "Source": "pg", "Index": 0, "Namespace": "default", "VolumeID": id, "NodeID": node,
        "Status": "in-use", "Hint": null, "CSI": null, "UIPath": format!("/ui/storage/volumes/dynamic/{id}@default?region=global"),
        "Allocations": [{ "ID": stub["ID"], "Name": "db/summary.app[0]", "JobID": "db/summary", "ClientStatus": "running", "Alias": "data", "Mounts": mounts, "Namespace": "default", "NodeID": node, "NodeName": "main" }],
        "WantedBy": [{ "JobID": "db/summary", "TaskGroup": "app", "Index": 0, "Namespace": "default" }], "Problems": [],
        "NodeName": "main", "HostPath": used["HostPath"], "Name": null, "ExternalID": null, "CapacityBytes": null, "LastUser": null,
        "LeftBy": null, "DrainStrands": true, "Command": null, "KeptBecause": null, "Doubt": null,
        "CreatedAt": humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(used["CreateTime"].as_u64().unwrap())).to_string(),
        "NodeUIPath": format!("/ui/clients/{node}?region=global"),
    });
    assert_eq!(
        (&whole["Volumes"][2], &whole["Warnings"]),
        (&row, &json!([]))
    );

    for (query, expected) in [
        (
            "job=db/summary".to_owned(),
            "pg[0] in-use, pg[2] unused, pg[10] unused",
        ),
        (format!("alloc={}", &text(&stub["ID"])[..5]), "pg[0] in-use"),
        (format!("node={}&volume=plain", &node[..8]), "plain unused"),
        (format!("volume={id}"), "pg[0] in-use"),
        ("volume=pg%5B2%5D".into(), "pg[2] unused"),
        (
            "volume=away&namespace=*".into(),
            "away missing, away unused",
        ),
        ("job=absent".into(), ""),
    ] {
        assert_eq!(
            statuses(&map(&proxy, &query, &cluster.token).await).join(", "),
            expected,
            "{query}"
        );
    }
    assert_eq!(
        map(&proxy, "job=absent", &cluster.token).await["Warnings"][0]["Code"],
        "no-match"
    );
    for (query, status, cause) in [
        ("jbo=x", 400, "\"jbo\""),
        ("namespace=absent", 404, "\"absent\""),
        ("region=absent", 502, "No path to region"),
    ] {
        let reply = proxy
            .get(&format!("/_enrich/v1/volumes?{query}"), &cluster.token)
            .await;
        assert_eq!(reply.status, status);
        assert_holds(&reply.text(), &[cause]);
    }
}

#[tokio::test]
async fn finished_batch_jobs_need_nothing_and_finished_children_want_nothing() {
    let cluster = Cluster::start().await;
    let batch = |id, source, extra| {
        let job = jobs::scripted(
            jobs::job("default", id, 1, json!({ "data": shared("host", source) })),
            "true",
        );
        jobs::batch(job, extra)
    };
    let scratch = cluster.host_volume("default", "scratch").await;
    cluster
        .register(&batch("once", "scratch", Value::Null))
        .await;
    cluster
        .register(&batch(
            "parent",
            "shared",
            json!({ "ParameterizedJob": {} }),
        ))
        .await;
    cluster
        .api("PUT", "/v1/job/parent/dispatch", json!({}))
        .await;
    lab::eventually("both to finish", async || {
        (items(&cluster.get("/v1/jobs").await)
            .iter()
            .filter(|job| job["Status"] == "dead")
            .count()
            == 2)
            .then_some(())
    })
    .await;
    cluster
        .api(
            "DELETE",
            &format!("/v1/volume/host/{}", text(&scratch["ID"])),
            Value::Null,
        )
        .await;

    let map = map(&proxy(&cluster.url).await, "", &cluster.token).await;
    assert_eq!(statuses(&map), ["shared idle"]);
    assert_eq!(
        map["Volumes"][0]["WantedBy"],
        json!([{ "JobID": "parent", "TaskGroup": "app", "Index": null, "Namespace": "default" }])
    );
}

#[tokio::test]
async fn a_nomad_without_dynamic_host_volumes_gives_a_complete_map() {
    for version in ["1.3.14", "1.6.3", "1.9.7"] {
        let cluster = Cluster::of_version(version).await;
        let proxy = proxy(&cluster.url).await;
        cluster
            .run(&jobs::job(
                "default",
                "web",
                1,
                json!({ "data": shared("host", "shared") }),
            ))
            .await;
        cluster
            .register(&jobs::job(
                "default",
                "db",
                1,
                json!({ "h": shared("host", "absent"), "c": per_alloc("csi", "pg") }),
            ))
            .await;
        let map = map(&proxy, "", &cluster.token).await;
        assert_eq!(
            (statuses(&map).join(", ").as_str(), &map["Warnings"]),
            ("absent missing, pg[0] missing, shared in-use", &json!([])),
            "{version}"
        );
        assert_eq!(
            proxy.get("/_enrich/v1/volumes", "").await.status,
            403,
            "{version}"
        );
    }
}

#[tokio::test]
async fn pages_are_followed_and_a_job_is_read_once_per_change() {
    let cluster = Synthetic {
        jobs: 2,
        allocations: 6,
    };
    let nomad = Mock::start(move |request| async move {
        let page = |range: std::ops::Range<usize>| {
            range
                .map(|number| cluster.stub(number, false))
                .collect::<Value>()
                .to_string()
        };
        match (request.path.as_str(), request.parameter("next_token")) {
            ("/v1/allocations", None) => reply(200, &[("x-nomad-nexttoken", "a b")], page(0..3)),
            ("/v1/allocations", Some("a%20b")) => reply(200, &[], page(3..6)),
            _ => cluster.answer(&request),
        }
    })
    .await;
    let proxy = proxy(&nomad.url).await;
    for lookups in [4, 0] {
        let statuses = statuses(&map(&proxy, "", "").await);
        assert!(
            statuses.len() == 6 && statuses.iter().all(|row| row.ends_with("in-use")),
            "{statuses:?}"
        );
        let mut counts = BTreeMap::from([("job".to_owned(), 0), ("allocation".to_owned(), 0)]);
        nomad.take_seen().iter().for_each(|request| {
            *counts
                .entry(request.path.split('/').nth(2).unwrap().into())
                .or_default() += 1
        });
        assert_eq!(
            (counts["job"], counts["allocation"]),
            (0, lookups),
            "an allocation holds its job"
        );
    }
}

#[tokio::test]
async fn a_failed_read_never_makes_a_volume_look_unused() {
    // The second job has no allocation, and so is read by itself.
    let cluster = Synthetic {
        jobs: 2,
        allocations: 1,
    };
    for (broken, expected) in [
        ("/v1/job/", "spare unknown"),
        ("/v1/allocation/", "spare unknown"),
        ("/v1/allocation/0", "spare unknown"),
        ("/v1/allocations", "502"),
        ("none", "spare unused"),
    ] {
        let nomad = Mock::start(move |request| async move {
            match request.parameter("type") {
                _ if request.path.starts_with(broken) => reply(
                    if broken.ends_with('0') { 404 } else { 500 },
                    &[],
                    "rpc error",
                ),
                Some("csi") => lab::json(&json!([{ "ID": "spare", "Namespace": "default" }])),
                _ => cluster.answer(&request),
            }
        })
        .await;
        let reply = proxy(&nomad.url).await.get("/_enrich/v1/volumes", "").await;
        assert_eq!(
            if reply.status == 200 {
                statuses(&reply.json()).remove(0)
            } else {
                reply.status.to_string()
            },
            expected
        );
    }
}

#[tokio::test]
async fn a_volume_that_is_created_with_its_job_during_a_slow_list_is_not_unused() {
    for (kind, has_index) in [("csi", true), ("host", true), ("csi", false)] {
        let cluster = Synthetic {
            jobs: 1,
            allocations: 1,
        };
        let are_created = Arc::new(AtomicBool::new(false));
        let nomad = Mock::start(move |request| {
            let are_created = are_created.clone();
            async move {
                let mut job = jobs::job("default", "job-0", 1, json!({ "data": shared(kind, "young") }));
                job = jobs::merged(job, json!({ "Status": "pending", "Stop": false, "JobModifyIndex": 52 }));
                match request.path.as_str() {
                    "/v1/volumes" if request.parameter("type") == Some(kind) => {
                        tokio::time::sleep(Duration::from_millis(300)).await;
                        are_created.store(true, SeqCst);
                        lab::json(&json!([{ "ID": "young", "Name": "young", "Namespace": "default", "NodeID": "n", "State": "ready", "CreateIndex": 51, "ModifyIndex": 51 }]))
                    }
                    "/v1/jobs" if has_index && request.parameter("per_page").is_some() => {
                        reply(200, &[("x-nomad-index", if are_created.load(SeqCst) { "52" } else { "50" })], "[]")
                    }
                    "/v1/jobs" if are_created.load(SeqCst) => lab::json(&json!([job])),
                    "/v1/job/job-0" => lab::json(&job),
                    "/v1/volumes" | "/v1/jobs" | "/v1/allocations" => lab::json(&json!([])),
                    _ => cluster.answer(&request),
                }
            }
        })
        .await;
        assert_eq!(
            statuses(&map(&proxy(&nomad.url).await, "", "").await),
            ["young idle"],
            "{kind}"
        );
    }
}

#[tokio::test]
async fn hundreds_of_volumes_are_all_there_for_one_list_of_allocations() {
    if !lab::has_root() {
        return;
    }
    let cluster = Cluster::start().await;
    cluster.start_csi().await;
    for index in 0..230 {
        cluster
            .csi_volume("default", &format!("many[{index}]"), Value::Null)
            .await;
    }
    cluster
        .run(&jobs::job(
            "default",
            "web",
            1,
            json!({ "data": per_alloc("csi", "many") }),
        ))
        .await;
    let tap = lab::Tap::start(&cluster.url).await;
    let map = map(&proxy(&tap.url).await, "", &cluster.token).await;
    let expected = (0..230).map(|index| {
        format!(
            "many[{index}] {}",
            if index == 0 { "in-use" } else { "unused" }
        )
    });
    assert_eq!(statuses(&map), expected.collect::<Vec<_>>());
    let lists = tap
        .bodies()
        .iter()
        .filter(|body| {
            body.starts_with(b"[") && String::from_utf8_lossy(body).contains("\"ClientStatus\"")
        })
        .count();
    assert_eq!(lists, 1);
}
