//! Finds the plugin that the user names, among those of the cluster.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use futures_util::{StreamExt, stream};
use serde::{Deserialize, de::IgnoredAny};
use smol_str::SmolStr;

use crate::{
    base::error::Error,
    nomad::{Client, CsiPlugin, Node, ReadError, VolumeDetails, escape},
    volumes::{
        document::Kind,
        inventory::Inventory,
        model::{Model, NamedPlugin},
    },
};

const NODES_AT_ONCE: usize = 8;

/// A node has an attribute for each of its host volume plugins, with the plugin's ID between these.
const ATTRIBUTE: (&str, &str) = ("plugins.host_volume.", ".version");

/// The IDs of the nodes that have a host volume plugin.
pub async fn nodes_with(client: &Client, plugin: &str) -> Result<HashSet<SmolStr>, ReadError> {
    let filter = format!(
        "{:?} in Attributes",
        [ATTRIBUTE.0, plugin, ATTRIBUTE.1].concat()
    );
    let nodes: Vec<Node> = client.list("nodes", &[("filter", &filter)]).await?;
    Ok(nodes.into_iter().map(|node| node.id).collect())
}

/// A model for each type of volume that the plugin can make.
pub async fn find(
    client: &Client,
    named: &NamedPlugin,
    inventory: &Inventory,
) -> Result<HashMap<Kind, Model>, Error> {
    let model = |details: VolumeDetails, nodes| Model {
        details: VolumeDetails {
            plugin_id: named.id.clone(),
            ..details
        },
        capacity_min: named.capacity.clone().unwrap_or_default(),
        capacity_max: named.capacity.clone().unwrap_or_default(),
        may_have_secrets: false,
        nodes,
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
    let csi = match csi {
        Ok(plugins) => listed(plugins.into_iter().map(|plugin| plugin.id).collect()),
        Err(error) => format!("unknown, because {}", error.cause("plugin read")),
    };
    let host = match nodes {
        Ok(_) => listed(host_plugins(client, inventory).await),
        Err(error) => format!("unknown, because {}", error.cause("node read")),
    };
    Err(Error::BadRequest(format!(
        "no plugin {:?} was found; host volume plugins: {host}; CSI plugins: {csi}",
        named.id
    )))
}

/// The IDs of all host volume plugins. Each node is read by itself, because the list lacks
/// attributes.
async fn host_plugins(client: &Client, inventory: &Inventory) -> BTreeSet<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct WholeNode {
        attributes: BTreeMap<String, IgnoredAny>,
    }
    let read = async |id: &SmolStr| {
        client
            .get::<WholeNode>(&format!("node/{}", escape(id)), &[])
            .await
    };
    let reads: Vec<_> = inventory.each_node().map(|node| read(&node.id)).collect();
    let nodes: Vec<_> = stream::iter(reads).buffered(NODES_AT_ONCE).collect().await;
    let attributes = nodes
        .into_iter()
        .flatten()
        .flat_map(|node| node.attributes.into_keys());
    attributes
        .filter_map(|name| {
            Some(
                name.strip_prefix(ATTRIBUTE.0)?
                    .strip_suffix(ATTRIBUTE.1)?
                    .into(),
            )
        })
        .collect()
}

fn listed(ids: BTreeSet<String>) -> String {
    if ids.is_empty() {
        "none".into()
    } else {
        Vec::from_iter(ids).join(", ")
    }
}
