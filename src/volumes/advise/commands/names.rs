//! The name by which a CSI plugin knows a new volume. Some storage providers refuse brackets.

use crate::{
    nomad::{CsiVolumeStub, split_index},
    volumes::{
        advise::model::Model,
        join::Volume,
        read::{Part, Snapshot},
    },
};

/// To a plugin, one name is one disk. So the model's name is followed only where every namespace
/// was read, and no other source has names of that pattern.
pub fn choose(volume: &Volume, model: &Model, snapshot: &Snapshot) -> String {
    let after_model = || {
        let pattern = Pattern::of(&model.details.name, model.sibling.as_ref()?.1)?;
        let name = pattern.name(volume.index?);
        let clashes = |other: &CsiVolumeStub| {
            let is_sibling =
                other.namespace == volume.namespace() && split_index(&other.id).0 == volume.source;
            let is_taken = other.name == name || other.external_id == name;
            other.plugin_id == model.details.plugin_id
                && (is_taken || (!is_sibling && pattern.fits(&other.name)))
        };
        let is_free = snapshot.gaps.is_whole(Part::CsiVolumes) && !snapshot.csi.iter().any(clashes);
        is_free.then_some(name)
    };
    after_model().unwrap_or_else(|| with_namespace(volume))
}

/// Such as `prod-edge-2`.
pub fn with_namespace(volume: &Volume) -> String {
    let name = volume.name.replace('[', "-").replace(']', "");
    format!("{}-{name}", volume.namespace())
}

/// A name around its index, such as `edge-` and nothing for `edge-1`.
struct Pattern<'a> {
    before: &'a str,
    /// Of the index, with its leading zeros.
    width: usize,
    after: &'a str,
}

impl<'a> Pattern<'a> {
    fn of(name: &'a str, index: u64) -> Option<Self> {
        let mut rest = name;
        // From the right, because an index mostly stands last.
        while let Some(last_digit) = rest.rfind(|c: char| c.is_ascii_digit()) {
            let before = rest[..=last_digit].trim_end_matches(|c: char| c.is_ascii_digit());
            let digits = &rest[before.len()..=last_digit];
            if digits.parse() == Ok(index) {
                let width = if digits.starts_with('0') {
                    digits.len()
                } else {
                    1
                };
                return Some(Self {
                    before,
                    width,
                    after: &name[last_digit + 1..],
                });
            }
            rest = before;
        }
        None
    }

    fn name(&self, index: u64) -> String {
        let Self {
            before,
            width,
            after,
        } = *self;
        format!("{before}{index:0width$}{after}")
    }

    fn fits(&self, name: &str) -> bool {
        let index = name
            .strip_prefix(self.before)
            .and_then(|rest| rest.strip_suffix(self.after));
        index.is_some_and(|digits| digits.parse::<u64>().is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_follows_its_model() {
        for (model, index, expected) in [
            ("edge-1", 1, Some("edge-12")),
            ("edge[1]", 1, Some("edge[12]")),
            ("db1-disk-1-gp3", 1, Some("db1-disk-12-gp3")),
            ("é001é", 1, Some("é012é")),
            ("0", 0, Some("12")),
            ("edge-11", 1, None),
            ("edge", 0, None),
        ] {
            assert_eq!(
                Pattern::of(model, index)
                    .map(|pattern| pattern.name(12))
                    .as_deref(),
                expected,
                "{model}"
            );
        }
    }
}
