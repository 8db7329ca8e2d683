//! The volume map, and the delete guard.

mod document;
mod gather;
mod guard;
mod hint;
mod inventory;
mod join;
mod selection;
mod status;
#[cfg(test)]
mod tests;
mod users;

use std::sync::Arc;

use futures_util::{StreamExt, stream};

use self::inventory::Demand;
pub use self::{
    document::{Code, Kind, Row, Status, VolumeMap, Warning},
    guard::guard_delete,
    join::MAX_COUNT,
    selection::Selection,
};
use crate::{
    error::Error,
    lookup::{Cache, Lookups},
    nomad::{Client, Job, ReadError},
    resolve::escape,
};

const JOB_CACHE_BYTES: u64 = 16 << 20;
const DETAILS_AT_ONCE: usize = 8;

pub struct Mapper {
    lookups: Arc<Lookups>,
    jobs: Cache<gather::JobKey, Arc<Job>>,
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
        let mut inventory = self.gather(client, &selection.namespace).await?;
        let proposed = proposal.zip(selection.job.clone());
        let is_proposal = proposed.is_some();
        if let Some((job, id)) = proposed {
            inventory.jobs.retain(|demand| demand.id != id);
            inventory.jobs.push(Demand {
                namespace: selection.namespace.clone(),
                id,
                is_active: true,
                job: Arc::new(job),
            });
        }
        let (mut volumes, mut warnings) = join::join(&inventory, client.caller.region.as_deref());
        selection.apply(&mut volumes, &inventory);
        if is_proposal {
            // What only the running version uses says nothing about the new one.
            volumes.retain(|row| row.wanted_by.iter().any(|want| Some(&want.job_id) == selection.job.as_ref()));
        }
        if selection.wants_details() {
            let reads: Vec<_> = volumes.iter_mut().map(|row| add_csi_details(client, row)).collect();
            let failures: Vec<_> = stream::iter(reads).buffered(DETAILS_AT_ONCE).collect().await;
            warnings.extend(failures.into_iter().flatten());
        }
        Ok(VolumeMap { unmatched: selection.unmatched(&volumes, &inventory), volumes, warnings })
    }
}

async fn add_csi_details(client: &Client, row: &mut Row) -> Option<Warning> {
    let (id, namespace) = row.volume_id.as_ref().zip(row.namespace.as_deref()).filter(|_| row.kind == Kind::Csi)?;
    let cause = match client.get(&format!("volume/csi/{}", escape(id)), &[("namespace", namespace)]).await {
        Ok(details) => {
            row.csi = Some(details);
            return None;
        }
        Err(ReadError::Denied) => "this token lacks csi-read-volume".to_owned(),
        Err(ReadError::NotFound) => "Nomad answered 404".to_owned(),
        Err(ReadError::Failed(error)) => error.to_string(),
    };
    let message = format!("The details of CSI volume {id:?} could not be read: {cause}.");
    Some(Warning::new(Code::CsiDetailsUnreadable, Some(namespace), message))
}
