//! Gathers a job's variables into the one file that Nomad's API takes. Pure, but for reading files.

use std::{collections::BTreeMap, path::Path};

use hcl_edit::{
    Span,
    expr::Expression,
    structure::{Body, Structure},
};
use serde_json::{Map, Value};

use crate::base::text;

/// From weakest to strongest, as in the `nomad` CLI.
#[derive(Default)]
pub struct Variables {
    /// From `NOMAD_VAR_` variables, without that prefix.
    pub environment: Vec<(String, String)>,
    pub files: Vec<String>,
    /// Each is `NAME=VALUE`.
    pub flags: Vec<String>,
}

/// How the `nomad` CLI reads a variable's value from a flag or from the environment.
#[derive(Clone, Copy)]
enum Syntax {
    Text,
    Hcl,
}

impl Variables {
    pub fn are_given(&self) -> bool {
        !self.files.is_empty() || !self.flags.is_empty()
    }

    /// An error goes on from the job file's name.
    pub fn to_file(&self, job: &str) -> Result<String, String> {
        if !self.are_given() && self.environment.is_empty() {
            return Ok(String::new());
        }
        let declared = declarations(&parse(job)?);
        // Nomad's API would ignore a mistyped name, and the check would pass on the default.
        let syntax_of = |name: &str| {
            declared
                .get(name)
                .copied()
                .ok_or(format!("has no variable {name:?}"))
        };
        let mut values = BTreeMap::new();
        for (name, value) in &self.environment {
            if let Ok(syntax) = syntax_of(name) {
                values.insert(name.clone(), to_hcl(name, value, syntax)?);
            }
        }
        for path in &self.files {
            let text = text::read(Path::new(path))
                .map_err(|problem| format!("needs its variables, but {problem}"))?;
            let assignments = assignments(&text)
                .map_err(|problem| format!("needs its variables, but {path} {problem}"))?;
            for (name, value) in assignments {
                syntax_of(&name)?;
                values.insert(name, value);
            }
        }
        for flag in &self.flags {
            let (name, value) = flag
                .split_once('=')
                .ok_or("needs each --var written like count=3")?;
            let name = name.trim();
            values.insert(name.into(), to_hcl(name, value, syntax_of(name)?)?);
        }
        Ok(values
            .iter()
            .map(|(name, value)| format!("{name} = {value}\n"))
            .collect())
    }
}

/// The error leaves the line's text out, because that may hold a secret.
fn parse(hcl: &str) -> Result<Body, String> {
    hcl_edit::parser::parse_body(hcl).map_err(|error| {
        format!(
            "is not valid HCL at line {}: {}",
            error.location().line(),
            error.message()
        )
    })
}

/// A variable without a type has that of its default.
fn declarations(job: &Body) -> BTreeMap<String, Syntax> {
    let of_type = |kind: &Expression| match kind.as_variable().map(|name| name.as_str()) {
        Some("string" | "number") => Syntax::Text,
        _ => Syntax::Hcl,
    };
    let of_default = |default: &Expression| match default {
        Expression::Array(_)
        | Expression::Object(_)
        | Expression::ForExpr(_)
        | Expression::Null(_) => Syntax::Hcl,
        _ => Syntax::Text,
    };
    let mut declared = BTreeMap::new();
    for block in job.get_blocks("variable") {
        let value = |key| {
            block
                .body
                .get_attribute(key)
                .map(|attribute| &attribute.value)
        };
        let syntax = value("type")
            .map(of_type)
            .or(value("default").map(of_default));
        declared.extend(
            block
                .labels
                .first()
                .map(|name| (name.as_str().into(), syntax.unwrap_or(Syntax::Text))),
        );
    }
    for short in job
        .get_blocks("variables")
        .flat_map(|block| block.body.attributes())
    {
        declared.insert(short.key.as_str().into(), of_default(&short.value));
    }
    declared
}

/// The names in a file of variables, each with its value in HCL.
fn assignments(file: &str) -> Result<Vec<(String, String)>, String> {
    if file.trim_start().starts_with('{') {
        let values: Map<String, Value> =
            serde_json::from_str(file).map_err(|error| format!("is not valid JSON: {error}"))?;
        return Ok(values
            .into_iter()
            .map(|(name, value)| (name, literal(&value)))
            .collect());
    }
    let assignment = |structure: &Structure| {
        let attribute = structure.as_attribute()?;
        Some((
            attribute.key.as_str().into(),
            file.get(attribute.value.span()?)?.into(),
        ))
    };
    let assignments: Option<_> = parse(file)?.iter().map(assignment).collect();
    assignments.ok_or("has a block; write each variable like count = 3".into())
}

fn to_hcl(name: &str, value: &str, syntax: Syntax) -> Result<String, String> {
    match syntax {
        Syntax::Text => Ok(literal(&value.into())),
        Syntax::Hcl if value.trim().parse::<Expression>().is_ok() => Ok(value.trim().into()),
        Syntax::Hcl => Err(format!(
            "needs the value of {name:?} in HCL, as its type is not text"
        )),
    }
}

/// JSON is valid HCL once its template markers are escaped.
fn literal(json: &Value) -> String {
    json.to_string().replace("${", "$${").replace("%{", "%%{")
}

#[cfg(test)]
mod tests {
    use super::*;

    const JOB: &str = "variable \"replicas\" {}\nvariables {\n  zones = []\n}\n# variable \"count\"\njob \"j\" {}";

    fn to_file(file: &str, flag: &str) -> Result<String, String> {
        let path = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&path, file).unwrap();
        let variables = Variables {
            environment: vec![("other".into(), "x".into())],
            files: vec![path.path().display().to_string()],
            flags: vec![flag.into()],
        };
        variables.to_file(JOB)
    }

    #[test]
    fn the_strongest_value_counts_in_the_syntax_of_its_type() {
        assert_eq!(
            to_file("replicas = 1", "replicas=5").unwrap(),
            "replicas = \"5\"\n"
        );
        assert_eq!(
            to_file("replicas = <<END\nzones = 1\nEND\n", "zones=[1]").unwrap(),
            "replicas = <<END\nzones = 1\nEND\nzones = [1]\n"
        );
        assert!(
            to_file("", "zones=[]\nreplicas = 9")
                .unwrap_err()
                .contains("in HCL")
        );
    }

    #[test]
    fn a_mistyped_variable_is_refused_wherever_it_stands() {
        assert_eq!(
            to_file("", "count=5").unwrap_err(),
            "has no variable \"count\""
        );
        for before in [
            "/* note */",
            "# (",
            "zones = <<END\nx\nEND",
            "zones = \"[\"\r",
        ] {
            let error = to_file(&format!("{before}\ncount = 3\n"), "replicas=1").unwrap_err();
            assert_eq!(error, "has no variable \"count\"", "{before}");
        }
    }
}
