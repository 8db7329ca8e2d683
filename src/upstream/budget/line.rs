//! A queue in which callers take turns, so that one with many requests cannot hold up the rest.

use std::collections::{BTreeSet, HashMap, VecDeque};

use super::ledger::{CallerId, Ticket};

#[derive(Default)]
pub struct Line {
    /// Whoever was served last is at the back. One whose tickets were all withdrawn may still be here.
    callers: VecDeque<CallerId>,
    tickets: HashMap<CallerId, BTreeSet<Ticket>>,
    length: usize,
}

impl Line {
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn len_of(&self, caller: CallerId) -> usize {
        self.tickets.get(&caller).map_or(0, BTreeSet::len)
    }

    pub fn join(&mut self, caller: CallerId, ticket: Ticket) {
        let tickets = self.tickets.entry(caller).or_insert_with(|| {
            self.callers.push_back(caller);
            BTreeSet::new()
        });
        self.length += usize::from(tickets.insert(ticket));
    }

    pub fn withdraw(&mut self, caller: CallerId, ticket: Ticket) {
        self.length -= usize::from(self.tickets.get_mut(&caller).is_some_and(|tickets| tickets.remove(&ticket)));
        // In batches, so that a crowd which leaves costs linear time.
        if self.callers.len() > 2 * self.length {
            self.tickets.retain(|_, tickets| !tickets.is_empty());
            self.callers.retain(|caller| self.tickets.contains_key(caller));
        }
    }

    /// The place of the first caller who waits and passes the test.
    pub fn find(&self, may_go: impl Fn(CallerId) -> bool) -> Option<usize> {
        self.callers.iter().position(|&caller| self.len_of(caller) > 0 && may_go(caller))
    }

    /// Takes the oldest ticket of the caller at that place.
    pub fn serve(&mut self, place: usize) -> Option<(CallerId, Ticket)> {
        let caller = self.callers.remove(place)?;
        let mut tickets = self.tickets.remove(&caller)?;
        let ticket = tickets.pop_first()?;
        self.length -= 1;
        if !tickets.is_empty() {
            self.tickets.insert(caller, tickets);
            self.callers.push_back(caller);
        }
        Some((caller, ticket))
    }
}
