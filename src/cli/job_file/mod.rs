//! Reads a job that has not been submitted yet.

mod hcl;
mod json;
mod variables;

use std::{io::Read, path::Path};

pub use self::{json::JobFile, variables::Variables};
use crate::{base::text, nomad::Client};

/// `-` is standard input. HCL is turned into JSON by Nomad, in `namespace`.
pub async fn read(
    name: &str,
    variables: &Variables,
    client: &Client,
    namespace: &str,
) -> Result<JobFile, String> {
    let (text, label) = if name == "-" {
        let mut bytes = Vec::new();
        let input = std::io::stdin()
            .read_to_end(&mut bytes)
            .and_then(|_| text::decode(&bytes));
        (
            input.map_err(|error| format!("cannot read standard input: {error}"))?,
            "standard input",
        )
    } else {
        (text::read(Path::new(name))?, name)
    };
    let parsed = if text.trim().is_empty() {
        Err("is empty".into())
    } else if !text.trim_start().starts_with(['{', '[']) {
        hcl::to_json(&text, name, variables, client, namespace)
            .await
            .and_then(json::read)
    } else if variables.are_given() {
        Err("is JSON, which has no variables; --var and --var-file are for HCL".into())
    } else {
        json::parse(&text)
    };
    parsed.map_err(|problem| format!("{label} {problem}"))
}
