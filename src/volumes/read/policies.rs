//! Whether a token reads the jobs of every namespace. No list tells, so its policies have to.

use serde::Deserialize;

use crate::nomad::{Client, ReadError, escape, read_each};

/// A token with more policies than this is not worth the reads.
const MAX_POLICIES: usize = 64;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Token {
    #[serde(rename = "AccessorID")]
    accessor_id: String,
    #[serde(rename = "Type")]
    kind: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PolicyStub {
    name: String,
}

#[derive(Deserialize)]
struct Policy {
    #[serde(rename = "RulesJSON")]
    rules: Rules,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Rules {
    namespaces: Option<Vec<Rule>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Rule {
    name: String,
    capabilities: Vec<String>,
}

/// It is also false where the policies cannot be read.
pub async fn sees_every_namespace(client: &Client) -> bool {
    match client.get::<Token>("acl/token/self", &[]).await {
        Ok(token) if token.kind == "management" || token.accessor_id == "acls-disabled" => true,
        Err(ReadError::Failed(error)) if error.to_string().contains("ACL support disabled") => true,
        // A workload identity has policies, though it is no token.
        _ => rules(client).await.is_some_and(|rules| covers_all(&rules)),
    }
}

async fn rules(client: &Client) -> Option<Vec<Rule>> {
    let policies: Vec<PolicyStub> = match client.get("acl/policy/self", &[]).await {
        Ok(policies) => policies,
        // That route came with Nomad 1.10.2, and needs a token. This one lists the caller's own too.
        Err(_) => client.get("acl/policies", &[]).await.ok()?,
    };
    if policies.len() > MAX_POLICIES {
        return None;
    }
    let read = |policy: PolicyStub| async move {
        let path = format!("acl/policy/{}", escape(&policy.name));
        client.get::<Policy>(&path, &[]).await
    };
    let mut rules = Vec::new();
    for policy in read_each(policies.into_iter().map(read)).await {
        rules.extend(policy.ok()?.rules.namespaces.unwrap_or_default());
    }
    Some(rules)
}

/// A narrower rule replaces the wildcard's, and rules for the same name add up.
fn covers_all(rules: &[Rule]) -> bool {
    let grants = |name: &str, capability: &str| {
        rules.iter().any(|rule| {
            rule.name == name && rule.capabilities.iter().any(|each| each == capability)
        })
    };
    let reads_jobs =
        |name: &str| grants(name, "list-jobs") && grants(name, "read-job") && !grants(name, "deny");
    reads_jobs("*") && rules.iter().all(|rule| reads_jobs(&rule.name))
}
