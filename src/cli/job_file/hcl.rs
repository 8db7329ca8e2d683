//! Has Nomad turn a job in HCL into JSON.

use std::path::Path;

use serde_json::{json, value::RawValue};

use crate::{
    error::with_causes,
    nomad::{Client, ReadError},
    text,
    volumes::shell_word,
};

/// From weakest to strongest, as in the `nomad` CLI.
pub struct Variables {
    /// From `NOMAD_VAR_` variables, without that prefix.
    pub environment: Vec<(String, String)>,
    pub files: Vec<String>,
    /// Each is `NAME=VALUE`.
    pub flags: Vec<String>,
}

impl Variables {
    pub fn are_given(&self) -> bool {
        !self.files.is_empty() || !self.flags.is_empty()
    }

    /// Nomad's API takes one file of variables.
    fn to_file(&self, job: &str) -> Result<String, String> {
        let is_declared = |name: &str| {
            !name.is_empty() && job.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)).any(|word| word == name)
        };
        let mut file: String = self
            .environment
            .iter()
            .filter(|(name, _)| is_declared(name))
            .map(|(name, value)| assignment(name, value))
            .collect();
        for name in &self.files {
            let text = text::read(Path::new(name)).map_err(|problem| format!("needs its variables, but {problem}"))?;
            match serde_json::from_str::<serde_json::Map<_, _>>(&text) {
                Ok(values) => file
                    .extend(values.iter().map(|(name, value)| format!("{name} = {}\n", literal(&value.to_string())))),
                Err(_) => file += &(text + "\n"),
            }
        }
        for flag in &self.flags {
            // Nomad's API would ignore a mistyped name, and the check would pass on the default.
            match flag.split_once('=').map(|(name, value)| (name.trim(), value)) {
                Some((name, value)) if is_declared(name) => file += &assignment(name, value),
                Some((name, _)) => return Err(format!("has no variable {name:?}")),
                None => return Err("needs each --var written like count=3".into()),
            }
        }
        Ok(file)
    }
}

/// A list or an object goes as it was written. Nomad converts text to a number or a boolean itself.
fn assignment(name: &str, value: &str) -> String {
    let value =
        if value.trim_start().starts_with(['[', '{']) { value.into() } else { literal(&json!(value).to_string()) };
    format!("{name} = {value}\n")
}

/// JSON is HCL, but for templates.
fn literal(json: &str) -> String {
    json.replace("${", "$${").replace("%{", "%%{")
}

pub async fn to_json(
    job: &str,
    name: &str,
    variables: &Variables,
    client: &Client,
    namespace: &str,
) -> Result<String, String> {
    let mut file = variables.to_file(job)?;
    let cause = loop {
        let request = json!({ "JobHCL": job, "Variables": file, "Canonicalize": false });
        match client.ask::<Box<RawValue>>("jobs/parse", &[("namespace", namespace)], request.to_string()).await {
            Ok(json) => return Ok(json.get().into()),
            Err(ReadError::Failed(error)) if set_aside_weaker(&mut file, &with_causes(&error)).is_some() => {}
            Err(error) => break error.cause("parse-job"),
        }
    };
    let files = variables.files.iter().map(|file| format!(" -var-file {}", shell_word(file)));
    // A value may be a secret, so it is not repeated.
    let flags = variables
        .flags
        .iter()
        .map(|flag| format!(" -var {}=...", shell_word(flag.split('=').next().unwrap_or_default())));
    let (options, name) =
        (files.chain(flags).collect::<String>(), shell_word(if name == "-" { "JOB.hcl" } else { name }));
    Err(format!(
        "could not be parsed by Nomad: {cause}. The nomad CLI can do more, such as file(): \
         nomad job run -output{options} {name} | nomad-enrich volumes --check --job-file -"
    ))
}

/// One file may not set a variable twice. Nomad says where the first setting is, and ignores it under another name.
fn set_aside_weaker(file: &mut String, complaint: &str) -> Option<()> {
    let (before, place) = complaint.split_once("\" was already set at ")?;
    let name = before.rsplit('"').next()?;
    let line: usize = place.split_once(':')?.1.split_once(',')?.0.parse().ok()?;
    let start: usize = file.split_inclusive('\n').take(line.checked_sub(1)?).map(str::len).sum();
    let rest = file[start..].trim_start();
    let at = rest.starts_with(name).then_some(file.len() - rest.len())?;
    file.insert_str(at, &format!("overridden_{line}_"));
    Some(())
}
