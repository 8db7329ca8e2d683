//! The volume map for a terminal. Every name passes through [`printable`].

use anstyle::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

use crate::{
    text::printable,
    volumes::{Kind, Row, Status},
};

const HEADINGS: [&str; 7] = ["NAMESPACE", "VOLUME", "TYPE", "NODE", "STATUS", "USED BY", "WANTED BY"];
const STATUS_COLUMN: usize = 4;
/// A shared volume can have hundreds of users. The details list them all.
const MAX_LISTED: usize = 3;

pub fn table(rows: &[Row], colour: bool) -> String {
    let cells: Vec<[String; 7]> = rows.iter().map(|row| cells(row).map(|cell| printable(&cell).into_owned())).collect();
    let lines = || std::iter::once(HEADINGS).chain(cells.iter().map(|line| line.each_ref().map(String::as_str)));
    let widths: [usize; 7] = std::array::from_fn(|column| lines().map(|line| line[column].width()).max().unwrap_or(0));

    let mut text = String::new();
    for (line, row) in lines().zip(std::iter::once(None).chain(rows.iter().map(Some))) {
        for (column, cell) in line.iter().enumerate() {
            let style = match row {
                None if colour => Style::new().bold(),
                Some(row) if colour && column == STATUS_COLUMN => status(row.status).1,
                _ => Style::new(),
            };
            let gap =
                if column + 1 == line.len() { "\n".into() } else { " ".repeat(widths[column] - cell.width() + 2) };
            text += &format!("{style}{cell}{style:#}{gap}");
        }
    }
    text
}

fn status(status: Status) -> (&'static str, Style) {
    match status {
        Status::Missing => ("missing", AnsiColor::Red.on_default().bold()),
        Status::InUse => ("in-use", AnsiColor::Green.on_default()),
        Status::Idle => ("idle", AnsiColor::Blue.on_default()),
        Status::Unused => ("unused", AnsiColor::Yellow.on_default()),
        Status::Unknown => ("unknown", AnsiColor::Magenta.on_default()),
    }
}

fn cells(row: &Row) -> [String; 7] {
    let mut jobs: Vec<String> = row.wanted_by.iter().map(|want| want.job_id.clone()).collect();
    jobs.dedup();
    [
        row.namespace.clone().unwrap_or("-".into()),
        row.volume_name.clone(),
        if row.kind == Kind::Csi { "csi" } else { "host" }.into(),
        row.node_id.as_deref().map_or("-".into(), short),
        status(row.status).0.into(),
        some_of(row.allocations.iter().map(|user| format!("{} ({})", user.name, short(&user.id))).collect()),
        some_of(jobs),
    ]
}

fn short(id: &str) -> String {
    id.chars().take(8).collect()
}

fn some_of(items: Vec<String>) -> String {
    match items.len() {
        0 => "-".into(),
        1..=MAX_LISTED => items.join(", "),
        count => format!("{}, and {} more", items[..MAX_LISTED].join(", "), count - MAX_LISTED),
    }
}

pub fn hints(rows: &[Row]) -> String {
    let hints: String =
        rows.iter().filter_map(|row| Some(format!("hint: {}\n", printable(row.hint.as_ref()?)))).collect();
    if hints.is_empty() { hints } else { format!("\n{hints}") }
}

pub fn details(row: &Row) -> String {
    let mut facts: Vec<(&str, String)> = Vec::new();
    facts.extend(row.volume_id.clone().filter(|_| row.kind == Kind::Host).map(|id| ("ID", id)));
    facts.extend(row.node_id.clone().map(|id| ("Node", id)));
    if let Some(csi) = &row.csi {
        facts.push(("Plugin", csi.plugin_id.clone()));
        facts.push(("External ID", csi.external_id.clone()));
        facts.push(("Schedulable", csi.schedulable.to_string()));
        facts.extend(csi.context.iter().map(|(key, value)| ("Context", format!("{key} = {value}"))));
    }
    for user in &row.allocations {
        facts.push(("Used by", format!("{} ({}, {}) as {}", user.name, user.id, user.client_status, user.alias)));
        for mount in &user.mounts {
            let access = if mount.read_only { "read-only" } else { "read-write" };
            facts.push(("  Mount", format!("{} in task {}, {access}", mount.destination, mount.task)));
        }
    }
    facts.extend(
        row.wanted_by.iter().map(|want| ("Wanted by", format!("job {}, group {}", want.job_id, want.task_group))),
    );

    let place = row.namespace.as_ref().map_or(String::new(), |namespace| format!(" in {namespace}"));
    let lines: String = facts.iter().map(|(label, value)| format!("  {label:<12} {}\n", printable(value))).collect();
    format!("\n{}{}\n{lines}", printable(&row.volume_name), printable(&place))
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
        let rows = [row("数据[2]", Status::Missing), row("a\x1b[2J", Status::Unused)];
        let expected = "\
NAMESPACE  VOLUME      TYPE  NODE  STATUS   USED BY  WANTED BY
default    数据[2]     csi   -     missing  -        -
default    a\\u{1b}[2J  csi   -     unused   -        -
";
        assert_eq!(table(&rows, false), expected);
        assert!(table(&rows, true).contains("\x1b[33munused\x1b[0m"));
    }
}
