//! The command that removes an unused volume.

use super::{
    Context, Step,
    quote::{assignment, comment, hcl},
};
use crate::volumes::document::{Kind, Row};

pub fn step(row: &Row, context: &Context) -> Step {
    let mut text = comment(&format!("{} is unused{}.", row.volume_name, story(row)));
    let is_host = row.kind == Kind::Host;
    let doubt = match row.problems.first() {
        Some(problem) => Some(format!("it has the problem {}. {}", problem.code.name(), problem.message)),
        None if context.inventory.proposed().is_some() => {
            Some("the job file is not submitted yet, and the job that runs may need it.".into())
        }
        None if context.has_failed_read => Some("a read failed, so the map is not whole.".into()),
        None if is_host && context.inventory.nodes.is_none() => {
            Some("this token lacks node read, and cannot see its problems.".into())
        }
        None => None,
    };
    if let Some(doubt) = doubt {
        return Step::Ask(text + &comment(&format!("It is left alone, because {doubt}")));
    }
    if is_host && !context.inventory.coverage.knows_every_namespace {
        text += &comment("Namespaces may be hidden from this token, and a job in one could use it.");
    }
    let Some(id) = &row.volume_id else {
        let block = format!(
            "It is static: remove host_volume {} from its client's configuration, and restart that client.",
            hcl(&row.volume_name)
        );
        return Step::Ask(text + &comment(&block));
    };
    let (flags, (before, id_word)) = (context.flags(row), assignment(id));
    if is_host {
        return Step::Run(format!(
            "{text}# This deletes its data.\n{before}nomad volume delete -type=host {flags} -- {id_word}\n"
        ));
    }
    text += "# Deregistering keeps its data. To delete that too, run this in its place:\n";
    text += &format!("#   {before}nomad volume delete -type=csi {flags} -- {id_word}\n");
    let mut others = context.inventory.csi.iter().filter(|other| row.is_open_to(&other.namespace) && other.id != *id);
    if others.any(|other| other.id.starts_with(id.as_str())) {
        text += "# Were it gone by now, Nomad would take its ID for the start of another's.\n";
        text += &format!(
            "{before}test \"$(nomad volume status -type=csi {flags} -t '{{{{.ID}}}}.' -- {id_word})\" = {id_word}.\n"
        );
    }
    Step::Run(format!("{text}{before}nomad volume deregister {flags} -- {id_word}\n"))
}

fn story(row: &Row) -> String {
    let parts = [
        row.node_name.as_ref().map(|node| format!(", on node {node}")),
        row.left_by.as_ref().map(|owner| format!(", left by job {}", owner.job_id)),
        row.last_user.as_ref().map(|user| format!(", last used by {} until {}", user.name, user.ended_at)),
    ];
    parts.into_iter().flatten().collect()
}
