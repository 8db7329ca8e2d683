//! What a missing volume is modelled on: the highest index that exists, or else a plugin that the
//! user names.

use std::collections::{HashMap, HashSet};

use smol_str::SmolStr;

use super::document::{Kind, Row};
use crate::nomad::VolumeDetails;

/// From `--plugin` and `--capacity`.
#[derive(Clone, Debug)]
pub struct NamedPlugin {
    pub id: String,
    pub capacity: Option<String>,
}

#[derive(Default)]
pub struct Model {
    pub details: VolumeDetails,
    /// As a specification spells them, or empty.
    pub capacity_min: String,
    pub capacity_max: String,
    pub may_have_secrets: bool,
    /// The nodes that have its host volume plugin. `None` where it needs none.
    pub nodes: Option<HashSet<SmolStr>>,
}

#[derive(Default)]
pub struct Models {
    /// By namespace and ID. An error says why one could not be read.
    pub siblings: HashMap<(SmolStr, SmolStr), Result<Model, String>>,
    pub of_named_plugin: HashMap<Kind, Model>,
}

pub enum NoModel<'a> {
    NoSibling,
    StaticSibling(&'a str),
    Unreadable { sibling: &'a str, cause: &'a str },
}

impl Models {
    pub fn of<'a>(&'a self, row: &'a Row) -> Result<&'a Model, NoModel<'a>> {
        let Some(sibling) = &row.notes.sibling else {
            return self
                .of_named_plugin
                .get(&row.kind)
                .ok_or(NoModel::NoSibling);
        };
        let name = sibling.volume_name.as_str();
        let id = sibling
            .volume_id
            .clone()
            .ok_or(NoModel::StaticSibling(name))?;
        match self
            .siblings
            .get(&(row.namespace.clone().unwrap_or_default(), id))
        {
            Some(Ok(model)) => Ok(model),
            Some(Err(cause)) => Err(NoModel::Unreadable {
                sibling: name,
                cause,
            }),
            None => Err(NoModel::NoSibling),
        }
    }
}
