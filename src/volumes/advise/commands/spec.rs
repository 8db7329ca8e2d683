//! A volume's specification, in the HCL that `nomad volume create` reads.

use std::collections::BTreeMap;

use crate::{
    nomad::{Capability, Kind},
    volumes::{advise::model::Model, explain::problems::modes, join::Volume, quote::hcl},
};

pub const FILL_IN: &str = "\"FILL IN\"";

pub fn identity(volume: &Volume, storage_name: &str) -> String {
    let names = match volume.kind {
        Kind::Csi => line("id", &volume.name) + &line("name", storage_name),
        Kind::Host => line("name", &volume.name),
    };
    line("type", volume.kind.name()) + &line("namespace", volume.namespace()) + &names
}

/// The settings to copy. The model's node, node pool, external ID, context, snapshot and clone
/// source belong to that volume alone, and are left out.
pub fn settings(volume: &Volume, model: &Model) -> String {
    let details = &model.details;
    let mut spec = line("plugin_id", &details.plugin_id);
    spec += &line("capacity_min", &model.capacity_min);
    spec += &line("capacity_max", &model.capacity_max);
    // Nomad places a group only on a host volume that has the very modes that it asks for.
    let takes_modes_from_jobs =
        volume.kind == Kind::Host || details.requested_capabilities.is_empty();
    spec += &capabilities(
        volume,
        &details.requested_capabilities,
        takes_modes_from_jobs,
    );
    for constraint in &details.constraints {
        let test = line("attribute", &constraint.l_target)
            + &line("operator", &constraint.operand)
            + &line("value", &constraint.r_target);
        spec += &block("constraint", &test);
    }
    if details.mount_options.mount_flags.is_empty() {
        spec += &block(
            "mount_options",
            &line("fs_type", &details.mount_options.fs_type),
        );
    }
    let requested = &details.requested_topologies;
    let topologies = [
        ("required", &requested.required),
        ("preferred", &requested.preferred),
    ]
    .map(|(key, all)| {
        block(
            key,
            &all.iter()
                .map(|each| block("topology", &map("segments", &each.segments)))
                .collect::<String>(),
        )
    });
    let mut parameters = details.parameters.clone();
    parameters.extend(
        model
            .own_parameters
            .iter()
            .map(|key| (key.clone(), FILL_IN.trim_matches('"').into())),
    );
    spec + &block("topology_request", &topologies.concat()) + &map("parameters", &parameters)
}

/// The settings for a volume without a model, for a person to fill in.
pub fn blank(volume: &Volume) -> String {
    format!("plugin_id = {FILL_IN}\n{}", capabilities(volume, &[], true))
}

fn capabilities(volume: &Volume, of_model: &[Capability], takes_modes_from_jobs: bool) -> String {
    let mut blocks: Vec<String> = of_model.iter().map(capability).collect();
    if takes_modes_from_jobs {
        let requests = volume
            .wants
            .iter()
            .flat_map(|want| &want.requester.requests);
        for asked in requests
            .filter_map(|request| modes(volume.kind, request))
            .map(|modes| capability(&modes))
        {
            if !blocks.contains(&asked) {
                blocks.push(asked);
            }
        }
    }
    blocks.concat()
}

pub fn client_block(volume: &Volume) -> String {
    block(
        "client",
        &block(
            &format!("host_volume {}", hcl(&volume.name)),
            &format!("path = {FILL_IN}\n"),
        ),
    )
}

fn capability(modes: &Capability) -> String {
    block(
        "capability",
        &(line("access_mode", &modes.access_mode)
            + &line("attachment_mode", &modes.attachment_mode)),
    )
}

/// Nothing for an empty value, as [`block`] gives nothing for an empty body.
pub fn line(key: &str, value: &str) -> String {
    if value.is_empty() {
        String::new()
    } else {
        format!("{key} = {}\n", hcl(value))
    }
}

fn map(head: &str, entries: &BTreeMap<String, String>) -> String {
    block(
        head,
        &entries
            .iter()
            .map(|(key, value)| format!("{} = {}\n", hcl(key), hcl(value)))
            .collect::<String>(),
    )
}

pub fn block(head: &str, body: &str) -> String {
    let indented: String = body.lines().map(|line| format!("  {line}\n")).collect();
    if body.is_empty() {
        indented
    } else {
        format!("{head} {{\n{indented}}}\n")
    }
}
