//! Every metric. Labels come from the enums here or from the settings, so none can hold a caller's
//! text, and each series is found once at start rather than per request.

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

/// What is going on at this moment. It is counted when the metrics are read, and not per request.
#[derive(Default)]
pub struct Load {
    pub long: usize,
    pub short: usize,
    pub lookup: usize,
    pub idle: usize,

    pub limit: usize,
    pub long_limit: usize,
    pub lost: usize,

    pub upload_bytes: usize,
    pub map_bytes: usize,
    pub encoder_bytes: usize,
    pub held_bytes: usize,
    /// Each one's address, and whether it is well.
    pub upstreams: Vec<(String, bool)>,
}

impl Load {
    fn register(&self, registry: &mut Registry) {
        let down = self
            .upstreams
            .iter()
            .filter(|(_, is_healthy)| !is_healthy)
            .count();
        for (name, help, value) in [
            (
                "upstream_idle_connections",
                "Connections to Nomad kept for reuse",
                self.idle,
            ),
            (
                "upstream_connection_limit",
                "The cap, summed over capped upstreams",
                self.limit,
            ),
            (
                "upstream_long_connection_limit",
                "The part of the cap open to class long",
                self.long_limit,
            ),
            (
                "upstream_lost_connections",
                "Connections that Nomad has lately refused, because it counts more than we do",
                self.lost,
            ),
            (
                "upload_bytes",
                "Bodies of requests that are read ahead",
                self.upload_bytes,
            ),
            (
                "map_bytes",
                "Memory claimed by maps that are being made or sent",
                self.map_bytes,
            ),
            (
                "encoder_bytes",
                "Memory counted for zstd encoders",
                self.encoder_bytes,
            ),
            (
                "held_bytes",
                "Text that waits for a lookup or for its reader",
                self.held_bytes,
            ),
            ("upstreams_down", "Upstreams that are not well", down),
        ] {
            single::<Gauge>(registry, name, help).set(value as i64);
        }
        let connections: Family<Labels, Gauge> = single(
            registry,
            "upstream_connections",
            "Connections to Nomad in use",
        );
        for (class, value) in [
            ("long", self.long),
            ("short", self.short),
            ("lookup", self.lookup),
        ] {
            connections
                .get_or_create(&vec![("class", class)])
                .set(value as i64);
        }
        let build: Family<Labels, Gauge> =
            single(registry, "build_info", "1, with the version that runs");
        build
            .get_or_create(&vec![("version", env!("CARGO_PKG_VERSION"))])
            .set(1);
        let health: Family<[(&str, String); 1], Gauge> =
            single(registry, "upstream_healthy", "1 while an upstream is well");
        for (address, is_healthy) in &self.upstreams {
            health
                .get_or_create(&[("upstream", label_value(address))])
                .set((*is_healthy).into());
        }
    }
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

/// The library writes a label's value as it is.
pub fn label_value(text: &str) -> String {
    text.replace('\\', r"\\")
        .replace('"', r#"\""#)
        .replace('\n', r"\n")
}

const PREFIX: &str = "nomad_enrich";
const STATUS_CLASSES: &[&str] = &["1xx", "2xx", "3xx", "4xx", "5xx"];
const SECONDS: [f64; 12] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 320.0,
];

type Labels = Vec<(&'static str, &'static str)>;

pub struct Metrics {
    registry: Registry,
    requests: Vec<Counter>,
    durations: Vec<Histogram>,
    nulls: Family<[(&'static str, &'static str); 1], Counter>,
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
        let mut registry = Registry::with_prefix(PREFIX);
        let r = &mut registry;
        let each = |label: &'static str, values: &[&'static str]| -> Vec<Labels> {
            values.iter().map(|&value| vec![(label, value)]).collect()
        };
        let kinds = each("kind", RouteKind::VARIANTS);
        let by_status = |kind: &Labels| -> Vec<Labels> {
            each("status", STATUS_CLASSES)
                .into_iter()
                .map(|status| [kind.clone(), status].concat())
                .collect()
        };
        let outcomes = kinds.iter().flat_map(by_status).collect();
        Self {
            requests: series(
                r,
                "requests",
                "Finished requests",
                outcomes,
                Counter::default,
            ),
            durations: series(
                r,
                "request_duration_seconds",
                "Time to the last byte",
                kinds,
                || Histogram::new(SECONDS),
            ),
            nulls: single(r, "nulls", "Allocations whose field is null"),
            enriched: single(
                r,
                "allocations_enriched",
                "Allocations whose field is known",
            ),
            lookups: single(r, "lookups", "Allocations read from Nomad to resolve stubs"),
            cache_hits: single(r, "cache_hits", "Stubs resolved from the cache"),
            cache_bytes: single(r, "cache_bytes", "Size of the lookup cache"),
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
        self.requests[kind as usize * STATUS_CLASSES.len() + class].inc();
        self.durations[kind as usize].observe(duration.as_secs_f64());
    }

    pub fn count_nulls(&self, cause: &'static str, count: u64) {
        self.nulls.get_or_create(&[("cause", cause)]).inc_by(count);
    }

    pub(super) fn watch_dropped_lines(&self, counter: ErrorCounter) {
        self.log_drops.get_or_init(|| counter);
    }

    pub fn encode(&self, load: &Load) -> String {
        let dropped = self.log_drops.get().map_or(0, ErrorCounter::dropped_lines);
        self.dropped_lines
            .inner()
            .store(dropped as u64, std::sync::atomic::Ordering::Relaxed);
        let mut text = String::new();
        let mut current = Registry::with_prefix(PREFIX);
        load.register(&mut current);
        // Writing to a string cannot fail.
        let _ = text::encode_registry(&mut text, &self.registry)
            .and_then(|()| text::encode(&mut text, &current));
        text
    }
}

fn single<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn series<M: Clone>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    labels: Vec<Labels>,
    new: fn() -> M,
) -> Vec<M>
where
    Family<Labels, M>: Metric,
{
    let family = Family::<Labels, M>::new_with_constructor(new);
    registry.register(name, help, family.clone());
    labels
        .iter()
        .map(|labels| family.get_or_create(labels).clone())
        .collect()
}
