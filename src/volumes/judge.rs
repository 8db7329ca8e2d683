//! Gives a row its status. Pure. It knows no filter, so no filter can change a status.

use super::{
    coverage::{AllJobs, AllUsers, Coverage, List},
    document::{Code, Kind, Row, Warning},
    status::{Status, Verdict},
};

/// `None` for a volume that doesn't exist and that nothing needs or uses.
pub fn verdict(row: &Row, coverage: &Coverage) -> Option<Verdict> {
    if row.exists() {
        Some(of_existing(row, coverage))
    } else {
        of_absent(row, coverage)
    }
}

fn of_absent(row: &Row, coverage: &Coverage) -> Option<Verdict> {
    let namespace = row.namespace.as_deref()?;
    let proof = match row.kind {
        Kind::Csi => coverage.csi_volumes_in(namespace),
        Kind::Host if row.notes.is_hidden => None,
        Kind::Host => coverage.host_volumes_in(namespace),
    };
    match proof {
        Some(proof) if row.is_needed() || !row.allocations.is_empty() => {
            Some(Verdict::missing(proof))
        }
        Some(_) => None,
        None => Some(Verdict::UNKNOWN),
    }
}

pub fn of_existing(row: &Row, coverage: &Coverage) -> Verdict {
    let may_have_unresolved_user = match &row.node_id {
        Some(node) => coverage.has_unresolved_on(node),
        None => coverage.has_unresolved_in(row.namespace.as_deref().unwrap_or_default()),
    };
    if !row.allocations.is_empty() || row.notes.claims > 0 {
        Verdict::IN_USE
    } else if may_have_unresolved_user || row.notes.unready.is_some() {
        Verdict::UNKNOWN
    } else if !row.wanted_by.is_empty() {
        Verdict::IDLE
    } else {
        proofs(row, coverage).map_or(Verdict::UNKNOWN, |(users, jobs)| {
            Verdict::unused(users, jobs)
        })
    }
}

fn proofs(row: &Row, coverage: &Coverage) -> Option<(AllUsers, AllJobs)> {
    match (row.namespace.as_deref(), row.node_id.as_deref()) {
        (Some(namespace), None) => coverage
            .users_in(namespace)
            .zip(coverage.jobs_in(namespace)),
        (Some(namespace), Some(node)) if row.notes.has_document => coverage
            .users_beside_document(namespace, node)
            .zip(coverage.jobs_in(namespace)),
        (Some(namespace), Some(node)) => coverage.users_on(node).zip(coverage.jobs_in(namespace)),
        (None, node) => coverage.users_on(node?).zip(coverage.jobs_everywhere()),
    }
}

/// Whether reading this volume by itself can settle its status.
pub fn needs_document(row: &Row, coverage: &Coverage) -> bool {
    row.is_dynamic()
        && row.status() == Status::Unknown
        && row.notes.unready.is_none()
        && coverage.has(row.namespace.as_deref().unwrap_or_default(), List::Jobs)
}

/// The warnings that say what is uncertain about this row's status.
pub fn warnings(row: &Row, coverage: &Coverage) -> Vec<Warning> {
    let name = &row.volume_name;
    let namespace = row.namespace.as_deref();
    let mut warnings = Vec::new();
    if let Some(state) = &row.notes.unready
        && row.status() == Status::Unknown
    {
        let message = format!("Host volume {name:?} is {state}, not ready.");
        warnings.push(Warning::new(Code::VolumeNotReady, namespace, message));
    }
    if row.notes.is_hidden {
        let message = format!(
            "Host volume {name:?} belongs to a namespace where this token lacks host-volume-read."
        );
        warnings.push(Warning::new(
            Code::HostVolumesUnreadable,
            namespace,
            message,
        ));
    }
    let is_asked_for = !row.allocations.is_empty() || !row.wanted_by.is_empty();
    if !coverage.has_nodes && row.kind == Kind::Host && is_asked_for {
        let message = "This token lacks node read, so it cannot tell which static host volumes exist, or whether a volume's node is up.";
        warnings.push(Warning::new(Code::NodesUnreadable, None, message));
    }
    warnings
}
