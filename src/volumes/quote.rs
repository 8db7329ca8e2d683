//! Keeps users' text as text: in a shell, in HCL and on a terminal.

use crate::base::text::{is_control, printable};

/// One line, whatever the text holds.
pub fn comment(text: &str) -> String {
    format!("{}\n", format!("# {}", printable(text)).trim_end())
}

pub fn commented(lines: &str) -> String {
    lines.lines().map(comment).collect()
}

/// A command that prints a line on standard error. Some shells' `echo` would act on backslashes.
pub fn say(text: &str) -> String {
    format!(
        "printf '%s\\n' {} >&2",
        shell_word(&format!("nomad-enrich: {}", printable(text)))
    )
}

/// One word of a POSIX shell, on one line. A final line break cannot be part of it; see
/// [`assignment`].
pub fn shell_word(text: &str) -> String {
    if !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "./_-:".contains(c))
    {
        text.into()
    } else if text.contains(is_control) {
        let octal = |byte: u8| {
            if byte.is_ascii_alphanumeric() {
                char::from(byte).into()
            } else {
                format!("\\{byte:03o}")
            }
        };
        format!(
            "\"$(printf '{}')\"",
            text.bytes().map(octal).collect::<String>()
        )
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// A shell word for any text, and an assignment that must come before it. The assignment is empty
/// unless the text ends in a line break, which `$(...)` would strip.
pub fn assignment(text: &str) -> (String, String) {
    match text.ends_with('\n') {
        true => (
            format!("id={}; ", shell_word(&format!("{text}."))),
            "\"${id%.}\"".into(),
        ),
        false => (String::new(), shell_word(text)),
    }
}

/// An HCL string for a volume's specification, on one line. `$` is escaped, because HCL takes
/// escapes inside `${` literally.
pub fn hcl(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c == '$' || is_control(c) => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    };
    // Constraints are easier to read as they were written.
    let is_variable = text
        .strip_prefix("${")
        .and_then(|rest| rest.strip_suffix('}'))
        .is_some_and(|name| {
            name.chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        });
    format!(
        "\"{}\"",
        if is_variable {
            text.into()
        } else {
            text.chars().map(escape).collect::<String>()
        }
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_back_any_text() {
        for text in [
            "",
            "plain",
            "it's \"$(false)\" `x` \\ ${y}",
            "a\nb\x1b[2J%s",
            "-ends\n\n",
            "é\u{202e}",
        ] {
            let (before, word) = assignment(text);
            assert!(!(before.clone() + &word).contains(is_control));
            let output = std::process::Command::new("sh")
                .args(["-euc", &format!("{before}printf %s {word}")])
                .output()
                .unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), text);
        }
    }
}
