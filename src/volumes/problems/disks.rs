//! Two volumes that are the same storage, so that deleting one destroys the other's data.

use std::{collections::BTreeMap, path::Path};

use foldhash::HashMap;

use super::problem;
use crate::{
    nomad::CsiVolumeStub,
    volumes::{
        document::{Kind, Problem, ProblemCode, Row},
        inventory::Inventory,
        status::Status,
    },
};

pub struct Disks<'a> {
    inventory: &'a Inventory,
    /// By plugin and external ID, the first volume and the second, if there is one.
    csi: HashMap<(&'a str, &'a str), (&'a CsiVolumeStub, Option<&'a CsiVolumeStub>)>,
    /// By node and path, the name of each host volume and whether it is dynamic.
    host: BTreeMap<(&'a str, &'a Path), Vec<(&'a str, bool)>>,
}

impl<'a> Disks<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        let mut disks = Self {
            inventory,
            csi: HashMap::default(),
            host: BTreeMap::new(),
        };
        for volume in inventory
            .csi
            .iter()
            .filter(|volume| !volume.external_id.is_empty())
        {
            let entry = disks.csi.entry((&volume.plugin_id, &volume.external_id));
            entry
                .and_modify(|(_, second)| *second = Some(volume))
                .or_insert((volume, None));
        }
        for node in inventory.each_node() {
            for (name, volume) in &node.host_volumes {
                let is_dynamic = !volume.id.is_empty();
                disks
                    .host
                    .entry((&node.id, Path::new(&volume.path)))
                    .or_default()
                    .push((name, is_dynamic));
            }
        }
        disks
    }

    pub fn same_disk(&self, row: &Row) -> Option<Problem> {
        let twin = if row.kind == Kind::Csi {
            self.csi_twin(row)
        } else {
            self.host_twin(row)
        };
        let message = match twin {
            Some(twin) => {
                format!(
                    "It is the same storage as {twin}, so deleting the data of one destroys that of both."
                )
            }
            None => format!(
                "Its folder holds {}, so deleting its data destroys that too.",
                self.nested(row)?
            ),
        };
        problem(ProblemCode::SameDisk, message)
    }

    fn csi_twin(&self, row: &Row) -> Option<String> {
        let disk = row.external_id.as_deref()?;
        let &(first, second) = self.csi.get(&(&*row.notes.plugin_id, disk))?;
        let is_first = first.id == row.volume_name && row.is_open_to(&first.namespace);
        let twin = if is_first { second? } else { first };
        Some(format!(
            "CSI volume {} in namespace {} (external ID {disk})",
            twin.id, twin.namespace
        ))
    }

    fn host_twin(&self, row: &Row) -> Option<String> {
        let node = row.node_id.as_deref()?;
        let path = row.host_path.as_deref()?;
        // Nodes often offer one folder twice, such as once read-only. That is harmless until one
        // looks left over.
        let could_be_removed = row.is_dynamic() || row.status() == Status::Unused;
        let mut others = self
            .host
            .get(&(node, Path::new(path)))?
            .iter()
            .filter(|(name, _)| *name != row.volume_name);
        let (twin, _) = others.find(|(_, is_dynamic)| *is_dynamic || could_be_removed)?;
        Some(self.describe(twin, Path::new(path), node))
    }

    /// A volume inside this one's folder. Static volumes are not checked: one such as `/` often
    /// holds others, and no command deletes its files.
    fn nested(&self, row: &Row) -> Option<String> {
        if !row.is_dynamic() {
            return None;
        }
        let node = row.node_id.as_deref()?;
        let outer = Path::new(row.host_path.as_deref()?);
        // A folder's contents sort right after it.
        let ((next_node, inner), names) = self
            .host
            .range((node, outer)..)
            .find(|(key, _)| **key != (node, outer))?;
        if *next_node != node || !inner.starts_with(outer) {
            return None;
        }
        let (name, _) = names.first()?;
        Some(self.describe(name, inner, node))
    }

    fn describe(&self, name: &str, path: &Path, node: &str) -> String {
        format!(
            "host volume {name} ({} on node {})",
            path.display(),
            self.inventory.node_label(node)
        )
    }
}
