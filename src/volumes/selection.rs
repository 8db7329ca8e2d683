//! The view and the filters. Filters choose rows and never change a status.

use std::collections::HashSet;

use http::Uri;

use super::{
    document::{Kind, Row, Status, User, Want},
    inventory::Inventory,
};
use crate::{
    error::Error,
    nomad::AllocationStub,
    route::{Query, go_bool},
};

const PARAMETERS: [&str; 10] =
    ["namespace", "region", "job", "alloc", "node", "volume", "exact", "status", "drain", "format"];

const EVERY_NODE: &str = "*";

#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// `*` for all.
    pub namespace: String,
    pub job: Option<String>,
    /// A prefix of an ID.
    pub alloc: Option<String>,
    /// A name, or a prefix of an ID.
    pub node: Option<String>,
    pub volume: Option<String>,
    /// `volume` is a whole `VolumeName`, and nothing else.
    pub is_exact: bool,
    /// Empty for all.
    pub statuses: Vec<Status>,
    /// Keeps every host volume on `node`, and nothing else.
    pub is_drain: bool,
    /// Rows get their commands whatever the filters are.
    pub has_commands: bool,
}

/// In any letter case, separated by commas.
pub fn parse_statuses(text: &str) -> Result<Vec<Status>, String> {
    let parse = |word: &str| {
        let status = Status::ALL.into_iter().find(|status| status.name().eq_ignore_ascii_case(word.trim()));
        status
            .ok_or_else(|| format!("{word:?} is not a status; there are {}", Status::ALL.map(Status::name).join(", ")))
    };
    text.split(',').map(parse).collect()
}

impl Selection {
    pub fn from_query(uri: &Uri) -> Result<Self, Error> {
        let query = Query::of(uri);
        for (raw, pair) in query.pairs() {
            let problem = match pair {
                Some((name, _)) if PARAMETERS.contains(&&*name) => continue,
                Some((name, _)) => format!("unknown parameter {name:?}; the map takes {}", PARAMETERS.join(", ")),
                None => format!("parameter {raw:?} is not properly percent-encoded"),
            };
            return Err(Error::BadRequest(problem));
        }
        let value = |name| query.value(name).map(String::from);
        let is_exact = value("exact").map(|text| go_bool(&text).ok_or(format!("exact is true or false, not {text:?}")));
        let selection = Self {
            namespace: value("namespace").unwrap_or_else(|| "default".into()),
            job: value("job"),
            alloc: value("alloc"),
            node: value("node"),
            volume: value("volume"),
            is_exact: is_exact.transpose().map_err(Error::BadRequest)?.unwrap_or(false),
            statuses: value("status").as_deref().map_or(Ok(Vec::new()), parse_statuses).map_err(Error::BadRequest)?,
            ..Self::default()
        };
        Ok(selection.with_drain_of(value("drain")))
    }

    /// A drain concerns every namespace.
    pub fn with_drain_of(self, node: Option<String>) -> Self {
        if node.is_none() { self } else { Self { namespace: "*".into(), node, is_drain: true, ..self } }
    }

    pub fn wants_details(&self) -> bool {
        self.volume.is_some() || self.alloc.is_some()
    }

    /// Whether the rows are few enough to be read one by one.
    pub fn is_narrow(&self) -> bool {
        self.wants_details() || self.job.is_some() || self.node.as_ref().is_some_and(|node| node != EVERY_NODE)
    }

    pub(super) fn names_allocation(&self, stub: &AllocationStub) -> bool {
        self.alloc.as_ref().is_some_and(|prefix| id_starts_with(&stub.id, prefix))
    }

    /// A name wins, because one such as `db1` is also the start of an ID.
    fn nodes<'a>(&self, inventory: &'a Inventory) -> HashSet<&'a str> {
        let Some(wanted) = &self.node else { return HashSet::new() };
        let named: HashSet<&str> =
            inventory.node_names().into_iter().filter(|(_, name)| name == wanted).map(|(id, _)| id).collect();
        if !named.is_empty() {
            return named;
        }
        let hosts = inventory
            .dynamic
            .iter()
            .map(|volume| &volume.node_id)
            .chain(inventory.allocations.iter().map(|stub| &stub.node_id));
        inventory
            .each_node()
            .map(|node| &node.id)
            .chain(hosts)
            .map(|id| id.as_str())
            .filter(|id| wanted == EVERY_NODE || id_starts_with(id, wanted))
            .collect()
    }

    /// Returns what is wrong with a filter that fits nothing in the cluster, which is likely a typo.
    pub(super) fn apply(&self, rows: &mut Vec<Row>, inventory: &Inventory) -> Option<String> {
        if let Some(job) = &self.job {
            keep_those_of(job, rows, inventory);
        }
        if let Some(prefix) = &self.alloc {
            let past: Vec<_> = inventory.ended.iter().flat_map(|ended| ended.uses()).collect();
            rows.retain(|row| {
                row.allocations.iter().any(|user| id_starts_with(&user.id, prefix))
                    || past.iter().any(|(kind, name, user)| row.serves(*kind, name, &user.namespace, &user.node_id))
            });
        }
        let nodes = self.nodes(inventory);
        if self.node.is_some() {
            rows.retain(|row| {
                let of_users = row.allocations.iter().map(|user| &user.node_id).filter(|_| !self.is_drain);
                row.node_id.iter().chain(of_users).any(|id| nodes.contains(id.as_str()))
            });
        }
        if let Some(volume) = &self.volume {
            let is_other_name = |row: &Row| {
                let has_uuid =
                    row.is_dynamic() && row.volume_id.as_ref().is_some_and(|id| id.eq_ignore_ascii_case(volume));
                has_uuid
                    || row.source == *volume
                    || [&row.name, &row.external_id].iter().any(|name| name.as_deref() == Some(volume))
            };
            rows.retain(|row| row.volume_name == *volume || (!self.is_exact && is_other_name(row)));
        }
        let unmatched = self.unmatched(rows, &nodes, inventory);
        rows.retain(|row| self.statuses.is_empty() || self.statuses.contains(&row.status));
        unmatched
    }

    /// A job, allocation or node that exists and has no volumes is no typo.
    fn unmatched(&self, selected: &[Row], nodes: &HashSet<&str>, inventory: &Inventory) -> Option<String> {
        if inventory.is_blind {
            return Some(match self.namespace.as_str() {
                "*" => "this token may read nothing in any namespace".into(),
                name => format!("namespace {name:?} does not exist, or this token may read nothing in it"),
            });
        }
        if self.is_drain && nodes.len() > 1 && self.node.as_deref() != Some(EVERY_NODE) {
            return Some(format!("{:?} matches {} nodes; give more of one's ID", self.node.as_deref()?, nodes.len()));
        }
        let allocations = || inventory.allocations.iter().filter(|stub| inventory.is_in_view(&stub.namespace));
        let mut job_ids =
            inventory.jobs_in_view().map(|demand| &demand.id).chain(allocations().map(|stub| &stub.job_id));

        let job = self.job.as_ref().filter(|job| !job_ids.any(|id| id == *job));
        let alloc = self.alloc.as_ref().filter(|prefix| !allocations().any(|stub| id_starts_with(&stub.id, prefix)));
        let node = self.node.as_ref().filter(|_| nodes.is_empty());
        let volume = self.volume.as_ref().filter(|_| selected.is_empty());
        let filters = [("job", job), ("allocation", alloc), ("node", node), ("volume", volume)];
        filters
            .into_iter()
            .find_map(|(what, value)| Some(format!("no {what} matches {:?} in namespace {:?}", value?, self.namespace)))
    }
}

/// What a job uses or wants, and its leftovers. Under a job file, also what the registered job had.
fn keep_those_of(job: &str, rows: &mut Vec<Row>, inventory: &Inventory) {
    let demands = || inventory.jobs_in_view().filter(|demand| demand.id == job);
    let sources: HashSet<(&str, Kind, &str, bool)> = demands()
        .flat_map(|demand| {
            demand.requests().map(|(_, kind, request)| (&*demand.namespace, kind, &*request.source, request.per_alloc))
        })
        .collect();
    let is_from_source = |row: &Row| {
        sources.iter().any(|&(namespace, kind, source, per_alloc)| {
            let is_named =
                if per_alloc { row.index.is_some() && row.source == source } else { row.volume_name == source };
            is_named && row.kind == kind && row.is_open_to(namespace) && row.exists()
        })
    };
    let is_job = |(namespace, id, _): (&str, &str, &str)| id == job && inventory.is_in_view(namespace);
    let is_proposed = demands().any(|demand| demand.is_proposed);
    rows.retain(|row| {
        // That the running version misses a volume says nothing about the new one.
        let is_used = row.allocations.iter().map(User::group).any(is_job) && (row.exists() || !is_proposed);
        is_used || row.wanted_by.iter().map(Want::group).any(is_job) || is_from_source(row)
    });
}

fn id_starts_with(id: &str, prefix: &str) -> bool {
    id.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}
