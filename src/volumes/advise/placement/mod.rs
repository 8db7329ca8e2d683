//! Chooses the node of each new host volume, so that its allocation can use it.
//!
//! Left to itself, Nomad takes the first node that has the plugin, even one that is down.

mod candidates;
mod trials;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use smol_str::SmolStr;

use self::trials::Trials;
use super::model::Models;
use crate::{
    nomad::Kind,
    volumes::{
        choose::Shown,
        explain::{Case, locations::host_volumes},
        join::{Form, Status, Volume, Want},
        read::{Gap, GroupId},
    },
};

/// Each allocation costs Nomad a few plans, so one script handles no more than this many.
const MAX_ALLOCATIONS: usize = 1000;

#[derive(Clone)]
pub struct Placement {
    pub node_id: SmolStr,
    /// Sentences that name the node and the reason, and say what was not checked.
    pub notes: Vec<String>,
}

/// By the position of a missing host volume's volume. An error says why no node will do.
pub type Placements = HashMap<usize, Result<Placement, String>>;

#[derive(Clone, Copy)]
struct Request<'a> {
    case: Case<'a>,
    models: &'a Models,
    asks_scheduler: bool,
}

/// A future allocation, whose host volumes all have to be on one node.
struct Allocation<'a> {
    want: &'a Want,
    /// Usually 1. A new volume that is not per_alloc ties the whole group to its node, and then
    /// this is the group's count.
    count: u64,
    /// Its volumes that get their node now.
    new: Vec<&'a Volume<'a>>,
    /// The names of its other host volumes.
    others: Vec<String>,
}

/// The volumes that have got a node so far, each with that node.
type Chosen<'a> = Vec<(&'a Volume<'a>, SmolStr)>;

/// A group's volumes are placed in the same order whichever are selected, so that commands which
/// are copied one by one fit together.
pub async fn choose(
    case: Case<'_>,
    models: &Models,
    asks_scheduler: bool,
) -> (Placements, Vec<Gap>) {
    let request = Request {
        case,
        models,
        asks_scheduler,
    };
    let volumes = &case.shown.volumes;
    let missing = volumes
        .iter()
        .enumerate()
        .filter(|(_, volume)| volume.kind == Kind::Host && volume.status == Status::Missing);
    let mut undecided: HashMap<(&str, &str), usize> = missing
        .map(|(position, volume)| ((volume.namespace(), &*volume.name), position))
        .collect();
    let mut placements = Placements::new();
    let mut chosen = Chosen::new();
    let mut trials = Trials::new(request);

    let mut allocations_left = MAX_ALLOCATIONS;
    let wants = wants_in_order(case.shown);
    let lacks_shared: BTreeSet<&GroupId> = undecided
        .values()
        .flat_map(|&position| &volumes[position].wants)
        .filter(|want| want.is_needed() && want.index.is_none())
        .map(|want| &want.requester.id)
        .collect();
    for together in wants.chunk_by(|one, next| {
        one.requester.id == next.requester.id && lacks_shared.contains(&one.requester.id)
    }) {
        let Some(&want) = together.first() else {
            continue;
        };
        let count = if lacks_shared.contains(&want.requester.id) {
            want.requester.group.count
        } else {
            1
        };
        let mut positions = Vec::new();
        let mut allocation = Allocation {
            want,
            count,
            new: Vec::new(),
            others: Vec::new(),
        };
        for name in together
            .iter()
            .flat_map(|want| host_volumes(want))
            .collect::<BTreeSet<_>>()
        {
            let found = undecided.get(&(&*want.namespace, name.as_str())).copied();
            match found {
                Some(position) => positions.push(position),
                None => allocation.others.push(name),
            }
        }
        if positions.is_empty() {
            continue;
        }
        allocation.new = positions
            .iter()
            .map(|&position| &volumes[position])
            .collect();
        let placement = match allocations_left {
            0 => Err(format!(
                "one script places the volumes of at most {MAX_ALLOCATIONS} allocations; run it, and ask again"
            )),
            _ => place(&allocation, &chosen, &mut trials, request).await,
        };
        let placement = match count {
            0 | 1 => placement,
            _ => placement.map_err(|why| {
                format!("all {count} allocations would need the node of a volume that is not per_alloc, and {why}")
            }),
        };
        allocations_left = allocations_left.saturating_sub(1);
        for (position, volume) in positions.into_iter().zip(allocation.new) {
            undecided.remove(&(&*want.namespace, &*volume.name));
            chosen.extend(
                placement
                    .iter()
                    .map(|placement| (volume, placement.node_id.clone())),
            );
            placements.insert(position, placement.clone());
        }
    }
    for position in undecided.into_values() {
        placements.insert(
            position,
            Err("no job needs it, and only an allocation on its way out uses it".into()),
        );
    }
    (placements, trials.gaps)
}

/// One want for each allocation of the groups that miss a selected host volume, by group and index.
fn wants_in_order<'a>(shown: &'a Shown) -> Vec<&'a Want> {
    let volumes = &shown.volumes;
    let selected = shown
        .selected()
        .map(|(_, volume)| volume)
        .filter(|volume| volume.kind == Kind::Host && volume.status == Status::Missing);
    let groups: BTreeSet<&GroupId> = selected
        .flat_map(|volume| &volume.wants)
        .map(|want| &want.requester.id)
        .collect();
    let hosts = volumes.iter().filter(|volume| volume.kind == Kind::Host);
    let needed = hosts
        .flat_map(|volume| &volume.wants)
        .filter(|want| want.is_needed() && groups.contains(&want.requester.id));
    // The selected job chooses first.
    let in_order: BTreeMap<_, &Want> = needed
        .map(|want| {
            let is_other_job = !shown.includes_group(&want.requester.id);
            (
                (
                    is_other_job,
                    &want.requester.id,
                    want.index.is_none(),
                    want.index,
                ),
                want,
            )
        })
        .collect();
    in_order.into_values().collect()
}

async fn place<'a>(
    allocation: &Allocation<'_>,
    chosen: &Chosen<'_>,
    trials: &mut Trials<'a>,
    request: Request<'a>,
) -> Result<Placement, String> {
    if let Some(volume) = allocation.new.iter().find(|volume| {
        matches!(
            volume.form,
            Form::Absent {
                reported_by: Some(_),
                ..
            }
        )
    }) {
        return Err(format!(
            "a node still reports {} and may hold its data; that ends within ten seconds of a delete, unless it was forced",
            volume.name
        ));
    }
    let candidates = candidates::in_order(allocation, chosen, request)?;
    let (node, is_planned) = trials.first_that_suits(allocation, &candidates).await?;

    let want = allocation.want;
    let label = request.case.snapshot.node_label(node);
    let reason = match &allocation.others[..] {
        [] if want.index.is_some() && allocation.count == 1 => {
            "of the nodes that will do, it has the fewest indexes of this source".into()
        }
        [] => "of the nodes that will do, it has the fewest volumes".into(),
        others => format!(
            "the same allocation also needs {}, there",
            others.join(" and ")
        ),
    };
    let mut notes = vec![format!("It goes to node {label}: {reason}.")];
    notes.push(match is_planned {
        true => format!("Nomad's plan accepts {} there.", want.requester.id),
        false => format!(
            "Not checked: whether that node suits the datacenters, pool, constraints and resources of {}. That takes {}.",
            want.requester.id,
            if request.asks_scheduler { "plan-job" } else { "plan=true" }
        ),
    });
    if allocation.count > 1 {
        let count = allocation.count;
        notes.push(format!(
            "The group has a volume that is not per_alloc, so all {count} allocations will need that node."
        ));
    }
    Ok(Placement {
        node_id: node.into(),
        notes,
    })
}
