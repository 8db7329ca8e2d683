//! Problems with plugins, and with claims that Nomad should have released.

use std::time::Duration;

use super::{Problem, ProblemCode, problem};
use crate::{
    nomad::{Kind, StickyClaim},
    volumes::{join::Volume, quote::shell_word, read::Snapshot},
};

/// How long a CSI claim may outlast its allocation. Unmounting and detaching a cloud disk fits in
/// it.
pub const GRACE: Duration = Duration::from_secs(30);

pub struct Claim {
    pub allocation: String,
    pub node: Option<String>,
}

pub fn plugin(volume: &Volume) -> Option<Problem> {
    let plugin = &volume
        .csi()
        .filter(|csi| csi.schedulable == Some(false))?
        .plugin_id;
    let message = format!(
        "Its plugin {plugin} has no healthy node or controller, so Nomad will not schedule it; start or repair the plugin's job."
    );
    problem(ProblemCode::PluginUnhealthy, message)
}

pub fn stale(claim: &Claim, snapshot: &Snapshot) -> Problem {
    let node = claim
        .node
        .as_ref()
        .map(|node| format!(" on node {}", snapshot.node_label(node)));
    let message = format!(
        "Allocation {}{} has ended and still holds a claim; repair the plugin on its node, or run nomad volume detach.",
        claim.allocation,
        node.unwrap_or_default()
    );
    Problem {
        code: ProblemCode::StaleClaim,
        message,
        group: None,
    }
}

pub fn dangling(volume: &Volume, claim: &StickyClaim) -> Option<Problem> {
    let is_named = volume.kind == Kind::Host && volume.name == claim.volume_name;
    volume.wants.iter().find(|want| {
        is_named && want.job_id == claim.job_id && want.namespace == claim.namespace
    })?;
    let message = format!(
        "Job {} has a sticky claim on volume {}, which is gone; remove it with nomad volume claim delete -namespace={} {}.",
        claim.job_id,
        claim.volume_id,
        shell_word(&claim.namespace),
        claim.id
    );
    problem(ProblemCode::StaleClaim, message)
}
