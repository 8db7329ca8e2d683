//! Joins volumes, their users and the jobs that want them, in every namespace that was read. Pure.

use std::{collections::BTreeSet, iter::repeat_n};

use foldhash::HashMap;
use smol_str::SmolStr;

use super::{
    catalog::{self, Catalog},
    document::{Kind, Row, Sibling},
    hint::Hints,
    inventory::Inventory,
    judge,
    relations::{User, Want},
    status::Status,
    wants::{MAX_COUNT, Pattern, Wants},
};
use crate::{limit::memory::Scale, nomad::split_index};

/// What a volume, allocation or job takes while a map is made, as measured on 10,000 of the first
/// two.
pub const BYTES_PER_ENTRY: usize = 3 << 10;

/// How many volumes that don't exist get a row. One job's count can ask for any number.
pub fn max_absent() -> usize {
    (MAX_COUNT as usize).min(Scale::current().largest_map() / BYTES_PER_ENTRY)
}

pub struct Joined {
    /// Each has its status, and none a problem yet.
    pub rows: Vec<Row>,
    /// The namespaces in which some volumes that don't exist may have no row.
    pub cut_short: BTreeSet<SmolStr>,
}

struct Join<'a> {
    inventory: &'a Inventory,
    catalog: Catalog,
    /// Positions of the volumes that were not found, by kind, namespace and name.
    absent: HashMap<(Kind, String, String), usize>,
}

pub fn join(inventory: &Inventory, region: Option<&str>) -> Joined {
    let catalog = Catalog::new(inventory, region);
    let mut join = Join {
        inventory,
        catalog,
        absent: HashMap::default(),
    };
    for live in &inventory.live {
        let is_sticky = live.group.volumes.values().any(|request| request.sticky);
        live.uses()
            .for_each(|(kind, name, user)| join.add_user(kind, &name, user, is_sticky));
    }
    let wants = Wants::new(inventory);
    let mut cut_short = BTreeSet::new();
    for job in &inventory.jobs {
        wants.each(job, |kind, pattern, want| {
            join.add_want(kind, pattern, want)
        });
        if join.is_full() {
            cut_short.insert(job.namespace.clone());
        }
    }
    join.add_leftovers();
    join.add_siblings();
    Joined {
        rows: join.finish(),
        cut_short,
    }
}

impl Join<'_> {
    fn absent(&mut self, kind: Kind, namespace: &str, name: &str) -> usize {
        *self
            .absent
            .entry((kind, namespace.into(), name.into()))
            .or_insert_with(|| {
                self.catalog
                    .rows
                    .push(catalog::row(kind, name, Some(namespace)));
                self.catalog.rows.len() - 1
            })
    }

    fn is_full(&self) -> bool {
        self.absent.len() >= max_absent()
    }

    fn add_user(&mut self, kind: Kind, name: &str, user: User, is_sticky: bool) {
        let mut positions = match kind {
            Kind::Csi => positions(self.catalog.named(kind, name), |row| {
                row.is_open_to(&user.namespace)
            }),
            Kind::Host => positions(self.catalog.on_node(&user.node_id, name), |_| true),
        };
        if positions.is_empty() {
            let position = self.absent(kind, &user.namespace, name);
            // Only a sticky group can have mounted the volume of a namespace that we can't see.
            self.catalog.rows[position].notes.is_hidden |= is_sticky
                && kind == Kind::Host
                && self
                    .inventory
                    .node(&user.node_id)
                    .is_some_and(|node| node.host_volumes.contains_key(name));
            positions.push(position);
        }
        for (user, position) in repeat_n(user, positions.len()).zip(positions) {
            push_tightly(&mut self.catalog.rows[position].allocations, user);
        }
    }

    fn add_want(&mut self, kind: Kind, pattern: Pattern, want: Want) {
        // A job that has mounted another namespace's host volume can evidently reach it.
        let is_mounted_by_job =
            |user: &User| user.job_id == want.job_id && user.namespace == want.namespace;
        let is_reachable = |row: &Row| {
            row.is_open_to(&want.namespace) || row.allocations.iter().any(is_mounted_by_job)
        };
        let mut wanted = match &pattern {
            Pattern::Name(name) => positions(self.catalog.named(kind, name), is_reachable),
            Pattern::Indexes { source, below } => {
                positions(self.catalog.indexes_of(kind, source), |row| {
                    row.index < Some(*below) && is_reachable(row)
                })
            }
        };
        // A volume that is wanted only on standby gets no row if it doesn't exist, because it is
        // not missing.
        if let Pattern::Name(name) = &pattern
            && wanted.is_empty()
            && !want.is_standby()
            && !self.is_full()
        {
            wanted.push(self.absent(kind, &want.namespace, name));
        }

        for (want, position) in repeat_n(want, wanted.len()).zip(wanted) {
            let row = &mut self.catalog.rows[position];
            let mut of_this_job = row
                .wanted_by
                .iter()
                .rev()
                .take_while(|other| other.job_id == want.job_id);
            let is_repeat = !want.is_needed()
                && of_this_job.any(|other| other.requester.id == want.requester.id);
            if !is_repeat {
                let index = if matches!(pattern, Pattern::Indexes { .. }) {
                    row.index
                } else {
                    want.index
                };
                push_tightly(&mut row.wanted_by, Want { index, ..want });
            }
        }
    }

    fn add_leftovers(&mut self) {
        for job in self.inventory.each_job() {
            for (group, kind, request) in job.requests().filter(|(.., request)| request.per_alloc) {
                let is_left =
                    |row: &Row| row.wanted_by.is_empty() && row.is_open_to(&job.namespace);
                for position in positions(self.catalog.indexes_of(kind, &request.source), is_left) {
                    self.catalog.rows[position]
                        .left_by
                        .get_or_insert_with(|| job.group_id(group));
                }
            }
        }
    }

    fn add_siblings(&mut self) {
        let mut highest = HashMap::default();
        for ((kind, namespace, name), &position) in &self.absent {
            let (source, Some(_)) = split_index(name) else {
                continue;
            };
            let sibling = highest.entry((kind, namespace, source)).or_insert_with(|| {
                let open = self
                    .catalog
                    .indexes_of(*kind, source)
                    .map(|(_, row)| row)
                    .filter(|row| row.is_open_to(namespace));
                let row = open.max_by_key(|row| (row.index, &row.volume_id))?;
                Some(Sibling {
                    volume_name: row.volume_name.clone(),
                    index: row.index?,
                    volume_id: row.volume_id.clone(),
                })
            });
            self.catalog.rows[position].notes.sibling = sibling.clone();
        }
    }

    fn finish(mut self) -> Vec<Row> {
        let hints = Hints::new(self.inventory, &self.catalog);
        let look_at = |row: &Row| (hints.of(row), hints.node_that_reports(row).is_some());
        let found: Vec<_> = self
            .absent
            .values()
            .map(|&position| (position, look_at(&self.catalog.rows[position])))
            .collect();
        for (position, (hint, is_reported)) in found {
            self.catalog.rows[position].hint = hint;
            self.catalog.rows[position].notes.may_remain_on_a_node = is_reported;
        }

        let mut rows = self.catalog.rows;
        rows.retain_mut(|row| {
            let Some(verdict) = judge::verdict(row, &self.inventory.coverage) else {
                return false;
            };
            row.verdict = verdict;
            if row.status() != Status::Missing {
                row.hint = None;
            }
            if row.status() == Status::Idle && !row.is_needed() {
                let strongest = row.wanted_by.iter().min_by_key(|want| !want.is_standby());
                row.kept_because = strongest.and_then(Want::why_kept);
            }
            row.allocations
                .sort_by(|a, b| (split_index(&a.name), &a.id).cmp(&(split_index(&b.name), &b.id)));
            true
        });
        // Rows are large, and this moves each only once.
        rows.sort_by_cached_key(order);
        rows
    }
}

/// Most rows get one entry, and `push` would make room for four. This takes 7% off the peak memory
/// of a map of 10,000 volumes.
fn push_tightly<T>(list: &mut Vec<T>, entry: T) {
    list.reserve_exact(list.is_empty().into());
    list.push(entry);
}

fn positions<'a>(
    found: impl Iterator<Item = (usize, &'a Row)>,
    test: impl Fn(&Row) -> bool,
) -> Vec<usize> {
    found
        .filter(|(_, row)| test(row))
        .map(|(position, _)| position)
        .collect()
}

fn order(row: &Row) -> impl Ord + use<> {
    let Row {
        namespace,
        source,
        node_id,
        volume_id,
        ..
    } = row;
    (
        namespace.is_none(),
        namespace.clone(),
        source.clone(),
        row.index,
        row.kind,
        node_id.clone(),
        volume_id.clone(),
    )
}
