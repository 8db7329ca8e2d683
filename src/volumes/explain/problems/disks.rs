//! Two volumes that are the same storage, so that deleting one destroys the other's data.

use std::{collections::BTreeMap, path::Path};

use foldhash::HashMap;

use super::{Problem, ProblemCode, problem};
use crate::{
    nomad::{CsiVolumeStub, Kind},
    volumes::{
        join::{Status, Volume},
        read::Snapshot,
    },
};

pub struct Disks<'a> {
    snapshot: &'a Snapshot,
    /// By plugin and external ID, the first volume and the second, if there is one.
    csi: HashMap<(&'a str, &'a str), (&'a CsiVolumeStub, Option<&'a CsiVolumeStub>)>,
    /// By node and path, the name of each host volume and whether it is dynamic.
    host: BTreeMap<(&'a str, &'a Path), Vec<(&'a str, bool)>>,
}

impl<'a> Disks<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut disks = Self {
            snapshot,
            csi: HashMap::default(),
            host: BTreeMap::new(),
        };
        for volume in snapshot
            .csi
            .iter()
            .filter(|volume| !volume.external_id.is_empty())
        {
            let entry = disks.csi.entry((&volume.plugin_id, &volume.external_id));
            entry
                .and_modify(|(_, second)| *second = Some(volume))
                .or_insert((volume, None));
        }
        for node in snapshot.each_node() {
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

    pub fn same_disk(&self, volume: &Volume, path: Option<&str>) -> Option<Problem> {
        let twin = if volume.kind == Kind::Csi {
            self.csi_twin(volume)
        } else {
            self.host_twin(volume, path?)
        };
        let message = match twin {
            Some(twin) => {
                format!(
                    "It is the same storage as {twin}, so deleting the data of one destroys that of both."
                )
            }
            None => format!(
                "Its folder holds {}, so deleting its data destroys that too.",
                self.nested(volume, path?)?
            ),
        };
        problem(ProblemCode::SameDisk, message)
    }

    fn csi_twin(&self, volume: &Volume) -> Option<String> {
        let CsiVolumeStub {
            plugin_id,
            external_id: disk,
            ..
        } = volume.csi()?;
        let &(first, second) = self.csi.get(&(plugin_id, disk))?;
        let is_first = first.id == volume.name && volume.is_open_to(&first.namespace);
        let twin = if is_first { second? } else { first };
        Some(format!(
            "CSI volume {} in namespace {} (external ID {disk})",
            twin.id, twin.namespace
        ))
    }

    fn host_twin(&self, volume: &Volume, path: &str) -> Option<String> {
        let node = volume.node_id?;

        // Nodes often offer one folder twice, such as once read-only. That is harmless until one
        // looks left over.
        let could_be_removed = volume.is_dynamic() || volume.status == Status::Unused;
        let mut others = self
            .host
            .get(&(node, Path::new(path)))?
            .iter()
            .filter(|(name, _)| *name != volume.name);
        let (twin, _) = others.find(|(_, is_dynamic)| *is_dynamic || could_be_removed)?;
        Some(self.describe(twin, Path::new(path), node))
    }

    /// A volume inside this one's folder. Static volumes are not checked: one such as `/` often
    /// holds others, and no command deletes its files.
    fn nested(&self, volume: &Volume, path: &str) -> Option<String> {
        if !volume.is_dynamic() {
            return None;
        }
        let node = volume.node_id?;
        let outer = Path::new(path);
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
            self.snapshot.node_label(node)
        )
    }
}
