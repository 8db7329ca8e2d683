//! Reads one namespace's lists in the order that the map depends on: volumes, jobs, allocations.
//! Then a volume that is created meanwhile, with its job, cannot look unused.
//!
//! A long list of volumes is begun first, and its first page says which volumes existed then. It is
//! read in full beside the jobs and allocations, and those are read again if it holds a younger
//! one.

use std::sync::Arc;

use serde::de::{DeserializeOwned, IgnoredAny};

use super::{allocations, permitted};
use crate::{
    base::error::Error,
    nomad::{AllocationStub, Client, CsiVolumeStub, DynamicHostVolume, JobStub, Page, ReadError},
    volumes::document::{Code, Warning},
};

const FIRST_PAGE: usize = 200;
const NIL_VOLUME: &str = "volume/host/00000000-0000-0000-0000-000000000000";

/// `None` for each that was denied.
pub struct Lists {
    pub csi: Option<Vec<CsiVolumeStub>>,
    pub dynamic: Option<Vec<DynamicHostVolume>>,
    /// False for a Nomad that has no dynamic host volumes. Their list is then empty.
    knows_dynamic: bool,
    pub jobs: Option<Vec<JobStub>>,
    pub allocations: Option<Vec<Arc<AllocationStub>>>,
}

impl Lists {
    pub fn is_all_denied(&self) -> bool {
        let has_dynamic = self.knows_dynamic && self.dynamic.is_some();
        self.csi.is_none() && self.jobs.is_none() && self.allocations.is_none() && !has_dynamic
    }

    pub fn has_no_work(&self) -> bool {
        self.jobs.as_ref().is_none_or(Vec::is_empty)
            && self.allocations.as_ref().is_none_or(Vec::is_empty)
    }

    pub fn denials(&self, namespace: &str) -> impl Iterator<Item = Warning> {
        let all = [
            (
                self.jobs.is_none(),
                Code::JobsUnreadable,
                "list-jobs",
                "which jobs want volumes",
            ),
            (
                self.allocations.is_none(),
                Code::AllocationsUnreadable,
                "read-job",
                "who uses or wants volumes",
            ),
            (
                self.csi.is_none(),
                Code::CsiVolumesUnreadable,
                "csi-list-volume",
                "which CSI volumes exist",
            ),
            (
                self.dynamic.is_none(),
                Code::HostVolumesUnreadable,
                "host-volume-read",
                "which dynamic host volumes exist",
            ),
        ];
        all.into_iter().filter(|(is_denied, ..)| *is_denied).map(move |(_, code, capability, question)| {
            let message = format!(
                "This token lacks {capability} in namespace {namespace:?}, so it cannot tell {question} there."
            );
            Warning::new(code, Some(namespace), message)
        })
    }
}

pub async fn read(client: &Client, namespace: &str) -> Result<Lists, Error> {
    let (csi, dynamic) = tokio::join!(
        begin(client, namespace, "csi"),
        begin_dynamic(client, namespace)
    );
    let knows_dynamic = !matches!(dynamic, Err(ReadError::NotFound));
    let nothing = Page {
        entries: Vec::new(),
        index: None,
        next_token: None,
    };
    let csi = permitted(csi)?;
    let dynamic = if knows_dynamic {
        permitted(dynamic)?
    } else {
        Some(nothing)
    };

    let users = async || {
        let jobs = permitted(client.list("jobs", &[("namespace", namespace)]).await)?;
        Ok((
            jobs,
            permitted(allocations::list(client, namespace, None).await)?,
        ))
    };
    let ((csi, csi_came_first), (dynamic, dynamic_came_first), found) = tokio::try_join!(
        finish(client, namespace, "csi", csi, |volume: &CsiVolumeStub| {
            volume.create_index
        }),
        finish(
            client,
            namespace,
            "host",
            dynamic,
            |volume: &DynamicHostVolume| volume.create_index
        ),
        users(),
    )?;
    let (jobs, allocations) = if csi_came_first && dynamic_came_first {
        found
    } else {
        users().await?
    };
    Ok(Lists {
        csi,
        dynamic,
        knows_dynamic,
        jobs,
        allocations,
    })
}

async fn begin<T: DeserializeOwned>(
    client: &Client,
    namespace: &str,
    kind: &str,
) -> Result<Page<T>, ReadError> {
    client
        .page(
            "volumes",
            &[
                ("type", kind),
                ("namespace", namespace),
                ("per_page", &FIRST_PAGE.to_string()),
            ],
        )
        .await
}

async fn begin_dynamic(
    client: &Client,
    namespace: &str,
) -> Result<Page<DynamicHostVolume>, ReadError> {
    let first = begin(client, namespace, "host").await?;
    // Without the capability the list is empty, not refused. Asking for one volume tells which.
    match client
        .get::<IgnoredAny>(NIL_VOLUME, &[("namespace", namespace)])
        .await
    {
        Ok(_) | Err(ReadError::NotFound) => Ok(first),
        Err(error) => Err(error),
    }
}

/// The whole list, and whether all of it is known to be as old as its first page.
async fn finish<T: DeserializeOwned>(
    client: &Client,
    namespace: &str,
    kind: &str,
    first: Option<Page<T>>,
    created: fn(&T) -> Option<u64>,
) -> Result<(Option<Vec<T>>, bool), Error> {
    let index = match first {
        // A gateway may drop the page token.
        Some(page) if page.next_token.is_some() || page.entries.len() == FIRST_PAGE => page.index,
        whole => return Ok((whole.map(|page| page.entries), true)),
    };
    let all: Option<Vec<T>> = permitted(
        client
            .list("volumes", &[("type", kind), ("namespace", namespace)])
            .await,
    )?;
    let is_old = |volume: &T| {
        created(volume)
            .zip(index)
            .is_some_and(|(created, index)| created <= index)
    };
    let came_first = all.iter().flatten().all(is_old);
    Ok((all, came_first))
}
