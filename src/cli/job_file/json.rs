//! Reads a job in JSON as Nomad does: keys in any letter case, and `null` for what is left out.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};

use crate::{
    nomad::{Group, HOST, Job, Requests, Scaling, VolumeRequest},
    volumes::{Kind, MAX_COUNT},
};

#[derive(Debug)]
pub struct JobFile {
    pub id: String,
    pub namespace: Option<String>,
    region: Option<String>,
    /// Of a `multiregion` block, each with its count.
    pub regions: Vec<(String, u64)>,
    groups: Vec<Group>,
    /// All of it, for Nomad to plan.
    pub document: Map<String, Value>,
}

impl JobFile {
    /// The aliases of volumes without a type. They are checked as host volumes, though Nomad drops
    /// them.
    pub fn untyped(&self) -> impl Iterator<Item = &String> {
        self.groups
            .iter()
            .flat_map(|group| &group.volumes)
            .filter(|(_, request)| request.kind.is_empty())
            .map(|(alias, _)| alias)
    }

    /// The region to check and the job as it would run there, given the region that was asked for.
    pub fn in_region(mut self, asked: Option<String>) -> (Option<String>, Job) {
        let mut region = match self.region {
            // The file beats the flag, and Nomad takes a job's "global" for the region of the agent
            // that gets it.
            Some(name) if name == "global" => None,
            in_file => in_file.or(asked.clone()),
        };
        let listed = |wanted: &Option<String>| {
            self.regions
                .iter()
                .find(|(name, _)| Some(name) == wanted.as_ref())
        };
        if let Some((name, count)) = listed(&asked).or(listed(&region)).or(self.regions.first()) {
            region = Some(name.clone());
            self.groups
                .iter_mut()
                .filter(|group| group.count == 0)
                .for_each(|group| group.count = *count);
        }
        let requests = self
            .groups
            .iter_mut()
            .flat_map(|group| group.volumes.values_mut());
        requests
            .filter(|request| request.kind.is_empty())
            .for_each(|request| request.kind = HOST.into());
        (
            region,
            Job {
                task_groups: self.groups.into_iter().map(Arc::new).collect(),
                ..Job::default()
            },
        )
    }
}

/// A value, with its file and key for error messages.
#[derive(Clone)]
struct JsonValue<'a> {
    file: &'a str,
    json: &'a str,
    key: String,
}

type Members<'a> = BTreeMap<String, &'a RawValue>;

impl<'a> JsonValue<'a> {
    fn inner(&self, key: &str, value: &'a RawValue) -> Self {
        Self {
            json: value.get(),
            key: key.into(),
            ..*self
        }
    }

    fn wrong(&self, expected: &str) -> String {
        let before = &self.file[..self.json.as_ptr().addr() - self.file.as_ptr().addr()];
        format!(
            "has a wrong value at line {}: {:?} must be {expected}",
            before.matches('\n').count() + 1,
            self.key
        )
    }

    fn read<T: Deserialize<'a>>(&self, expected: &str) -> Result<T, String> {
        serde_json::from_str(self.json).map_err(|_| self.wrong(expected))
    }

    /// In Go, the last of several spellings wins.
    fn member(&self, key: &str) -> Result<Option<Self>, String> {
        let members: Members = self.read("an object")?;
        let spellings = members
            .into_iter()
            .filter(|(name, value)| name.eq_ignore_ascii_case(key) && value.get() != "null");
        Ok(spellings
            .max_by_key(|(_, value)| value.get().as_ptr())
            .map(|(name, value)| self.inner(&name, value)))
    }

    fn text(&self, key: &str) -> Result<Option<String>, String> {
        let text = self
            .member(key)?
            .map(|value| value.read::<String>("text"))
            .transpose()?;
        Ok(text.filter(|text| !text.is_empty()))
    }

    fn switch(&self, key: &str) -> Result<bool, String> {
        self.member(key)?
            .map_or(Ok(false), |value| value.read("true or false"))
    }

    fn count(&self, key: &str) -> Result<Option<u64>, String> {
        let expected = format!("a whole number from 0 to {MAX_COUNT}");
        let read = |value: Self| {
            Some(value.read(&expected)?)
                .filter(|&count| count <= MAX_COUNT)
                .ok_or_else(|| value.wrong(&expected))
        };
        self.member(key)?.map(read).transpose()
    }

    fn list(&self, key: &str) -> Result<Vec<Self>, String> {
        let Some(list) = self.member(key)? else {
            return Ok(Vec::new());
        };
        Ok(list
            .read::<Vec<&RawValue>>("a list")?
            .into_iter()
            .map(|value| list.inner(&list.key, value))
            .collect())
    }
}

pub fn parse(file: &str) -> Result<JobFile, String> {
    // Otherwise any JSON at all would pass as a job that misses nothing.
    let not_a_job = || {
        "is not a Nomad job: it needs ID and TaskGroups, as `nomad job run -output` writes them"
            .to_owned()
    };
    let json = serde_json::from_str::<&RawValue>(file)
        .map_err(|error| format!("is not valid JSON: {error}"))?
        .get();
    let root = JsonValue {
        file,
        json,
        key: "Job".into(),
    };
    let job = root.member("Job").map_err(|_| not_a_job())?.unwrap_or(root);

    let id = job
        .text("ID")?
        .or(job.text("Name")?)
        .ok_or_else(not_a_job)?;
    let groups: Vec<Group> = job
        .list("TaskGroups")?
        .iter()
        .map(group)
        .collect::<Result<_, _>>()?;
    if groups.is_empty() {
        return Err(not_a_job());
    }
    let regions = job
        .member("Multiregion")?
        .map_or(Ok(Vec::new()), |block| block.list("Regions"))?;
    let region = |region: &JsonValue| {
        Ok((
            region
                .text("Name")?
                .ok_or_else(|| region.wrong("a list of regions with a Name"))?,
            region.count("Count")?.unwrap_or(0),
        ))
    };
    let regions = regions.iter().map(region).collect::<Result<_, String>>()?;
    let document = job.read("an object")?;
    Ok(JobFile {
        id,
        namespace: job.text("Namespace")?,
        region: job.text("Region")?,
        regions,
        groups,
        document,
    })
}

fn group(group: &JsonValue) -> Result<Group, String> {
    let scaling = group.member("Scaling")?;
    let least = scaling
        .as_ref()
        .map_or(Ok(None), |scaling| scaling.count("Min"))?;
    let scaling = scaling.as_ref().map(self::scaling).transpose()?;
    let mut volumes = Requests::new();
    if let Some(all) = group.member("Volumes")? {
        for (alias, value) in all
            .read::<Members>("an object")?
            .into_iter()
            .filter(|(_, value)| value.get() != "null")
        {
            volumes.insert(alias.clone(), request(&all.inner(&alias, value))?);
        }
    }
    let name = group.text("Name")?.unwrap_or_default();
    let count = group.count("Count")?.or(least).unwrap_or(1);
    Ok(Group {
        name: name.into(),
        count,
        volumes,
        scaling,
        ..Group::default()
    })
}

fn scaling(block: &JsonValue) -> Result<Scaling, String> {
    let enabled = block
        .member("Enabled")?
        .map_or(Ok(true), |value| value.read("true or false"))?;
    let max = block
        .member("Max")?
        .map_or(Ok(0), |value| value.read("a whole number"))?;
    Ok(Scaling { enabled, max })
}

fn request(volume: &JsonValue) -> Result<VolumeRequest, String> {
    let kind = volume.text("Type")?.unwrap_or_default();
    if let Some(written) = volume.member("Type")?
        && !kind.is_empty()
        && Kind::parse(&kind).is_none()
    {
        return Err(written.wrong("\"csi\" or \"host\""));
    }
    Ok(VolumeRequest {
        kind,
        source: volume
            .text("Source")?
            .ok_or_else(|| volume.wrong("a volume with a Source"))?,
        per_alloc: volume.switch("PerAlloc")?,
        read_only: volume.switch("ReadOnly")?,
        sticky: volume.switch("Sticky")?,
        access_mode: volume.text("AccessMode")?,
        attachment_mode: volume.text("AttachmentMode")?,
    })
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
        let job = r#"{"job":{"id":"a","taskgroups":[{"count":2,"COUNT":4,"volumes":{"D":{"source":"X","peralloc":true}}}]}}"#;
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
                "line 3: \"Count\" must be a whole number from 0 to 100000",
            ),
            (
                with_group(r#"{"count":"3"}"#),
                "line 3: \"count\" must be a whole number",
            ),
            (
                with_group(r#"{"Volumes":[]}"#),
                "line 3: \"Volumes\" must be an object",
            ),
            (
                with_group(r#"{"Volumes":{"d":{}}}"#),
                "\"d\" must be a volume with a Source",
            ),
            (
                with_group("{\"Volumes\":{\"d\":{\n\"Type\":\"CSI\",\"Source\":\"x\"}}}"),
                "line 4: \"Type\" must be \"csi\" or \"host\"",
            ),
        ] {
            let error = parse(&text).unwrap_err();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
