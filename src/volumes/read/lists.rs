//! Reads one namespace's lists as if in the order that the map depends on: volumes, jobs,
//! allocations. Then a volume that is created meanwhile, with its job, cannot look unused.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use serde::de::IgnoredAny;

use super::{Gap, Part, Scope, Snapshot, allocations};
use crate::{
    base::error::Error,
    nomad::{
        AllocationStub, CSI, Client, CsiVolumeStub, DynamicHostVolume, HOST, JobStub, ReadError,
    },
};

const NIL_ID: &str = "00000000-0000-0000-0000-000000000000";

type List<T> = Result<Vec<T>, ReadError>;

pub struct Lists<'a> {
    pub namespace: &'a str,
    csi: List<CsiVolumeStub>,
    dynamic: List<DynamicHostVolume>,
    pub jobs: List<JobStub>,
    allocations: List<Arc<AllocationStub>>,
}

pub async fn read<'a>(client: &Client, namespace: &'a str) -> Lists<'a> {
    let of_csi = [("type", CSI), ("namespace", namespace)];
    let here = [("namespace", namespace)];
    let index_of_jobs = async || client.index_of("jobs", &here).await.ok().flatten();
    let users = async || {
        (
            client.list("jobs", &here).await,
            allocations::list(client, namespace, None).await,
        )
    };

    // Reading them side by side takes a quarter off a large map's time.
    let before = index_of_jobs().await;
    let (csi, dynamic, early) = tokio::join!(
        client.list("volumes", &of_csi),
        host_volumes(client, namespace),
        OptionFuture::from(before.is_some().then(&users)),
    );
    let of_csi = csi
        .iter()
        .flatten()
        .map(|volume: &CsiVolumeStub| volume.create_index);
    let mut ages = of_csi.chain(dynamic.iter().flatten().map(|volume| volume.modify_index));
    let are_older = ages.all(|age| age > 0 && Some(age) <= before);
    let (jobs, allocations) = match early {
        Some(found) if are_older || index_of_jobs().await == before => found,
        _ => users().await,
    };
    Lists {
        namespace,
        csi,
        dynamic,
        jobs,
        allocations,
    }
}

async fn host_volumes(client: &Client, namespace: &str) -> List<DynamicHostVolume> {
    let volumes = client
        .list("volumes", &[("type", HOST), ("namespace", namespace)])
        .await?;
    if volumes.is_empty() {
        // Without the capability the list is empty, not refused. Asking for one volume tells which.
        client.host_volume::<IgnoredAny>(namespace, NIL_ID).await?;
    }
    Ok(volumes)
}

impl Lists<'_> {
    fn errors(&self) -> [Option<&ReadError>; 4] {
        [
            self.csi.as_ref().err(),
            self.dynamic.as_ref().err(),
            self.jobs.as_ref().err(),
            self.allocations.as_ref().err(),
        ]
    }

    /// The errors that are neither a denial nor a 404.
    pub fn failures(&self) -> impl Iterator<Item = &Error> {
        self.errors().into_iter().filter_map(|error| match error? {
            ReadError::Failed(error) => Some(error),
            _ => None,
        })
    }

    pub fn are_all_unread(&self) -> bool {
        self.errors().iter().all(Option::is_some)
    }

    pub fn have_no_work(&self) -> bool {
        self.jobs.iter().all(Vec::is_empty) && self.allocations.iter().all(Vec::is_empty)
    }

    /// Returns the jobs that are to be read.
    pub fn add_to(self, snapshot: &mut Snapshot) -> Vec<JobStub> {
        let namespace = self.namespace;
        let about = [
            (Part::CsiVolumes, "The CSI volumes", "csi-list-volume"),
            (
                Part::HostVolumes,
                "The dynamic host volumes",
                "host-volume-read",
            ),
            (Part::Jobs, "The jobs", "list-jobs"),
            (
                Part::Allocations,
                "The users and jobs of volumes",
                "read-job",
            ),
        ];
        for ((part, what, capability), error) in about.into_iter().zip(self.errors()) {
            if let Some(error) = error.filter(|error| !matches!(error, ReadError::Unsupported)) {
                snapshot.gaps.add(Gap::of_read(
                    part,
                    Scope::namespace(namespace),
                    what,
                    capability,
                    error,
                ));
            }
        }
        // Cached jobs may be shown only where the allocations have just proven read-job.
        let jobs = self.jobs.ok().filter(|_| self.allocations.is_ok());
        snapshot.namespaces.push(namespace.into());
        snapshot.csi.extend(self.csi.unwrap_or_default());
        snapshot.dynamic.extend(self.dynamic.unwrap_or_default());
        snapshot
            .allocations
            .extend(self.allocations.unwrap_or_default());
        jobs.unwrap_or_default()
    }
}
