//! The steps as one shell script.

use std::collections::BTreeSet;

use super::{Code, Report};
use crate::volumes::{
    advise::Removal,
    quote::{comment, say},
};

/// Each check costs a map, and the time from a check to its last removal must stay short.
const BATCH: usize = 50;

/// The script stops at its first failure. It also exits with 1 if any step was left to a person.
pub fn encode(report: &Report) -> String {
    let mut script = String::from("#!/bin/sh\nset -eu\n");
    let warnings = report
        .map
        .warnings
        .iter()
        .filter(|warning| warning.code != Code::NoMatch);
    script.extend(warnings.map(|warning| comment(&format!("Warning: {}", warning.message))));
    let steps = &report.steps;
    let mut batches: Vec<Vec<(&String, &Removal)>> = Vec::new();
    for (_, step) in steps {
        let Some(removal) = &step.removal else {
            script += &format!("\n{}", step.text);
            continue;
        };
        let has_room =
            |batch: &&mut Vec<(_, &Removal)>| batch.len() < BATCH && batch[0].1.goes_with(removal);
        match batches.iter_mut().find(has_room) {
            Some(batch) => batch.push((&step.text, removal)),
            None => batches.push(vec![(&step.text, removal)]),
        }
    }
    for batch in batches {
        script += &match batch[..] {
            [(text, removal)] => format!("\n{text}{}", removal.alone()),
            _ => {
                let listed: String = batch
                    .iter()
                    .map(|(text, removal)| format!("\n{text}{}", removal.enlist()))
                    .collect();
                format!(
                    "\nset --\n{listed}\n# This checks the volumes above together, and removes them.\n{}",
                    batch[0].1.of_enlisted()
                )
            }
        };
    }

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
        .filter_map(|(name, step)| Some(format!("{name}: {}", step.undone.as_ref()?)));
    let undone: String = undone.map(|line| say(&line) + "\n").collect();
    if !undone.is_empty() || report.may_lack_anything() || report.refusal.is_some() {
        script += &format!(
            "\n{undone}{}\nexit 1\n",
            say("not everything could be done; read the comments in this script")
        );
    } else if report.map.volumes.is_empty() {
        script += "# Nothing to do.\n";
    }
    script
}
