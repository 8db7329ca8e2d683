//! The volume map, and the delete guard.
//!
//! A map is made in this order: read everything, give each volume its status, apply the filters,
//! and then look into the rows that are left.

mod advice;
mod catalog;
mod commands;
mod coverage;
mod document;
mod drain;
mod endpoint;
mod guard;
mod hint;
mod indexes;
mod inventory;
mod join;
mod judge;
mod locations;
mod model;
mod placement;
mod problems;
pub mod prometheus;
mod proposal;
mod read;
mod relations;
mod scheduler;
mod selection;
mod status;
#[cfg(test)]
mod tests;
mod timestamp;
mod version;
mod view;
mod wants;

use std::sync::Arc;

#[cfg(test)]
pub use self::status::Verdict;
pub use self::{
    commands::{Connection, script, shell_word},
    document::{Code, Kind, Row, VolumeMap},
    endpoint::Maps,
    guard::guard_delete,
    model::NamedPlugin,
    proposal::Proposal,
    selection::{PARAMETERS, Selection, parse_statuses},
    status::Status,
    timestamp::Timestamp,
    version::{Tag, Version},
    wants::MAX_COUNT,
};
use self::{
    document::{CsiDetails, known},
    inventory::Inventory,
    locations::Locations,
    read::{history, jobs::JobCache, reader::Reader},
    scheduler::{evaluations, plans::Document},
};
use crate::{
    base::error::Error,
    field::lookup::Lookups,
    nomad::{Client, VolumeDetails},
};

pub struct Mapper {
    lookups: Arc<Lookups>,
    jobs: JobCache,
}

impl Mapper {
    pub fn new(lookups: Arc<Lookups>) -> Self {
        Self {
            lookups,
            jobs: JobCache::new(),
        }
    }

    pub fn drop_expired(&self) {
        self.jobs.drop_expired();
    }

    /// `proposal` is a job that is about to be submitted. It takes the place of the selected job.
    pub async fn map(
        &self,
        client: &Client,
        selection: &Selection,
        proposal: Option<Proposal>,
    ) -> Result<VolumeMap, Error> {
        let mut inventory = self.gather(client, selection).await?;
        let mut document = None;
        if let Some((proposal, id)) = proposal.zip(selection.job.as_deref()) {
            inventory.propose(&selection.namespace, id, proposal.job);
            document = Some(proposal.document);
        }
        let mut map = self.select(client, &inventory, selection).await;
        map.warnings.extend(proposal::moved_replicas(&inventory));
        history::add_last_users(
            client,
            &self.lookups,
            &inventory,
            &mut map.volumes,
            selection.is_narrow(),
        )
        .await;
        let locations = Locations::new(&inventory);
        add_problems(
            client,
            &mut map,
            &inventory,
            &locations,
            selection,
            document.as_ref(),
        )
        .await;
        for row in &mut map.volumes {
            row.notes.is_selected &= selection.admits(row.status());
        }
        if selection.wants_commands() {
            advice::add_commands(
                client,
                &mut map,
                &inventory,
                &locations,
                selection,
                document.as_ref(),
            )
            .await?;
        }

        let VolumeMap {
            volumes,
            warnings,
            drain,
            ..
        } = &mut map;
        volumes.retain(|row| row.notes.is_selected);
        drain::mark_known(volumes, &locations, &inventory);
        if selection.is_drain {
            let check = drain::Check {
                inventory: &inventory,
                nodes: view::nodes(selection, &inventory),
            };
            let may_plan = selection.asks_scheduler
                && warnings.iter().all(|warning| warning.code != Code::NoMatch);
            *drain = Some(
                check
                    .run(may_plan.then_some(client), volumes, &locations, warnings)
                    .await,
            );
        }
        warnings.sort();
        warnings.dedup();
        Ok(map)
    }

    /// Joins, and applies the filters. The `job` filter adds that job's former volumes, and `node`
    /// the volumes that the servers have forgotten.
    async fn select(
        &self,
        client: &Client,
        inventory: &Inventory,
        selection: &Selection,
    ) -> VolumeMap {
        let region = client.caller.region.as_deref();
        let mut joined = join::join(inventory, region);
        let mut warnings = Vec::new();
        if selection.job.is_some() {
            warnings = history::mark_former_volumes(
                client,
                &self.lookups,
                inventory,
                selection,
                &mut joined.rows,
            )
            .await;
        }
        if selection.node.is_some() {
            joined.rows.extend(catalog::forgotten(inventory, region));
        }
        let mut map = view::select(joined, inventory, selection);
        map.warnings.extend(warnings);
        map
    }
}

/// Adds the problems, and whatever else takes reads beyond the lists.
async fn add_problems(
    client: &Client,
    map: &mut VolumeMap,
    inventory: &Inventory,
    locations: &Locations<'_>,
    selection: &Selection,
    job_file: Option<&Document>,
) {
    let VolumeMap {
        volumes: rows,
        warnings,
        ..
    } = map;
    let tries = evaluations::read(client, rows, warnings).await;
    let mut refusals: Vec<_> = tries
        .iter()
        .filter_map(evaluations::LatestTry::refusal)
        .collect();
    refusals.extend(proposal::without_a_node(rows, locations, inventory));
    if selection.asks_scheduler
        && let Some(document) = job_file
        && let Some(job) = inventory.proposed()
    {
        match proposal::plan(client, job, document, rows).await {
            // The file may fix what keeps the registered job waiting, so its plan replaces that
            // job's refusals.
            Ok(planned) => {
                refusals.retain(|refusal| !job.owns(&refusal.group));
                refusals.extend(planned);
            }
            Err(warning) => warnings.push(warning),
        }
    }

    let lacks_details = |row: &Row| {
        selection.is_narrow()
            && row.notes.is_selected
            && (row.kind == Kind::Csi || row.host_path.is_none())
    };
    let evaluations = tries.iter().map(|latest| &latest.evaluation).collect();
    let evidence = Reader {
        client,
        inventory,
        rows,
        evaluations,
        warnings,
    }
    .read(lacks_details)
    .await;
    for (&position, details) in &evidence.details {
        add_details(&mut rows[position], details, inventory, selection);
    }
    problems::add(rows, inventory, locations, &evidence, &refusals);
}

fn add_details(
    row: &mut Row,
    details: &VolumeDetails,
    inventory: &Inventory,
    selection: &Selection,
) {
    if judge::needs_document(row, &inventory.coverage) {
        row.notes.has_document = true;
        row.notes.claims = details.allocations.len() as u64;
        row.verdict = judge::of_existing(row, &inventory.coverage);
    }
    row.host_path = known(&details.host_path).or(row.host_path.take());
    row.capacity_bytes = Some(details.capacity).filter(|&bytes| bytes > 0);
    if selection.wants_details() && row.kind == Kind::Csi {
        row.csi = Some(CsiDetails {
            plugin_id: details.plugin_id.clone(),
            external_id: details.external_id.clone(),
            schedulable: details.schedulable,
            context: details.context.clone(),
        });
    }
}
