//! The usual mistakes behind a missing volume.

use super::document::Row;

/// Volumes of the same kind that exist, in any namespace, under a name close to the missing one.
pub struct NearMisses<'a> {
    pub same_name: Vec<&'a Row>,
    pub without_index: Vec<&'a Row>,
    pub with_index: Vec<&'a Row>,
}

impl NearMisses<'_> {
    pub fn hint(&self, missing: &Row, namespace: &str) -> Option<String> {
        let (name, source) = (&missing.volume_name, &missing.source);
        let is_wanted = |per_alloc: bool| missing.wanted_by.iter().any(|want| want.index.is_some() == per_alloc);
        let is_here = |row: &&&Row| row.is_open_to(namespace);

        if is_wanted(true) && self.without_index.iter().any(|row| is_here(&row)) {
            return Some(format!(
                "{source} exists without an index, but with per_alloc the job asks for {name}; create that, or drop per_alloc."
            ));
        }
        if let Some(other) =
            self.same_name.iter().filter(|row| !is_here(row)).filter_map(|row| row.namespace.as_ref()).min()
        {
            return Some(format!("{name} exists in namespace {other}, but the job is in {namespace}."));
        }
        let indexed =
            self.with_index.iter().filter(is_here).min_by_key(|row| row.index).filter(|_| is_wanted(false))?;
        Some(format!(
            "{name} exists only with indexes, such as {}; the job may lack per_alloc = true.",
            indexed.volume_name
        ))
    }
}
