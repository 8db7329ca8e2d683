//! Has Nomad turn a job in HCL into JSON.

use serde_json::{Value, json};

use super::Variables;
use crate::{
    nomad::{Client, ReadError},
    volumes::shell_word,
};

/// A job whose name is the value of its variable.
const PROBE: &str = "variable \"name\" { default = \"unset\" }\njob \"probe\" { name = var.name }";

/// An error goes on from the job file's name.
pub async fn to_json(
    job: &str,
    name: &str,
    variables: &Variables,
    client: &Client,
    namespace: &str,
) -> Result<Value, String> {
    let parse = async |job: &str, variables: &str| {
        let request = json!({ "JobHCL": job, "Variables": variables, "Canonicalize": false });
        let parsed = client
            .ask::<Value>(
                "jobs/parse",
                &[("namespace", namespace)],
                request.to_string(),
            )
            .await;
        parsed.map_err(|error| match error {
            ReadError::Denied(None) => {
                format!("this token lacks parse-job in namespace {namespace:?}; --namespace names another")
            }
            error => error.cause("parse-job"),
        })
    };
    let file = variables.to_file(job)?;
    let parsing = async {
        if !file.is_empty() && parse(PROBE, "name = \"set\"").await?["Name"] != "set" {
            return Err("before 1.6, its API ignores the values of variables".into());
        }
        parse(job, &file).await
    };
    parsing.await.map_err(|cause| {
        format!(
            "could not be parsed by Nomad: {cause}. The nomad CLI can do more, such as file(): {}",
            through_the_cli(name, variables)
        )
    })
}

fn through_the_cli(name: &str, variables: &Variables) -> String {
    let mut command = String::from("nomad job run -output");
    for file in &variables.files {
        command += &format!(" -var-file {}", shell_word(file));
    }
    for (name, _) in variables
        .flags
        .iter()
        .filter_map(|flag| flag.split_once('='))
    {
        // A value may be a secret, so it is not repeated.
        command += &format!(" -var {}=...", shell_word(name));
    }
    let name = shell_word(if name == "-" { "JOB.hcl" } else { name });
    format!("{command} {name} | nomad-enrich volumes --check --job-file -")
}
