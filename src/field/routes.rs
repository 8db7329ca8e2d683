//! Every route whose answer holds allocations. A new one is a row here and a test.

use http::{Method, Request};

use super::{
    allocation,
    splice::{Framing, Node},
};
use crate::wire::route::decoded_path;

#[derive(Debug)]
pub struct Enriched {
    path: Path,
    pub is_write: bool,
    pub root: &'static Node,
    pub framing: Framing,
    /// Whether Nomad shows this route's stubs only to those who may read their jobs. Where it
    /// doesn't, a cached answer could outlive the caller's right to it.
    pub proves_read_job: bool,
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
const WITH_STUBS: Node = Node::Object(&[("Allocations", STUBS)]);
const ANNOTATIONS: Node = Node::Object(&[("PreemptedAllocs", STUBS)]);
const PLAN: Node = Node::Object(&[("Annotations", ANNOTATIONS)]);
const EVALUATION: Node = Node::Object(&[("PlanAnnotations", ANNOTATIONS)]);
const ANNOUNCED: Node = Node::Target(&allocation::EVENT);
const PAYLOAD: Node = Node::Object(&[("Allocation", ANNOUNCED), ("Evaluation", EVALUATION)]);
const EVENT: Node = Node::Object(&[("Payload", PAYLOAD)]);
const EVENTS: Node = Node::Object(&[("Events", Node::Array(&EVENT))]);

/// The first row that matches applies.
pub static TABLE: &[Enriched] = &[
    get(Path::Id("allocation/"), &FULL),
    get(Path::Around("node/", "/allocations"), &Node::Array(&FULL)),
    get(Path::Exact("allocations"), &STUBS).proving_read_job(),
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
    }
}

impl Enriched {
    /// The row of this request, if its answer holds allocations.
    pub fn of<B>(request: &Request<B>) -> Option<&'static Self> {
        let is_write = match *request.method() {
            Method::GET => false,
            Method::POST | Method::PUT => true,
            _ => return None,
        };
        let path = decoded_path(request.uri());
        let path = path.strip_prefix("/v1/")?;
        // A node pool's name can make its path look like a node's.
        if path.starts_with("node/pool/") {
            return None;
        }
        TABLE
            .iter()
            .find(|row| row.is_write == is_write && row.path.matches(path))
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

#[cfg(test)]
mod tests {
    use super::*;

    fn row(method: &str, target: &str) -> Option<&'static Enriched> {
        Enriched::of(
            &Request::builder()
                .method(method)
                .uri(target)
                .body(())
                .unwrap(),
        )
    }

    fn is_enriched(method: &str, target: &str) -> bool {
        row(method, target).is_some()
    }

    #[test]
    fn job_routes_match_a_suffix_of_the_decoded_path() {
        for target in [
            "job/a/b/allocations",
            "job/a%2Fb%2Fallocations",
            "job/allocations/allocations",
            "job/%2E%2E/evaluations",
        ] {
            assert!(is_enriched("GET", &format!("/v1/{target}")), "{target}");
        }
        assert!(is_enriched("GET", "/v1%2Fallocations"));
        assert!(is_enriched("PUT", "/v1/job/a/b/plan") && is_enriched("POST", "/v1/job/plan/plan"));
    }

    #[test]
    fn look_alikes_are_left_alone() {
        let targets = [
            "job/allocations",
            "job/evaluations",
            "job/x/allocations/",
            "job/x/allocations/versions",
            "job/x/plan",
            "jobs/statuses",
            "allocations/",
            "allocation/",
            "allocation/x/checks",
            "evaluations/count",
            "node/pool/allocations",
            "client/allocation/x/stats",
            "var/allocations",
        ];
        for target in targets {
            assert!(!is_enriched("GET", &format!("/v1/{target}")), "{target}");
        }
        for method in ["HEAD", "OPTIONS", "PUT", "DELETE"] {
            assert!(!is_enriched(method, "/v1/allocations"), "{method}");
        }
    }

    /// Before a case says `true`, show on a real agent that the route hides its stubs from a token
    /// without read-job.
    #[test]
    fn every_row_has_a_case_that_says_whether_it_may_use_the_cache() {
        let cases = [
            ("GET", "allocation/x", false),
            ("GET", "node/x/allocations", false),
            ("GET", "allocations", true),
            ("GET", "job/x/allocations", true),
            ("GET", "evaluation/x/allocations", true),
            ("GET", "deployment/allocations/x", true),
            ("GET", "plugin/csi/x", true),
            ("GET", "volume/host/x", false),
            ("GET", "volume/csi/x", false),
            ("POST", "job/x/plan", false),
            ("GET", "evaluation/x", false),
            ("GET", "evaluations", false),
            ("GET", "job/x/evaluations", false),
            ("GET", "event/stream", false),
        ];
        for row in TABLE {
            let is_row = |method, path| {
                self::row(method, &format!("/v1/{path}"))
                    .is_some_and(|found| std::ptr::eq(found, row))
            };
            let case = cases.iter().find(|(method, path, _)| is_row(method, path));
            assert_eq!(
                case.map(|&(.., may_use_cache)| may_use_cache),
                Some(row.proves_read_job),
                "{row:?}"
            );
        }
    }
}
