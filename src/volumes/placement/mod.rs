//! Chooses the node of each new host volume, so that its allocation can use it.
//!
//! Left to itself, Nomad takes the first node that has the plugin, even one that is down.

mod candidates;
mod trials;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use smol_str::SmolStr;

use self::trials::Trials;
use super::{
    document::{Kind, Row, Warning},
    inventory::Inventory,
    locations::{Locations, host_volumes},
    model::Models,
    relations::{GroupId, Want},
    scheduler::plans::Document,
    selection::Selection,
    status::Status,
};
use crate::nomad::Client;

/// Each allocation costs Nomad a few plans, so one script handles no more than this many.
const MAX_ALLOCATIONS: usize = 1000;

#[derive(Clone)]
pub struct Placement {
    pub node_id: SmolStr,
    /// Sentences that name the node and the reason, and say what was not checked.
    pub notes: Vec<String>,
}

/// By the position of a missing host volume's row. An error says why no node will do.
pub type Placements = HashMap<usize, Result<Placement, String>>;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub client: &'a Client,
    pub inventory: &'a Inventory,
    pub locations: &'a Locations<'a>,
    pub selection: &'a Selection,
    pub job_file: Option<&'a Document>,
    pub models: &'a Models,
    /// They include all volumes of each group that misses a selected one.
    pub rows: &'a [Row],
}

/// A future allocation, whose host volumes all have to be on one node.
struct Allocation<'a> {
    want: &'a Want,
    /// Usually 1. A new volume that is not per_alloc ties the whole group to its node, and then
    /// this is the group's count.
    count: u64,
    /// Its volumes that get their node now.
    new: Vec<&'a Row>,
    /// The names of its other host volumes.
    others: Vec<String>,
}

/// The volumes that have got a node so far, each with that node.
type Chosen<'a> = Vec<(&'a Row, SmolStr)>;

/// A group's volumes are placed in the same order whichever are selected, so that commands which
/// are copied one by one fit together.
pub async fn choose(request: Request<'_>, warnings: &mut Vec<Warning>) -> Placements {
    let rows = request.rows;
    let missing = rows
        .iter()
        .enumerate()
        .filter(|(_, row)| row.kind == Kind::Host && row.status() == Status::Missing);
    let mut undecided: HashMap<(&str, &str), usize> = missing
        .map(|(position, row)| {
            (
                (
                    row.namespace.as_deref().unwrap_or_default(),
                    &*row.volume_name,
                ),
                position,
            )
        })
        .collect();
    let mut placements = Placements::new();
    let mut chosen = Chosen::new();
    let mut trials = Trials::new(request);

    let mut allocations_left = MAX_ALLOCATIONS;
    let wants = wants_in_order(request);
    let lacks_shared: BTreeSet<&GroupId> = undecided
        .values()
        .flat_map(|&position| &rows[position].wanted_by)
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
        allocation.new = positions.iter().map(|&position| &rows[position]).collect();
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
        for (position, row) in positions.into_iter().zip(allocation.new) {
            undecided.remove(&(&*want.namespace, &*row.volume_name));
            chosen.extend(
                placement
                    .iter()
                    .map(|placement| (row, placement.node_id.clone())),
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
    warnings.extend(trials.warnings);
    placements
}

/// One want for each allocation of the groups that miss a selected host volume, by group and index.
fn wants_in_order(
    Request {
        rows, selection, ..
    }: Request<'_>,
) -> Vec<&Want> {
    let selected = rows
        .iter()
        .filter(|row| row.kind == Kind::Host && row.gets_command());
    let groups: BTreeSet<&GroupId> = selected
        .flat_map(|row| &row.wanted_by)
        .map(|want| &want.requester.id)
        .collect();
    let hosts = rows.iter().filter(|row| row.kind == Kind::Host);
    let needed = hosts
        .flat_map(|row| &row.wanted_by)
        .filter(|want| want.is_needed() && groups.contains(&want.requester.id));
    // The selected job chooses first.
    let in_order: BTreeMap<_, &Want> = needed
        .map(|want| {
            let is_other_job = !selection.includes_job(&want.namespace, &want.job_id);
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
    if let Some(row) = allocation
        .new
        .iter()
        .find(|row| row.notes.may_remain_on_a_node)
    {
        return Err(format!(
            "a node still reports {} and may hold its data; that ends within ten seconds of a delete, unless it was forced",
            row.volume_name
        ));
    }
    let candidates = candidates::in_order(allocation, chosen, request)?;
    let (node, is_planned) = trials.first_that_suits(allocation, &candidates).await?;

    let want = allocation.want;
    let label = request.inventory.node_label(node);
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
            if request.selection.plans_nodes() { "plan-job" } else { "plan=true" }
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
