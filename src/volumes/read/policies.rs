//! Whether a token reads the jobs of every namespace. No list tells, so its policies have to.

use serde::Deserialize;

use crate::{
    base::error::with_causes,
    nomad::{Client, ReadError, escape},
};

/// A token with more roles and policies than this is not worth the reads.
const MAX_READS: usize = 10;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Token {
    #[serde(rename = "AccessorID")]
    accessor_id: String,
    #[serde(rename = "Type")]
    kind: String,
    policies: Option<Vec<String>>,
    roles: Option<Vec<Link>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Link {
    #[serde(rename = "ID", default)]
    id: String,
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Role {
    policies: Vec<Link>,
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
        Ok(token) => rules(client, token)
            .await
            .is_some_and(|rules| covers_all(&rules)),
        Err(ReadError::Failed(error)) => with_causes(&error).contains("ACL support disabled"),
        Err(_) => false,
    }
}

async fn rules(client: &Client, token: Token) -> Option<Vec<Rule>> {
    let mut policies = token.policies.unwrap_or_default();
    let roles = token.roles.unwrap_or_default();
    for link in roles.iter().take(MAX_READS) {
        let role: Role = client
            .get(&format!("acl/role/{}", escape(&link.id)), &[])
            .await
            .ok()?;
        policies.extend(role.policies.into_iter().map(|policy| policy.name));
    }
    if roles.len() + policies.len() > MAX_READS {
        return None;
    }
    let mut rules = Vec::new();
    for name in policies {
        let policy: Policy = client
            .get(&format!("acl/policy/{}", escape(&name)), &[])
            .await
            .ok()?;
        rules.extend(policy.rules.namespaces.unwrap_or_default());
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
