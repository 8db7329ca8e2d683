//! Who may have how much of a shared thing, and who is next. Pure.
//!
//! There are three rules. A use has room while it is within its limit and leaves the other uses'
//! reserves free. A caller leaves some of that room to others. Among those who wait, uses take
//! turns, and within a use callers do.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::queue::{CallerId, Queue, Ticket};

const MAX_USES: usize = 6;

/// The position of a use's [`Rule`].
pub type Use = usize;

#[derive(Clone, Copy)]
pub struct Rule {
    /// The uses that count against `limit`, and against a caller's share. It is one of them itself.
    pub counted: &'static [Use],
    pub limit: usize,
    /// This much is kept for this use alone.
    pub reserved: usize,
    /// A caller may hold this many times as much as there is room. Permits cannot be taken back, so
    /// fairness means leaving some for whoever comes next.
    pub max_held_per_free: usize,
    /// A caller may always hold this much of this use, whatever `max_held_per_free` says.
    pub allowance: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PermitRequest {
    pub usage: Use,
    pub caller: CallerId,
    pub amount: usize,
}

type Amounts = [usize; MAX_USES];

pub struct Ledger {
    capacity: usize,
    rules: Vec<Rule>,
    used: Amounts,
    by_caller: HashMap<CallerId, Amounts>,
    queues: Vec<Queue>,
    /// The use whose queue is looked at first.
    next_use: Use,
}

fn sum(amounts: &Amounts, uses: &[Use]) -> usize {
    uses.iter().map(|&usage| amounts[usage]).sum()
}

impl Ledger {
    pub fn new<const USES: usize>(capacity: usize, rules: [Rule; USES]) -> Self {
        const { assert!(USES <= MAX_USES) };
        let queues = rules.iter().map(|_| Queue::default()).collect();
        Self {
            capacity,
            rules: rules.into(),
            used: Amounts::default(),
            by_caller: HashMap::default(),
            queues,
            next_use: 0,
        }
    }

    pub fn used(&self, uses: &[Use]) -> usize {
        sum(&self.used, uses)
    }

    fn room(&self, usage: Use) -> usize {
        let mut taken_or_reserved = self.used[usage];
        for (other, rule) in self
            .rules
            .iter()
            .enumerate()
            .filter(|(other, _)| *other != usage)
        {
            taken_or_reserved += self.used[other].max(rule.reserved);
        }
        let rule = &self.rules[usage];
        self.capacity
            .saturating_sub(taken_or_reserved)
            .min(rule.limit.saturating_sub(self.used(rule.counted)))
    }

    /// A request that fits may be granted at once. It jumps no queue, because all that is free has
    /// already been offered to those who wait.
    pub fn fits(
        &self,
        PermitRequest {
            usage,
            caller,
            amount,
        }: PermitRequest,
    ) -> bool {
        let Some(left) = self.room(usage).checked_sub(amount) else {
            return false;
        };
        let rule = &self.rules[usage];
        let share = rule.max_held_per_free.saturating_mul(left + 1);
        let is_within_share = |held: &Amounts| sum(held, rule.counted) + amount <= share;
        // Usually all callers together are within one share, which saves looking this one up.
        is_within_share(&self.used)
            || self
                .by_caller
                .get(&caller)
                .is_none_or(|held| held[usage] < rule.allowance || is_within_share(held))
    }

    pub fn grant(
        &mut self,
        PermitRequest {
            usage,
            caller,
            amount,
        }: PermitRequest,
    ) {
        self.used[usage] += amount;
        self.by_caller.entry(caller).or_default()[usage] += amount;
    }

    pub fn release(
        &mut self,
        PermitRequest {
            usage,
            caller,
            amount,
        }: PermitRequest,
    ) {
        self.used[usage] -= amount;
        if let Entry::Occupied(mut held) = self.by_caller.entry(caller) {
            held.get_mut()[usage] -= amount;
            if *held.get() == Amounts::default() {
                held.remove();
            }
        }
    }

    pub fn join(&mut self, request: PermitRequest, ticket: Ticket) {
        self.queues[request.usage].join(request.caller, ticket, request.amount);
    }

    pub fn withdraw(&mut self, request: PermitRequest, ticket: Ticket) {
        self.queues[request.usage].withdraw(request.caller, ticket);
    }

    /// Grants the next request that waits and fits. Call it after every change, until it gives
    /// `None`.
    pub fn serve_next(&mut self) -> Option<(Ticket, PermitRequest)> {
        let mut in_turn = (self.next_use..self.rules.len()).chain(0..self.next_use);
        let (usage, position) = in_turn.find_map(|usage| {
            let queue = &self.queues[usage];
            if queue.is_empty() || self.room(usage) == 0 {
                return None;
            }
            Some((
                usage,
                queue.find(|caller, amount| {
                    self.fits(PermitRequest {
                        usage,
                        caller,
                        amount,
                    })
                })?,
            ))
        })?;
        let (caller, ticket, amount) = self.queues[usage].serve(position)?;
        self.next_use = (usage + 1) % self.rules.len();
        let request = PermitRequest {
            usage,
            caller,
            amount,
        };
        self.grant(request);
        Some((ticket, request))
    }
}
