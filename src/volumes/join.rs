//! Joins volumes, their users and the jobs that want them. Pure.

use std::iter::repeat_n;

use foldhash::{HashMap, HashSet};

use super::{
    catalog::{self, Catalog},
    document::{Code, Kind, LeftBy, Row, Sibling, Status, User, VolumeMap, Want, Warning},
    hint::Hints,
    inventory::Inventory,
    problems,
    status::Judge,
    wants::{MAX_COUNT, Target, Wants},
};
use crate::resolve::split_index;

struct Join<'a> {
    inventory: &'a Inventory,
    catalog: Catalog,
    /// Positions of the volumes that were not found, by kind, namespace and name.
    absent: HashMap<(Kind, String, String), usize>,
    /// Positions of the volumes that a job in view uses, wants or has left over.
    of_interest: HashSet<usize>,
}

/// A static host volume that no job asks for has a row only `with_all_static`.
pub fn join(inventory: &Inventory, region: Option<&str>, with_all_static: bool) -> VolumeMap {
    let catalog = Catalog::new(inventory, region);
    let mut join = Join { inventory, catalog, absent: HashMap::default(), of_interest: HashSet::default() };
    for live in &inventory.live {
        let is_sticky = live.group.volumes.values().any(|request| request.sticky);
        live.uses().for_each(|(kind, name, user)| join.add_user(kind, &name, user, is_sticky));
    }
    let wants = Wants::new(inventory);
    for demand in &inventory.jobs {
        wants.each(demand, |kind, target, want| join.add_want(kind, target, want));
    }
    join.add_leftovers();
    join.add_siblings();
    for ended in &inventory.ended {
        let used = ended.uses().filter(|(kind, ..)| *kind == Kind::Host);
        join.of_interest
            .extend(used.flat_map(|(_, name, user)| positions(join.catalog.on_node(&user.node_id, &name), |_| true)));
    }
    if with_all_static {
        join.of_interest.extend(positions(join.catalog.rows.iter().enumerate(), |row| row.namespace.is_none()));
    }
    join.finish()
}

impl Join<'_> {
    fn absent(&mut self, kind: Kind, namespace: &str, name: &str) -> usize {
        *self.absent.entry((kind, namespace.into(), name.into())).or_insert_with(|| {
            self.catalog.rows.push(catalog::row(kind, name, Some(namespace)));
            self.catalog.rows.len() - 1
        })
    }

    fn is_full(&self) -> bool {
        self.absent.len() as u64 >= MAX_COUNT
    }

    fn add_user(&mut self, kind: Kind, name: &str, user: User, is_sticky: bool) {
        let is_in_view = self.inventory.is_in_view(&user.namespace);
        let mut positions = match kind {
            Kind::Csi => positions(self.catalog.named(kind, name), |row| row.is_open_to(&user.namespace)),
            Kind::Host => positions(self.catalog.on_node(&user.node_id, name), |_| true),
        };
        if positions.is_empty() && is_in_view {
            let position = self.absent(kind, &user.namespace, name);
            // Only a sticky group can have mounted the volume of a namespace that we can't see.
            self.catalog.rows[position].notes.is_hidden |= is_sticky
                && kind == Kind::Host
                && self.inventory.node(&user.node_id).is_some_and(|node| node.host_volumes.contains_key(name));
            positions.push(position);
        }
        for (user, position) in repeat_n(user, positions.len()).zip(positions) {
            push_tightly(&mut self.catalog.rows[position].allocations, user);
            self.of_interest.extend(is_in_view.then_some(position));
        }
    }

    fn add_want(&mut self, kind: Kind, target: Target, mut want: Want) {
        let is_in_view = self.inventory.is_in_view(&want.namespace);
        // A job that has mounted another namespace's host volume has evidently found it.
        let is_mounted_by_job = |user: &User| user.job_id == want.job_id && user.namespace == want.namespace;
        let is_reachable = |row: &Row| row.is_open_to(&want.namespace) || row.allocations.iter().any(is_mounted_by_job);
        let mut wanted = match &target {
            Target::Name(name) => positions(self.catalog.named(kind, name), is_reachable),
            Target::EveryIndexOf(source) => positions(self.catalog.indexes_of(kind, source), is_reachable),
        };
        if let Target::Name(name) = &target
            && wanted.is_empty()
            && is_in_view
            && !self.is_full()
        {
            wanted.push(self.absent(kind, &want.namespace, name));
        }

        let mut users = wanted.iter().flat_map(|&position| &self.catalog.rows[position].allocations);
        want.is_awaited |= want.is_needed && !users.any(|user| user.group() == want.group());
        for (want, position) in repeat_n(want, wanted.len()).zip(wanted) {
            let row = &mut self.catalog.rows[position];
            let index = if matches!(target, Target::EveryIndexOf(_)) { row.index } else { want.index };
            push_tightly(&mut row.wanted_by, Want { index, ..want });
            self.of_interest.extend(is_in_view.then_some(position));
        }
    }

    /// Static host volumes have no namespace, so only a job's source brings them into view.
    fn add_leftovers(&mut self) {
        for demand in self.inventory.jobs_in_view() {
            for (group, kind, request) in demand.requests() {
                let is_open = |row: &Row| row.is_open_to(&demand.namespace);
                if !request.per_alloc {
                    self.of_interest.extend(positions(self.catalog.named(kind, &request.source), is_open));
                    continue;
                }
                for position in positions(self.catalog.indexes_of(kind, &request.source), is_open) {
                    self.of_interest.insert(position);
                    let row = &mut self.catalog.rows[position];
                    if row.wanted_by.is_empty() && row.left_by.is_none() {
                        let [job_id, task_group, namespace] =
                            [&demand.id, &group.name, &demand.namespace].map(Clone::clone);
                        row.left_by = Some(LeftBy { job_id, task_group, namespace });
                    }
                }
            }
        }
    }

    fn add_siblings(&mut self) {
        let mut highest = HashMap::default();
        for ((kind, namespace, name), &position) in &self.absent {
            let (source, Some(_)) = split_index(name) else { continue };
            let sibling = highest.entry((kind, namespace, source)).or_insert_with(|| {
                let open =
                    self.catalog.indexes_of(*kind, source).map(|(_, row)| row).filter(|row| row.is_open_to(namespace));
                let row = open.max_by_key(|row| (row.index, &row.volume_id))?;
                Some(Sibling { volume_name: row.volume_name.clone(), volume_id: row.volume_id.clone() })
            });
            self.catalog.rows[position].notes.sibling = sibling.clone();
        }
    }

    fn finish(mut self) -> VolumeMap {
        let (inventory, is_cut_short) = (self.inventory, self.is_full());
        let hints = Hints::new(inventory, &self.catalog);
        let hints: Vec<_> =
            self.absent.values().map(|&position| (position, hints.of(&self.catalog.rows[position]))).collect();
        hints.into_iter().for_each(|(position, hint)| self.catalog.rows[position].hint = hint);

        let judge = Judge::new(inventory);
        let (mut volumes, mut positions, mut warnings) = (self.catalog.rows, 0.., inventory.warnings.clone());
        if is_cut_short {
            let message = format!("Jobs want {MAX_COUNT} or more volumes that don't exist, and the rest have no row.");
            warnings.push(Warning::new(Code::JobsUnreadable, None, message));
        }
        volumes.retain_mut(|row| {
            let is_of_interest = positions.next().is_some_and(|position| self.of_interest.contains(&position));
            let is_in_view = is_of_interest || row.namespace.as_deref().is_some_and(|name| inventory.is_in_view(name));
            let Some(status) = judge.status(row).filter(|_| is_in_view) else { return false };
            row.status = status;
            row.hint.take_if(|_| status != Status::Missing);
            row.allocations.sort_by(|a, b| (split_index(&a.name), &a.id).cmp(&(split_index(&b.name), &b.id)));
            warnings.extend(judge.warnings(row));
            true
        });
        // Rows are large, and this moves each only once.
        volumes.sort_by_cached_key(order);
        problems::add_from_lists(&mut volumes, inventory);
        warnings.sort();
        warnings.dedup();
        let namespaces = inventory.view.keys().cloned().collect();
        VolumeMap {
            volumes,
            warnings,
            namespaces,
            namespaces_may_be_hidden: inventory.may_hide_namespaces,
            is_cut_short,
        }
    }
}

/// Most rows get one entry, and `push` would make room for four.
fn push_tightly<T>(list: &mut Vec<T>, entry: T) {
    list.reserve_exact(list.is_empty().into());
    list.push(entry);
}

fn positions<'a>(found: impl Iterator<Item = (usize, &'a Row)>, test: impl Fn(&Row) -> bool) -> Vec<usize> {
    found.filter(|(_, row)| test(row)).map(|(position, _)| position).collect()
}

fn order(row: &Row) -> impl Ord + use<> {
    let Row { namespace, source, node_id, volume_id, .. } = row;
    (namespace.is_none(), namespace.clone(), source.clone(), row.index, row.kind, node_id.clone(), volume_id.clone())
}
