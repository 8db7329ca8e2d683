//! Joins volumes, their users and the jobs that want them. Pure.

use std::collections::HashMap;

use super::{
    document::{Code, Kind, Row, Status, User, Want, Warning},
    hint,
    inventory::{Demand, Inventory},
    status::{Draft, Judge},
};
use crate::{
    nomad::Group,
    resolve::{Page, VolumeRequest, indexed_name, split_index},
};

/// Twice Nomad's default limit for a whole job. It limits a group's count, and the rows of volumes
/// that don't exist, so that an absurd job cannot exhaust memory.
pub const MAX_COUNT: u64 = 100_000;

struct Join<'a> {
    inventory: &'a Inventory,
    drafts: Vec<Draft>,
    /// Positions of the volumes that exist, in every namespace that was seen.
    by_name: HashMap<(Kind, String), Vec<usize>>,
    by_source: HashMap<(Kind, String), Vec<usize>>,
    by_node_and_name: HashMap<(String, String), Vec<usize>>,
    /// Positions of the volumes that were not found, by kind, namespace and name.
    absent: HashMap<(Kind, String, String), usize>,
}

pub fn join(inventory: &Inventory, region: Option<&str>) -> (Vec<Row>, Vec<Warning>) {
    let mut join = Join {
        inventory,
        drafts: Vec::new(),
        by_name: HashMap::new(),
        by_source: HashMap::new(),
        by_node_and_name: HashMap::new(),
        absent: HashMap::new(),
    };
    join.add_volumes(region);
    for live in &inventory.live {
        let is_sticky = live.group.volumes.values().any(|request| request.sticky);
        live.uses().for_each(|(kind, name, user)| join.add_user(kind, name, user, is_sticky));
    }
    for demand in &inventory.jobs {
        demand.requests().for_each(|(group, kind, request)| join.add_wants(demand, group, kind, request));
    }
    join.add_hints();
    join.finish()
}

fn row(kind: Kind, name: &str, namespace: Option<&str>) -> Row {
    let (source, index) = split_index(name);
    Row {
        kind,
        volume_name: name.into(),
        source: source.into(),
        index,
        namespace: namespace.map(Into::into),
        ..Row::default()
    }
}

impl Join<'_> {
    fn add_volumes(&mut self, region: Option<&str>) {
        for volume in &self.inventory.csi {
            let row = Row {
                volume_id: Some(volume.id.clone()),
                ui_path: Some(Page::Csi { id: &volume.id, namespace: &volume.namespace }.path(region)),
                ..row(Kind::Csi, &volume.id, Some(&volume.namespace))
            };
            self.add(Draft {
                row,
                is_claimed: volume.current_readers > 0 || volume.current_writers > 0,
                ..Draft::default()
            });
        }
        for volume in &self.inventory.dynamic {
            let row = Row {
                volume_id: Some(volume.id.clone()),
                node_id: Some(volume.node_id.clone()),
                ui_path: Some(Page::DynamicHostVolume { id: &volume.id, namespace: &volume.namespace }.path(region)),
                ..row(Kind::Host, &volume.name, Some(&volume.namespace))
            };
            self.add(Draft {
                row,
                unready: (volume.state != "ready").then(|| volume.state.clone()),
                ..Draft::default()
            });
        }
        for node in self.inventory.nodes.iter().flatten() {
            for (name, _) in node.host_volumes.iter().filter(|(_, volume)| volume.id.is_empty()) {
                let ui_path = Some(Page::Node { id: &node.id }.path(region));
                let row = Row { node_id: Some(node.id.clone()), ui_path, ..row(Kind::Host, name, None) };
                self.add(Draft { row, ..Draft::default() });
            }
        }
    }

    fn add(&mut self, draft: Draft) {
        let (position, row) = (self.drafts.len(), &draft.row);
        self.by_name.entry((row.kind, row.volume_name.clone())).or_default().push(position);
        if row.index.is_some() {
            self.by_source.entry((row.kind, row.source.clone())).or_default().push(position);
        }
        if let Some(node) = &row.node_id {
            self.by_node_and_name.entry((node.clone(), row.volume_name.clone())).or_default().push(position);
        }
        self.drafts.push(draft);
    }

    /// The volumes in an index that pass a test.
    fn find<K: Eq + std::hash::Hash>(
        &self,
        index: &HashMap<K, Vec<usize>>,
        key: K,
        test: impl Fn(&Row) -> bool,
    ) -> Vec<usize> {
        index.get(&key).into_iter().flatten().copied().filter(|&position| test(&self.drafts[position].row)).collect()
    }

    fn absent(&mut self, kind: Kind, namespace: &str, name: &str) -> usize {
        *self.absent.entry((kind, namespace.into(), name.into())).or_insert_with(|| {
            self.drafts.push(Draft { row: row(kind, name, Some(namespace)), ..Draft::default() });
            self.drafts.len() - 1
        })
    }

    fn is_full(&self) -> bool {
        self.absent.len() as u64 >= MAX_COUNT
    }

    fn is_in_view(&self, namespace: Option<&str>) -> bool {
        namespace.is_some_and(|namespace| self.inventory.view.contains_key(namespace))
    }

    fn add_user(&mut self, kind: Kind, name: String, user: User, is_sticky: bool) {
        let is_in_view = self.is_in_view(Some(&user.namespace));
        let mut positions = match kind {
            Kind::Csi => {
                self.find(&self.by_name, (kind, name.clone()), |row| is_in_view && row.is_open_to(&user.namespace))
            }
            Kind::Host => self.find(&self.by_node_and_name, (user.node_id.clone(), name.clone()), |row| {
                is_in_view || self.is_in_view(row.namespace.as_deref())
            }),
        };
        if positions.is_empty() && is_in_view {
            let position = self.absent(kind, &user.namespace, &name);
            // Only a sticky group can have mounted the volume of a namespace that we can't see.
            let mut nodes = self.inventory.nodes.iter().flatten();
            self.drafts[position].is_hidden |= is_sticky
                && kind == Kind::Host
                && nodes.any(|node| node.id == user.node_id && node.host_volumes.contains_key(&name));
            positions.push(position);
        }
        positions.into_iter().for_each(|position| self.drafts[position].row.allocations.push(user.clone()));
    }

    fn add_wants(&mut self, demand: &Demand, group: &Group, kind: Kind, request: &VolumeRequest) {
        // A job that has mounted another namespace's host volume has evidently found it.
        let is_mounted_by_job = |user: &User| user.job_id == demand.id && user.namespace == demand.namespace;
        let is_reachable =
            |row: &Row| row.is_open_to(&demand.namespace) || row.allocations.iter().any(is_mounted_by_job);
        let count = group.count().min(MAX_COUNT);

        let mut wanted = Vec::new();
        if request.per_alloc && count == 0 {
            wanted = self.find(&self.by_source, (kind, request.source.clone()), is_reachable);
        }
        let names: Vec<String> = if request.per_alloc {
            (0..count).map(|index| indexed_name(&request.source, index)).collect()
        } else {
            vec![request.source.clone()]
        };
        for name in names {
            match self.find(&self.by_name, (kind, name.clone()), is_reachable) {
                found if found.is_empty() && self.is_full() => {}
                found if found.is_empty() => wanted.push(self.absent(kind, &demand.namespace, &name)),
                found => wanted.extend(found),
            }
        }

        for position in wanted {
            let draft = &mut self.drafts[position];
            let index = draft.row.index.filter(|_| request.per_alloc);
            let want = Want { job_id: demand.id.clone(), task_group: group.name.clone(), index };
            // A group may ask for one volume under two aliases.
            if draft.row.wanted_by.last() != Some(&want) {
                draft.row.wanted_by.push(want);
            }
            draft.is_needed |= demand.is_active && count > 0;
        }
    }

    fn add_hints(&mut self) {
        for ((kind, namespace, name), &position) in &self.absent {
            let row = &self.drafts[position].row;
            let rows = |index: &HashMap<(Kind, String), Vec<usize>>, key: &str| -> Vec<&Row> {
                index
                    .get(&(*kind, key.to_owned()))
                    .into_iter()
                    .flatten()
                    .map(|&position| &self.drafts[position].row)
                    .collect()
            };
            let near = hint::NearMisses {
                same_name: rows(&self.by_name, name),
                without_index: rows(&self.by_name, &row.source),
                with_index: rows(&self.by_source, name),
            };
            self.drafts[position].row.hint = near.hint(row, namespace);
        }
    }

    fn finish(mut self) -> (Vec<Row>, Vec<Warning>) {
        let judge = Judge::new(self.inventory);
        let (mut rows, mut warnings) = (Vec::new(), self.inventory.warnings.clone());
        if self.is_full() {
            let message = format!("Jobs want {MAX_COUNT} or more volumes that don't exist, and the rest have no row.");
            warnings.push(Warning::new(Code::JobsUnreadable, None, message));
        }
        for mut draft in std::mem::take(&mut self.drafts) {
            let is_of_interest = !draft.row.allocations.is_empty() || !draft.row.wanted_by.is_empty();
            let is_in_view = is_of_interest || self.is_in_view(draft.row.namespace.as_deref());
            let Some(status) = judge.status(&draft).filter(|_| is_in_view) else { continue };
            if let Some(state) = draft.unready.filter(|_| status == Status::Unknown) {
                let message = format!("Host volume {:?} is {state}, not ready.", draft.row.volume_name);
                warnings.push(Warning::new(Code::VolumeNotReady, draft.row.namespace.as_deref(), message));
            }
            if draft.is_hidden {
                let message = format!(
                    "Host volume {:?} belongs to a namespace where this token lacks host-volume-read.",
                    draft.row.volume_name
                );
                warnings.push(Warning::new(Code::HostVolumesUnreadable, draft.row.namespace.as_deref(), message));
            }
            if self.inventory.nodes.is_none() && draft.row.kind == Kind::Host && is_of_interest {
                let message = "This token lacks node read, so it cannot tell which static host volumes exist.";
                warnings.push(Warning::new(Code::NodesUnreadable, None, message));
            }
            draft.row.status = status;
            draft.row.hint.take_if(|_| status != Status::Missing);
            draft.row.allocations.sort_by(|a, b| (split_index(&a.name), &a.id).cmp(&(split_index(&b.name), &b.id)));
            rows.push(draft.row);
        }
        rows.sort_by(|a, b| order(a).cmp(&order(b)));
        warnings.sort();
        warnings.dedup();
        (rows, warnings)
    }
}

fn order(row: &Row) -> impl Ord {
    (row.namespace.is_none(), &row.namespace, &row.source, row.index, row.kind, &row.node_id, &row.volume_id)
}
