//! Gives a volume its status. Pure. It knows no filter, so no filter can change a status.
//!
//! `missing` and `unused` claim that something is not there, so they are given only where no gap
//! could hide it.

use std::sync::Arc;

use super::{Form, Status, Volume};
use crate::{
    nomad::{Kind, Node},
    volumes::read::{Gap, Part, Scope, Snapshot},
};

const USERS_AND_JOBS: [Part; 2] = [Part::Allocations, Part::Jobs];

/// With its doubt. `None` for a volume that doesn't exist and that nothing needs or uses.
pub fn status(volume: &Volume, snapshot: &Snapshot) -> Option<(Status, Option<Arc<Gap>>)> {
    let unless = |doubt: Option<Arc<Gap>>, status| match doubt {
        Some(_) => (Status::Unknown, doubt),
        None => (status, None),
    };
    if !volume.exists() {
        let doubt = may_exist(volume, snapshot);
        let counts = doubt.is_some() || volume.is_needed() || !volume.users.is_empty();
        return counts.then(|| unless(doubt, Status::Missing));
    }
    let gaps = &snapshot.gaps;
    let nearby = Scope {
        // An allocation that is there has a host volume, whatever its namespace.
        namespace: volume.csi().map(|csi| csi.namespace.clone()),
        node: volume.node_id.map(Into::into),
        job: None,
    };
    let is_unread_user = |gap: &&Arc<Gap>| {
        gap.part == Part::Allocations && gap.scope.node.is_some() && gap.scope.overlaps(&nearby)
    };
    let is_open_to_all = match volume.form {
        Form::Csi(_) => false,
        Form::Dynamic(dynamic, _) => snapshot
            .node(&dynamic.node_id)
            .is_none_or(Node::lends_volumes),
        _ => true,
    };
    let hidden = gaps.of_namespaces().filter(|_| is_open_to_all);

    Some(if !volume.users.is_empty() || volume.claims() > 0 {
        (Status::InUse, None)
    } else if let Some(doubt) =
        unready(volume).or_else(|| gaps.0.iter().find(is_unread_user).cloned())
    {
        (Status::Unknown, Some(doubt))
    } else if !volume.wants.is_empty() {
        (Status::Idle, hidden.cloned())
    } else {
        let at_home = volume.namespace.clone().and_then(|namespace| {
            gaps.find(
                &USERS_AND_JOBS,
                &Scope {
                    namespace: Some(namespace),
                    ..nearby.clone()
                },
            )
        });
        let elsewhere = || {
            gaps.find(&USERS_AND_JOBS, &nearby)
                .filter(|_| is_open_to_all)
        };
        unless(
            at_home.or(hidden).or_else(elsewhere).cloned(),
            Status::Unused,
        )
    })
}

/// Why a volume that no list holds may exist all the same.
fn may_exist(volume: &Volume, snapshot: &Snapshot) -> Option<Arc<Gap>> {
    let scope = Scope::namespace(volume.namespace());
    let gaps = &snapshot.gaps;
    if volume.kind == Kind::Csi {
        return gaps.find(&[Part::CsiVolumes], &scope).cloned();
    }
    let unread = gaps
        .find(&[Part::HostVolumes], &scope)
        .or(gaps.find(&[Part::Nodes], &scope));
    // Only a sticky group can have mounted the volume of a namespace that we can't see.
    let is_borrowed = volume.users.iter().any(|user| {
        let is_on_node = snapshot
            .node(&user.node_id)
            .is_some_and(|node| node.host_volumes.contains_key(&*volume.name));
        is_on_node && user.group.volumes.values().any(|request| request.sticky)
    });
    unread.cloned().or_else(|| {
        let cause = format!(
            "Host volume {:?} belongs to a namespace where this token lacks host-volume-read.",
            volume.name
        );
        is_borrowed.then(|| Gap::new(Part::HostVolumes, scope, cause).into())
    })
}

fn unready(volume: &Volume) -> Option<Arc<Gap>> {
    match volume.form {
        Form::Dynamic(dynamic, _) if dynamic.state != "ready" => {
            let cause = format!(
                "Host volume {:?} is {}, not ready.",
                dynamic.name, dynamic.state
            );
            Some(Gap::new(Part::Readiness, Scope::namespace(&dynamic.namespace), cause).into())
        }
        _ => None,
    }
}
