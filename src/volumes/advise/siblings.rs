//! Reads the siblings on which missing volumes are modelled.

use std::collections::{BTreeSet, HashMap};

use super::{
    model::{Model, NoModel, Source, source_of},
    plugins,
};
use crate::{
    nomad::{Client, CsiVolumeStub, Kind, MKDIR, ReadError, VolumeDetails, read_each},
    volumes::{
        explain::Case,
        join::{Catalog, Status, Volume},
    },
};

pub async fn read(case: Case<'_>) -> HashMap<Source, Result<Model, NoModel>> {
    let catalog = Catalog::new(case.snapshot);
    let missing = case
        .shown
        .volumes
        .iter()
        .filter(|volume| volume.status == Status::Missing);
    let mut models = HashMap::new();
    for (kind, namespace, source) in missing.filter_map(source_of).collect::<BTreeSet<_>>() {
        let of_source = catalog.indexes_of(kind, &source).map(|(_, volume)| volume);
        let siblings: Vec<&Volume> = of_source
            .filter(|sibling| sibling.is_open_to(&namespace))
            .collect();
        let Some(&highest) = siblings
            .iter()
            .max_by_key(|sibling| (!sibling.plugin().is_empty(), sibling.index, sibling.id))
        else {
            continue;
        };
        let sibling = highest.name.clone();
        let model = match highest.id {
            None => Err(NoModel::StaticSibling(sibling)),
            Some(id) => read_model(case.reader.client, highest, id, &siblings)
                .await
                .map_err(|error| NoModel::Unreadable {
                    sibling,
                    cause: error.cause("the right to read it"),
                }),
        };
        models.insert((kind, namespace, source), model);
    }
    models
}

async fn read_model(
    client: &Client,
    model: &Volume<'_>,
    id: &str,
    siblings: &[&Volume<'_>],
) -> Result<Model, ReadError> {
    let kind = model.kind;
    let namespace = model.namespace();
    let mut details: VolumeDetails = client.volume(kind, namespace, id).await?;
    // A constraint on a unique attribute would tie the new volume to the sibling's own node.
    details
        .constraints
        .retain(|constraint| !constraint.l_target.contains(".unique."));
    let mut nodes = None;
    if kind == Kind::Host && !details.plugin_id.is_empty() {
        nodes = Some(plugins::nodes_with(client, &details.plugin_id).await?);
    }
    let mut own_parameters = Vec::new();
    // mkdir's parameters are a folder's mode and owner.
    if !details.parameters.is_empty() && (kind, model.plugin()) != (Kind::Host, MKDIR) {
        let others = siblings
            .iter()
            .filter(|other| other.index != model.index && other.plugin() == model.plugin());
        let reads = others.filter_map(|other| Some(client.volume(kind, namespace, other.id?)));
        let others: Vec<VolumeDetails> = read_each(reads)
            .await
            .into_iter()
            .collect::<Result<_, _>>()?;
        // A value that differs between siblings, or that one has alone, may be where its data is.
        let is_own = |key: &String, value: &mut String| {
            let values: BTreeSet<&String> = others
                .iter()
                .filter_map(|other| other.parameters.get(key))
                .collect();
            values != BTreeSet::from([&*value])
        };
        own_parameters.extend(
            details
                .parameters
                .extract_if(.., is_own)
                .map(|(key, _)| key),
        );
    }
    let size = |bytes: u64| {
        if bytes == 0 {
            String::new()
        } else {
            bytes.to_string()
        }
    };
    Ok(Model {
        sibling: model.index.map(|index| (model.name.clone(), index)),
        capacity_min: size(details.requested_capacity_min),
        capacity_max: size(details.requested_capacity_max),
        may_have_secrets: kind == Kind::Csi && may_have_secrets(client, namespace, id).await,
        own_parameters,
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
