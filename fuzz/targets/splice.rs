//! The first byte picks a route, the second a chunk size, and the rest is the body.

#![no_main]

use nomad_enrich::internals::{Framing, TABLE, splice};
use serde_json::Value;

const NAME: &str = "ResolvedVolumes";

fn without_field(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.remove(NAME);
            members.values_mut().for_each(without_field);
        }
        Value::Array(values) => values.iter_mut().for_each(without_field),
        _ => {}
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [row, size, body @ ..] = data else { return };
    let row = &TABLE[usize::from(*row) % TABLE.len()];
    let (output, understood) = splice(row.root, row.framing, body.chunks(usize::from(*size) + 1));
    assert_eq!(
        (output.clone(), understood),
        splice(row.root, row.framing, [body]),
        "chunks made a difference"
    );

    let mut rest = output.iter();
    assert!(
        body.iter().all(|byte| rest.any(|kept| kept == byte)),
        "a byte was lost"
    );
    assert_eq!(
        splice(row.root, row.framing, [output.as_slice()]).0,
        output,
        "a second proxy changed it"
    );

    if let (Ok(mut input), Framing::Document) = (serde_json::from_slice::<Value>(body), row.framing)
    {
        // Nothing marks the end of a bare number.
        assert!(understood || input.is_number());
        let mut enriched: Value =
            serde_json::from_slice(&output).expect("valid JSON became invalid");
        without_field(&mut input);
        without_field(&mut enriched);
        assert_eq!(input, enriched);
    }
});
