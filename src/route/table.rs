//! Every route whose answer holds allocations. A new one is a row here and a test.

use http::Method;

use crate::{
    allocation,
    splice::{Framing, Node},
};

#[derive(Debug)]
pub struct Enriched {
    path: Path,
    pub is_write: bool,
    pub root: &'static Node,
    pub framing: Framing,
    /// Whether Nomad shows this route's stubs only to those who may read their jobs. Where it
    /// doesn't, a cached answer could outlive the caller's right to it.
    pub proves_read_job: bool,
    /// It lists the allocations of many jobs, so a new caller needs many lookups.
    pub has_many_jobs: bool,
}

/// A pattern for the percent-decoded path below `/v1/`.
#[derive(Debug)]
enum Path {
    Exact(&'static str),
    /// A prefix and one segment.
    Id(&'static str),
    /// A prefix and a suffix. What stands between them may hold slashes, as job IDs do.
    Around(&'static str, &'static str),
}

const FULL: Node = Node::Target(&allocation::FULL);
const STUBS: Node = Node::Array(&Node::Target(&allocation::STUB));
const WITH_STUBS: Node = Node::object(&[("Allocations", STUBS)]);
const ANNOTATIONS: Node = Node::object(&[("PreemptedAllocs", STUBS)]);
const PLAN: Node = Node::object(&[("Annotations", ANNOTATIONS)]);
const EVALUATION: Node = Node::object(&[("PlanAnnotations", ANNOTATIONS)]);
const ANNOUNCED: Node = Node::Target(&allocation::EVENT);
const PAYLOAD: Node = Node::object(&[("Allocation", ANNOUNCED), ("Evaluation", EVALUATION)]);
const EVENT: Node = Node::object(&[("Payload", PAYLOAD)]);
const EVENTS: Node = Node::object(&[("Events", Node::Array(&EVENT))]);

/// The first row that matches applies.
pub static TABLE: [Enriched; 14] = [
    get(Path::Id("allocation/"), &FULL),
    get(Path::Around("node/", "/allocations"), &Node::Array(&FULL)),
    Enriched {
        has_many_jobs: true,
        ..get(Path::Exact("allocations"), &STUBS).proving_read_job()
    },
    get(Path::Around("job/", "/allocations"), &STUBS).proving_read_job(),
    get(Path::Around("evaluation/", "/allocations"), &STUBS).proving_read_job(),
    get(Path::Id("deployment/allocations/"), &STUBS).proving_read_job(),
    // Nomad ignores a second segment on these two.
    get(Path::Around("plugin/csi/", ""), &WITH_STUBS).proving_read_job(),
    get(Path::Around("volume/host/", ""), &WITH_STUBS),
    get(Path::Id("volume/csi/"), &WITH_STUBS),
    Enriched {
        is_write: true,
        ..get(Path::Around("job/", "/plan"), &PLAN)
    },
    get(Path::Id("evaluation/"), &EVALUATION),
    get(Path::Exact("evaluations"), &Node::Array(&EVALUATION)),
    get(
        Path::Around("job/", "/evaluations"),
        &Node::Array(&EVALUATION),
    ),
    // The stubs in its evaluations don't prove read-job. An allocation's own event does, and the
    // lookups know that.
    Enriched {
        framing: Framing::Lines,
        ..get(Path::Exact("event/stream"), &EVENTS)
    },
];

const fn get(path: Path, root: &'static Node) -> Enriched {
    Enriched {
        path,
        is_write: false,
        root,
        framing: Framing::Document,
        proves_read_job: false,
        has_many_jobs: false,
    }
}

impl Enriched {
    pub fn has_stubs(&self) -> bool {
        let element = if let Node::Array(element) = self.root {
            element
        } else {
            self.root
        };
        !matches!(element, Node::Target(target) if std::ptr::eq(*target, &allocation::FULL))
    }

    /// The path as OpenAPI writes it.
    pub fn template(&self) -> String {
        match self.path {
            Path::Exact(path) => format!("/v1/{path}"),
            Path::Id(prefix) => format!("/v1/{prefix}{{id}}"),
            Path::Around(prefix, suffix) => format!("/v1/{prefix}{{id}}{suffix}"),
        }
    }

    const fn proving_read_job(self) -> Self {
        Self {
            proves_read_job: true,
            ..self
        }
    }
}

impl Path {
    fn matches(&self, path: &str) -> bool {
        match *self {
            Self::Exact(exact) => path == exact,
            Self::Id(prefix) => path
                .strip_prefix(prefix)
                .is_some_and(|id| !id.is_empty() && !id.contains('/')),
            Self::Around(prefix, suffix) => path
                .strip_prefix(prefix)
                .is_some_and(|rest| rest.ends_with(suffix)),
        }
    }
}

pub fn find(method: &Method, path: &str) -> Option<&'static Enriched> {
    let is_write = match *method {
        Method::GET => false,
        Method::POST | Method::PUT => true,
        _ => return None,
    };
    // A node pool's name can make its path look like a node's.
    if path.starts_with("node/pool/") {
        return None;
    }
    TABLE
        .iter()
        .find(|row| row.is_write == is_write && row.path.matches(path))
}
