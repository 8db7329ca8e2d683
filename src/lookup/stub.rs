//! An allocation without its job, and which other allocation's job may speak for it. Pure.

use std::sync::Arc;

use crate::{
    nomad::{self, AllocationStub, Group},
    resolve::{Field, Placement},
    splice::{self, Fact, Shape},
};

/// What tells one state of an allocation's job from the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Revision {
    JobVersion(u64),
    /// Events carry no job version.
    AllocModifyIndex(u64),
}

impl Revision {
    pub fn of(allocation: &splice::Allocation) -> Option<Self> {
        let kind = if allocation.shape == Shape::Event { Self::AllocModifyIndex } else { Self::JobVersion };
        allocation.number(Fact::Revision).map(kind)
    }
}

#[derive(Debug)]
pub struct Stub {
    pub id: String,
    pub revision: Revision,
    pub create_index: u64,
    name: String,
    namespace: String,
    node_id: String,
    job_id: String,
    task_group: String,
}

/// Namespace, job and version. Over time it is not unique: a purged job starts again at 0.
pub type JobVersion = (String, String, u64);

pub struct Resolved {
    pub field: Field,
    pub group: Arc<Group>,
}

impl Stub {
    pub fn scanned(allocation: &splice::Allocation) -> Option<Self> {
        let text = |fact| allocation.text(fact).map(String::from);
        Some(Self {
            id: text(Fact::Id)?,
            revision: Revision::of(allocation)?,
            create_index: allocation.number(Fact::CreateIndex)?,
            name: text(Fact::Name)?,
            namespace: text(Fact::Namespace)?,
            node_id: text(Fact::NodeId)?,
            job_id: text(Fact::JobId)?,
            task_group: text(Fact::TaskGroup)?,
        })
    }

    pub fn listed(stub: &AllocationStub) -> Self {
        let AllocationStub { id, name, namespace, node_id, job_id, job_version, task_group, create_index, .. } =
            stub.clone();
        Self {
            id,
            revision: Revision::JobVersion(job_version),
            create_index,
            name,
            namespace,
            node_id,
            job_id,
            task_group,
        }
    }

    /// Roughly its size in memory.
    pub fn weight(&self) -> usize {
        let texts = [&self.id, &self.name, &self.namespace, &self.node_id, &self.job_id, &self.task_group];
        size_of::<Self>() + texts.iter().map(|text| text.len() + 16).sum::<usize>()
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn job_version(&self) -> Option<JobVersion> {
        let Revision::JobVersion(version) = self.revision else { return None };
        Some((self.namespace.clone(), self.job_id.clone(), version))
    }

    /// Whether `full` shows this allocation's state (`Equal`), a later one or an earlier one.
    pub fn compare(&self, full: &nomad::Allocation) -> Option<std::cmp::Ordering> {
        match self.revision {
            Revision::JobVersion(version) => full.job.version.map(|full| full.cmp(&version)),
            Revision::AllocModifyIndex(index) => Some(full.alloc_modify_index.cmp(&index)),
        }
    }

    /// Whether this stub has the job of `sibling`, which has the same [`JobVersion`].
    ///
    /// One created before that job belongs to a purged predecessor. One created after the sibling
    /// might belong to a successor.
    pub fn shares_job_with(&self, sibling: &nomad::Allocation) -> bool {
        sibling.job.create_index.is_some_and(|job| (job..=sibling.create_index).contains(&self.create_index))
    }

    pub fn resolve(&self, job: &nomad::Job, region: Option<&str>) -> Option<Arc<Resolved>> {
        let group = job.task_groups.iter().find(|group| group.name == self.task_group)?.clone();
        let placement = Placement { name: &self.name, namespace: &self.namespace, node_id: &self.node_id };
        Some(Arc::new(Resolved { field: Field::new(&group.volumes, &placement, region), group }))
    }
}
