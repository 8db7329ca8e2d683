//! Writes the field, from a group's volume requests. Pure.

use std::borrow::Cow;

use schemars::JsonSchema;

use crate::nomad::{CSI, HOST, Requests, escape};

/// What the field takes from the allocation itself.
#[derive(Clone)]
pub struct AllocationInfo<'a> {
    pub name: Cow<'a, str>,
    pub namespace: Cow<'a, str>,
    pub node_id: Cow<'a, str>,
    pub task_group: Cow<'a, str>,
}

/// The volume that an allocation really uses.
#[derive(JsonSchema)]
#[serde(rename_all = "PascalCase")]
#[expect(dead_code, reason = "it gives the schema of what `write_field` writes")]
pub struct ResolvedVolume {
    /// `Source`, plus, with `PerAlloc`, the allocation's name from its last `[` on. For CSI it is
    /// the volume's ID. It doesn't claim that the volume exists.
    volume_name: String,
    /// From the `volume` block in the allocation's own job, which may not be the job's latest
    /// version.
    source: String,
    /// `csi` or `host`, as that block has it.
    #[serde(rename = "Type")]
    kind: String,
    per_alloc: bool,
    read_only: bool,
    /// The allocation's.
    namespace: String,
    /// The CSI volume's page in Nomad's UI, or a host volume's node. Null for any other type.
    #[serde(rename = "UIPath")]
    ui_path: Option<String>,
}

pub const UNKNOWN: &[u8] = b"null";

/// Writes the value of `ResolvedVolumes`, as compact JSON. By hand, because with serde a list
/// takes over a tenth more CPU time.
pub fn write_field(
    requests: &Requests,
    allocation_info: &AllocationInfo,
    region: Option<&str>,
    json: &mut Vec<u8>,
) {
    json.push(b'{');
    for (position, (alias, request)) in requests.iter().enumerate() {
        let name = request.volume_name(&allocation_info.name);
        let text = |json: &mut Vec<u8>, before: &[u8], text: &str| {
            json.extend_from_slice(before);
            write_inside_quotes(text, json);
        };
        text(json, if position == 0 { b"\"" } else { b",\"" }, alias);
        text(json, br#"":{"VolumeName":""#, &name);
        text(json, br#"","Source":""#, &request.source);
        text(json, br#"","Type":""#, &request.kind);
        json.extend_from_slice(if request.per_alloc {
            br#"","PerAlloc":true"#
        } else {
            br#"","PerAlloc":false"#
        });
        json.extend_from_slice(if request.read_only {
            br#","ReadOnly":true"#
        } else {
            br#","ReadOnly":false"#
        });
        text(json, br#","Namespace":""#, &allocation_info.namespace);
        let page = match request.kind.as_str() {
            CSI => Page::Csi {
                id: &name,
                namespace: &allocation_info.namespace,
            },
            HOST => Page::Node {
                id: &allocation_info.node_id,
            },
            _ => {
                json.extend_from_slice(br#"","UIPath":null}"#);
                continue;
            }
        };
        json.extend_from_slice(br#"","UIPath":""#);
        // Percent-encoding leaves nothing that JSON would escape.
        page.write(region, |part| json.extend_from_slice(part.as_bytes()));
        json.extend_from_slice(br#""}"#);
    }
    json.push(b'}');
}

fn write_inside_quotes(text: &str, json: &mut Vec<u8>) {
    if text
        .bytes()
        .all(|byte| byte >= b' ' && byte != b'"' && byte != b'\\')
    {
        return json.extend_from_slice(text.as_bytes());
    }
    let quoted = serde_json::Value::from(text).to_string();
    json.extend_from_slice(&quoted.as_bytes()[1..quoted.len() - 1]);
}

/// A page of Nomad's web UI.
pub enum Page<'a> {
    Csi { id: &'a str, namespace: &'a str },
    DynamicHostVolume { id: &'a str, namespace: &'a str },
    Node { id: &'a str },
}

impl Page<'_> {
    pub fn path(&self, region: Option<&str>) -> String {
        let mut path = String::new();
        self.write(region, |part| path.push_str(part));
        path
    }

    fn write(&self, region: Option<&str>, mut write: impl FnMut(&str)) {
        let (section, id, namespace) = match *self {
            // Newer UIs redirect this form, and older ones know no other.
            Self::Csi { id, namespace } => ("/ui/csi/volumes/", id, Some(namespace)),
            Self::DynamicHostVolume { id, namespace } => {
                ("/ui/storage/volumes/dynamic/", id, Some(namespace))
            }
            Self::Node { id } => ("/ui/clients/", id, None),
        };
        for (before, text) in [(section, Some(id)), ("@", namespace), ("?region=", region)] {
            if let Some(text) = text {
                write(before);
                escape(text).for_each(&mut write);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nomad::VolumeRequest;

    #[test]
    fn the_field_has_the_documented_members_in_order() {
        let requests = Requests::from([("d".into(), VolumeRequest::of(CSI, "web/é?", true))]);
        let allocation_info = AllocationInfo {
            name: "web.app[0]".into(),
            namespace: "prod".into(),
            node_id: "n".into(),
            task_group: "app".into(),
        };
        let field = |requests: &Requests| {
            let mut json = Vec::new();
            write_field(requests, &allocation_info, Some("eu&1"), &mut json);
            String::from_utf8(json).unwrap()
        };
        assert_eq!(
            field(&requests),
            r#"{"d":{"VolumeName":"web/é?[0]","Source":"web/é?","Type":"csi","PerAlloc":true,"ReadOnly":false,"Namespace":"prod","UIPath":"/ui/csi/volumes/web%2F%C3%A9%3F%5B0%5D@prod?region=eu%261"}}"#
        );
        assert_eq!(field(&Requests::new()), "{}");

        let odd = "\"\\\n\u{1}é";
        let requests = Requests::from([
            (odd.into(), VolumeRequest::of(odd, odd, true)),
            ("z".into(), VolumeRequest::of(HOST, "h", false)),
        ]);
        let parsed: serde_json::Value = serde_json::from_str(&field(&requests)).unwrap();
        assert_eq!(
            (
                parsed[odd]["Type"].as_str(),
                parsed[odd]["UIPath"].is_null()
            ),
            (Some(odd), true)
        );
        assert_eq!(
            (&parsed[odd]["VolumeName"], &parsed["z"]["UIPath"]),
            (
                &format!("{odd}[0]").into(),
                &"/ui/clients/n?region=eu%261".into()
            )
        );
    }
}
