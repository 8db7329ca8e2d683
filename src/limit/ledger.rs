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
    /// So much is never given to another use.
    pub reserved: usize,
    /// A caller may hold this many times as much as there is room. Permits cannot be taken back, so
    /// fairness means leaving some for whoever comes next.
    pub max_held_per_free: usize,
    /// A caller that holds less of this use is not asked for its share.
    pub allowance: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Claim {
    pub usage: Use,
    pub caller: CallerId,
    pub amount: usize,
}

type Tally = [usize; MAX_USES];

pub struct Ledger {
    capacity: usize,
    rules: Vec<Rule>,
    used: Tally,
    by_caller: HashMap<CallerId, Tally>,
    queues: Vec<Queue>,
    /// The use whose queue is looked at first.
    next_use: Use,
}

fn sum(tally: &Tally, uses: &[Use]) -> usize {
    uses.iter().map(|&usage| tally[usage]).sum()
}

impl Ledger {
    pub fn new<const USES: usize>(capacity: usize, rules: [Rule; USES]) -> Self {
        const { assert!(USES <= MAX_USES) };
        let queues = rules.iter().map(|_| Queue::default()).collect();
        Self {
            capacity,
            rules: rules.into(),
            used: Tally::default(),
            by_caller: HashMap::default(),
            queues,
            next_use: 0,
        }
    }

    pub fn used(&self, uses: &[Use]) -> usize {
        sum(&self.used, uses)
    }

    fn room(&self, usage: Use) -> usize {
        let mut spoken_for = self.used[usage];
        for (other, rule) in self.rules.iter().enumerate().filter(|(other, _)| *other != usage) {
            spoken_for += self.used[other].max(rule.reserved);
        }
        let rule = &self.rules[usage];
        self.capacity.saturating_sub(spoken_for).min(rule.limit.saturating_sub(self.used(rule.counted)))
    }

    /// Whoever waits has been offered all that is free, so a claim that fits jumps no queue.
    pub fn fits(&self, Claim { usage, caller, amount }: Claim) -> bool {
        let Some(left) = self.room(usage).checked_sub(amount) else { return false };
        let rule = &self.rules[usage];
        let share = rule.max_held_per_free.saturating_mul(left + 1);
        let is_within_share = |held: &Tally| sum(held, rule.counted) + amount <= share;
        // Looking the caller up is the dearest step, and mostly all callers together are within one share.
        is_within_share(&self.used)
            || self.by_caller.get(&caller).is_none_or(|held| held[usage] < rule.allowance || is_within_share(held))
    }

    pub fn book(&mut self, Claim { usage, caller, amount }: Claim) {
        self.used[usage] += amount;
        self.by_caller.entry(caller).or_default()[usage] += amount;
    }

    pub fn release(&mut self, Claim { usage, caller, amount }: Claim) {
        self.used[usage] -= amount;
        if let Entry::Occupied(mut held) = self.by_caller.entry(caller) {
            held.get_mut()[usage] -= amount;
            if *held.get() == Tally::default() {
                held.remove();
            }
        }
    }

    pub fn join(&mut self, claim: Claim, ticket: Ticket) {
        self.queues[claim.usage].join(claim.caller, ticket, claim.amount);
    }

    pub fn withdraw(&mut self, claim: Claim, ticket: Ticket) {
        self.queues[claim.usage].withdraw(claim.caller, ticket);
    }

    /// Books the next claim that waits and fits. Call it after every change, until it gives `None`.
    pub fn serve_next(&mut self) -> Option<(Ticket, Claim)> {
        let mut in_turn = (self.next_use..self.rules.len()).chain(0..self.next_use);
        let (usage, position) = in_turn.find_map(|usage| {
            let queue = &self.queues[usage];
            if queue.is_empty() || self.room(usage) == 0 {
                return None;
            }
            Some((usage, queue.find(|caller, amount| self.fits(Claim { usage, caller, amount }))?))
        })?;
        let (caller, ticket, amount) = self.queues[usage].serve(position)?;
        self.next_use = (usage + 1) % self.rules.len();
        let claim = Claim { usage, caller, amount };
        self.book(claim);
        Some((ticket, claim))
    }
}
