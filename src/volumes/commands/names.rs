//! The name by which a CSI plugin knows a new volume. Some storage providers refuse brackets.

/// The model's name with the new index where it has its own, such as `edge-2` after `edge-1`.
pub fn after_model(model_name: &str, model_index: u64, index: u64) -> Option<String> {
    let mut rest = model_name;
    // From the right, because an index mostly stands last.
    while let Some(last_digit) = rest.rfind(|c: char| c.is_ascii_digit()) {
        let before = rest[..=last_digit].trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = &rest[before.len()..=last_digit];
        if digits.parse() == Ok(model_index) {
            let width = if digits.starts_with('0') {
                digits.len()
            } else {
                1
            };
            return Some(format!(
                "{before}{index:0width$}{}",
                &model_name[last_digit + 1..]
            ));
        }
        rest = before;
    }
    None
}

/// The name includes the namespace, because a plugin that is asked for a name twice returns the
/// same disk.
pub fn without_model(namespace: &str, volume_name: &str) -> String {
    format!(
        "{namespace}-{}",
        volume_name.replace('[', "-").replace(']', "")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_follows_its_model_or_has_no_brackets() {
        for (model, index, expected) in [
            ("edge-1", 1, Some("edge-12")),
            ("edge[1]", 1, Some("edge[12]")),
            ("db1-disk-1-gp3", 1, Some("db1-disk-12-gp3")),
            ("é001é", 1, Some("é012é")),
            ("0", 0, Some("12")),
            ("edge-11", 1, None),
            ("edge", 0, None),
        ] {
            assert_eq!(
                after_model(model, index, 12).as_deref(),
                expected,
                "{model}"
            );
        }
        assert_eq!(without_model("prod", "edge[2]"), "prod-edge-2");
    }
}
