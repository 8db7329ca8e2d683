use super::*;

fn route(method: &str, target: &str) -> Route {
    Route::of(
        &Request::builder()
            .method(method)
            .uri(target)
            .body(())
            .unwrap(),
    )
}

fn is_enriched(method: &str, target: &str) -> bool {
    matches!(route(method, target).treatment, Treatment::Enrich(_))
}

#[test]
fn job_routes_match_a_suffix_of_the_decoded_path() {
    for target in [
        "job/a/b/allocations",
        "job/a%2Fb%2Fallocations",
        "job/allocations/allocations",
        "job/%2E%2E/evaluations",
    ] {
        assert!(is_enriched("GET", &format!("/v1/{target}")), "{target}");
    }
    assert!(is_enriched("GET", "/v1%2Fallocations"));
    assert!(is_enriched("PUT", "/v1/job/a/b/plan") && is_enriched("POST", "/v1/job/plan/plan"));
}

#[test]
fn look_alikes_are_left_alone() {
    let targets = [
        "job/allocations",
        "job/evaluations",
        "job/x/allocations/",
        "job/x/allocations/versions",
        "job/x/plan",
        "jobs/statuses",
        "allocations/",
        "allocation/",
        "allocation/x/checks",
        "evaluations/count",
        "node/pool/allocations",
        "client/allocation/x/stats",
        "var/allocations",
    ];
    for target in targets {
        assert!(!is_enriched("GET", &format!("/v1/{target}")), "{target}");
    }
    for method in ["HEAD", "OPTIONS", "PUT", "DELETE"] {
        assert!(!is_enriched(method, "/v1/allocations"), "{method}");
    }
}

#[test]
fn a_blocking_query_is_a_read_with_an_index() {
    let watch = |index, seconds| {
        Hold::Watch(Watch {
            index,
            wait: Duration::from_secs(seconds),
            probing: Probing::Never,
        })
    };
    assert_eq!(route("GET", "/v1/job/x?index=7").hold, watch(7, 300));
    assert_eq!(
        route("GET", "/v1/job/x?wait=1h&index=7&index=9").hold,
        watch(7, 300)
    );
    assert_eq!(
        route("POST", "/v1/jobs/statuses?index=7&wait=5s").hold,
        watch(7, 5)
    );
    for (method, target) in [
        ("GET", "/v1/jobs?index=0"),
        ("GET", "/v1/jobs?index=x"),
        ("GET", "/v1/jobs?index=7&wait=soon"),
        ("POST", "/v1/jobs?index=7"),
        ("GET", "/v1/client/allocation/x/restart?index=7"),
        ("GET", "/v1/client/fs/logs/x?follow=false"),
    ] {
        assert_eq!(route(method, target).hold, Hold::Brief, "{method} {target}");
    }
    for target in ["agent/monitor?index=7", "client/fs/logs/x?follow=true"] {
        assert_eq!(
            route("GET", &format!("/v1/{target}")).hold,
            Hold::Stream,
            "{target}"
        );
    }
}

#[test]
fn a_file_of_an_allocation_is_a_download() {
    for target in [
        "cat/x?path=a",
        "readat/x?path=a&offset=0",
        "stream/x?follow=false",
    ] {
        assert_eq!(
            route("GET", &format!("/v1/client/fs/{target}")).hold,
            Hold::Download(Download::Whole),
            "{target}"
        );
    }
    assert_eq!(
        route("GET", "/v1/client/fs/stream/x").hold,
        Hold::Download(Download::Followed)
    );
    assert_eq!(route("GET", "/v1/client/fs/ls/x").hold, Hold::Brief);
}

#[test]
fn actions_are_not_reads() {
    for path in [
        "client/gc",
        "client/allocation/x/gc",
        "client/allocation/x/%72estart",
        "client/allocation/x/signal",
    ] {
        assert!(!route("GET", &format!("/v1/{path}")).is_read, "{path}");
    }
    assert!(route("GET", "/v1/client/allocation/x/stats").is_read);
}

#[test]
fn an_offer_of_h2c_is_no_tunnel() {
    let hold = |protocol| {
        let request = Request::get("/v1/jobs")
            .header("connection", "keep-alive, Upgrade")
            .header("upgrade", protocol);
        Route::of(&request.body(()).unwrap()).hold
    };
    assert_eq!(
        (hold("websocket"), hold("h2c")),
        (Hold::Tunnel, Hold::Brief)
    );
}

/// Before a case says `true`, show on a real agent that the route hides its stubs from a token
/// without read-job.
#[test]
fn every_row_has_a_case_that_says_whether_it_may_use_the_cache() {
    let cases = [
        ("GET", "allocation/x", false),
        ("GET", "node/x/allocations", false),
        ("GET", "allocations", true),
        ("GET", "job/x/allocations", true),
        ("GET", "evaluation/x/allocations", true),
        ("GET", "deployment/allocations/x", true),
        ("GET", "plugin/csi/x", true),
        ("GET", "volume/host/x", false),
        ("GET", "volume/csi/x", false),
        ("POST", "job/x/plan", false),
        ("GET", "evaluation/x", false),
        ("GET", "evaluations", false),
        ("GET", "job/x/evaluations", false),
        ("GET", "event/stream", false),
    ];
    for row in &TABLE {
        let is_row = |method, path| matches!(route(method, &format!("/v1/{path}")).treatment, Treatment::Enrich(found) if std::ptr::eq(found, row));
        let case = cases.iter().find(|(method, path, _)| is_row(method, path));
        assert_eq!(
            case.map(|&(.., may_use_cache)| may_use_cache),
            Some(row.proves_read_job),
            "{row:?}"
        );
    }
}
