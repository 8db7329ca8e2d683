//! The metrics that are counted as things happen. Labels come from enums, so none can hold a
//! caller's text.

use std::{
    sync::{LazyLock, OnceLock},
    time::Duration,
};

use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};
use strum::VariantNames;
use tracing_appender::non_blocking::ErrorCounter;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum RouteKind {
    Passthrough,
    Enriched,
    Blocking,
    Stream,
    Tunnel,
    UiPage,
    Own,
}

/// Adds one to a gauge for as long as it lives.
pub struct GaugeGuard(&'static Gauge);

impl GaugeGuard {
    pub fn new(gauge: &'static Gauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.dec();
    }
}

const STATUS_CLASSES: [&str; 5] = ["1xx", "2xx", "3xx", "4xx", "5xx"];
const SECONDS: [f64; 12] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 320.0,
];

type Labels = Vec<(&'static str, &'static str)>;

pub struct Metrics {
    registry: Registry,
    /// By kind: the requests of each class of status, and their durations.
    finished: Vec<([Counter; 5], Histogram)>,
    nulls: Family<Labels, Counter>,
    pub enriched: Counter,
    pub lookups: Counter,
    pub cache_hits: Counter,
    pub cache_bytes: Gauge,
    pub not_understood: Counter,
    pub abandoned: Gauge,
    pub uncounted: Gauge,
    pub watchers: Gauge,
    pub queued: Gauge,
    pub watchers_waiting: Gauge,
    pub watchers_refused: Counter,
    pub queue_timeouts: Counter,
    pub slices: Counter,
    pub watcher_round: Histogram,
    pub upstream_failures: Counter,
    pub reload_failures: Counter,
    dropped_lines: Counter,
    log_drops: OnceLock<ErrorCounter>,
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::with_prefix("nomad_enrich");
        let r = &mut registry;
        let requests: Family<Labels, Counter> = single(r, "requests", "Finished requests");
        let durations =
            Family::<Labels, Histogram>::new_with_constructor(|| Histogram::new(SECONDS));
        r.register(
            "request_duration_seconds",
            "Time to the last byte",
            durations.clone(),
        );
        let series_of = |&kind| {
            let counter =
                |status| requests.get_or_create_owned(&vec![("kind", kind), ("status", status)]);
            (
                STATUS_CLASSES.map(counter),
                durations.get_or_create_owned(&vec![("kind", kind)]),
            )
        };
        Self {
            finished: RouteKind::VARIANTS.iter().map(series_of).collect(),
            nulls: single(r, "nulls", "Allocations whose field is null"),
            enriched: single(
                r,
                "allocations_enriched",
                "Allocations whose field is known",
            ),
            lookups: single(r, "lookups", "Allocations read from Nomad to resolve stubs"),
            cache_hits: single(r, "cache_hits", "Stubs resolved from the cache"),
            cache_bytes: single(r, "cache_bytes", "Size of the cache of jobs"),
            not_understood: single(
                r,
                "bodies_not_understood",
                "Bodies on enriched routes that could not be read",
            ),
            abandoned: single(
                r,
                "upstream_abandoned_connections",
                "Connections in use whose caller has left",
            ),
            uncounted: single(
                r,
                "upstream_uncounted_connections",
                "Tunnels and event streams outside the budget",
            ),
            watchers: single(r, "watchers", "Blocking queries that are open"),
            queued: single(
                r,
                "queued_requests",
                "Requests, lookups and maps that wait for a connection or memory",
            ),
            watchers_waiting: single(
                r,
                "watchers_waiting",
                "Blocking queries that wait for their turn",
            ),
            watchers_refused: single(
                r,
                "watchers_refused",
                "Requests that were refused for lack of room",
            ),
            queue_timeouts: single(
                r,
                "queue_timeouts",
                "Requests, lookups and maps that gave up waiting",
            ),
            slices: single(r, "slices", "Blocking queries asked again after a slice"),
            watcher_round: {
                let rounds = Histogram::new([0.01, 0.1, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 60.0]);
                r.register(
                    "watcher_round_seconds",
                    "Time that a blocking query waited between two turns",
                    rounds.clone(),
                );
                rounds
            },
            upstream_failures: single(
                r,
                "upstream_failures",
                "Failed connections to Nomad, and answers cut short",
            ),
            reload_failures: single(
                r,
                "reload_failures",
                "Certificate reloads that kept the old files",
            ),
            dropped_lines: single(r, "log_lines_dropped", "Log lines lost to a slow reader"),
            log_drops: OnceLock::new(),
            registry,
        }
    }

    pub fn finished(&self, kind: RouteKind, status: u16, duration: Duration) {
        let class = usize::from(status / 100).clamp(1, STATUS_CLASSES.len()) - 1;
        let (requests, durations) = &self.finished[kind as usize];
        requests[class].inc();
        durations.observe(duration.as_secs_f64());
    }

    pub fn count_nulls(&self, cause: &'static str, count: u64) {
        self.nulls
            .get_or_create(&vec![("cause", cause)])
            .inc_by(count);
    }

    pub(super) fn watch_dropped_lines(&self, counter: ErrorCounter) {
        self.log_drops.get_or_init(|| counter);
    }

    /// `gauges` is the text of those that are counted only when they are read.
    pub fn encode(&self, gauges: &str) -> String {
        let dropped = self.log_drops.get().map_or(0, ErrorCounter::dropped_lines);
        self.dropped_lines
            .inner()
            .store(dropped as u64, std::sync::atomic::Ordering::Relaxed);
        let mut text = gauges.to_owned();
        // Writing to a string cannot fail.
        let _ = text::encode(&mut text, &self.registry);
        text
    }
}

fn single<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}
