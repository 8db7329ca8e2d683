//! Problems with plugins, and with claims that Nomad should have released.

use std::time::Duration;

use super::problem;
use crate::{
    nomad::StickyClaim,
    volumes::{
        document::{Kind, Problem, ProblemCode, Row},
        inventory::Inventory,
    },
};

/// How long a CSI claim may outlast its allocation. Unmounting and detaching a cloud disk fits in
/// it.
pub const GRACE: Duration = Duration::from_secs(30);

pub struct Claim {
    pub allocation: String,
    pub node: Option<String>,
}

pub fn plugin(row: &Row) -> Option<Problem> {
    if !row.notes.is_unschedulable {
        return None;
    }
    let plugin = &row.notes.plugin_id;
    let message = format!(
        "Its plugin {plugin} has no healthy node or controller, so Nomad will not schedule it; start or repair the plugin's job."
    );
    problem(ProblemCode::PluginUnhealthy, message)
}

pub fn stale(claim: &Claim, inventory: &Inventory) -> Problem {
    let node = claim
        .node
        .as_ref()
        .map_or("an unknown node".into(), |node| {
            format!("node {}", inventory.node_label(node))
        });
    let message = format!(
        "Allocation {} on {node} has ended and still holds a claim; repair the plugin on that node, or run nomad volume detach.",
        claim.allocation
    );
    Problem {
        code: ProblemCode::StaleClaim,
        message,
        group: None,
    }
}

pub fn dangling(row: &Row, claim: &StickyClaim) -> Option<Problem> {
    let is_named = row.kind == Kind::Host && row.volume_name == claim.volume_name;
    row.wanted_by.iter().find(|want| {
        is_named && want.job_id == claim.job_id && want.namespace == claim.namespace
    })?;
    let message = format!(
        "Job {} has a sticky claim on volume {}, which is gone; remove it with nomad volume claim delete {}.",
        claim.job_id, claim.volume_id, claim.id
    );
    problem(ProblemCode::StaleClaim, message)
}
