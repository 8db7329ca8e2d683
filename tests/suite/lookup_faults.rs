//! Lookups against an upstream that is huge, slow or broken.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::future::join_all;
use lab::{
    Mock, Reply, Wire, WireServer, cut, reply,
    synthetic::{Synthetic, id},
};
use serde_json::Value;
use tokio::time::sleep;

use crate::{assert_holds, command, data_volume, finish, items, proxy, proxy_with};

fn assert_all_right(cluster: Synthetic, reply: &Reply) {
    let list = reply.json();
    assert_eq!(items(&list).len(), cluster.allocations);
    items(&list)
        .iter()
        .enumerate()
        .for_each(|(number, stub)| assert_eq!(*data_volume(stub), cluster.volume_name(number)));
}

/// Also returns the most lookups that ran at once.
async fn with_slow_lookups(cluster: Synthetic, delay: Duration) -> (Mock, Arc<AtomicUsize>) {
    let running = Arc::new(AtomicUsize::new(0));
    let peak = Arc::new(AtomicUsize::new(0));
    let seen_peak = peak.clone();
    let mock = Mock::start(move |request| {
        let running = running.clone();
        let peak = peak.clone();
        async move {
            if request.lookup().is_some() {
                peak.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                sleep(delay).await;
                running.fetch_sub(1, SeqCst);
            }
            cluster.answer(&request)
        }
    });
    (mock.await, seen_peak)
}

#[tokio::test]
async fn a_list_takes_two_lookups_per_job_version_and_then_none() {
    let cluster = Synthetic {
        jobs: 20,
        allocations: 100,
    };
    let (nomad, _) = with_slow_lookups(cluster, Duration::ZERO).await;
    let proxy = proxy(&nomad.url).await;
    let target = "/v1/allocations?index=1&wait=1s&filter=x&region=eu&stale&task_states=false";
    assert_all_right(cluster, &proxy.get(target, "alice").await);
    let lookups = nomad.take_seen().split_off(1);
    assert_eq!(lookups.len(), 40);
    for lookup in lookups {
        assert_eq!(
            (lookup.query.as_str(), lookup.header("x-nomad-token")),
            ("namespace=default&region=eu&stale=true", Some("alice"))
        );
    }
    for (target, token, lookups) in [
        (target, "alice", 0),
        (target, "bob", 40),
        ("/v1/allocations?task_states=false", "alice", 40),
    ] {
        assert_all_right(cluster, &proxy.get(target, token).await);
        assert_eq!(nomad.take_lookups(), lookups);
    }
}

#[tokio::test]
async fn a_list_larger_than_the_window_is_whole() {
    let cluster = Synthetic {
        jobs: 200,
        allocations: 10_000,
    };
    let (nomad, _) = with_slow_lookups(cluster, Duration::ZERO).await;
    let reply = proxy(&nomad.url).await.get("/v1/allocations", "").await;
    assert_all_right(cluster, &reply);
    assert!(cut(&reply.text()).0 == cluster.list(true));
}

#[tokio::test]
async fn a_slow_but_healthy_list_is_never_cut_short_and_runs_up_to_60_lookups_at_once() {
    let cluster = Synthetic {
        jobs: 1000,
        allocations: 1000,
    };
    let (nomad, peak) = with_slow_lookups(cluster, Duration::from_millis(100)).await;
    assert_all_right(
        cluster,
        &proxy(&nomad.url)
            .await
            .get("/v1/allocations?task_states=false", "")
            .await,
    );
    assert!((9..=60).contains(&peak.load(SeqCst)), "{peak:?}");
}

#[tokio::test]
async fn concurrent_misses_share_a_lookup_within_one_credential() {
    let cluster = Synthetic {
        jobs: 2,
        allocations: 6,
    };
    let (nomad, _) = with_slow_lookups(cluster, Duration::from_millis(700)).await;
    let proxy = proxy(&nomad.url).await;
    let replies = join_all(
        ["alice", "bob"]
            .repeat(10)
            .into_iter()
            .map(|token| proxy.get("/v1/allocations", token)),
    )
    .await;
    replies
        .iter()
        .for_each(|reply| assert_all_right(cluster, reply));
    assert_eq!(nomad.take_lookups(), 8);
}

#[tokio::test]
async fn time_in_our_own_queue_does_not_count() {
    let cluster = Synthetic {
        jobs: 1,
        allocations: 1,
    };
    let (nomad, _) = with_slow_lookups(cluster, Duration::from_millis(900)).await;
    let proxy = proxy_with(&nomad.url, &["--max-upstream-connections", "3"]).await;
    // Twelve lookups on two connections: the last waits over four seconds for its turn.
    let replies =
        join_all((0..12).map(async |token| proxy.get("/v1/allocations", &token.to_string()).await))
            .await;
    replies
        .iter()
        .for_each(|reply| assert_all_right(cluster, reply));
}

#[tokio::test]
async fn hung_and_failed_lookups_give_null_and_are_not_remembered() {
    let cluster = Synthetic {
        jobs: 30,
        allocations: 60,
    };
    let mode = Arc::new(AtomicUsize::new(0));
    let current = mode.clone();
    let nomad = Mock::start(move |request| {
        let mode = request.lookup().map(|_| current.load(SeqCst));
        async move {
            match mode {
                Some(0) => std::future::pending().await,
                Some(1) => reply(500, &[], "rpc error"),
                Some(2) => reply(403, &[], "Permission denied"),
                Some(3) => reply(200, &[], "{}"),
                Some(4) => lab::json(&cluster.full(99)),
                _ => cluster.answer(&request),
            }
        }
    })
    .await;
    let proxy = proxy(&nomad.url).await;
    for _ in 0..5 {
        assert_eq!(
            cut(&proxy.get("/v1/allocations", "").await.text()),
            (cluster.list(true), vec![Value::Null; 60])
        );
        mode.fetch_add(1, SeqCst);
    }
    assert_all_right(cluster, &proxy.get("/v1/allocations", "").await);
    for (cause, count) in [("timed_out", 60.0), ("denied", 60.0), ("failed", 180.0)] {
        assert_eq!(
            proxy
                .metric(&format!("nulls_total{{cause=\"{cause}\"}}"))
                .await,
            count
        );
    }
}

#[tokio::test]
async fn a_collected_allocation_does_not_spoil_its_siblings() {
    let cluster = Synthetic {
        jobs: 1,
        allocations: 3,
    };
    let nomad = Mock::start(move |request| async move {
        if request.lookup() == Some(&id(2)) {
            reply(404, &[], "alloc not found")
        } else {
            cluster.answer(&request)
        }
    })
    .await;
    let list = proxy(&nomad.url)
        .await
        .get("/v1/allocations", "")
        .await
        .json();
    assert_eq!(
        items(&list)
            .iter()
            .map(data_volume)
            .cloned()
            .collect::<Value>(),
        serde_json::json!(["vol-0[0]", "vol-0[1]", null])
    );
}

#[tokio::test]
async fn the_first_allocations_leave_before_the_last_arrive_and_teach_the_rest() {
    let cluster = Synthetic {
        jobs: 1,
        allocations: 2,
    };
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    let mut caller = Wire::get(&proxy.url, "/v1/allocations", "").await;
    let (mut list, _) = nomad.request().await;
    list.send(format!(
        "HTTP/1.1 200 OK\r\n\r\n[{},",
        cluster.stub(1, false)
    ))
    .await;

    let (mut lookup, head) = nomad.request().await;
    assert_holds(&head, &[&id(1)]);
    lookup
        .send(format!("HTTP/1.1 200 OK\r\n\r\n{}", cluster.full(1)))
        .await;
    drop(lookup);
    caller.until("vol-0[1]").await;
    let mut of_the_same_plan = cluster.stub(0, false);
    of_the_same_plan["CreateIndex"] = 101.into();
    list.send(format!("{of_the_same_plan}]")).await;
    drop(list);
    caller.until("vol-0[0]").await;
    assert!(nomad.has_no_caller().await);
}

#[tokio::test]
async fn the_siblings_of_a_job_that_has_changed_are_looked_up_side_by_side() {
    let cluster = Synthetic {
        jobs: 1,
        allocations: 17,
    };
    let together = Arc::new(tokio::sync::Barrier::new(16));
    let nomad = Mock::start(move |request| {
        let together = together.clone();
        async move {
            let Some(number) = (0..17).find(|&number| request.lookup() == Some(&id(number))) else {
                return cluster.answer(&request);
            };
            if number != 16 {
                together.wait().await;
            }
            let mut full = cluster.full(number);
            full["Job"]["Version"] = 1.into();
            lab::json(&full)
        }
    })
    .await;
    assert_all_right(
        cluster,
        &proxy(&nomad.url).await.get("/v1/allocations", "").await,
    );
}

#[tokio::test]
async fn every_read_passes_a_sign_on_gateway() {
    let cluster = Synthetic {
        jobs: 1,
        allocations: 2,
    };
    let gateway = Mock::start(move |request| async move {
        let is_signed_on = request
            .header("cookie")
            .is_some_and(|cookie| cookie.starts_with("a=hunter2; "))
            && request.header("x-gateway").is_some();
        if is_signed_on {
            cluster.answer(&request)
        } else {
            reply(302, &[("location", "/sign-on")], "")
        }
    })
    .await;
    let flags = [
        "--upstream",
        &gateway.url,
        "--credential-header",
        "X-Gateway",
    ];
    let proxy = lab::Proxy::start(command(&flags).env("RUST_LOG", "trace")).await;
    // HTTP/2 may send each cookie on a line of its own.
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .http2_prior_knowledge()
        .build()
        .unwrap();
    let ask = async |target: &str, cookie: &str, secret: &str| {
        let request = client
            .get(format!("{}{target}", proxy.url))
            .header("cookie", "a=hunter2")
            .header("cookie", cookie);
        lab::send(
            request
                .header("x-gateway", secret)
                .header("x-other", "private"),
        )
        .await
    };
    for (cookie, secret, lookups) in [
        ("b=1", "hunter2", 2),
        ("b=1", "hunter2", 0),
        ("b=2", "hunter2", 2),
        ("b=1", "other", 2),
    ] {
        assert_all_right(cluster, &ask("/v1/allocations", cookie, secret).await);
        let seen = gateway.take_seen();
        assert_eq!(
            seen.iter()
                .filter(|seen| seen.lookup().is_some() && seen.header("x-other").is_none())
                .count(),
            lookups
        );
    }
    assert_eq!(
        ask("/_enrich/v1/volumes", "b=1", "hunter2").await.json()["Volumes"][0]["Status"],
        "in-use"
    );
    proxy.logged("/_enrich/v1/volumes").await;
    assert!(!proxy.log().contains("hunter2"));

    for (header, expected) in [
        ("X-Gateway: hunter2", 0),
        ("X-Gateway hunter2", 1),
        ("Content-Length: hunter2", 1),
    ] {
        let (status, _, errors) = finish(command(&[
            "volumes",
            flags[0],
            flags[1],
            "--header",
            "Cookie: a=hunter2; b=1",
            "--header",
            header,
        ]))
        .await;
        assert!(
            status == expected && !errors.contains("hunter2"),
            "{errors}"
        );
    }
}

#[tokio::test]
async fn stalled_readers_share_one_budget_hold_no_lookup_and_get_their_whole_list() {
    let cluster = Synthetic {
        jobs: 20,
        allocations: 3000,
    };
    let list = bytes::Bytes::from(cluster.list(true));
    let nomad = Mock::start(move |request| {
        std::future::ready(if request.lookup().is_some() {
            cluster.answer(&request)
        } else {
            reply(200, &[], list.clone())
        })
    })
    .await;
    let proxy = proxy(&nomad.url).await;
    let mut readers = Vec::new();
    for token in 0..12 {
        let request = lab::client()
            .get(format!("{}/v1/allocations", proxy.url))
            .header("x-nomad-token", token);
        readers.push(request.send().await.unwrap());
    }
    let mut peak = 0.0_f64;
    let mut calm = 0;
    lab::eventually("the lookups to end", async || {
        peak = peak.max(proxy.metric("held_bytes").await);
        let is_calm = proxy.metric("upstream_connections{class=\"lookup\"}").await == 0.0
            && nomad.take_lookups() == 0;
        calm = if is_calm && peak > 0.0 { calm + 1 } else { 0 };
        (calm == 5).then_some(())
    })
    .await;
    // Without the budget they would hold 96 MiB. Each may overshoot its 28 MiB by one read.
    assert!(
        (f64::from(14 << 20)..=f64::from(32 << 20)).contains(&peak),
        "{peak}"
    );
    for reader in readers {
        assert_all_right(cluster, &Reply::read(reader).await);
    }
    proxy.metric_reaches("held_bytes", 0.0).await;
}

#[tokio::test]
async fn a_plan_that_lands_after_its_job_was_registered_again_keeps_its_own_volumes() {
    // The old job was made at index 10, and the new one at 50. Each row has an allocation's
    // `CreateIndex`, its evaluation and its job. The second of the late plan was taken over.
    let allocations = [
        (60, "late", 10),
        (60, "next", 50),
        (61, "late", 50),
        (70, "next", 50),
        (80, "last", 50),
    ];
    let synthetic = Synthetic {
        jobs: 1,
        allocations: 5,
    };
    let document = move |number: usize, mut allocation: Value| {
        let (age, evaluation, job) = allocations[number];
        allocation["CreateIndex"] = age.into();
        allocation["EvalID"] = evaluation.into();
        if let Some(own_job) = allocation.get_mut("Job") {
            own_job["CreateIndex"] = job.into();
            own_job["TaskGroups"][0]["Volumes"]["data"]["Source"] = format!("of-{job}").into();
        }
        allocation
    };
    let nomad = Mock::start(move |request| async move {
        let Some(id) = request.lookup() else {
            let numbers = request
                .parameter("only")
                .unwrap()
                .bytes()
                .map(|digit| usize::from(digit - b'0'));
            let list: Value = numbers
                .map(|number| document(number, synthetic.stub(number, false)))
                .collect();
            let is_volume = request.path.contains("volume");
            return lab::json(&if is_volume {
                serde_json::json!({ "Allocations": list })
            } else {
                list
            });
        };
        let number = id.rsplit('-').next().unwrap().parse().unwrap();
        lab::json(&document(number, synthetic.full(number)))
    })
    .await;
    let proxy = proxy(&nomad.url).await;
    for (token, lists) in [
        ("a", ["01234", "01234"]),
        ("b", ["1234", "0"]),
        ("c", ["24", "03"]),
        ("d", ["0", "4321"]),
    ] {
        for (route, list) in ["allocations", "volume/csi/x"]
            .into_iter()
            .flat_map(|route| lists.map(|list| (route, list)))
        {
            let answer = proxy
                .get(&format!("/v1/{route}?only={list}"), token)
                .await
                .json();
            let stubs = items(answer.get("Allocations").unwrap_or(&answer));
            for (stub, digit) in stubs.iter().zip(list.chars()) {
                let job = if digit == '0' { 10 } else { 50 };
                assert_eq!(
                    *data_volume(stub),
                    format!("of-{job}[{digit}]"),
                    "{route} {list}"
                );
            }
        }
    }
}
