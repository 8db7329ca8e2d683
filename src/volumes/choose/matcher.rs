//! Whether a volume fits the filter, apart from its status. Pure.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{EVERY, Filter, past::Past};
use crate::{
    nomad::{AllocationStub, Kind},
    volumes::{
        join::{Volume, Want},
        read::{JobState, Snapshot},
    },
};

/// The allocations that the `alloc` filter stands for. Many have had the same name, so a name means
/// the live ones, or else the youngest.
pub fn allocations<'a>(filter: &Filter, snapshot: &'a Snapshot) -> Vec<&'a Arc<AllocationStub>> {
    let Some(wanted) = &filter.alloc else {
        return Vec::new();
    };
    let in_view = || {
        snapshot
            .allocations
            .iter()
            .filter(|stub| filter.includes(&stub.namespace))
    };
    let named = || in_view().filter(|stub| stub.name == *wanted);
    let mut found: Vec<_> = named().filter(|stub| stub.is_live()).collect();
    if found.is_empty() {
        found.extend(named().max_by_key(|stub| stub.create_index));
    }
    found.extend(in_view().filter(|stub| id_starts_with(&stub.id, wanted)));
    found
}

fn id_starts_with(id: &str, prefix: &str) -> bool {
    id.get(..prefix.len())
        .is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

/// The IDs that the `node` filter stands for. A name wins, because one such as `db1` is also the
/// start of an ID.
fn nodes<'a>(filter: &Filter, snapshot: &'a Snapshot) -> HashSet<&'a str> {
    let Some(wanted) = &filter.node else {
        return HashSet::default();
    };
    let named: HashSet<&str> = snapshot
        .node_names()
        .into_iter()
        .filter(|(_, name)| name == wanted)
        .map(|(id, _)| id)
        .collect();
    if !named.is_empty() {
        return named;
    }
    let listed = snapshot.each_node().map(|node| &*node.id);
    let of_volumes = snapshot.dynamic.iter().map(|volume| &*volume.node_id);
    let of_allocations = snapshot.allocations.iter().map(|stub| &*stub.node_id);
    listed
        .chain(of_volumes)
        .chain(of_allocations)
        .filter(|id| wanted == EVERY || id_starts_with(id, wanted))
        .collect()
}

pub struct Matcher<'a> {
    filter: &'a Filter,
    snapshot: &'a Snapshot,
    past: &'a Past,
    /// A drain will be planned.
    is_planned: bool,
    pub nodes: HashSet<&'a str>,
    allocations: HashSet<&'a str>,
    /// The namespaces of the selected jobs that ask for each source, by its kind, name and whether
    /// it is per_alloc.
    sources: HashMap<(Kind, &'a str, bool), Vec<&'a str>>,
}

impl<'a> Matcher<'a> {
    pub fn new(
        filter: &'a Filter,
        snapshot: &'a Snapshot,
        past: &'a Past,
        is_planned: bool,
    ) -> Self {
        let mut sources: HashMap<_, Vec<_>> = HashMap::default();
        for job in snapshot
            .each_job()
            .filter(|job| filter.includes_job(&job.namespace, &job.id))
        {
            for (_, kind, request) in job.requests() {
                sources
                    .entry((kind, &*request.source, request.per_alloc))
                    .or_default()
                    .push(&*job.namespace);
            }
        }
        let allocations = allocations(filter, snapshot)
            .into_iter()
            .map(|stub| &*stub.id)
            .collect();
        Self {
            filter,
            snapshot,
            past,
            is_planned,
            nodes: nodes(filter, snapshot),
            allocations,
            sources,
        }
    }

    pub fn fits(&self, volume: &Volume) -> bool {
        let Filter {
            job,
            alloc,
            node,
            volumes: names,
            kind,
            ..
        } = self.filter;
        let is_in_scope = if job.is_some() {
            self.concerns_a_selected_job(volume)
        } else {
            self.is_in_namespace(volume)
        };
        is_in_scope
            && kind.is_none_or(|kind| volume.kind == kind)
            && (alloc.is_none() || self.serves_a_selected_allocation(volume))
            && node
                .as_ref()
                .map_or(!volume.is_forgotten(), |_| self.is_on_node(volume))
            && (names.is_empty() || names.iter().any(|name| self.is_called(volume, name)))
    }

    /// A static volume has no namespace. It shows in one whose jobs ask for it, and wherever a
    /// filter could mean it.
    fn is_in_namespace(&self, volume: &Volume) -> bool {
        let filter = self.filter;
        let is_at_home = match &volume.namespace {
            Some(namespace) => filter.includes(namespace),
            None => {
                filter.one_namespace().is_none()
                    || filter.node.is_some()
                    || !filter.volumes.is_empty()
            }
        };
        is_at_home
            || self.concerns_a_selected_job(volume)
            || self.was_used_by_selected_allocation(volume)
    }

    /// What it uses or wants, and its leftovers. Under a job file, also what the registered job
    /// had.
    fn concerns_a_selected_job(&self, volume: &Volume) -> bool {
        let asks_for = |source: &str, per_alloc: bool| {
            let mut namespaces = self
                .sources
                .get(&(volume.kind, source, per_alloc))
                .into_iter()
                .flatten();
            namespaces.any(|namespace| volume.is_open_to(namespace))
        };
        let is_from_source = asks_for(&volume.name, false)
            || (volume.index.is_some() && asks_for(&volume.source, true));
        let is_wanted = |want: &Want| self.filter.includes_job(&want.namespace, &want.job_id);
        let is_used = volume
            .users
            .iter()
            .any(|user| self.filter.includes_job(&user.namespace, &user.job_id));
        // Under a job file, a volume that only the running version misses is left out.
        let users_count = volume.exists() || self.snapshot.proposed().is_none();
        let is_left_over = (is_from_source && volume.exists() && !volume.is_forgotten())
            || self.past.former_owner(volume).is_some();
        is_left_over || volume.wants.iter().any(is_wanted) || (is_used && users_count)
    }

    fn serves_a_selected_allocation(&self, volume: &Volume) -> bool {
        volume
            .users
            .iter()
            .any(|user| self.allocations.contains(&*user.id))
            || self.was_used_by_selected_allocation(volume)
    }

    fn was_used_by_selected_allocation(&self, volume: &Volume) -> bool {
        self.past.ended.iter().any(|ended| {
            let stub = &ended.stub;
            ended
                .volumes()
                .any(|(kind, name)| volume.serves(kind, &name, &stub.namespace, &stub.node_id))
        })
    }

    fn is_on_node(&self, volume: &Volume) -> bool {
        match volume.node_id {
            Some(node) => self.nodes.contains(node),
            // Only a plan can tell what a drain means for a volume that is tied to no node.
            None if self.filter.is_drain && !self.is_planned => false,
            None => volume
                .users
                .iter()
                .any(|user| self.nodes.contains(user.node_id.as_str())),
        }
    }

    fn is_called(&self, volume: &Volume, name: &str) -> bool {
        let has_uuid =
            volume.is_dynamic() && volume.id.is_some_and(|id| id.eq_ignore_ascii_case(name));
        let has_other_name = has_uuid
            || volume.source == name
            || volume
                .csi()
                .is_some_and(|csi| csi.name == name || csi.external_id == name);
        volume.name == name || (has_other_name && !self.filter.is_exact)
    }

    /// What is wrong with a filter that fits nothing in the cluster, which is likely a typo. A job,
    /// allocation or node that exists and has no volumes is no typo.
    pub fn unmatched(&self, found: &[&Volume]) -> Option<String> {
        let Self {
            filter,
            snapshot,
            nodes,
            ..
        } = self;
        if snapshot.is_all_denied {
            return Some(match filter.one_namespace() {
                None => "this token may read nothing in any namespace".into(),
                Some(name) => format!(
                    "namespace {name:?} does not exist, or this token may read nothing in it"
                ),
            });
        }
        if let Some(node) = &filter.node
            && filter.is_drain
            && nodes.len() > 1
            && node != EVERY
        {
            return Some(format!(
                "{node:?} matches {} nodes; give more of one's ID",
                nodes.len()
            ));
        }
        let is_selected = |job: &JobState| filter.includes_job(&job.namespace, &job.id);
        let has_job = || {
            snapshot.each_job().any(is_selected)
                || snapshot
                    .allocations
                    .iter()
                    .any(|stub| filter.includes_job(&stub.namespace, &stub.job_id))
        };
        let (what, value) = match filter {
            Filter { job: Some(job), .. } if !has_job() => ("job", job),
            Filter {
                alloc: Some(alloc), ..
            } if self.allocations.is_empty() => ("allocation", alloc),
            Filter {
                node: Some(node), ..
            } if nodes.is_empty() => ("node", node),
            _ => {
                let is_absent =
                    |name: &&String| !found.iter().any(|volume| self.is_called(volume, name));
                ("volume", filter.volumes.iter().find(is_absent)?)
            }
        };
        Some(format!(
            "no {what} matches {value:?} in namespace {:?}",
            filter.namespace
        ))
    }
}
