//! One volume, or one that should exist, with its users and the jobs that want it. Pure.

use std::sync::Arc;

use smol_str::SmolStr;

use super::{Status, User, Want};
use crate::{
    base::text::known,
    nomad::{CsiVolumeStub, DynamicHostVolume, Kind, Node, NodeVolume, Timestamp, split_index},
    volumes::read::{Gap, GroupId},
};

#[derive(Clone, Copy, Debug)]
pub enum Form<'a> {
    Csi(&'a CsiVolumeStub),
    /// With what its node reports of it.
    Dynamic(&'a DynamicHostVolume, Option<&'a NodeVolume>),
    Static(&'a Node, &'a NodeVolume),
    /// A dynamic one that its node still has, and the servers don't know.
    Forgotten(&'a Node, &'a NodeVolume),
    /// No list holds it. A node may still report a host volume of its name.
    Absent {
        kind: Kind,
        reported_by: Option<&'a Node>,
    },
}

/// A host volume is one of these for each node that has it.
#[derive(Debug)]
pub struct Volume<'a> {
    pub form: Form<'a>,
    pub kind: Kind,
    pub name: SmolStr,
    pub source: SmolStr,
    pub index: Option<u64>,
    /// The job's, for an absent one.
    pub namespace: Option<SmolStr>,
    pub id: Option<&'a str>,
    pub node_id: Option<&'a str>,
    pub users: Vec<User>,
    pub wants: Vec<Want>,
    /// For an index that no job wants, the group whose source it belongs to.
    pub left_by: Option<GroupId>,
    pub status: Status,
    /// Why the status is `unknown`, or an idle one may have a user after all.
    pub doubt: Option<Arc<Gap>>,
    pub hint: Option<String>,
}

impl<'a> Volume<'a> {
    pub(super) fn new(form: Form<'a>, name: &str, namespace: Option<&str>) -> Self {
        let (kind, id, node_id) = match form {
            Form::Csi(volume) => (Kind::Csi, Some(&*volume.id), None),
            Form::Dynamic(volume, _) => (Kind::Host, Some(&*volume.id), Some(&*volume.node_id)),
            Form::Static(node, _) | Form::Forgotten(node, _) => (Kind::Host, None, Some(&*node.id)),
            Form::Absent { kind, .. } => (kind, None, None),
        };
        let (source, index) = split_index(name);
        Self {
            form,
            kind,
            name: name.into(),
            source: source.into(),
            index,
            namespace: namespace.map(Into::into),
            id,
            node_id,
            users: Vec::new(),
            wants: Vec::new(),
            left_by: None,
            status: Status::Unknown,
            doubt: None,
            hint: None,
        }
    }

    /// Empty where it has none.
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or_default()
    }

    pub fn exists(&self) -> bool {
        !matches!(self.form, Form::Absent { .. })
    }

    pub fn is_dynamic(&self) -> bool {
        matches!(self.form, Form::Dynamic(..))
    }

    pub fn is_forgotten(&self) -> bool {
        matches!(self.form, Form::Forgotten(..))
    }

    pub fn csi(&self) -> Option<&'a CsiVolumeStub> {
        match self.form {
            Form::Csi(volume) => Some(volume),
            _ => None,
        }
    }

    /// Empty for a host volume that is static, or was only registered.
    pub fn plugin(&self) -> &'a str {
        match self.form {
            Form::Csi(volume) => &volume.plugin_id,
            Form::Dynamic(volume, _) => &volume.plugin_id,
            _ => "",
        }
    }

    /// How many claims Nomad holds on a CSI volume.
    pub fn claims(&self) -> u64 {
        self.csi().map_or(0, |volume| {
            volume
                .current_readers
                .saturating_add(volume.current_writers)
        })
    }

    /// Its folder, as its node reports it.
    pub fn host_path(&self) -> Option<&'a str> {
        match self.form {
            Form::Dynamic(_, Some(reported))
            | Form::Static(_, reported)
            | Form::Forgotten(_, reported) => known(&reported.path),
            _ => None,
        }
    }

    pub fn created_at(&self) -> Option<Timestamp> {
        match self.form {
            Form::Csi(volume) => Timestamp::known(volume.create_time),
            Form::Dynamic(volume, _) => Timestamp::known(volume.create_time),
            _ => None,
        }
    }

    /// The Raft index from which it could serve. Zero where that is not known.
    pub fn ready_at(&self) -> u64 {
        match self.form {
            Form::Csi(volume) => volume.create_index,
            Form::Dynamic(volume, _) => volume.modify_index,
            _ => 0,
        }
    }

    pub fn is_needed(&self) -> bool {
        self.wants.iter().any(Want::is_needed)
    }

    /// Whether a check looks at it. What a job file leaves behind is shown, and not judged.
    pub fn is_judged(&self, has_job_file: bool) -> bool {
        let is_for_the_file = |want: &Want| want.requester.is_proposed && !want.is_standby();
        !self.is_forgotten() && (!has_job_file || self.wants.iter().any(is_for_the_file))
    }

    pub fn is_asked_for(&self) -> bool {
        !self.users.is_empty() || !self.wants.is_empty()
    }

    /// Whether an allocation that asks for this volume, in this namespace and on this node, gets
    /// this one.
    pub fn serves(&self, kind: Kind, name: &str, namespace: &str, node: &str) -> bool {
        let is_there = match kind {
            Kind::Csi => self.is_open_to(namespace),
            Kind::Host => self.node_id == Some(node),
        };
        self.kind == kind && self.name == name && is_there
    }

    /// Whether both are the same index of a dynamic host volume, on two nodes. Such volumes are
    /// sorted next to each other.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        let are_dynamic_indexes = self.is_dynamic() && other.is_dynamic() && self.index.is_some();
        are_dynamic_indexes && self.name == other.name && self.namespace == other.namespace
    }

    pub fn is_used_by(&self, group: &GroupId) -> bool {
        self.users.iter().any(|user| user.is_of(group))
    }

    /// Whether a job of this namespace may ask for it. Static host volumes are open to all.
    pub fn is_open_to(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|own| own == namespace)
    }
}

/// Each allocation once, also if it has the volume under several aliases.
pub fn distinct(users: &[User]) -> impl Iterator<Item = &User> {
    users
        .chunk_by(|one, next| one.id == next.id)
        .filter_map(<[User]>::first)
}
