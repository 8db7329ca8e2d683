//! The volumes that exist, in every namespace that was seen, and ways to find them. Pure.

use foldhash::HashMap;
use smol_str::SmolStr;

use super::{Form, Volume};
use crate::{nomad::Kind, volumes::read::Snapshot};

/// Positions in the volumes.
type Index<Key> = HashMap<Key, Vec<usize>>;

#[derive(Default)]
pub struct Catalog<'s> {
    /// Absent ones may be added, and are not in the three indexes below.
    pub volumes: Vec<Volume<'s>>,
    by_name: Index<SmolStr>,
    by_source: Index<SmolStr>,
    by_node_and_name: Index<(SmolStr, SmolStr)>,
}

impl<'s> Catalog<'s> {
    pub fn new(snapshot: &'s Snapshot) -> Self {
        let mut catalog = Self::default();
        catalog
            .volumes
            .reserve(snapshot.csi.len() + snapshot.dynamic.len());
        for volume in &snapshot.csi {
            catalog.add(Volume::new(
                Form::Csi(volume),
                &volume.id,
                Some(&volume.namespace),
            ));
        }
        for volume in &snapshot.dynamic {
            let on_node = snapshot
                .node(&volume.node_id)
                .and_then(|node| node.host_volumes.get(&*volume.name));
            let form = Form::Dynamic(volume, on_node.filter(|reported| reported.id == volume.id));
            catalog.add(Volume::new(form, &volume.name, Some(&volume.namespace)));
        }
        for node in snapshot.each_node() {
            for (name, volume) in node
                .host_volumes
                .iter()
                .filter(|(_, volume)| volume.id.is_empty())
            {
                catalog.add(Volume::new(Form::Static(node, volume), name, None));
            }
        }
        catalog
    }

    fn add(&mut self, volume: Volume<'s>) {
        let position = self.volumes.len();
        self.by_name
            .entry(volume.name.clone())
            .or_default()
            .push(position);
        if volume.index.is_some() {
            self.by_source
                .entry(volume.source.clone())
                .or_default()
                .push(position);
        }
        if let Some(node) = volume.node_id {
            self.by_node_and_name
                .entry((node.into(), volume.name.clone()))
                .or_default()
                .push(position);
        }
        self.volumes.push(volume);
    }

    fn at<'a>(
        &'a self,
        kind: Kind,
        positions: Option<&'a Vec<usize>>,
    ) -> impl Iterator<Item = (usize, &'a Volume<'s>)> {
        let volumes = positions
            .into_iter()
            .flatten()
            .map(|&position| (position, &self.volumes[position]));
        volumes.filter(move |(_, volume)| volume.kind == kind)
    }

    pub fn named<'a>(
        &'a self,
        kind: Kind,
        name: &str,
    ) -> impl Iterator<Item = (usize, &'a Volume<'s>)> + use<'a, 's> {
        self.at(kind, self.by_name.get(name))
    }

    pub fn indexes_of<'a>(
        &'a self,
        kind: Kind,
        source: &str,
    ) -> impl Iterator<Item = (usize, &'a Volume<'s>)> + use<'a, 's> {
        self.at(kind, self.by_source.get(source))
    }

    pub fn on_node<'a>(
        &'a self,
        node: &str,
        name: &str,
    ) -> impl Iterator<Item = (usize, &'a Volume<'s>)> + use<'a, 's> {
        self.at(
            Kind::Host,
            self.by_node_and_name.get(&(node.into(), name.into())),
        )
    }
}
