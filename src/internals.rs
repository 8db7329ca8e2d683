//! The pure core, opened up for property tests, benchmarks and fuzzers. It promises nothing.

use http::Request;

pub use crate::{
    field::{
        Enriched, TABLE,
        splice::{Framing, Node, Object, Splicer},
    },
    wire::route::{Hold, Route, Treatment, Watch},
};
use crate::{
    field::{allocation, resolve::UNKNOWN},
    wire::route::Query,
};

/// The layout of the answer at a path, if that is enriched.
pub fn layout_of(path: &str) -> Option<(&'static Node, Framing)> {
    let row = Enriched::of(&Request::get(path).body(()).ok()?)?;
    Some((row.root, row.framing))
}

/// Whether it is a full allocation, and so has had its field written.
pub fn write_if_full(object: &Object, field: &mut Vec<u8>) -> bool {
    let is_full = allocation::has_shape(object, &allocation::FULL);
    if is_full && allocation::write_own_field(object, None, field).is_none() {
        field.extend_from_slice(UNKNOWN);
    }
    is_full
}

/// Splices a whole body. Full allocations get their field; stubs get `null`, through a gap.
pub fn splice<'a>(
    root: &'static Node,
    framing: Framing,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> (Vec<u8>, bool) {
    let mut splicer = Splicer::new(root, framing);
    let mut output = Vec::new();
    let mut drain = |splicer: &mut Splicer| {
        std::iter::repeat_with(|| splicer.take())
            .take_while(|part| !part.is_empty())
            .for_each(|part| output.extend_from_slice(&part));
    };
    for mut chunk in chunks {
        while !chunk.is_empty() {
            let mut gaps = 0;
            let taken = splicer.push(chunk, |allocation, field| {
                gaps += usize::from(!write_if_full(allocation, field))
            });
            chunk = &chunk[taken..];
            drain(&mut splicer);
            splicer.fill(std::iter::repeat_n(UNKNOWN.to_vec(), gaps));
            drain(&mut splicer);
        }
    }
    let understood = splicer.end();
    drain(&mut splicer);
    (output, understood)
}

/// The request's query as a slice of it would carry it.
pub fn sliced_query(request: &Request<()>, wait: std::time::Duration) -> String {
    Query::of(request.uri()).with_wait(wait)
}
