//! Finds the plugin that the user names, among those of the cluster.

use std::collections::{HashMap, HashSet};

use smol_str::SmolStr;

use super::model::{Model, NamedPlugin};
use crate::{
    base::error::Error,
    nomad::{Client, CsiPlugin, Kind, Node, ReadError, VolumeDetails},
};

/// The IDs of the nodes that have a host volume plugin.
pub async fn nodes_with(client: &Client, plugin: &str) -> Result<HashSet<SmolStr>, ReadError> {
    let attribute = format!("plugins.host_volume.{plugin}.version");
    let filter = format!("{attribute:?} in Attributes");
    let nodes: Vec<Node> = client.list("nodes", &[("filter", &filter)]).await?;
    Ok(nodes.into_iter().map(|node| node.id).collect())
}

/// A model for each type of volume that the plugin can make.
pub async fn find(client: &Client, named: &NamedPlugin) -> Result<HashMap<Kind, Model>, Error> {
    let model = |details: VolumeDetails, nodes| Model {
        details: VolumeDetails {
            plugin_id: named.id.clone(),
            ..details
        },
        capacity_min: named.capacity.clone().unwrap_or_default(),
        capacity_max: named.capacity.clone().unwrap_or_default(),
        nodes,
        ..Model::default()
    };
    let mut models = HashMap::new();
    let csi = client
        .list::<CsiPlugin>("plugins", &[("type", "csi")])
        .await;
    if let Some(plugin) = csi.iter().flatten().find(|plugin| plugin.id == named.id) {
        let details = VolumeDetails {
            controllers_expected: plugin.controllers_expected,
            ..VolumeDetails::default()
        };
        models.insert(Kind::Csi, model(details, None));
    }
    let nodes = nodes_with(client, &named.id).await;
    if let Ok(nodes) = &nodes
        && !nodes.is_empty()
    {
        models.insert(
            Kind::Host,
            model(VolumeDetails::default(), Some(nodes.clone())),
        );
    }
    if !models.is_empty() {
        return Ok(models);
    }
    let unread = [
        csi.err().map(|error| error.cause("plugin read")),
        nodes.err().map(|error| error.cause("node read")),
    ];
    let doubts: String = unread
        .into_iter()
        .flatten()
        .map(|cause| format!("; {cause}"))
        .collect();
    Err(Error::BadRequest(format!(
        "no plugin {:?} was found among CSI plugins (nomad plugin status) or host volume plugins (nomad node status -verbose){doubts}",
        named.id
    )))
}
