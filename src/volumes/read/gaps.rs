//! The one record of what was not read. Statuses, warnings and exit codes all follow from it. Pure.

use std::sync::Arc;

use smol_str::SmolStr;

use crate::nomad::ReadError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// The token's policies don't show that it sees every namespace.
    HiddenNamespaces,
    Namespaces,
    Nodes,
    Jobs,
    Allocations,
    CsiVolumes,
    HostVolumes,
    /// The volumes that don't exist, beyond the limit on their number.
    AbsentVolumes,
    /// What will become of a dynamic host volume that is not ready.
    Readiness,
    CsiDetails,
    /// Anything else that a problem could rest on.
    Evidence,
    LastUsers,
    /// A plan that may not or cannot be asked for.
    Plan,
}

/// What a gap concerns. With no member, that is the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope {
    pub namespace: Option<SmolStr>,
    pub node: Option<SmolStr>,
    pub job: Option<SmolStr>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gap {
    pub part: Part,
    pub scope: Scope,
    /// A sentence for the user.
    pub cause: String,
    /// Nomad's ACLs refused the read, which is no fault.
    pub is_denial: bool,
    /// They did, or a gateway.
    pub is_refusal: bool,
}

#[derive(Debug, Default)]
pub struct Gaps(pub Vec<Arc<Gap>>);

impl Part {
    /// Whether a volume may have a problem that doesn't show.
    pub fn hides_problems(self) -> bool {
        matches!(
            self,
            Self::Nodes | Self::Jobs | Self::Allocations | Self::CsiDetails | Self::Evidence
        )
    }

    /// Whether the map may lack a volume, or something about one that a decision could rest on.
    pub fn hides_anything(self) -> bool {
        self.hides_problems()
            || matches!(
                self,
                Self::Namespaces | Self::CsiVolumes | Self::HostVolumes | Self::AbsentVolumes
            )
    }
}

impl Scope {
    pub const CLUSTER: Self = Self {
        namespace: None,
        node: None,
        job: None,
    };

    pub fn namespace(name: &str) -> Self {
        Self {
            namespace: Some(name.into()),
            ..Self::CLUSTER
        }
    }

    pub fn node(id: &str) -> Self {
        Self {
            node: Some(id.into()),
            ..Self::CLUSTER
        }
    }

    pub fn job(namespace: &str, id: &str) -> Self {
        Self {
            job: Some(id.into()),
            ..Self::namespace(namespace)
        }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let agree = |one: &Option<SmolStr>, other: &Option<SmolStr>| {
            one.is_none() || other.is_none() || one == other
        };
        agree(&self.namespace, &other.namespace)
            && agree(&self.node, &other.node)
            && agree(&self.job, &other.job)
    }
}

impl Gap {
    pub fn new(part: Part, scope: Scope, cause: impl Into<String>) -> Self {
        Self {
            part,
            scope,
            cause: cause.into(),
            is_denial: false,
            is_refusal: false,
        }
    }

    /// `what` starts the sentence, and `capability` is what the read needs.
    pub fn of_read(
        part: Part,
        scope: Scope,
        what: &str,
        capability: &str,
        error: &ReadError,
    ) -> Self {
        let place = scope
            .namespace
            .as_ref()
            .map(|name| format!(" in namespace {name:?}"));
        let cause = format!(
            "{what}{} could not be read: {}.",
            place.unwrap_or_default(),
            error.cause(capability)
        );
        Self {
            is_denial: matches!(error, ReadError::Denied(None)),
            is_refusal: matches!(error, ReadError::Denied(_)),
            ..Self::new(part, scope, cause)
        }
    }
}

impl Gaps {
    pub fn add(&mut self, gap: Gap) {
        self.0.push(Arc::new(gap));
    }

    /// The first gap in one of these parts that concerns the scope.
    pub fn find(&self, parts: &[Part], scope: &Scope) -> Option<&Arc<Gap>> {
        self.0
            .iter()
            .find(|gap| parts.contains(&gap.part) && gap.scope.overlaps(scope))
    }

    pub fn has(&self, part: Part, scope: &Scope) -> bool {
        self.find(&[part], scope).is_some()
    }

    /// Why there may be namespaces of which nothing is known.
    pub fn of_namespaces(&self) -> Option<&Arc<Gap>> {
        self.find(&[Part::Namespaces, Part::HiddenNamespaces], &Scope::CLUSTER)
    }

    /// Whether this part was read in every namespace of the cluster.
    pub fn is_whole(&self, part: Part) -> bool {
        self.of_namespaces().is_none() && !self.has(part, &Scope::CLUSTER)
    }
}
