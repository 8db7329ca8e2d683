//! Refuses to delete a dynamic host volume that has a user, or that a job needs. In doubt, it
//! refuses.

use std::sync::Arc;

use http::{HeaderMap, Uri};

use super::{
    commands::shell_word,
    document::Kind,
    inventory::Inventory,
    read::{self, allocations, jobs},
    wants::Wants,
};
use crate::{
    base::error::{Error, cause},
    field::lookup::Lookups,
    nomad::{Client, DynamicHostVolume, JobStub, ReadError, escape},
    wire::route::Query,
};

const SKIP_HEADER: &str = "X-Nomad-Enrich-Skip-Guard";

/// `Ok` lets the request go on. Every read is fresh: never cached, shared or stale.
/// `address` is where the caller reaches the proxy.
pub async fn guard_delete(
    client: Client,
    lookups: &Arc<Lookups>,
    uri: &Uri,
    headers: &HeaderMap,
    id: &str,
    address: Option<String>,
) -> Result<(), Error> {
    if headers.get(SKIP_HEADER).is_some_and(|value| value == "1") {
        return Ok(());
    }
    let namespace = Query::of(uri)
        .value("namespace")
        .unwrap_or("default".into());
    let volume: DynamicHostVolume = match client
        .get(
            &format!("volume/host/{}", escape(id)),
            &[("namespace", &namespace)],
        )
        .await
    {
        // Not forwarded: the delete might reach an upstream that does know the volume.
        Err(ReadError::NotFound) => {
            return Err(Error::NotFound(format!(
                "no such volume {id:?} in namespace {namespace:?}"
            )));
        }
        read => read.map_err(|error| refusal(error, "host-volume-read", &namespace))?,
    };

    let conflict = |why: &str| conflict(&volume, why, uri, address.as_deref());

    // Jobs come first, so that an allocation which starts meanwhile is in the list that follows.
    let stubs = client
        .list::<JobStub>("jobs", &[("namespace", &volume.namespace)])
        .await;
    // The wildcard silently leaves out what the token may not read, so the volume's own
    // namespace is asked by name.
    let refuse = |error| refusal(error, "read-job", &volume.namespace);
    let own = allocations::list(&client, &volume.namespace, None)
        .await
        .map_err(refuse)?;
    let on_node = format!("NodeID == {:?}", volume.node_id);
    let others = allocations::list(&client, "*", Some(&on_node))
        .await
        .map_err(refuse)?;
    let nearby = own.iter().chain(
        others
            .iter()
            .filter(|stub| stub.namespace != volume.namespace),
    );
    let nearby: Vec<_> = nearby
        .filter(|stub| stub.node_id == volume.node_id && stub.is_live())
        .collect();
    let (live, unresolved) = allocations::resolve(&client, lookups, nearby, false).await;

    let users = live.iter().filter(|live| {
        live.uses()
            .any(|(kind, name, _)| kind == Kind::Host && name == volume.name)
    });
    let users: Vec<String> = users
        .map(|live| format!("{} ({})", live.stub.id, live.stub.name))
        .collect();
    if !users.is_empty() {
        return Err(conflict(&format!(
            "in use by allocation {}",
            users.join(", ")
        )));
    }
    if let Some(stub) = unresolved.first() {
        return Err(cannot_tell(format!(
            "allocation {} could not be read",
            stub.id
        )));
    }

    let nodes = read::nodes(&client).await.map_err(cannot_tell)?;
    let mut inventory = Inventory {
        nodes,
        allocations: own,
        ..Inventory::default()
    };
    // A volume on a node that is down or gone serves no job, and must be deleted before it can be
    // replaced elsewhere.
    if inventory.nodes.is_some()
        && inventory
            .node(&volume.node_id)
            .is_none_or(|node| node.status == "down")
    {
        return Ok(());
    }
    let stubs = stubs.map_err(|error| refusal(error, "list-jobs", &volume.namespace))?;
    for job in jobs::read_all(&client, None, &volume.namespace, &stubs).await {
        inventory.jobs.push(job.map_err(refuse)?);
    }
    match groups_that_need(&volume.name, &inventory).join(", ") {
        groups if groups.is_empty() => Ok(()),
        groups => Err(conflict(&format!("needed by {groups}"))),
    }
}

/// Includes groups that could come to need it by themselves, such as through autoscaling.
fn groups_that_need(name: &str, inventory: &Inventory) -> Vec<String> {
    let wants = Wants::new(inventory);
    let mut groups = Vec::new();
    for job in &inventory.jobs {
        wants.each(job, |kind, pattern, want| {
            if kind == Kind::Host && pattern.covers(name) && (want.is_needed() || want.is_standby())
            {
                groups.push(format!("job {} (group {})", want.job_id, want.task_group));
            }
        });
    }
    groups.sort();
    groups.dedup();
    groups
}

/// `nomad volume delete` cannot send the header that skips the guard, so the text ends with a
/// command that can.
fn conflict(volume: &DynamicHostVolume, why: &str, uri: &Uri, address: Option<&str>) -> Error {
    let mut target = format!(
        "/v1/volume/host/{}?namespace={}",
        escape(&volume.id),
        escape(&volume.namespace)
    );
    for name in ["region", "force"] {
        target.extend(
            Query::of(uri)
                .value(name)
                .map(|value| format!("&{name}={}", escape(&value))),
        );
    }
    let address = address
        .map(|address| format!(" -address={}", shell_word(address)))
        .unwrap_or_default();
    let effect = if volume.plugin_id.is_empty() {
        "make Nomad forget it"
    } else {
        "delete it and its data"
    };
    // Without a terminal, `nomad operator api` would take the rest of a piped script for the
    // request's body.
    let command = format!(
        "nomad operator api{address} -X DELETE -H '{SKIP_HEADER}: 1' {} </dev/null",
        shell_word(&target)
    );
    Error::Conflict(format!(
        "host volume {} is {why}; stop that first, or to {effect} anyway, run: {command}",
        volume.name
    ))
}

fn refusal(error: ReadError, capability: &str, namespace: &str) -> Error {
    match error {
        ReadError::Denied(Some(refusal)) => Error::Forbidden(format!("not deleted: {refusal}")),
        ReadError::Denied(None) => Error::Forbidden(format!(
            "not deleted: to check that nothing uses or needs the volume, this token needs {capability} in namespace {namespace:?}"
        )),
        ReadError::NotFound => cannot_tell("Nomad answered 404"),
        ReadError::Failed(error) => cannot_tell(error),
    }
}

fn cannot_tell(why: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::GuardInDoubt(cause(why))
}
