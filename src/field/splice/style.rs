//! Writes a member so that it looks like its neighbours.

use bytes::BytesMut;

pub const FIELD_NAME: &str = "ResolvedVolumes";
const INDENT: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub is_first: bool,
    /// The indent of the closing brace, when that stands on a line of its own.
    pub indent: Option<usize>,
}

impl Style {
    /// `value` is compact JSON.
    pub fn write(self, value: &[u8], output: &mut BytesMut) {
        if !self.is_first {
            output.extend_from_slice(b",");
        }
        if let Some(indent) = self.indent {
            new_line(indent + INDENT, output);
        }
        [b"\"", FIELD_NAME.as_bytes(), b"\":"]
            .into_iter()
            .for_each(|part| output.extend_from_slice(part));
        match self.indent {
            Some(indent) => write_pretty(value, indent + INDENT, output),
            None => output.extend_from_slice(value),
        }
    }
}

fn new_line(indent: usize, output: &mut BytesMut) {
    output.extend_from_slice(b"\n");
    output.resize(output.len() + indent, b' ');
}

/// As Go indents, with an empty object or array on one line.
fn write_pretty(value: &[u8], mut indent: usize, output: &mut BytesMut) {
    let mut in_string = false;
    let mut is_escaped = false;
    let mut has_opened = false;
    output.extend_from_slice(b" ");
    for &byte in value {
        let is_closing = !in_string && matches!(byte, b'}' | b']');
        indent = indent.saturating_sub(if is_closing { INDENT } else { 0 });
        if has_opened != is_closing {
            new_line(indent, output);
        }
        output.extend_from_slice(&[byte]);
        has_opened = !in_string && matches!(byte, b'{' | b'[');
        match byte {
            b'"' if !is_escaped => in_string = !in_string,
            b',' if !in_string => new_line(indent, output),
            b':' if !in_string => output.extend_from_slice(b" "),
            _ if has_opened => indent += INDENT,
            _ => {}
        }
        is_escaped = !is_escaped && byte == b'\\';
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_indented_and_its_strings_are_left_alone() {
        let mut output = BytesMut::new();
        Style {
            is_first: false,
            indent: Some(0),
        }
        .write(br#"{"a\\":["\",{:",{}]}"#, &mut output);
        assert_eq!(
            output,
            ",\n    \"ResolvedVolumes\": {\n        \"a\\\\\": [\n            \"\\\",{:\",\n            {}\n        ]\n    }"
        );
    }
}
