//! Reads the siblings on which missing volumes are modelled.

use std::collections::HashMap;

use crate::{
    nomad::{Client, CsiVolumeStub, ReadError},
    resolve::escape,
    volumes::{
        commands::{Model, Models},
        document::{Kind, Row},
        status::Status,
    },
};

pub async fn read(client: &Client, rows: &[Row]) -> Models {
    let mut models = HashMap::new();
    for row in rows.iter().filter(|row| row.status() == Status::Missing) {
        let id = row.notes.sibling.as_ref().and_then(|sibling| sibling.volume_id.clone());
        let Some((namespace, id)) = row.namespace.clone().zip(id) else { continue };
        if let std::collections::hash_map::Entry::Vacant(entry) = models.entry((namespace, id)) {
            let model = read_one(client, row.kind, &entry.key().0, &entry.key().1).await;
            entry.insert(model.map_err(|error| error.cause("the right to read it")));
        }
    }
    models
}

async fn read_one(client: &Client, kind: Kind, namespace: &str, id: &str) -> Result<Model, ReadError> {
    let details = client.get(&format!("volume/{}/{}", kind.name(), escape(id)), &[("namespace", namespace)]).await?;
    // No document tells whether a CSI volume has secrets, but a filter can.
    let matches = async |test: &str| {
        let filter = format!("Secrets {test}");
        let parameters = [("type", "csi"), ("namespace", namespace), ("prefix", id), ("filter", &filter)];
        let found = client.list::<CsiVolumeStub>("volumes", &parameters).await.ok()?;
        Some(found.iter().any(|volume| volume.id == id))
    };
    let may_have_secrets =
        kind == Kind::Csi && (matches("is empty").await, matches("is not empty").await) != (Some(true), Some(false));
    Ok(Model { details, may_have_secrets })
}

/// The one that was named, or else the only one that there is.
pub async fn region(client: &Client) -> Option<String> {
    if client.caller.region.is_some() {
        return client.caller.region.clone();
    }
    let [only] = client.get::<[String; 1]>("regions", &[]).await.ok()?;
    Some(only)
}
