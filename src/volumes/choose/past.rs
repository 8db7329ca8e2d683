//! Reads the past that a filter asks about: what an ended allocation used, and what a job had in
//! earlier versions.

use std::sync::Arc;

use super::{Filter, matcher};
use crate::{
    nomad::{Group, Job, ReadError, VolumeRequest},
    volumes::{
        join::Volume,
        read::{
            Gap, GroupId, JobState, Part, Reader, ResolvedAllocation, Scope, Snapshot, allocations,
            jobs,
        },
    },
};

#[derive(Default)]
pub struct Past {
    /// The ended allocations that the `alloc` filter names.
    pub ended: Vec<ResolvedAllocation>,
    /// What the job of the `job` filter has asked for, as far as Nomad remembers.
    former: Vec<(GroupId, VolumeRequest)>,
    pub gaps: Vec<Gap>,
}

impl Past {
    pub async fn read(
        reader: Reader<'_>,
        snapshot: &Snapshot,
        volumes: &[Volume<'_>],
        filter: &Filter,
    ) -> Self {
        let mut named = matcher::allocations(filter, snapshot);
        named.retain(|stub| !stub.is_live());
        let (ended, unread) = allocations::resolve(reader, named).await;
        let gaps = unread.iter().map(|stub| allocations::gap(stub)).collect();
        let mut past = Self {
            ended,
            gaps,
            former: Vec::new(),
        };

        let has_history = |job: &&JobState| filter.job.is_some() && job.spec.version > Some(0);
        for job in snapshot.each_job().filter(has_history) {
            if filter.includes_job(&job.namespace, &job.id)
                && volumes.iter().any(|volume| is_left(volume, &job.namespace))
            {
                past.add_former(job, former_groups(reader, snapshot, job).await);
            }
        }
        past
    }

    fn add_former(&mut self, job: &JobState, groups: Result<Vec<Arc<Group>>, ReadError>) {
        match groups {
            Ok(groups) => {
                for group in groups {
                    self.former.extend(
                        group
                            .volumes
                            .values()
                            .map(|request| (job.group_id(&group), request.clone())),
                    );
                }
            }
            Err(error) => {
                let what = format!("The versions of job {:?}", job.id);
                self.gaps.push(Gap::of_read(
                    Part::Evidence,
                    Scope::job(&job.namespace, &job.id),
                    &what,
                    "read-job",
                    &error,
                ));
            }
        }
    }

    /// For a volume that nothing asks for, the group of the selected job that had it before.
    pub fn former_owner(&self, volume: &Volume) -> Option<&GroupId> {
        let had_it = |(group, request): &&(GroupId, VolumeRequest)| {
            let has_name = match request.per_alloc {
                true => volume.index.is_some() && volume.source == request.source,
                false => volume.name == request.source,
            };
            has_name && request.kind == volume.kind.name() && is_left(volume, &group.namespace)
        };
        self.former.iter().find(had_it).map(|(group, _)| group)
    }
}

fn is_left(volume: &Volume, namespace: &str) -> bool {
    volume.exists()
        && !volume.is_forgotten()
        && !volume.is_asked_for()
        && volume.is_open_to(namespace)
}

/// Nomad keeps a few versions of a job, and an allocation can outlive its version.
async fn former_groups(
    reader: Reader<'_>,
    snapshot: &Snapshot,
    job: &JobState,
) -> Result<Vec<Arc<Group>>, ReadError> {
    let reading = || jobs::versions(reader.client, &job.namespace, &job.id);
    let versions: Vec<Job> = jobs::unless_purged(reader.client, &job.namespace, &job.id, reading)
        .await?
        .unwrap_or_default();
    let of_job = snapshot
        .allocations
        .iter()
        .filter(|stub| stub.namespace == job.namespace && stub.job_id == job.id);
    let older = of_job.filter(|stub| {
        versions
            .iter()
            .all(|job| job.version != Some(stub.job_version))
    });
    let (resolved, _) = allocations::resolve(reader, older.collect()).await;
    let mut groups: Vec<Arc<Group>> = versions
        .into_iter()
        .flat_map(|job| job.task_groups)
        .collect();
    groups.extend(resolved.into_iter().map(|resolved| resolved.group));
    groups.dedup_by(|one, other| Arc::ptr_eq(one, other));
    Ok(groups)
}
