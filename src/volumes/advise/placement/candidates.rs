//! The nodes that could take an allocation's new volumes, before the scheduler is asked. Pure.

use std::collections::HashMap;

use super::{Allocation, Chosen, Request};
use crate::{
    nomad::{Node, split_index},
    volumes::explain::Case,
};

/// Their IDs, the best first. An error says why there is none.
pub fn in_order<'a>(
    allocation: &Allocation,
    chosen: &Chosen,
    request: Request<'a>,
) -> Result<Vec<&'a str>, String> {
    let Case {
        snapshot,
        locations,
        ..
    } = request.case;
    let namespace = &*allocation.want.namespace;
    let mut nodes: Vec<&Node> = snapshot
        .each_node()
        .filter(|node| node.status == "ready" && node.takes_work())
        .collect();
    let mut keep = |test: &dyn Fn(&Node) -> bool, lack: String| {
        nodes.retain(|node| test(node));
        if nodes.is_empty() { Err(lack) } else { Ok(()) }
    };
    keep(&|_| true, "no node is ready and eligible".into())?;
    for name in &allocation.others {
        let will_have = |node: &Node| {
            chosen.iter().any(|(volume, id)| {
                *id == node.id && volume.name == *name && volume.is_open_to(namespace)
            })
        };
        keep(
            &|node| locations.offers(&node.id, name, namespace) || will_have(node),
            format!(
                "its allocation also needs {}, and no ready, eligible node has that",
                allocation.others.join(" together with ")
            ),
        )?;
    }
    for volume in &allocation.new {
        let name = &volume.name;
        if let Ok(model) = request.models.of(volume)
            && let Some(with_plugin) = &model.nodes
        {
            let lack = format!(
                "no node that could take it has the plugin {}",
                model.details.plugin_id
            );
            keep(&|node| with_plugin.contains(&node.id), lack)?;
        }
        let will_have = |node: &Node| {
            chosen
                .iter()
                .any(|(other, id)| *id == node.id && other.name == *name)
        };
        let lack = format!("each node that could take it has a {name} of another namespace");
        keep(
            &|node| !locations.has_name(&node.id, name) && !will_have(node),
            lack,
        )?;
    }

    let existing = snapshot
        .dynamic
        .iter()
        .map(|volume| (&*volume.node_id, &*volume.namespace, &*volume.name));
    let planned = chosen
        .iter()
        .map(|(volume, node)| (&**node, volume.namespace(), &*volume.name));
    // By node: how many indexes of the new volumes' sources it has, and how many volumes in all.
    let mut loads: HashMap<&str, (usize, usize)> = HashMap::new();
    for (node, owner, name) in existing.chain(planned) {
        let is_sibling = owner == namespace
            && allocation
                .new
                .iter()
                .any(|volume| volume.source == split_index(name).0);
        let (siblings, all) = loads.entry(node).or_default();
        *siblings += usize::from(is_sibling);
        *all += 1;
    }
    nodes.sort_by_key(|node| {
        (
            loads.get(&*node.id).copied().unwrap_or_default(),
            &node.name,
        )
    });
    Ok(nodes.into_iter().map(|node| &*node.id).collect())
}
