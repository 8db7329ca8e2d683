//! What a missing volume is modelled on: a sibling, which is another index of its source, or else a
//! plugin that the user names. Pure.

use std::collections::{HashMap, HashSet};

use smol_str::SmolStr;

use crate::{
    nomad::{Kind, VolumeDetails},
    volumes::join::Volume,
};

/// From `--plugin` and `--capacity`.
#[derive(Clone, Debug)]
pub struct NamedPlugin {
    pub id: String,
    pub capacity: Option<String>,
}

#[derive(Default)]
pub struct Model {
    /// The name and index of the sibling.
    pub sibling: Option<(SmolStr, u64)>,
    pub details: VolumeDetails,
    /// As a specification spells them, or empty.
    pub capacity_min: String,
    pub capacity_max: String,
    pub may_have_secrets: bool,
    /// Its parameters that may name its own data, and so are not among the details.
    pub own_parameters: Vec<String>,
    /// The nodes that have its host volume plugin. `None` where it needs none.
    pub nodes: Option<HashSet<SmolStr>>,
}

pub enum NoModel {
    NoSibling,
    StaticSibling(SmolStr),
    Unreadable { sibling: SmolStr, cause: String },
}

/// A kind, a namespace and a source.
pub type Source = (Kind, SmolStr, SmolStr);

#[derive(Default)]
pub struct Models {
    pub of_siblings: HashMap<Source, Result<Model, NoModel>>,
    pub of_named_plugin: HashMap<Kind, Model>,
}

/// `None` for a volume without an index.
pub fn source_of(volume: &Volume) -> Option<Source> {
    volume.index?;
    Some((
        volume.kind,
        volume.namespace.clone()?,
        volume.source.clone(),
    ))
}

impl Models {
    pub fn of(&self, volume: &Volume) -> Result<&Model, &NoModel> {
        let named = self.of_named_plugin.get(&volume.kind);
        match source_of(volume).and_then(|source| self.of_siblings.get(&source)) {
            // Every sibling was only registered, as after a move.
            Some(Ok(model)) if model.details.plugin_id.is_empty() => Ok(named.unwrap_or(model)),
            Some(of_sibling) => of_sibling.as_ref(),
            None => named.ok_or(&NoModel::NoSibling),
        }
    }
}
