//! Problems with how jobs ask for a volume.

use std::collections::HashSet;

use super::{Problem, ProblemCode, problem, problem_of};
use crate::{
    nomad::{Capability, Kind, VolumeDetails, VolumeRequest},
    volumes::{
        join::{Form, Requester, Volume, Want},
        quote::shell_word,
        read::GroupId,
    },
};

pub fn shared(volume: &Volume) -> Option<Problem> {
    volume.wants.iter().find(|want| want.index.is_some())?;
    let writer = volume.wants.iter().find(|want| want.writes())?;
    // The runs of a periodic or parameterized job are one job.
    let is_other = |want: &&Want| {
        (
            &want.namespace,
            &want.requester.root_job_id,
            &want.task_group,
        ) != (
            &writer.namespace,
            &writer.requester.root_job_id,
            &writer.task_group,
        )
    };
    let other = volume.wants.iter().find(is_other)?;
    let message = format!(
        "It is written by {} and also wanted by {}; give each its own source.",
        writer.requester.id, other.requester.id
    );
    problem(ProblemCode::Shared, message)
}

pub fn read_only(volume: &Volume) -> Option<Problem> {
    let writer = volume.wants.iter().find(|want| {
        matches!(volume.form, Form::Static(_, offered) if offered.read_only) && want.writes()
    })?;
    let message = format!(
        "Its node offers it read-only, but {} writes; set read_only in the job, or drop it on the node.",
        writer.requester.id
    );
    problem_of(&writer.requester.id, ProblemCode::ModeMismatch, message)
}

/// On a dynamic host volume, two of the modes also say whether the job must be read-only.
pub fn contradiction(volume: &Volume) -> Option<Problem> {
    volume
        .wants
        .iter()
        .filter(|want| volume.is_dynamic() && !want.is_standby())
        .find_map(|want| {
            let mut requests = want.requester.requests.iter();
            let asked = requests.find_map(|request| {
                match (request.access_mode.as_deref()?, request.read_only) {
                    ("single-node-writer", true) => Some("single-node-writer with read_only"),
                    ("single-node-reader-only", false) => {
                        Some("single-node-reader-only without read_only")
                    }
                    _ => None,
                }
            })?;
            let group = &want.requester.id;
            let message = format!(
                "Nomad never grants {asked}, which {group} asks for; change one of the two."
            );
            problem_of(group, ProblemCode::ModeMismatch, message)
        })
}

/// After a failed deployment, neither a new volume nor `nomad job eval` places the group.
pub fn given_up(volume: &Volume, failed: &HashSet<GroupId>) -> Option<Problem> {
    let waits = |want: &&Want| {
        let group = &want.requester.id;
        want.is_needed()
            && failed.contains(group)
            && !(want.index.is_some() && volume.is_used_by(group))
    };
    let Requester { id, group, .. } = &*volume.wants.iter().find(waits)?.requester;
    let [namespace, job, name] =
        [&id.namespace, &id.job_id, &id.task_group].map(|word| shell_word(word));
    let message = format!(
        "The deployment of {id} has failed, so Nomad no longer tries to place it. Once its volumes can serve, run: nomad job scale -namespace={namespace} -- {job} {name} {}",
        group.count
    );
    problem_of(id, ProblemCode::DeploymentFailed, message)
}

pub fn mode_mismatch(volume: &Volume, details: &VolumeDetails) -> Option<Problem> {
    let offered = &details.requested_capabilities;
    // A CSI volume from before Nomad 1.1 lists none.
    if offered.is_empty() && volume.kind == Kind::Csi {
        return None;
    }
    let mut asked = volume
        .wants
        .iter()
        .filter(|want| !want.is_standby())
        .flat_map(|want| {
            want.requester
                .requests
                .iter()
                .filter_map(move |request| Some((want, modes(volume.kind, request)?)))
        });
    let (want, lacking) =
        asked.find(|(want, modes)| !is_served(volume.kind, want, modes, offered))?;
    let describe =
        |modes: &Capability| format!("{} with {}", modes.access_mode, modes.attachment_mode);
    let offered = if offered.is_empty() {
        "no capability".into()
    } else {
        offered
            .iter()
            .map(describe)
            .collect::<Vec<_>>()
            .join(" or ")
    };
    let message = format!(
        "It has {offered}, but {} asks for {}; change the job's modes, or add that capability to the volume.",
        want.requester.id,
        describe(&lacking)
    );
    problem_of(&want.requester.id, ProblemCode::ModeMismatch, message)
}

/// Of a CSI volume, the scheduler asks only that a writer finds some mode for writers.
fn is_served(kind: Kind, want: &Want, asked: &Capability, offered: &[Capability]) -> bool {
    match kind {
        Kind::Csi => {
            !want.writes()
                || offered
                    .iter()
                    .any(|modes| modes.access_mode.ends_with("-writer"))
        }
        Kind::Host => offered.contains(asked),
    }
}

/// With Nomad's defaults for a host volume. A CSI request has none.
pub fn modes(kind: Kind, request: &VolumeRequest) -> Option<Capability> {
    let or = |mode: &Option<String>, default: &str| {
        mode.clone()
            .filter(|mode| !mode.is_empty())
            .or((kind == Kind::Host).then(|| default.into()))
    };
    let access = if request.read_only {
        "single-node-reader-only"
    } else {
        "single-node-writer"
    };
    Some(Capability {
        access_mode: or(&request.access_mode, access)?,
        attachment_mode: or(&request.attachment_mode, "file-system")?,
    })
}
