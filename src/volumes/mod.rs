//! The volume map, and the delete guard.

mod catalog;
mod document;
mod guard;
mod hint;
mod indexes;
mod inventory;
mod join;
mod problems;
mod read;
mod selection;
mod status;
#[cfg(test)]
mod tests;
mod wants;

use std::sync::Arc;

use self::{
    document::CsiDetails,
    read::{evidence::Reader, jobs::JobCache},
};
pub use self::{
    document::{Code, Kind, Row, Status, VolumeMap, Warning},
    guard::guard_delete,
    selection::Selection,
    wants::MAX_COUNT,
};
use crate::{
    error::Error,
    lookup::{Cache, Lookups},
    nomad::{Client, Job},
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
        let mut map = join::join(&inventory, client.caller.region.as_deref());
        let VolumeMap { volumes, warnings, .. } = &mut map;
        selection.apply(volumes, &inventory);
        warnings
            .extend(selection.unmatched(volumes, &inventory).map(|message| Warning::new(Code::NoMatch, None, message)));

        let shows_csi = |row: &Row| selection.wants_details() && row.kind == Kind::Csi;
        let evidence = Reader { client, inventory: &inventory, rows: volumes, warnings }.read(shows_csi).await;
        problems::add_from_evidence(volumes, &inventory, &evidence);
        for (position, details) in evidence.details {
            let row = &mut volumes[position];
            row.csi = shows_csi(row).then_some(CsiDetails {
                plugin_id: details.plugin_id,
                external_id: details.external_id,
                schedulable: details.schedulable,
                context: details.context,
            });
        }
        Ok(map)
    }
}
