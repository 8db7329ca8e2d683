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
    let (prelude, id) = assignment(id);
    let removal = Removal {
        volume,
        context,
        is_node_down,
        prelude,
        id,
    };
    let Form::Dynamic(dynamic, _) = volume.form else {
        text += "# Deregistering keeps its data. To delete that too, run this in its place:\n";
        text += &format!("#   {}\n", removal.on_one_line("volume delete -type=csi"));
        return Step::live(text + &removal.checked("volume deregister"));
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
        return Step::live(text + &removal.checked("volume delete -type=host"));
    }
    let forced = removal.checked("volume delete -type=host -force");
    match context.case.snapshot.node(&dynamic.node_id) {
        Some(node) => {
            let why = format!(
                "It is left alone, because its node is {}. If the node is gone for good, force it.",
                node.status
            );
            Step::left_to_a_person(text, why, &forced)
        }
        None => {
            Step::live(text + "# Nomad no longer knows its node, so this needs -force.\n" + &forced)
        }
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

struct Removal<'a> {
    volume: &'a Volume<'a>,
    context: &'a Context<'a>,
    is_node_down: bool,
    /// The assignment that `id` needs, if any; see [`assignment`].
    prelude: String,
    id: String,
}

impl Removal<'_> {
    /// A command that succeeds only if this very volume is still unused. Given the ID of a volume
    /// that is gone, the `nomad` CLI would remove another whose ID starts with it.
    fn check(&self) -> String {
        let filter = if self.volume.kind == Kind::Csi {
            "--type=csi --exact"
        } else {
            "--type=host"
        };
        // A problem that is known already must not stop the command that clears it.
        let strict = if self.is_node_down { "" } else { " --strict" };
        let volumes = self.context.cluster.volumes(self.volume.namespace());
        format!(
            "{volumes} {filter} --volume={} --expect=unused{strict} >/dev/null",
            self.id
        )
    }

    fn command(&self, subcommand: &str) -> String {
        format!(
            "{} -- {}",
            self.context
                .cluster
                .nomad(subcommand, self.volume.namespace()),
            self.id
        )
    }

    /// It uses `if`, so that the check protects the command with or without `set -e`.
    fn checked(&self, subcommand: &str) -> String {
        let name = &self.volume.name;
        let refusal = say(&format!(
            "{name} was not removed: it is gone already, its check failed, or nomad-enrich is not on the PATH"
        ));
        format!(
            "{}if {}\nthen\n  {}\nelse\n  {refusal}\n  false\nfi\n",
            self.prelude,
            self.check(),
            self.command(subcommand)
        )
    }

    fn on_one_line(&self, subcommand: &str) -> String {
        format!(
            "( {}{} && {} )",
            self.prelude,
            self.check(),
            self.command(subcommand)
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
