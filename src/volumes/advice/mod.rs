//! Reads what the printed commands need: siblings to copy, plugins, nodes and the region's name.

mod models;
mod plugins;

use futures_util::{StreamExt, stream::FuturesUnordered};

use super::{
    commands::{self, ClusterFlags, Context},
    document::{Row, VolumeMap},
    inventory::Inventory,
    locations::Locations,
    model::Models,
    placement::{self, Request},
    scheduler::plans::Document,
    selection::Selection,
};
use crate::{base::error::Error, nomad::Client};

pub async fn add_commands(
    client: &Client,
    map: &mut VolumeMap,
    inventory: &Inventory,
    locations: &Locations<'_>,
    selection: &Selection,
    job_file: Option<&Document>,
) -> Result<(), Error> {
    let mut models = Models::default();
    if let Some(named) = &selection.plugin {
        models.of_named_plugin = plugins::find(client, named, inventory).await?;
    }
    if !map.volumes.iter().any(Row::gets_command) {
        return Ok(());
    }
    models.siblings = models::read(client, &map.volumes).await;
    let has_failed_read = map.has_failed_read();
    let request = Request {
        client,
        inventory,
        locations,
        selection,
        job_file,
        models: &models,
        rows: &map.volumes,
    };
    let placements = placement::choose(request, &mut map.warnings).await;
    let region = region(client).await;
    let cluster = ClusterFlags::new(
        &selection.connection,
        client.upstreams.best_address(),
        region,
    );
    let context = Context {
        inventory,
        models: &models,
        placements: &placements,
        cluster,
        has_failed_read,
    };
    commands::add(&mut map.volumes, &context);
    Ok(())
}

/// The region that the caller named, or else the agent's own.
async fn region(client: &Client) -> Option<String> {
    if client.caller.region.is_some() {
        return client.caller.region.clone();
    }
    let mut regions: Vec<String> = client.get("regions", &[]).await.ok()?;
    if regions.len() == 1 {
        return regions.pop();
    }
    // Any token may ask for a leader, and the agent's own region is the one with the agent's
    // leader.
    let own: String = client.get("status/leader", &[]).await.ok()?;
    let leader_of = async |region: String| {
        (
            client
                .get::<String>("status/leader", &[("region", &region)])
                .await,
            region,
        )
    };
    let mut answers: FuturesUnordered<_> = regions.into_iter().map(&leader_of).collect();
    while let Some((leader, region)) = answers.next().await {
        if leader.is_ok_and(|leader| leader == own) {
            return Some(region);
        }
    }
    None
}
