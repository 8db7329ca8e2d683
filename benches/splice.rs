//! The splicer's throughput, beside a memory copy of the same bytes.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use nomad_enrich::internals::{Splicer, layout_of, write_if_full};

/// What one read from Nomad brings at most.
const CHUNK: usize = 128 << 10;
/// Answers of Nomad 1.11.3 about a job of the test cluster.
const STUB: &str = include_str!("samples/stub.json");
const FULL: &str = include_str!("samples/allocation.json");

fn list_of(allocation: &str, count: usize) -> String {
    format!("[{}]", vec![allocation.trim(); count].join(","))
}

fn splice(path: &str, body: &[u8]) {
    let (root, framing) = layout_of(path).unwrap();
    let mut splicer = Splicer::new(root, framing);
    for chunk in body.chunks(CHUNK) {
        // A stub's field comes from the cache, which is not measured here.
        splicer.push(chunk, |allocation, field| {
            if !write_if_full(allocation, field) {
                field.extend_from_slice(b"null");
            }
        });
        black_box(splicer.take());
    }
    assert!(splicer.end() && splicer.held() == 0);
}

fn throughput(criterion: &mut Criterion) {
    for (name, path, body) in [
        ("stubs", "/v1/allocations", list_of(STUB, 1000)),
        ("full", "/v1/node/x/allocations", list_of(FULL, 300)),
    ] {
        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::BytesDecimal(body.len() as u64));
        group.bench_function("copy", |timer| {
            timer.iter(|| {
                body.as_bytes()
                    .chunks(CHUNK)
                    .for_each(|chunk| drop(black_box(chunk.to_vec())))
            })
        });
        group.bench_function("splice", |timer| {
            timer.iter(|| splice(path, body.as_bytes()))
        });
    }
}

criterion_group!(benches, throughput);
criterion_main!(benches);
