//! Asks the scheduler whether an allocation may run on a node, beside those that its job's volumes
//! tie to it.

use std::collections::{BTreeMap, BTreeSet, HashMap, hash_map::Entry};

use super::{Allocation, Request};
use crate::{
    nomad::{Kind, split_index},
    volumes::{
        explain::{
            Case,
            scheduler::plans::{self, Document, Trial},
        },
        read::{Gap, GroupId},
    },
};

const MAX_REASONS: usize = 3;

pub struct Trials<'a> {
    request: Request<'a>,
    /// By namespace and ID. `None` for a job that cannot be planned.
    jobs: HashMap<(String, String), Option<Document>>,
    /// The node that each allocation is tied to, by its group and index.
    tied_nodes: BTreeMap<(GroupId, Option<u64>), &'a str>,
    /// Why a node was refused for a group. Later volumes only add load, so it is not tried again.
    refused: HashMap<(GroupId, &'a str), String>,
    pub gaps: Vec<Gap>,
}

/// The scheduler could not be asked.
struct Unplanned;

impl<'a> Trials<'a> {
    pub fn new(request: Request<'a>) -> Self {
        let mut tied_nodes = BTreeMap::new();
        let mut with_rows = BTreeSet::new();
        for volume in request
            .case
            .shown
            .volumes
            .iter()
            .filter(|volume| volume.kind == Kind::Host)
        {
            for want in volume.wants.iter().filter(|want| want.is_needed()) {
                with_rows.insert(&want.requester.id);
                if let Some(node) = volume.node_id
                    && want.index.is_some()
                {
                    tied_nodes.insert((want.requester.id.clone(), want.index), node);
                }
            }
        }
        // A group that has no volumes here is tied to the nodes where it runs now.
        for resolved in &request.case.snapshot.live {
            let stub = &resolved.stub;
            let group = GroupId::new(&stub.namespace, &stub.job_id, &stub.task_group);
            let is_tied = resolved
                .group
                .volumes
                .values()
                .any(|request| request.kind == Kind::Host.name());
            if is_tied && stub.is_meant_to_run() && !with_rows.contains(&group) {
                tied_nodes.insert((group, split_index(&stub.name).1), &*stub.node_id);
            }
        }
        Self {
            request,
            jobs: HashMap::new(),
            tied_nodes,
            refused: HashMap::new(),
            gaps: Vec::new(),
        }
    }

    /// The node, and whether the scheduler was asked about it. An error says why none suits.
    pub async fn first_that_suits(
        &mut self,
        allocation: &Allocation<'_>,
        candidates: &[&'a str],
    ) -> Result<(&'a str, bool), String> {
        let group = &allocation.want.requester.id;
        let key = (group.clone(), allocation.want.index);
        self.tied_nodes.remove(&key);
        let found = match self.search(allocation, candidates).await {
            Ok(node) => node.map(|node| (node, true)),
            Err(Unplanned) => self
                .untried(group, candidates)
                .first()
                .map(|&node| (node, false)),
        };
        let Some((node, is_planned)) = found else {
            let reasons: BTreeSet<&str> = candidates
                .iter()
                .filter_map(|&node| self.refused.get(&(group.clone(), node)))
                .map(String::as_str)
                .collect();
            let reasons: Vec<&str> = reasons.into_iter().take(MAX_REASONS).collect();
            return Err(format!(
                "Nomad's plan accepts {group} on no node that could take it: {}",
                reasons.join("; ")
            ));
        };
        self.tied_nodes.insert(key, node);
        Ok((node, is_planned))
    }

    fn untried(&self, group: &GroupId, candidates: &[&'a str]) -> Vec<&'a str> {
        candidates
            .iter()
            .copied()
            .filter(|&node| !self.refused.contains_key(&(group.clone(), node)))
            .collect()
    }

    async fn search(
        &mut self,
        allocation: &Allocation<'_>,
        candidates: &[&'a str],
    ) -> Result<Option<&'a str>, Unplanned> {
        let group = &allocation.want.requester.id;
        for node in self.untried(group, candidates) {
            match self.try_node(allocation, node).await? {
                Some(reason) => _ = self.refused.insert((group.clone(), node), reason),
                None => return Ok(Some(node)),
            }
        }
        Ok(None)
    }

    async fn try_node(
        &mut self,
        allocation: &Allocation<'_>,
        node: &'a str,
    ) -> Result<Option<String>, Unplanned> {
        let own = &allocation.want.requester.id;
        let takes_work = |node: &str| {
            self.request
                .case
                .snapshot
                .node(node)
                .is_some_and(|node| node.takes_work())
        };
        let of_job = self.tied_nodes.iter().filter(|((group, _), _)| {
            group.job_id == own.job_id && group.namespace == own.namespace
        });
        let of_job: Vec<(GroupId, &str)> = of_job
            .filter(|(_, tied_node)| takes_work(tied_node))
            .map(|((group, _), &tied_node)| (group.clone(), tied_node))
            .collect();

        let neighbours = of_job
            .iter()
            .filter(|(_, tied_node)| *tied_node == node)
            .map(|(group, _)| group.clone())
            .collect();
        let refusal = self.plan(allocation, vec![node], neighbours).await?;
        if refusal.is_some()
            || !self
                .job(own)
                .await
                .is_some_and(plans::has_distinct_property)
        {
            return Ok(refusal);
        }
        // `distinct_property` compares nodes, such as by rack, so the job's other nodes must be in
        // the plan too.
        let (peers, mut nodes): (Vec<GroupId>, Vec<&str>) = of_job.into_iter().unzip();
        nodes.push(node);
        self.plan(allocation, nodes, peers).await
    }

    /// Why these nodes cannot take the allocation together with one of each of the `others`, if
    /// they cannot.
    async fn plan(
        &mut self,
        allocation: &Allocation<'_>,
        nodes: Vec<&str>,
        others: Vec<GroupId>,
    ) -> Result<Option<String>, Unplanned> {
        let Request { case, models, .. } = self.request;
        let own = &allocation.want.requester.id;
        let mut counts = BTreeMap::new();
        for group in others.iter().chain([own]) {
            *counts.entry(&*group.task_group).or_default() += 1;
        }
        counts
            .entry(&*own.task_group)
            .and_modify(|count: &mut u64| *count = allocation.count.max(*count));
        let of_models = allocation
            .new
            .iter()
            .filter_map(|volume| models.of(volume).ok());
        let constraints = of_models
            .flat_map(|model| &model.details.constraints)
            .collect();
        let job = self.job(own).await.ok_or(Unplanned)?.clone();
        let trial = Trial {
            group: &own.task_group,
            counts,
            nodes,
            constraints,
        };
        match plans::of_trial(case.reader.client, &own.namespace, &own.job_id, job, &trial).await {
            Ok(refusal) => Ok(refusal),
            Err(gap) => {
                self.gaps.push(gap);
                self.jobs
                    .insert((own.namespace.to_string(), own.job_id.to_string()), None);
                Err(Unplanned)
            }
        }
    }

    async fn job(&mut self, group: &GroupId) -> Option<&Document> {
        let Case {
            reader,
            snapshot,
            job_file,
            ..
        } = self.request.case;
        if !self.request.asks_scheduler {
            return None;
        }
        let document = match self
            .jobs
            .entry((group.namespace.to_string(), group.job_id.to_string()))
        {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) if snapshot.proposed().is_some_and(|job| job.owns(group)) => {
                entry.insert(job_file.cloned())
            }
            Entry::Vacant(entry) => {
                let read = plans::registered(reader.client, &group.namespace, &group.job_id).await;
                entry.insert(read.map_err(|gap| self.gaps.push(gap)).ok().flatten())
            }
        };
        document.as_ref()
    }
}
