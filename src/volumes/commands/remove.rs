//! The command that removes an unused volume, if it is still unused when the command runs.

use super::{
    Context,
    quote::{assignment, comment, hcl, say},
};
use crate::volumes::document::{Kind, ProblemCode, Row, Step};

pub fn step(row: &Row, context: &Context) -> Step {
    let mut text = comment(&format!("{} is unused{}.", row.volume_name, story(row)));
    if let Some(doubt) = doubt(row, context) {
        return Step::left_to_a_person(text, format!("It is left alone, because {doubt}"), "");
    }
    let Some(id) = &row.volume_id else {
        let name = hcl(&row.volume_name);
        let how = format!(
            "It is static: remove host_volume {name} from its client's configuration, and restart that client."
        );
        return Step::left_to_a_person(text, how, "");
    };
    let removal = Removal::new(row, id, context);
    if row.kind == Kind::Csi {
        text += "# Deregistering keeps its data. To delete that too, run this in its place:\n";
        text += &format!("#   {}\n", removal.on_one_line("volume delete -type=csi"));
        return Step::live(text + &removal.checked("volume deregister"));
    }
    if !context.inventory.coverage.knows_every_namespace {
        text +=
            &comment("Namespaces may be hidden from this token, and a job in one could use it.");
    }
    text += match row.notes.plugin_id.is_empty() {
        true => "# It was only registered, so Nomad forgets it and leaves its files on the node.\n",
        false if !is_node_down(row) => "# This deletes its data.\n",
        false => {
            "# Its data stays on the node if that is still away, and is deleted if it is back.\n"
        }
    };
    if !is_node_down(row) {
        return Step::live(text + &removal.checked("volume delete -type=host"));
    }
    let forced = removal.checked("volume delete -type=host -force");
    match row
        .node_id
        .as_deref()
        .and_then(|id| context.inventory.node(id))
    {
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

fn is_node_down(row: &Row) -> bool {
    row.problems
        .iter()
        .any(|problem| problem.code == ProblemCode::NodeDown)
}

/// Why the volume must not be removed. Every problem but `node-down` is such a reason.
fn doubt(row: &Row, context: &Context) -> Option<String> {
    if let Some(problem) = row
        .problems
        .iter()
        .find(|problem| problem.code != ProblemCode::NodeDown)
    {
        Some(format!(
            "it has the problem {}. {}",
            problem.code.name(),
            problem.message
        ))
    } else if context.inventory.proposed().is_some() {
        Some("the job file is not submitted yet, and the job that runs may need it.".into())
    } else if context.has_failed_read {
        Some("a read failed, so the map is not whole.".into())
    } else if row.kind == Kind::Host && context.inventory.nodes.is_none() {
        Some("this token lacks node read, and cannot see its problems.".into())
    } else {
        None
    }
}

struct Removal<'a> {
    row: &'a Row,
    context: &'a Context<'a>,
    /// The assignment that `id` needs, if any; see [`assignment`].
    prelude: String,
    id: String,
}

impl<'a> Removal<'a> {
    fn new(row: &'a Row, id: &str, context: &'a Context) -> Self {
        let (prelude, id) = assignment(id);
        Self {
            row,
            context,
            prelude,
            id,
        }
    }

    fn namespace(&self) -> &str {
        self.row.namespace.as_deref().unwrap_or_default()
    }

    /// A command that succeeds only if this very volume is still unused. Given the ID of a volume
    /// that is gone, the `nomad` CLI would remove another whose ID starts with it.
    fn check(&self) -> String {
        let filter = if self.row.kind == Kind::Csi {
            "--type=csi --exact"
        } else {
            "--type=host"
        };
        // A problem that is known already must not stop the command that clears it.
        let strict = if self.row.problems.is_empty() {
            " --strict"
        } else {
            ""
        };
        let volumes = self.context.cluster.volumes(self.namespace());
        format!(
            "{volumes} {filter} --volume={} --expect=unused{strict} >/dev/null",
            self.id
        )
    }

    fn command(&self, subcommand: &str) -> String {
        format!(
            "{} -- {}",
            self.context.cluster.nomad(subcommand, self.namespace()),
            self.id
        )
    }

    /// It uses `if`, so that the check protects the command with or without `set -e`.
    fn checked(&self, subcommand: &str) -> String {
        let name = &self.row.volume_name;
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

fn story(row: &Row) -> String {
    let parts = [
        row.node_name
            .as_ref()
            .map(|node| format!(", on node {node}")),
        row.left_by
            .as_ref()
            .map(|owner| format!(", left by job {}", owner.job_id)),
        row.created_at.map(|time| format!(", made {time}")),
        row.last_user
            .as_ref()
            .map(|user| format!(", last used by {} until {}", user.name, user.ended_at)),
    ];
    parts.into_iter().flatten().collect()
}
