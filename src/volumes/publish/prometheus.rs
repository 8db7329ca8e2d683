//! The map in Prometheus's text format. Pure.

use std::collections::{BTreeMap, BTreeSet};

use super::Report;
use crate::{
    base::telemetry::{gauge, gauges, labels},
    nomad::Kind,
    volumes::join::Status,
};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn encode(
    Report {
        map, namespaces, ..
    }: &Report,
) -> String {
    // A zero is written too, so that a series doesn't vanish when all is well.
    let mut counts = BTreeMap::new();
    for (namespace, kind) in namespaces
        .iter()
        .flat_map(|name| [Kind::Csi, Kind::Host].map(|kind| (name.as_str(), kind)))
    {
        counts.extend(Status::ALL.map(|status| ((namespace, kind, status), 0)));
    }
    // Copies of a host volume on several nodes share their labels, and a series may not stand
    // twice.
    let mut problems = BTreeSet::new();
    for row in &map.volumes {
        let namespace = row.namespace.as_deref().unwrap_or_default();
        *counts.entry((namespace, row.kind, row.status)).or_default() += 1;
        let codes = row
            .problems
            .iter()
            .map(|problem| problem.code.name())
            .chain((row.status == Status::Missing).then_some("missing"));
        problems.extend(codes.map(|code| {
            labels([
                ("volume", &row.volume_name),
                ("namespace", namespace),
                ("code", code),
            ])
        }));
    }
    let counts = counts
        .into_iter()
        .map(|((namespace, kind, status), count)| {
            (
                labels([
                    ("namespace", namespace),
                    ("type", kind.name()),
                    ("status", status.name()),
                ]),
                count,
            )
        });
    [
        gauges("volumes", "Volumes by status", counts),
        gauges(
            "volume_problem",
            "1 for each volume that is missing or has a problem",
            problems.into_iter().map(|labels| (labels, 1)),
        ),
        gauge(
            "volume_warnings",
            "Parts of the map that this token could not read",
            map.warnings.len(),
        ),
        gauge(
            "volume_namespaces_may_be_hidden",
            "1 unless this token reads every namespace",
            map.namespaces_may_be_hidden.into(),
        ),
    ]
    .concat()
}
