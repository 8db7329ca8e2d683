//! Has Nomad turn a job in HCL into JSON.

use std::path::Path;

use serde_json::{json, value::RawValue};

use crate::{
    base::text,
    nomad::{Client, ReadError},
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

    /// Nomad's API takes one file of variables. A value is text, unless its variable is among the
    /// `structured`.
    fn to_file(&self, job: &str, structured: &[String]) -> Result<String, String> {
        let words: Vec<&str> = job
            .split(|c| !is_in_name(c))
            .filter(|word| !word.is_empty())
            .collect();
        let is_declared = |name: &str| {
            words
                .windows(2)
                .any(|pair| pair == ["variable", name] || pair == ["var", name])
        };
        // Nomad's API would ignore a mistyped name, and the check would pass on the default.
        let check = |name: &str| {
            if is_declared(name) {
                Ok(())
            } else {
                Err(format!("has no variable {name:?}"))
            }
        };
        let assignment = |name: &str, value: &str| {
            let is_hcl = structured.iter().any(|each| each == name);
            format!(
                "{name} = {}\n",
                if is_hcl {
                    value.into()
                } else {
                    literal(&json!(value).to_string())
                }
            )
        };
        let mut file: String = self
            .environment
            .iter()
            .filter(|(name, _)| is_declared(name))
            .map(|(name, value)| assignment(name, value))
            .collect();
        for name in &self.files {
            let text = text::read(Path::new(name))
                .map_err(|problem| format!("needs its variables, but {problem}"))?;
            if let Ok(values) = serde_json::from_str::<serde_json::Map<_, _>>(&text) {
                values.keys().try_for_each(|name| check(name))?;
                file.extend(
                    values
                        .iter()
                        .map(|(name, value)| format!("{name} = {}\n", literal(&value.to_string()))),
                );
            } else {
                names_set_in(&text).try_for_each(check)?;
                file += &(text + "\n");
            }
        }
        for flag in &self.flags {
            let (name, value) = flag
                .split_once('=')
                .ok_or("needs each --var written like count=3")?;
            check(name.trim())?;
            file += &assignment(name.trim(), value);
        }
        Ok(file)
    }
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || "_-".contains(c)
}

/// It stops at a heredoc or a block comment, where anything may look like an assignment.
fn names_set_in(file: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_isize;
    file.lines()
        .take_while(|line| !line.contains("<<") && !line.contains("/*"))
        .filter_map(move |line| {
            let name = line
                .split_once('=')
                .map(|(name, _)| name.trim())
                .filter(|name| depth == 0 && name.chars().all(is_in_name));
            depth += line.matches(['{', '[', '(']).count() as isize
                - line.matches(['}', ']', ')']).count() as isize;
            name
        })
}

/// JSON is valid HCL once its template markers are escaped.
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
    let mut structured = Vec::new();
    let mut file = variables.to_file(job, &structured)?;
    let cause = loop {
        let request = json!({ "JobHCL": job, "Variables": file, "Canonicalize": false });
        let error = match client
            .ask::<Box<RawValue>>(
                "jobs/parse",
                &[("namespace", namespace)],
                request.to_string(),
            )
            .await
        {
            Ok(json) => return Ok(json.get().into()),
            Err(ReadError::Denied(None)) => {
                break format!(
                    "this token lacks parse-job in namespace {namespace:?}; --namespace names another"
                );
            }
            Err(error) => error,
        };
        let error_answer = error
            .error_answer()
            .map_or("", |error_answer| &error_answer.text);
        if let Some(name) =
            variable_that_takes_no_text(error_answer).filter(|name| !structured.contains(name))
        {
            structured.push(name);
            file = variables.to_file(job, &structured)?;
        } else if set_aside_weaker(&mut file, error_answer).is_none() {
            break error.cause("parse-job");
        }
    };
    let files = variables
        .files
        .iter()
        .map(|file| format!(" -var-file {}", shell_word(file)));
    // A value may be a secret, so it is not repeated.
    let flags = variables.flags.iter().map(|flag| {
        format!(
            " -var {}=...",
            shell_word(flag.split('=').next().unwrap_or_default())
        )
    });
    let options = files.chain(flags).collect::<String>();
    let name = shell_word(if name == "-" { "JOB.hcl" } else { name });
    Err(format!(
        "could not be parsed by Nomad: {cause}. The nomad CLI can do more, such as file(): \
         nomad job run -output{options} {name} | nomad-enrich volumes --check --job-file -"
    ))
}

/// The `nomad` CLI reads a value as HCL only for a variable whose type is not text, and only Nomad
/// knows the types.
fn variable_that_takes_no_text(error_answer: &str) -> Option<String> {
    let (before, _) =
        error_answer.split_once(" is not compatible with the variable's type constraint")?;
    Some(before.rsplit(' ').next()?.into())
}

/// HCL refuses a variable that is set twice. Nomad's error says where the first setting is, and
/// renaming that one makes Nomad ignore it.
fn set_aside_weaker(file: &mut String, error_answer: &str) -> Option<()> {
    let (before, position) = error_answer.split_once("\" was already set at ")?;
    let name = before.rsplit('"').next()?;
    let line: usize = position
        .split_once(':')?
        .1
        .split_once(',')?
        .0
        .parse()
        .ok()?;
    let start: usize = file
        .split_inclusive('\n')
        .take(line.checked_sub(1)?)
        .map(str::len)
        .sum();
    let rest = file[start..].trim_start();
    let at = rest.starts_with(name).then_some(file.len() - rest.len())?;
    file.insert_str(at, &format!("overridden_{line}_"));
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_variable_is_refused() {
        let to_file = |flag: &str| {
            let variables = Variables {
                environment: Vec::new(),
                files: Vec::new(),
                flags: vec![flag.into()],
            };
            variables.to_file(
                "variable \"replicas\" {}\njob \"j\" { count = var.replicas }",
                &[],
            )
        };
        assert_eq!(to_file("replicas=5").unwrap(), "replicas = \"5\"\n");
        assert_eq!(to_file("count=5").unwrap_err(), "has no variable \"count\"");
        let file = "a = {\ninner = 1\n}\n# b = 1\n c=2\nd = <<END\ne = 1\nEND";
        assert_eq!(names_set_in(file).collect::<Vec<_>>(), ["a", "c"]);
    }
}
