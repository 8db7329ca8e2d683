//! The `nomad` commands that create a missing volume or remove an unused one, as shell text. Pure.
//!
//! People save scripts and paste single commands, so each command names its cluster and checks,
//! when it runs, that it is still right. What cannot be known is never guessed: such a command is a
//! comment.

mod cluster_flags;
mod create;
mod names;
mod remove;
mod spec;

pub use self::cluster_flags::{ClusterFlags, Connection};
pub use self::remove::Removal;
use super::{model::Models, placement::Placements};
use crate::volumes::{
    explain::{Case, Findings},
    join::{Status, Volume},
    quote::{self, comment},
};

pub struct Context<'a> {
    pub case: Case<'a>,
    pub findings: &'a Findings,
    pub models: &'a Models,
    pub placements: &'a Placements,
    pub cluster: ClusterFlags<'a>,
    /// Why no volume may be created, if none may.
    pub refusal: Option<&'a str>,
}

/// A volume's part of the script.
#[derive(Debug, Default)]
pub struct Step {
    pub text: String,
    /// It follows the text, alone or together with others.
    pub removal: Option<Removal>,
    /// Why it is only comments.
    pub undone: Option<String>,
    /// Commands for the script's end, which wake the jobs that wait for the volume.
    pub wake_ups: Vec<String>,
}

pub fn step(position: usize, volume: &Volume, context: &Context) -> Step {
    match volume.status {
        Status::Missing => create::step(
            volume,
            &context.findings.problems[position],
            context.placements.get(&position),
            context,
        ),
        _ => remove::step(position, volume, context),
    }
}

impl Step {
    /// The step by itself.
    pub fn command(&self) -> String {
        let own = self.text.clone()
            + &self
                .removal
                .as_ref()
                .map(Removal::alone)
                .unwrap_or_default();
        let parts = std::iter::once(&own).chain(&self.wake_ups);
        parts
            .map(|part| part.trim_end())
            .collect::<Vec<_>>()
            .join(" &&\n")
            + "\n"
    }

    fn live(text: String) -> Self {
        Self {
            text,
            ..Self::default()
        }
    }

    /// Only comments: the `heading`, `why` nothing is done, and what a person could run `instead`.
    fn left_to_a_person(heading: String, why: String, instead: &str) -> Self {
        let mut text = heading + &comment(&why);
        if !instead.is_empty() {
            text += "# To use what follows, remove the \"# \" at the start of its lines.\n";
            text += &quote::commented(instead);
        }
        Self {
            text,
            undone: Some(why),
            ..Self::default()
        }
    }
}
