//! Which volumes a map shows. Pure.

use crate::{nomad::Kind, volumes::join::Status, wire::route::go_bool};

/// A flag of `nomad-enrich volumes`, and a parameter of the endpoint.
pub struct Parameter {
    pub name: &'static str,
    /// What its value is called. `None` for a switch.
    pub value: Option<&'static str>,
    pub help: &'static str,
}

const fn parameter(
    name: &'static str,
    value: Option<&'static str>,
    help: &'static str,
) -> Parameter {
    Parameter { name, value, help }
}

pub const FILTERS: [Parameter; 8] = [
    parameter(
        "job",
        Some("ID"),
        "Keep what this job uses or wants, and its leftovers",
    ),
    parameter(
        "alloc",
        Some("ID"),
        "Keep what this allocation uses or used, with details, by its name or a prefix of its ID",
    ),
    parameter(
        "node",
        Some("NODE"),
        "Keep this node's host volumes and what its allocations use, by its name or a prefix of its ID",
    ),
    parameter(
        "volume",
        Some("NAME"),
        "Keep this name or ID, a CSI volume with this name or external ID, or every index of this source, with details; repeat it for more",
    ),
    parameter(
        "exact",
        None,
        "With the volume filter, keep only that very name",
    ),
    parameter("type", Some("TYPE"), "Keep this type of volume"),
    parameter(
        "status",
        Some("LIST"),
        "Keep these statuses, in any letter case, such as missing,unused",
    ),
    parameter(
        "drain",
        Some("NODE"),
        "Keep this node's volumes in all namespaces, and say which jobs a drain would strand; * is every node",
    ),
];

/// The filters that may be given more than once.
pub const LISTS: [&str; 2] = ["volume", "status"];

/// Every namespace, or every node.
pub const EVERY: &str = "*";

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub namespace: String,
    pub job: Option<String>,
    pub alloc: Option<String>,
    pub node: Option<String>,
    pub volumes: Vec<String>,
    pub is_exact: bool,
    pub kind: Option<Kind>,
    /// Empty for all.
    pub statuses: Vec<Status>,
    /// Asks what a drain of `node` would strand.
    pub is_drain: bool,
}

/// In any letter case, separated by commas.
pub fn parse_statuses(text: &str) -> Result<Vec<Status>, String> {
    let parse = |word: &str| {
        let status = Status::ALL
            .into_iter()
            .find(|status| status.name().eq_ignore_ascii_case(word.trim()));
        status.ok_or_else(|| {
            format!(
                "{word:?} is not a status; there are {}",
                Status::ALL.map(Status::name).join(", ")
            )
        })
    };
    text.split(',').map(parse).collect()
}

/// A switch that is not given is off.
pub fn parse_switch(name: &str, text: Option<String>) -> Result<bool, String> {
    text.map_or(Ok(false), |text| {
        go_bool(&text).ok_or(format!("{name} is true or false, not {text:?}"))
    })
}

impl Filter {
    /// `values` gives the texts of one of [`FILTERS`].
    pub fn parse(
        namespace: Option<String>,
        values: impl Fn(&str) -> Vec<String>,
    ) -> Result<Self, String> {
        let value = |name| values(name).pop();
        let statuses: Result<Vec<_>, _> = values("status")
            .iter()
            .map(|text| parse_statuses(text))
            .collect();
        let kind =
            |text: String| Kind::parse(&text).ok_or(format!("type is csi or host, not {text:?}"));
        let is_drain = value("drain").is_some();
        Ok(Self {
            namespace: if is_drain {
                EVERY.into()
            } else {
                namespace.unwrap_or("default".into())
            },
            job: value("job"),
            alloc: value("alloc"),
            node: value("drain").or(value("node")),
            volumes: values("volume"),
            is_exact: parse_switch("exact", value("exact"))?,
            kind: value("type").map(kind).transpose()?,
            statuses: statuses?.concat(),
            is_drain,
        })
    }

    pub fn wants_details(&self) -> bool {
        !self.volumes.is_empty() || self.alloc.is_some()
    }

    pub fn names_a_job_or_volume(&self) -> bool {
        self.job.is_some() || !self.volumes.is_empty()
    }

    pub fn names_a_node(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node != EVERY)
    }

    /// `None` for all.
    pub fn one_namespace(&self) -> Option<&str> {
        Some(self.namespace.as_str()).filter(|name| *name != EVERY)
    }

    pub(super) fn includes(&self, namespace: &str) -> bool {
        self.one_namespace()
            .is_none_or(|selected| selected == namespace)
    }

    pub(super) fn includes_job(&self, namespace: &str, id: &str) -> bool {
        self.includes(namespace) && self.job.as_ref().is_none_or(|selected| selected == id)
    }

    pub(super) fn admits(&self, status: Status) -> bool {
        self.statuses.is_empty() || self.statuses.contains(&status)
    }
}
