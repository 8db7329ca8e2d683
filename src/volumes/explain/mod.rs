//! From the volumes that are shown to what is found out about them: their problems, last users and
//! details, and what a drain or a job file would do.

mod drain;
mod evidence;
mod history;
pub mod locations;
pub mod problems;
mod proposal;
pub mod scheduler;
mod stale_claims;

use std::collections::HashMap;

pub use self::{drain::Drain, history::LastUser};
use self::{
    history::History,
    locations::Locations,
    problems::Problem,
    scheduler::{evaluations, plans::Document},
};
use super::{
    choose::Shown,
    join::Volume,
    read::{Gap, Reader, Snapshot},
};
use crate::{base::text::known, nomad::VolumeDetails};

/// What this stage and the next work from.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub reader: Reader<'a>,
    pub snapshot: &'a Snapshot,
    pub shown: &'a Shown<'a>,
    pub locations: &'a Locations<'a>,
    pub job_file: Option<&'a Document>,
}

/// Volumes are named by their position in [`Shown`].
pub struct Findings {
    pub problems: Vec<Vec<Problem>>,
    pub details: HashMap<usize, VolumeDetails>,
    pub last_users: HashMap<usize, LastUser>,
    pub drain_strands: Vec<Option<bool>>,
    pub drain: Option<Drain>,
    /// A sentence, if the job file gives replicas other volumes.
    pub moves: Option<String>,
    pub gaps: Vec<Gap>,
}

/// With `asks_scheduler`, Nomad plans the job file or the drain.
pub async fn explain(case: Case<'_>, asks_scheduler: bool) -> Findings {
    let Case {
        snapshot,
        shown,
        locations,
        ..
    } = case;
    let client = case.reader.client;
    let volumes = &shown.volumes;
    let mut gaps = Vec::new();

    let tries = evaluations::read(case, &mut gaps).await;
    let mut refusals: Vec<_> = tries
        .iter()
        .filter_map(evaluations::LatestTry::refusal)
        .collect();
    refusals.extend(proposal::without_a_node(volumes, locations, snapshot));
    if let Some((document, job)) = case
        .job_file
        .zip(snapshot.proposed())
        .filter(|_| asks_scheduler)
    {
        match proposal::plan(client, job, document, volumes).await {
            // The file may fix what keeps the registered job waiting, so its plan replaces that
            // job's refusals.
            Ok(planned) => {
                refusals.retain(|refusal| !job.owns(&refusal.group));
                refusals.extend(planned);
            }
            Err(gap) => gaps.push(gap),
        }
    }
    let history = History::read(case, &mut gaps).await;
    let evidence = evidence::read(case, &tries, history, &mut gaps).await;
    let problems = problems::find(volumes, snapshot, locations, &evidence, &refusals);

    let mut drain_strands = drain::known(case);
    let mut drain = None;
    if let Some(nodes) = &shown.drained {
        let check = drain::Check { case, nodes };
        let may_plan = asks_scheduler && shown.unmatched.is_none();
        drain = Some(check.run(may_plan, &mut drain_strands, &mut gaps).await);
    }
    Findings {
        problems,
        details: evidence.details,
        last_users: evidence.history.last_users,
        drain_strands,
        drain,
        moves: proposal::moved_replicas(snapshot, locations),
        gaps,
    }
}

/// Its own document has a host volume's folder before its node reports that, and without node read.
pub fn host_path<'a>(volume: &Volume<'a>, details: Option<&'a VolumeDetails>) -> Option<&'a str> {
    details
        .and_then(|details| known(&details.host_path))
        .or(volume.host_path())
}
