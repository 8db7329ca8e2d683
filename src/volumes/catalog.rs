//! The volumes that exist, in every namespace that was seen, and ways to find them. Pure.

use foldhash::HashMap;
use smol_str::SmolStr;

use super::{
    coverage::List,
    document::{Kind, Notes, Row, known},
    inventory::Inventory,
    timestamp::Timestamp,
};
use crate::{field::resolve::Page, nomad::split_index};

/// Positions in the rows.
type Index<Key> = HashMap<Key, Vec<usize>>;

#[derive(Default)]
pub struct Catalog {
    /// Rows for volumes that don't exist may be added, and are not in the three indexes below.
    pub rows: Vec<Row>,
    by_name: Index<SmolStr>,
    by_source: Index<SmolStr>,
    by_node_and_name: Index<(SmolStr, SmolStr)>,
}

pub fn row(kind: Kind, name: &str, namespace: Option<&str>) -> Row {
    let (source, index) = split_index(name);
    Row {
        kind,
        volume_name: name.into(),
        source: source.into(),
        index,
        namespace: namespace.map(Into::into),
        ..Row::default()
    }
}

/// The dynamic host volumes that a node still has after a forced delete. Unless every namespace's
/// volumes were read, they cannot be told from those of a hidden namespace.
pub fn forgotten(inventory: &Inventory, region: Option<&str>) -> Vec<Row> {
    if !inventory.coverage.has_everywhere(List::HostVolumes) {
        return Vec::new();
    }
    let rows = inventory
        .unlisted_volumes()
        .map(|(node, name, volume)| Row {
            node_id: Some(node.id.clone()),
            node_name: known(&node.name),
            host_path: known(&volume.path),
            node_ui_path: Some(Page::Node { id: &node.id }.path(region)),
            notes: Notes {
                forgotten_id: Some(volume.id.as_str().into()),
                ..Notes::default()
            },
            ..row(Kind::Host, name, None)
        });
    rows.collect()
}

impl Catalog {
    pub fn new(inventory: &Inventory, region: Option<&str>) -> Self {
        let mut catalog = Self::default();
        let node_names = inventory.node_names();
        catalog
            .rows
            .reserve(inventory.csi.len() + inventory.dynamic.len());
        for volume in &inventory.csi {
            catalog.add(Row {
                volume_id: Some(volume.id.clone()),
                name: known(&volume.name),
                external_id: known(&volume.external_id),
                created_at: Timestamp::known(volume.create_time),
                ui_path: Some(
                    Page::Csi {
                        id: [&volume.id, ""],
                        namespace: &volume.namespace,
                    }
                    .path(region),
                ),
                notes: Notes {
                    claims: volume
                        .current_readers
                        .saturating_add(volume.current_writers),
                    plugin_id: volume.plugin_id.clone(),
                    is_unschedulable: volume.schedulable == Some(false),
                    has_sole_writer: volume.current_writers > 0
                        && volume.access_mode != "multi-node-multi-writer",
                    ..Notes::default()
                },
                ..row(Kind::Csi, &volume.id, Some(&volume.namespace))
            });
        }
        for volume in &inventory.dynamic {
            let node = inventory.node(&volume.node_id);
            let on_node = node.and_then(|node| node.host_volumes.get(&*volume.name));
            catalog.add(Row {
                volume_id: Some(volume.id.clone()),
                node_id: Some(volume.node_id.clone()),
                node_name: node_names
                    .get(&*volume.node_id)
                    .and_then(|name| known(name)),
                host_path: on_node
                    .filter(|reported| reported.id == volume.id)
                    .and_then(|reported| known(&reported.path)),
                capacity_bytes: Some(volume.capacity_bytes).filter(|&bytes| bytes > 0),
                ui_path: Some(
                    Page::DynamicHostVolume {
                        id: &volume.id,
                        namespace: &volume.namespace,
                    }
                    .path(region),
                ),
                node_ui_path: node.map(|node| Page::Node { id: &node.id }.path(region)),
                created_at: Timestamp::known(volume.create_time),
                notes: Notes {
                    plugin_id: volume.plugin_id.clone(),
                    unready: (volume.state != "ready").then(|| volume.state.to_string()),
                    ..Notes::default()
                },
                ..row(Kind::Host, &volume.name, Some(&volume.namespace))
            });
        }
        for node in inventory.each_node() {
            for (name, volume) in node
                .host_volumes
                .iter()
                .filter(|(_, volume)| volume.id.is_empty())
            {
                catalog.add(Row {
                    node_id: Some(node.id.clone()),
                    node_name: known(&node.name),
                    host_path: known(&volume.path),
                    ui_path: Some(Page::Node { id: &node.id }.path(region)),
                    node_ui_path: Some(Page::Node { id: &node.id }.path(region)),
                    notes: Notes {
                        is_read_only: volume.read_only,
                        ..Notes::default()
                    },
                    ..row(Kind::Host, name, None)
                });
            }
        }
        catalog
    }

    fn add(&mut self, row: Row) {
        let position = self.rows.len();
        self.by_name
            .entry(row.volume_name.clone())
            .or_default()
            .push(position);
        if row.index.is_some() {
            self.by_source
                .entry(row.source.clone())
                .or_default()
                .push(position);
        }
        if let Some(node) = &row.node_id {
            self.by_node_and_name
                .entry((node.clone(), row.volume_name.clone()))
                .or_default()
                .push(position);
        }
        self.rows.push(row);
    }

    fn at<'a>(
        &'a self,
        kind: Kind,
        positions: Option<&'a Vec<usize>>,
    ) -> impl Iterator<Item = (usize, &'a Row)> {
        let rows = positions
            .into_iter()
            .flatten()
            .map(|&position| (position, &self.rows[position]));
        rows.filter(move |(_, row)| row.kind == kind)
    }

    pub fn named<'a>(
        &'a self,
        kind: Kind,
        name: &str,
    ) -> impl Iterator<Item = (usize, &'a Row)> + use<'a> {
        self.at(kind, self.by_name.get(name))
    }

    pub fn indexes_of<'a>(
        &'a self,
        kind: Kind,
        source: &str,
    ) -> impl Iterator<Item = (usize, &'a Row)> + use<'a> {
        self.at(kind, self.by_source.get(source))
    }

    pub fn on_node<'a>(
        &'a self,
        node: &str,
        name: &str,
    ) -> impl Iterator<Item = (usize, &'a Row)> + use<'a> {
        self.at(
            Kind::Host,
            self.by_node_and_name.get(&(node.into(), name.into())),
        )
    }
}
