//! The `nomad` commands that create a missing volume or remove an unused one, as shell text. Pure.
//!
//! What cannot be known is never guessed: such a command is a comment that says what to fill in.

mod create;
mod quote;
mod remove;

use std::collections::HashMap;

use smol_str::SmolStr;

use self::quote::comment;
pub use self::quote::shell_word;
use super::{
    document::{Code, Row, VolumeMap},
    inventory::Inventory,
    status::Status,
};
use crate::nomad::VolumeDetails;

pub struct Model {
    pub details: VolumeDetails,
    pub may_have_secrets: bool,
}

/// By namespace and ID. An error says why one could not be read.
pub type Models = HashMap<(SmolStr, SmolStr), Result<Model, String>>;

pub struct Context<'a> {
    pub inventory: &'a Inventory,
    pub models: &'a Models,
    pub region: Option<&'a str>,
    pub has_failed_read: bool,
}

enum Step {
    Run(String),
    /// Only comments.
    Ask(String),
}

pub fn applies_to(row: &Row) -> bool {
    matches!(row.status(), Status::Missing | Status::Unused)
}

pub fn add(rows: &mut [Row], context: &Context) {
    for row in rows.iter_mut().filter(|row| applies_to(row)) {
        let step =
            if row.status() == Status::Missing { create::step(row, context) } else { remove::step(row, context) };
        row.notes.needs_a_person = matches!(step, Step::Ask(_));
        let (Step::Run(text) | Step::Ask(text)) = step;
        row.command = Some(text);
    }
}

/// It stops at the first failure, and ends with one if anything was left to a person.
pub fn script(map: &VolumeMap, address: Option<&str>) -> String {
    let mut script = String::from("#!/bin/sh\nset -eu\n");
    script.extend(address.map(|address| format!("export NOMAD_ADDR={}\n", shell_word(address))));
    let warnings: Vec<_> = map.warnings.iter().filter(|warning| warning.code != Code::NoMatch).collect();
    script.extend(warnings.iter().map(|warning| comment(&format!("Warning: {}", warning.message))));
    script.extend(map.volumes.iter().filter_map(|row| Some(format!("\n{}", row.command.as_ref()?))));
    if !warnings.is_empty() || map.volumes.iter().any(|row| row.notes.needs_a_person) {
        script += "\necho 'nomad-enrich: not everything could be done; read the comments in this script' >&2\nexit 1\n";
    } else if map.volumes.is_empty() {
        script += "# Nothing to do.\n";
    }
    script
}

impl Context<'_> {
    fn flags(&self, row: &Row) -> String {
        let region = self.region.map(|region| format!(" -region={}", shell_word(region))).unwrap_or_default();
        format!("-namespace={}{region}", shell_word(row.namespace.as_deref().unwrap_or_default()))
    }
}
