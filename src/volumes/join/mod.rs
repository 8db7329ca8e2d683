//! From a snapshot to its volumes, each with its users, the jobs that want it, and its status. No
//! later stage changes them. Pure.

mod catalog;
mod hint;
mod indexes;
mod judge;
mod relations;
mod status;
mod volume;
mod wants;

use std::iter::repeat_n;

use foldhash::HashMap;

pub use self::{
    catalog::Catalog,
    relations::{Pause, Reason, Requester, Shortfall, Standby, User, Want},
    status::Status,
    volume::{Form, Volume, distinct},
    wants::MAX_COUNT,
};
use self::{
    hint::Hints,
    wants::{Pattern, Wants},
};
use super::read::{Gap, Part, Scope, Snapshot};
use crate::nomad::{Kind, Node, split_index};

pub struct Joined<'a> {
    /// By namespace, with static volumes last, and then by source and index.
    pub volumes: Vec<Volume<'a>>,
    /// For the jobs that were joined after the limit on absent volumes was reached.
    pub gaps: Vec<Gap>,
}

struct Join<'a> {
    snapshot: &'a Snapshot,
    catalog: Catalog<'a>,
    /// Positions of the volumes that were not found, by kind, namespace and name.
    absent: HashMap<(Kind, String, String), usize>,
    /// One job's count can ask for any number of them.
    max_absent: usize,
    /// By name, the node of each dynamic host volume that no list of the servers holds.
    unlisted: HashMap<&'a str, &'a Node>,
}

/// `room` is how many absent volumes the memory allows.
pub fn join(snapshot: &Snapshot, room: usize) -> Joined<'_> {
    let mut join = Join {
        snapshot,
        catalog: Catalog::new(snapshot),
        absent: HashMap::default(),
        max_absent: (MAX_COUNT as usize).min(room),
        unlisted: snapshot
            .unlisted_volumes()
            .map(|(node, name, _)| (name, node))
            .collect(),
    };
    for (kind, name, user) in snapshot.live.iter().flat_map(User::all_of) {
        join.add_user(kind, &name, user);
    }
    let wants = Wants::new(snapshot);
    let mut gaps = Vec::new();
    for job in &snapshot.jobs {
        wants.each(job, |kind, pattern, want| {
            join.add_want(kind, pattern, want)
        });
        if join.is_full() {
            let cause = format!(
                "Jobs want {} or more volumes that don't exist, and the rest have no row.",
                join.max_absent
            );
            gaps.push(Gap::new(
                Part::AbsentVolumes,
                Scope::job(&job.namespace, &job.id),
                cause,
            ));
        }
    }
    join.add_leftovers();
    Joined {
        volumes: join.finish(),
        gaps,
    }
}

impl<'a> Join<'a> {
    fn absent(&mut self, kind: Kind, namespace: &str, name: &str) -> usize {
        *self
            .absent
            .entry((kind, namespace.into(), name.into()))
            .or_insert_with(|| {
                let reported_by = self
                    .unlisted
                    .get(name)
                    .copied()
                    .filter(|_| kind == Kind::Host);
                let form = Form::Absent { kind, reported_by };
                self.catalog
                    .volumes
                    .push(Volume::new(form, name, Some(namespace)));
                self.catalog.volumes.len() - 1
            })
    }

    fn is_full(&self) -> bool {
        self.absent.len() >= self.max_absent
    }

    fn add_user(&mut self, kind: Kind, name: &str, user: User) {
        let mut positions = match kind {
            Kind::Csi => positions(self.catalog.named(kind, name), |volume| {
                volume.is_open_to(&user.namespace)
            }),
            Kind::Host => positions(self.catalog.on_node(&user.node_id, name), |_| true),
        };
        if positions.is_empty() {
            positions.push(self.absent(kind, &user.namespace, name));
        }
        for (user, position) in repeat_n(user, positions.len()).zip(positions) {
            push_tightly(&mut self.catalog.volumes[position].users, user);
        }
    }

    fn add_want(&mut self, kind: Kind, pattern: Pattern, want: Want) {
        let matching = |test: &dyn Fn(&Volume) -> bool| match &pattern {
            Pattern::Name(name) => positions(self.catalog.named(kind, name), test),
            Pattern::Indexes { source, below } => {
                positions(self.catalog.indexes_of(kind, source), |volume| {
                    volume.index < Some(*below) && test(volume)
                })
            }
        };
        // A job that has mounted another namespace's host volume can evidently reach it.
        let is_of_job =
            |user: &User| user.job_id == want.job_id && user.namespace == want.namespace;
        let is_reachable = |volume: &Volume| {
            volume.is_open_to(&want.namespace) || volume.users.iter().any(is_of_job)
        };
        let mut reachable = matching(&is_reachable);
        let borrowable =
            matching(&|volume| self.may_borrow(&want, volume) && !is_reachable(volume));
        // A volume that is wanted only on standby is left out if it doesn't exist, because it is
        // not missing.
        if let Pattern::Name(name) = &pattern
            && reachable.is_empty()
            && !want.is_standby()
            && !self.is_full()
        {
            reachable.push(self.absent(kind, &want.namespace, name));
        }

        // No job is meant to have another namespace's volume, so its own is missing all the same.
        let borrowing = if want.is_needed() {
            Reason::Standby(Standby::Borrowable)
        } else {
            want.reason
        };
        for (positions, reason) in [(reachable, want.reason), (borrowable, borrowing)] {
            for position in positions {
                let volume = &mut self.catalog.volumes[position];
                let mut of_this_job = volume
                    .wants
                    .iter()
                    .rev()
                    .take_while(|other| other.job_id == want.job_id);
                if reason == Reason::Needed
                    || of_this_job.all(|other| other.requester.id != want.requester.id)
                {
                    let index = match pattern {
                        Pattern::Indexes { .. } => volume.index,
                        Pattern::Name(_) => want.index,
                    };
                    push_tightly(
                        &mut volume.wants,
                        Want {
                            index,
                            reason,
                            ..want.clone()
                        },
                    );
                }
            }
        }
    }

    /// Whether the volume's node lends its volumes, and may have a sticky one of the group's.
    fn may_borrow(&self, want: &Want, volume: &Volume) -> bool {
        let Some(node) = volume.node_id else {
            return false;
        };
        let has_source = |source| {
            let mut found = self.catalog.on_node(node, source);
            found.any(|(_, sticky)| sticky.is_open_to(&want.namespace))
                || self
                    .snapshot
                    .gaps
                    .has(Part::HostVolumes, &Scope::namespace(&want.namespace))
        };
        want.sticky_sources().any(has_source)
            && self.snapshot.node(node).is_none_or(Node::lends_volumes)
    }

    fn add_leftovers(&mut self) {
        for job in self.snapshot.each_job() {
            for (group, kind, request) in job.requests().filter(|(.., request)| request.per_alloc) {
                let is_left =
                    |volume: &Volume| volume.wants.is_empty() && volume.is_open_to(&job.namespace);
                for position in positions(self.catalog.indexes_of(kind, &request.source), is_left) {
                    self.catalog.volumes[position]
                        .left_by
                        .get_or_insert_with(|| job.group_id(group));
                }
            }
        }
    }

    fn finish(self) -> Vec<Volume<'a>> {
        let snapshot = self.snapshot;
        let finder = Hints::new(snapshot, &self.catalog);
        let mut hints = HashMap::default();
        let mut absent: Vec<usize> = self.absent.into_values().collect();
        absent.sort();
        for position in absent {
            let volume = &self.catalog.volumes[position];
            if matches!(judge::status(volume, snapshot), Some((Status::Missing, _)))
                && let Some((text, meant)) = finder.of(volume)
            {
                hints.extend(
                    meant
                        .into_iter()
                        .chain([position])
                        .map(|each| (each, text.clone())),
                );
            }
        }
        let judged =
            self.catalog
                .volumes
                .into_iter()
                .enumerate()
                .filter_map(|(position, mut volume)| {
                    (volume.status, volume.doubt) = judge::status(&volume, snapshot)?;
                    volume.hint = hints
                        .remove(&position)
                        .filter(|_| matches!(volume.status, Status::Missing | Status::Unused));
                    volume.users.sort_by(|a, b| {
                        (split_index(&a.name), &a.id).cmp(&(split_index(&b.name), &b.id))
                    });
                    Some(volume)
                });
        let mut volumes: Vec<Volume> = judged.collect();
        // Unless every namespace's volumes were read, these cannot be told from a hidden one's.
        if snapshot.gaps.is_whole(Part::HostVolumes) {
            let forgotten = snapshot.unlisted_volumes();
            volumes.extend(forgotten.map(|(node, name, volume)| {
                Volume::new(Form::Forgotten(node, volume), name, None)
            }));
        }
        // Volumes are large, and this moves each only once.
        volumes.sort_by_cached_key(|volume| {
            let Volume {
                namespace,
                source,
                index,
                kind,
                node_id,
                id,
                ..
            } = volume;
            (
                namespace.is_none(),
                namespace.clone(),
                source.clone(),
                *index,
                *kind,
                *node_id,
                *id,
            )
        });
        volumes
    }
}

/// Most volumes get one entry, and `push` would make room for four. This takes 7% off the peak
/// memory of a map of 10,000 volumes.
fn push_tightly<T>(list: &mut Vec<T>, entry: T) {
    list.reserve_exact(list.is_empty().into());
    list.push(entry);
}

fn positions<'a, 's: 'a>(
    found: impl Iterator<Item = (usize, &'a Volume<'s>)>,
    test: impl Fn(&Volume) -> bool,
) -> Vec<usize> {
    found
        .filter(|(_, volume)| test(volume))
        .map(|(position, _)| position)
        .collect()
}
