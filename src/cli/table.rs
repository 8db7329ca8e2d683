//! The volume map for a terminal. Every name passes through [`printable`].

use std::{collections::HashSet, io::Write};

use anstyle::{AnsiColor, Style};
use tabwriter::TabWriter;

use crate::{
    base::text::{self, printable},
    nomad::{Kind, Timestamp},
    volumes::{Row, Status, VolumeMap, distinct},
};

const HEADINGS: &str = "NAMESPACE\tVOLUME\tTYPE\tNODE\tSTATUS\tUSED BY\tWANTED BY";
const STATUS_COLUMN: usize = 4;
/// A shared volume can have hundreds of users. The details list them all.
const MAX_LISTED: usize = 3;

pub fn table(map: &VolumeMap, colour: bool) -> String {
    let paint = |text: &str, style: Style| match colour {
        true => format!("{style}{text}{style:#}"),
        false => text.into(),
    };
    let mut table = TabWriter::new(Vec::new()).ansi(colour);
    // Writing to memory cannot fail.
    _ = writeln!(table, "{}", paint(HEADINGS, Style::new().bold()));
    for row in &map.volumes {
        let mut cells = cells(row).map(|cell| printable(&cell).into_owned());
        cells[STATUS_COLUMN] = paint(&cells[STATUS_COLUMN], style(row));
        _ = writeln!(table, "{}", cells.join("\t"));
    }
    String::from_utf8_lossy(&table.into_inner().unwrap_or_default()).into()
}

fn style(row: &Row) -> Style {
    match row.status {
        Status::Missing => AnsiColor::Red.on_default().bold(),
        _ if !row.problems.is_empty() => AnsiColor::Red.on_default(),
        Status::InUse => AnsiColor::Green.on_default(),
        Status::Idle => AnsiColor::Blue.on_default(),
        Status::Unused => AnsiColor::Yellow.on_default(),
        Status::Unknown => AnsiColor::Magenta.on_default(),
    }
}

fn status(row: &Row) -> String {
    let mut codes: Vec<&str> = row
        .problems
        .iter()
        .map(|problem| problem.code.name())
        .collect();
    codes.dedup();
    let problems = if codes.is_empty() {
        String::new()
    } else {
        format!(" ({})", codes.join(", "))
    };
    format!(
        "{}{}{problems}",
        row.status.name(),
        if row.may_have_hidden_user { " *" } else { "" }
    )
}

fn cells(row: &Row) -> [String; 7] {
    let mut jobs: Vec<String> = row
        .wanted_by
        .iter()
        .map(|want| want.job_id.to_string())
        .collect();
    jobs.dedup();
    [
        row.namespace.as_deref().unwrap_or("-").into(),
        row.volume_name.to_string(),
        row.kind.name().into(),
        row.node_name
            .as_deref()
            .map(Into::into)
            .or(row.node_id.as_deref().map(short))
            .unwrap_or("-".into()),
        status(row),
        used_by(row),
        row.left_by.as_ref().map_or_else(
            || some_of(jobs),
            |owner| format!("- (left by {})", owner.job_id),
        ),
    ]
}

fn used_by(row: &Row) -> String {
    let ago = |time: Timestamp| format!("{} ago", indicatif::HumanDuration(time.age()));
    match (&row.last_user, row.created_at) {
        (Some(user), _) => format!(
            "- (last: {}, until {}, {})",
            user.name,
            user.ended_at,
            ago(user.ended_at)
        ),
        (None, Some(made)) if row.status == Status::Unused => format!("- (made {})", ago(made)),
        _ => some_of(
            distinct(&row.allocations)
                .map(|user| format!("{} ({})", user.name, short(&user.id)))
                .collect(),
        ),
    }
}

fn short(id: &str) -> String {
    id.chars().take(8).collect()
}

fn some_of(items: Vec<String>) -> String {
    text::known(&text::some_of(items, MAX_LISTED, ", ")).unwrap_or("-".into())
}

/// The copies of a duplicate have the same message, which is given once.
pub fn problems(rows: &[Row]) -> impl Iterator<Item = String> {
    let lines = rows.iter().flat_map(|row| {
        row.problems.iter().map(|problem| {
            format!(
                "{}: {}: {}",
                row.volume_name,
                problem.code.name(),
                problem.message
            )
        })
    });
    let mut seen = HashSet::new();
    lines.filter(move |line| seen.insert(line.clone()))
}

pub fn footnotes(map: &VolumeMap, with_problems: bool) -> String {
    let hints = map
        .volumes
        .iter()
        .filter(|row| row.status == Status::Missing)
        .filter_map(|row| Some(format!("hint: {}", row.hint.as_ref()?)));
    let mut kept: Vec<String> = map
        .volumes
        .iter()
        .filter_map(|row| {
            Some(format!(
                "kept: {}: {}",
                row.volume_name,
                row.kept_because.as_ref()?
            ))
        })
        .collect();
    kept.dedup();
    let rows_with_problems = if with_problems {
        map.volumes.as_slice()
    } else {
        &[]
    };
    let problems = problems(rows_with_problems).map(|problem| format!("problem: {problem}"));
    let hidden = map
        .volumes
        .iter()
        .find(|row| row.may_have_hidden_user)
        .and_then(|row| Some(format!("* {}", row.doubt.as_ref()?)));
    let lines: String = hints
        .chain(kept)
        .chain(problems)
        .chain(hidden)
        .map(|line| format!("{}\n", printable(&line)))
        .collect();
    if lines.is_empty() {
        lines
    } else {
        format!("\n{lines}")
    }
}

pub fn details(row: &Row) -> String {
    let mut facts: Vec<(&str, String)> = Vec::new();
    if row.kind == Kind::Host {
        facts.extend(row.volume_id.clone().map(|id| ("ID", id.into())));
    }
    facts.extend(row.node_id.clone().map(|id| ("Node", id.into())));
    facts.extend(row.host_path.clone().map(|path| ("Host path", path)));
    facts.extend(row.name.clone().map(|name| ("Name", name.into())));
    facts.extend(row.created_at.map(|time| ("Made", time.to_string())));
    facts.extend(
        row.capacity_bytes
            .map(|bytes| ("Capacity", indicatif::BinaryBytes(bytes).to_string())),
    );
    if let Some(csi) = &row.csi {
        facts.push(("Plugin", csi.plugin_id.clone()));
        facts.push(("External ID", csi.external_id.clone()));
        facts.push(("Schedulable", csi.schedulable.to_string()));
        facts.extend(
            csi.context
                .iter()
                .map(|(key, value)| ("Context", format!("{key} = {value}"))),
        );
    }
    for user in &row.allocations {
        facts.push((
            "Used by",
            format!(
                "{} ({}, {}) as {}",
                user.name, user.id, user.client_status, user.alias
            ),
        ));
        for mount in &user.mounts {
            let access = if mount.read_only {
                "read-only"
            } else {
                "read-write"
            };
            facts.push((
                "  Mount",
                format!("{} in task {}, {access}", mount.destination, mount.task),
            ));
        }
    }
    facts.extend(row.wanted_by.iter().map(|want| {
        (
            "Wanted by",
            format!(
                "job {}, group {}, in {}",
                want.job_id, want.task_group, want.namespace
            ),
        )
    }));

    facts.extend(row.last_user.iter().map(|user| {
        (
            "Last user",
            format!(
                "{} ({}, {}) until {}",
                user.name, user.id, user.client_status, user.ended_at
            ),
        )
    }));

    let namespace = row
        .namespace
        .as_ref()
        .map_or(String::new(), |namespace| format!(" in {namespace}"));
    let lines: String = facts
        .iter()
        .map(|(label, value)| format!("  {label:<12} {}\n", printable(value)))
        .collect();
    format!(
        "\n{}{}\n{lines}",
        printable(&row.volume_name),
        printable(&namespace)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_names_stay_text() {
        let row = |name: &str, status| Row {
            volume_name: name.into(),
            namespace: Some("default".into()),
            status,
            ..Row::default()
        };
        let volumes = vec![
            row("数据[2]", Status::Unknown),
            row("a\x1b[2J", Status::InUse),
        ];
        let rows = VolumeMap {
            volumes,
            ..VolumeMap::default()
        };
        let expected = "\
NAMESPACE  VOLUME      TYPE  NODE  STATUS   USED BY  WANTED BY
default    数据[2]     csi   -     unknown  -        -
default    a\\u{1b}[2J  csi   -     in-use   -        -
";
        assert_eq!(table(&rows, false), expected);
        assert!(table(&rows, true).contains("\x1b[32min-use\x1b[0m"));
    }
}
