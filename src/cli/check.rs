//! The verdicts of `volumes --check` and `volumes --drain`.

use std::process::ExitCode;

use super::{Failure, report, table};
use crate::volumes::{Code, MAX_COUNT, Row, Status, VolumeMap};

const SOMETHING_IS_MISSING: u8 = 3;
const SOMETHING_HAS_A_PROBLEM: u8 = 4;

pub fn run(map: &VolumeMap, is_proposal: bool, is_strict: bool) -> Result<ExitCode, Failure> {
    table::problems(&map.volumes).for_each(|problem| report(&format!("warning: {problem}")));
    // What a job file leaves behind is shown, and not judged.
    let is_judged = |row: &&Row| !is_proposal || row.wanted_by.iter().any(|want| want.ask.is_proposed);
    let count = |test: fn(&Row) -> bool| map.volumes.iter().filter(is_judged).filter(|row| test(row)).count();
    let warns = |codes: &[Code]| map.warnings.iter().any(|warning| codes.contains(&warning.code));
    let fail = |count, [one, many]: [&str; 2], code| {
        report(&format!("{count} {}", if count == 1 { one } else { many }));
        Ok(ExitCode::from(code))
    };

    let (missing, troubled) = (count(|row| row.status == Status::Missing), count(|row| !row.problems.is_empty()));
    // A job or allocation that cannot be read may miss a volume that has no row.
    let hides_rows = !is_proposal && warns(&[Code::JobsUnreadable, Code::AllocationsUnreadable]);
    let hides_problems = warns(&[
        Code::NodesUnreadable,
        Code::CsiDetailsUnreadable,
        Code::ProblemsUnreadable,
        Code::JobsUnreadable,
        Code::AllocationsUnreadable,
    ]);
    if missing > 0 {
        fail(missing, ["volume is missing", "volumes are missing"], SOMETHING_IS_MISSING)
    } else if is_strict && troubled > 0 {
        fail(troubled, ["volume has a problem", "volumes have a problem"], SOMETHING_HAS_A_PROBLEM)
    } else if map.is_cut_short {
        Err(format!("cannot tell whether a volume is missing: jobs want {MAX_COUNT} or more that don't exist").into())
    } else if hides_rows || count(|row| row.status == Status::Unknown) > 0 {
        Err("cannot tell whether a volume is missing".to_owned().into())
    } else if is_strict && hides_problems {
        Err("cannot tell whether a volume has a problem".to_owned().into())
    } else {
        Ok(ExitCode::SUCCESS)
    }
}

pub fn drain(map: &VolumeMap) -> Result<ExitCode, Failure> {
    let stranded: Vec<&Row> = map.volumes.iter().filter(|row| row.drain_strands == Some(true)).collect();
    for row in &stranded {
        let users: Vec<String> = row.allocations.iter().map(|user| format!("{} ({})", user.name, user.id)).collect();
        let jobs = row
            .wanted_by
            .iter()
            .filter(|want| want.is_needed)
            .map(|want| format!("job {} in namespace {}", want.job_id, want.namespace));
        let victims = if users.is_empty() { "its next allocation".into() } else { users.join(", ") };
        let jobs = jobs.collect::<Vec<_>>().join(" and ");
        report(&format!("{jobs} can have {} on no other node; a drain would strand {victims}", row.volume_name));
    }
    let is_unsure = map.volumes.iter().any(|row| row.drain_strands.is_none());
    if !stranded.is_empty() {
        Ok(ExitCode::from(SOMETHING_HAS_A_PROBLEM))
    } else if map.namespaces_may_be_hidden {
        Err("cannot tell what a drain would strand: namespaces may be hidden from this token".to_owned().into())
    } else if is_unsure || map.warnings.iter().any(|warning| warning.code != Code::VolumeNotReady) {
        Err("cannot tell what a drain would strand".to_owned().into())
    } else {
        Ok(ExitCode::SUCCESS)
    }
}
