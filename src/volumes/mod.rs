//! The volume map, and the delete guard.

mod catalog;
mod commands;
mod document;
mod guard;
mod hint;
mod indexes;
mod inventory;
mod join;
mod problems;
pub mod prometheus;
mod read;
mod selection;
mod status;
#[cfg(test)]
mod tests;
mod version;
mod wants;

use std::sync::Arc;

pub use self::{
    commands::{script, shell_word},
    document::{Code, Kind, Row, Status, VolumeMap, Warning},
    guard::guard_delete,
    selection::{Selection, parse_statuses},
    version::Version,
    wants::MAX_COUNT,
};
use self::{
    document::{CsiDetails, known},
    read::{evidence::Reader, history, jobs::JobCache, models},
};
use crate::{
    error::Error,
    lookup::{Cache, Lookups},
    nomad::{Client, Job, VolumeDetails},
};

const JOB_CACHE_BYTES: u64 = 16 << 20;

pub struct Mapper {
    lookups: Arc<Lookups>,
    jobs: JobCache,
}

impl Mapper {
    pub fn new(lookups: Arc<Lookups>) -> Self {
        Self { lookups, jobs: Cache::new(JOB_CACHE_BYTES) }
    }

    pub fn drop_expired(&self) {
        self.jobs.drop_expired();
    }

    /// `proposal` is a job that is about to be submitted. It takes the place of the selected job.
    pub async fn map(&self, client: &Client, selection: &Selection, proposal: Option<Job>) -> Result<VolumeMap, Error> {
        let inventory = self.gather(client, selection, proposal).await?;
        let mut map = join::join(&inventory, client.caller.region.as_deref(), selection.is_drain);
        let VolumeMap { volumes, warnings, .. } = &mut map;
        warnings.extend(selection.apply(volumes, &inventory).map(|message| Warning::new(Code::NoMatch, None, message)));

        let lacks_details = |row: &Row| selection.is_narrow() && (row.kind == Kind::Csi || row.host_path.is_none());
        let evidence = Reader { client, inventory: &inventory, rows: volumes, warnings }.read(lacks_details).await;
        problems::add_from_evidence(volumes, &inventory, &evidence);
        evidence
            .details
            .into_iter()
            .for_each(|(position, details)| add_details(&mut volumes[position], details, selection));
        history::add_last_users(client, &self.lookups, &inventory, volumes, selection.is_narrow()).await;

        if (selection.has_commands || selection.job.is_some() || selection.volume.is_some())
            && volumes.iter().any(commands::applies_to)
        {
            let (models, region) = (&models::read(client, volumes).await, models::region(client).await);
            let context = commands::Context {
                inventory: &inventory,
                models,
                region: region.as_deref(),
                has_failed_read: !warnings.is_empty(),
            };
            commands::add(volumes, &context);
        }
        Ok(map)
    }
}

fn add_details(row: &mut Row, details: VolumeDetails, selection: &Selection) {
    row.host_path = known(&details.host_path).or(row.host_path.take());
    row.capacity_bytes = Some(details.capacity).filter(|&bytes| bytes > 0);
    let VolumeDetails { plugin_id, external_id, schedulable, context, .. } = details;
    row.csi = (selection.wants_details() && row.kind == Kind::Csi).then_some(CsiDetails {
        plugin_id,
        external_id,
        schedulable,
        context,
    });
}
