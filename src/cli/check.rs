//! The verdicts of `volumes --check`, `--expect` and `--drain`.

use std::process::ExitCode;

use super::{Failure, report, table};
use crate::volumes::{Code, Report, Row, Status};

const SOMETHING_IS_MISSING: u8 = 3;
const SOMETHING_HAS_A_PROBLEM: u8 = 4;
const NOT_AS_EXPECTED: u8 = 5;

fn cannot_tell(what: &str) -> Result<ExitCode, Failure> {
    Err(format!("cannot tell {what}").into())
}

fn fail(why: &str, code: u8) -> Result<ExitCode, Failure> {
    report(why);
    Ok(ExitCode::from(code))
}

pub fn run(found: &Report, is_strict: bool) -> Result<ExitCode, Failure> {
    let rows = &found.map.volumes;
    table::problems(rows).for_each(|problem| report(&format!("warning: {problem}")));
    let count =
        |test: fn(&Row) -> bool| rows.iter().filter(|row| row.is_judged && test(row)).count();
    let missing = count(|row| row.status == Status::Missing);
    let troubled = count(|row| !row.problems.is_empty());
    // This comes before a missing volume, because creating that would be the mistake.
    if let Some(refusal) = found.refusal.as_ref().filter(|_| is_strict) {
        fail(refusal, SOMETHING_HAS_A_PROBLEM)
    } else if missing > 0 {
        let subject = if missing == 1 {
            "volume is"
        } else {
            "volumes are"
        };
        fail(
            &format!("{missing} {subject} missing"),
            SOMETHING_IS_MISSING,
        )
    } else if is_strict && troubled > 0 {
        let subject = if troubled == 1 {
            "volume has"
        } else {
            "volumes have"
        };
        fail(
            &format!("{troubled} {subject} a problem"),
            SOMETHING_HAS_A_PROBLEM,
        )
    } else if found.may_hide_missing {
        cannot_tell("whether a volume is missing")
    } else if is_strict && found.may_hide_problems() {
        cannot_tell("whether a volume has a problem")
    } else {
        Ok(ExitCode::SUCCESS)
    }
}

pub fn expect(found: &Report, expected: Status, is_strict: bool) -> Result<ExitCode, Failure> {
    let rows = &found.map.volumes;
    let (unknown, others): (Vec<&Row>, Vec<&Row>) = rows
        .iter()
        .filter(|row| row.status != expected)
        .partition(|row| row.status == Status::Unknown);
    let expected = expected.name();
    for row in &others {
        report(&format!(
            "{} is {}, not {expected}",
            row.volume_name,
            row.status.name()
        ));
    }
    if !others.is_empty() {
        Ok(ExitCode::from(NOT_AS_EXPECTED))
    } else if let Some(row) = unknown.first() {
        cannot_tell(&format!("whether {} is {expected}", row.volume_name))
    } else if found.may_lack_anything() {
        cannot_tell(&format!(
            "whether the volumes are {expected}: not everything could be read"
        ))
    } else if rows.is_empty()
        || found
            .map
            .warnings
            .iter()
            .any(|warning| warning.code == Code::NoMatch)
    {
        fail("the filters match no volume", NOT_AS_EXPECTED)
    } else if is_strict && table::problems(rows).next().is_some() {
        table::problems(rows).for_each(|problem| report(&problem));
        Ok(ExitCode::from(SOMETHING_HAS_A_PROBLEM))
    } else {
        drain(found, is_strict)
    }
}

/// It passes a map that is not about a drain.
pub fn drain(found: &Report, is_strict: bool) -> Result<ExitCode, Failure> {
    let Some(drain) = &found.map.drain else {
        return Ok(ExitCode::SUCCESS);
    };
    drain.stranded.iter().for_each(|each| report(&each.message));
    if !drain.stranded.is_empty() {
        Ok(ExitCode::from(SOMETHING_HAS_A_PROBLEM))
    } else if found.map.namespaces_may_be_hidden {
        cannot_tell("what a drain would strand: namespaces may be hidden from this token")
    } else if found.may_lack_anything() {
        cannot_tell("what a drain would strand")
    } else if is_strict && !drain.planned {
        cannot_tell("what a drain would strand: Nomad's scheduler could not judge every job")
    } else {
        if drain.planned {
            report(
                "each job with volumes there finds another place when it is judged alone; together they may not fit",
            );
        }
        Ok(ExitCode::SUCCESS)
    }
}
