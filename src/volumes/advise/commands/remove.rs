//! The command that removes an unused volume, if it is still unused when the command runs.

use super::{Context, Step};
use crate::{
    nomad::{Kind, MKDIR},
    volumes::{
        explain::{
            host_path,
            problems::{Problem, ProblemCode},
        },
        join::{Form, Volume},
        quote::{assignment, comment, hcl, say},
    },
};

pub fn step(position: usize, volume: &Volume, context: &Context) -> Step {
    let problems = &context.findings.problems[position];
    let mut text = comment(&format!(
        "{} is unused{}.",
        volume.name,
        story(position, volume, context)
    ));
    if let Some(doubt) = doubt(volume, problems, context) {
        return Step::left_to_a_person(text, format!("It is left alone, because {doubt}"), "");
    }
    let Some(id) = volume.id else {
        let name = hcl(&volume.name);
        let how = format!(
            "It is static: remove host_volume {name} from its client's configuration, and restart that client."
        );
        return Step::left_to_a_person(text, how, "");
    };
    // That is the only problem which leaves no doubt.
    let is_node_down = !problems.is_empty();
    let removal = |subcommand| Removal::new(volume, id, subcommand, is_node_down, context);
    let removing = |text, subcommand| Step {
        removal: Some(removal(subcommand)),
        ..Step::live(text)
    };
    let Form::Dynamic(dynamic, _) = volume.form else {
        text += "# Deregistering keeps its data. To delete that too, run this in its place:\n";
        text += &format!("#   {}", removal("volume delete -type=csi").alone());
        return removing(text, "volume deregister");
    };
    let path = host_path(volume, context.findings.details.get(&position));
    text += if dynamic.is_only_registered(path) {
        "# It was only registered, so Nomad forgets it and leaves its files on the node.\n"
    } else if is_node_down {
        "# Its data stays on the node if that is still away, and is deleted if it is back.\n"
    } else if dynamic.plugin_id == MKDIR {
        "# This deletes its data.\n"
    } else {
        "# This has its plugin delete its data, unless its folder was only registered.\n"
    };
    if !is_node_down {
        return removing(text, "volume delete -type=host");
    }
    let forced = "volume delete -type=host -force";
    match context.case.snapshot.node(&dynamic.node_id) {
        Some(node) => {
            let why = format!(
                "It is left alone, because its node is {}. If the node is gone for good, force it.",
                node.status
            );
            Step::left_to_a_person(text, why, &removal(forced).alone())
        }
        None => removing(
            text + "# Nomad no longer knows its node, so this needs -force.\n",
            forced,
        ),
    }
}

/// Why the volume must not be removed. Every problem but `node-down` is such a reason.
fn doubt(volume: &Volume, problems: &[Problem], context: &Context) -> Option<String> {
    let mut gaps = context.case.shown.gaps.iter().chain(&context.findings.gaps);
    if let Some(problem) = problems
        .iter()
        .find(|problem| problem.code != ProblemCode::NodeDown)
    {
        Some(format!(
            "it has the problem {}. {}",
            problem.code.name(),
            problem.message
        ))
    } else if let Some(hint) = &volume.hint {
        Some(format!("it may hold the data of a missing volume. {hint}"))
    } else if context.case.snapshot.proposed().is_some() {
        Some("the job file is not submitted yet, and the job that runs may need it.".into())
    } else {
        let gap = gaps.find(|gap| gap.part.hides_problems())?;
        Some(format!("its problems may not show. {}", gap.cause))
    }
}

/// A check and its removal always share one line, so that no line removes anything unchecked.
#[derive(Debug)]
pub struct Removal {
    name: String,
    /// The assignment that `id` needs, if any; see [`assignment`].
    prelude: String,
    id: String,
    /// It succeeds only if the very volumes that are appended are still unused. Given the ID of a
    /// volume that is gone, the `nomad` CLI would remove another whose ID starts with it.
    check: String,
    command: String,
}

impl Removal {
    fn new(
        volume: &Volume,
        id: &str,
        subcommand: &str,
        is_node_down: bool,
        context: &Context,
    ) -> Self {
        let filter = if volume.kind == Kind::Csi {
            "--type=csi --exact"
        } else {
            "--type=host"
        };
        // A problem that is known already must not stop the command that clears it.
        let strict = if is_node_down { "" } else { " --strict" };
        let (prelude, id) = assignment(id);
        Self {
            name: volume.name.to_string(),
            prelude,
            id,
            check: format!(
                "{} {filter} --expect=unused{strict}",
                context.cluster.volumes(volume.namespace())
            ),
            command: context.cluster.nomad(subcommand, volume.namespace()),
        }
    }

    pub fn goes_with(&self, other: &Self) -> bool {
        self.check == other.check && self.command == other.command
    }

    pub fn alone(&self) -> String {
        let Self {
            name,
            prelude,
            id,
            command,
            ..
        } = self;
        prelude.clone()
            + &self.checked(
                &format!("--volume={id}"),
                &format!("{command} -- {id}"),
                name,
            )
    }

    /// Adds its volume to the shell's arguments.
    pub fn enlist(&self) -> String {
        format!("{}set -- \"$@\" --volume={}\n", self.prelude, self.id)
    }

    /// Removes the volumes in the shell's arguments.
    pub fn of_enlisted(&self) -> String {
        let each = format!(
            "(for each; do {} -- \"${{each#--volume=}}\" || exit; done)",
            self.command
        );
        self.checked(
            "\"$@\"",
            &each,
            &format!("the batch that starts with {}", self.name),
        )
    }

    /// It uses `if`, so that the check protects the command with or without `set -e`.
    fn checked(&self, volumes: &str, command: &str, subject: &str) -> String {
        let refusal = say(&format!(
            "{subject} was not removed: it is gone already, its check failed, or nomad-enrich is not on the PATH"
        ));
        format!(
            "if {} {volumes} >/dev/null; then {command}; else {refusal}; false; fi\n",
            self.check
        )
    }
}

fn story(position: usize, volume: &Volume, Context { case, findings, .. }: &Context) -> String {
    let node = volume.node_id.map(|id| case.snapshot.node_label(id));
    let parts = [
        node.map(|node| format!(", on node {node}")),
        case.shown
            .left_by(volume)
            .map(|owner| format!(", left by job {}", owner.job_id)),
        volume.created_at().map(|time| format!(", made {time}")),
        findings
            .last_users
            .get(&position)
            .map(|user| format!(", last used by {} until {}", user.name, user.ended_at)),
    ];
    parts.into_iter().flatten().collect()
}
