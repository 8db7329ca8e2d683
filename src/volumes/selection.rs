//! What a map is asked for: the namespace, the filters and the extras.

use std::sync::Arc;

use foldhash::HashSet;
use http::Uri;
use smol_str::SmolStr;

use super::{commands::Connection, document::Kind, model::NamedPlugin, status::Status};
use crate::{
    base::error::Error,
    nomad::AllocationStub,
    wire::route::{Query, go_bool},
};

/// The endpoint's query parameters, and what its schema says of each.
pub const PARAMETERS: [(&str, &str); 12] = [
    (
        "namespace",
        "The namespace, or `*` for all. The default is `default`.",
    ),
    ("region", "The region. The default is the agent's own."),
    (
        "job",
        "Keeps what this job uses or wants, and its leftovers.",
    ),
    (
        "alloc",
        "Keeps what this allocation uses or used. Give its name, or a prefix of its ID.",
    ),
    (
        "node",
        "Keeps this node's host volumes, and what its allocations use. Give its name, or a prefix of its ID.",
    ),
    (
        "volume",
        "Keeps this name or ID, a CSI volume with this name or external ID, or every index of this source.",
    ),
    ("exact", "With `volume`, keeps only that very `VolumeName`."),
    ("type", "Keeps this type of volume."),
    (
        "status",
        "Keeps these statuses, in any letter case, separated by commas.",
    ),
    (
        "drain",
        "Keeps every host volume on this node, in all namespaces, and fills in `Drain`. `*` is every node.",
    ),
    (
        "plan",
        "Asks Nomad's scheduler about a `drain` of one node, or about the nodes of new volumes under `job` or \
         `volume`. It is refused beside `If-None-Match` or `format=prometheus`.",
    ),
    ("format", "The form of the answer. The default is `json`."),
];

pub const EVERY_NODE: &str = "*";

#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// `*` for all.
    pub namespace: String,
    pub job: Option<String>,
    /// A name, or a prefix of an ID.
    pub alloc: Option<String>,
    /// A name, or a prefix of an ID.
    pub node: Option<String>,
    pub volume: Option<String>,
    /// `volume` is a whole `VolumeName`, and nothing else.
    pub is_exact: bool,
    pub kind: Option<Kind>,
    /// Empty for all.
    pub statuses: Vec<Status>,
    /// Asks what a drain of `node` would strand.
    pub is_drain: bool,
    /// Has Nomad plan the drain, the job file, or the nodes of new volumes.
    pub asks_scheduler: bool,
    /// Rows get their commands whatever the filters are.
    pub has_commands: bool,
    /// For the commands that create a volume which has no sibling.
    pub plugin: Option<NamedPlugin>,
    pub connection: Connection,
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

impl Selection {
    pub fn from_query(uri: &Uri) -> Result<Self, Error> {
        let query = Query::of(uri);
        let names = PARAMETERS.map(|(name, _)| name);
        for (raw, pair) in query.pairs() {
            let problem = match pair {
                Some((name, _)) if names.contains(&&*name) => continue,
                Some((name, _)) => format!(
                    "unknown parameter {name:?}; the map takes {}",
                    names.join(", ")
                ),
                None => format!("parameter {raw:?} is not properly percent-encoded"),
            };
            return Err(Error::BadRequest(problem));
        }
        let value = |name| query.value(name).map(String::from);
        let switch = |name| {
            let text = value(name).unwrap_or("false".into());
            go_bool(&text)
                .ok_or_else(|| Error::BadRequest(format!("{name} is true or false, not {text:?}")))
        };
        let has_subject = match value("drain") {
            Some(node) => node != EVERY_NODE,
            None => value("job").is_some() || value("volume").is_some(),
        };
        if switch("plan")? && !has_subject {
            return Err(Error::BadRequest(
                "plan=true needs drain with one node, or else job or volume".into(),
            ));
        }
        let kind = |text: String| {
            Kind::parse(&text).ok_or(Error::BadRequest(format!(
                "type is csi or host, not {text:?}"
            )))
        };
        let selection = Self {
            namespace: value("namespace").unwrap_or_else(|| "default".into()),
            job: value("job"),
            alloc: value("alloc"),
            node: value("node"),
            volume: value("volume"),
            is_exact: switch("exact")?,
            kind: value("type").map(kind).transpose()?,
            asks_scheduler: switch("plan")?,
            statuses: value("status")
                .as_deref()
                .map_or(Ok(Vec::new()), parse_statuses)
                .map_err(Error::BadRequest)?,
            ..Self::default()
        };
        Ok(selection.with_drain_of(value("drain")))
    }

    /// A drain concerns every namespace.
    pub fn with_drain_of(self, node: Option<String>) -> Self {
        if node.is_none() {
            self
        } else {
            Self {
                namespace: "*".into(),
                node,
                is_drain: true,
                ..self
            }
        }
    }

    pub fn wants_details(&self) -> bool {
        self.volume.is_some() || self.alloc.is_some()
    }

    /// Whether the rows are few enough to be read one by one.
    pub fn is_narrow(&self) -> bool {
        self.wants_details()
            || self.job.is_some()
            || self.node.as_ref().is_some_and(|node| node != EVERY_NODE)
    }

    pub(super) fn wants_commands(&self) -> bool {
        self.has_commands || self.job.is_some() || self.volume.is_some()
    }

    pub(super) fn plans_nodes(&self) -> bool {
        self.has_commands || self.asks_scheduler
    }

    /// `None` for all.
    pub(super) fn one_namespace(&self) -> Option<&str> {
        Some(self.namespace.as_str()).filter(|name| *name != "*")
    }

    pub(super) fn includes(&self, namespace: &str) -> bool {
        self.one_namespace()
            .is_none_or(|selected| selected == namespace)
    }

    pub(super) fn includes_job(&self, namespace: &str, id: &str) -> bool {
        self.includes(namespace) && self.job.as_ref().is_none_or(|selected| selected == id)
    }

    /// The IDs that the `alloc` filter stands for. Many allocations have had the same name, so a
    /// name means the live ones, or else the youngest.
    pub(super) fn allocations(&self, stubs: &[Arc<AllocationStub>]) -> HashSet<SmolStr> {
        let Some(wanted) = &self.alloc else {
            return HashSet::default();
        };
        let in_view = || stubs.iter().filter(|stub| self.includes(&stub.namespace));
        let named = || in_view().filter(|stub| stub.name == *wanted);
        let mut found: Vec<_> = named().filter(|stub| stub.is_live()).collect();
        if found.is_empty() {
            found.extend(named().max_by_key(|stub| stub.create_index));
        }
        found.extend(in_view().filter(|stub| id_starts_with(&stub.id, wanted)));
        found.into_iter().map(|stub| stub.id.clone()).collect()
    }

    pub(super) fn admits(&self, status: Status) -> bool {
        self.statuses.is_empty() || self.statuses.contains(&status)
    }
}

pub fn id_starts_with(id: &str, prefix: &str) -> bool {
    id.get(..prefix.len())
        .is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}
