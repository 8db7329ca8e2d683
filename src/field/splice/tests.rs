//! Examples, and seeded properties with serde_json as the oracle.

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::{
    field::TABLE,
    internals::{layout_of, splice},
};

const ALLOCATION: &str = r#"{"Job":{"TaskGroups":[{"Volumes":{"d":{"Type":"host","Source":"other"}},"Name":"a"},{"Name":"b\u00e9","Volumes":{"d":{"Type":"csi","Source":"x","PerAlloc":true,"MountOptions":{"MountFlags":["password"]}}}}]},"Name":"j.b[3]","Namespace":"n","NodeID":"i","TaskGroup":"bé","Time":1798206902098454123}"#;
const FIELD: &str = r#"{"d":{"VolumeName":"x[3]","Source":"x","Type":"csi","PerAlloc":true,"ReadOnly":false,"Namespace":"n","UIPath":"/ui/csi/volumes/x%5B3%5D@n"}}"#;

/// The output and whether the input was understood, which must not depend on the chunk size.
fn run(path: &str, input: &str) -> (String, bool) {
    let (root, framing) = layout_of(path).unwrap();
    let whole = splice(root, framing, [input.as_bytes()]);
    // Megabytes in tiny chunks would take seconds.
    let is_quick = |size: &usize| input.len() / size < 100_000;
    for size in [1, 2, 7, 63, 64, 65].into_iter().filter(is_quick) {
        assert_eq!(
            splice(root, framing, input.as_bytes().chunks(size)),
            whole,
            "in chunks of {size}"
        );
    }
    (String::from_utf8(whole.0).unwrap(), whole.1)
}

fn pretty(value: &Value) -> String {
    let mut text = Vec::new();
    let formatter = serde_json::ser::PrettyFormatter::with_indent(b"    ");
    serde::Serialize::serialize(
        value,
        &mut serde_json::Serializer::with_formatter(&mut text, formatter),
    )
    .unwrap();
    String::from_utf8(text).unwrap() + "\n"
}

#[test]
fn the_member_comes_last_and_nothing_else_changes() {
    let expected = format!(
        "{},\"ResolvedVolumes\":{FIELD}}}",
        &ALLOCATION[..ALLOCATION.len() - 1]
    );
    assert_eq!(
        run("/v1/allocation/x", ALLOCATION),
        (expected.clone(), true)
    );
    assert_eq!(
        run(
            "/v1/node/x/allocations",
            &format!("[{ALLOCATION},null,{ALLOCATION}]")
        )
        .0,
        format!("[{expected},null,{expected}]")
    );
    assert_eq!(
        run("/v1/allocation/x", &expected).0,
        expected,
        "a second proxy adds nothing"
    );
}

#[test]
fn a_pretty_member_is_indented_like_its_neighbours() {
    let (output, _) = run(
        "/v1/node/x/allocations",
        &pretty(&json!([serde_json::from_str::<Value>(ALLOCATION).unwrap()])),
    );
    let start = "        \"Time\": 1798206902098454123,\n        \"ResolvedVolumes\": {\n            \"d\": {\n                \"VolumeName\": \"x[3]\",\n";
    assert!(
        output.contains(start) && output.ends_with("@n\"\n            }\n        }\n    }\n]\n"),
        "{output}"
    );
}

#[test]
fn no_volumes_is_empty_and_not_knowing_is_null() {
    let field = |groups: &str| {
        let input = format!(
            r#"{{"Name":"n","Namespace":"n","NodeID":"n","TaskGroup":"g","Job":{{"TaskGroups":{groups}}}}}"#
        );
        lab::cut(&run("/v1/allocation/x", &input).0).1.remove(0)
    };
    for groups in [
        r#"[{"Name":"g","Volumes":null}]"#,
        r#"[{"Name":"f","Volumes":{"d":1}},{"Name":"g"}]"#,
    ] {
        assert_eq!(field(groups), json!({}));
    }
    let huge = format!(
        r#"[{{"Name":"g","Volumes":{{"d":{{"Type":"csi","Source":"{}"}}}}}}]"#,
        "x".repeat(4 << 20)
    );
    for groups in [
        "null",
        r#"[{"Name":"other"}]"#,
        r#"[{"Name":"g","Volumes":{"d":{"Source":7}}}]"#,
        &huge,
    ] {
        assert_eq!(field(groups), Value::Null);
    }
}

#[test]
fn bad_json_passes_whole() {
    let cut_short = &ALLOCATION[..ALLOCATION.len() - 1];
    for input in [
        "",
        "<html>",
        cut_short,
        r#"{"ID":tru}"#,
        r#"{"ID":1,}"#,
        r#"{"ID" 1}"#,
        r#"{"A":[1}}"#,
        r#"{"A":1]"#,
        "{\"A\":1 \n",
    ] {
        assert_eq!(run("/v1/allocation/x", input), (input.to_owned(), false));
    }
}

#[test]
fn keys_may_be_escaped_long_or_padded() {
    let long = format!(
        r#"{{"{}":1,"N\u0061me"{}:"#,
        "k".repeat(300),
        " ".repeat(300)
    );
    let input = ALLOCATION.replace(r#"{"Job""#, &format!(r#"{long}"j.b[3]","Job""#));
    let input = input.replace(r#""Name":"j.b[3]","#, "");
    let (output, is_understood) = run("/v1/allocation/x", &input);
    assert!(is_understood && output.contains(FIELD), "{output}");
}

#[test]
fn a_bad_line_does_not_spoil_the_next() {
    let line = |member: &str| {
        format!("{{\"Events\":[{{\"Payload\":{{\"Allocation\":{{\"ID\":\"a\"{member}}}}}}}]}}\n")
    };
    let stream = |line: &str| format!("{{}}\n{{\"Events\":[\"\n{line}subscription closed");
    assert_eq!(
        run("/v1/event/stream", &stream(&line(""))),
        (stream(&line(",\"ResolvedVolumes\":null")), false)
    );
}

#[test]
fn only_the_allocation_in_hand_is_held() {
    let (root, framing) = layout_of("/v1/node/x/allocations").unwrap();
    let mut splicer = Splicer::new(root, framing);
    for chunk in ["[", ALLOCATION, ",", &ALLOCATION[..90]] {
        splicer.push(chunk.as_bytes(), |_, value| value.push(b'0'));
        assert!(!splicer.take().is_empty());
        assert_eq!(splicer.held(), 0);
    }
}

fn any_json() -> impl Strategy<Value = Value> + Clone {
    let text = prop_oneof![r#"[\\"{}\[\],: aé\n😀]{0,90}"#, r#"\\{0,70}"?"#].boxed();
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        Just(json!(-1e21)),
        text.clone().prop_map(Value::from)
    ];
    let key = prop_oneof![
        text,
        select(
            &[
                "ID",
                "Name",
                "Job",
                "TaskGroups",
                "Volumes",
                "Allocations",
                "Events"
            ][..]
        )
        .prop_map(String::from)
    ];
    leaf.prop_recursive(4, 24, 5, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..5).prop_map(Value::from),
            vec((key.clone(), inner), 0..5).prop_map(Value::from_iter)
        ]
    })
}

/// Mostly follows the layout, with any JSON beside it and sometimes in its place.
fn document(node: &'static Node) -> BoxedStrategy<Value> {
    let members = vec(
        (
            select(&["ID", "Name", "Job", "x\"y", "TaskGroup"][..]),
            any_json(),
        ),
        0..4,
    );
    let fitting = match node {
        Node::Array(element) => vec(document(element), 0..4).prop_map(Value::from).boxed(),
        Node::Object(nodes) => {
            let nodes: Vec<_> = nodes
                .iter()
                .map(|(key, node)| (Just(*key), document(node)))
                .collect();
            (members, nodes)
                .prop_map(|(members, nodes)| members.into_iter().chain(nodes).collect())
                .boxed()
        }
        _ => members.prop_map(Value::from_iter).boxed(),
    };
    prop_oneof![9 => fitting, 1 => any_json()].boxed()
}

fn add_nulls(node: &Node, value: &mut Value) {
    match (node, value) {
        (Node::Target(_), Value::Object(members)) => {
            _ = members.insert(FIELD_NAME.into(), Value::Null)
        }
        (Node::Array(element), Value::Array(values)) => values
            .iter_mut()
            .for_each(|value| add_nulls(element, value)),
        (Node::Object(nodes), Value::Object(members)) => {
            for (key, node) in *nodes {
                members
                    .get_mut(*key)
                    .into_iter()
                    .for_each(|value| add_nulls(node, value));
            }
        }
        _ => {}
    }
}

fn in_chunks<'a>(mut input: &'a [u8], sizes: &'a [usize]) -> impl Iterator<Item = &'a [u8]> {
    sizes.iter().cycle().map_while(move |&size| {
        input
            .split_off(..size.min(input.len()))
            .filter(|chunk| !chunk.is_empty())
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4646), cases: 600, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_allocation_gains_the_member_and_cutting_it_gives_back_the_input(
        (row, mut value) in (0..TABLE.len()).prop_flat_map(|row| (Just(row), document(TABLE[row].root))),
        is_pretty: bool,
        sizes in vec(1..200_usize, 1..8),
    ) {
        let input = if is_pretty { pretty(&value) } else { format!("{value} ") };
        let (output, understood) = splice(TABLE[row].root, Framing::Document, in_chunks(input.as_bytes(), &sizes));
        let output = String::from_utf8(output).unwrap();
        add_nulls(TABLE[row].root, &mut value);
        prop_assert!(understood);
        prop_assert_eq!(serde_json::from_str::<Value>(&output).unwrap(), value);
        prop_assert_eq!(lab::cut(&output).0, input);
    }

    #[test]
    fn damaged_json_loses_no_byte_and_chunks_make_no_difference(
        damage in vec((0..ALLOCATION.len(), select(&b"\\\"{}[],: \n0"[..])), 1..4),
        sizes in vec(1..100_usize, 1..8),
    ) {
        let mut input = ALLOCATION.as_bytes().to_vec();
        damage.into_iter().for_each(|(at, byte)| input[at] = byte);
        let (root, framing) = layout_of("/v1/allocation/x").unwrap();
        let (output, _) = splice(root, framing, in_chunks(&input, &sizes));
        prop_assert_eq!(&output, &splice(root, framing, [input.as_slice()]).0);
        prop_assert_eq!(lab::cut(&String::from_utf8_lossy(&output)).0, String::from_utf8_lossy(&input));
    }
}

#[test]
fn text_behind_a_gap_comes_out_in_small_pieces_and_counts_until_then() {
    let (root, framing) = layout_of("/v1/allocations").unwrap();
    let mut splicer = Splicer::new(root, framing);
    let input = format!(r#"[{{"ID":"a"}},"{}"]"#, "x".repeat(2 << 20));
    input
        .as_bytes()
        .chunks(10_000)
        .for_each(|chunk| _ = splicer.push(chunk, |_, _| {}));
    splicer.fill([b"null".to_vec()]);
    let mut output = splicer.take().to_vec();
    assert!(output.len() < 3 * BATCH && splicer.held() > input.len() - 3 * BATCH);
    output.extend(
        std::iter::repeat_with(|| splicer.take())
            .take_while(|piece| !piece.is_empty())
            .flatten(),
    );
    assert_eq!(
        output,
        input
            .replace('}', r#","ResolvedVolumes":null}"#)
            .into_bytes()
    );
}
