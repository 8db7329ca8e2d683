//! The volume map, its endpoint, and the delete guard.
//!
//! A map is made in stages, each of which takes values and returns a new one: [`read`], [`join`],
//! [`choose`], [`explain`], [`advise`] and [`publish`].

mod advise;
mod choose;
mod endpoint;
mod explain;
mod guard;
mod join;
mod publish;
mod query;
mod quote;
mod read;
#[cfg(test)]
mod tests;
mod version;

use std::sync::Arc;

use self::{
    advise::Advice,
    choose::Past,
    explain::{
        Case,
        locations::Locations,
        scheduler::plans::{self, Document},
    },
    read::{Part, Reader, Scope, Snapshot},
};
pub use self::{
    advise::{Connection, NamedPlugin, Wishes},
    choose::{FILTERS, Filter, LISTS, parse_statuses},
    endpoint::respond,
    guard::guard_delete,
    join::{MAX_COUNT, Status, distinct},
    publish::{Code, Report, Row, VolumeMap, prometheus, script},
    query::parameters,
    quote::shell_word,
};
use crate::{
    base::error::Error,
    field::lookup::Lookups,
    nomad::{BYTES_PER_ENTRY, Client, Job},
};

/// What a map is asked for.
pub struct Request {
    pub filter: Filter,
    /// It takes the place of the job that the filter names.
    pub job_file: Option<Proposal>,
    /// Has Nomad plan the drain or the job file.
    pub asks_scheduler: bool,
    /// Without it, no commands are written.
    pub commands: Option<Wishes>,
}

/// A job that is about to be submitted.
pub struct Proposal {
    pub job: Job,
    /// The same job with all its members, for Nomad to plan.
    pub document: Document,
    pub may_move_replicas: bool,
    /// Its groups get the counts that they have now.
    pub preserves_counts: bool,
}

impl Proposal {
    /// The job and its document as Nomad would register them.
    fn as_registered(
        &self,
        snapshot: &Snapshot,
        namespace: &str,
        id: &str,
    ) -> Result<(Job, Document), Error> {
        let mut job = self.job.clone();
        if !self.preserves_counts {
            return Ok((job, self.document.clone()));
        }
        if let Some(gap) = snapshot
            .gaps
            .find(&[Part::Jobs], &Scope::job(namespace, id))
        {
            return Err(Error::BadAnswer(format!(
                "cannot tell the counts to preserve. {}",
                gap.cause
            )));
        }
        let registered = snapshot
            .find_job(namespace, id)
            .map(|job| job.spec.clone())
            .unwrap_or_default();
        for group in &mut job.task_groups {
            Arc::make_mut(group).count = registered.count_of(&group.name).unwrap_or(group.count);
        }
        Ok((
            job,
            plans::with_counts_of(self.document.clone(), &registered),
        ))
    }
}

pub async fn map(
    client: &Client,
    lookups: &Arc<Lookups>,
    request: &Request,
) -> Result<Report, Error> {
    let Request {
        filter,
        job_file,
        asks_scheduler,
        commands,
    } = request;
    let reader = Reader {
        client,
        lookups,
        uses_cache: true,
    };
    let mut snapshot = read::snapshot(reader, filter.one_namespace()).await?;
    let mut document = None;
    if let Some((file, id)) = job_file.as_ref().zip(filter.job.as_ref()) {
        let (job, whole) = file.as_registered(&snapshot, &filter.namespace, id)?;
        snapshot = snapshot.with_job_file(&filter.namespace, id, job);
        document = Some(whole);
    }

    let joined = join::join(
        &snapshot,
        client.upstreams.memory.capacity / 8 / BYTES_PER_ENTRY,
    );
    client.count_entries(
        joined
            .volumes
            .iter()
            .filter(|volume| !volume.exists())
            .count(),
    )?;
    let past = Past::read(reader, &snapshot, &joined.volumes, filter).await;
    let shown = choose::choose(joined, &snapshot, filter, past, *asks_scheduler);

    let case = Case {
        reader,
        snapshot: &snapshot,
        shown: &shown,
        locations: &Locations::new(&snapshot),
        job_file: document.as_ref(),
    };
    let findings = explain::explain(case, *asks_scheduler).await;
    let may_move_replicas = job_file.as_ref().is_some_and(|file| file.may_move_replicas);
    let moves = findings.moves.as_ref().filter(|_| !may_move_replicas);
    let refusal =
        moves.map(|moves| format!("{moves} If that is meant, give --allow-replicas-move."));
    let advice = match commands {
        Some(wishes) => advise::advise(case, &findings, wishes, refusal.as_deref()).await?,
        None => Advice::default(),
    };

    let mut report = publish::publish(
        &snapshot,
        shown,
        findings,
        advice,
        client.caller.region.as_deref(),
    );
    report.refusal = refusal;
    Ok(report)
}
