//! Reads a job in JSON as Nomad does: keys in any letter case, and `null` for what is left out.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    nomad::{Group, Job, Kind, Scaling, VolumeRequest},
    volumes::MAX_COUNT,
};

/// The keys that are read here, or changed for a plan.
const KEYS: &str = "Job ID Name Namespace Region Type Multiregion Regions TaskGroups Count Scaling Min Max Enabled \
    Volumes Source PerAlloc ReadOnly Sticky AccessMode AttachmentMode Tasks VolumeMounts Constraints Update \
    Services Connect SidecarTask PreserveCounts";

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct JobFile {
    #[serde(rename = "ID")]
    pub id: String,
    name: String,
    pub namespace: Option<String>,
    region: Option<String>,
    multiregion: Multiregion,
    task_groups: Vec<FileGroup>,
    /// From beside the job.
    #[serde(skip)]
    pub preserves_counts: bool,
    /// All of it, for Nomad to plan.
    #[serde(skip)]
    pub document: Map<String, Value>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Multiregion {
    regions: Vec<Region>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Region {
    name: String,
    count: Option<Count>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct FileGroup {
    name: String,
    count: Option<Count>,
    scaling: Option<FileScaling>,
    volumes: BTreeMap<String, FileVolume>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct FileScaling {
    enabled: Option<bool>,
    min: Option<Count>,
    max: u64,
}

#[derive(Debug, Deserialize)]
struct FileVolume {
    #[serde(rename = "Type")]
    kind: Option<Kind>,
    #[serde(flatten)]
    request: VolumeRequest,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "u64")]
struct Count(u64);

impl TryFrom<u64> for Count {
    type Error = String;

    fn try_from(count: u64) -> Result<Self, String> {
        match count {
            0..=MAX_COUNT => Ok(Self(count)),
            _ => Err(format!("a count is at most {MAX_COUNT}")),
        }
    }
}

impl JobFile {
    /// The aliases of volumes without a type. They are checked as host volumes, though Nomad drops
    /// them.
    pub fn untyped(&self) -> impl Iterator<Item = &String> {
        let volumes = self.task_groups.iter().flat_map(|group| &group.volumes);
        volumes
            .filter(|(_, volume)| volume.kind.is_none())
            .map(|(alias, _)| alias)
    }

    /// Those of its `multiregion` block.
    pub fn regions(&self) -> Vec<String> {
        self.multiregion
            .regions
            .iter()
            .map(|region| region.name.clone())
            .collect()
    }

    /// The region to check and the job as it would run there, given the region that was asked for.
    pub fn in_region(self, asked: Option<String>) -> (Option<String>, Job) {
        let region = match self.region {
            // The file beats the flag, and Nomad takes a job's "global" for the region of the agent
            // that gets it.
            Some(name) if name == "global" => None,
            in_file => in_file.or(asked.clone()),
        };
        let regions = &self.multiregion.regions;
        let find = |name: &Option<String>| {
            regions
                .iter()
                .find(|region| Some(&region.name) == name.as_ref())
        };
        let listed = find(&asked).or(find(&region)).or(regions.first());
        let regional_count = listed.and_then(|region| region.count);
        let groups = self
            .task_groups
            .into_iter()
            .map(|group| Arc::new(group.into_group(regional_count)));
        let job = Job {
            task_groups: groups.collect(),
            ..Job::default()
        };
        (listed.map(|region| region.name.clone()).or(region), job)
    }
}

impl FileGroup {
    fn into_group(self, regional_count: Option<Count>) -> Group {
        let least = self.scaling.as_ref().and_then(|scaling| scaling.min);
        let count = match (self.count.or(least), regional_count) {
            (Some(Count(0)), Some(Count(count))) | (Some(Count(count)), _) => count,
            (None, _) => 1,
        };
        let request = |(alias, FileVolume { kind, request })| {
            let kind = kind.unwrap_or(Kind::Host).name().into();
            (alias, VolumeRequest { kind, ..request })
        };
        Group {
            name: self.name.into(),
            count,
            volumes: self.volumes.into_iter().map(request).collect(),
            scaling: self.scaling.map(|scaling| Scaling {
                enabled: scaling.enabled.unwrap_or(true),
                max: scaling.max,
            }),
            ..Group::default()
        }
    }
}

pub fn parse(file: &str) -> Result<JobFile, String> {
    read(serde_json::from_str(file).map_err(|error| format!("is not valid JSON: {error}"))?)
}

pub fn read(mut json: Value) -> Result<JobFile, String> {
    // Otherwise any JSON at all would pass as a job that misses nothing.
    let not_a_job =
        "is not a Nomad job: it needs ID and TaskGroups, as `nomad job run -output` writes them";
    normalize(&mut json)?;
    let preserves_counts = json.get("Job").is_some() && json["PreserveCounts"] == true;
    let Value::Object(document) = json.get_mut("Job").map(Value::take).unwrap_or(json) else {
        return Err(not_a_job.into());
    };
    let mut file: JobFile = serde_path_to_error::deserialize(&document)
        .map_err(|error| format!("has a wrong value at {error}"))?;
    if file.id.is_empty() {
        file.id = file.name.clone();
    }
    if file.id.is_empty() || file.task_groups.is_empty() {
        return Err(not_a_job.into());
    }
    Ok(JobFile {
        document,
        preserves_counts,
        ..file
    })
}

/// Gives [`KEYS`] their usual spelling, and removes those that are null or empty.
fn normalize(json: &mut Value) -> Result<(), String> {
    let object = match json {
        Value::Array(list) => return list.iter_mut().try_for_each(normalize),
        Value::Object(object) => object,
        _ => return Ok(()),
    };
    for (spelling, mut value) in std::mem::take(object) {
        let Some(key) = KEYS
            .split(' ')
            .find(|key| key.eq_ignore_ascii_case(&spelling))
        else {
            object.insert(spelling, value);
            continue;
        };
        match &mut value {
            Value::Null => continue,
            Value::String(text) if text.is_empty() => continue,
            // Its keys are the job's own aliases.
            Value::Object(volumes) if key == "Volumes" => {
                volumes.retain(|_, volume| !volume.is_null());
                volumes.values_mut().try_for_each(normalize)?;
            }
            inner => normalize(inner)?,
        }
        if object.insert(key.into(), value).is_some() {
            return Err(format!(
                "has the key {key:?} twice, in different letter case"
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(text: &str, asked: Option<&str>) -> (Option<String>, Vec<u64>) {
        let (region, job) = parse(text).unwrap().in_region(asked.map(Into::into));
        (
            region,
            job.task_groups.iter().map(|group| group.count).collect(),
        )
    }

    #[test]
    fn a_job_may_be_wrapped_and_leave_things_out() {
        let job = r#"{"ID":"web","Namespace":null,"TaskGroups":[{"Name":"a","Count":null,"Volumes":null,"Tasks":null},
            {"Name":"b","Count":null,"Scaling":{"Min":3}}]}"#;
        for text in [job.to_owned(), format!(" {{\"Job\":{job}}}\r\n")] {
            assert_eq!(counts(&text, None).1, [1, 3]);
        }
    }

    #[test]
    fn keys_may_have_any_case_and_a_volume_without_a_type_is_a_host_volume() {
        let job = r#"{"job":{"id":"a","taskgroups":[{"COUNT":4,"volumes":{"D":{"source":"X","peralloc":true}}}]}}"#;
        assert_eq!(parse(job).unwrap().untyped().collect::<Vec<_>>(), ["D"]);
        let group = parse(job).unwrap().in_region(None).1.task_groups.remove(0);
        let volume = &group.volumes["D"];
        assert_eq!(
            (
                group.count,
                &*volume.kind,
                &*volume.source,
                volume.per_alloc
            ),
            (4, "host", "X", true)
        );
    }

    #[test]
    fn regions_set_the_counts_that_are_zero() {
        let job = |more: &str| {
            format!(r#"{{"ID":"a",{more}"TaskGroups":[{{"Count":0}},{{"Count":2}}]}}"#)
        };
        let regions =
            job(r#""Multiregion":{"Regions":[{"Name":"eu","Count":3},{"Name":"us","Count":5}]},"#);
        assert_eq!(counts(&regions, None), (Some("eu".into()), vec![3, 2]));
        assert_eq!(
            counts(&regions, Some("us")),
            (Some("us".into()), vec![5, 2])
        );
        assert_eq!(
            counts(&job(r#""Region":"global","#), Some("us")),
            (None, vec![0, 2])
        );
        assert_eq!(
            counts(&job(r#""Region":"eu","#), Some("us")).0.unwrap(),
            "eu"
        );
    }

    #[test]
    fn anything_else_is_refused_with_its_cause() {
        let with_group = |group: &str| format!("{{\"ID\":\"a\",\r\n\"TaskGroups\":[\n{group}]}}");
        for (text, expected) in [
            ("{\"ID\":".into(), "not valid JSON"),
            ("{}".into(), "needs ID and TaskGroups"),
            ("[]".into(), "needs ID and TaskGroups"),
            ("{\"job\":{\"web\":{}}}".into(), "needs ID and TaskGroups"),
            (
                with_group(r#"{"Count":100001}"#),
                "TaskGroups[0].Count: a count is at most 100000",
            ),
            (
                with_group(r#"{"count":"3"}"#),
                "TaskGroups[0].Count: invalid type: string",
            ),
            (with_group(r#"{"count":2,"COUNT":4}"#), "\"Count\" twice"),
            (
                with_group(r#"{"Volumes":[]}"#),
                "TaskGroups[0].Volumes: invalid type",
            ),
            (
                with_group(r#"{"Volumes":{"d":{}}}"#),
                "Volumes.d: missing field `Source`",
            ),
            (
                with_group(r#"{"Volumes":{"d":{"Type":"CSI","Source":"x"}}}"#),
                "Volumes.d.Type: unknown variant `CSI`, expected `csi` or `host`",
            ),
        ] {
            let error = parse(&text).unwrap_err();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
