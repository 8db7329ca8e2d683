//! The usual mistakes behind a missing volume. Pure.

use foldhash::HashMap;

use super::{Form, Volume, catalog::Catalog};
use crate::{
    nomad::Kind,
    volumes::read::{Part, Snapshot},
};

pub struct Hints<'a> {
    snapshot: &'a Snapshot,
    catalog: &'a Catalog<'a>,
    /// By namespace and name.
    csi_ids: HashMap<(&'a str, &'a str), &'a str>,
}

/// A sentence, and the positions of the volumes that the job may have meant.
type Hint = (String, Vec<usize>);

impl<'a> Hints<'a> {
    pub fn new(snapshot: &'a Snapshot, catalog: &'a Catalog) -> Self {
        let csi_ids = snapshot
            .csi
            .iter()
            .map(|volume| ((&*volume.namespace, &*volume.name), &*volume.id))
            .collect();
        Self {
            snapshot,
            catalog,
            csi_ids,
        }
    }

    pub fn of(&self, missing: &Volume) -> Option<Hint> {
        let namespace = missing.namespace.as_deref()?;
        let kind = missing.kind;
        let name = missing.name.as_str();
        let source = &missing.source;
        let is_wanted = |per_alloc: bool| {
            missing
                .wants
                .iter()
                .any(|want| want.index.is_some() == per_alloc)
        };
        let is_here = |(_, volume): &(usize, &Volume)| volume.is_open_to(namespace);
        let find = |kind, name: &str| {
            let found: Vec<_> = self
                .catalog
                .named(kind, name)
                .filter(is_here)
                .map(|(position, _)| position)
                .collect();
            (!found.is_empty()).then_some(found)
        };
        let other_kind = if kind == Kind::Csi {
            Kind::Host
        } else {
            Kind::Csi
        };

        // This hint comes first, because it is the reason why the script will not create the
        // volume.
        if let Form::Absent {
            reported_by: Some(node),
            ..
        } = missing.form
        {
            let doubt = if self.snapshot.gaps.is_whole(Part::HostVolumes) {
                ""
            } else {
                " in any namespace that this token can see"
            };
            let label = self.snapshot.node_label(&node.id);
            let text = format!(
                "Node {label} still reports {name}, but the servers don't know it{doubt}; its data may still be on that node."
            );
            return Some((text, Vec::new()));
        }
        if name.contains("${") {
            let text = format!(
                "Nomad takes the ${{...}} in {name} literally; for a volume per allocation, write a plain source with per_alloc = true."
            );
            return Some((text, Vec::new()));
        }
        if kind == Kind::Csi
            && let Some(id) = self.csi_ids.get(&(namespace, name))
        {
            let text = format!(
                "CSI volume {id} has the name {name}, but a job's source is a volume's ID; register it with that ID."
            );
            return Some((text, find(kind, id)?));
        }
        if let Some(meant) = find(other_kind, name) {
            let text = format!(
                "{name} exists as a {} volume, but the job asks for type = \"{}\".",
                other_kind.name(),
                kind.name()
            );
            return Some((text, meant));
        }
        if is_wanted(true)
            && let Some(meant) = find(kind, source)
        {
            let text = format!(
                "{source} exists without an index, but with per_alloc the job asks for {name}; create that, or drop per_alloc."
            );
            return Some((text, meant));
        }
        let mut respelled = missing
            .index
            .into_iter()
            .flat_map(|index| ["-", "_", ".", ""].map(|joint| format!("{source}{joint}{index}")));
        if let Some((meant, other)) = respelled.find_map(|other| Some((find(kind, &other)?, other)))
        {
            let text = format!(
                "{other} exists, but with per_alloc Nomad asks for {name}, with brackets; give the volume that name."
            );
            return Some((text, meant));
        }
        let elsewhere = self
            .catalog
            .named(kind, name)
            .filter(|found| !is_here(found));
        if let Some((other, meant)) = elsewhere
            .filter_map(|(position, volume)| Some((volume.namespace.as_ref()?, position)))
            .min()
        {
            let text =
                format!("{name} exists in namespace {other}, but the job is in {namespace}.");
            return Some((text, vec![meant]));
        }
        let indexed: Vec<_> = self
            .catalog
            .indexes_of(kind, name)
            .filter(is_here)
            .collect();
        let (_, first) = indexed.iter().min_by_key(|(_, volume)| volume.index)?;
        let text = format!(
            "{name} exists only with indexes, such as {}; the job may lack per_alloc = true.",
            first.name
        );
        is_wanted(false).then(|| {
            (
                text,
                indexed.iter().map(|(position, _)| *position).collect(),
            )
        })
    }
}
