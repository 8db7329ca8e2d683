//! Reads a job that has not been submitted yet.

use std::{io::Read, path::Path};

use serde_json::Value;

use crate::{nomad::Job, text, volumes::MAX_COUNT};

/// `-` is standard input.
pub fn read(name: &str) -> Result<Job, String> {
    if name != "-" {
        return parse(&text::read(Path::new(name))?, name).map_err(|problem| format!("{name} {problem}"));
    }
    let mut bytes = Vec::new();
    let input = std::io::stdin().read_to_end(&mut bytes).and_then(|_| text::decode(&bytes));
    let input = input.map_err(|error| format!("cannot read standard input: {error}"))?;
    parse(&input, "JOB.hcl").map_err(|problem| format!("standard input {problem}"))
}

fn parse(text: &str, name: &str) -> Result<Job, String> {
    if text.trim().is_empty() {
        return Err("is empty".into());
    }
    if !text.trim_start().starts_with(['{', '[']) {
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || "./_-".contains(c));
        let name = if is_plain { name.to_owned() } else { format!("'{}'", name.replace('\'', r"'\''")) };
        return Err(format!(
            "is not JSON. If it is HCL, run: nomad job run -output {name} | nomad-enrich volumes --check --job-file -"
        ));
    }
    let mut document: Value = serde_json::from_str(text).map_err(|error| format!("is not valid JSON: {error}"))?;
    let document = document.get_mut("Job").map(Value::take).unwrap_or(document);
    let is_object = document.is_object();
    let mut job: Job = serde_json::from_value(document).map_err(|error| format!("is not a Nomad job: {error}"))?;
    job.id = job.id.filter(|id| !id.is_empty()).or(job.name.clone());
    // Otherwise any JSON at all would pass as a job that misses nothing.
    if !is_object || job.id.is_none() || job.task_groups.is_empty() {
        return Err("is not a Nomad job: it needs ID and TaskGroups, as `nomad job run -output` writes them".into());
    }
    for group in &job.task_groups {
        if group.count() > MAX_COUNT {
            return Err(format!("gives group {:?} a count above {MAX_COUNT}", group.name));
        }
        if let Some((alias, _)) =
            group.volumes.iter().find(|(_, request)| crate::volumes::Kind::parse(&request.kind).is_none())
        {
            return Err(format!("gives volume {alias:?} a type other than csi or host"));
        }
    }
    Ok(job)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_may_be_wrapped_and_leave_things_out() {
        let job = r#"{"ID":"web","Namespace":null,"TaskGroups":[{"Name":"a","Count":null,"Volumes":null,"Tasks":null},
            {"Name":"b","Count":null,"Scaling":{"Min":3}}]}"#;
        for text in [job.to_owned(), format!(" {{\"Job\":{job}}}\r\n")] {
            let counts: Vec<u64> = parse(&text, "f").unwrap().task_groups.iter().map(|group| group.count()).collect();
            assert_eq!(counts, [1, 3]);
        }
    }

    #[test]
    fn anything_else_is_refused_with_its_cause() {
        for (text, expected) in [
            ("job \"web\" {}", "nomad job run -output 'my job.hcl' |"),
            (" \n", "is empty"),
            ("{\"ID\":", "not valid JSON"),
            ("{}", "needs ID and TaskGroups"),
            ("{\"job\":{\"web\":{}}}", "needs ID and TaskGroups"),
            (r#"{"ID":"a","TaskGroups":[{"Name":"g","Count":100001}]}"#, "count above"),
            (
                r#"{"ID":"a","TaskGroups":[{"Name":"g","Volumes":{"d":{"Type":"CSI","Source":"x"}}}]}"#,
                "type other than",
            ),
        ] {
            let error = parse(text, "my job.hcl").unwrap_err();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
