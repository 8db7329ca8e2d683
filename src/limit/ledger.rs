//! Who may have how much of a shared thing, and who is next. Pure.
//!
//! There are three rules. A request must fit into every limit on its use. A caller that already
//! holds some of that use must leave a part of each limit to others, so it never gets the last.
//! Among those who wait, uses take turns, and within a use callers do.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::queue::{CallerId, Queue, Ticket};
use crate::base::error::Error;

const MAX_USES: usize = 11;

/// What a permit is for. As a number, it is below [`MAX_USES`].
pub trait Use: Copy + PartialEq + 'static {
    fn number(self) -> usize;

    fn claim(self, caller: CallerId, amount: usize) -> Claim<Self> {
        Claim {
            usage: self,
            caller,
            amount,
        }
    }
}

pub struct Limit<U: 'static> {
    /// The uses that it applies to.
    pub of: &'static [U],
    /// The uses that count against it.
    pub counting: &'static [U],
    pub most: usize,
    /// Given in place of a wait, where what holds it may not end for minutes.
    pub refusal: Option<Error>,
}

impl<U> Limit<U> {
    pub fn on(uses: &'static [U], most: usize) -> Self {
        Self {
            of: uses,
            counting: uses,
            most,
            refusal: None,
        }
    }

    pub fn refusing(self, error: Error) -> Self {
        Self {
            refusal: Some(error),
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Claim<U> {
    pub usage: U,
    pub caller: CallerId,
    pub amount: usize,
}

type Amounts = [usize; MAX_USES];

pub struct Ledger<U: 'static> {
    limits: Vec<Limit<U>>,
    /// A caller may hold this many times as much as it leaves. Permits cannot be taken back, so
    /// fairness means leaving some for whoever comes next.
    held_per_free: usize,
    used: Amounts,
    by_caller: HashMap<CallerId, Amounts>,
    /// The use that was served last is at the back.
    queues: Vec<(U, Queue)>,
}

fn sum<U: Use>(amounts: &Amounts, uses: &[U]) -> usize {
    uses.iter().map(|usage| amounts[usage.number()]).sum()
}

impl<U: Use> Ledger<U> {
    pub fn new(limits: Vec<Limit<U>>, held_per_free: usize) -> Self {
        Self {
            limits,
            held_per_free,
            used: Amounts::default(),
            by_caller: HashMap::default(),
            queues: Vec::new(),
        }
    }

    pub fn used(&self, uses: &[U]) -> usize {
        sum(&self.used, uses)
    }

    /// The first limit that the claim doesn't fit into. Without one, it may be granted at once: it
    /// jumps no queue, because all that is free has been offered to those who wait.
    pub fn obstacle(
        &self,
        Claim {
            usage,
            caller,
            amount,
        }: Claim<U>,
    ) -> Option<&Limit<U>> {
        let held = self
            .by_caller
            .get(&caller)
            .filter(|held| held[usage.number()] > 0);
        let fits = |limit: &Limit<U>| {
            let left = limit
                .most
                .checked_sub(self.used(limit.counting).saturating_add(amount));
            let own = held.map_or(0, |held| sum(held, limit.counting) + amount);
            left.is_some_and(|left| own <= left.saturating_mul(self.held_per_free))
        };
        self.limits
            .iter()
            .find(|limit| limit.of.contains(&usage) && !fits(limit))
    }

    pub fn grant(
        &mut self,
        Claim {
            usage,
            caller,
            amount,
        }: Claim<U>,
    ) {
        self.used[usage.number()] += amount;
        self.by_caller.entry(caller).or_default()[usage.number()] += amount;
    }

    pub fn release(
        &mut self,
        Claim {
            usage,
            caller,
            amount,
        }: Claim<U>,
    ) {
        self.used[usage.number()] -= amount;
        if let Entry::Occupied(mut held) = self.by_caller.entry(caller) {
            held.get_mut()[usage.number()] -= amount;
            if *held.get() == Amounts::default() {
                held.remove();
            }
        }
    }

    pub fn queue(&mut self, usage: U) -> &mut Queue {
        let position = self
            .queues
            .iter()
            .position(|(other, _)| *other == usage)
            .unwrap_or_else(|| {
                self.queues.insert(0, (usage, Queue::default()));
                0
            });
        &mut self.queues[position].1
    }

    /// Grants the next claim that waits and fits. Call it after every change, until it gives `None`.
    pub fn serve_next(&mut self) -> Option<(Ticket, Claim<U>)> {
        let (turn, position) =
            self.queues
                .iter()
                .enumerate()
                .find_map(|(turn, &(usage, ref queue))| {
                    let fits =
                        |caller, amount| self.obstacle(usage.claim(caller, amount)).is_none();
                    // Where not even a newcomer's least claim fits, the queue need not be searched.
                    let has_room = !queue.is_empty() && fits(CallerId::MAX, 1);
                    Some((turn, has_room.then(|| queue.find(fits))??))
                })?;
        self.queues[turn..].rotate_left(1);
        let (usage, queue) = self.queues.last_mut()?;
        let (caller, ticket, amount) = queue.serve(position)?;
        let claim = usage.claim(caller, amount);
        self.grant(claim);
        Some((ticket, claim))
    }
}
