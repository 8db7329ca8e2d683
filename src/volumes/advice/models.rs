//! Reads the siblings on which missing volumes are modelled.

use std::collections::{HashMap, hash_map::Entry};

use smol_str::SmolStr;

use super::plugins;
use crate::{
    nomad::{Client, CsiVolumeStub, ReadError, VolumeDetails, escape},
    volumes::{
        document::{Kind, Row},
        model::Model,
        status::Status,
    },
};

pub async fn read(
    client: &Client,
    rows: &[Row],
) -> HashMap<(SmolStr, SmolStr), Result<Model, String>> {
    let mut models = HashMap::new();
    for row in rows.iter().filter(|row| row.status() == Status::Missing) {
        let id = row
            .notes
            .sibling
            .as_ref()
            .and_then(|sibling| sibling.volume_id.clone());
        let Some(key) = row.namespace.clone().zip(id) else {
            continue;
        };
        if let Entry::Vacant(entry) = models.entry(key) {
            let (namespace, id) = entry.key();
            let model = read_one(client, row.kind, namespace, id).await;
            entry.insert(model.map_err(|error| error.cause("the right to read it")));
        }
    }
    models
}

async fn read_one(
    client: &Client,
    kind: Kind,
    namespace: &str,
    id: &str,
) -> Result<Model, ReadError> {
    let path = format!("volume/{}/{}", kind.name(), escape(id));
    let mut details: VolumeDetails = client.get(&path, &[("namespace", namespace)]).await?;
    // A constraint on a unique attribute would tie the new volume to the sibling's own node.
    details
        .constraints
        .retain(|constraint| !constraint.l_target.contains(".unique."));
    let mut nodes = None;
    if kind == Kind::Host && !details.plugin_id.is_empty() {
        nodes = Some(plugins::nodes_with(client, &details.plugin_id).await?);
    }
    let size = |bytes: u64| {
        if bytes == 0 {
            String::new()
        } else {
            bytes.to_string()
        }
    };
    Ok(Model {
        capacity_min: size(details.requested_capacity_min),
        capacity_max: size(details.requested_capacity_max),
        may_have_secrets: kind == Kind::Csi && may_have_secrets(client, namespace, id).await,
        nodes,
        details,
    })
}

/// Nomad never shows a CSI volume's secrets, but a filter on the list can test whether it has any.
async fn may_have_secrets(client: &Client, namespace: &str, id: &str) -> bool {
    let matches = async |test: &str| {
        let filter = format!("Secrets {test}");
        let parameters = [
            ("type", "csi"),
            ("namespace", namespace),
            ("prefix", id),
            ("filter", &filter),
        ];
        let found = client
            .list::<CsiVolumeStub>("volumes", &parameters)
            .await
            .ok()?;
        Some(found.iter().any(|volume| volume.id == id))
    };
    // Both are asked, because an upstream that ignores filters would agree to either.
    matches("is empty").await != Some(true) || matches("is not empty").await != Some(false)
}
