//! Refuses to delete a dynamic host volume that has a user, or that a job needs. In doubt, it
//! refuses.

use std::{collections::BTreeSet, sync::Arc};

use http::{HeaderMap, Uri};

use super::{
    join::{self, Volume},
    quote::shell_word,
    read::{self, Gap, Part, Reader, Scope, Snapshot, allocations, jobs},
};
use crate::{
    base::error::Error,
    field::lookup::Lookups,
    nomad::{Client, DynamicHostVolume, HOST, JobStub, Node, ReadError, escape},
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
    let read = client
        .host_volume::<DynamicHostVolume>(&namespace, id)
        .await;
    // Not forwarded: the delete might reach an upstream that does know the volume.
    let volume = read
        .map_err(|error| refusal(error, "host-volume-read", &namespace))?
        .ok_or_else(|| {
            Error::NotFound(format!("no such volume {id:?} in namespace {namespace:?}"))
        })?;

    let reader = Reader {
        client: &client,
        lookups,
        uses_cache: false,
    };
    let snapshot = read_around(reader, &volume).await?;
    let volumes = join::join(&snapshot, 0).volumes;
    let found = volumes.iter().find(|each| each.id == Some(&volume.id));
    let is_node_away = snapshot.is_gone(&volume.node_id)
        || snapshot
            .node(&volume.node_id)
            .is_some_and(|node| node.status == "down");
    if let Some(why) = found.and_then(|found| objection(found, is_node_away)) {
        return Err(conflict(&volume, &why, uri, address.as_deref()));
    }
    let parts: &[Part] = if is_node_away {
        &[Part::Allocations]
    } else {
        &[Part::Allocations, Part::Jobs]
    };
    match snapshot.gaps.find(parts, &Scope::CLUSTER) {
        Some(gap) if gap.is_refusal => Err(Error::Forbidden(format!("not deleted. {}", gap.cause))),
        Some(gap) => Err(cannot_tell(&gap.cause)),
        None => Ok(()),
    }
}

/// A volume on a node that is down or gone serves no job, and must be deleted before it can be
/// replaced elsewhere.
fn objection(volume: &Volume, is_node_away: bool) -> Option<String> {
    let users: Vec<String> = join::distinct(&volume.users)
        .map(|user| format!("{} ({})", user.id, user.name))
        .collect();
    if !users.is_empty() {
        return Some(format!("in use by allocation {}", users.join(", ")));
    }
    // This includes groups that could come to need it by themselves, such as through autoscaling.
    let wants = volume
        .wants
        .iter()
        .filter(|want| !is_node_away && (want.is_needed() || want.is_standby()));
    let groups: BTreeSet<String> = wants
        .map(|want| format!("job {} (group {})", want.job_id, want.task_group))
        .collect();
    (!groups.is_empty()).then(|| format!("needed by {}", Vec::from_iter(groups).join(", ")))
}

/// Reads the volume's node, and the namespaces whose jobs could get the volume.
async fn read_around(reader: Reader<'_>, volume: &DynamicHostVolume) -> Result<Snapshot, Error> {
    let client = reader.client;
    let home = &*volume.namespace;
    let refuse = |error| refusal(error, "read-job", home);
    let mut snapshot = Snapshot::default();
    match read::nodes(client).await {
        Ok(nodes) => snapshot.nodes = nodes,
        Err(ReadError::Denied(_)) => snapshot.gaps.add(Gap::new(Part::Nodes, Scope::CLUSTER, "")),
        Err(error) => return Err(refuse(error)),
    }
    // Another namespace's job can borrow the volume only beside one of its own.
    if snapshot
        .node(&volume.node_id)
        .is_none_or(Node::lends_volumes)
    {
        let on_node = [
            ("type", HOST),
            ("namespace", "*"),
            ("node_id", &volume.node_id),
        ];
        snapshot.dynamic = client.list("volumes", &on_node).await.map_err(refuse)?;
    }
    snapshot
        .dynamic
        .retain(|other| other.node_id == volume.node_id && other.id != volume.id);
    snapshot.dynamic.push(volume.clone());
    let namespaces: BTreeSet<_> = snapshot
        .dynamic
        .iter()
        .map(|each| each.namespace.clone())
        .collect();

    let mut listed_jobs = Vec::new();
    for namespace in &namespaces {
        // Jobs come first, so that an allocation which starts meanwhile is in the list that follows.
        let stubs = client
            .list::<JobStub>("jobs", &[("namespace", namespace)])
            .await;
        match allocations::list(client, namespace, None).await {
            Err(ReadError::Denied(None)) if namespace != home => continue,
            read => snapshot.allocations.extend(read.map_err(refuse)?),
        }
        match stubs {
            Ok(stubs) => listed_jobs.extend(stubs.into_iter().map(|stub| (&**namespace, stub))),
            Err(error) => {
                let scope = Scope::namespace(namespace);
                snapshot.gaps.add(Gap::of_read(
                    Part::Jobs,
                    scope,
                    "The jobs",
                    "list-jobs",
                    &error,
                ));
            }
        }
    }
    // The wildcard silently leaves out what the token may not read, so it only adds to the above.
    let on_node = format!("NodeID == {:?}", volume.node_id);
    let others = allocations::list(client, "*", Some(&on_node))
        .await
        .map_err(refuse)?;
    let others = others
        .into_iter()
        .filter(|stub| !namespaces.contains(&stub.namespace));
    snapshot.allocations.extend(others);
    allocations::add_live(reader, &mut snapshot, |stub| stub.node_id == volume.node_id).await;
    jobs::add(reader, &mut snapshot, &listed_jobs).await;
    Ok(snapshot)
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
    let effect = if volume.is_only_registered(volume.host_path.as_deref()) {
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
        other => cannot_tell(&other.cause(capability)),
    }
}

fn cannot_tell(why: &str) -> Error {
    Error::BadAnswer(format!(
        "not deleted: cannot tell whether the volume is used or needed: {why}"
    ))
}
