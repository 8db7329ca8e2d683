//! Every metric. Labels come from the enums here, so none can hold a caller's text, and each
//! series is found once at start rather than per request.

use std::{
    sync::{LazyLock, OnceLock},
    time::Duration,
};

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};
use tracing_appender::non_blocking::ErrorCounter;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

macro_rules! label {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            const NAMES: &[&str] = &[$($text),*];
        }
    };
}

label! {
    RouteKind {
        Passthrough = "passthrough",
        Enriched = "enriched",
        Blocking = "blocking",
        Stream = "stream",
        Tunnel = "tunnel",
        UiPage = "ui_page",
        Own = "own",
    }
}

label! {
    /// Why an allocation's field is `null`.
    NullCause {
        Denied = "denied",
        Gone = "gone",
        Failed = "failed",
        TimedOut = "timed_out",
        Malformed = "malformed",
    }
}

label! {
    /// What a connection to Nomad is used for.
    Class {
        /// A blocking query, stream or tunnel.
        Long = "long",
        Short = "short",
        /// A read that a response waits for, perhaps while it holds a connection itself.
        Lookup = "lookup",
    }
}

impl RouteKind {
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

const STATUS_CLASSES: &[&str] = &["1xx", "2xx", "3xx", "4xx", "5xx"];
const SECONDS: [f64; 12] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 320.0];

type Labels = Vec<(&'static str, &'static str)>;

pub struct Metrics {
    registry: Registry,
    requests: Vec<Counter>,
    durations: Vec<Histogram>,
    nulls: Vec<Counter>,
    connections: Vec<Gauge>,
    pub enriched: Counter,
    pub lookups: Counter,
    pub cache_hits: Counter,
    pub cache_bytes: Gauge,
    pub not_understood: Counter,
    pub idle_connections: Gauge,
    pub abandoned: Gauge,
    pub connection_limit: Gauge,
    pub long_limit: Gauge,
    pub queued: Gauge,
    pub watchers_refused: Counter,
    pub queue_timeouts: Counter,
    pub slices: Counter,
    pub upstream_failures: Counter,
    pub upstreams_down: Gauge,
    pub reload_failures: Counter,
    dropped_lines: Counter,
    log_drops: OnceLock<ErrorCounter>,
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::with_prefix("nomad_enrich");
        let r = &mut registry;
        let each = |label: &'static str, values: &[&'static str]| -> Vec<Labels> {
            values.iter().map(|&value| vec![(label, value)]).collect()
        };
        let kinds = each("kind", RouteKind::NAMES);
        let by_status = |kind: &Labels| -> Vec<Labels> {
            each("status", STATUS_CLASSES).into_iter().map(|status| [kind.clone(), status].concat()).collect()
        };
        let outcomes = kinds.iter().flat_map(by_status).collect();
        Self {
            requests: series(r, "requests", "Finished requests", outcomes, Counter::default),
            durations: series(r, "request_duration_seconds", "Time to the last byte", kinds, || {
                Histogram::new(SECONDS)
            }),
            nulls: series(
                r,
                "nulls",
                "Allocations whose field is null",
                each("cause", NullCause::NAMES),
                Counter::default,
            ),
            connections: series(
                r,
                "upstream_connections",
                "Connections to Nomad in use",
                each("class", Class::NAMES),
                Gauge::default,
            ),
            enriched: single(r, "allocations_enriched", "Allocations whose field is known"),
            lookups: single(r, "lookups", "Allocations read from Nomad to resolve stubs"),
            cache_hits: single(r, "cache_hits", "Stubs resolved from the cache"),
            cache_bytes: single(r, "cache_bytes", "Size of the lookup cache"),
            not_understood: single(r, "bodies_not_understood", "Bodies on enriched routes that could not be read"),
            idle_connections: single(r, "upstream_idle_connections", "Connections to Nomad kept for reuse"),
            abandoned: single(r, "upstream_abandoned_connections", "Connections in use whose caller has left"),
            connection_limit: single(r, "upstream_connection_limit", "The cap, summed over capped upstreams"),
            long_limit: single(r, "upstream_long_connection_limit", "The part of the cap open to class long"),
            queued: single(r, "queued_requests", "Requests that wait for a connection"),
            watchers_refused: single(r, "watchers_refused", "Blocking queries, streams and tunnels refused with 429"),
            queue_timeouts: single(r, "queue_timeouts", "Requests that gave up waiting for a connection"),
            slices: single(r, "slices", "Blocking queries asked again after a slice"),
            upstream_failures: single(r, "upstream_failures", "Failed connections to Nomad, and answers cut short"),
            upstreams_down: single(r, "upstreams_down", "Upstreams that are being skipped"),
            reload_failures: single(r, "reload_failures", "Certificate reloads that kept the old files"),
            dropped_lines: single(r, "log_lines_dropped", "Log lines lost to a slow reader"),
            log_drops: OnceLock::new(),
            registry,
        }
    }

    pub fn finished(&self, kind: RouteKind, status: u16, duration: Duration) {
        let class = usize::from(status / 100).clamp(1, STATUS_CLASSES.len()) - 1;
        self.requests[kind as usize * STATUS_CLASSES.len() + class].inc();
        self.durations[kind as usize].observe(duration.as_secs_f64());
    }

    pub fn nulls(&self, cause: NullCause) -> &Counter {
        &self.nulls[cause as usize]
    }

    pub fn connections(&self, class: Class) -> &Gauge {
        &self.connections[class as usize]
    }

    pub(super) fn watch_dropped_lines(&self, counter: ErrorCounter) {
        self.log_drops.get_or_init(|| counter);
    }

    pub fn encode(&self) -> String {
        let dropped = self.log_drops.get().map_or(0, ErrorCounter::dropped_lines);
        self.dropped_lines.inner().store(dropped as u64, std::sync::atomic::Ordering::Relaxed);
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

fn single<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn series<M: Clone>(registry: &mut Registry, name: &str, help: &str, labels: Vec<Labels>, new: fn() -> M) -> Vec<M>
where
    Family<Labels, M>: Metric,
{
    let family = Family::<Labels, M>::new_with_constructor(new);
    registry.register(name, help, family.clone());
    labels.iter().map(|labels| family.get_or_create(labels).clone()).collect()
}
