//! Refuses to delete a dynamic host volume that has a user. In doubt, it refuses.

use std::sync::Arc;

use http::{HeaderMap, Uri};

use super::{document::Kind, users};
use crate::{
    error::Error,
    lookup::Lookups,
    nomad::{Caller, Client, DynamicHostVolume, ReadError},
    resolve::escape,
    route::Query,
    upstream::Upstreams,
};

const SKIP_HEADER: &str = "X-Nomad-Enrich-Skip-Guard";

/// `Ok` lets the request go on. Every read is fresh: never cached, shared or stale.
pub async fn guard_delete(
    upstreams: &Arc<Upstreams>,
    lookups: &Arc<Lookups>,
    uri: &Uri,
    headers: &HeaderMap,
    id: &str,
) -> Result<(), Error> {
    if headers.get(SKIP_HEADER).is_some_and(|value| value == "1") {
        return Ok(());
    }
    let client = Client { upstreams: upstreams.clone(), caller: Caller::of(uri, headers) };
    let namespace = Query::of(uri).value("namespace").unwrap_or("default".into());
    let volume: DynamicHostVolume =
        match client.get(&format!("volume/host/{}", escape(id)), &[("namespace", &namespace)]).await {
            // Not forwarded: the delete might reach an upstream that does know the volume.
            Err(ReadError::NotFound) => {
                return Err(Error::NotFound(format!("no such volume {id:?} in namespace {namespace:?}")));
            }
            read => read.map_err(|error| refusal(error, "host-volume-read", &namespace))?,
        };

    // The wildcard silently leaves out what the token may not read, so the volume's own
    // namespace is asked by name.
    let on_node = format!("NodeID == {:?}", volume.node_id);
    let list = async |namespace| {
        users::list(&client, namespace, Some(&on_node))
            .await
            .map_err(|error| refusal(error, "read-job", &volume.namespace))
    };
    let mut allocations = list(&volume.namespace).await?;
    allocations.extend(list("*").await?.into_iter().filter(|stub| stub.namespace != volume.namespace));
    allocations.retain(|stub| stub.node_id == volume.node_id);
    let (live, unresolved) = users::resolve(&client, lookups, &allocations, false).await;

    let users = live.iter().filter(|live| live.uses().any(|(kind, name, _)| kind == Kind::Host && name == volume.name));
    let users: Vec<String> = users.map(|live| format!("{} ({})", live.stub.id, live.stub.name)).collect();
    if !users.is_empty() {
        return Err(Error::Conflict(format!(
            "host volume {} is in use by allocation {}; stop it first, or send {SKIP_HEADER}: 1 to delete its data anyway",
            volume.name,
            users.join(", ")
        )));
    }
    match unresolved.first() {
        Some(stub) => Err(cannot_tell(&format!("allocation {} could not be read", stub.id))),
        None => Ok(()),
    }
}

fn refusal(error: ReadError, capability: &str, namespace: &str) -> Error {
    match error {
        ReadError::Denied => Error::Forbidden(format!(
            "not deleted: to check that the volume has no user, this token needs {capability} in namespace {namespace:?}"
        )),
        ReadError::NotFound => cannot_tell("Nomad answered 404"),
        ReadError::Failed(error) => cannot_tell(&error.to_string()),
    }
}

fn cannot_tell(cause: &str) -> Error {
    Error::BadAnswer(format!("not deleted: cannot tell whether the volume has a user: {cause}"))
}
