//! The command that creates a missing volume, modelled on its highest sibling.

use std::collections::BTreeMap;

use super::{
    Context, Model, Step,
    quote::{comment, commented, hcl},
};
use crate::{
    nomad::{Capability, VolumeDetails},
    resolve::{indexed_name, split_index},
    volumes::{
        document::{Kind, Row},
        problems::modes,
    },
};

const FILL_IN: &str = "\"FILL IN\"";

pub fn step(row: &Row, context: &Context) -> Step {
    let mut text = comment(&format!("{} is missing.", row.volume_name));
    text.extend(row.hint.as_deref().map(comment));
    let ask = |text: String, why: &str, what: &str| Step::Ask(text + &comment(why) + &commented(what));
    let command = |verb: &str, spec: &str| format!("nomad volume {verb} {} - <<'EOF'\n{spec}EOF\n", context.flags(row));

    // The CLI puts the ID into a URL as it is.
    if row.kind == Kind::Csi && row.volume_name.contains(|c: char| c.is_control() || "?#%".contains(c)) {
        return ask(text, "The nomad CLI cannot create a CSI volume with this ID; use Nomad's API.", "");
    }
    let Some(sibling) = &row.notes.sibling else {
        let or_static = if row.kind == Kind::Host {
            format!("Or, for a static one, add this to a client:\n{}", client_block(row))
        } else {
            String::new()
        };
        return ask(
            text,
            "It has no sibling to model it on. Fill in the plugin, and run:",
            &(command("create", &blank(row)) + &or_static),
        );
    };
    let Some(id) = &sibling.volume_id else {
        let why = format!(
            "Its sibling {} is static. Fill in the path, add this to a client's configuration, and restart that client:",
            sibling.volume_name
        );
        return ask(text, &why, &client_block(row));
    };
    let model = match context.models.get(&(row.namespace.clone().unwrap_or_default(), id.clone())) {
        Some(Ok(model)) => model,
        unread => {
            let cause = unread.and_then(|read| read.as_ref().err()).map_or("", String::as_str);
            let why =
                format!("Its sibling {} could not be read: {cause}. Fill in the plugin, and run:", sibling.volume_name);
            return ask(text, &why, &command("create", &blank(row)));
        }
    };
    text += &comment(&format!("It is modelled on {}.", sibling.volume_name));
    let spec = identity(row, &storage_name(row, &sibling.volume_name, &model.details)) + &settings(&model.details);
    let gaps = gaps(row, &sibling.volume_name, model, context);
    if gaps.is_empty() {
        if row.kind == Kind::Host {
            text += "# Nomad picks its node. To choose one, add a line: node_id = \"<ID>\"\n";
        }
        return Step::Run(text + &command("create", &spec));
    }
    let why = gaps.iter().map(|gap| gap.why).collect::<Vec<_>>().join(" ");
    let verb = if gaps.iter().any(|gap| gap.needs_register) { "register" } else { "create" };
    let spec = gaps.iter().fold(spec, |spec, gap| spec + &gap.lines);
    ask(text, &format!("{why} Fill that in, and run:"), &command(verb, &spec))
}

/// Something that the sibling doesn't tell.
struct Gap {
    why: &'static str,
    lines: String,
    needs_register: bool,
}

fn gaps(row: &Row, sibling: &str, Model { details, may_have_secrets }: &Model, context: &Context) -> Vec<Gap> {
    let (is_csi, name) = (row.kind == Kind::Csi, storage_name(row, sibling, details));
    let has_no_controller = is_csi && details.controllers_expected == 0 && details.controllers_healthy == 0;
    // A plugin that is asked for a name twice returns the same disk.
    let is_name_taken =
        is_csi && context.inventory.csi.iter().any(|other| other.name == name && other.plugin_id == details.plugin_id);
    let fs_type = Some(&details.mount_options.fs_type)
        .filter(|kind| !kind.is_empty())
        .map(|kind| format!("  fs_type = {}\n", hcl(kind)));
    let flags = format!("mount_options {{\n{}  mount_flags = [{FILL_IN}]\n}}\n", fs_type.unwrap_or_default());
    let all = [
        (
            !details.mount_options.mount_flags.is_empty(),
            "The sibling has mount flags, which Nomad does not show.",
            flags,
            false,
        ),
        (
            *may_have_secrets,
            "The sibling may have secrets, which Nomad does not show.",
            format!("secrets {{\n  key = {FILL_IN}\n}}\n"),
            false,
        ),
        (
            is_name_taken,
            "Another volume of this plugin has the same name, so this one needs its own.",
            String::new(),
            false,
        ),
        (
            has_no_controller,
            "The plugin has no controller, so the storage has to be made elsewhere.",
            format!("external_id = {FILL_IN}\n"),
            true,
        ),
        (
            !is_csi && details.plugin_id.is_empty(),
            "The sibling was registered, not created.",
            format!("node_id = {FILL_IN}\nhost_path = {FILL_IN}\n"),
            true,
        ),
    ];
    all.into_iter()
        .filter(|(applies, ..)| *applies)
        .map(|(_, why, lines, needs_register)| Gap { why, lines, needs_register })
        .collect()
}

/// The name by which a CSI plugin knows it: the sibling's with the new index, or else one that no other namespace has.
fn storage_name(row: &Row, sibling: &str, details: &VolumeDetails) -> String {
    match (split_index(&details.name), row.index) {
        ((stem, index @ Some(_)), Some(own)) if index == split_index(sibling).1 => indexed_name(stem, own),
        _ => format!("{}-{}", row.namespace.as_deref().unwrap_or_default(), row.volume_name),
    }
}

fn identity(row: &Row, storage_name: &str) -> String {
    let names = match row.kind {
        Kind::Csi => line("id", &row.volume_name) + &line("name", storage_name),
        Kind::Host => line("name", &row.volume_name),
    };
    line("type", row.kind.name()) + &line("namespace", row.namespace.as_deref().unwrap_or_default()) + &names
}

/// Never its node, external ID, context, snapshot or clone source.
fn settings(model: &VolumeDetails) -> String {
    let bytes = |key, bytes: u64| if bytes == 0 { String::new() } else { line(key, &bytes.to_string()) };
    let mut spec = line("plugin_id", &model.plugin_id) + &line("node_pool", &model.node_pool);
    spec +=
        &(bytes("capacity_min", model.requested_capacity_min) + &bytes("capacity_max", model.requested_capacity_max));
    spec.extend(model.requested_capabilities.iter().map(capability));
    spec.extend(model.constraints.iter().map(|each| {
        block(
            "constraint",
            &(line("attribute", &each.l_target) + &line("operator", &each.operand) + &line("value", &each.r_target)),
        )
    }));
    if model.mount_options.mount_flags.is_empty() {
        spec += &block("mount_options", &line("fs_type", &model.mount_options.fs_type));
    }
    let topologies =
        [("required", &model.requested_topologies.required), ("preferred", &model.requested_topologies.preferred)];
    let topologies = topologies.map(|(key, all)| {
        block(key, &all.iter().map(|each| block("topology", &map("segments", &each.segments))).collect::<String>())
    });
    spec + &block("topology_request", &topologies.concat()) + &map("parameters", &model.parameters)
}

/// With the modes that its jobs ask for.
fn blank(row: &Row) -> String {
    let mut asked: Vec<String> = row
        .wanted_by
        .iter()
        .flat_map(|want| &want.ask.requests)
        .filter_map(|request| Some(capability(&modes(row.kind, request)?)))
        .collect();
    asked.sort();
    asked.dedup();
    format!("{}plugin_id = {FILL_IN}\n{}", identity(row, &row.volume_name), asked.concat())
}

fn client_block(row: &Row) -> String {
    block("client", &block(&format!("host_volume {}", hcl(&row.volume_name)), &format!("path = {FILL_IN}\n")))
}

fn capability(modes: &Capability) -> String {
    block("capability", &(line("access_mode", &modes.access_mode) + &line("attachment_mode", &modes.attachment_mode)))
}

/// Nothing for an empty value, as [`block`] gives nothing for an empty body.
fn line(key: &str, value: &str) -> String {
    if value.is_empty() { String::new() } else { format!("{key} = {}\n", hcl(value)) }
}

fn map(head: &str, entries: &BTreeMap<String, String>) -> String {
    block(head, &entries.iter().map(|(key, value)| format!("{} = {}\n", hcl(key), hcl(value))).collect::<String>())
}

fn block(head: &str, body: &str) -> String {
    let indented: String = body.lines().map(|line| format!("  {line}\n")).collect();
    if body.is_empty() { indented } else { format!("{head} {{\n{indented}}}\n") }
}
