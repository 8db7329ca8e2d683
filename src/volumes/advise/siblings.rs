//! Reads the siblings on which missing volumes are modelled.

use std::collections::{BTreeSet, HashMap};

use futures_util::{StreamExt, TryStreamExt, stream};
use smol_str::SmolStr;

use super::{
    model::{Model, NoModel, Source, source_of},
    plugins,
};
use crate::{
    nomad::{Client, CsiVolumeStub, Kind, MKDIR, ReadError, VolumeDetails, split_index},
    volumes::{explain::Case, join::Status},
};

const SIBLINGS_AT_ONCE: usize = 8;

struct Sibling<'a> {
    name: &'a str,
    index: u64,
    /// `None` for a static host volume, as is its ID.
    namespace: Option<&'a SmolStr>,
    id: Option<&'a str>,
    plugin: &'a str,
}

pub async fn read(
    Case {
        reader,
        snapshot,
        shown,
        ..
    }: Case<'_>,
) -> HashMap<Source, Result<Model, NoModel>> {
    let csi = (snapshot.csi.iter()).map(|each| {
        (
            Kind::Csi,
            &*each.id,
            Some((&each.namespace, &*each.id)),
            &*each.plugin_id,
        )
    });
    let dynamic = (snapshot.dynamic.iter()).map(|each| {
        (
            Kind::Host,
            &*each.name,
            Some((&each.namespace, &*each.id)),
            &*each.plugin_id,
        )
    });
    let on_nodes = snapshot.each_node().flat_map(|node| &node.host_volumes);
    let fixed = on_nodes
        .filter(|(_, each)| each.id.is_empty())
        .map(|(name, _)| (Kind::Host, name.as_str(), None, ""));

    let mut indexes: HashMap<(Kind, &str), Vec<Sibling>> = HashMap::new();
    for (kind, name, home, plugin) in csi.chain(dynamic).chain(fixed) {
        if let (source, Some(index)) = split_index(name) {
            let (namespace, id) = home.unzip();
            indexes.entry((kind, source)).or_default().push(Sibling {
                name,
                index,
                namespace,
                id,
                plugin,
            });
        }
    }

    let missing = shown
        .volumes
        .iter()
        .filter(|volume| volume.status == Status::Missing);
    let mut models = HashMap::new();
    for (kind, namespace, source) in missing.filter_map(source_of).collect::<BTreeSet<_>>() {
        let of_source = indexes.get(&(kind, &source)).into_iter().flatten();
        let siblings: Vec<&Sibling> = of_source
            .filter(|sibling| sibling.namespace.is_none_or(|own| *own == namespace))
            .collect();
        let Some(&highest) = siblings
            .iter()
            .max_by_key(|sibling| (!sibling.plugin.is_empty(), sibling.index, sibling.id))
        else {
            continue;
        };
        let model = match highest.id {
            None => Err(NoModel::StaticSibling(highest.name.into())),
            Some(_) => read_model(reader.client, kind, &namespace, highest, &siblings)
                .await
                .map_err(|error| NoModel::Unreadable {
                    sibling: highest.name.into(),
                    cause: error.cause("the right to read it"),
                }),
        };
        models.insert((kind, namespace, source), model);
    }
    models
}

async fn read_model(
    client: &Client,
    kind: Kind,
    namespace: &str,
    model: &Sibling<'_>,
    siblings: &[&Sibling<'_>],
) -> Result<Model, ReadError> {
    let id = model.id.unwrap_or_default();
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
    if !details.parameters.is_empty() && (kind, model.plugin) != (Kind::Host, MKDIR) {
        let others = siblings
            .iter()
            .filter(|other| other.index != model.index && other.plugin == model.plugin);
        let reads: Vec<_> = others
            .filter_map(|other| Some(client.volume(kind, namespace, other.id?)))
            .collect();
        let others: Vec<VolumeDetails> = stream::iter(reads)
            .buffered(SIBLINGS_AT_ONCE)
            .try_collect()
            .await?;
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
        sibling: Some((model.name.into(), model.index)),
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
