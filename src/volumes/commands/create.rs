//! The command that creates a missing volume, unless it exists by the time the command runs.

use super::{
    Context, names,
    quote::{assignment, comment, hcl, say, shell_word},
    spec::{self, FILL_IN, line},
};
use crate::volumes::{
    document::{Kind, Row, Step},
    model::{Model, NoModel},
    placement::Placement,
    relations::Shortfall,
};

/// `placement` is given for a host volume: its node, or the reason why no node will do.
pub fn step(row: &Row, placement: Option<&Result<Placement, String>>, context: &Context) -> Step {
    let mut text = comment(&format!("{} is missing.", row.volume_name));
    text.extend(row.hint.as_deref().map(comment));
    // The `nomad` CLI puts the ID into a URL without escaping it.
    if row.kind == Kind::Csi
        && row
            .volume_name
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
    let model = match context.models.of(row) {
        Ok(model) => model,
        Err(reason) => return without_model(row, reason, text, &node, context),
    };
    text += &comment(&match &row.notes.sibling {
        Some(sibling) => format!("It is modelled on {}.", sibling.volume_name),
        None => "It has the plugin that was named, and the modes that its job asks for.".into(),
    });
    let name = storage_name(row, Some(model));
    let spec = spec::identity(row, &name) + &node + &spec::settings(row, model);
    let omissions = omissions(row, &name, model, context);
    if omissions.is_empty() {
        let step = Step::live(text + &unless_it_exists(row, "create", &spec, context));
        return Step {
            wake_ups: wake_ups(row, context),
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
    let command = unless_it_exists(row, verb, &spec, context);
    Step::left_to_a_person(
        text,
        format!("{why} Fill that in, and run the command."),
        &command,
    )
}

fn without_model(row: &Row, reason: NoModel, text: String, node: &str, context: &Context) -> Step {
    let spec = spec::identity(row, &storage_name(row, None)) + node + &spec::blank(row);
    let mut instead = unless_it_exists(row, "create", &spec, context);
    let why = match reason {
        NoModel::NoSibling => {
            if row.kind == Kind::Host {
                instead += &format!(
                    "Or, for a static one, add this to a client:\n{}",
                    spec::client_block(row)
                );
            }
            format!(
                "It has no sibling to model it on. Name a {} plugin with --plugin, or fill one in.",
                row.kind.name()
            )
        }
        NoModel::StaticSibling(sibling) => {
            instead = spec::client_block(row);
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
fn unless_it_exists(row: &Row, verb: &str, spec: &str, context: &Context) -> String {
    let namespace = row.namespace.as_deref().unwrap_or_default();
    let key = if row.kind == Kind::Csi { "ID" } else { "Name" };
    // A string in a Go template takes the same escapes as one in HCL.
    let template = [
        "{{range .}}{{if eq .",
        key,
        " ",
        &hcl(&row.volume_name),
        "}}exists{{end}}{{end}}",
    ]
    .concat();
    let list = context.cluster.nomad(
        &format!("volume status -type={}", row.kind.name()),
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
            say(&format!("{} exists already", row.volume_name))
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
fn wake_ups(row: &Row, context: &Context) -> Vec<String> {
    // A new host volume does that by itself, when its node reports it.
    if row.kind == Kind::Host {
        return Vec::new();
    }
    let waiting = row
        .wanted_by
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

fn storage_name(row: &Row, model: Option<&Model>) -> String {
    let after_model = || {
        names::after_model(
            &model?.details.name,
            row.notes.sibling.as_ref()?.index,
            row.index?,
        )
    };
    after_model().unwrap_or_else(|| {
        names::without_model(
            row.namespace.as_deref().unwrap_or_default(),
            &row.volume_name,
        )
    })
}

/// A setting that cannot be copied from the model, so a person has to fill it in.
struct Omission {
    why: &'static str,
    lines: String,
    needs_register: bool,
}

fn omissions(row: &Row, name: &str, model: &Model, context: &Context) -> Vec<Omission> {
    let details = &model.details;
    let mut omissions = Vec::new();
    let mut add = |why, lines: String, needs_register| {
        omissions.push(Omission {
            why,
            lines,
            needs_register,
        })
    };
    if row.kind == Kind::Host {
        if details.plugin_id.is_empty() {
            add(
                "The sibling was registered, not created.",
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
        .inventory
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
