//! From findings to steps: the `nomad` commands that create a missing volume or remove an unused
//! one. It reads what those need: siblings to copy, plugins, nodes and the region's name.

mod commands;
mod model;
mod placement;
mod plugins;
mod siblings;

use std::collections::HashMap;

use self::{
    commands::{ClusterFlags, Context},
    model::Models,
};
pub use self::{
    commands::{Connection, Removal, Step},
    model::NamedPlugin,
};
use super::{
    explain::{Case, Findings},
    join::{Status, Volume},
    read::Gap,
};
use crate::base::error::Error;

/// How the commands are to be written.
pub struct Wishes {
    pub connection: Connection,
    /// For a volume that has no sibling to model it on.
    pub plugin: Option<NamedPlugin>,
    /// Has Nomad plan the node of each new host volume.
    pub plans_nodes: bool,
}

#[derive(Default)]
pub struct Advice {
    /// By the volume's position.
    pub steps: HashMap<usize, Step>,
    pub gaps: Vec<Gap>,
}

/// `refusal` says why no volume may be created, if none may.
pub async fn advise(
    case: Case<'_>,
    findings: &Findings,
    wishes: &Wishes,
    refusal: Option<&str>,
) -> Result<Advice, Error> {
    let client = case.reader.client;
    let mut models = Models::default();
    if let Some(named) = &wishes.plugin {
        models.of_named_plugin = plugins::find(client, named).await?;
    }
    let gets_step =
        |(_, volume): &(usize, &Volume)| matches!(volume.status, Status::Missing | Status::Unused);
    let subjects: Vec<_> = case.shown.selected().filter(gets_step).collect();
    if subjects.is_empty() {
        return Ok(Advice::default());
    }
    models.of_siblings = siblings::read(case).await;
    let (placements, gaps) =
        placement::choose(case, &models, wishes.plans_nodes && refusal.is_none()).await;
    let region = match &client.caller.region {
        Some(named) => Some(named.clone()),
        None => client.agents_region().await,
    };
    let connection = &wishes.connection;
    let upstream = connection
        .is_direct
        .then(|| client.upstreams.best_address());
    let context = Context {
        case,
        findings,
        models: &models,
        placements: &placements,
        cluster: ClusterFlags {
            connection,
            address: upstream.or(connection.address.clone()),
            region,
        },
        refusal,
    };
    let steps = subjects
        .into_iter()
        .map(|(position, volume)| (position, commands::step(position, volume, &context)));
    Ok(Advice {
        steps: steps.collect(),
        gaps,
    })
}
