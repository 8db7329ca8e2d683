//! An allocation without its job. Pure.

use std::{borrow::Cow, cmp::Ordering, sync::Arc};

use crate::{
    field::{
        allocation::{self, capture},
        resolve::{self, AllocationInfo},
        splice::Object,
    },
    nomad::{self, AllocationStub, Group},
};

/// What tells one state of an allocation's job from the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Revision {
    JobVersion(u64),
    /// Events carry no job version.
    AllocModifyIndex(u64),
}

#[derive(Clone, Debug)]
pub struct Stub<Text = String> {
    pub id: Text,
    pub revision: Revision,
    pub create_index: u64,
    pub namespace: Text,
    pub evaluation: Text,
    /// It is from an event that tells of the scheduler's write, and not of a client's.
    pub is_planned: bool,
    name: Text,
    node_id: Text,
    job_id: Text,
    task_group: Text,
}

/// The stubs that one lookup may answer for: those of one job version, or one event's allocation.
/// Over time a job version is not unique, because a purged job starts again at 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Family<Text> {
    namespace: Text,
    id: Text,
    revision: Revision,
}

impl Family<&str> {
    pub fn owned(self) -> Family<Box<str>> {
        Family {
            namespace: self.namespace.into(),
            id: self.id.into(),
            revision: self.revision,
        }
    }

    pub fn weight(self) -> usize {
        self.namespace.len() + self.id.len() + 64
    }
}

impl Family<Box<str>> {
    pub fn borrowed(&self) -> Family<&str> {
        Family {
            namespace: &self.namespace,
            id: &self.id,
            revision: self.revision,
        }
    }
}

pub type Groups = Arc<[Arc<Group>]>;

impl<'a> Stub<Cow<'a, str>> {
    #[inline]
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
            name: values.text(capture::NAME)?,
            namespace: values.text(capture::NAMESPACE)?,
            node_id: values.text(capture::NODE_ID)?,
            job_id: values.text(capture::JOB_ID)?,
            task_group: values.text(capture::TASK_GROUP)?,
        })
    }

    pub fn listed(stub: &'a AllocationStub) -> Self {
        let [id, name, namespace, node_id, job_id, task_group] = [
            &stub.id,
            &stub.name,
            &stub.namespace,
            &stub.node_id,
            &stub.job_id,
            &stub.task_group,
        ]
        .map(|text| Cow::from(&**text));
        Self {
            id,
            revision: Revision::JobVersion(stub.job_version),
            create_index: stub.create_index,
            evaluation: Cow::from(&*stub.evaluation),
            is_planned: false,
            name,
            namespace,
            node_id,
            job_id,
            task_group,
        }
    }

    pub fn into_owned(self) -> Stub {
        let [id, name, namespace, node_id, job_id, task_group] = [
            self.id,
            self.name,
            self.namespace,
            self.node_id,
            self.job_id,
            self.task_group,
        ]
        .map(String::from);
        Stub {
            id,
            revision: self.revision,
            create_index: self.create_index,
            evaluation: self.evaluation.into(),
            is_planned: self.is_planned,
            name,
            namespace,
            node_id,
            job_id,
            task_group,
        }
    }
}

impl Stub {
    pub fn at(&self, revision: Revision) -> Self {
        Self {
            revision,
            ..self.clone()
        }
    }

    /// Roughly its size in memory.
    pub fn weight(&self) -> usize {
        let texts = [
            &self.id,
            &self.name,
            &self.namespace,
            &self.node_id,
            &self.job_id,
            &self.task_group,
            &self.evaluation,
        ];
        size_of::<Self>() + texts.into_iter().map(|text| text.len() + 16).sum::<usize>()
    }

    /// Whether `full` shows this allocation's state (`Equal`), a later one or an earlier one.
    pub fn compare(&self, full: &nomad::Allocation) -> Option<Ordering> {
        match self.revision {
            Revision::JobVersion(version) => full.job.version.map(|full| full.cmp(&version)),
            Revision::AllocModifyIndex(index) => Some(full.alloc_modify_index.cmp(&index)),
        }
    }
}

impl<Text: AsRef<str>> Stub<Text> {
    pub fn family(&self) -> Family<&str> {
        let id = if matches!(self.revision, Revision::JobVersion(_)) {
            &self.job_id
        } else {
            &self.id
        };
        Family {
            namespace: self.namespace.as_ref(),
            id: id.as_ref(),
            revision: self.revision,
        }
    }

    pub fn group_in<'a>(&self, groups: &'a [Arc<Group>]) -> Option<&'a Arc<Group>> {
        groups
            .iter()
            .find(|group| group.name == self.task_group.as_ref())
    }

    pub fn write_field(&self, group: &Group, region: Option<&str>, field: &mut Vec<u8>) {
        let allocation_info = AllocationInfo {
            name: self.name.as_ref(),
            namespace: self.namespace.as_ref(),
            node_id: self.node_id.as_ref(),
        };
        resolve::write_field(&group.volumes, &allocation_info, region, field);
    }
}
