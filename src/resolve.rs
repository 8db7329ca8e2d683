//! The naming rule, and the field that it yields.

use std::collections::BTreeMap;

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::{Deserialize, Serialize};

pub const CSI: &str = "csi";
pub const HOST: &str = "host";

/// A task group's `Volumes`, by alias.
pub type Requests = BTreeMap<String, VolumeRequest>;

/// One `volume` block. Mount options hold passwords, so they are never even read.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct VolumeRequest {
    #[serde(rename = "Type")]
    pub kind: String,
    pub source: String,
    #[serde(default)]
    pub per_alloc: bool,
    #[serde(default)]
    pub read_only: bool,
    #[serde(default)]
    pub sticky: bool,
    pub access_mode: Option<String>,
    pub attachment_mode: Option<String>,
}

impl VolumeRequest {
    /// The volume that the allocation of this name mounts.
    pub fn volume_name(&self, allocation_name: &str) -> String {
        let suffix = match allocation_name.rfind('[') {
            Some(bracket) if self.per_alloc => &allocation_name[bracket..],
            _ => "",
        };
        [self.source.as_str(), suffix].concat()
    }
}

pub fn indexed_name(source: &str, index: u64) -> String {
    format!("{source}[{index}]")
}

/// The inverse of [`indexed_name`]. No allocation is named `[01]`, so that is no index.
pub fn split_index(name: &str) -> (&str, Option<u64>) {
    let split = || {
        let (source, digits) = name.strip_suffix(']')?.rsplit_once('[')?;
        let index: u64 = digits.parse().ok()?;
        (index.to_string() == digits).then_some((source, Some(index)))
    };
    split().unwrap_or((name, None))
}

/// What the field takes from the allocation itself.
pub struct Placement<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    pub node_id: &'a str,
}

/// The value of `ResolvedVolumes`, as compact JSON.
#[derive(Clone, Debug, PartialEq)]
pub struct Field(Bytes);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ResolvedVolume<Text> {
    volume_name: String,
    source: Text,
    #[serde(rename = "Type")]
    kind: Text,
    per_alloc: bool,
    read_only: bool,
    namespace: Text,
    #[serde(rename = "UIPath")]
    ui_path: Option<String>,
}

impl Field {
    pub const NULL: Self = Self(Bytes::from_static(b"null"));

    pub fn new(requests: &Requests, placement: &Placement, region: Option<&str>) -> Self {
        let mut volumes = BTreeMap::new();
        for (alias, request) in requests {
            let volume_name = request.volume_name(placement.name);
            let page = match request.kind.as_str() {
                CSI => Some(Page::Csi { id: &volume_name, namespace: placement.namespace }),
                HOST => Some(Page::Node { id: placement.node_id }),
                _ => None,
            };
            let volume = ResolvedVolume {
                ui_path: page.map(|page| page.path(region)),
                volume_name,
                source: request.source.as_str(),
                kind: request.kind.as_str(),
                per_alloc: request.per_alloc,
                read_only: request.read_only,
                namespace: placement.namespace,
            };
            volumes.insert(alias, volume);
        }
        let mut json = Vec::with_capacity(256 * volumes.len());
        // A copy has no spare capacity for the cache to carry.
        serde_json::to_writer(&mut json, &volumes).map_or(Self::NULL, |()| Self(Bytes::copy_from_slice(&json)))
    }

    pub fn compact(&self) -> &[u8] {
        &self.0
    }

    /// Indented by four spaces a level, as Nomad does under `?pretty`.
    pub fn pretty(&self) -> Vec<u8> {
        let mut json = Vec::new();
        let formatter = serde_json::ser::PrettyFormatter::with_indent(b"    ");
        serde_json::from_slice::<BTreeMap<String, ResolvedVolume<String>>>(&self.0)
            .and_then(|volumes| volumes.serialize(&mut serde_json::Serializer::with_formatter(&mut json, formatter)))
            .map_or_else(|_| self.0.to_vec(), |()| json)
    }
}

/// A page of Nomad's web UI.
pub enum Page<'a> {
    Csi { id: &'a str, namespace: &'a str },
    DynamicHostVolume { id: &'a str, namespace: &'a str },
    Node { id: &'a str },
}

impl Page<'_> {
    pub fn path(&self, region: Option<&str>) -> String {
        let path = match *self {
            // Newer UIs redirect this form, and older ones know no other.
            Self::Csi { id, namespace } => format!("/ui/csi/volumes/{}@{}", escape(id), escape(namespace)),
            Self::DynamicHostVolume { id, namespace } => {
                format!("/ui/storage/volumes/dynamic/{}@{}", escape(id), escape(namespace))
            }
            Self::Node { id } => format!("/ui/clients/{}", escape(id)),
        };
        match region {
            Some(region) => format!("{path}?region={}", escape(region)),
            None => path,
        }
    }
}

/// Escapes one path segment or query value.
pub fn escape(text: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(kind: &str, source: &str, per_alloc: bool) -> VolumeRequest {
        VolumeRequest { kind: kind.into(), source: source.into(), per_alloc, ..VolumeRequest::default() }
    }

    #[test]
    fn the_suffix_starts_at_the_last_bracket() {
        assert_eq!(request(CSI, "data", true).volume_name("br[7].g[9][0]"), "data[0]");
        assert_eq!(request(CSI, "data", true).volume_name("no-bracket"), "data");
        assert_eq!(request(CSI, "data", false).volume_name("web.app[1]"), "data");
        assert_eq!(request(CSI, "${meta.x}", true).volume_name("é[12]"), "${meta.x}[12]");
    }

    #[test]
    fn only_a_final_plain_number_is_an_index() {
        assert_eq!(split_index("x[1][10]"), ("x[1]", Some(10)));
        for name in ["x", "x[]", "x[01]", "x[+1]", "x[a]", "x[1]y", "x[99999999999999999999]"] {
            assert_eq!(split_index(name), (name, None));
        }
    }

    #[test]
    fn the_field_has_the_documented_members_in_order() {
        let requests = Requests::from([("d".into(), request(CSI, "web/é?", true))]);
        let placement = Placement { name: "web.app[0]", namespace: "prod", node_id: "n" };
        assert_eq!(
            str::from_utf8(Field::new(&requests, &placement, Some("eu&1")).compact()).unwrap(),
            r#"{"d":{"VolumeName":"web/é?[0]","Source":"web/é?","Type":"csi","PerAlloc":true,"ReadOnly":false,"Namespace":"prod","UIPath":"/ui/csi/volumes/web%2F%C3%A9%3F%5B0%5D@prod?region=eu%261"}}"#
        );
        assert_eq!(Field::new(&Requests::new(), &placement, None).pretty(), b"{}");
        assert_eq!(Field::NULL.pretty(), b"null");
    }
}
