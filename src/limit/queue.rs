//! A queue in which callers take turns, so that one with many requests cannot hold up the rest.

use std::collections::{BTreeMap, HashMap, VecDeque};

/// Identifies a caller, by a hash of its credential or else of its address.
pub type CallerId = u64;
/// Numbers the waiting requests, oldest first.
pub type Ticket = u64;

#[derive(Default)]
pub struct Queue {
    /// Whoever was served last is at the back. One whose tickets were all withdrawn may still be
    /// here.
    callers: VecDeque<CallerId>,
    /// How much each ticket asks for.
    tickets: HashMap<CallerId, BTreeMap<Ticket, usize>>,
    length: usize,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn join(&mut self, caller: CallerId, ticket: Ticket, amount: usize) {
        let tickets = self.tickets.entry(caller).or_insert_with(|| {
            self.callers.push_back(caller);
            BTreeMap::new()
        });
        tickets.insert(ticket, amount);
        self.length += 1;
    }

    pub fn withdraw(&mut self, caller: CallerId, ticket: Ticket) {
        if self
            .tickets
            .get_mut(&caller)
            .and_then(|tickets| tickets.remove(&ticket))
            .is_some()
        {
            self.length -= 1;
        }
        // Callers are removed in batches, so that a crowd which leaves costs linear time.
        if self.callers.len() > 2 * self.length {
            self.tickets.retain(|_, tickets| !tickets.is_empty());
            self.callers
                .retain(|caller| self.tickets.contains_key(caller));
        }
    }

    /// The position of the first caller for whose oldest ticket `may_go` is true, given its amount.
    pub fn find(&self, may_go: impl Fn(CallerId, usize) -> bool) -> Option<usize> {
        self.callers.iter().position(|caller| {
            let oldest = self.tickets.get(caller).and_then(BTreeMap::first_key_value);
            oldest.is_some_and(|(_, &amount)| may_go(*caller, amount))
        })
    }

    /// Takes the oldest ticket of the caller at that position, with its amount.
    pub fn serve(&mut self, position: usize) -> Option<(CallerId, Ticket, usize)> {
        let caller = self.callers.remove(position)?;
        let mut tickets = self.tickets.remove(&caller)?;
        let (ticket, amount) = tickets.pop_first()?;
        self.length -= 1;
        if !tickets.is_empty() {
            self.tickets.insert(caller, tickets);
            self.callers.push_back(caller);
        }
        Some((caller, ticket, amount))
    }
}
