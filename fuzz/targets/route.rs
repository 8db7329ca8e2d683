//! The first byte picks a method, and the rest is the target.

#![no_main]

use std::time::Duration;

use http::{Method, Request};
use nomad_enrich::internals::{Enriched, Hold, Route, Treatment, Watch, sliced_query};

const METHODS: [Method; 5] = [
    Method::GET,
    Method::HEAD,
    Method::POST,
    Method::PUT,
    Method::DELETE,
];

fn request(method: &Method, target: &[u8]) -> Option<Request<()>> {
    Request::builder().method(method).uri(target).body(()).ok()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [method, target @ ..] = data else { return };
    let method = &METHODS[usize::from(*method) % METHODS.len()];
    let Some(original) = request(method, target) else {
        return;
    };
    let route = Route::of(&original);
    let path = original.uri().path();
    assert!(
        !route.is_read || method.is_safe(),
        "a write could be repeated"
    );

    // Nomad decodes the path, so no spelling of it may get past the guard or the table.
    let respelled = format!(
        "{}?{}",
        path.replace('o', "%6F"),
        original.uri().query().unwrap_or_default()
    );
    if !path.contains('%')
        && let Some(respelled) = request(method, respelled.as_bytes())
    {
        assert_eq!(format!("{:?}", Route::of(&respelled)), format!("{route:?}"));
        let row = |request| Enriched::of(request).map(Enriched::template);
        assert_eq!(row(&respelled), row(&original));
    }

    if let Hold::Watch(Watch {
        index,
        wait,
        probing,
    }) = route.hold
    {
        assert!(
            index > 0
                && !wait.is_zero()
                && wait.as_secs() <= 300
                && !matches!(route.treatment, Treatment::Own)
        );
        let wait = Duration::from_secs(2);
        let slice = request(
            method,
            format!("{path}?{}", sliced_query(&original, wait)).as_bytes(),
        )
        .unwrap();
        assert_eq!(
            Route::of(&slice).hold,
            Hold::Watch(Watch {
                index,
                wait,
                probing
            })
        );
    }
});
