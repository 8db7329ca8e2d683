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
