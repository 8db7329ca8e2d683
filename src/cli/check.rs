//! The verdicts of `volumes --check`, `--expect` and `--drain`.

use std::process::ExitCode;

use super::{Failure, report, table};
use crate::volumes::{Code, Kind, MAX_COUNT, Row, Status, VolumeMap};

const SOMETHING_IS_MISSING: u8 = 3;
const SOMETHING_HAS_A_PROBLEM: u8 = 4;
const NOT_AS_EXPECTED: u8 = 5;

pub fn run(map: &VolumeMap, is_proposal: bool, is_strict: bool) -> Result<ExitCode, Failure> {
    table::problems(&map.volumes).for_each(|problem| report(&format!("warning: {problem}")));
    // What a job file leaves behind is shown, and not judged.
    let is_judged = |row: &&Row| {
        !is_proposal
            || row
                .wanted_by
                .iter()
                .any(|want| want.requester.is_proposed && !want.is_standby())
    };
    let count = |test: &dyn Fn(&Row) -> bool| {
        map.volumes
            .iter()
            .filter(is_judged)
            .filter(|row| !row.is_forgotten() && test(row))
            .count()
    };
    let warns = |codes: &[Code]| {
        map.warnings
            .iter()
            .any(|warning| codes.contains(&warning.code))
    };
    let fail = |count, [one, many]: [&str; 2], code| {
        report(&format!("{count} {}", if count == 1 { one } else { many }));
        Ok(ExitCode::from(code))
    };

    let missing = count(&|row| row.status() == Status::Missing);
    let troubled = count(&|row| !row.problems.is_empty());
    // That a hidden namespace might use a static volume doesn't make it missing.
    let unknown = count(&|row| row.status() == Status::Unknown && !map.may_have_hidden_user(row));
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
        fail(
            missing,
            ["volume is missing", "volumes are missing"],
            SOMETHING_IS_MISSING,
        )
    } else if is_strict && troubled > 0 {
        fail(
            troubled,
            ["volume has a problem", "volumes have a problem"],
            SOMETHING_HAS_A_PROBLEM,
        )
    } else if map.is_cut_short {
        Err(format!("cannot tell whether a volume is missing: jobs want {MAX_COUNT} or more that don't exist").into())
    } else if hides_rows || unknown > 0 {
        Err("cannot tell whether a volume is missing".to_owned().into())
    } else if is_strict && hides_problems {
        Err("cannot tell whether a volume has a problem"
            .to_owned()
            .into())
    } else {
        Ok(ExitCode::SUCCESS)
    }
}

pub fn expect(map: &VolumeMap, expected: Status, is_strict: bool) -> Result<ExitCode, Failure> {
    let (unknown, others): (Vec<&Row>, Vec<&Row>) = map
        .volumes
        .iter()
        .filter(|row| row.status() != expected)
        .partition(|row| row.status() == Status::Unknown);
    let expected = expected.name();
    for row in &others {
        report(&format!(
            "{} is {}, not {expected}",
            row.volume_name,
            row.status().name()
        ));
    }
    if !others.is_empty() {
        Ok(ExitCode::from(NOT_AS_EXPECTED))
    } else if let Some(row) = unknown.first() {
        Err(format!("cannot tell whether {} is {expected}", row.volume_name).into())
    } else if map.has_failed_read() {
        Err(
            format!("cannot tell whether the volumes are {expected}: not everything could be read")
                .into(),
        )
    } else if map.volumes.is_empty() {
        report("the filters match no volume");
        Ok(ExitCode::from(NOT_AS_EXPECTED))
    } else if is_strict && table::problems(&map.volumes).next().is_some() {
        table::problems(&map.volumes).for_each(|problem| report(&problem));
        Ok(ExitCode::from(SOMETHING_HAS_A_PROBLEM))
    } else if is_strict && !map.has_nodes && map.volumes.iter().any(|row| row.kind == Kind::Host) {
        Err(
            "cannot tell whether a host volume has a problem: this token lacks node read"
                .to_owned()
                .into(),
        )
    } else if map.drain.is_some() {
        drain(map, is_strict)
    } else {
        Ok(ExitCode::SUCCESS)
    }
}

pub fn drain(map: &VolumeMap, is_strict: bool) -> Result<ExitCode, Failure> {
    let stranded = map.drain.as_ref().map_or(&[][..], |drain| &drain.stranded);
    stranded.iter().for_each(|each| report(&each.message));
    let is_planned = map.drain.as_ref().is_some_and(|drain| drain.planned);
    let has_failed_read = map
        .warnings
        .iter()
        .any(|warning| ![Code::VolumeNotReady, Code::NotPlanned].contains(&warning.code));
    if !stranded.is_empty() {
        Ok(ExitCode::from(SOMETHING_HAS_A_PROBLEM))
    } else if map.namespaces_may_be_hidden {
        Err(
            "cannot tell what a drain would strand: namespaces may be hidden from this token"
                .to_owned()
                .into(),
        )
    } else if has_failed_read {
        Err("cannot tell what a drain would strand".to_owned().into())
    } else if is_strict && !is_planned {
        Err(
            "cannot tell what a drain would strand: Nomad's scheduler could not judge every job"
                .to_owned()
                .into(),
        )
    } else {
        Ok(ExitCode::SUCCESS)
    }
}
