//! The view and the filters. Filters choose rows and never change a status.

use std::collections::HashSet;

use http::Uri;

use super::{
    document::{Kind, Row, User, Want},
    inventory::Inventory,
};
use crate::{error::Error, route::Query};

const PARAMETERS: [&str; 6] = ["namespace", "region", "job", "alloc", "node", "volume"];

#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// `*` for all.
    pub namespace: String,
    pub job: Option<String>,
    /// A prefix of an ID, as is `node`.
    pub alloc: Option<String>,
    pub node: Option<String>,
    pub volume: Option<String>,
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
        Ok(Self {
            namespace: value("namespace").unwrap_or_else(|| "default".into()),
            job: value("job"),
            alloc: value("alloc"),
            node: value("node"),
            volume: value("volume"),
        })
    }

    pub fn wants_details(&self) -> bool {
        self.volume.is_some() || self.alloc.is_some()
    }

    pub(super) fn apply(&self, rows: &mut Vec<Row>, inventory: &Inventory) {
        if let Some(job) = &self.job {
            keep_those_of(job, rows, inventory);
        }
        if let Some(prefix) = &self.alloc {
            rows.retain(|row| row.allocations.iter().any(|user| id_starts_with(&user.id, prefix)));
        }
        if let Some(prefix) = &self.node {
            let is_on_node = |id: &String| id_starts_with(id, prefix);
            rows.retain(|row| {
                row.node_id.iter().chain(row.allocations.iter().map(|user| &user.node_id)).any(is_on_node)
            });
        }
        if let Some(volume) = &self.volume {
            let has_uuid = |row: &Row| {
                row.kind == Kind::Host && row.volume_id.as_ref().is_some_and(|id| id.eq_ignore_ascii_case(volume))
            };
            rows.retain(|row| row.volume_name == *volume || row.source == *volume || has_uuid(row));
        }
    }

    /// A job, allocation or node that exists and has no volumes is no typo.
    pub(super) fn unmatched(&self, selected: &[Row], inventory: &Inventory) -> Option<String> {
        if inventory.is_blind {
            return Some(match self.namespace.as_str() {
                "*" => "this token may read nothing in any namespace".into(),
                name => format!("namespace {name:?} does not exist, or this token may read nothing in it"),
            });
        }
        let allocations = || inventory.allocations.iter().filter(|stub| inventory.is_in_view(&stub.namespace));
        let node_ids = inventory.each_node().map(|node| &node.id).chain(allocations().map(|stub| &stub.node_id));
        let mut node_ids = node_ids.chain(inventory.dynamic.iter().map(|volume| &volume.node_id));
        let mut job_ids =
            inventory.jobs_in_view().map(|demand| &demand.id).chain(allocations().map(|stub| &stub.job_id));

        let job = self.job.as_ref().filter(|job| !job_ids.any(|id| id == *job));
        let alloc = self.alloc.as_ref().filter(|prefix| !allocations().any(|stub| id_starts_with(&stub.id, prefix)));
        let node = self.node.as_ref().filter(|prefix| !node_ids.any(|id| id_starts_with(id, prefix)));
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
