//! Which gaps bear on the volumes that a filter asks for. Pure.

use std::collections::BTreeSet;

use super::Filter;
use crate::{
    nomad::Kind,
    volumes::{
        join::{Status, Volume},
        read::{Gap, Part, Scope},
    },
};

/// The gaps that may hide some of what was asked for, and those behind the doubts of what was
/// found. `found` holds all that fits the filter apart from its status.
pub fn gaps<'a>(
    all: impl Iterator<Item = &'a Gap>,
    filter: &Filter,
    found: &[&Volume],
) -> Vec<Gap> {
    let has_host_volume = |scope: &Scope| {
        let mut hosts = found.iter().filter(|volume| volume.kind == Kind::Host);
        hosts.any(|volume| scope.node.is_none() || scope.node.as_deref() == volume.node_id)
    };
    let bears = |gap: &&Gap| match gap.part {
        _ if gap
            .scope
            .namespace
            .as_ref()
            .is_some_and(|name| !filter.includes(name)) =>
        {
            false
        }
        Part::HiddenNamespaces => false,
        Part::Namespaces => filter.one_namespace().is_none(),
        Part::CsiVolumes => filter.kind != Some(Kind::Host),
        Part::HostVolumes => filter.kind != Some(Kind::Csi),
        // Many tokens lack node read, and have no use for it.
        Part::Nodes => {
            filter.is_drain
                || has_host_volume(&gap.scope)
                || (!gap.is_denial && filter.names_a_node())
        }
        _ => true,
    };
    let mut gaps: BTreeSet<&Gap> = all.filter(bears).collect();
    let mut hidden = None;
    for volume in found {
        match volume.doubt.as_deref() {
            Some(gap) if gap.part != Part::HiddenNamespaces => _ = gaps.insert(gap),
            // A volume shows this doubt itself. It takes a warning only where the volume is left out
            // and might have been shown as unused.
            Some(gap)
                if volume.status == Status::Unknown
                    && !filter.admits(Status::Unknown)
                    && filter.admits(Status::Unused) =>
            {
                hidden = Some(gap);
            }
            _ => {}
        }
    }
    let hidden = hidden.map(|gap| Gap {
        part: Part::Namespaces,
        is_denial: true,
        ..gap.clone()
    });
    gaps.into_iter().cloned().chain(hidden).collect()
}

/// Whether a volume that was asked for may be missing, though none reads so.
pub fn may_hide_missing(
    gaps: &[Gap],
    filter: &Filter,
    found: &[&Volume],
    has_job_file: bool,
) -> bool {
    let asked_for = Scope {
        namespace: filter.one_namespace().map(Into::into),
        node: None,
        job: filter.job.as_deref().map(Into::into),
    };
    let hides_volumes = |gap: &Gap| match gap.part {
        // The file itself says what its job needs.
        Part::Jobs | Part::Allocations => !has_job_file && gap.scope.overlaps(&asked_for),
        Part::AbsentVolumes => gap.scope.overlaps(&asked_for),
        Part::Namespaces => filter.one_namespace().is_none(),
        _ => false,
    };
    let is_in_doubt = |volume: &&Volume| {
        let may_not_serve = volume
            .doubt
            .as_ref()
            .is_some_and(|gap| !volume.exists() || gap.part == Part::Readiness);
        may_not_serve
            && volume.is_judged(has_job_file)
            && (volume.is_needed() || !volume.users.is_empty())
    };
    gaps.iter().any(hides_volumes) || found.iter().any(is_in_doubt)
}
