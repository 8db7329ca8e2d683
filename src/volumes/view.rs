//! Applies the filters to rows that already have their status. Pure.

use std::{collections::HashSet, iter::repeat_n};

use foldhash::HashMap;
use smol_str::SmolStr;

use super::{
    document::{Code, Kind, Row, VolumeMap, Warning},
    inventory::{Inventory, JobState},
    join::{BYTES_PER_ENTRY, Joined, max_absent},
    judge,
    relations::{GroupId, Want},
    selection::{EVERY_NODE, Selection, id_starts_with},
    status::Status,
};

/// Beside the selected rows, the map still holds those that their problems and commands depend on.
pub fn select(
    Joined {
        mut rows,
        cut_short,
    }: Joined,
    inventory: &Inventory,
    selection: &Selection,
) -> VolumeMap {
    let weight =
        (rows.len() + inventory.allocations.len() + inventory.jobs.len()) * BYTES_PER_ENTRY;
    let coverage = &inventory.coverage;
    let filters = Filters::new(selection, inventory);
    rows.iter_mut()
        .for_each(|row| row.notes.is_selected = filters.keep(row));
    let selected = || rows.iter().filter(|row| row.notes.is_selected);

    // A failed read in another namespace matters only if it has left one of these rows in doubt.
    let has_doubt = selected().any(|row| row.status() == Status::Unknown && row.kind == Kind::Host);
    let matters = |warning: &&Warning| {
        has_doubt
            || warning
                .namespace
                .as_ref()
                .is_none_or(|name| selection.includes(name))
    };
    let mut warnings: Vec<Warning> = inventory.warnings.iter().filter(matters).cloned().collect();
    warnings.extend(selected().flat_map(|row| judge::warnings(row, coverage)));
    warnings.extend(
        filters
            .unmatched(selected().next().is_some())
            .map(|message| Warning::new(Code::NoMatch, None, message)),
    );
    let is_cut_short = cut_short
        .iter()
        .any(|namespace| selection.includes(namespace));
    if is_cut_short {
        let message = format!(
            "Jobs want {} or more volumes that don't exist, and the rest have no row.",
            max_absent()
        );
        warnings.push(Warning::new(Code::JobsUnreadable, None, message));
    }

    for row in &mut rows {
        row.notes.is_selected &=
            selection.admits(row.status()) || judge::needs_document(row, coverage);
    }
    keep_selected_and_related(&mut rows);
    VolumeMap {
        has_nodes: inventory.coverage.has_nodes,
        volumes: rows,
        warnings,
        namespaces_may_be_hidden: !coverage.knows_every_namespace,
        drain: None,
        is_cut_short,
        weight,
        namespaces: coverage
            .namespaces()
            .filter(|name| selection.includes(name))
            .map(Into::into)
            .collect(),
    }
}

/// Related are the other copies of a volume, and the other volumes of a group that waits or misses
/// one.
fn keep_selected_and_related(rows: &mut Vec<Row>) {
    let mut groups: HashSet<GroupId> = HashSet::new();
    for row in rows.iter().filter(|row| row.notes.is_selected) {
        let in_trouble = |want: &&Want| {
            want.is_awaited() || (want.is_needed() && row.status() == Status::Missing)
        };
        groups.extend(
            row.wanted_by
                .iter()
                .filter(in_trouble)
                .map(|want| want.requester.id.clone()),
        );
    }
    let is_wanted = |row: &Row| {
        row.notes.is_selected
            || row
                .wanted_by
                .iter()
                .any(|want| want.is_needed() && groups.contains(&want.requester.id))
    };
    let stays: Vec<bool> = rows
        .chunk_by(Row::is_copy_of)
        .flat_map(|copies| repeat_n(copies.iter().any(is_wanted), copies.len()))
        .collect();
    let mut stays = stays.into_iter();
    rows.retain(|_| stays.next().unwrap_or(true));
}

/// The IDs that the `node` filter stands for. A name wins, because one such as `db1` is also the
/// start of an ID.
pub fn nodes<'a>(selection: &Selection, inventory: &'a Inventory) -> HashSet<&'a str> {
    let Some(wanted) = &selection.node else {
        return HashSet::new();
    };
    let named: HashSet<&str> = inventory
        .node_names()
        .into_iter()
        .filter(|(_, name)| name == wanted)
        .map(|(id, _)| id)
        .collect();
    if !named.is_empty() {
        return named;
    }
    let listed = inventory.each_node().map(|node| &*node.id);
    let of_volumes = inventory.dynamic.iter().map(|volume| &*volume.node_id);
    let of_allocations = inventory.allocations.iter().map(|stub| &*stub.node_id);
    listed
        .chain(of_volumes)
        .chain(of_allocations)
        .filter(|id| wanted == EVERY_NODE || id_starts_with(id, wanted))
        .collect()
}

struct Filters<'a> {
    selection: &'a Selection,
    inventory: &'a Inventory,
    nodes: HashSet<&'a str>,
    allocations: foldhash::HashSet<SmolStr>,
    /// The namespaces of the selected jobs that ask for each source, by its kind, name and whether
    /// it is per_alloc.
    sources: HashMap<(Kind, &'a str, bool), Vec<&'a str>>,
}

impl<'a> Filters<'a> {
    fn new(selection: &'a Selection, inventory: &'a Inventory) -> Self {
        let mut sources: HashMap<_, Vec<_>> = HashMap::default();
        for job in inventory
            .each_job()
            .filter(|job| selection.includes_job(&job.namespace, &job.id))
        {
            for (_, kind, request) in job.requests() {
                sources
                    .entry((kind, &*request.source, request.per_alloc))
                    .or_default()
                    .push(&*job.namespace);
            }
        }
        let allocations = selection.allocations(&inventory.allocations);
        Self {
            selection,
            inventory,
            nodes: nodes(selection, inventory),
            allocations,
            sources,
        }
    }

    fn keep(&self, row: &Row) -> bool {
        let Selection {
            job,
            alloc,
            node,
            volume,
            kind,
            ..
        } = self.selection;
        let is_in_scope = if job.is_some() {
            self.concerns_a_selected_job(row)
        } else {
            self.is_in_namespace(row)
        };
        is_in_scope
            && kind.is_none_or(|kind| row.kind == kind)
            && (alloc.is_none() || self.serves_a_selected_allocation(row))
            && (node.is_none() || self.is_on_node(row))
            && volume.as_ref().is_none_or(|name| self.is_called(row, name))
    }

    /// A static volume has no namespace. It shows in one whose jobs ask for it, and wherever a
    /// filter could mean it.
    fn is_in_namespace(&self, row: &Row) -> bool {
        let selection = self.selection;
        let is_at_home = match &row.namespace {
            Some(namespace) => selection.includes(namespace),
            None => {
                selection.one_namespace().is_none()
                    || selection.node.is_some()
                    || selection.volume.is_some()
            }
        };
        is_at_home || self.concerns_a_selected_job(row) || self.was_used_by_selected_allocation(row)
    }

    /// What it uses or wants, and its leftovers. Under a job file, also what the registered job
    /// had.
    fn concerns_a_selected_job(&self, row: &Row) -> bool {
        let asks_for = |source: &str, per_alloc: bool| {
            let mut namespaces = self
                .sources
                .get(&(row.kind, source, per_alloc))
                .into_iter()
                .flatten();
            namespaces.any(|namespace| row.is_open_to(namespace))
        };
        let is_from_source = asks_for(&row.volume_name, false)
            || (row.index.is_some() && asks_for(&row.source, true));
        let is_wanted = |want: &Want| self.selection.includes_job(&want.namespace, &want.job_id);
        let is_used = row
            .allocations
            .iter()
            .any(|user| self.selection.includes_job(&user.namespace, &user.job_id));
        // Under a job file, a volume that only the running version misses is left out.
        let users_count = row.exists() || self.inventory.proposed().is_none();
        let is_left_over = (is_from_source && row.exists() && !row.is_forgotten())
            || row.notes.was_of_selected_job;
        is_left_over || row.wanted_by.iter().any(is_wanted) || (is_used && users_count)
    }

    fn serves_a_selected_allocation(&self, row: &Row) -> bool {
        row.allocations
            .iter()
            .any(|user| self.allocations.contains(&user.id))
            || self.was_used_by_selected_allocation(row)
    }

    fn was_used_by_selected_allocation(&self, row: &Row) -> bool {
        let mut uses = self.inventory.ended.iter().flat_map(|ended| ended.uses());
        uses.any(|(kind, name, user)| row.serves(kind, &name, &user.namespace, &user.node_id))
    }

    fn is_on_node(&self, row: &Row) -> bool {
        match &row.node_id {
            Some(node) => self.nodes.contains(node.as_str()),
            // Only a plan can tell what a drain means for a volume that is tied to no node.
            None if self.selection.is_drain && !self.selection.asks_scheduler => false,
            None => row
                .allocations
                .iter()
                .any(|user| self.nodes.contains(user.node_id.as_str())),
        }
    }

    fn is_called(&self, row: &Row, name: &str) -> bool {
        let has_uuid = row.is_dynamic()
            && row
                .volume_id
                .as_ref()
                .is_some_and(|id| id.eq_ignore_ascii_case(name));
        let has_other_name = has_uuid
            || row.source == name
            || row.name.as_deref() == Some(name)
            || row.external_id.as_deref() == Some(name);
        row.volume_name == name || (has_other_name && !self.selection.is_exact)
    }

    /// What is wrong with a filter that fits nothing in the cluster, which is likely a typo. A job,
    /// allocation or node that exists and has no volumes is no typo.
    fn unmatched(&self, has_rows: bool) -> Option<String> {
        let Self {
            selection,
            inventory,
            nodes,
            ..
        } = self;
        if inventory.is_all_denied {
            return Some(match selection.one_namespace() {
                None => "this token may read nothing in any namespace".into(),
                Some(name) => format!(
                    "namespace {name:?} does not exist, or this token may read nothing in it"
                ),
            });
        }
        if let Some(node) = &selection.node
            && selection.is_drain
            && nodes.len() > 1
            && node != EVERY_NODE
        {
            return Some(format!(
                "{node:?} matches {} nodes; give more of one's ID",
                nodes.len()
            ));
        }
        let is_selected = |job: &JobState| selection.includes_job(&job.namespace, &job.id);
        let has_job = || {
            inventory.each_job().any(is_selected)
                || inventory
                    .allocations
                    .iter()
                    .any(|stub| selection.includes_job(&stub.namespace, &stub.job_id))
        };
        let (what, value) = match selection {
            Selection { job: Some(job), .. } if !has_job() => ("job", job),
            Selection {
                alloc: Some(alloc), ..
            } if self.allocations.is_empty() => ("allocation", alloc),
            Selection {
                node: Some(node), ..
            } if nodes.is_empty() => ("node", node),
            Selection {
                volume: Some(volume),
                ..
            } if !has_rows => ("volume", volume),
            _ => return None,
        };
        Some(format!(
            "no {what} matches {value:?} in namespace {:?}",
            selection.namespace
        ))
    }
}
