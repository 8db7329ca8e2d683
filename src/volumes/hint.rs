//! The usual mistakes behind a missing volume. Pure.

use foldhash::HashMap;

use super::{
    catalog::Catalog,
    coverage::List,
    document::{Kind, Row},
    inventory::Inventory,
};

pub struct Hints<'a> {
    inventory: &'a Inventory,
    catalog: &'a Catalog,
    /// By namespace and name.
    csi_ids: HashMap<(&'a str, &'a str), &'a str>,
    /// By name, the node of each dynamic host volume that no list of the servers holds.
    unlisted: HashMap<&'a str, &'a str>,
}

impl<'a> Hints<'a> {
    pub fn new(inventory: &'a Inventory, catalog: &'a Catalog) -> Self {
        let csi_ids = inventory
            .csi
            .iter()
            .map(|volume| ((&*volume.namespace, &*volume.name), &*volume.id))
            .collect();
        let unlisted = inventory
            .unlisted_volumes()
            .map(|(node, name, _)| (name, &*node.id))
            .collect();
        Self {
            inventory,
            catalog,
            csi_ids,
            unlisted,
        }
    }

    pub fn node_that_reports(&self, missing: &Row) -> Option<&'a str> {
        if missing.kind == Kind::Host {
            self.unlisted.get(&*missing.volume_name).copied()
        } else {
            None
        }
    }

    pub fn of(&self, missing: &Row) -> Option<String> {
        let namespace = missing.namespace.as_deref()?;
        let kind = missing.kind;
        let name = missing.volume_name.as_str();
        let source = &missing.source;
        let is_wanted = |per_alloc: bool| {
            missing
                .wanted_by
                .iter()
                .any(|want| want.index.is_some() == per_alloc)
        };
        let is_here = |(_, row): &(usize, &Row)| row.is_open_to(namespace);
        let exists = |kind, name: &str| self.catalog.named(kind, name).any(|found| is_here(&found));
        let other_kind = if kind == Kind::Csi {
            Kind::Host
        } else {
            Kind::Csi
        };

        // This hint comes first, because it is the reason why the script will not create the
        // volume.
        if let Some(node) = self.node_that_reports(missing) {
            let doubt = if self.inventory.coverage.has_everywhere(List::HostVolumes) {
                ""
            } else {
                " in any namespace that this token can see"
            };
            return Some(format!(
                "Node {} still reports {name}, but the servers don't know it{doubt}; its data may still be on that node.",
                self.inventory.node_label(node)
            ));
        }
        if name.contains("${") {
            return Some(format!(
                "Nomad takes the ${{...}} in {name} literally; for a volume per allocation, write a plain source with per_alloc = true."
            ));
        }
        if kind == Kind::Csi
            && let Some(id) = self.csi_ids.get(&(namespace, name))
        {
            return Some(format!(
                "CSI volume {id} has the name {name}, but a job's source is a volume's ID; register it with that ID."
            ));
        }
        if exists(other_kind, name) {
            return Some(format!(
                "{name} exists as a {} volume, but the job asks for type = \"{}\".",
                other_kind.name(),
                kind.name()
            ));
        }
        if is_wanted(true) && exists(kind, source) {
            return Some(format!(
                "{source} exists without an index, but with per_alloc the job asks for {name}; create that, or drop per_alloc."
            ));
        }
        let mut respelled = missing
            .index
            .into_iter()
            .flat_map(|index| ["-", "_", ".", ""].map(|joint| format!("{source}{joint}{index}")));
        if let Some(other) = respelled.find(|other| exists(kind, other)) {
            return Some(format!(
                "{other} exists, but with per_alloc Nomad asks for {name}, with brackets; give the volume that name."
            ));
        }
        let elsewhere = self
            .catalog
            .named(kind, name)
            .filter(|found| !is_here(found));
        if let Some(other) = elsewhere
            .filter_map(|(_, row)| row.namespace.as_ref())
            .min()
        {
            return Some(format!(
                "{name} exists in namespace {other}, but the job is in {namespace}."
            ));
        }
        let (_, indexed) = self
            .catalog
            .indexes_of(kind, name)
            .filter(is_here)
            .min_by_key(|(_, row)| row.index)?;
        is_wanted(false).then(|| {
            format!(
                "{name} exists only with indexes, such as {}; the job may lack per_alloc = true.",
                indexed.volume_name
            )
        })
    }
}
