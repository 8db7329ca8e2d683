//! From all volumes and a filter to those that are shown, and the gaps that bear on them.

mod bearing;
mod filter;
mod matcher;
mod past;

use std::iter::repeat_n;

use foldhash::HashSet;
use smol_str::SmolStr;

use self::matcher::Matcher;
pub use self::{
    filter::{EVERY, FILTERS, Filter, LISTS, parse_statuses, parse_switch},
    past::Past,
};
use super::{
    join::{Joined, Status, Volume, Want},
    read::{Gap, GroupId, Snapshot},
};

/// Later stages name a volume by its position here.
pub struct Shown<'a> {
    /// Beside the selected ones, those that their problems and commands depend on.
    pub volumes: Vec<Volume<'a>>,
    pub is_selected: Vec<bool>,
    pub gaps: Vec<Gap>,
    pub may_hide_missing: bool,
    /// What is wrong with a filter that fits nothing in the cluster.
    pub unmatched: Option<String>,
    /// The IDs of the nodes whose drain is asked about.
    pub drained: Option<HashSet<SmolStr>>,
    filter: &'a Filter,
    past: Past,
}

/// `is_planned` says that Nomad's scheduler will be asked.
pub fn choose<'a>(
    joined: Joined<'a>,
    snapshot: &Snapshot,
    filter: &'a Filter,
    past: Past,
    is_planned: bool,
) -> Shown<'a> {
    let matcher = Matcher::new(filter, snapshot, &past, is_planned);
    let fits: Vec<bool> = joined
        .volumes
        .iter()
        .map(|volume| matcher.fits(volume))
        .collect();
    let found: Vec<&Volume> = flagged(&joined.volumes, &fits).collect();
    let all_gaps = snapshot
        .gaps
        .0
        .iter()
        .map(|gap| &**gap)
        .chain(&joined.gaps)
        .chain(&past.gaps);
    let gaps = bearing::gaps(all_gaps, filter, &found);
    let may_hide_missing =
        bearing::may_hide_missing(&gaps, filter, &found, snapshot.proposed().is_some());
    let unmatched = matcher.unmatched(&found);
    let drained = filter
        .is_drain
        .then(|| matcher.nodes.iter().map(|&id| id.into()).collect());

    let is_admitted = |(volume, fits): (&Volume, bool)| fits && filter.admits(volume.status);
    let is_selected: Vec<bool> = joined.volumes.iter().zip(fits).map(is_admitted).collect();
    let stays = selected_and_related(&joined.volumes, &is_selected);
    let all = joined.volumes.into_iter().zip(is_selected).zip(stays);
    let (volumes, is_selected) = all
        .filter_map(|(entry, stays)| stays.then_some(entry))
        .unzip();
    Shown {
        volumes,
        is_selected,
        gaps,
        may_hide_missing,
        unmatched,
        drained,
        filter,
        past,
    }
}

fn flagged<'a, T>(all: &'a [T], flags: &'a [bool]) -> impl Iterator<Item = &'a T> {
    all.iter()
        .zip(flags)
        .filter_map(|(each, flag)| flag.then_some(each))
}

/// Related are the other copies of a volume, and the other volumes of a group that waits or misses
/// one.
fn selected_and_related(volumes: &[Volume], is_selected: &[bool]) -> Vec<bool> {
    let mut groups: HashSet<&GroupId> = HashSet::default();
    for volume in flagged(volumes, is_selected) {
        let in_trouble = |want: &&Want| {
            want.is_awaited() || (want.is_needed() && volume.status == Status::Missing)
        };
        groups.extend(
            volume
                .wants
                .iter()
                .filter(in_trouble)
                .map(|want| &want.requester.id),
        );
    }
    let is_related = |want: &Want| want.is_needed() && groups.contains(&want.requester.id);
    let mut stays = Vec::with_capacity(volumes.len());
    for copies in volumes.chunk_by(Volume::is_copy_of) {
        let is_any_selected = is_selected[stays.len()..][..copies.len()].contains(&true);
        let is_any_related = copies.iter().flat_map(|copy| &copy.wants).any(is_related);
        stays.extend(repeat_n(is_any_selected || is_any_related, copies.len()));
    }
    stays
}

impl<'a> Shown<'a> {
    /// Each with its position.
    pub fn selected(&self) -> impl Iterator<Item = (usize, &Volume<'a>)> {
        self.volumes
            .iter()
            .enumerate()
            .filter(|(position, _)| self.is_selected[*position])
    }

    /// Whether the volumes are few enough to be read one by one.
    pub fn is_narrow(&self) -> bool {
        self.filter.wants_details() || self.filter.job.is_some() || self.filter.names_a_node()
    }

    pub fn has_details(&self) -> bool {
        self.filter.wants_details()
    }

    pub fn includes(&self, namespace: &str) -> bool {
        self.filter.includes(namespace)
    }

    pub fn includes_group(&self, group: &GroupId) -> bool {
        self.filter.includes_job(&group.namespace, &group.job_id)
    }

    pub fn left_by<'b>(&'b self, volume: &'b Volume) -> Option<&'b GroupId> {
        volume
            .left_by
            .as_ref()
            .or_else(|| self.past.former_owner(volume))
    }
}
