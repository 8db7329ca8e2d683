//! Reads a command line as the `nomad` CLI's users type it. Pure.

use std::ffi::OsString;

use clap::{ArgMatches, Command, error::ErrorKind};

use super::flags;

/// `words` starts with the program's name.
pub fn parse(words: &[OsString]) -> Result<ArgMatches, clap::Error> {
    let mut root = flags::command();
    // This adds --help and --version to the flags that can be looked up.
    root.build();
    let rewritten = rewrite(&root, words)?;
    root.try_get_matches_from(rewritten)
}

pub fn asks_for_script(words: &[OsString]) -> bool {
    words
        .iter()
        .any(|word| word == "--commands" || word == "-commands")
}

/// Writes each long flag as `--name` or `--name=value`, which clap cannot mistake.
fn rewrite(root: &Command, words: &[OsString]) -> Result<Vec<OsString>, clap::Error> {
    let mut command = root;
    let mut words = words.iter().peekable();
    let mut rewritten: Vec<OsString> = words.next().cloned().into_iter().collect();
    while let Some(word) = words.next() {
        let text = word.to_str().unwrap_or_default();
        if let Some(flag) = long_flag(text) {
            let mut joined = OsString::from(format!("--{flag}"));
            if takes_next_word(command, flag)
                && let Some(value) = words.next_if(|next| !is_flag_with_two_dashes(command, next))
            {
                joined.push("=");
                joined.push(value);
            }
            rewritten.push(joined);
            continue;
        }
        if let Some(subcommand) = command.find_subcommand(word) {
            command = subcommand;
        } else if command.get_name() == "volumes" && !text.is_empty() && !text.starts_with('-') {
            return Err(command
                .clone()
                .error(ErrorKind::UnknownArgument, advice_for_bare_word(text)));
        }
        rewritten.push(word.clone());
    }
    Ok(rewritten)
}

/// Without its one or two dashes. A single letter is a short flag.
fn long_flag(word: &str) -> Option<&str> {
    let flag = word.strip_prefix("--").or(word.strip_prefix('-'))?;
    (flag.len() > 1).then_some(flag)
}

fn find<'a>(command: &'a Command, name: &str) -> Option<&'a clap::Arg> {
    command.get_arguments().find(|flag| {
        flag.get_long_and_visible_aliases()
            .is_some_and(|names| names.contains(&name))
    })
}

fn takes_next_word(command: &Command, name: &str) -> bool {
    find(command, name)
        .is_some_and(|flag| flag.get_action().takes_values() && !flag.is_require_equals_set())
}

/// Such a word is not taken as a value: in `--job $EMPTY --check`, the value is missing.
fn is_flag_with_two_dashes(command: &Command, word: &OsString) -> bool {
    let flag = word.to_str().and_then(|word| word.strip_prefix("--"));
    flag.and_then(|flag| find(command, flag.split('=').next()?))
        .is_some()
}

fn advice_for_bare_word(word: &str) -> String {
    // An address may hold a password, so it is not repeated.
    if word.contains("://") {
        return "an address needs its flag: write --address in front of it".into();
    }
    let word = crate::base::text::printable(&crate::volumes::shell_word(word)).to_string();
    format!(
        "unexpected argument {word}\n\n  tip: for a job write --job {word}, and for a volume --volume {word}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Result<ArgMatches, clap::Error> {
        parse(
            &format!("nomad-enrich {line}")
                .split(' ')
                .map(OsString::from)
                .collect::<Vec<_>>(),
        )
    }

    fn value(line: &str, name: &str) -> String {
        parsed(line)
            .unwrap()
            .subcommand()
            .unwrap()
            .1
            .get_one::<String>(name)
            .unwrap()
            .clone()
    }

    #[test]
    fn every_long_flag_takes_one_dash_as_well() {
        let mut root = flags::command();
        root.build();
        let subcommands = root
            .get_subcommands()
            .map(|command| (format!("{} ", command.get_name()), command));
        for (start, command) in subcommands.chain([(String::new(), &root)]) {
            for name in command.get_arguments().filter_map(clap::Arg::get_long) {
                for rest in ["", " csi", "=true"] {
                    let [one, two] =
                        ["-", "--"].map(|dashes| parsed(&format!("{start}{dashes}{name}{rest}")));
                    assert_eq!(
                        one.map_err(|error| error.to_string()),
                        two.map_err(|error| error.to_string())
                    );
                }
            }
        }
        assert_eq!(
            parsed("-version").unwrap_err().kind(),
            ErrorKind::DisplayVersion
        );
        assert_eq!(
            value("volumes -job db -json -namespace=prod", "namespace"),
            "prod"
        );
        assert_eq!(value("volumes -address nomad:1", "upstream"), "nomad:1");
    }

    #[test]
    fn a_value_stays_a_value() {
        for word in ["-json", "-x=1", "--x", "-", "-h", "--", "volumes"] {
            assert_eq!(value(&format!("volumes -job {word}"), "job"), word);
            assert_eq!(
                value(&format!("-config {word} volumes --job={word}"), "job"),
                word
            );
        }
        assert_eq!(parsed("volumes --job --check").unwrap_err().exit_code(), 2);
    }

    #[test]
    fn a_bare_word_gets_a_tip_and_a_password_is_not_repeated() {
        let error = parsed("volumes db").unwrap_err();
        assert_eq!(error.exit_code(), 2);
        assert!(
            error
                .to_string()
                .contains("--job db, and for a volume --volume db"),
            "{error}"
        );
        assert!(
            !parsed("volumes http://ann:hunter2@nomad")
                .unwrap_err()
                .to_string()
                .contains("hunter2")
        );
    }
}
