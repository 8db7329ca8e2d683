//! The command that creates a missing volume, unless it exists by the time the command runs.

use super::{
    Context, Step, names,
    spec::{self, FILL_IN, line},
};
use crate::{
    nomad::Kind,
    volumes::{
        advise::{
            model::{Model, NoModel},
            placement::Placement,
        },
        explain::problems::Problem,
        join::{Shortfall, Volume},
        quote::{assignment, comment, hcl, say, shell_word},
    },
};

/// `placement` is given for a host volume: its node, or the reason why no node will do.
pub fn step(
    volume: &Volume,
    problems: &[Problem],
    placement: Option<&Result<Placement, String>>,
    context: &Context,
) -> Step {
    let mut text = comment(&format!("{} is missing.", volume.name));
    text.extend(volume.hint.as_deref().map(comment));
    text.extend(problems.iter().map(|problem| comment(&problem.message)));
    if let Some(why) = context.refusal {
        return Step::left_to_a_person(text, format!("It is not created. {why}"), "");
    }
    // The `nomad` CLI puts the ID into a URL without escaping it.
    if volume.kind == Kind::Csi
        && volume
            .name
            .contains(|c: char| c.is_control() || "?#%".contains(c))
    {
        let why = "The nomad CLI cannot create a CSI volume with this ID; use Nomad's API.";
        return Step::left_to_a_person(text, why.into(), "");
    }
    let mut node = String::new();
    match placement {
        Some(Err(why)) => {
            return Step::left_to_a_person(text, format!("It is not created, because {why}."), "");
        }
        Some(Ok(placement)) => {
            text.extend(placement.notes.iter().map(|note| comment(note)));
            node = line("node_id", &placement.node_id);
        }
        None => {}
    }
    let model = match context.models.of(volume) {
        Ok(model) => model,
        Err(reason) => return without_model(volume, reason, text, &node, context),
    };
    text += &comment(&match &model.sibling {
        Some((sibling, _)) => format!("It is modelled on {sibling}."),
        None => "It has the plugin that was named, and the modes that its job asks for.".into(),
    });
    let name = names::choose(volume, model, context.case.snapshot);
    let spec = spec::identity(volume, &name) + &node + &spec::settings(volume, model);
    let omissions = omissions(volume, &name, model, context);
    if omissions.is_empty() {
        let step = Step::live(text + &unless_it_exists(volume, "create", &spec, context));
        return Step {
            wake_ups: wake_ups(volume, context),
            ..step
        };
    }
    let why = omissions
        .iter()
        .map(|omission| omission.why)
        .collect::<Vec<_>>()
        .join(" ");
    let verb = if omissions.iter().any(|omission| omission.needs_register) {
        "register"
    } else {
        "create"
    };
    let spec = omissions
        .iter()
        .fold(spec, |spec, omission| spec + &omission.lines);
    let command =
        unless_it_exists(volume, verb, &spec, context) + &wake_ups(volume, context).concat();
    Step::left_to_a_person(
        text,
        format!("{why} Fill that in, and run the command."),
        &command,
    )
}

fn without_model(
    volume: &Volume,
    reason: &NoModel,
    text: String,
    node: &str,
    context: &Context,
) -> Step {
    let spec = spec::identity(volume, &names::with_namespace(volume)) + node + &spec::blank(volume);
    let mut instead =
        unless_it_exists(volume, "create", &spec, context) + &wake_ups(volume, context).concat();
    let why = match reason {
        NoModel::NoSibling => {
            if volume.kind == Kind::Host {
                instead += &format!(
                    "Or, for a static one, add this to a client:\n{}",
                    spec::client_block(volume)
                );
            }
            let or_flag = if context.cluster.connection.is_direct {
                ", or name one with --plugin"
            } else {
                ""
            };
            format!(
                "It has no sibling to model it on. Fill in a {} plugin{or_flag}.",
                volume.kind.name()
            )
        }
        NoModel::StaticSibling(sibling) => {
            instead = spec::client_block(volume);
            format!(
                "Its sibling {sibling} is static. Fill in the path, add it to a client's configuration, and restart that client."
            )
        }
        NoModel::Unreadable { sibling, cause } => {
            format!(
                "Its sibling {sibling} could not be read: {cause}. Fill in the plugin, and run the command."
            )
        }
    };
    Step::left_to_a_person(text, why, &instead)
}

/// Guards the command with a check. Without it, Nomad would make a second host volume of the same
/// name, or change a CSI volume that exists.
fn unless_it_exists(volume: &Volume, verb: &str, spec: &str, context: &Context) -> String {
    let namespace = volume.namespace();
    let key = if volume.kind == Kind::Csi {
        "ID"
    } else {
        "Name"
    };
    // A string in a Go template takes the same escapes as one in HCL.
    let template = [
        "{{range .}}{{if eq .",
        key,
        " ",
        &hcl(&volume.name),
        "}}exists{{end}}{{end}}",
    ]
    .concat();
    let list = context.cluster.nomad(
        &format!("volume status -type={}", volume.kind.name()),
        namespace,
    );
    let lines = [
        format!(
            "case $({list} -t {} || echo failed) in",
            shell_word(&template)
        ),
        "  *failed) false ;;".into(),
        format!(
            "  exists*) {} ;;",
            say(&format!("{} exists already", volume.name))
        ),
        format!(
            "  *) {} - <<'EOF' ;;",
            context.cluster.nomad(&format!("volume {verb}"), namespace)
        ),
        format!("{spec}EOF\nesac\n"),
    ];
    lines.join("\n")
}

/// The commands that make Nomad try again to place the jobs that wait for this volume.
fn wake_ups(volume: &Volume, context: &Context) -> Vec<String> {
    // A new host volume does that by itself, when its node reports it.
    if volume.kind == Kind::Host {
        return Vec::new();
    }
    let waiting = volume
        .wants
        .iter()
        .filter(|want| want.is_needed() && want.requester.shortfall >= Shortfall::Short);
    let mut commands: Vec<String> = waiting
        .map(|want| {
            let (prelude, id) = assignment(&want.job_id);
            format!(
                "{prelude}{} -detach -- {id}\n",
                context.cluster.nomad("job eval", &want.namespace)
            )
        })
        .collect();
    commands.dedup();
    commands
}

/// A setting that cannot be copied from the model, so a person has to fill it in.
struct Omission {
    why: &'static str,
    lines: String,
    needs_register: bool,
}

fn omissions(volume: &Volume, name: &str, model: &Model, context: &Context) -> Vec<Omission> {
    let details = &model.details;
    let mut omissions = Vec::new();
    let mut add = |why, lines: String, needs_register| {
        omissions.push(Omission {
            why,
            lines,
            needs_register,
        })
    };
    if !model.own_parameters.is_empty() {
        let why = "The sibling has parameters that no second sibling confirms, and that may say where its own data is.";
        add(why, String::new(), false);
    }
    if volume.kind == Kind::Host {
        if details.plugin_id.is_empty() {
            add(
                "Its siblings were registered, not created, and no plugin was named.",
                format!("host_path = {FILL_IN}\n"),
                true,
            );
        }
        return omissions;
    }
    if !details.mount_options.mount_flags.is_empty() {
        let options = line("fs_type", &details.mount_options.fs_type)
            + &format!("mount_flags = [{FILL_IN}]\n");
        add(
            "The sibling has mount flags, which Nomad does not show.",
            spec::block("mount_options", &options),
            false,
        );
    }
    if model.may_have_secrets {
        let secrets = spec::block("secrets", &format!("key = {FILL_IN}\n"));
        add(
            "The sibling may have secrets, which Nomad does not show.",
            secrets,
            false,
        );
    }
    if context
        .case
        .snapshot
        .csi
        .iter()
        .any(|other| other.name == name && other.plugin_id == details.plugin_id)
    {
        add(
            "Another volume of this plugin has the same name, so this one needs its own.",
            String::new(),
            false,
        );
    }
    if details.controllers_expected == 0 && details.controllers_healthy == 0 {
        let why = "The plugin has no controller, so the storage has to be made elsewhere.";
        add(why, format!("external_id = {FILL_IN}\n"), true);
    }
    omissions
}
