//! The `nomad` commands that create a missing volume or remove an unused one, as shell text. Pure.
//!
//! People save scripts and paste single commands, so each command names its cluster and checks,
//! when it runs, that it is still right. What cannot be known is never guessed: such a command is a
//! comment.

mod cluster_flags;
mod create;
mod names;
mod quote;
mod remove;
mod spec;

use std::collections::BTreeSet;

use self::quote::{comment, say};
pub use self::{
    cluster_flags::{ClusterFlags, Connection},
    quote::shell_word,
};
use super::{
    document::{Code, Row, Step, VolumeMap},
    inventory::Inventory,
    model::Models,
    placement::Placements,
    status::Status,
};

pub struct Context<'a> {
    pub inventory: &'a Inventory,
    pub models: &'a Models,
    pub placements: &'a Placements,
    pub cluster: ClusterFlags<'a>,
    pub has_failed_read: bool,
}

pub fn add(rows: &mut [Row], context: &Context) {
    for (position, row) in rows
        .iter_mut()
        .enumerate()
        .filter(|(_, row)| row.gets_command())
    {
        let step = match row.status() {
            Status::Missing => create::step(row, context.placements.get(&position), context),
            _ => remove::step(row, context),
        };
        let parts = std::iter::once(&step.text)
            .chain(&step.wake_ups)
            .map(|part| part.trim_end());
        row.command = Some(parts.collect::<Vec<_>>().join(" &&\n") + "\n");
        row.notes.step = Some(Box::new(step));
    }
}

/// The script stops at its first failure. It also exits with 1 if any step was left to a person.
pub fn script(map: &VolumeMap) -> String {
    let mut script = String::from("#!/bin/sh\nset -eu\n");
    let warnings = map
        .warnings
        .iter()
        .filter(|warning| warning.code != Code::NoMatch);
    script.extend(warnings.map(|warning| comment(&format!("Warning: {}", warning.message))));
    let steps: Vec<(&Row, &Step)> = map
        .volumes
        .iter()
        .filter_map(|row| Some((row, row.notes.step.as_deref()?)))
        .collect();
    script.extend(steps.iter().map(|(_, step)| format!("\n{}", step.text)));

    let wake_ups: BTreeSet<&String> = steps.iter().flat_map(|(_, step)| &step.wake_ups).collect();
    if !wake_ups.is_empty() {
        script +=
            "\n# Before Nomad 2.0.5, a new CSI volume doesn't wake a job that waits for it.\n";
        script.extend(wake_ups.into_iter().cloned());
    }
    // The reasons are printed too, because someone who pipes the script into a shell sees no
    // comments.
    let undone = steps
        .iter()
        .filter_map(|(row, step)| Some(format!("{}: {}", row.volume_name, step.undone.as_ref()?)));
    let undone: String = undone.map(|line| say(&line) + "\n").collect();
    if !undone.is_empty() || map.has_failed_read() {
        script += &format!(
            "\n{undone}{}\nexit 1\n",
            say("not everything could be done; read the comments in this script")
        );
    } else if map.volumes.is_empty() {
        script += "# Nothing to do.\n";
    }
    script
}

impl Step {
    fn live(text: String) -> Self {
        Self {
            text,
            undone: None,
            wake_ups: Vec::new(),
        }
    }

    /// Only comments: the `heading`, `why` nothing is done, and what a person could run `instead`.
    fn left_to_a_person(heading: String, why: String, instead: &str) -> Self {
        let text = heading + &comment(&why) + &quote::commented(instead);
        Self {
            text,
            undone: Some(why),
            wake_ups: Vec::new(),
        }
    }
}
