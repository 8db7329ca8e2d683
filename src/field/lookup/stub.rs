//! An allocation without its job. Pure.

use std::{borrow::Cow, cmp::Ordering};

use smol_str::SmolStr;

use crate::{
    field::{
        allocation::{self, capture},
        resolve::{self, AllocationInfo},
        splice::Object,
    },
    nomad::{self, AllocationStub, Job},
};

/// What tells one state of a job from the next.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Revision {
    JobVersion(u64),
    /// Events carry no job version.
    AllocModifyIndex(u64),
    /// Nor does the list of jobs.
    JobModifyIndex(u64),
}

/// The stubs that one lookup may answer for: those of one job version, or one event's allocation.
/// Over time a job version is not unique, because a purged job starts again at 0.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Family {
    pub namespace: SmolStr,
    pub id: SmolStr,
    pub revision: Revision,
}

#[derive(Clone)]
pub struct Stub<'a> {
    pub id: Cow<'a, str>,
    pub revision: Revision,
    pub create_index: u64,
    pub evaluation: Cow<'a, str>,
    /// It is from an event that tells of the scheduler's write, and not of a client's.
    pub is_planned: bool,
    job_id: Cow<'a, str>,
    pub info: AllocationInfo<'a>,
}

impl<'a> Stub<'a> {
    pub fn scanned(object: &'a Object) -> Option<Self> {
        let revision = if allocation::has_shape(object, &allocation::EVENT) {
            Revision::AllocModifyIndex
        } else {
            Revision::JobVersion
        };
        let values = object.values()?;
        let number = values.number(capture::REVISION)?;
        Some(Self {
            id: values.text(capture::ID)?,
            revision: revision(number),
            evaluation: values.text(capture::EVAL_ID).unwrap_or_default(),
            is_planned: values.number(capture::MODIFY_INDEX) == Some(number),
            create_index: values.number(capture::CREATE_INDEX)?,
            job_id: values.text(capture::JOB_ID)?,
            info: allocation::info(&values)?,
        })
    }

    pub fn listed(stub: &'a AllocationStub) -> Self {
        Self {
            id: Cow::Borrowed(&stub.id),
            revision: Revision::JobVersion(stub.job_version),
            evaluation: Cow::Borrowed(&stub.evaluation),
            is_planned: false,
            create_index: stub.create_index,
            job_id: Cow::Borrowed(&stub.job_id),
            info: AllocationInfo {
                name: Cow::Borrowed(&stub.name),
                namespace: Cow::Borrowed(&stub.namespace),
                node_id: Cow::Borrowed(&stub.node_id),
                task_group: Cow::Borrowed(&stub.task_group),
            },
        }
    }

    pub fn is_of_event(&self) -> bool {
        matches!(self.revision, Revision::AllocModifyIndex(_))
    }

    /// Whether `full` shows this allocation's state (`Equal`), a later one or an earlier one.
    pub fn compare(&self, full: &nomad::Allocation) -> Option<Ordering> {
        match self.revision {
            Revision::JobVersion(version) => Some(full.job.version?.cmp(&version)),
            Revision::AllocModifyIndex(index) => Some(full.alloc_modify_index.cmp(&index)),
            Revision::JobModifyIndex(_) => None,
        }
    }

    pub fn family(&self) -> Family {
        let id = if self.is_of_event() {
            &self.id
        } else {
            &self.job_id
        };
        Family {
            namespace: SmolStr::new(&self.info.namespace),
            id: SmolStr::new(id),
            revision: self.revision,
        }
    }

    /// If the job lacks its group, it writes nothing and returns `None`.
    pub fn write_field(&self, job: &Job, region: Option<&str>, field: &mut Vec<u8>) -> Option<()> {
        let group = job.group(&self.info.task_group)?;
        resolve::write_field(&group.volumes, &self.info, region, field);
        Some(())
    }
}
