//! Text at the edges: files that people saved, and names on their way to a terminal or a log.

use std::{borrow::Cow, io, path::Path};

/// Decodes UTF-8, or whatever a byte order mark announces.
pub fn decode(bytes: &[u8]) -> io::Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "it is not UTF-8 text; save it as UTF-8",
        )),
    }
}

pub fn read(path: &Path) -> Result<String, String> {
    std::fs::read(path)
        .and_then(|bytes| decode(&bytes))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))
}

/// Whether a character moves the cursor, starts an escape sequence or reorders what follows.
pub fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out control characters, so that a name cannot drive a terminal or forge a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_control) {
        return text.into();
    }
    let spell = |c: char| {
        if is_control(c) {
            c.escape_default().to_string()
        } else {
            c.to_string()
        }
    };
    text.chars().map(spell).collect()
}

/// Joins the first few items, and says how many more there are.
pub fn some_of(mut items: Vec<String>, most: usize, separator: &str) -> String {
    if items.len() > most {
        let more = format!("and {} more", items.len() - most);
        items.splice(most.., [more]);
    }
    items.join(separator)
}

/// `None` for the empty string, which Nomad writes where it has no value.
pub fn known<'a, Text: From<&'a str>>(text: &'a str) -> Option<Text> {
    (!text.is_empty()).then(|| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_order_marks_are_understood() {
        assert_eq!(decode(b"\xef\xbb\xbfa=1").unwrap(), "a=1");
        assert_eq!(decode(b"\xff\xfea\0=\0").unwrap(), "a=");
        assert!(
            decode(b"caf\xe9")
                .unwrap_err()
                .to_string()
                .contains("UTF-8")
        );
    }

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(
            printable("é\x1b[2J\n\u{9b}\u{202e}"),
            r"é\u{1b}[2J\n\u{9b}\u{202e}"
        );
    }
}
