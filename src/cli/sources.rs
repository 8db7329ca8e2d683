//! Finds each flag's value: on the command line, in its variable, in the file, in Nomad's variable.

use std::{collections::HashMap, fmt::Display, path::Path};

use clap::ArgMatches;

use super::flags::{self, Flag, Form};
use crate::{base::text, wire::route::go_bool};

/// Passed in, so that tests never touch the process's own.
pub type Environment = HashMap<String, String>;

pub struct Sources<'a> {
    /// The subcommand's, then those in front of it.
    arguments: Vec<&'a ArgMatches>,
    environment: &'a Environment,
    file_name: String,
    file: HashMap<&'static str, Vec<String>>,
    /// Collected, so that one run reports them all.
    problems: Vec<String>,
}

impl<'a> Sources<'a> {
    pub fn new(matches: &'a ArgMatches, environment: &'a Environment) -> Self {
        let arguments = matches
            .subcommand()
            .map(|(_, inner)| inner)
            .into_iter()
            .chain([matches])
            .collect();
        let mut sources = Self {
            arguments,
            environment,
            file_name: String::new(),
            file: HashMap::new(),
            problems: Vec::new(),
        };
        let known: Vec<String> = flags::in_file()
            .chain([&flags::CONFIG])
            .map(Flag::variable)
            .collect();
        for name in environment
            .keys()
            .filter(|name| name.starts_with("NOMAD_ENRICH_") && !known.contains(name))
        {
            super::report(&format!(
                "warning: {name} is ignored, because no setting has that name"
            ));
        }
        if let Some(name) = sources.value::<String>(&flags::CONFIG) {
            sources.file_name = name;
            sources.read_file();
        }
        sources
    }

    fn read_file(&mut self) {
        let name = self.file_name.clone();
        let table = text::read(Path::new(&name)).and_then(|text| {
            // The parser's own report quotes the line, which may hold an address with a password.
            text.parse::<toml::Table>().map_err(|error| {
                let before = error
                    .span()
                    .and_then(|span| text.get(..span.start))
                    .unwrap_or_default();
                let line = before.matches('\n').count() + 1;
                let key = before
                    .rsplit('\n')
                    .next()
                    .and_then(|line| line.split_once('='));
                let key = key
                    .map(|(key, _)| format!(" ({})", key.trim()))
                    .unwrap_or_default();
                format!(
                    "{name}, line {line}{key}, is not valid TOML: {}",
                    error.message()
                )
            })
        });
        for (key, value) in table
            .map_err(|problem| self.complain(problem))
            .unwrap_or_default()
        {
            let Some(flag) = flags::in_file().find(|flag| flag.name == key) else {
                let meant = flags::in_file().find(|flag| {
                    flag.name
                        == key
                            .trim_matches(['-', ' '])
                            .to_lowercase()
                            .replace('_', "-")
                });
                let advice = meant.map_or("keys are the flags' names".into(), |flag| {
                    format!("write {:?}", flag.name)
                });
                self.complain(format!("unknown key {key:?} in {name}; {advice}"));
                continue;
            };
            let values = match value {
                toml::Value::Array(values) if matches!(flag.form, Form::Many(_)) => {
                    values.into_iter().map(scalar).collect()
                }
                value => scalar(value).map(|text| vec![text]),
            };
            match values {
                Some(values) => _ = self.file.insert(flag.name, values),
                None => self.complain(format!(
                    "{key} in {name} must be one string, whole number or boolean"
                )),
            }
        }
    }

    /// An empty variable is unset.
    pub fn variable(&self, name: &str) -> Option<&'a str> {
        self.environment
            .get(name)
            .map(|value| value.trim())
            .filter(|value| !value.is_empty())
    }

    /// The names, without the prefix, and the values.
    pub fn variables_with(&self, prefix: &str) -> Vec<(String, String)> {
        self.environment
            .iter()
            .filter_map(|(name, value)| Some((name.strip_prefix(prefix)?.into(), value.clone())))
            .collect()
    }

    /// The texts from the strongest source that has any, and that source's name.
    fn find(&self, flag: &Flag) -> Option<(Vec<&str>, String)> {
        let given = self
            .arguments
            .iter()
            .find_map(|matches| matches.try_get_many::<String>(flag.name).ok().flatten());
        if let Some(values) = given {
            return Some((
                values.map(String::as_str).collect(),
                format!("--{}", flag.name),
            ));
        }
        if let Some(value) = self.variable(&flag.variable()) {
            let is_list = matches!(flag.form, Form::Many(_));
            return Some((
                value
                    .split(|c| is_list && c == ',')
                    .filter(|part| !part.trim().is_empty())
                    .collect(),
                flag.variable(),
            ));
        }
        if let Some(values) = self.file.get(flag.name) {
            return Some((
                values.iter().map(String::as_str).collect(),
                format!("{} in {}", flag.name, self.file_name),
            ));
        }
        let variable = flag.nomad_variable?;
        // The `nomad` CLI ignores a switch that it cannot read.
        let value = self
            .variable(variable)
            .filter(|value| flag.form != Form::Switch || go_bool(value).is_some())?;
        Some((vec![value], variable.into()))
    }

    /// A flag's text, unless it comes from the `nomad` CLI's variable.
    pub fn own_text(&self, flag: &Flag) -> Option<&str> {
        let (texts, source) = self.find(flag)?;
        if flag.nomad_variable == Some(&source) {
            None
        } else {
            texts.last().map(|text| text.trim())
        }
    }

    /// Unchecked, from the strongest source.
    pub fn texts(&self, flag: &Flag) -> impl Iterator<Item = &str> {
        self.find(flag).into_iter().flat_map(|(texts, _)| texts)
    }

    pub fn is_set(&self, flag: &Flag) -> bool {
        self.find(flag).is_some()
    }

    pub fn all<T>(&mut self, flag: &Flag, parse: impl Fn(&str) -> Result<T, String>) -> Vec<T> {
        let Some((texts, source)) = self.find(flag) else {
            return Vec::new();
        };
        let texts = if texts.is_empty() { vec![""] } else { texts };
        let parsed: Vec<_> = texts
            .iter()
            .map(|text| text.trim())
            .map(|text| {
                if text.is_empty() {
                    Err("it is empty".into())
                } else {
                    parse(text)
                }
            })
            .collect();
        parsed
            .into_iter()
            .filter_map(|value| {
                value
                    .map_err(|problem| self.complain(format!("{source}: {problem}")))
                    .ok()
            })
            .collect()
    }

    pub fn parsed<T>(
        &mut self,
        flag: &Flag,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Option<T> {
        self.all(flag, parse).pop()
    }

    pub fn value<T: for<'t> From<&'t str>>(&mut self, flag: &Flag) -> Option<T> {
        self.parsed(flag, |text| Ok(text.into()))
    }

    pub fn switch(&mut self, flag: &Flag) -> bool {
        let parse =
            |text: &str| boolean(text).ok_or_else(|| format!("{text:?} is neither true nor false"));
        self.parsed(flag, parse).unwrap_or(false)
    }

    pub fn complain(&mut self, problem: impl Display) {
        self.problems.push(problem.to_string());
    }

    pub fn finish<T>(self, value: T) -> Result<T, Vec<String>> {
        if self.problems.is_empty() {
            Ok(value)
        } else {
            Err(self.problems)
        }
    }
}

pub fn boolean(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "yes" | "on" => Some(true),
        "no" | "off" => Some(false),
        other => go_bool(other),
    }
}

fn scalar(value: toml::Value) -> Option<String> {
    match value {
        toml::Value::String(text) => Some(text),
        toml::Value::Integer(number) => Some(number.to_string()),
        toml::Value::Boolean(switch) => Some(switch.to_string()),
        _ => None,
    }
}
