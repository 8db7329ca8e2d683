//! The endpoint's query parameters. Pure.

use std::collections::HashMap;

use http::Uri;

use super::{Connection, FILTERS, Filter, LISTS, Request, Wishes, choose::parse_switch};
use crate::{
    base::text::known,
    wire::route::{Query, go_bool},
};

/// Those beside the filters.
const OTHERS: [(&str, &str); 5] = [
    (
        "namespace",
        "The namespace, or `*` for all. The default is `default`.",
    ),
    ("region", "The region. The default is the agent's own."),
    (
        "plan",
        "Asks Nomad's scheduler about a `drain` of one node, or about the nodes of new volumes under `job` or \
         `volume`. It is refused beside `If-None-Match` and for metrics.",
    ),
    ("format", "`prometheus` gives the metrics."),
    ("pretty", "Indents the JSON."),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Json,
    PrettyJson,
    Prometheus,
}

/// Each with what the schema says of it.
pub fn parameters() -> impl Iterator<Item = (&'static str, &'static str)> {
    OTHERS
        .into_iter()
        .chain(FILTERS.iter().map(|filter| (filter.name, filter.help)))
}

/// `address` is where the caller reaches the proxy.
pub fn parse(uri: &Uri, address: Option<String>) -> Result<(Request, Format), String> {
    let query = Query::of(uri);
    let names: Vec<&str> = parameters().map(|(name, _)| name).collect();
    let mut values = HashMap::<String, Vec<String>>::new();
    for (raw, pair) in query.pairs() {
        let (name, value) =
            pair.ok_or(format!("parameter {raw:?} is not properly percent-encoded"))?;
        if !names.contains(&&*name) {
            return Err(format!(
                "unknown parameter {name:?}; the map takes {}",
                names.join(", ")
            ));
        }
        let all = values.entry(name.to_string()).or_default();
        all.extend(known(&value));
        if !LISTS.contains(&&*name) && all.iter().any(|earlier| *earlier != all[0]) {
            return Err(format!("parameter {name:?} has two values"));
        }
    }
    let all = |name: &str| values.get(name).cloned().unwrap_or_default();
    let value = |name| all(name).pop();
    // As in Nomad, it needs no value.
    let is_pretty = values.contains_key("pretty")
        && value("pretty").is_none_or(|text| go_bool(&text) != Some(false));
    let filter = Filter::parse(value("namespace"), all)?;
    let format = match value("format").as_deref() {
        None if uri.path().ends_with("/metrics") => Format::Prometheus,
        None | Some("json") if is_pretty => Format::PrettyJson,
        None | Some("json") => Format::Json,
        Some("prometheus") => Format::Prometheus,
        Some(other) => return Err(format!("format is json or prometheus, not {other:?}")),
    };
    let asks_scheduler = parse_switch("plan", value("plan"))?;
    let has_subject = if filter.is_drain {
        filter.names_a_node()
    } else {
        filter.names_a_job_or_volume()
    };
    if asks_scheduler && !has_subject {
        return Err("plan=true needs drain with one node, or else job or volume".into());
    }
    let commands =
        (format != Format::Prometheus && filter.names_a_job_or_volume()).then_some(Wishes {
            connection: Connection {
                address,
                ..Connection::default()
            },
            plugin: None,
            plans_nodes: asks_scheduler,
        });
    Ok((
        Request {
            filter,
            job_file: None,
            asks_scheduler,
            commands,
        },
        format,
    ))
}
